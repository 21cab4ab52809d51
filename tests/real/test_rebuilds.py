"""A cache changes the time, never the wheel."""

import json
import os
import random
import re

import pytest

from tests.support import projects, pypi
from tests.support.running import BUILDER, build, start, value_of, vbuild

TORCHES = ("2.8.0", "2.9.0")
TORCH_HEADER = "/opt/venv/lib/python3.12/site-packages/torch/include/minor.h"


@pytest.fixture(scope="module")
def two_torches(tmp_path_factory):
    """Packages of torch's name, whose one header differs and keeps its size."""
    folder = tmp_path_factory.mktemp("torches")
    for version in TORCHES:
        files = {"__init__.py": "", "version.py": "cuda = None\n", "include/minor.h": version[2]}
        pypi.write_wheel(folder, "torch", version, {f"torch/{k}": v for k, v in files.items()})
    with pypi.serve(folder) as host:
        yield f"http://{host}"


class Edits:
    """The edits that have fooled build tools, for C and for Rust."""

    def __init__(self, project):
        self.project = project
        self.rust = (project / "Cargo.toml").exists()
        self.header = "part/src/lib.rs" if self.rust else "csrc/value.h"

    def _change_value(self):
        text = (self.project / self.header).read_text()
        changed = re.sub(r"\d(;?\n)$", lambda m: f"{(int(m[0][0]) + 1) % 10}{m[1]}", text)
        assert changed != text
        self.project.write({self.header: changed})

    def header_edit(self):
        self._change_value()

    def same_size_and_time(self):
        before = (self.project / self.header).stat()
        self._change_value()
        os.utime(self.project / self.header, ns=(before.st_atime_ns, before.st_mtime_ns))

    def generator_input(self):
        self.project.write({"number.txt": str(int((self.project / "number.txt").read_text()) + 1)})

    def link_to_an_older_file(self):
        link = self.project / ("src/linked.rs" if self.rust else "csrc/linked.h")
        other = "b" if link.readlink().stem == "a" else "a"
        link.unlink()
        link.symlink_to(f"../{other}.txt")

    def older_branch(self):
        self.project.git("checkout", "-q", "--force", "old")
        self.project.git("clean", "-qf")
        for path in self.project.root.rglob("*"):
            os.utime(path, (10**9, 10**9), follow_symlinks=False)

    def deleted_and_renamed(self):
        gone = [*self.project.root.glob("*/spare*")]
        gone[0].unlink()
        for path in gone[1:]:
            path.rename(path.with_name(f"spare{os.urandom(2).hex()}{path.suffix}"))

    def changed_flag(self):
        self.project.configure(
            env={"CFLAGS": "-fstack-protector-all", "RUSTFLAGS": "-Copt-level=0"}
        )

    def other_builder(self):
        self.project.configure(builder_image=BUILDER)

    def other_torch(self):
        now = json.loads((self.project / "versions.json").read_text())["torch"]
        self.project.configure(torch=next(version for version in TORCHES if version != now))

    def killed_build(self):
        self._change_value()
        running = start(self.project, "build")
        running.await_line("rebuilding")
        running.child.kill()
        running.child.wait()
        self._change_value()


