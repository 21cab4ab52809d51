"""Join the pushed images of each CPU architecture in one manifest list."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from vbuild.core.engine import client
from vbuild.core.errors import InputError
from vbuild.core.text import read_json_text, shown


def group_by_list(pushed: Iterable[Mapping[str, str]]) -> dict[str, list[str]]:
    """Group the image tags by manifest list."""
    lists: dict[str, list[str]] = {}
    for tags in pushed:
        for tag, name in tags.items():
            lists.setdefault(name, []).append(tag)
    return {name: sorted(set(tags)) for name, tags in lists.items()}


def join_results(folder: Path) -> list[str]:
    """Push the manifest lists for builds on several machines, whose `--json` is in `folder`."""
    pushed = []
    hint = "Save the output of each `vbuild build --push --json` in that folder."
    for path in sorted(folder.glob("*.json")):
        try:
            pushed += [
                dict(t.get("manifest_lists", {}))
                for t in json.loads(read_json_text(path))["targets"]
            ]
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError("is not a build's result", where=shown(path), hint=hint) from error
    if not (lists := group_by_list(pushed)):
        raise InputError("lists no per-architecture images to join", where=shown(folder), hint=hint)
    if alone := [name for name, images in lists.items() if len(images) < 2]:
        raise InputError(f"has only one architecture of {alone[0]}", where=shown(folder), hint=hint)
    from vbuild.core.engine import joining

    client.check_buildx(docker := client.find_docker())
    for name, images in lists.items():
        joining.join(docker, name, images)
    return list(lists)
