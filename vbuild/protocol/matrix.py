"""Every target's settings in one JSON document, which a rendered Dockerfile holds.

`vbuild build` sends each target's settings itself. A plain Docker build takes them from here.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from vbuild.protocol.settings import TargetSettings

# BuildKit refuses a line of over 65,535 bytes. JSON needs no line breaks, so the reader drops them
# all, and a longer line can be broken anywhere.
_LONGEST_LINE = 60_000
_LINE_WIDTH = 100


def matrix_key(target: str, image: str) -> str:
    """Return the key for a target's settings. Each named image has a key of its own."""
    return f"{target}/{image}" if image else target


def dump_matrix(targets: Mapping[str, TargetSettings]) -> str:
    """Serialise the settings, writing each value that targets share only once."""
    every = {name: asdict(settings) for name, settings in targets.items()}
    common = {
        stage: {k: v for k, v in values.items() if all(t[stage][k] == v for t in every.values())}
        for stage, values in next(iter(every.values()), {}).items()
    }
    groups: dict[str, dict[str, Any]] = {}
    for name, stages in every.items():
        own = _without(stages, common)
        groups.setdefault(json.dumps(own), {"targets": [], **own})["targets"].append(name)
    document = {"common": common, "by_target": list(groups.values())}
    return "\n".join(
        line[start : start + _LONGEST_LINE]
        for line in _indented(document, "").split("\n")
        for start in range(0, len(line), _LONGEST_LINE)
    )


def _without(stages: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    rest = {
        stage: {key: value for key, value in values.items() if key not in common[stage]}
        for stage, values in stages.items()
    }
    return {stage: values for stage, values in rest.items() if values}


def _indented(value: Any, indent: str) -> str:
    """Indented JSON, in which a short object or list stays on one line."""
    text, inner = json.dumps(value), f"{indent}  "
    if len(inner + text) <= _LINE_WIDTH - 20 or not isinstance(value, (dict, list)):
        return text
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_indented(item, inner)}" for key, item in value.items()]
    else:
        items = [_indented(item, inner) for item in value]
    return f"{text[0]}\n" + ",\n".join(inner + item for item in items) + f"\n{indent}{text[-1]}"


def load_matrix(text: str) -> dict[str, TargetSettings]:
    document = json.loads(text.replace("\r", "").replace("\n", ""))
    return {
        name: TargetSettings.from_json(
            {stage: {**rest, **own.get(stage, {})} for stage, rest in document["common"].items()}
        )
        for own in document["by_target"]
        for name in own["targets"]
    }
