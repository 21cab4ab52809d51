import hashlib
import json
import os
import signal
import subprocess

import pytest

from tests import rig
from tests.support import projects
from tests.support.registries import ACCEPTED, fetch, layer_sizes
from tests.support.running import (
    build,
    docker,
    image,
    processes,
    start,
    steps_run,
    until,
    value_of,
    vbuild,
)


def value_on(setup, wheel):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", setup.engine.env["DOCKER_HOST"])
        return value_of(wheel)


def value_in(setup, name):
    program = "import mod; print(mod.value())"
    return int(setup.engine.docker("run", "--rm", "--network=none", name, "python", "-c", program))


def test_a_build_and_its_rebuilds(tmp_path, setup):
    project = projects.cmake(tmp_path)
    assert value_on(setup, build(project).wheel) == 1
    assert not steps_run(build(project).err)
    warm = build(project.set_value(2))
    assert "1 compile and 1 link ran" in warm.err and value_on(setup, warm.wheel) == 2
    assert warm.target["sha256"] == build(project, "--no-cache").target["sha256"]
    broken = build(project.write({"csrc/extra.c": "not C"}), code=1)
    assert "csrc/extra.c:1" in broken.target["error"]


def test_doctor_names_the_store_and_a_memory_that_exists(tmp_path, setup):
    findings = json.loads(vbuild(tmp_path, "doctor", "--json").out)["findings"]
    found = {finding["name"]: finding["message"] for finding in findings}
    wanted = {
        "containerd": "the containerd image store",
        "classic": "the classic image store, which exports no layer cache",
        "remote": "an image needs --push",
    }
    assert wanted[setup.kind] in found["store"]
    assert setup.kind == "remote" or found["engine"].startswith(("28.", "29."))
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    assert "not known" in found["memory"] or float(found["memory"].split()[0]) < total + 1


def test_an_image_is_loaded_and_pushed(tmp_path, setup, registry):
    project, name = projects.setuptools(tmp_path), f"{registry}:1"
    if setup.kind == "remote":
        refused = vbuild(project, "build", f"-t{name}", code=3).err
        assert "Add --push" in refused and "=>" not in refused
    else:
        assert value_in(setup, build(project, f"-t{name}").target["image"]) == 1
    assert build(project.set_value(2), "--push", f"-t{name}").target["image"] == name
    setup.engine.docker("rmi", "--force", name)
    assert value_in(setup, name) == 2

    # Only the runtime image has this user.
    check = "import os\nassert os.getuid() != 10001, 'refuses to load here'\n"
    project.write({"mod/__init__.py": check})
    failed = build(project, "--push", f"-t{registry}:bad", code=1)
    assert failed.wheel.exists() and "refuses to load here" in failed.target["error"]
    assert fetch(registry, "tags/list")["tags"] == ["1"]


def test_attestations_are_pushed_or_refused_before_the_compile(tmp_path, setup, registry):
    project, flags = projects.setuptools(tmp_path), ["--provenance=mode=min", f"-t{registry}:1"]
    if setup.kind == "classic":
        refused = vbuild(project, "build", "--push", *flags, code=3).err
        assert "containerd-snapshotter" in refused and "=>" not in refused
        return
    build(project, "--push", *flags)
    assert len(fetch(registry, "manifests/1")["manifests"]) == 2
    if setup.kind == "remote":
        classic = {"features": {"containerd-snapshotter": False}}
        with rig.private_engine(newer=True, settings=classic) as local:
            refused = vbuild(project, "build", *flags, env=local.env, code=3).err
            assert "cannot be loaded" in refused and "=>" not in refused
            name = build(project, f"-t{project.name}", env=local.env).target["image"]
            assert local.docker("images", "-q", name)


def test_caches_come_back_from_a_registry(tmp_path, setup, registry):
    project = projects.cmake(tmp_path)
    first = build(project, f"--cache-to={registry}")
    if setup.kind == "classic":
        assert first.err.index("exports no layers") < first.err.index("=>")
    else:
        layers = fetch(registry, f"manifests/cache-{project.name}-cpu-cp312-x86_64")
        assert layers["mediaType"] == "application/vnd.oci.image.manifest.v1+json"
    assert "not exported" not in first.err
    pruned = vbuild(project, "cache", "prune").err
    assert setup.kind == "remote" or f"the engine's copy of {registry}:cache-" in pruned
    setup.engine.docker("builder", "prune", "--all", "--force")
    done = build(project.set_value(2), f"--cache-from={registry}")
    # Records hold only on the layers on which they were made.
    hits = int(setup.kind == "classic")
    assert (done.target["cache_hits"], done.target["cache_misses"]) == (hits, 1)
    assert value_on(setup, done.wheel) == 2
    assert ("=> deps" in done.err) == (setup.kind == "classic")