def with_generator(kind, root):
    """Each uses torch's header, and makes a source of number.txt unknown to its build tool."""
    spares = {f"mod/spare{n}.py": f"N = {n}\n" for n in range(3)}
    project = getattr(projects, kind)(root).write({"number.txt": "1", **spares})
    project.configure(torch=TORCHES[0]).write({"a.txt": "10", "b.txt": "20"})
    if kind == "setuptools_rust":
        (project / "src/linked.rs").symlink_to("../a.txt")
        script = """fn main() {
            let number = std::fs::read_to_string("number.txt").unwrap();
            let sum = number + "+" + &std::fs::read_to_string("HEADER").unwrap();
            std::fs::write(std::env::var("OUT_DIR").unwrap() + "/n.rs", sum).unwrap();
            println!("cargo:rerun-if-changed=build.rs");
        }""".replace("HEADER", TORCH_HEADER)
        included = 'part::VALUE + include!(concat!(env!("OUT_DIR"), "/n.rs"))'
        included += ' + include!("linked.rs")'
        return project.write({"build.rs": script}).replace("src/lib.rs", "part::VALUE", included)
    project.write({f"csrc/spare{n}.c": f"int spare{n}(void) {{ return {n}; }}\n" for n in range(2)})
    project.write({"csrc/minor.c": f'int minor =\n#include "{TORCH_HEADER}"\n;\n'})
    project.write({"csrc/linked.c": 'int linked =\n#include "linked.h"\n;\n'})
    (project / "csrc/linked.h").symlink_to("../a.txt")
    if kind == "cmake":
        generate = (
            "file(READ number.txt n)\nif(NOT EXISTS ${CMAKE_BINARY_DIR}/made.c)\n"
            'file(WRITE ${CMAKE_BINARY_DIR}/made.c "int made(void) { return ${n}; }")\nendif()\n'
            "list(APPEND sources ${CMAKE_BINARY_DIR}/made.c)\nPython_add"
        )
        return project.replace("CMakeLists.txt", "Python_add", generate)
    generate = (
        "open('csrc/made.c', 'w').write('int made() { return %s; }' % open('number.txt').read())"
    )
    return project.write({"setup.py": f"{generate}\n{projects.SETUP_PY}"})


