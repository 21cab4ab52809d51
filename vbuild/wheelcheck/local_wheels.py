"""Resolve requirements on a repository's own packages to the wheels that were just built.

An index may have a different release of such a package, or an unrelated one with the same name. So
an installer never sees these requirements: they are replaced by those wheels' own requirements.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from vbuild.wheelcheck import WheelError, archive


@dataclass
class Resolved:
    lines: list[str] = field(default_factory=list)
    """The requirements that remain to be installed from an index."""
    wheels: dict[str, Path] = field(default_factory=dict)
    """The local wheels, by name. They are installed without their dependencies."""


def name_of(wheel: Path) -> str:
    return parse_wheel_filename(wheel.name)[0]


def linux_markers(python: str, arch: str) -> dict[str, str]:
    """Return the environment for evaluating markers. `python` may include a patch number."""
    numbers = python.removesuffix("t").split(".")
    full = ".".join([*numbers, "0"][:3])
    return {
        "python_version": ".".join(numbers[:2]),
        "python_full_version": full,
        "implementation_version": full,
        "platform_machine": arch,
        "sys_platform": "linux",
        "platform_system": "Linux",
        "os_name": "posix",
    }


def parse(line: str) -> Requirement | None:
    """Parse a requirement, or return None for an option or a bare URL."""
    try:
        # A line of a requirements file may end with options, such as --hash.
        return Requirement(line.partition(" --")[0].strip())
    except InvalidRequirement:
        return None


def resolve(
    lines: Iterable[str],
    own_names: Collection[str],
    wheel_of: Callable[[str], Path],
    markers: Mapping[str, str],
) -> Resolved:
    """Split requirements into local wheels and the lines that remain for an index.

    `wheel_of` is called only for the packages that are required, and may raise.
    """
    resolved, followed = Resolved(), set()
    # Each item is a line, the wheel that requires it, and the extra requested of that wheel.
    pending = [(line, "", "") for line in lines]
    for line, source, extra in pending:
        wanted = parse(line)
        is_own = wanted is not None and canonicalize_name(wanted.name) in own_names
        if wanted is None or not (is_own or source):
            resolved.lines.append(line)
            continue
        if wanted.marker and not wanted.marker.evaluate({**markers, "extra": extra}):
            continue
        wanted.marker, name = None, canonicalize_name(wanted.name)
        if not is_own:
            resolved.lines.append(str(wanted))
            continue
        wheel = resolved.wheels[name] = wheel_of(name)
        version = parse_wheel_filename(wheel.name)[1]
        if not wanted.specifier.contains(version, prereleases=True):
            raise WheelError(
                f"{source or 'the project'} requires {wanted}, but {name} is built as {version}\n"
                "Correct the requirement or the version: users could not install them together."
            )
        for own in ("", *sorted(wanted.extras)):
            if (name, own) not in followed:
                followed.add((name, own))
                pending += [(new, name, own) for new in archive.requirements(wheel).splitlines()]
    resolved.lines = list(dict.fromkeys(resolved.lines))
    return resolved
