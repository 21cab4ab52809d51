"""The wheels that earlier builds have made, for a test, a shell or an image."""

from contextlib import suppress
from pathlib import Path

from packaging.utils import parse_wheel_filename

from vbuild.commands.index.variants import Release
from vbuild.core.errors import InputError
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target
from vbuild.core.render.packages import partners
from vbuild.core.text import shown


def newest_wheel(run: Run, target: Target, name: str | None = None) -> Path:
    """Return the target's newest wheel, or that of the matching build of the package `name`."""
    name = name or run.project.name_of(target.package)
    maker = {**partners(target, run.all_targets), target.package: target}.get(
        run.project.keys[name]
    )
    release, found = Release.of_each(run.manifest, run.project)[name], []
    folder = run.options.from_wheels or run.out_dir
    for wheel in sorted(folder.glob("*.whl")):
        with suppress(ValueError):
            project, version, _, _ = parse_wheel_filename(wheel.name)
            served = release.served_by(wheel.name, version) if project == name else []
            found += [wheel] if maker and maker.name in (other.name for other in served) else []
    if not found:
        raise InputError(
            f"has no wheel for {maker.name}" if maker else f"has no {name} for {target.name}",
            where=shown(folder),
            hint=f"Run `vbuild build {(maker or target).name}`, or name the wheels' folder with "
            f"{'--from-wheels' if run.options.from_wheels else '--out-dir'}.",
        )
    # The folder may also hold wheels of earlier versions.
    return max(found, key=lambda wheel: wheel.stat().st_mtime_ns)
