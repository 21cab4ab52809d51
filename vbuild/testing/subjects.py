"""What there is to test: each target's wheel and command."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from vbuild.errors import InputError
from vbuild.index.variants import Release
from vbuild.plan import Target
from vbuild.text import shown


@dataclass(frozen=True)
class Subject:
    target: Target
    wheel: Path
    command: str


def find_subject(target: Target, release: Release, folder: Path) -> Subject:
    test = target.settings.test
    if not (command := (target.variant.cuda and test.gpu_command) or test.command):
        key = "test.gpu_command" if target.variant.cuda else "test.command"
        raise target.variant.error(
            key,
            f"{target.name} has no test to run",
            'Add one, as in "test": {"command": "pytest"}.',
        )
    if not (wheels := _wheels_for(target, release, sorted(folder.glob("*.whl")))):
        raise InputError(
            f"has no wheel for {target.name}",
            where=shown(folder),
            hint=f"Run `vbuild build {target.name}`, or name the wheels' folder with --out-dir.",
        )
    # The folder keeps the wheels of earlier versions.
    return Subject(target, max(wheels, key=lambda wheel: wheel.stat().st_mtime_ns), command)


def _wheels_for(target: Target, release: Release, wheels: Sequence[Path]) -> list[Path]:
    found = []
    for wheel in wheels:
        with suppress(ValueError):
            project, version, _, _ = parse_wheel_filename(wheel.name)
            served = release.served_by(wheel.name, version) if project == release.project else []
            found += [wheel] if target.name in (other.name for other in served) else []
    return found
