"""The compile step of a shard.

First comes a survey: the backend runs with every compile put off, which takes little longer than
its configure. That gives every shard the same list. Each then runs its share of those commands.
All of this happens in cache mounts that only shards use, and no placeholder passes through ccache.
"""

import json
import os
import shlex
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from vbuild.container.compile import compile_times, compilers, downloads, slots
from vbuild.container.compile.backend import Backend, install_requirements
from vbuild.container.compile.fresh_build import FreshBuild
from vbuild.container.compile.shards import placeholders, shares
from vbuild.container.compile.shards.placeholders import Compile
from vbuild.container.observe.observer import Observer, why_unavailable
from vbuild.container.paths import SCRATCH
from vbuild.container.reporting import StepError, send, warn
from vbuild.protocol import exports
from vbuild.protocol.arguments import RunArguments, RunLimits, Shard
from vbuild.protocol.events import Note
from vbuild.protocol.files import remove, walk

_MOST_SURVEYS = 8
# A build that runs more than half of its files, and more than this many, is trying out its result.
_SMALL_PROGRAM = 8
_INCOMPLETE = "The shards divide the files that it had come to. The real build compiles any others."


def compile_share(shard: Shard, limits: RunLimits, empty_folders: Callable[[], None]) -> None:
    times, real = compile_times.take_for_shard(), set[str]()
    (start := compilers.CACHE / "start").touch()
    began = start.stat().st_mtime_ns
    start.unlink()
    for surveys_left in reversed(range(_MOST_SURVEYS)):
        remove(SCRATCH)
        empty_folders()
        with ExitStack() as stack:
            backend, failure = _survey(shard, limits, real, stack)
            compiles = placeholders.deferred()
            needed = _needed(compiles)
            if needed and surveys_left and len(needed) <= max(_SMALL_PROGRAM, len(compiles) / 2):
                real |= needed
                send(
                    Note(
                        f"the build runs what {len(needed)} files compile to, so each shard "
                        "compiles those, and starts again"
                    )
                )
                continue
            if failure and not compiles:
                raise failure
            if failure:
                warn(f"with placeholders for its objects, {failure}\n{_INCOMPLETE}")
            _compile(backend, _choose(compiles, times, shard), may_fail=bool(failure or needed))
        break
    _drop_unused(began)


def _survey(
    shard: Shard, limits: RunLimits, real: Collection[str], stack: ExitStack
) -> tuple[Backend, StepError | None]:
    build = FreshBuild.in_empty_folder(RunArguments.from_environment(os.environ))
    if why := why_unavailable(SCRATCH):
        raise StepError(
            f"a shard can store no object here, because {why}\nRun it on a native builder."
        )
    build.run_before_build()
    placeholders.prepare(shutil.which("gcc") or shutil.which("cc") or "clang", real)
    backend, config = build.prepare_backend(limits, Observer(SCRATCH, downloads.OFFERS, is_on=True))
    assert build.broker
    stack.enter_context(build.broker)
    build.env[slots.TIMES_VARIABLE] = str(compile_times.log_of(f"shard-{shard.number}"))
    install_requirements(backend.requires(config))
    build.env[placeholders.VARIABLE] = "1"
    try:
        backend.build_wheel(build.workspace.output, config)
    except StepError as error:
        return backend, error
    return backend, None


def _needed(compiles: Sequence[Compile]) -> set[str]:
    """The compiles whose placeholders may have misled the build.

    It has run them, or it has removed their files, as it does after a probe of the compiler.
    """
    gone = (own for own in compiles if not Path(own.output).exists())
    return {own.id for own in gone} | (placeholders.that_ran() & {own.id for own in compiles})


def _choose(compiles: Sequence[Compile], times: dict[str, float], shard: Shard) -> list[Compile]:
    seconds = shares.costs((own.source for own in compiles), times)
    order = {source: at for at, source in enumerate(shares.share(seconds, *shard))}
    how = "by the times of an earlier build" if times.keys() & seconds else "by their number"
    send(Note(f"shard {shard} takes {len(order)} of {len(seconds)} files, divided {how}"))
    chosen = (own for own in compiles if own.source in order)
    return sorted(chosen, key=lambda own: (order[own.source], own.output))


def _compile(backend: Backend, compiles: Sequence[Compile], *, may_fail: bool) -> None:
    """`may_fail` is for a survey that was cut short, which may not have generated every header."""
    (listed := placeholders.FOLDER / "share.json").write_text(
        json.dumps(list(map(asdict, compiles)))
    )
    try:
        backend.run([*shlex.split(compilers.program("shards.replay")), str(listed)])
    except StepError as error:
        if not may_fail:
            raise
        warn(f"some files are left to the real build, because {error}")


def _drop_unused(began: int) -> None:
    """Leave only this shard's objects for the export. ccache touches each file that it uses."""
    for name in walk(compilers.CACHE, (exports.NOTES,)):
        path = compilers.CACHE / name
        if path.lstat().st_mtime_ns < began or path.name == "stats":
            path.unlink()
    for path in (compilers.CACHE / exports.NOTES).glob(f"{exports.ABSORBED}*"):
        path.unlink()
