"""When a wheel may go to the output folder. These are pure functions."""

from collections.abc import Collection, Iterable

from vbuild.plan import Target
from vbuild.wheelcheck.tags import installs_on


def serves(wheel_name: str, maker: Target, target: Target) -> bool:
    """Whether a user of `target` could be given the wheel that `maker` built."""
    same_variant = (maker.family, maker.label) == (target.family, target.label)
    return same_variant and installs_on(wheel_name, target.python, target.arch)


def blockers(
    wheel_name: str, maker: Target, selected: Iterable[Target], passed: Collection[str]
) -> list[Target]:
    """Return the targets that must still pass before a wheel can be published.

    `passed` names the targets whose checks have passed. The wheel's tag decides which targets
    count, whichever of them compiled it: a cp311-abi3 wheel that 3.12 built still claims 3.11.
    """
    return [t for t in selected if t.name not in passed and serves(wheel_name, maker, t)]
