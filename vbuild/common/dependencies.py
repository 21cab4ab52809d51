"""Follow requirements to all that they require in turn."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name


class Dependency(NamedTuple):
    name: str
    requirement: Requirement
    required_by: str
    """The name of the distribution that requires it, or "" if it was one of the first lines."""


def follow(
    lines: Iterable[str],
    requires_of: Callable[[str, str], Iterable[str]],
    markers: Mapping[str, str] | None = None,
) -> Iterator[Dependency]:
    """Yield each requirement that is reached, before its own are looked up.

    `requires_of(name, extra)` gives a distribution's requirements, where `extra` may be "".
    Without `markers`, every requirement applies.
    """
    followed: set[tuple[str, str]] = set()
    pending = [(line, "", "") for line in lines]
    for line, required_by, extra in pending:
        if not (wanted := parse(line)):
            continue
        if markers and wanted.marker and not wanted.marker.evaluate({**markers, "extra": extra}):
            continue
        name = canonicalize_name(wanted.name)
        yield Dependency(name, wanted, required_by)
        for own in ("", *sorted(wanted.extras)):
            if (name, own) not in followed:
                followed.add((name, own))
                pending += [(new, name, own) for new in requires_of(name, own)]


def parse(line: str) -> Requirement | None:
    """Parse a requirement, or return None for an option or a bare URL."""
    try:
        # A line of a requirements file may end with options, such as --hash.
        return Requirement(line.partition(" --")[0].strip())
    except InvalidRequirement:
        return None
