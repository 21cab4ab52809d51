"""Copy checked wheels atomically to the output folder, and keep rejected ones elsewhere."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from packaging.utils import parse_wheel_filename

from vbuild.common.protocol.inputs import INPUTS_FILE
from vbuild.common.wheelcheck.tags import installs_on
from vbuild.core.errors import BuildError, InputError
from vbuild.core.host import state
from vbuild.core.host.stop import Stop
from vbuild.core.jobs.job import Job
from vbuild.core.plan import Target
from vbuild.core.text import shown, write_atomically


def check_writable(folder: Path) -> None:
    """Check the output folder without creating it, so that a failed build leaves nothing behind."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(
            f"{shown(nearest)} is not a folder that you can write to",
            hint="Choose another with --out-dir.",
        )


def serves(wheel_name: str, maker: Target, target: Target) -> bool:
    """Whether a user of `target` could be given the wheel that `maker` built."""
    same_variant = (maker.family, maker.label) == (target.family, target.label)
    return same_variant and installs_on(wheel_name, target.python, target.arch)


def blockers_of(job: Job) -> list[Target]:
    """Return the targets on which this job's wheel must still pass before it is published.

    The wheel's tag decides which targets count, whichever of them compiled it: a cp311-abi3 wheel
    that 3.12 built still claims 3.11.
    """
    assert job.checked_wheel
    waiting = (other.target for other in job.family if not other.checked_wheel)
    return [target for target in waiting if serves(job.checked_wheel.name, job.target, target)]


def publish_when_ready(job: Job, checked: Path) -> None:
    """Record that `job` has passed, and publish the wheels that were waiting only for that."""
    job.checked_wheel = checked
    for other in job.family:
        wheel = other.checked_wheel
        if wheel and wheel not in job.run.offered and not blockers_of(other):
            # If publishing fails, this job fails, and no later job tries again.
            job.run.offered.add(wheel)
            users = [user for user in job.family if user.checked_wheel == wheel]
            publish(reserve_name(wheel, job), job, users)


def reserve_name(wheel: Path, job: Job) -> Path:
    """Reserve the wheel's file name for the job's family, and return the file to publish.

    The plan cannot detect a clash, because it cannot know the name of a wheel that serves several
    Pythons. A pure package is the same in each variant, so its first wheel is used.
    """
    writer, first = job.run.writers.setdefault(wheel.name, (job.target.family, wheel))
    if writer == job.target.family:
        return wheel
    if job.target.package and _record(first) == _record(wheel):
        return first
    hint = "Give the variants different labels, or each its own --out-dir."
    if package := job.target.package:
        hint = f'It differs by variant, so give the package {package} "wheel": {{"label": true}}.'
    raise BuildError(f"{writer} has written {wheel.name} too\n  {set_aside(job, wheel)}", hint=hint)


def _record(wheel: Path) -> list[bytes]:
    """Read RECORD, to compare wheels by content: two builders may compress differently."""
    with zipfile.ZipFile(wheel) as archive:
        return [archive.read(n) for n in archive.namelist() if n.endswith(".dist-info/RECORD")]


def publish(wheel: Path, job: Job, users: Sequence[Job]) -> None:
    """Copy the wheel under the lock that `job` holds, and record it as the result of `users`."""
    if job.run.options.release_tag:
        _check_for_pypi(wheel, job)
    if job.run.is_editable and (inputs := wheel.with_name(INPUTS_FILE)).exists():
        write_atomically(inputs_of(job.run.out_dir / wheel.name), inputs)
    path, digest = copy_atomically(wheel, job.run.out_dir, job.target.name, job.run.stop)
    for result in (user.result for user in users):
        if not result.wheels:
            result.sha256, result.size = digest, wheel.stat().st_size
        result.wheels.append(path)


def inputs_of(published: Path) -> Path:
    return published.with_suffix(".json")


def _check_for_pypi(wheel: Path, job: Job) -> None:
    # Few builds need this, and its imports are slow.
    from vbuild.core import pypi

    manifest = job.run.manifest
    is_ours = parse_wheel_filename(wheel.name)[0] == job.package
    if is_ours and pypi.is_for_pypi(manifest, job.target):
        try:
            pypi.check_file(wheel, manifest, may_be_local=True)
        except BuildError as error:
            error.message += f"\n  {set_aside(job, wheel)}"
            raise


def reject(job: Job, wheel: Path, problems: str) -> str:
    """Keep a wheel that has failed its checks, and return the lines to add to their message."""
    lines = [set_aside(job, wheel)]
    if "[size] " in problems:
        # Few builds need these imports. A step could not do this, as it has no codecs.
        from vbuild.core.kernels.listing import largest_parts
        from vbuild.core.kernels.sizes import measure_wheel

        lines[:0] = largest_parts(measure_wheel(wheel))
    return "\n  ".join(lines)


def set_aside(job: Job, wheel: Path, kind: str = "wheel", folder: str = "") -> str:
    """Keep a wheel that failed its checks, and return a message that says where it is."""
    name = f"{job.run.project.name}-{job.target.name}-{job.run.id[:6]}"
    kept = state.folder("rejected", name) / folder / wheel.name
    # The original stays, because another Python may still be tested with it.
    write_atomically(kept, wheel)
    if kind == "wheel":
        job.rejected_wheel = kept
    return f"The rejected {kind} is kept at {kept}"


def copy_atomically(wheel: Path, folder: Path, target: str, stop: Stop) -> tuple[Path, str]:
    """Copy the wheel, and return its new path and SHA-256. The caller holds the target's lock."""
    final, draft = folder / wheel.name, folder / f".{target}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        file, unnamed = _open_draft(draft)
        with file, wheel.open("rb") as source:
            digest = hashlib.sha256()
            while chunk := source.read(2**20):
                stop.check()
                digest.update(chunk)
                file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
            stop.check()
            if unnamed:
                _name(file, wheel, draft)
            draft.replace(final)
    except OSError as error:
        raise BuildError(
            f"{wheel.name} cannot be written to {shown(folder)}: {error.strerror}",
            hint="Make room, or choose another --out-dir. The next build takes it from the cache.",
        ) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()
    return final, digest.hexdigest()


def _open_draft(path: Path) -> tuple[BinaryIO, bool]:
    """Open a temporary file, and return it with whether it is unnamed.

    The file is unnamed if the filesystem supports that, so even SIGKILL leaves no partial file.
    """
    try:
        return os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb"), True
    except (AttributeError, OSError):
        return path.open("xb"), False


def _name(file: BinaryIO, original: Path, path: Path) -> None:
    try:
        # `src_dir_fd` makes Python call linkat, which unlike link can follow this /proc link.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:
        shutil.copyfile(original, path)
