"""Every target's settings in one JSON document, from which a build takes those of its own."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from vbuild.common.protocol.settings import TargetSettings


def matrix_key(target: str, image: str) -> str:
    """Return the key for a target's settings. Each named image has a key of its own."""
    return f"{target}/{image}" if image else target


def dump_matrix(targets: Mapping[str, TargetSettings]) -> dict[str, Any]:
    """Return the document, in which each value that targets share stands only once."""
    every = {name: asdict(settings) for name, settings in targets.items()}
    common = {
        stage: {k: v for k, v in values.items() if all(t[stage][k] == v for t in every.values())}
        for stage, values in next(iter(every.values()), {}).items()
    }
    groups: dict[str, dict[str, Any]] = {}
    for name, stages in every.items():
        own = _without(stages, common)
        groups.setdefault(json.dumps(own), {"targets": [], **own})["targets"].append(name)
    return {"common": common, "by_target": list(groups.values())}


def _without(stages: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    rest = {
        stage: {key: value for key, value in values.items() if key not in common[stage]}
        for stage, values in stages.items()
    }
    return {stage: values for stage, values in rest.items() if values}


def load_matrix(document: Mapping[str, Any]) -> dict[str, TargetSettings]:
    return {
        name: TargetSettings.from_json(
            {stage: {**rest, **own.get(stage, {})} for stage, rest in document["common"].items()}
        )
        for own in document["by_target"]
        for name in own["targets"]
    }
