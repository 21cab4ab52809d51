"""Compile and check a target's wheel, or only check the one that an earlier Python built."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vbuild.common.protocol.arguments import RunArguments
from vbuild.common.protocol.files import only_wheel
from vbuild.common.protocol.settings import WARNINGS_FILE
from vbuild.common.wheelcheck.findings import PASS_GPUS
from vbuild.core.engine.failures import SolveError
from vbuild.core.engine.solve import Request, to_folder
from vbuild.core.errors import BuildError, InputError, TimeLimitError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.publishing import reject, serves
from vbuild.core.jobs.remote_cache import compiler_caches
from vbuild.core.jobs.rendered import mounts
from vbuild.core.jobs.rendered.reasons import History
from vbuild.core.jobs.rendered.shell_hint import shell_command
from vbuild.core.jobs.run import UPDATE_SUBMODULES
from vbuild.core.jobs.step_names import COMPILE
from vbuild.core.render.layout import NEWEST_STAGES, REPAIRED_STAGE

_LOCKED_STEPS = ("libraries", "tools", "torch", "build-requirements")
_NOT_AS_LOCKED = (
    "The index must have the very files that versions.lock names. If you trust what it has now, "
    "run `vbuild pin --update`."
)


def shared_wheel(job: Job) -> Path | None:
    """Return a wheel that needs no compile: that of --from-wheels, or an older Python's."""
    if given := job.run.given_wheels.get(job.target.name):
        return only_wheel(as_context(given, job.new_folder("given")))
    for other in job.family[: job.family.index(job)]:
        made = other.repaired_wheel or other.checked_wheel
        if made and serves(made.name, other.target, job.target):
            job.note(f"{made.name} serves this Python too, so it is tested and not compiled again")
            return made
    return None


def link_into(folder: Path, wheel: Path) -> None:
    try:
        (folder / wheel.name).hardlink_to(wheel)
    except OSError:
        shutil.copyfile(wheel, folder / wheel.name)


def as_context(wheel: Path, folder: Path) -> Path:
    """Fill a folder so that it can replace the stage `repaired` as a build context."""
    # Few builds need this, and its imports are slow.
    from vbuild.common.wheelcheck.archive import requirements

    link_into(folder, wheel)
    (folder / "requirements.txt").write_text(requirements(wheel), "utf-8")
    (folder / "requirements.txt").chmod(0o644)
    return folder


def for_purpose(request: Request, purpose: str, folder: Path) -> Request:
    """Have the compile step put something other than a wheel into `folder`.

    It gets empty cache mounts, so it does not disturb those of the wheel.
    """
    arguments = RunArguments(purpose=purpose).as_build_args()
    request = request.with_arguments({**arguments, "VBUILD_CACHE_PREFIX": "scratch/"})
    return replace(request, stage=REPAIRED_STAGE, output=to_folder(folder))


def run_dockerfile(job: Job, request: Request) -> None:
    """Run the build. If it fails, save what it has compiled, and say where to look."""
    run, settings = job.run, job.requests.settings[job.target.name]
    key = job.builder.identity, run.project.name, job.target.name
    history = History(key, request.arguments, settings, run.manifest)
    reasons = ["--no-cache"] if run.options.no_cache else history.changes()
    again = [f"--no-cache-filter={','.join(NEWEST_STAGES)}"] if run.options.pull else []
    try:
        job.solve(request.with_flags(*again), reasons, with_layers=True)
    except (SolveError, TimeLimitError) as error:
        if isinstance(error, SolveError):
            _add_advice(job, request, error)
        job.is_out_of_time = isinstance(error, TimeLimitError)
        # This matters most on a short-lived CI agent. A job that only checks has nothing new.
        if not job.repaired_wheel:
            compiler_caches.export_caches(job, ccache=True)
        raise
    finally:
        mounts.fetch_clipped_log(job)
    history.save()


def show_warnings(job: Job) -> None:
    """Show the warnings from the wheel's checks, once they have passed."""
    file = job.requests.checked_folder(job.target) / WARNINGS_FILE
    for text in json.loads(file.read_bytes()):
        job.warn(text)


def _add_advice(job: Job, request: Request, error: SolveError) -> None:
    if job.repair_failed or (error.step and error.step.stage == "test"):
        with suppress(BuildError, OSError):
            error.message += f"\n  {reject(job, _fetch_rejected(job, request), error.message)}"
        if PASS_GPUS in error.message:
            # Few builds need this import.
            from vbuild.core.jobs.rendered.gpu_advice import gpu_advice

            with suppress(InputError):
                error.hint = "\n  ".join(filter(None, [gpu_advice(job), error.hint]))
    elif error.step and error.step.name in _LOCKED_STEPS and job.run.manifest.lock:
        error.hint = "\n  ".join(filter(None, [_NOT_AS_LOCKED, error.hint]))
    elif error.step and error.step.stage == "build":
        if empty := ", ".join(job.run.context_of(job.target.package).empty_submodules):
            error.hint = f"The cause may be the empty submodule {empty}. {UPDATE_SUBMODULES}"
        if error.command_failed and error.step.name == COMPILE and job.run.manifest.is_as_written:
            look = f"To look inside: {shell_command(job)}"
            error.hint = "\n  ".join(filter(None, [error.hint, look]))


def _fetch_rejected(job: Job, request: Request) -> Path:
    if job.repair_failed:
        return only_wheel(mounts.fetch_run_folder(job))
    if given := request.contexts.get(REPAIRED_STAGE):
        return only_wheel(Path(given))
    folder = job.folder / "rejected"
    job.solve(replace(request, stage=REPAIRED_STAGE, output=to_folder(folder)), with_layers=True)
    return only_wheel(folder)
