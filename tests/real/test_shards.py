"""One cold build spread over several engines, and one that is stopped by its time limit."""

import re
import shutil

import pytest

from tests import rig
from tests.support import projects
from tests.support.running import BUILDER, build, value_of, vbuild

pytestmark = pytest.mark.skipif(not rig.uses_standins(), reason="needs the rig's engines")

# The build compiles `generate` from a library and a program, and runs it to write a source.
GENERATOR = """
add_library(numbers STATIC tool/numbers.c)
add_executable(generate tool/generate.c)
target_link_libraries(generate numbers)
add_custom_command(OUTPUT extra.c COMMAND generate > extra.c DEPENDS generate)
target_sources(_core PRIVATE ${CMAKE_BINARY_DIR}/extra.c)
target_link_options(_core PRIVATE -Wl,--no-allow-shlib-undefined)
"""
TOOL = {
    "tool/numbers.c": "int number(void) { return 40; }\n",
    "tool/generate.c": "#include <stdio.h>\nint number(void);\n"
    'int main(void) { return printf("int extra(void) { return %d; }\\n", number()) < 0; }\n',
}


def with_parts(project, count):
    parts = {f"csrc/part{n}.c": f"int part{n}(void) {{ return {n}; }}\n" for n in range(count)}
    return project.write(parts)


def with_generator(project):
    (project / "csrc/extra.c").unlink()
    cmake = (project / "CMakeLists.txt").read_text() + GENERATOR
    return with_parts(project.write({**TOOL, "CMakeLists.txt": cmake}), 6)


def counts(done):
    return done.target["cache_hits"], done.target["cache_misses"]


def shard(project, number, total, *flags, **how):
    done = build(project, f"--shard={number}/{total}", *flags, **how)
    assert done.target["wheel"] is None and not (project / "dist").exists()
    return done


def cold(project, tmp_path):
    return build(project, "--no-cache", "--out-dir", tmp_path / "cold").target["sha256"]


def test_two_shards_fill_a_folder_for_a_build_that_runs_its_own_generator(tmp_path):
    project, folder = with_generator(projects.cmake(tmp_path / "project")), tmp_path / "cache"
    for number in (1, 2):
        done = shard(project, number, 2, f"--cache-to=type=local,dest={folder}")
        assert "takes 4 of 8 files" in done.err and sum(counts(done)) == 4 + 2
    done = build(project, f"--cache-from=type=local,src={folder}")
    assert counts(done) == (10, 0) and value_of(done.wheel) == 41
    assert "warning" not in done.err


@pytest.mark.slow
def test_three_shards_on_their_own_engines_give_the_bytes_of_a_cold_build(tmp_path, registry):
    project = with_generator(projects.cuda(tmp_path / "project"))
    project.write(
        {
            f"csrc/k{n}.cu": projects.KERNEL.replace("launch", f"l{n}").replace("fill", f"f{n}")
            for n in range(4)
        }
    )
    folder, wanted = tmp_path / "cache", cold(project, tmp_path)
    for number in (1, 2, 3):
        with rig.private_engine() as engine:
            rig.copy_images(engine, BUILDER)
            places = f"--cache-to={registry}", f"--cache-to=type=local,dest={folder}"
            shard(project, number, 3, f"--cache-from={registry}", *places, env=engine.env)
    with rig.private_engine() as engine:
        rig.copy_images(engine, BUILDER)
        done = build(project, f"--cache-from={registry}", env=engine.env)
        assert (done.target["sha256"], counts(done)) == (wanted, (15, 0))

        vbuild(project, "cache", "prune", env=engine.env)
        shutil.rmtree(next(folder.glob("*-shard-1")))
        # Without a change, the engine would take the compile from its layers.
        project.write({"README.md": "Edited."})
        done = build(project, f"--cache-from=type=local,src={folder}", env=engine.env)
        assert done.target["sha256"] == wanted and 0 < done.target["cache_misses"] < 7


@pytest.mark.slow
def test_later_shards_go_by_the_measured_times_and_replace_old_objects(tmp_path, registry):
    project = with_parts(projects.setuptools(tmp_path / "project"), 4)
    project.write({"csrc/slow.c": slow_source("slow")})
    places = f"--cache-from={registry}", f"--cache-to={registry}"
    build(project, *places, "--out-dir", tmp_path / "first")
    project.set_value(2)
    said = [shard(project, number, 2, *places).err for number in (1, 2)]
    assert "takes 1 of 7 files, divided by the times" in said[0] and "takes 6 of 7" in said[1]
    done = build(project, *places)
    assert counts(done) == (1, 0) and value_of(done.wheel) == 2
    assert "from shard" not in build(project.set_value(3), *places).err


@pytest.mark.slow
@pytest.mark.parametrize("make", [projects.meson, projects.rust_with_cuda])
def test_other_backends_can_be_sharded(make, tmp_path):
    project, folder = make(tmp_path / "project"), tmp_path / "cache"
    for number in (1, 2):
        done = shard(project, number, 2, f"--cache-to=type=local,dest={folder}")
        assert "while the shard was listing" not in done.err
    done = build(project, f"--cache-from=type=local,src={folder}")
    assert done.target["cache_hits"] and not done.target["cache_misses"]
    assert done.target["sha256"] == cold(project, tmp_path)


