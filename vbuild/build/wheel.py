"""A target's wheel: compiled, or taken from an earlier Python that it serves too; then checked."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vbuild.build import mounts
from vbuild.build.job import Job
from vbuild.build.publish import publish
from vbuild.build.reasons import History
from vbuild.build.recipe import Recipe
from vbuild.engine.failures import SolveError
from vbuild.engine.solve import Request, to_folder
from vbuild.errors import BuildError
from vbuild.host import state
from vbuild.plan import Target
from vbuild.steps.common import only_wheel

# The stage that holds the wheel as it was before the one that failed.
_BEFORE = {"repair": "built", "test": "repaired"}


def serves(wheel_name: str, target: Target) -> bool:
    """Whether a wheel that an older Python made installs on this target's too."""
    pythons, abi = wheel_name.split("-")[-3:-1]
    if abi == "abi3":
        return not target.free_threaded
    return abi == "none" and "py3" in pythons.split(".")


def _can_share(maker: Job, job: Job) -> bool:
    same = maker.target.label == job.target.label
    return bool(same and maker.wheel and serves(maker.wheel.name, job.target))


def as_context(wheel: Path, folder: Path) -> Path:
    """Fill a folder to stand in for the stage `repaired`."""
    # Few builds need this, and its imports are slow.
    from vbuild.steps.wheels import requirements

    (folder / wheel.name).hardlink_to(wheel)
    (folder / "requirements.txt").write_text(requirements(wheel), "utf-8")
    (folder / "requirements.txt").chmod(0o644)
    return folder


def wheel_request(job: Job, recipe: Recipe, earlier: Sequence[Job]) -> Request:
    request = recipe.request(job.target)
    secrets = {**request.secrets, "vbuild-run": job.sizing_secret()}
    job.wheel = next((other.wheel for other in earlier if _can_share(other, job)), None)
    if not (shared := job.wheel):
        return replace(request, secrets=secrets)
    job.note(f"{shared.name} serves this Python too, so it is only tested")
    contexts = {**request.contexts, "repaired": as_context(shared, job.new_folder("shared"))}
    return replace(request, secrets=secrets, contexts=contexts)


def make_wheel(job: Job, recipe: Recipe, request: Request) -> None:
    run = job.run
    inputs = {**request.arguments, "the Dockerfile": recipe.dockerfiles[request.dockerfile.name]}
    history = History((job.builder.identity, run.project.name, job.target.name), inputs)
    try:
        job.solve(request, ["--no-cache"] if run.options.no_cache else history.changes())
    except SolveError as error:
        if stage := _BEFORE.get(error.step.stage if error.step else ""):
            _keep_rejected(job, replace(request, stage=stage), error)
        raise
    finally:
        if job.log_clipped and not run.stop.requested:
            mounts.fetch_log(job, recipe)
    history.save()


def deliver_when_tested(job: Job, family: Sequence[Job]) -> None:
    """A wheel that serves several Pythons goes out once it has passed on all of them."""
    job.wheel = job.wheel or only_wheel(job.folder / "wheel")
    users = [other for other in family if other.wheel == job.wheel]
    untested = [other for other in family[family.index(job) + 1 :] if _can_share(job, other)]
    if not untested and not any(other.row.error for other in users):
        reserve_name(job.wheel, job)
        deliver(job.wheel, job, *(other for other in users if other is not job))


def reserve_name(wheel: Path, job: Job) -> None:
    """The plan cannot know the name of a wheel that serves several Pythons."""
    writer = job.run.writers.setdefault(wheel.name, job.target.family)
    if writer != job.target.family:
        raise BuildError(
            f"{writer} has written {wheel.name} too\n  {set_aside(job, wheel)}",
            hint="Give the variants different labels, or each its own --out-dir.",
        )


def deliver(wheel: Path, job: Job, *others: Job) -> None:
    path, digest = publish(wheel, job.run.out_dir, job.target.name, job.run.stop)
    for row in (one.row for one in (job, *others)):
        if not row.wheels:
            row.sha256, row.size = digest, wheel.stat().st_size
        row.wheels.append(path)


def set_aside(job: Job, wheel: Path) -> str:
    """Keep a wheel that failed its checks, and say where."""
    name = f"{job.run.project.name}-{job.target.name}-{job.run.id[:6]}"
    kept = shutil.move(wheel, state.folder("rejected", name) / wheel.name)
    return f"The rejected wheel is kept at {kept}"


def _keep_rejected(job: Job, request: Request, error: SolveError) -> None:
    folder = job.folder / "rejected"
    with suppress(BuildError, OSError):
        if given := request.contexts.get(request.stage or ""):
            folder = Path(given)
        else:
            job.solve(replace(request, output=to_folder(folder)))
        error.message += f"\n  {set_aside(job, only_wheel(folder))}"
