"""Make edits in a seeded order, and hold each rebuild against a cold build."""

import random
import re

from tests.support.readers import UNSEEN
from tests.support.running import build, start


def _start(project, *flags, env):
    version = {"VBUILD_VERSION": project.version} if hasattr(project, "version") else {}
    return start(project, "build", "--json", *flags, env={**env, **version})


def ran(done):
    """Return the numbers of compiles and links that a rebuild says it ran."""
    (line,) = re.findall(r"([^:\]]*) ran, \d+ commands? \w+ replayed", done.err)
    return tuple(
        int((re.findall(rf"(\d+) {kind}", line) or [0])[0]) for kind in ("compile", "link")
    )


def check_edits(project, edits, *, cold_after_each, env=None):
    """Otherwise only the last wheel is held against a cold build."""
    env = env or {}
    last = _start(project.commit(), env=env).finish().target["sha256"]
    order = random.Random(len(edits)).sample(edits, len(edits))
    for edit in order:
        edit.apply(project)
        warm = _start(project, env=env)
        cold_folder = project.root.with_suffix(".cold")
        with_cold = cold_after_each or edit is order[-1]
        cold = with_cold and _start(project, "--no-cache", "--out-dir", cold_folder, env=env)
        digest = warm.finish().target["sha256"]
        assert not cold or cold.finish().target["sha256"] == digest, edit.name
        assert (digest == last) == (edit.compiles == UNSEEN), edit.name
        if edit.compiles in (0, UNSEEN):
            assert ran(warm) == (0, 0), (edit.name, warm.err[-3000:])
        elif edit.compiles:
            assert ran(warm)[0] == edit.compiles, (edit.name, warm.err[-3000:])
        last = digest


_NATIVE = (".c", ".cpp", ".cu", ".h", ".hpp")
_ADDS_A_SYMBOL = """
#ifndef EDIT_{0}
#define EDIT_{0}
static const char edit_{0}[] __attribute__((used)) = "edit {0}";
#endif
"""


def edit_at_random(root, chance, number):
    """Make one edit that any project survives."""
    files = sorted(p for p in root.rglob("*") if p.is_file() and "dist" not in p.parts)
    native = [path for path in files if path.suffix in _NATIVE and "src" in str(path.parent)]
    scripts = [path for path in files if path.suffix == ".py"]
    settings = [p for p in files if p.name in ("CMakeLists.txt", "meson.build", "pyproject.toml")]
    kind = chance.choice(["native", "native", "python", "settings", "new", "time"])
    if kind == "time":
        chance.choice(files).touch()
    elif kind == "new":
        chance.choice(scripts).with_name(f"new{number}.py").write_text(f"NEW = {number}\n")
    else:
        choices = {"native": native, "python": scripts, "settings": settings}[kind] or scripts
        path = chance.choice(choices)
        with path.open("a") as file:
            file.write(_ADDS_A_SYMBOL.format(number) if path in native else f"\n# edit {number}\n")


def check_random_edits(root, env=None):
    """Rebuild after each of ten edits, and hold the last wheel against a cold build."""
    chance = random.Random(root.name)
    for number in range(10):
        edit_at_random(root, chance, number)
        warm = build(root, env=env).target["sha256"]
    assert build(root, "--no-cache", env=env).target["sha256"] == warm
