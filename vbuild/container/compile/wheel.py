"""Make the backend's wheel: start clean, and replay the commands whose inputs are unchanged."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

from vbuild.container.arguments import gpu_archs
from vbuild.container.compile import compile_times, compilers, downloads, observing, slots, summary
from vbuild.container.compile.backend import log_of
from vbuild.container.compile.calls import Calls
from vbuild.container.compile.fresh_build import FreshBuild, RestartError
from vbuild.container.compile.observing import notes
from vbuild.container.compile.sdist import list_sources_read
from vbuild.container.handover import NATIVE_SUFFIXES, Handover, keep_libraries
from vbuild.container.paths import BUILD_ROOT, OUT
from vbuild.container.replay.session import Session
from vbuild.container.reporting import StepError, warn
from vbuild.protocol.arguments import RunArguments, RunLimits
from vbuild.protocol.files import remove

# A run creates this file for the next one if the observer may have caused its failure.
MUST_NOT_OBSERVE = BUILD_ROOT / "must-not-observe"
_BUILD_TOOLS = ("cmake", "meson", "cargo", "ninja", "make")
# Native sources in these folders are usually not a part of the package.
_NOT_SHIPPED = re.compile(
    r"(^|/)(tests?|testing|docs?|examples?|benchmarks?|scripts|tools|\.[^/]*)/"
)


def make_wheel(run: RunArguments, limits: RunLimits) -> None:
    """Leave the wheel in OUT, with what the repair step needs."""
    build = FreshBuild.in_empty_folder(run)
    settings, workspace = build.settings, build.workspace
    remove(OUT)
    OUT.mkdir(parents=True)
    summary.announce(build)
    gpus = gpu_archs() if settings.warn_of_ignored_gpus else ()
    calls = Calls(compilers.CALLS, workspace.tree, gpus, warn)
    wheel = None
    with ExitStack() as services:
        session = build.session = _session(build, services)
        try:
            build.run_before_build(log_of(limits.id))
            backend, config = build.prepare_backend(limits)
            assert build.broker
            services.enter_context(build.broker)
            if not run.nonce:
                build.env[slots.TIMES_VARIABLE] = str(compile_times.log_of("own"))
            backend.install_requirements(backend.requires(config))
            with calls.watching():
                wheel = backend.build_wheel(OUT, config)
        except StepError as error:
            if session and session.tally.blind_spots:
                MUST_NOT_OBSERVE.touch()
                why = f"the build failed under the observer, and {session.tally.blind_spots[0]}"
                raise RestartError(why) from error
            raise
        finally:
            if session and session.store:
                session.store.trim(is_complete=bool(wheel))
    if session and session.store and not session.store.was_empty:
        summary.conclude(build, session)
    calls.add_direct(notes(session, observing.CALL))
    _hand_over(build, wheel, calls)
    list_sources_read(session, workspace)
    commands = session.outermost.values() if session else ()
    downloads.drop_unused(workspace.began / 10**9, (p for c in commands for p in c.seen.before))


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


def _hand_over(build: FreshBuild, wheel: Path, calls: Calls) -> None:
    def is_new(library: Path) -> bool:
        in_a_mount = library.resolve().parts[1] in (BUILD_ROOT.name, compilers.CACHE.parts[1])
        changed = max(library.stat().st_ctime_ns, library.lstat().st_ctime_ns)
        return in_a_mount or changed >= build.workspace.began

    env, session = build.env, build.session
    folders = [*sorted(calls.link_folders), *filter(None, env.get("LIBRARY_PATH", "").split(":"))]
    programs = set(notes(session, observing.PROGRAM))
    has_read = any(path.endswith(NATIVE_SUFFIXES) for path in notes(session, observing.READ))
    may_be_made_up = build.workspace.checkout.lacks_tags and "git" in programs
    Handover(
        keep_libraries(wheel, env, folders, is_new),
        calls.native_flags,
        calls.has_compiled,
        _native_source(build),
        tried_to_compile=has_read or not programs.isdisjoint(_BUILD_TOOLS),
        lacked_tags=may_be_made_up and not (build.run.version or _is_stated(build, wheel)),
    ).save(wheel.parent)


def _is_stated(build: FreshBuild, wheel: Path) -> bool:
    """Whether the wheel's version stands in a source that the backend has read."""
    version = re.escape(wheel.name.split("-")[1].partition("+")[0])
    stated = re.compile(rf"""(?mi)(^v?|["']v?|version\W+){version}(["'\s)]|$)""".encode())
    tree, sources = build.workspace.tree, build.workspace.state.files
    read = map(Path, notes(build.session, observing.READ_BY_BACKEND, observing.BACKEND))
    paths = (path for path in read if str(path.relative_to(tree)) in sources and path.is_file())
    return any(p.stat().st_size < 2**20 and stated.search(p.read_bytes()) for p in paths)


def _native_source(build: FreshBuild) -> str:
    folder = os.path.normpath(f"/{build.settings.package_dir}/x")[1:-1]
    sources = build.workspace.state.files
    inside = (name.removeprefix(folder) for name in sources if name.startswith(folder))
    names = [name for name in inside if not _NOT_SHIPPED.search(name)]
    # A CUDA extension's package is often meant to be pure Python without CUDA.
    if build.settings.may_be_pure or any(name.endswith(".cu") for name in names):
        return ""
    return min((name for name in names if name.endswith(NATIVE_SUFFIXES)), default="")
