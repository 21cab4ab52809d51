"""vbuild beside tuned cibuildwheel on a large project and on torch."""

import hashlib
import io
import os
import tarfile
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import large_project, projects
from benchmarks.common import (
    COLUMNS,
    JOBS,
    VBUILD,
    compare,
    header,
    in_turns,
    on_empty_engines,
    run,
    warm_up,
)
from benchmarks.peer import KeptContainer, Peer
from tests import rig
from tests.support import pypi

TORCH, TORCH_PYTHON = "2.13.0", "3.11"


def write_archive(path: Path) -> str:
    """What the large project fetches. Returns its SHA-256."""
    path.parent.mkdir()
    with tarfile.open(path, "w") as archive:
        for name, text in large_project.FETCHED.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def large(folder: Path) -> None:
    sha256, seeds = write_archive(folder / "served/headers.tar"), count(10_000)
    peer = Peer(folder, JOBS)
    with pypi.serve(folder / "served") as host:
        root = folder / f"bench{os.urandom(3).hex()}"
        project = large_project.large_project(root, f"http://{host}/headers.tar", sha256)

        kept = KeptContainer(peer, project, "setuptools", "setuptools-scm", "cmake", "ninja")

        def ours(*flags: str, env: dict[str, str] | None = None) -> None:
            run(VBUILD, "build", f"--jobs={JOBS}", *flags, cwd=project, env=env)

        def commit_python() -> None:
            large_project.write_python(project, f"{project.name}/part0/module0.py", next(seeds))
            projects.git(project, "commit", "-qam", "Edit")
            kept.sync()

        def edit_kernel() -> None:
            projects.write_kernel(project / "csrc", 0, next(seeds))
            kept.sync()

        builds = ours, partial(peer.build, project, "3.12", tuned=True), kept.build
        for build in builds:
            build()
        warm_up(ours, commit_python)
        header(*COLUMNS)
        compare("a Python-only commit, with a new version", *in_turns(*builds, edit=commit_python))
        compare("one kernel edited", *in_turns(*builds, edit=edit_kernel))
        kept.close()
        if rig.uses_standins():
            projects.git(project, "commit", "-qam", "Edit")
            seconds = on_empty_engines(ours, project.name, commit_python)
            compare("an empty engine, `--cache-from`, a Python-only commit", seconds)
    peer.close()
    run(VBUILD, "cache", "prune", cwd=project)


def torch(folder: Path) -> None:
    project = large_project.torch_project(
        folder / f"bench{os.urandom(3).hex()}", TORCH, TORCH_PYTHON
    )
    peer, seeds = Peer(folder, JOBS), count(1)
    pypi.download(f"torch=={TORCH}", TORCH_PYTHON, folder / "index", "--no-deps")
    # cibuildwheel checks no import unless it is told to.
    check = (
        f"import torch, ctypes, glob, {project.name} as package; "
        "ctypes.CDLL(glob.glob(package.__path__[0] + '/*.so')[0])"
    )
    with pypi.serve(folder / "index") as host:
        env = {"VBUILD_TORCH_INDEX_URL": f"http://{host}"}
        ours = partial(run, VBUILD, "build", f"--jobs={JOBS}", cwd=project, env=env)
        tuned = partial(peer.build, project, TORCH_PYTHON, tuned=True, torch=TORCH, check=check)

        def edit() -> None:
            large_project.write_python(project, f"{project.name}/__init__.py", next(seeds))

        ours()
        tuned()
        warm_up(ours, edit)
        header(*COLUMNS[:4])
        compare("torch: a Python edit", *in_turns(ours, tuned, edit=edit))
    peer.close()
    run(VBUILD, "cache", "prune", cwd=project)
