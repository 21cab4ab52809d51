"""The CI pipelines of a first manifest."""

import json
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_WORKFLOWS = tuple(f".github/workflows/{name}.yml" for name in ("wheels", "vbuild"))


def add_pipelines(data: dict[str, Any], root: Path, asked: str | None) -> list[tuple[str, str]]:
    """Change a manifest's data, and return what to tell the user."""
    services = (
        [asked] if asked else [s for s in ("github", "buildkite") if (root / f".{s}").is_dir()]
    )
    render, findings = dict(data.get("render", {})), []
    if "buildkite" not in services:
        render["pipeline"] = False
    if services:
        # The rest of the repository may have findings that have nothing to do with the wheels.
        data["ci"] = {"lint": [data.get("dockerfile") or render.get("dir", "docker")]}
    if "github" in services:
        free = [name for name in _WORKFLOWS if not (root / name).exists()]
        render["github"] = (free or _WORKFLOWS[-1:])[0]
        findings.append(("ci", f"`vbuild render` writes {render['github']}"))
        if source := _own_source():
            data["ci"]["install"] = source
        else:
            findings.append(("check", 'set "ci.install" to the git URL of vbuild, for the runners'))
    if render:
        data["render"] = render
    return findings


def _own_source() -> str | None:
    """Where this vbuild was installed from, if that is a git server."""
    with suppress(PackageNotFoundError, ValueError, KeyError, TypeError):
        origin = json.loads(distribution("vbuild").read_text("direct_url.json") or "")
        address = urlsplit(origin["url"])
        if address.scheme == "https" and "@" not in address.netloc:
            return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return None
