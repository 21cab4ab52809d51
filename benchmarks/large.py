"""vbuild beside tuned cibuildwheel on a large project and on torch, and a large file's memory."""

import hashlib
import io
import os
import tarfile
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import large_project, projects
from benchmarks.common import VBUILD, compare, header, in_turns, run
from benchmarks.peer import Peer
from tests.support import pypi

TORCH, TORCH_PYTHON = "2.13.0", "3.11"
_JOBS = len(os.sched_getaffinity(0))
_COLUMNS = ("case", "vbuild, s", "cibuildwheel, s", "times faster")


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
    peer = Peer(folder, _JOBS)
    with pypi.serve(folder / "served") as host:
        root = folder / f"bench{os.urandom(3).hex()}"
        project = large_project.large_project(root, f"http://{host}/headers.tar", sha256)

        def ours() -> None:
            run(VBUILD, "build", f"--jobs={_JOBS}", cwd=project)

        def commit_python() -> None:
            large_project.write_python(project, f"{project.name}/part0/module0.py", next(seeds))
            projects.git(project, "commit", "-qam", "Edit")

        def edit_tests() -> None:
            large_project.write_python(project, "tests/test_core.py", next(seeds))

        tuned = partial(peer.build, project, "3.12", tuned=True)
        ours()
        tuned()
        header(*_COLUMNS)
        compare("a Python-only commit, with a new version", *in_turns(ours, tuned, commit_python))
        # The first uncommitted edit changes the version, and later ones do not.
        edit_tests()
        ours()
        compare("an edit to tests, with the same version", *in_turns(ours, tuned, edit_tests))
        times = in_turns(
            ours, tuned, lambda: projects.write_kernel(project / "csrc", 0, next(seeds))
        )
        compare("one kernel edited", *times)
    peer.close()
    run(VBUILD, "cache", "prune", cwd=project)


def torch(folder: Path) -> None:
    project = large_project.torch_project(
        folder / f"bench{os.urandom(3).hex()}", TORCH, TORCH_PYTHON
    )
    peer, seeds = Peer(folder, _JOBS), count(1)
    pypi.download(f"torch=={TORCH}", TORCH_PYTHON, folder / "index", "--no-deps")
    # cibuildwheel checks no import unless it is told to.
    check = (
        f"import torch, ctypes, glob, {project.name} as package; "
        "ctypes.CDLL(glob.glob(package.__path__[0] + '/*.so')[0])"
    )
    with pypi.serve(folder / "index") as host:
        env = {"VBUILD_TORCH_INDEX_URL": f"http://{host}"}
        ours = partial(run, VBUILD, "build", f"--jobs={_JOBS}", cwd=project, env=env)
        tuned = partial(peer.build, project, TORCH_PYTHON, tuned=True, torch=TORCH, check=check)

        def edit() -> None:
            large_project.write_python(project, f"{project.name}/__init__.py", next(seeds))

        ours()
        tuned()
        header(*_COLUMNS)
        compare("torch: a Python edit", *in_turns(ours, tuned, edit))
    peer.close()
    run(VBUILD, "cache", "prune", cwd=project)
