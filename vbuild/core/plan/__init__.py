"""Turn a manifest and a selection into targets. Nothing here touches a file or Docker."""

from vbuild.core.plan.matrix import (
    all_targets,
    by_group,
    check_distinct_wheels,
    grouped,
    rendered_targets,
    wheel_maker,
)
from vbuild.core.plan.selection import Selection, default_variant, select
from vbuild.core.plan.target import Image, Target, mirrored

__all__ = [
    "Image",
    "Selection",
    "Target",
    "all_targets",
    "by_group",
    "check_distinct_wheels",
    "default_variant",
    "grouped",
    "mirrored",
    "rendered_targets",
    "select",
    "wheel_maker",
]
