"""`vbuild report` and `vbuild audit --kernels`, on what real compilers have made."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support import projects, pypi
from tests.support.running import BUILDER, build, image, in_image, vbuild
from vbuild.core.kernels.reading import readable_name

# It prints each GPU's name, and then its kernels.
CUOBJDUMP = r"""
for file in $(find . -name '*.so*' -type f); do
    cuobjdump -all -symbols "$file" 2>/dev/null | grep -E '^arch =|^Fatbin|STO_ENTRY +[^U ]'
    cuobjdump -all -ptx "$file" 2>/dev/null | grep -E '^\.target|^(\.visible |\.weak )?\.entry '
done; true
"""
KERNELS = """\
namespace { __global__ void hidden(float* x) { x[threadIdx.x] *= 2; } }
template <int N> __global__ void waves(float* x) {
#pragma unroll
    for (int i = 0; i < N; i++) x[i] = sinf(x[i + 1]) * cosf(x[i + 2]);
}
void NAME(float* x) {
    hidden<<<1, 1>>>(x);
    waves<8><<<1, 1>>>(x);
    waves<40><<<1, 1>>>(x);
}
"""
COMPRESS = {"NVCC_APPEND_FLAGS": "--compress-mode=size -Xfatbin=-compress-all"}


def by_cuobjdump(wheel):
    found, gpu = set(), ""
    for line in in_image(image(BUILDER), wheel, "sh", "-c", CUOBJDUMP).splitlines():
        if named := re.match(r"(arch = |\.target )sm_(\w+)", line):
            gpu = f"{'sm' if line[0] == 'a' else 'compute'}_{named[2]}"
        elif not line.startswith("Fatbin"):
            found.add((readable_name(line.partition("(")[0].split()[-1]), gpu))
    return found


def audit(wheel, *flags, code=0):
    done = vbuild(wheel.parent, "audit", "--json", "--kernels", wheel, *flags, code=code)
    return json.loads(done.out)["wheels"][0]


def pairs(verdict):
    return {(one["name"], gpu) for one in verdict["kernels"] for gpu in one["device_code"]}


def gain_of(cures, words):
    (cure,) = (cure for cure in cures if words in cure)
    return 1024 * float(re.match(r"Save about ([\d.]+) KiB", cure)[1])


def test_kernels_agree_with_cuobjdump_and_each_cure_gains_what_it_says(tmp_path):
    project = projects.cuda(tmp_path / "project").configure(gpu_archs=["8.0", "8.6", "9.0+PTX"])
    project.configure(cuda={"12.9": {}}, wheel={"max_size_mb": 0.1})
    project.write({f"csrc/{name}.cu": KERNELS.replace("NAME", name) for name in ("one", "two")})
    error = build(project, code=1).target["error"]
    assert re.search(r"By GPU: .*sm_86 \(\d.*\n +The largest kernels:\n +\S+ KiB: waves<40>", error)
    report = vbuild(project, "report", "--json").target
    assert report["status"] == "failed" and report["wheel"] in error
    old = tmp_path / report["wheel"].rpartition("/")[2]
    shutil.copy(report["wheel"], old)
    verdict = audit(old)
    assert pairs(verdict) == by_cuobjdump(old)
    assert ("(anonymous namespace)::hidden(float*)", "compute_90") in pairs(verdict)
    script = "cd /tmp; cuobjdump -xelf sm_86 /wheel/mod/*.so >/dev/null; readelf -SW *.cubin 2>&1"
    sections = in_image(image(BUILDER), old, "sh", "-c", script)
    sizes = Counter()
    for symbol, size in re.findall(r" \.text\.(\S+) +PROGBITS +\w+ \w+ (\w+)", sections):
        sizes[readable_name(symbol)] += int(size, 16)
    assert {one["name"]: one["bytes_by_gpu"]["sm_86"] for one in verdict["kernels"]} == sizes
    assert gain_of(report["cures"], "more than one copy") > 0.15 * old.stat().st_size

    project.configure(gpu_archs=["8.0", "9.0+PTX"], wheel={})
    fewer = build(project).wheel.stat().st_size
    saved = old.stat().st_size - fewer
    assert gain_of(report["cures"], "leave 8.6 out") == pytest.approx(saved, rel=0.1)

    expected = gain_of(vbuild(project, "report", "--json").target["cures"], "compress")
    smaller = build(project.configure(env=COMPRESS)).wheel
    assert expected == pytest.approx(fewer - smaller.stat().st_size, rel=0.25)
    verdict = audit(smaller, "--against", old)
    assert pairs(verdict) == by_cuobjdump(smaller)
    assert not [change for change in verdict["lost"] if change["kind"].startswith("kernel")]
    assert not [cure for cure in verdict["cures"] if "compress" in cure]


def test_a_report_of_a_rebuild_and_of_a_failed_build(tmp_path):
    project = projects.cmake(tmp_path)
    assert "no build of this project is on record" in vbuild(project, "report", code=2).err
    done = build(project)
    report = vbuild(project, "report", "--json").target
    assert sorted(one["source"] for one in report["compiles"]) == ["csrc/extra.c", "csrc/module.c"]
    assert all(one["seconds"] > 0 and one["peak_bytes"] > 2**20 for one in report["compiles"])
    assert len(report["links"]) == 1 and report["wheel_bytes"] == done.wheel.stat().st_size
    phases = {phase["name"]: phase["seconds"] for phase in report["phases"]}
    assert {"run the backend", "repair the wheel", "check the wheel"} <= phases.keys()
    waited = sum(wait["seconds"] for wait in report["waits"])
    assert sum(phases.values()) + waited == pytest.approx(report["seconds"], abs=2)
    times = [float(line.split()[0]) for line in Path(report["log"]).read_text().splitlines()]
    assert times == sorted(times) and 0 < times[-1] <= report["seconds"]

    build(project.set_value(2))
    said = vbuild(project, "report").out
    assert re.search(r"It ran 1 compile and 1 link, replayed [1-9]", said) and "extra.c" not in said
    build(project.set_value("undeclared"), code=1)
    said = vbuild(project, "report", "--html=page.html").out
    assert ": failed after" in said and "csrc/module.c (failed)" in said
    assert "csrc/module.c (failed)" in (project / "page.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("release", ["torchvision==0.29.1", "bitsandbytes==0.51.0", "vllm==0.28.0"])
def test_a_published_wheels_kernels_agree_with_cuobjdump(release, tmp_path):
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (24, 28)]
    pypi.download(release, "3.12", tmp_path, "--no-deps", *platforms)
    (wheel,) = tmp_path.glob("*.whl")
    # Each has findings, such as a path of its builder.
    assert pairs(audit(wheel, code=1)) == by_cuobjdump(wheel)
