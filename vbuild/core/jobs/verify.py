"""`--verify`: build a wheel a second time with no cache, and fail unless the bytes are the same."""

import os
from dataclasses import replace
from pathlib import Path

from vbuild.common.protocol.arguments import RunArguments
from vbuild.common.protocol.files import file_digest, only_wheel
from vbuild.core.differences import differing_members
from vbuild.core.engine.solve import Request, to_folder
from vbuild.core.errors import BuildError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.publishing import set_aside
from vbuild.core.jobs.rendered.requests import THROWAWAY_PREFIX
from vbuild.core.render.layout import REPAIRED_STAGE

AGAIN = "--verify: building it again, with no cache"
_ONLY_PACKING = (
    "only the members' times, order or modes. For a Dockerfile of your own, export "
    "SOURCE_DATE_EPOCH, and declare it there as an ARG."
)
_HINT = (
    "If `--no-cache --verify` fails too, the project's build is not reproducible: look for a date, "
    "a random name or an unsorted list. If that passes, a cache is at fault: please report it."
)


def verify(job: Job, request: Request, wheel: Path) -> None:
    """`request` has compiled `wheel`."""
    folder = job.folder / "cold"
    # With a nonce of its own, the build does not share objects even with this run's other Pythons.
    cold = RunArguments(nonce=os.urandom(5).hex()).as_build_args()
    request = request.with_arguments({**cold, "VBUILD_CACHE_PREFIX": THROWAWAY_PREFIX})
    job.note(AGAIN)
    request = replace(request, stage=REPAIRED_STAGE, output=to_folder(folder))
    job.solve_again(request, "build it again, for --verify")
    check_same(job, wheel, only_wheel(folder))


def check_same(job: Job, wheel: Path, cold: Path) -> None:
    if wheel.name == cold.name and file_digest(wheel) == file_digest(cold):
        job.note(f"--verify: {wheel.name} has the same bytes with no cache")
        return
    lines = differing_members(wheel, cold) or [_ONLY_PACKING]
    kept = set_aside(job, wheel), set_aside(job, cold, "second build", folder="no-cache")
    message = f"{wheel.name} differs from a build with no cache, in:"
    raise BuildError("\n  ".join([message, *lines, *kept]), hint=_HINT)
