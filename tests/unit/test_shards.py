"""How shards divide their work, what their exports replace, and their jobs in the pipelines."""

import json
import random
import subprocess
from unittest.mock import Mock

import pytest

from tests.support import buildkite
from tests.support.buildkite import read_yaml
from vbuild.container import transfer
from vbuild.container.compile.shards import shares
from vbuild.core.errors import BuildError
from vbuild.core.jobs.remote_cache import compiler_caches
from vbuild.core.jobs.remote_cache.locations import read_location


def test_the_shares_cover_each_file_once_in_any_order_and_are_even():
    sources = [f"k{n}.cu" for n in range(47)] + [f"c{n}.cpp" for n in range(9)]
    times = {name: 5.0 + n % 7 for n, name in enumerate(sources[:40])} | {"k3.cu": 60.0}
    seconds = shares.costs(sources, times)
    each = [shares.share(seconds, number, 4) for number in (1, 2, 3, 4)]
    assert sorted(name for own in each for name in own) == sorted(sources)
    loads = [sum(map(seconds.get, own)) for own in each]
    assert max(loads) - min(loads) <= 5
    random.Random(1).shuffle(sources)
    assert shares.share(shares.costs(sources, times), 3, 4) == each[2]


def test_a_shards_files_replace_the_mounts_once_and_its_table_of_times_never(tmp_path):
    def fill(folder, text):
        for name in ("a/listM", ".vbuild/times.json", f".vbuild/measured-{text}"):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)

    def take():
        transfer.unpack(tmp_path / "export", mount, shard="shard-1")
        return [(mount / name).read_text() for name in ("a/listM", ".vbuild/times.json")]

    mount = tmp_path / "mount"
    fill("shard", "shard")
    fill("mount", "old")
    transfer.pack(tmp_path / "shard", tmp_path / "export")
    assert take() == ["shard", "old"] and (mount / ".vbuild/measured-shard").exists()
    fill("mount", "newer")
    assert take() == ["newer", "newer"]


@pytest.mark.parametrize(("unfinished", "wanted"), [(False, "own"), (True, "exported")])
def test_the_export_of_a_stopped_build_replaces_the_mounts_files(unfinished, wanted, tmp_path):
    for name in ("exported", "own"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "listM").write_text(name)
    transfer.pack(tmp_path / "exported", tmp_path / "export", unfinished=unfinished)
    transfer.unpack(tmp_path / "export", tmp_path / "own")
    assert (tmp_path / "own/listM").read_text() == wanted


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--shard=0/2", "is not a shard"),
        ("--shard=3/2", "is not a shard"),
        ("--shard=1/2", "needs --cache-to or --ccache-remote"),
        ("--shard=1/2 --cache-to=a.com/c --push", "cannot be used with --push"),
        ("--shard=1/2 --cache-to=a.com/c -f setup.py", "Dockerfile of your own"),
        ("--time-limit=nan", "must be over 0"),
    ],
)
def test_bad_flags_are_refused(flags, said, project, vbuild):
    assert said in vbuild("build", *flags.split(), code=2).err


def test_a_shard_shares_no_build_folder_with_a_real_build(project, vbuild):
    said = vbuild("build", "--shard=2/3", "--cache-to=a.com/c", "--dry-run").out
    assert "VBUILD_CACHE_PREFIX=shard-2/" in said and "type=local" not in said


@pytest.mark.parametrize(
    ("branch", "cache", "to", "source"),
    [
        ("main", "a.com/c", "a.com/c", "a.com/c"),
        ("other", "a.com/c", "type=local,dest=dist/shards", "type=local,src=dist/shards"),
        ("main", None, "type=local,dest=dist/shards", "type=local,src=dist/shards"),
    ],
)
def test_shards_that_may_not_write_the_cache_use_artifacts(
    branch, cache, to, source, project, vbuild
):
    project.configure(ci={"shards": 2, "cache": cache})
    pipeline = read_yaml(vbuild("pipeline", "--cpu").out)
    steps = {step["key"]: step for step in buildkite.commands_steps(pipeline)}

    def words(key):
        stubs = 'vbuild() { echo "$@"; }; buildkite-agent() { false; }\n'
        env = {"BUILDKITE_BRANCH": branch, "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main"}
        command = ["bash", "-ec", stubs + buildkite.script(steps[key])]
        return subprocess.check_output(command, env=env, text=True).split()

    shard, build = words("shard-cpu-x86_64-2"), words("build-cpu-cp312-x86_64")
    assert "--shard=2/2" in shard and [w for w in shard if "cache-to" in w] == [f"--cache-to={to}"]
    assert f"--cache-from={source}" in build
    assert steps["build-cpu-cp312-x86_64"]["depends_on"][1:] == [
        "shard-cpu-x86_64-1",
        "shard-cpu-x86_64-2",
    ]
    assert steps["shard-cpu-x86_64-1"]["soft_fail"] is True


def test_the_workflow_has_a_job_for_each_shard_within_githubs_limit(project, vbuild):
    project.configure(ci={"shards": 3}, render={"github": "w.yml", "pipeline": False})
    vbuild("render")
    jobs = read_yaml((project / "w.yml").read_text())["jobs"]
    matrix = jobs["shards"]["strategy"]["matrix"]["include"]
    assert [job["shard"] for job in matrix] == [1, 2, 3] * 2 and jobs["shards"]["continue-on-error"]
    assert jobs["build"]["needs"] == ["check", "shards"]
    assert "--shard" in json.dumps(jobs["shards"]) and "--shard" not in json.dumps(jobs["build"])
    project.configure(ci={"shards": 100}, cpu_archs=["x86_64", "aarch64"])
    assert "needs 400 shard jobs" in vbuild("render", code=2).err


@pytest.mark.parametrize(
    ("shards", "exported", "found"),
    [(1, [1, 5, 9], [1, 5, 9]), (1, [1, 6], [1]), (12, [12, 16, 21], [12, 16])],
)
def test_a_registry_is_searched_until_four_shards_in_a_row_are_missing(
    shards, exported, found, monkeypatch
):
    def source(job, location, name):
        if (number := int(name.rpartition("-")[2])) not in exported:
            raise BuildError("not found")
        return number

    monkeypatch.setattr(compiler_caches, "_source", source)
    job = Mock(**{"run.options.shard": None, "run.manifest.document.ci.shards": shards})
    location = read_location("example.com/cache", write=False)
    assert list(compiler_caches._shards(job, location).values()) == found


def test_shards_skip_own_dockerfiles_and_packages_that_need_another_to_compile(project, vbuild):
    project.write(
        {"Dockerfile": "FROM scratch\n", "lib/pyproject.toml": "[project]\nname = 'part'"}
    )
    project.configure(
        cuda={"12.9": {"dockerfile": "Dockerfile"}},
        packages={"part": {"package_dir": "lib"}},
        build_requires=["part"],
    )
    said = vbuild("build", "--all", "--shard=1/2", "--cache-to=a.com/c", "--dry-run", "--json").json
    assert [target["name"] for target in said["targets"]] == ["part-cpu-cp312-x86_64"]
