"""The compile step: from the sources to the repaired wheel."""

import json
import os
import threading
import time

from vbuild.common.protocol.arguments import (
    FOR_PIN,
    FOR_SDIST,
    FOR_SHARD,
    FOR_SHELL,
    RUN_SECRET,
    RunArguments,
    RunLimits,
    Shard,
)
from vbuild.common.protocol.events import (
    CacheStatistics,
    CompileStarted,
    RestartNeeded,
    TimeLimitReached,
)
from vbuild.common.protocol.files import remove
from vbuild.common.protocol.settings import BACKEND_REQUIRES, CompileSettings
from vbuild.container.compile import compilers, measurements, sdist
from vbuild.container.compile.backend import LOGS
from vbuild.container.compile.fresh_build import FreshBuild, RestartError
from vbuild.container.compile.wheel import MUST_NOT_OBSERVE, NO_EXTRA_JOBS, make_wheel
from vbuild.container.paths import BUILD_ROOT, OUT, SCRATCH
from vbuild.container.reporting import StepError, reports_to_vbuild, send, warn
from vbuild.container.secrets import read_secret


def build() -> None:
    send(CompileStarted())
    os.umask(0o022)
    purpose, *details = (RunArguments.from_environment(os.environ).purpose or "wheel").split()
    given = read_secret(RUN_SECRET)
    # A plain Docker build passes none.
    limits = RunLimits.from_secret(given) if given else RunLimits(os.urandom(4).hex())
    if limits.deadline:
        _stop_at(limits.deadline)
    if purpose == FOR_SHELL:
        # Few builds need this import.
        from vbuild.container.compile import shell

        shell.save()
    elif purpose in (FOR_SDIST, FOR_PIN):
        _empty_caches()
        try:
            (sdist.make_sdist if purpose == FOR_SDIST else _ask_backend)(limits)
        finally:
            _empty_caches()
    elif purpose == FOR_SHARD:
        _make_share(Shard.parse(details[0]), limits)
    else:
        _make_wheel(limits)


def _ask_backend(limits: RunLimits) -> None:
    build = FreshBuild.in_empty_folder()
    build.run_before_build()
    backend, _ = build.prepare_backend(limits)
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / BACKEND_REQUIRES).write_text(json.dumps(backend.requirements("wheel")))


def _stop_at(deadline: float) -> None:
    """End the container at `deadline`. The objects and records that are finished by then stay."""

    def stop() -> None:
        send(CacheStatistics(*compilers.statistics()[:2]))
        send(TimeLimitReached())
        os._exit(1)

    timer = threading.Timer(deadline - time.time(), stop)
    timer.daemon = True
    timer.start()


def _make_share(shard: Shard, limits: RunLimits) -> None:
    # Few builds need this import.
    from vbuild.container.compile.shards.step import compile_share

    _empty_caches()
    try:
        compile_share(shard, limits)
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
    run = RunArguments.from_environment(os.environ)
    if run.nonce:
        _empty_caches()
    try:
        make_wheel(limits)
    finally:
        _report_cache()
        measurements.merge_logs(CompileSettings.load().name)
        if run.nonce:
            _empty_caches()
        remove(SCRATCH)


def _empty_caches() -> None:
    for path in BUILD_ROOT.iterdir():
        if path not in (LOGS, MUST_NOT_OBSERVE, NO_EXTRA_JOBS):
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
