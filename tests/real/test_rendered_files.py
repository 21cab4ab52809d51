"""What `vbuild render` writes, and what each stage's cache key holds."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import projects, pypi
from tests.support.projects import REPOSITORY
from tests.support.running import (
    BUILDER,
    CPU_BUILDER,
    bake,
    build,
    docker,
    image,
    member,
    steps_run,
    value_of,
    vbuild,
    without_vbuild,
)
from vbuild.common.protocol.programs import program_files

AWKWARD = """a "b" 'c' $HOME ${PATH} %{x} $(id) `id` \\ é\nEOF\nnext line"""


def plain_build(root, builder, out, *more, check=True):
    """With only the flags that this machine's network needs."""
    flags = [f"--build-arg=BUILD_BASE_IMAGE={image(builder)}", "--build-arg=VBUILD_CCACHE_URL"]
    flags.append(f"--network={os.environ.get('VBUILD_NETWORK', 'default')}")
    if bundle := os.environ.get("VBUILD_CA_BUNDLE"):
        flags.append(f"--secret=id=ca-bundle,src={bundle}")
    command = ["buildx", "build", "-f", "docker/Dockerfile", "-o", out, *flags, *more, "."]
    return docker(*command, cwd=root, env=without_vbuild(), check=check)


def plain_bake(project, target):
    bake(project, target)
    (wheel,) = (project / "dist").iterdir()
    return wheel


def test_plain_build_and_plain_bake_give_vbuilds_wheel_and_values_stay_text(tmp_path):
    project = projects.cuda(tmp_path / "project").write({"odd $name [1].txt": "set up"})
    one_line = AWKWARD.partition("\n")[0]
    project.configure(
        env={"AWKWARD": AWKWARD, "FOR": "{cuda} {gpu_archs_cmake} {unknown}"},
        build_args={"GIVEN": AWKWARD, "LINE": one_line},
        setup={"run": "cp odd* /opt/from-setup", "files": ["odd $name [1].txt"]},
        before_build='printf "%s|" "$AWKWARD" "$GIVEN" "$LINE" "$FOR" "$(cat /opt/from-setup)" '
        '"$(ls -A | grep -c docker)" > mod/seen.txt',
        wheel={"must_contain": ["mod/seen.txt"]},
    )
    ours = build(project, "--out-dir", tmp_path / "ours").wheel
    seen = f"{AWKWARD}|{AWKWARD}|{one_line}|12.9 80-real {{unknown}}|set up|0|"
    assert member(ours, "seen.txt") == seen
    vbuild(project, "render")
    again = build(project, "--out-dir", tmp_path / "again")
    assert "nothing ran" in again.err and again.wheel.read_bytes() == ours.read_bytes()
    assert plain_bake(project, "cu129-cp312-x86_64").read_bytes() == ours.read_bytes()
    (project / "docker/docker-bake.json").unlink()
    plain_build(project.root, BUILDER, tmp_path / "plain")
    assert [path.read_bytes() for path in (tmp_path / "plain").iterdir()] == [ours.read_bytes()]
    done = plain_build(project.root, BUILDER, "no", "--build-arg=PYTHON_VERSION=3.13", check=False)
    assert done.returncode and "this Dockerfile has no target cu129-cp313-x86_64" in done.stderr


def test_a_cpu_project_in_a_subfolder_builds_without_vbuild_and_ships_no_rendered_file(tmp_path):
    project = projects.setuptools(tmp_path / "top/inner")
    project.replace("setup.py", 'packages=["mod"], ', "")
    project.pyproject(["setuptools"], "setuptools.build_meta", "[tool.setuptools.packages.find]\n")
    before = build(project, "--out-dir", tmp_path / "before").wheel.read_bytes()
    vbuild(project, "render")
    plain_build(project.root, CPU_BUILDER, tmp_path / "plain")
    shutil.rmtree(project / "docker")
    (project / "versions.json").rename(tmp_path / "top/versions.json")
    project.root = tmp_path / "top"
    vbuild(project.configure(context="inner"), "render")
    plain_build(project.root, CPU_BUILDER, tmp_path / "above")
    wheels = [*tmp_path.glob("plain/*"), *tmp_path.glob("above/*")]
    wheels.append(plain_bake(project, "cpu-cp312-x86_64"))
    assert [wheel.read_bytes() for wheel in wheels] == [before] * 3


