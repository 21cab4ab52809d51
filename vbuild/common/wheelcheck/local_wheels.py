"""Resolve requirements on a repository's own packages to the wheels that were just built.

An index may have a different release of such a package, or an unrelated one with the same name. So
an installer never sees these requirements: they are replaced by those wheels' own requirements.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from vbuild.common import dependencies
from vbuild.common.wheelcheck import WheelError, archive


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


def resolve(
    lines: Iterable[str],
    own_names: Collection[str],
    wheel_of: Callable[[str], Path],
    markers: Mapping[str, str],
) -> Resolved:
    """Split requirements into local wheels and the lines that remain for an index.

    `wheel_of` is called only for the packages that are required, and may raise.
    """
    resolved, own_lines = Resolved(), list[str]()
    for line in lines:
        first = dependencies.parse(line)
        is_own = first and canonicalize_name(first.name) in own_names
        (own_lines if is_own else resolved.lines).append(line)

    def requires_of(name: str, _extra: str) -> list[str]:
        wheel = resolved.wheels.get(name)
        return archive.requirements(wheel).splitlines() if wheel else []

    for name, wanted, required_by in dependencies.follow(own_lines, requires_of, markers):
        wanted.marker = None
        if name not in own_names:
            resolved.lines.append(str(wanted))
            continue
        resolved.wheels[name] = wheel_of(name)
        version = parse_wheel_filename(resolved.wheels[name].name)[1]
        if not wanted.specifier.contains(version, prereleases=True):
            raise WheelError(
                f"{required_by or 'the project'} requires {wanted}, "
                f"but {name} is built as {version}\n"
                "Correct the requirement or the version: users could not install them together."
            )
    resolved.lines = list(dict.fromkeys(resolved.lines))
    return resolved
