"""Compile and check a target's wheel, or only check the one that an earlier Python built."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vbuild.build.rendered import mounts
from vbuild.build.rendered.reasons import History
from vbuild.build.rendered.requests import Requests
from vbuild.build.rendered.shell_hint import shell_command
from vbuild.build.run import UPDATE_SUBMODULES
from vbuild.build.scheduling.job import Job, RestartNeededError
from vbuild.build.scheduling.output import set_aside
from vbuild.build.scheduling.publishing import serves
from vbuild.engine.failures import SolveError
from vbuild.engine.solve import Request, to_folder
from vbuild.errors import BuildError, TimeLimitError
from vbuild.protocol.arguments import RUN_SECRET
from vbuild.protocol.files import only_wheel
from vbuild.protocol.settings import WARNINGS_FILE

# Another checkout can use the build directory between two attempts, so two may not be enough.
_ATTEMPTS = 20


def shared_wheel(job: Job, earlier: Sequence[Job]) -> Path | None:
    """A wheel that an older Python has built, and that installs on this target's too."""
    for other in earlier:
        made = other.repaired_wheel or other.checked_wheel
        if made and serves(made.name, other.target, job.target):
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
    from vbuild.wheelcheck.archive import requirements

    link_into(folder, wheel)
    (folder / "requirements.txt").write_text(requirements(wheel), "utf-8")
    (folder / "requirements.txt").chmod(0o644)
    return folder


def wheel_request(job: Job, requests: Requests, shared: Path | None) -> Request:
    request = requests.request(job.target)
    secrets = {**request.secrets, RUN_SECRET: job.limits().as_secret()}
    if not shared:
        return replace(request, secrets=secrets)
    job.note(f"{shared.name} serves this Python too, so it is tested and not compiled again")
    contexts = {**request.contexts, "repaired": as_context(shared, job.new_folder("shared"))}
    return replace(request, secrets=secrets, contexts=contexts)


def make_wheel(job: Job, requests: Requests, request: Request) -> None:
    run = job.run
    key = job.builder.identity, run.project.name, job.target.name
    history = History(key, request.arguments, requests.settings[job.target.name], run.manifest)
    try:
        solve(job, requests, request, ["--no-cache"] if run.options.no_cache else history.changes())
    except SolveError as error:
        if job.repair_failed or (error.step and error.step.stage == "test"):
            _keep_rejected(job, requests, request, error)
        elif error.step and error.step.stage == "build":
            if empty := ", ".join(run.context.empty_submodules):
                error.hint = f"The cause may be the empty submodule {empty}. {UPDATE_SUBMODULES}"
            if error.command_failed and error.step.instruction.endswith("vbuild-step build"):
                look = f"To look inside: {shell_command(job)}"
                error.hint = "\n  ".join(filter(None, [error.hint, look]))
        raise
    finally:
        if job.compile_log_clipped and not run.stop.requested:
            with suppress(TimeLimitError):
                mounts.fetch_log(job, requests)
    history.save()


def show_warnings(job: Job) -> None:
    """Show the warnings from the wheel's checks, once they have passed."""
    for text in json.loads((job.folder / "wheel" / WARNINGS_FILE).read_bytes()):
        job.warn(text)


def solve(
    job: Job,
    requests: Requests,
    request: Request,
    reasons: Sequence[str] = (),
    purpose: str | None = None,
) -> None:
    """Run the build, and run it again for as long as its compile step asks for that."""
    requests.stage_settings(job.target, purpose)
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            job.solve(request, reasons)
            return
        except RestartNeededError:
            if not attempts_left:
                raise
        reasons = ()


def _keep_rejected(job: Job, requests: Requests, request: Request, error: SolveError) -> None:
    with suppress(BuildError, OSError):
        if job.repair_failed:
            folder = mounts.fetch_run_folder(job, requests)
        elif given := request.contexts.get("repaired"):
            folder = Path(given)
        else:
            folder = job.folder / "rejected"
            job.solve(replace(request, stage="repaired", output=to_folder(folder)))
        error.message += f"\n  {set_aside(job, only_wheel(folder))}"
