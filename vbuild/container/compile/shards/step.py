"""The compile step of a shard.

It starts with a survey: the backend runs with every compile deferred, which takes little longer
than its configure step. That gives every shard the same list of compiles, and each then runs its
share of them. All of this happens in cache mounts that only shards use.

The backend may need some real objects during the survey, for example to run a code generator. The
step then saves its progress and asks the host to start it again, because "before_build" may not
work twice in one container.
"""

import json
import shutil
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from vbuild.common.protocol import exports
from vbuild.common.protocol.arguments import RunLimits, Shard
from vbuild.common.protocol.events import Note
from vbuild.common.protocol.files import walk
from vbuild.common.protocol.settings import CompileSettings
from vbuild.container.compile import compilers, measurements, observing, slots
from vbuild.container.compile.backend import Backend
from vbuild.container.compile.fresh_build import FreshBuild, RestartError
from vbuild.container.compile.shards import placeholders, shares
from vbuild.container.compile.shards.placeholders import Compile
from vbuild.container.paths import BUILT, COMPILER_CACHE
from vbuild.container.reporting import StepError, send, warn

_PROGRESS = COMPILER_CACHE / exports.NOTES / "shard.json"
_MOST_SURVEYS = 8
# A build that runs more than half of its objects, and more than this many, is taken to be testing
# its result rather than running a small generator. Those objects stay deferred.
_SMALL_PROGRAM = 8
_INCOMPLETE = "The shards divide the files listed until then. The final build compiles the rest."


@dataclass
class _Progress:
    """What one run of a shard has learnt in its surveys."""

    run: str
    times: dict[str, float]
    surveys: int = 0
    real: list[str] = field(default_factory=list)
    """The ids of the compiles that the next survey must really run."""
    includes_share: bool = False
    """Whether `real` includes this shard's share, so that the backend runs those compiles."""
    has_failed: bool = False
    """Whether the backend had failed already, while the whole share was still deferred."""

    @classmethod
    def load(cls, run: str) -> "_Progress":
        with suppress(OSError, ValueError, TypeError):
            if (saved := cls(**json.loads(_PROGRESS.read_bytes()))).run == run:
                return saved
        return cls(run, measurements.take_for_shard(CompileSettings.load().name))

    def restart(self, real: Collection[str], why: str) -> RestartError:
        self.surveys, self.real = self.surveys + 1, [*self.real, *real]
        _PROGRESS.write_text(json.dumps(asdict(self)))
        return RestartError(why)


def compile_share(shard: Shard, limits: RunLimits) -> None:
    """Compile this shard's files into ccache. Raise RestartError if another survey is needed."""
    progress = _Progress.load(limits.id)
    # Take the start time from a file, because file times can lag behind the system clock.
    _PROGRESS.parent.mkdir(exist_ok=True)
    _PROGRESS.write_text("")
    began = _PROGRESS.stat().st_mtime_ns
    with ExitStack() as stack:
        backend, failure = _survey(shard, limits, progress.real, stack)
        compiles = placeholders.deferred()
        needed = _needed(compiles)
        is_few = len(needed) <= max(_SMALL_PROGRAM, len(compiles) / 2)
        if needed and is_few and progress.surveys < _MOST_SURVEYS:
            why = f"the build uses {len(needed)} of its objects, so each shard compiles those"
            raise progress.restart(needed, why)
        if failure and (not compiles or (progress.includes_share and not progress.has_failed)):
            raise failure
        if failure:
            warn(f"while the shard was listing the compiles, {failure}\n{_INCOMPLETE}")
        if not progress.includes_share:
            share = _choose(compiles, progress.times, shard)
            if not _run_deferred(backend, share):
                progress.includes_share, progress.has_failed = True, bool(failure or needed)
                why = "a compile failed after the backend had ended, so the backend must run it"
                raise progress.restart({own.id for own in share} | _needed(compiles) - needed, why)
    _drop_unused(began)


def _survey(
    shard: Shard, limits: RunLimits, real: Collection[str], stack: ExitStack
) -> tuple[Backend, StepError | None]:
    build = FreshBuild.in_empty_folder()
    if why := observing.why_unavailable():
        raise StepError(
            f"a shard can store no object here, because {why}\nRun it on a native builder."
        )
    build.run_before_build()
    placeholders.prepare(shutil.which("gcc") or shutil.which("cc") or "clang", real)
    build.session = stack.enter_context(observing.open_session(build.workspace, replays=False))
    backend, broker = build.prepare_backend(limits)
    stack.enter_context(broker)
    broker.ledger.log = f"shard-{shard.number}"
    build.env[slots.SHARD_VARIABLE] = "1"
    backend.install_requirements("wheel")
    build.env[placeholders.VARIABLE] = "1"
    try:
        BUILT.mkdir(exist_ok=True)
        backend.build_wheel(BUILT)
    except StepError as error:
        return backend, error
    return backend, None


def _needed(compiles: Sequence[Compile]) -> set[str]:
    """Return the ids of the compiles whose placeholders may have misled the build.

    The build has run them, or has removed their objects, as it does after a probe of the compiler.
    """
    gone = (own for own in compiles if not Path(own.output).exists())
    return {own.id for own in gone} | (placeholders.that_ran() & {own.id for own in compiles})


def _choose(compiles: Sequence[Compile], times: dict[str, float], shard: Shard) -> list[Compile]:
    seconds = shares.costs((own.source for own in compiles), times)
    order = {source: at for at, source in enumerate(shares.share(seconds, *shard))}
    how = (
        "by the times of an earlier build"
        if times.keys() & seconds
        else "by their number and language"
    )
    send(Note(f"shard {shard} takes {len(order)} of {len(seconds)} files, divided {how}"))
    chosen = (own for own in compiles if own.source in order)
    return sorted(chosen, key=lambda own: (order[own.source], own.output))


def _run_deferred(backend: Backend, compiles: Sequence[Compile]) -> bool:
    """Run the compiles, and say whether all passed. The backend may have removed a header."""
    listed = placeholders.FOLDER / "share.json"
    listed.write_text(json.dumps(list(map(asdict, compiles))))
    try:
        backend.run([compilers.program("shards.deferred"), str(listed)])
    except StepError:
        return False
    return True


def _drop_unused(began: int) -> None:
    """Leave only this shard's objects for the export. ccache touches each file that it uses."""
    for name in walk(COMPILER_CACHE, (exports.NOTES,)):
        path = COMPILER_CACHE / name
        if path.lstat().st_mtime_ns < began or path.name == "stats":
            path.unlink()
    for path in (_PROGRESS, *_PROGRESS.parent.glob(f"{exports.ABSORBED}*")):
        path.unlink()