BLOCKS = """\
{% extends "vbuild/base.j2" %}
{% block stages %}
FROM ${BUILD_BASE_IMAGE} AS tools
RUN echo stage > /made
{% endblock %}
{% block base %}
RUN {{ network() }} uv --version && patchelf --version && echo base > /opt/seen
{% endblock %}
{% block deps %}
COPY --from=tools /made /opt/made
RUN {{ cache("own", "VBUILD_FAMILY", "/own") }} cat /opt/made >> /opt/seen && pip --version
MORE
{% endblock %}
{% block build %}
RUN echo $VBUILD_TARGET $PYTHON_VERSION $FLAVOUR >> /opt/seen
{% endblock %}
{% block test %}
RUN touch /opt/tested
{% endblock %}
{% block runtime %}
RUN python -c 'import vbuild_governor' && touch /opt/in-image
{% endblock %}
"""


def with_blocks(root, more=""):
    project = projects.setuptools(root).write({"own/base.j2": BLOCKS.replace("MORE", more)})
    return project.configure(
        render={"templates": "own"},
        build_args={"FLAVOUR": "sweet"},
        before_build="cp /opt/seen mod/seen.py",
        test={"command": "test -e /opt/tested"},
    )


@pytest.mark.slow
def test_a_template_block_copies_and_mounts_project_files(tmp_path):
    more = "COPY tools/*.txt one.txt /opt/copied/\n"
    more += "RUN --mount=source=data,target=/data cat /opt/copied/* /data/deep/c >> /opt/seen"
    files = {"one.txt": "1\n", "tools/a.txt": "a\n", "tools/b.sh": "b\n", "data/deep/c": "c\n"}
    project = with_blocks(tmp_path, more).write(files)
    assert "\na\n1\nc\n" in member(build(project).wheel, "seen.py")
    assert "=> deps" not in build(project.set_value(2).write({"tools/b.sh": ""})).err
    before = (project / "one.txt").stat()
    os.utime(
        project.write({"one.txt": "2\n"}) / "one.txt", ns=(before.st_atime_ns, before.st_mtime_ns)
    )
    assert "\na\n2\nc\n" in member(build(project).wheel, "seen.py")