ODD_SETUP = """
import os, tempfile
from setuptools.command.build_ext import build_ext
def build_extensions(self, original=build_ext.build_extensions):
    with tempfile.NamedTemporaryFile("w", suffix=".c") as probe:
        print("int main(void) { return 0; }", file=probe, flush=True)
        try:
            self.compiler.compile([probe.name], extra_postargs=["-fno-such-flag"])
            self.extensions[0].extra_compile_args.append("-fno-such-flag")
        except Exception:
            pass
    with open("csrc/value.h", "w") as header:
        print("#define VALUE 7", file=header)
    try:
        (payload,) = self.compiler.compile(["payload.c"], output_dir="build")
        os.replace(payload, "build/payload.bin")
        original(self)
    finally:
        os.remove("csrc/value.h")
build_ext.build_extensions = build_extensions
"""


@pytest.mark.slow
def test_a_setup_py_that_probes_embeds_an_object_and_clears_up_can_be_sharded(tmp_path):
    project, folder = with_parts(projects.setuptools(tmp_path / "project"), 3), tmp_path / "cache"
    embed = '__asm__(".section .rodata\\n.incbin \\"build/payload.bin\\"\\n.text");\n'
    project.write({"payload.c": "int payload;", "csrc/embed.c": embed})
    (project / "csrc/value.h").unlink()
    project.replace("setup.py", "setup(", f"{ODD_SETUP}setup(")
    project.configure(before_build="mkdir /only-once", env={"CCACHE_NOCOMPRESS": "1"})
    for number in (1, 2):
        shard(project, number, 2, f"--cache-to=type=local,dest={folder}")
    assert not [p for p in folder.glob("*/*.part") if b"vbuild-placeholder" in p.read_bytes()]
    done = build(project, f"--cache-from=type=local,src={folder}")
    assert counts(done) == (7, 0) and value_of(done.wheel) == 7


@pytest.mark.slow
def test_objects_that_use_a_precompiled_header_are_shared_and_never_stale(tmp_path):
    project, folder = projects.cmake(tmp_path / "project"), tmp_path / "cache"
    cmake = (project / "CMakeLists.txt").read_text()
    project.write({"CMakeLists.txt": f"{cmake}target_precompile_headers(_core PRIVATE first.h)"})
    project.write({"first.h": '#include "inner.h"', "inner.h": "#define EXTRA 10"})
    project.write({"csrc/extra.c": "int extra(void) { return EXTRA; }"})
    for number in (1, 2):
        shard(project, number, 2, f"--cache-to=type=local,dest={folder}")
    done = build(project, f"--cache-from=type=local,src={folder}")
    assert (counts(done), value_of(done.wheel)) == ((2, 0), 11)
    for extra, incremental in ((20, True), (30, False), (10, False)):
        project.write({"inner.h": f"#define EXTRA {extra}"}).configure(incremental=incremental)
        assert value_of(build(project).wheel) == extra + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "warns"),
    [
        ("nm $(find build -name part0.o) | grep part0", True),
        ("cd build/lib* && python -c 'import mod'", False),
    ],
    ids=["reads an object", "runs its own code"],
)
def test_a_build_that_placeholders_break_is_still_divided(command, warns, tmp_path):
    project, folder = with_parts(projects.setuptools(tmp_path / "project"), 10), tmp_path / "cache"
    after = f"""
import subprocess
from setuptools.command.build_ext import build_ext
def run(self, original=build_ext.run):
    original(self)
    subprocess.run({command!r}, shell=True, check=True)
build_ext.run = run
"""
    project.replace("setup.py", "setup(", f"{after}setup(")
    done = shard(project, 1, 2, f"--cache-to=type=local,dest={folder}")
    assert ("warning: while the shard was listing the compiles" in done.err) == warns
    assert "takes 6 of 12 files" in done.err and counts(done) == (0, 6)


def slow_source(name):
    """It takes seconds to compile."""
    steps = "".join(
        f"x = x * {n} + (x >> {n % 7 + 1}); if (x == {n}) return {n};\n" for n in range(12)
    )
    return "".join(f"long {name}_{n}(long x) {{ for (;;) {{ {steps} }} }}\n" for n in range(400))


@pytest.mark.slow
def test_a_build_that_is_stopped_twice_finishes_and_compiles_nothing_twice(tmp_path):
    """Each run waits for ever before another file, so the limit cannot come too early or late."""
    project, folder = with_parts(projects.setuptools(tmp_path / "project"), 4), tmp_path / "cache"
    wait = """
import os, time
from setuptools.command.build_ext import build_ext
def build_extensions(self, original=build_ext.build_extensions):
    compile = self.compiler._compile
    def wait_first(obj, source, *more):
        while source.endswith(os.environ["WAIT_AT"]):
            time.sleep(1)
        compile(obj, source, *more)
    self.compiler._compile = wait_first
    original(self)
build_ext.build_extensions = build_extensions
"""
    project.replace("setup.py", "setup(", f"{wait}setup(").configure(
        build_args={"WAIT_AT": "never"}
    )
    wanted, seen = cold(project, tmp_path), []
    for wait_at, code in (("part0.c", 4), ("part2.c", 4), ("never", 0)):
        vbuild(project, "cache", "prune")
        places = f"--cache-from=type=local,src={folder}", f"--cache-to=type=local,dest={folder}"
        limit = f"--time-limit={1 if code else 20}"
        done = build(project, limit, *places, f"--build-arg=WAIT_AT={wait_at}", code=code)
        assert bool(re.search("error: .*stopped by --time-limit", done.err)) == bool(code)
        assert (project / "dist").exists() != bool(code)
        seen.append(counts(done))
    (tmp_path / "file").touch()
    flags = (
        "--time-limit=0.2",
        "--build-arg=WAIT_AT=c",
        f"--cache-to=type=local,dest={tmp_path}/file/a",
    )
    assert (
        "error: cpu-cp312-x86_64: the compiler cache was not" in build(project, *flags, code=1).err
    )
    assert seen == [(0, 2), (2, 2), (4, 2)] and done.target["sha256"] == wanted
