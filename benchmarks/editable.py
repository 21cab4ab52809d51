"""The editable loop, beside a bare `cmake --build`, and the cost of an editable import."""

import os
import sys
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import projects
from benchmarks.common import JOBS, VBUILD, header, in_turns, median, row, run, warm_up
from benchmarks.peer import KeptContainer, Peer
from benchmarks.rebuilds import KERNELS
from tests.support import projects as small

HEADERS = 5000


def _venv(folder: Path) -> Path:
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def loop(folder: Path) -> None:
    project = projects.cuda_project(folder / f"bench{os.urandom(3).hex()}", KERNELS)
    python, peer, constants = _venv(folder / "env"), Peer(folder, JOBS), count(100)
    kept = KeptContainer(peer, project, "cmake", "ninja")

    def ours() -> None:
        run(VBUILD, "install", "-e", project, f"--python={python}", f"--jobs={JOBS}")
        run(python, "-c", f"import {project.name}._core")

    def bare() -> None:
        kept.shell("cmake --build /build; cd /build; python -c 'import _core'")

    def edit_kernel() -> None:
        projects.write_kernel(project, 0, next(constants))
        kept.sync()

    kept.shell("cmake -GNinja -DCMAKE_BUILD_TYPE=Release -B /build")
    bare()
    ours()
    warm_up(ours, edit_kernel)
    bare()
    header("case", "vbuild, s", "bare `cmake --build`, s", "more, s")
    mine, theirs = in_turns(ours, bare, edit=edit_kernel)
    row("a kernel edit, until its import works", mine, theirs, mine - theirs)
    others = (_venv(folder / f"env{number}") for number in count())
    words, other = [VBUILD, "install", project, f"--jobs={JOBS}"], [python]
    run(*words, f"--python={python}")
    second = median(
        lambda: run(*words, f"--python={other[-1]}"), lambda: other.append(next(others))
    )
    row("the same request in another environment", second, "", "")
    kept.close()
    peer.close()
    run(VBUILD, "cache", "prune", cwd=project)


def import_time(folder: Path) -> None:
    project = small.setuptools(folder / "project")
    names = [f"headers/{number // 100}/{number}.h" for number in range(HEADERS)]
    project.write({f"csrc/{name}": f"// {name}\n" for name in names})
    includes = "".join(f'#include "{name}"\n' for name in names)
    project.replace("csrc/extra.c", "int extra", f"{includes}int extra")
    project.write({f"mod/part{number // 25}/m{number}.py": "" for number in range(HEADERS // 2)})
    project.write({f"mod/part{number}/__init__.py": "" for number in range(HEADERS // 50)})
    project.replace("setup.py", '["mod"]', '__import__("setuptools").find_packages()')
    times = []
    for name, flags in (("plain", []), ("editable", ["-e"])):
        python = _venv(folder / name)
        run(VBUILD, "install", *flags, project.root, f"--python={python}")
        times.append(1000 * median(partial(run, python, "-c", "import mod"), rounds=21))
    header("plain, ms", "editable, ms", "more, ms")
    row(*times, times[1] - times[0])
    run(VBUILD, "cache", "prune", cwd=project.root)