def vbuild_of(commit, tmp_path):
    command = ["git", "-C", REPOSITORY, "archive", commit, "vbuild", "templates"]
    if (done := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("needs the repository's history")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-xC", folder], input=done.stdout, check=True)
    return {"env": {"PYTHONPATH": str(folder)}}


@pytest.fixture
def release(tmp_path):
    """The command of the release that fixed format 1."""
    return vbuild_of("fe3ae8a", tmp_path)


def test_the_changelogs_steps_bring_a_rendered_tree_up_to_date(tmp_path):
    project = projects.setuptools(tmp_path / "project").configure(cuda={"12.9": {}})
    fresh = project.checkout(tmp_path / "fresh")
    vbuild(project, "render", **vbuild_of("329cf4f", tmp_path))
    assert "--force" in vbuild(project, "render", code=2).err
    vbuild(project, "render", "--force")
    for name in ("vbuild.programs", ".gitattributes"):
        (project / "docker" / name).unlink()
    vbuild(fresh, "render")
    subprocess.run(["diff", "-r", project.root, fresh.root], check=True)


def test_plain_docker_takes_vbuild_from_ci_install_and_refuses_another_release(tmp_path):
    project = projects.setuptools(tmp_path / "project")
    (served := tmp_path / "served").mkdir()
    pypi.write_wheel(served, "vbuild", "1", program_files())
    pypi.write_wheel(served, "vbuild", "2", {**program_files(), "vbuild/container/new.py": ""})
    project.write({"tools/a": ""})
    shutil.copy(served / "vbuild-1-py3-none-any.whl", project / "tools")

    def built_with(install, stage="vbuild-programs"):
        vbuild(project.configure(ci={"install": install}), "render")
        assert not list(project.root.glob("docker/*.gz"))
        return plain_build(
            project.root, CPU_BUILDER, "type=cacheonly", f"--target={stage}", check=False
        )

    with pypi.serve(served) as host:
        assert not built_with(f"http://{host}/vbuild/vbuild-1-py3-none-any.whl", "wheel").returncode
        other = built_with(address := f"http://{host}/vbuild/vbuild-2-py3-none-any.whl")
        pypi.write_wheel(served / "vbuild", "vbuild", "2", program_files())
        assert not built_with(address).returncode, "the wrong download must not stay cached"
    said = r"(?m)^#\d+ [\d.]+ What ci.install names is not of the vbuild that rendered this file"
    assert other.returncode and re.search(said, other.stderr)
    assert not built_with("tools/vbuild-1-py3-none-any.whl").returncode


@pytest.mark.slow
def test_a_vbuild_from_git_writes_its_own_commit_and_plain_docker_installs_that(tmp_path):
    source = projects.setuptools(tmp_path / "source")
    (source / "setup.py").unlink()
    for name in ("vbuild", "templates"):
        shutil.copytree(REPOSITORY / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source / name)
    source.commit().git("update-server-info")
    project = projects.setuptools(tmp_path / "project")
    (project / "versions.json").unlink()
    with pypi.serve(source.root) as host:
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--target",
            tmp_path / "lib",
        ]
        subprocess.run([*install, f"git+http://{host}/.git"], check=True)
        for words in (["init", "--cpu"], ["render"]):
            vbuild(project, *words, env={"PYTHONPATH": str(tmp_path / "lib")})
        commit = source.git("rev-parse", "HEAD").strip()
        assert f"git+http://{host}/.git@{commit}" in (project / "versions.json").read_text()
        assert not list(project.root.glob("docker/*.gz"))
        plain_build(project.root, CPU_BUILDER, tmp_path / "out")
    assert value_of(next(tmp_path.glob("out/*.whl"))) == 1


def test_the_example_builds_with_the_programs_of_this_tree():
    plain_build(REPOSITORY, BUILDER, "type=cacheonly", "--target=vbuild-settings")


def test_what_the_first_release_wrote_and_exported_still_works(tmp_path, release):
    project, cache = with_blocks(tmp_path / "project"), tmp_path / "cache"
    vbuild(project, "render", **release)
    assert (project / "docker/vbuild/gate.py").exists()
    old = build(project, f"--cache-to=type=local,dest={cache}", **release).target
    vbuild(project, "cache", "prune")

    # These are the changelog's upgrade steps.
    vbuild(project, "render", "--force")
    shutil.rmtree(project / "docker/vbuild")
    vbuild(project, "render", "--check")
    assert (project / ".buildkite/pipeline.yml").exists()
    done = build(project, f"--cache-from=type=local,src={cache}", f"--tag={project.name}")
    docker("run", "--rm", "--network=none", project.name, "test", "-e", "/opt/in-image")
    docker("rmi", project.name)
    # The objects are all there, but nothing says what else their compiles read.
    assert re.search(r"imported \d+ files of ccache", done.err) and not done.target["cache_hits"]
    assert done.target["sha256"] == old["sha256"] and "--cache-from" not in done.err
    assert member(done.wheel, "seen.py") == "base\nstage\ncpu-cp312-x86_64 3.12 sweet\n"


