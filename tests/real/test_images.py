"""Runtime images, their governor, and pins."""

import json
import os

import pytest

from tests.support import projects
from tests.support.projects import REPOSITORY
from tests.support.registries import fetch
from tests.support.running import CPU_BUILDER, build, docker, image, vbuild

THREADS = "echo ${OMP_NUM_THREADS-unset} ${MKL_NUM_THREADS-unset} ${OPENBLAS_NUM_THREADS-unset}"


def run(name, *command, flags=()):
    return docker("run", "--rm", "--network=none", *flags, name, *command).stdout.strip()


@pytest.fixture(scope="module")
def built():
    """The example's images by variant, once a test has made them."""
    images = {}
    yield images
    docker("rmi", *images.values(), check=False)


@pytest.fixture
def example(built, tmp_path):
    if not built:
        tag = f"--tag={projects.RUN}:{{version}}-{{variant}}"
        done = build(
            REPOSITORY, "--cuda=12.9", "--cpu", "--python=3.12", tag, "--out-dir", tmp_path
        )
        built.update(
            zip(("cuda", "cpu"), (target["image"] for target in done.targets), strict=True)
        )
    return built


@pytest.mark.parametrize("variant", ["cuda", "cpu"])
def test_the_example_imports_as_any_user_in_an_image_without_tools(variant, example):
    name = example[variant]
    program = "import getpass, os, saxpy; open(os.path.expanduser('~/x'), 'w'); getpass.getuser()\n"
    program += "print(os.getuid(), saxpy.CUDA_VERSION > 0)"
    assert run(name, "python", "-c", program) == f"10001 {variant == 'cuda'}"
    assert run(name, "python", "-c", program, flags=["--user=4321"]).startswith("4321 ")
    kinds = r"\( -name gcc -o -name nvcc -o -name uv -o -name 'saxpy*.whl' -o -name gpu.cu \)"
    assert run(name, "sh", "-c", f"find / -xdev ! -type d {kinds}", flags=["--user=0"]) == ""
    assert run(name, "sh", "-c", "readlink -f /opt/venv/bin/python").startswith(
        "/opt/python/cpython"
    )
    labels = json.loads(docker("inspect", "-f", "{{json .Config.Labels}}", name).stdout)
    assert labels["org.opencontainers.image.version"].startswith("1.0.0+c")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_governor_gives_each_limit_its_value(example):
    def threads(*flags):
        return run(example["cpu"], "sh", "-c", THREADS, flags=["--cpuset-cpus=0,1", *flags])

    assert threads("--cpus=1") == threads("--cpus=1.5") == "1 unset unset"
    assert threads() == threads("--cpuset-cpus=0") == "unset unset unset"
    assert run(example["cpu"], "nproc", flags=["--cpuset-cpus=0"]) == "1"
    assert threads("-eVBUILD_WORKERS=2") == threads("-eLOCAL_WORLD_SIZE=2") == "1 unset unset"
    assert threads("--cpus=1", "-eOMP_NUM_THREADS=7") == "7 unset unset"
    assert threads("--cpus=1", "-eVBUILD_GOVERNOR=0") == "unset unset unset"
    # A launcher such as torchrun chooses its workers' count only if it finds none in os.environ.
    seen = "import os; print(os.getenv('OMP_NUM_THREADS'), flush=True); "
    seen += "os.system('printenv OMP_NUM_THREADS')"
    for flags in (["--cpus=1"], ["--cpus=1", "--entrypoint="]):
        assert run(example["cpu"], "python", "-c", seen, flags=flags) == "None\n1"
    script = "echo $$ ${LC_CTYPE-none} $(grep SigIgn /proc/self/status); exit 42"
    done = docker("run", "--rm", "--network=none", example["cpu"], "sh", "-c", script, check=False)
    process, locale, _, ignored = done.stdout.split()
    assert (done.returncode, process, locale, int(ignored, 16) % 2**31) == (42, "1", "none", 0)


def test_a_second_push_uploads_only_the_package(tmp_path, registry):
    awkward = 'a "b" $c\nd'
    entrypoint = ["python", "-c", "import mod, os; print(mod.value(), os.environ['A'])"]
    settings = {"repository": registry, "env": {"A": awkward}, "entrypoint": entrypoint}
    project = projects.setuptools(tmp_path).configure(image=settings).commit()
    project.git("remote", "add", "origin", "https://me:hunter22@example.com/us/mod.git")

    def push():
        name = build(project, "--push").target["image"]
        assert name == f"{registry}:1.0-cpu-cp312"
        return [layer["digest"] for layer in fetch(registry, "manifests/1.0-cpu-cp312")["layers"]]

    first = push()
    labels = json.loads(docker("inspect", f"{registry}:1.0-cpu-cp312").stdout)[0]["Config"][
        "Labels"
    ]
    assert labels["org.opencontainers.image.source"] == "https://example.com/us/mod"
    assert labels["org.opencontainers.image.revision"] == project.git("rev-parse", "HEAD").strip()
    project.write({"mod/__init__.py": "from mod import _core\nvalue = lambda: _core.value() + 1\n"})
    assert len(set(push()) - set(first)) == 1
    assert run(f"{registry}:1.0-cpu-cp312") == f"2 {awkward}"
    docker("rmi", f"{registry}:1.0-cpu-cp312")

    build(project, "--push", f"--tag={registry}:attested", "--provenance=mode=min")
    assert len(fetch(registry, "manifests/attested")["manifests"]) == 2
    nowhere = f"127.0.0.1:9/{project.name}:1"
    done = build(project, "--push", f"--tag={nowhere}", code=1)
    assert "not pushed" in done.err and "connection refused" in done.err and done.wheel.exists()
    docker("rmi", nowhere, f"{registry}:attested")

    project.configure(image={**settings, "entrypoint": ["python", "-m", "mod.server"]})
    error = build(project, f"-t{project.name}", code=1).target["error"]
    assert "entrypoint, python, cannot start" in error and "no module mod.server" in error


