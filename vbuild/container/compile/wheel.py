"""Make the wheel: start clean, replay the commands whose inputs are unchanged, and repair it."""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from vbuild.common.protocol.arguments import FOR_EDITABLE, RunLimits
from vbuild.common.protocol.events import CommandsReplayed, Phase, RestartNeeded, WheelRejected
from vbuild.common.protocol.files import remove
from vbuild.common.protocol.inputs import INPUTS_FILE, Inputs
from vbuild.common.protocol.settings import FINDINGS_FILE, RepairSettings
from vbuild.common.wheelcheck import WheelError, archive
from vbuild.common.wheelcheck.findings import Finding
from vbuild.common.wheelcheck.results import Results
from vbuild.container.arguments import gpu_archs
from vbuild.container.compile import (
    compilers,
    downloads,
    observing,
    sdist,
    summary,
)
from vbuild.container.compile.backend import OutOfMemoryError, log_of
from vbuild.container.compile.build_checks import check_build, was_packed_elsewhere
from vbuild.container.compile.calls import Calls
from vbuild.container.compile.fresh_build import FreshBuild, RestartError
from vbuild.container.compile.observing import notes
from vbuild.container.paths import BUILD_ROOT, BUILT, OUT
from vbuild.container.repair import repair_wheel
from vbuild.container.replay.session import Session
from vbuild.container.reporting import StepError, reports_to_vbuild, send, warn

# A run creates this file for the next one if the observer may have caused its failure.
MUST_NOT_OBSERVE = BUILD_ROOT / "must-not-observe"
# This file has the id of a run in which the build tool's extra jobs have done harm.
NO_EXTRA_JOBS = BUILD_ROOT / "no-extra-jobs"


def make_wheel(limits: RunLimits) -> None:
    """Leave the repaired wheel in OUT, with its requirements and what was found about it."""
    build = FreshBuild.in_empty_folder()
    built, calls = _compile(build, limits)
    send(Phase("repair the wheel"))
    is_foreign = was_packed_elsewhere(build, built)
    try:
        wheel, findings = _repair(build, calls, built)
    except WheelError:
        shutil.move(built, log_of(limits.id).parent)
        send(WheelRejected())
        raise
    findings += check_build(build, calls, wheel, is_foreign=is_foreign)
    (OUT / "requirements.txt").write_text(archive.requirements(wheel))
    (OUT / FINDINGS_FILE).write_text(json.dumps(findings))
    # The test step mounts OUT, so a file that changes with every edit is there only on request.
    if build.run.purpose == FOR_EDITABLE:
        _inputs(build).save(OUT / INPUTS_FILE)


def _inputs(build: FreshBuild) -> Inputs:
    sources, inside = build.workspace.state.files, f"{build.workspace.tree}/"

    def among_sources(paths: Iterable[str]) -> list[str]:
        return sorted({path.removeprefix(inside) for path in paths} & sources.keys())

    read = among_sources(observing.files_read(build.session) if build.session else sources)
    used = among_sources(notes(build.session, observing.USED))
    return Inputs({name: source.digest for name, source in sources.items()}, read, used)


def _compile(build: FreshBuild, limits: RunLimits) -> tuple[Path, Calls]:
    settings, workspace = build.settings, build.workspace
    remove(BUILT)
    BUILT.mkdir()
    summary.announce(build)
    gpus = gpu_archs() if settings.warn_of_ignored_gpus else ()
    calls = Calls(compilers.CALLS, workspace.tree, gpus, warn)
    wheel = broker = None
    with ExitStack() as services:
        session = build.session = _session(build, services)
        try:
            if settings.before_build:
                send(Phase('run "before_build"'))
            build.run_before_build(log_of(limits.id))
            if build.run.sdist:
                sdist.replace_sources(build, build.run.sdist)
            backend, broker = build.prepare_backend(limits, extra_jobs=_may_have_extra_jobs(limits))
            if broker.ledger.has_extra_jobs:
                broker.on_failure = partial(_end_after_failed_compile, limits)
            services.enter_context(broker)
            broker.ledger.log = "own"
            send(Phase("ask the backend for its requirements"))
            backend.install_requirements("wheel")
            if build.run.sdist:
                sdist.remove_undeclared(build, backend.asked_for)
            send(Phase("run the backend"))
            with calls.watching():
                wheel = backend.build_wheel(BUILT)
            if not (session and session.tally.replayed):
                broker.ledger.note_the_rest()
        except StepError as error:
            if broker and broker.ledger.has_extra_jobs and isinstance(error, OutOfMemoryError):
                NO_EXTRA_JOBS.write_text(limits.id)
                broker.ledger.note_that_jobs_are_limited()
                raise RestartError("memory ran out, so it runs fewer jobs") from error
            if session and session.tally.blind_spots:
                MUST_NOT_OBSERVE.touch()
                why = f"the build failed under the observer, and {session.tally.blind_spots[0]}"
                raise RestartError(why) from error
            raise
        finally:
            if session:
                send(CommandsReplayed(session.tally.replayed))
            if session and session.store:
                session.store.trim(is_complete=bool(wheel) and not build.run.sdist)
    if session and session.store and not session.store.was_empty:
        summary.conclude(build, session)
    calls.add_direct(notes(session, observing.CALL))
    commands = session.outermost.values() if session else ()
    downloads.drop_unused(workspace.began / 10**9, (p for c in commands for p in c.seen.before))
    return wheel, calls


def _may_have_extra_jobs(limits: RunLimits) -> bool:
    """Only vbuild can run the step again, if they do harm."""
    has_tried = NO_EXTRA_JOBS.exists() and NO_EXTRA_JOBS.read_text() == limits.id
    return reports_to_vbuild() and not has_tried


def _end_after_failed_compile(limits: RunLimits) -> None:
    """A build tool that gives up waits for all its jobs, and only it knows whether it gives up."""
    NO_EXTRA_JOBS.write_text(limits.id)
    send(RestartNeeded("a compile has failed, so it does not wait for all the others"))
    os._exit(1)


def _session(build: FreshBuild, services: ExitStack) -> Session | None:
    has_failed = MUST_NOT_OBSERVE.exists()
    MUST_NOT_OBSERVE.unlink(missing_ok=True)
    if why := "it failed under the observer" if has_failed else observing.why_unavailable():
        warn(
            f"the build cannot be observed: {why}\n"
            "So nothing is replayed, and ccache stores none of its objects."
        )
        return None
    replays = build.settings.incremental and not build.run.nonce
    return services.enter_context(observing.open_session(build.workspace, replays=replays))


def _repair(build: FreshBuild, calls: Calls, built: Path) -> tuple[Path, list[Finding]]:
    """This runs beside the build folder, because that may hold the libraries to bundle."""
    settings = RepairSettings.load()
    if calls.has_compiled:
        # If the wheel is pure, an extension failed to build. Label it, so that it is not mistaken
        # for a wheel that suits every variant.
        settings = replace(settings, labels_pure_wheel=True)
    results = Results(BUILD_ROOT / "repair")
    linked = [*sorted(calls.link_folders), *build.env.get("LIBRARY_PATH", "").split(":")]
    OUT.mkdir(parents=True, exist_ok=True)
    wheel, findings = repair_wheel(built, settings, build.env, linked, results)
    results.drop_unused()
    return wheel, findings