@pytest.mark.slow
def test_the_first_release_warns_of_a_newer_cache_and_builds_cold(tmp_path, release):
    project, cache = projects.setuptools(tmp_path / "project"), tmp_path / "cache"
    build(project, f"--cache-to=type=local,dest={cache}")
    vbuild(project, "cache", "prune")
    done = build(project, f"--cache-from=type=local,src={cache}", **release)
    assert "warning: no compiler cache" in done.err and done.target["cache_misses"] == 2


@pytest.mark.slow
def test_plain_docker_takes_another_python_and_a_block_can_mask_its_secrets(tmp_path):
    more = "RUN {{ credentials() }} . /opt/vbuild/env.sh && blanked cat /run/secrets/token"
    project = with_blocks(tmp_path / "project", more)
    project.replace("own/base.j2", "/token", f"/token # {project.name}")
    vbuild(project.configure(python=["3.12", "3.13"], secrets=["token"]), "render")
    (tmp_path / "token").write_text("hunter22\n")
    flags = f"--secret=id=token,src={tmp_path}/token", "--build-arg=PYTHON_VERSION=3.13"
    said = plain_build(project.root, CPU_BUILDER, tmp_path / "out", *flags).stderr
    assert "***" in said and "hunter22" not in said and list(tmp_path.glob("out/*-cp313-*.whl"))
    assert "own/cpu-x86_64" in vbuild(project, "cache", "list").out


@pytest.mark.slow
def test_a_new_vbuild_reinstalls_nothing(tmp_path):
    (index := tmp_path / "index").mkdir()
    pypi.write_wheel(index, "torch", "2.9.0", {"torch/version.py": "cuda = None\n"})
    project = projects.setuptools(tmp_path / "project")
    project.configure(torch="2.9.0", test={"requires": ["six"]})
    for name in ("vbuild", "templates"):
        shutil.copytree(REPOSITORY / name, tmp_path / "newer" / name)
    with (tmp_path / "newer/vbuild/container/paths.py").open("a") as file:
        file.write(f"# {project.name}\n")
    with pypi.serve(index) as host:
        flag = f"--torch-index-url=http://{host}"
        assert "=> vbuild-setup: install torch" in build(project, flag).err
        log = build(project, flag, env={"PYTHONPATH": str(tmp_path / "newer")}).err
    assert "vbuild-step build" in log
    assert re.findall(r"=> ([\w-]+): install ", log) == ["vbuild-programs"]


def test_an_edit_to_the_test_command_compiles_nothing(tmp_path):
    project = projects.setuptools(tmp_path)
    vbuild(project, "render")
    build(project.commit())
    for command in ("test -s docker/Dockerfile", "grep -q 'grep -q' versions.json"):
        vbuild(project.configure(test={"command": command}), "render")
        log = build(project).err
        assert '"test.command" changed' in log and "versions.json changed: nothing ran" in log
        assert steps_run(log) == ["build: RUN vbuild-step build", "test: RUN vbuild-step test"]


@pytest.mark.slow
def test_a_hashed_requirements_file_of_160_kb(tmp_path):
    pypi.download("six==1.17.0", "3.12", tmp_path / "six")
    digest = subprocess.check_output(["sha256sum", *tmp_path.glob("six/*")], text=True).split()[0]
    others = "".join(f"    --hash=sha256:{number:064x} \\\n" for number in range(2000))
    project = projects.setuptools(tmp_path / "project")
    project.write({"pins.txt": f"six==1.17.0 \\\n{others}    --hash=sha256:{digest}\n"})
    assert (project / "pins.txt").stat().st_size > 160_000
    project.configure(build_requires=["-r pins.txt"], before_build="python -c 'import six'")
    assert value_of(build(project).wheel) == 1
    vbuild(project, "render")
    plain_build(project.root, CPU_BUILDER, "type=cacheonly", "--target=deps")
    error = build(project.replace("pins.txt", digest, "f" * 64), code=1).target["error"]
    assert "could not install the build requirements" in error and "--index-url" in error