@pytest.mark.slow
def test_an_image_that_lacks_a_library_is_not_tagged(tmp_path):
    project = projects.setuptools(tmp_path).replace(
        "setup.py", '.c")))', '.c")), libraries=["yaml"])'
    )
    project.write(
        {"csrc/extra.c": "#include <yaml.h>\nint extra() { return !yaml_get_version_string(); }"}
    )
    project.configure(system_packages=["libyaml-devel"], wheel={"external_libs": ["libyaml*"]})
    assert (
        "needs libyaml-0.so.2, which the image lacks"
        in build(project, f"-t{project.name}", code=1).err
    )
    assert not docker("images", "-q", project.name).stdout
    project.configure(image={"system_packages": ["libyaml-0-2"], "governor": False})
    build(project, f"-t{project.name}")
    assert run(project.name, "sh", "-c", THREADS, flags=["--cpus=1"]) == "unset unset unset"
    docker("rmi", project.name)


@pytest.mark.slow
def test_a_base_with_python_and_dnf_keeps_its_python_and_programs_are_checked_too(tmp_path):
    """That base is the builder image, with a Python on its PATH. Only `tool` needs libyaml."""
    tool = (
        "char* yaml_get_version_string(void); int main(void) { return !yaml_get_version_string(); }"
    )
    project = projects.setuptools(tmp_path).write({"tool.c": tool})
    base = f"{project.name}-base:1"
    recipe = f"FROM {image(CPU_BUILDER)}\nENV PATH=/opt/python/cp312-cp312/bin:$PATH\n"
    docker("buildx", "build", "-t", image(base), "-", input=recipe)
    project.replace("setup.py", "setup(", 'setup(data_files=[("bin", ["tool"])], ').configure(
        system_packages=["libyaml-devel"],
        before_build="cc tool.c -lyaml -o tool",
        wheel={"external_libs": ["libyaml*"]},
    )
    error = build(project, f"-t{project.name}", code=1).target["error"]
    assert "tool needs libyaml-0.so.2, which the image lacks" in error
    project.configure(runtime_image=base, image={"system_packages": ["libyaml"]})
    build(project, f"-t{project.name}")
    assert run(project.name, "rpm", "-q", "libyaml").startswith("libyaml-0")
    python = run(project.name, "sh", "-c", "tool && readlink /opt/venv/bin/python")
    assert python.startswith("/opt/python/cp312-cp312/bin/python")
    docker("rmi", project.name, image(base))


def push_base(name, word, platform="linux/amd64"):
    recipe = f"FROM --platform=linux/amd64 {image('busybox')} AS base\nRUN echo {word} > /word\n"
    flags = ["--network=none", "--provenance=false", f"--platform={platform}", "--push", "-t", name]
    docker("buildx", "build", *flags, "-", input=f"{recipe}FROM scratch\nCOPY --from=base / /\n")
    docker("rmi", name, check=False)


def test_a_pin_holds_when_its_tag_moves(tmp_path, registry):
    text = (
        '{\r\n\t"format": 1, "python": 3.12,\r\n\t"dockerfile": "Dockerfile", "name": "pinned",\r\n'
    )
    text += '\t"cpu": {"builder_image": "base:1", "runtime_image": "base:1"}\r\n}\r\n'
    (tmp_path / "versions.json").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "Dockerfile").write_text("ARG BUILD_BASE_IMAGE\nFROM $BUILD_BASE_IMAGE\n")
    mirror = f"--mirror={registry}"

    def word():
        name = build(tmp_path, mirror, "--pull", f"-t{projects.RUN}-pinned").target["image"]
        try:
            return run(name, "cat", "/word")
        finally:
            docker("rmi", name)

    push_base(f"{registry}/base:1", "first")
    assert "not pinned" in vbuild(tmp_path, "pin", "--check", mirror, code=1).out
    vbuild(tmp_path, "pin", mirror)
    assert (tmp_path / "versions.json").read_bytes().startswith(text[:-5].encode("utf-8-sig"))
    vbuild(tmp_path, "pin", "--check", mirror)
    push_base(f"{registry}/base:1", "second")
    assert "base:1: moved from sha256:" in vbuild(tmp_path, "pin", "--check", mirror, code=1).out
    vbuild(tmp_path, "pin", mirror)
    assert word() == "first"
    vbuild(tmp_path, "pin", "--update", mirror)
    assert word() == "second"


def test_one_list_joins_the_architectures(tmp_path, registry):
    """The second image only claims to be aarch64's: nothing here can build for that."""
    project = projects.Project(tmp_path / "project").write(
        {"Dockerfile": f"FROM {image('busybox')}\n"}
    )
    settings = {"repository": registry, "tags": ["all"]}
    project.configure(dockerfile="Dockerfile", cpu_archs=["x86_64", "aarch64"], image=settings)
    done = build(project, "--push", "--arch=x86_64")
    assert done.target["image"] == f"{registry}:all-x86_64" and "see --join" in done.err
    docker("rmi", done.target["image"])
    push_base(f"{registry}:all-aarch64", "arm", "linux/arm64")
    (tmp_path / "x86_64.json").write_text(done.out)
    (tmp_path / "aarch64.json").write_text(done.out.replace("x86_64", "aarch64"))
    assert vbuild(tmp_path, "build", "--join", tmp_path).out == f"{registry}:all\n"
    listed = fetch(registry, "manifests/all")["manifests"]
    assert {entry["platform"]["architecture"] for entry in listed} == {"amd64", "arm64"}