def test_a_registry_that_only_the_engine_trusts(tmp_path, setup, tls_registry):
    project = projects.setuptools(tmp_path / "project")
    repository = f"{tls_registry}/{project.name}"
    build(project, f"--cache-to={repository}")
    vbuild(project, "cache", "prune")
    assert build(project.set_value(2), f"--cache-from={repository}").target["cache_misses"] == 1

    own = projects.Project(tmp_path / "own").write({"Dockerfile": f"FROM {image('busybox')}\n"})
    settings = {"repository": repository, "tags": ["all"]}
    own.configure(dockerfile="Dockerfile", cpu_archs=["x86_64", "aarch64"], image=settings)
    done = build(own, "--push", "--arch=x86_64")
    (tmp_path / "x86_64.json").write_text(done.out)
    (tmp_path / "aarch64.json").write_text(done.out.replace("x86_64", "aarch64"))
    arm = ["--platform=linux/arm64", "--provenance=false", f"-t{repository}:all-aarch64"]
    docker("buildx", "build", "--push", *arm, "-", input="FROM scratch\nCOPY <<E /a\nE\n")
    # A list needs the settings of a local engine.
    joined = vbuild(
        tmp_path, "build", "--join", tmp_path, env={**setup.engine.env, "BUILDX_BUILDER": ""}
    )
    assert joined.out == f"{repository}:all\n"
    own.configure(cpu=dict.fromkeys(("builder_image", "runtime_image"), f"{repository}:all"))
    url = f"https://{tls_registry}/v2/{project.name}/manifests/all"
    listed = subprocess.check_output(["curl", "-fsk", "-H", f"Accept: {ACCEPTED}", url])
    assert len(json.loads(listed)["manifests"]) == 2
    pinned = vbuild(own, "pin", env={"VBUILD_MIRROR": ""}).out
    assert f"pinned, at sha256:{hashlib.sha256(listed).hexdigest()}" in pinned


def test_a_prune_leaves_another_projects_build_and_the_tool_layers_alone(tmp_path, setup):
    ours, other = projects.setuptools(tmp_path / "ours"), projects.setuptools(tmp_path / "other")
    build(ours)
    marker = f"sleep 600.{int(other.name[-6:], 16)}"
    running = start(other.configure(before_build=f"echo HOLDING; {marker} || true"), "build")
    running.await_line("] HOLDING")
    assert "copies of the sources" in vbuild(ours, "cache", "prune", "--lock-timeout=0").err
    assert json.loads(vbuild(ours, "cache", "list", "--json").out)["caches"] == []
    subprocess.run(["kill", *until(lambda: process_ids(marker), 10)], check=True)
    running.finish()
    assert "=>" not in build(other).err
    again = build(ours.set_value(2))
    assert again.target["cache_misses"] == 2 and "=> base" not in again.err


def process_ids(command):
    found = subprocess.run(["pgrep", "-xf", command], capture_output=True, text=True)
    return found.stdout.split()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_a_stopped_build_ends_on_the_builder_too(number, tmp_path, setup):
    project = projects.setuptools(tmp_path)
    marker = f"sleep 600.{int(project.name[-6:], 16)}"
    running = start(project.configure(before_build=f"echo HOLDING; {marker}"), "build")
    running.await_line("] HOLDING")
    until(lambda: process_ids(marker), 10)
    running.child.send_signal(number)
    running.finish(130 if number == signal.SIGINT else -9)
    until(lambda: not processes(marker), 20)
    assert not (project / "dist").exists()
    assert value_on(setup, build(project.configure(before_build="")).wheel) == 1


def test_a_dead_node_is_skipped_and_a_dead_builder_is_named(tmp_path, setup):
    if setup.kind != "remote":
        pytest.skip("an engine's own builder has one node")
    project, create = projects.setuptools(tmp_path), ["buildx", "create", "--driver=remote"]
    with rig.remote_endpoint(setup.engine) as address:
        docker(*create, "--name=two", "--node=dead", f"unix://{tmp_path}/nothing")
        configured = ["--node=alive", "--platform=linux/arm64"]
        docker(*create, "--name=two", "--append", *configured, address)
        docker(*create, "--name=one", address)
        done = build(project, "--builder=two")
        assert "a node of the builder is skipped: dead" in done.err and "emulated" not in done.err
        build(project, "--builder=one")
    # The first run remembers the builder as it was, and the second asks afresh.
    for command in ("build", "doctor"):
        failed = vbuild(project, command, "--builder=one", code=3)
        assert "the builder one cannot be reached" in failed.err + failed.out


def test_an_image_that_only_the_local_engine_has_is_named(tmp_path, setup, registry):
    if setup.kind != "remote":
        pytest.skip("an engine's own builder sees its images")
    project = projects.Project(tmp_path).write({"Dockerfile": f"FROM {registry}:local\n"})
    with rig.private_engine(newer=True) as local:
        rig.copy_images(local, "busybox")
        local.docker("tag", image("busybox"), f"{registry}:local")
        failed = build(project.configure(dockerfile="Dockerfile"), env=local.env, code=1)
    assert "Only the local engine has this image" in failed.err


def test_a_large_compiler_cache_travels_in_parts(tmp_path, setup, registry):
    if setup.kind != "containerd":
        pytest.skip("the parts are the same on every builder")
    fill = "for n in $(seq 11); do head -c 100000000 /dev/urandom >/cache/ccache/big$n; done"
    project = projects.setuptools(tmp_path).configure(before_build=fill)
    tag = f"cache-{project.name}-cpu-x86_64-ccache"
    build(project, f"--cache-to={registry}")
    first = layer_sizes(registry, tag)
    assert max(first.values()) <= 10**9 < sum(first.values())
    vbuild(project, "cache", "prune")
    project.configure(before_build="test $(cat /cache/ccache/big* | wc -c) = 1100000000")
    build(project.set_value(2), f"--cache-from={registry}", f"--cache-to={registry}")
    second = layer_sizes(registry, tag)
    assert 0 < sum(size for digest, size in second.items() if digest not in first) < 10**6
