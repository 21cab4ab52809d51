"""Turn a manifest and a selection into targets. Nothing here touches a file or Docker."""

from vbuild.plan.matrix import all_targets, check_distinct_wheels, rendered_targets, wheel_maker
from vbuild.plan.selection import Selection, default_variant, select
from vbuild.plan.target import Image, Target, mirrored

__all__ = [
    "Image",
    "Selection",
    "Target",
    "all_targets",
    "check_distinct_wheels",
    "default_variant",
    "mirrored",
    "rendered_targets",
    "select",
    "wheel_maker",
]