EVERY_EDIT = [name for name in vars(Edits) if not name.startswith("_")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cmake", "setuptools", "setuptools_rust"])
def test_warm_equals_cold_after_each_edit(kind, tmp_path, two_torches, monkeypatch):
    monkeypatch.setenv("VBUILD_TORCH_INDEX_URL", two_torches)
    project = with_generator(kind, tmp_path).commit()
    project.git("branch", "old")
    edits = Edits(project)
    edits.header_edit()
    last = build(project.commit()).target["sha256"]
    for name in random.Random(kind).sample(EVERY_EDIT, len(EVERY_EDIT)):
        getattr(edits, name)()
        builds = [
            start(project, "build", "--json", *more)
            for more in ([], ["--no-cache", "--out-dir", tmp_path.with_suffix(".cold")])
        ]
        warm, cold = (one.finish().target["sha256"] for one in builds)
        assert warm == cold, name
        assert name != "other_torch" or re.search(r"torch 2\.\d\.0 \u2192 2", builds[0].err)
        assert warm != last or name == "other_builder", name
        last = warm


def counts(done):
    return [(target["cache_hits"], target["cache_misses"]) for target in done.targets]


@pytest.mark.slow
def test_only_what_changed_is_compiled_and_the_build_says_why(tmp_path):
    project = projects.cuda(tmp_path).configure(python=["3.12", "3.13"]).commit()
    # The second Python compiles only the file that includes Python.h.
    assert counts(build(project)) == [(0, 3), (2, 1)]
    one = "--python=3.12"
    done = build(project.replace("csrc/kernel.cu", "7", "8"), one)
    assert done.target["cache_misses"] == 1 and "rebuilding: csrc/kernel.cu changed" in done.err
    assert "csrc/kernel.cu changed: 1 compile and 1 link ran" in done.err
    project.write({"README.md": "More."}).replace(
        "pyproject.toml", "version =", "description = 'x'\nversion ="
    )
    done = build(project.commit(), one)
    assert done.target["cache_misses"] == 0 and "=> deps" not in done.err
    assert "=> test: install" not in done.err
    done = build(project.configure(cuda={"12.9": {"gpu_archs": ["9.0"]}}), one)
    assert counts(done) == [(2, 1)] and "GPU architectures 8.0 \u2192 9.0" in done.err
    cold = build(project, one, "--no-cache")
    assert counts(cold) == [(0, 3)] and cold.target["sha256"] == done.target["sha256"]
    assert build(project.set_value(2), one).target["cache_misses"] == 1


def test_what_ccache_does_not_read_is_not_stale(tmp_path):
    source = """\
#include <glob.h>
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL 0
#endif
int embedded(void);
int extra(void) { return GLOB_ERR + OPTIONAL + embedded(); }
"""
    embeds = """\
__asm__(".section .rodata; digit: .incbin \\"digit.txt\\"; .text");
extern const char digit __attribute__((visibility("hidden")));
int embedded(void) { return digit - '0'; }
"""
    project = projects.setuptools(tmp_path).set_value(0).configure(env={"CFLAGS": "-Icsrc"})
    project.write({"csrc/extra.c": source, "csrc/embeds.c": embeds, "digit.txt": "2"})
    done = build(project)
    assert value_of(done.wheel) == 3 and "could not cache" not in done.err
    project.write({"csrc/glob.h": "#define GLOB_ERR 10\n", "digit.txt": "4"})
    assert value_of(build(project).wheel) == 14
    assert (
        value_of(build(project.write({"csrc/optional.h": "#define OPTIONAL 100\n"})).wheel) == 114
    )


def test_a_header_that_comes_from_outside_the_project_is_not_missed(tmp_path):
    source = """\
#define HAS(header) __has_include(header)
#if HAS(<system_one.h>) && __has_include(<other_one.h>)
int extra(void) { return 100; }
#elif HAS(<system_one.h>)
int extra(void) { return 10; }
#else
int extra(void) { return 0; }
#endif
"""
    project = projects.setuptools(tmp_path).write({"csrc/extra.c": source})
    project.configure(env={"CPATH": "/opt/system", "CFLAGS": "-I/opt/other"})
    script = "mkdir -p /opt/system /opt/other"
    for header, value in ((".", 1), ("system/system_one.h", 11), ("other/other_one.h", 101)):
        script += f"; touch /opt/{header}"
        assert value_of(build(project.configure(before_build=script)).wheel) == value


@pytest.mark.slow
def test_what_a_build_script_wrote_is_neither_lost_nor_left_over(tmp_path):
    script = """\
use std::{env, fs};
fn main() {
    let out = env::var("OUT_DIR").unwrap();
    for entry in fs::read_dir("parts").unwrap().flatten() {
        fs::copy(entry.path(), std::path::Path::new(&out).join(entry.file_name())).unwrap();
    }
    let count = fs::read_dir(&out).unwrap().count();
    fs::write("src/made.rs", count.to_string()).unwrap();
    println!("cargo:rerun-if-changed=parts");
}
"""
    project = projects.setuptools_rust(tmp_path)
    project.replace("src/lib.rs", "part::VALUE", 'include!("made.rs")')
    project.write({"build.rs": script, "parts/a": "", "parts/b": "", "src/made.rs": "0"})
    assert value_of(build(project).wheel) == 2
    assert value_of(build(project.write({"README.md": "New."})).wheel) == 2
    (project / "parts/b").unlink()
    assert value_of(build(project).wheel) == 1


def test_prune_takes_only_this_projects_caches(tmp_path):
    ours, theirs = (projects.setuptools(tmp_path / name) for name in "ab")
    theirs.replace("pyproject.toml", theirs.name, f"{ours.name}-more")

    def names(project, *globs):
        listed = json.loads(vbuild(project, "cache", "list", "--json", *globs).out)
        return {cache["name"] for cache in listed["caches"]}

    for one in [start(project, "build") for project in (ours, theirs)]:
        one.finish()
    before = names(theirs)
    assert names(ours, "ccache/*") == {"ccache/cpu-x86_64"}
    vbuild(ours, "cache", "prune", "build/*")
    assert "ccache/cpu-x86_64" in names(ours) and "build/cpu-cp312-x86_64" not in names(ours)
    vbuild(ours, "cache", "prune")
    assert not names(ours) and names(theirs) == before and "ccache/cpu-x86_64" in before
    done = build(ours.set_value(3))
    assert counts(done) == [(0, 2)] and value_of(done.wheel) == 3
    assert "=> deps" not in done.err and "=> deps" not in build(theirs).err


@pytest.mark.slow
def test_a_compile_that_ccache_cannot_cache_gets_a_warning_with_the_reason(tmp_path):
    project = projects.setuptools(tmp_path).configure(env={"CFLAGS": "-save-temps"})
    said = build(project).err
    assert "ccache could not cache 2 of the compiles: unsupported compiler option" in said
