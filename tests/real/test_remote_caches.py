"""Caches that travel between engines."""

import socket
import subprocess

import pytest

from tests import rig
from tests.rig import debian
from tests.support import projects
from tests.support.edits import ran
from tests.support.running import CPU_BUILDER, build, docker, start, until, value_of, vbuild

pytestmark = pytest.mark.skipif(not rig.uses_standins(), reason="needs a second engine")


@pytest.fixture(scope="module")
def second():
    with rig.private_engine() as engine:
        rig.copy_images(engine, CPU_BUILDER)
        yield engine


def test_a_registry_carries_layers_and_records_to_an_empty_engine(tmp_path, registry, second):
    project = projects.cmake(tmp_path).commit()
    done = build(project, f"--cache-from={registry}", f"--cache-to=type=registry,ref={registry}")
    assert (
        "warning: no compiler cache was imported from" in done.err
        and done.target["cache_misses"] == 2
    )
    project.write({"mod/more.py": ""})
    done = build(project.set_value(2), f"--cache-from={registry}", env=second.env)
    assert "csrc/value.h changed: 1 compile and 1 link ran" in done.err
    assert (done.target["cache_misses"], value_of(done.wheel)) == (1, 2)
    assert "=> base" not in done.err and "=> deps" not in done.err and "warning" not in done.err


@pytest.mark.slow
def test_two_writers_leave_a_valid_folder_and_damage_is_a_warning(tmp_path, second):
    project, cache = projects.setuptools(tmp_path / "one"), tmp_path / "a, cache"
    writers = (project, project.checkout(tmp_path / "other").set_value(2))
    for one in [
        start(p, "build", f'--cache-to=type=local,"dest={cache}"', "--progress=quiet")
        for p in writers
    ]:
        assert "warning" not in one.finish().err
    source = f'--cache-from=type=local,"src={cache}"'
    for path in cache.glob("layers/blobs/*/*"):
        if path.stat().st_size > 10**5:
            path.chmod(0o644)
            path.write_bytes(b"damaged")
    done = build(project.set_value(3), source, env=second.env)
    assert (done.target["cache_misses"], value_of(done.wheel)) == (1, 3)
    vbuild(project, "cache", "prune", env=second.env)
    for archive in cache.glob("*/*.part"):
        archive.write_bytes(archive.read_bytes()[:-600])
    (cache / "layers/index.json").write_text("{")
    done = build(project.set_value(4), source, env=second.env)
    assert "it is damaged" in done.err and (done.target["cache_hits"], value_of(done.wheel)) == (
        0,
        4,
    )


@pytest.fixture
def redis(tmp_path):
    packages = ("redis-tools", "libjemalloc2", "liblzf1", "libatomic1")
    debian.unpack(tmp_path / "redis", debian.host_suite(), *packages)
    # Debian ships one program under several names.
    server = tmp_path / "redis-server"
    server.symlink_to(tmp_path / "redis/usr/bin/redis-check-rdb")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = [
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--requirepass",
        "redis-password",
        "--save",
        "",
    ]
    env = {"LD_LIBRARY_PATH": str(tmp_path / "redis/usr/lib/x86_64-linux-gnu")}
    with subprocess.Popen(
        [server, *settings], env=env, cwd=tmp_path, stdout=subprocess.DEVNULL
    ) as child:
        with socket.socket() as probe:
            until(lambda: not probe.connect_ex(("127.0.0.1", port)), 10)
        yield f"redis://redis-password@127.0.0.1:{port}"
        child.kill()


@pytest.mark.slow
def test_two_engines_share_objects_through_redis(tmp_path, redis, second):
    project, env = projects.setuptools(tmp_path / "project"), {"VBUILD_CCACHE_REMOTE": redis}
    first = build(project, env=env)
    context = f"vbuild-{projects.RUN}"
    docker("context", "create", context, "--docker", f"host={second.env['DOCKER_HOST']}")
    try:
        done = build(project, f"--builder={context}", env=env)
    finally:
        docker("context", "rm", context)
    assert (first.target["cache_misses"], done.target["cache_hits"]) == (2, 2)
    assert first.target["sha256"] == done.target["sha256"] and "redis-password" not in done.err
    assert build(project, "--no-cache", env=env).target["cache_hits"] == 0


@pytest.mark.slow
def test_shards_share_their_objects_through_redis(tmp_path, redis):
    project, env = projects.setuptools(tmp_path / "project"), {"VBUILD_CCACHE_REMOTE": redis}
    for shard in ("1/2", "2/2"):
        assert build(project, "--shard", shard, env=env).target["cache_misses"] == 1
    done = build(project, env=env)
    assert (done.target["cache_hits"], done.target["cache_misses"], value_of(done.wheel)) == (
        2,
        0,
        1,
    )


@pytest.mark.slow
def test_crates_travel_and_are_never_stale(tmp_path, registry, second):
    project = projects.setuptools_rust(tmp_path)
    build(project, f"--cache-to={registry}")
    done = build(project.write({"mod/more.py": ""}), f"--cache-from={registry}", env=second.env)
    assert ran(done) == (0, 0)
    project.replace("part/src/lib.rs", "= 1", "= 2")
    assert value_of(build(project, f"--cache-from={registry}", env=second.env).wheel) == 2


@pytest.mark.slow
def test_an_export_that_fails_is_a_warning(tmp_path):
    project = projects.setuptools(tmp_path / "project")
    (tmp_path / "file").touch()
    done = build(project, f"--cache-to=type=local,dest={tmp_path}/file/cache")
    assert "warning: the compiler cache was not exported" in done.err and done.wheel.exists()


@pytest.mark.slow
def test_an_untrusted_scope_imports_the_shared_caches_objects(tmp_path):
    project, cache = projects.setuptools(tmp_path / "project"), tmp_path / "cache"
    build(project, f"--cache-to=type=local,dest={cache}")
    done = build(project, "--cache-scope=untrusted", f"--cache-from=type=local,src={cache}")
    # A scope has its own layers, so the shared cache's records do not hold there.
    assert "files of ccache" in done.err and done.target["cache_hits"] == 2
    assert done.target["cache_misses"] == 0
