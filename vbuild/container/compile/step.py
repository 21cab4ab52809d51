"""The compile step: from the sources to the backend's own wheel."""

import os
import shutil
import threading
import time
from pathlib import Path

from vbuild.container.compile import (
    cargo,
    compile_times,
    compilers,
    manifest_watch,
    repositories,
    sdist,
)
from vbuild.container.compile.attempt import MUST_NOT_OBSERVE, Attempt, RestartError
from vbuild.container.compile.backend import LOGS
from vbuild.container.compile.workspace import Workspace
from vbuild.container.paths import BUILD_ROOT, OUT, SCRATCH, SOURCE
from vbuild.container.reporting import StepError, reports_to_vbuild, send, warn
from vbuild.container.secrets import copies_of_secrets, read_secret
from vbuild.container.sources import Sources, read_folder
from vbuild.protocol.arguments import RUN_SECRET, RunArguments, RunLimits, Shard
from vbuild.protocol.events import CacheStatistics, CompileStarted, RestartNeeded, TimeLimitReached
from vbuild.protocol.files import is_generated, remove
from vbuild.protocol.settings import (
    EXTRA_SOURCES,
    FOR_SDIST,
    FOR_SHARD,
    FOR_SHELL,
    MOUNT,
    CompileSettings,
)


def build() -> None:
    send(CompileStarted())
    os.umask(0o022)
    if (MOUNT / FOR_SHELL).exists():
        # Few builds need this import.
        from vbuild.container.compile import shell

        shell.save()
    elif (MOUNT / FOR_SDIST).exists():
        _empty_caches()
        try:
            sdist.make_sdist()
        finally:
            _empty_caches()
    else:
        given = read_secret(RUN_SECRET)
        # A plain Docker build passes none.
        limits = RunLimits.from_secret(given) if given else RunLimits(os.urandom(4).hex())
        if limits.deadline:
            _stop_at(limits.deadline)
        if (MOUNT / FOR_SHARD).exists():
            _make_share(limits)
        else:
            _make_wheel(limits)


def _stop_at(deadline: float) -> None:
    """End the container at `deadline`. ccache keeps every object that was finished by then."""

    def stop() -> None:
        send(CacheStatistics(*compilers.statistics()[:2]))
        send(TimeLimitReached())
        os._exit(1)

    timer = threading.Timer(deadline - time.time(), stop)
    timer.daemon = True
    timer.start()


def _make_share(limits: RunLimits) -> None:
    # Few builds need this import.
    from vbuild.container.compile.shards.step import compile_share

    _empty_caches()
    try:
        compile_share(Shard.parse((MOUNT / FOR_SHARD).read_text().split()[0]), limits)
    except RestartError as error:
        send(RestartNeeded(str(error)))
        raise StepError(str(error)) from error
    finally:
        _report_cache()
        _empty_caches()
        remove(SCRATCH)


def _make_wheel(limits: RunLimits) -> None:
    try:
        _attempt(limits)
    except RestartError as error:
        send(RestartNeeded(str(error)))
        # vbuild runs the step again in a fresh container. Under plain Docker, retry in this one.
        if reports_to_vbuild():
            raise StepError(str(error)) from error
        _make_wheel(limits)


def _attempt(limits: RunLimits) -> None:
    SCRATCH.mkdir()
    settings, run = CompileSettings.load(), RunArguments.from_environment(os.environ)
    if run.nonce:
        _empty_caches()
    workspace = Workspace(BUILD_ROOT, repositories.read_checkout())
    changes = workspace.sync(_sources(settings))
    withheld = settings.withheld_manifest
    try:
        with manifest_watch.watching(workspace.tree / withheld if withheld else None) as check:
            Attempt(settings, run, limits, workspace, changes).run(before_saving=check)
        shutil.copytree(workspace.output, OUT, dirs_exist_ok=True)
    finally:
        _report_cache()
        compile_times.merge_logs()
        if run.nonce:
            _empty_caches()
        remove(SCRATCH)


def _sources(settings: CompileSettings) -> Sources:
    extra = read_folder(MOUNT / EXTRA_SOURCES)
    if settings.withheld_manifest:
        placeholder = extra[settings.withheld_manifest] = Path(SCRATCH, "manifest")
        placeholder.write_bytes(manifest_watch.PLACEHOLDER)
    rendered = [name for name in settings.rendered_files if is_generated(SOURCE / name)]
    return Sources(SOURCE, extra, [*rendered, *copies_of_secrets(SOURCE)])


def _empty_caches() -> None:
    for path in (*BUILD_ROOT.iterdir(), *cargo.TARGET.iterdir()):
        if path not in (LOGS, MUST_NOT_OBSERVE):
            remove(path)


def _report_cache() -> None:
    hits, misses, reasons = compilers.statistics()
    send(CacheStatistics(hits, misses))
    remote = sum(reasons.pop(name) for name in list(reasons) if name.startswith("remote_"))
    if remote:
        warn(f"ccache's remote storage failed {remote} times: check --ccache-remote")
    if reasons:
        why = ", ".join(f"{name.replace('_', ' ')} ({n})" for name, n in reasons.most_common())
        warn(f"ccache could not cache {reasons.total()} of the compiles: {why}")
