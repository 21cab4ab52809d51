"""What the pipelines trust, and what they publish."""

import os
import subprocess
import sys

import pytest

from tests.support import buildkite, github, projects
from tests.support.buildkite import read_yaml
from vbuild.core.dockerfile import cache_mounts, parse
from vbuild.core.errors import BuildError
from vbuild.core.jobs.release_tag import check_version
from vbuild.core.jobs.scopes import in_scope
from vbuild.core.render.ci.common import install_commands
from vbuild.core.report.buildkite import BuildkiteDisplay
from vbuild.core.report.results import TargetResult
from vbuild.core.report.rows import Row

WORKFLOW = ".github/workflows/wheels.yml"
PUBLISHING = {"image": {"repository": "example.com/mod"}, "test": {"gpu_command": "true"}}


def steps_of(vbuild, *flags):
    pipeline = read_yaml(vbuild("pipeline", *flags).out)
    return {step["key"]: step for step in buildkite.commands_steps(pipeline)}


def pull_request_from(source):
    return {
        "github.event_name": "pull_request",
        "github.repository": "us/project",
        "github.event.pull_request.head.repo.full_name": source,
    }


def jobs_of(project, vbuild):
    project.configure(render={"github": WORKFLOW})
    vbuild("render")
    return read_yaml((project / WORKFLOW).read_text())["jobs"]


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"BRANCH": "main"}, "--cache-to=example.com/c"),
        (
            {"BRANCH": "v1", "TAG": "v1"},
            "git fetch --quiet --force --tags origin v1 --cache-to=example.com/c",
        ),
        ({"BRANCH": "feature"}, "untrusted"),
        ({"BRANCH": "main", "PULL_REQUEST": "7"}, "untrusted"),
        ({"BRANCH": "", "PIPELINE_DEFAULT_BRANCH": ""}, "untrusted"),
    ],
)
def test_only_the_default_branch_and_tags_write_the_cache(variables, wanted, project, vbuild):
    project.configure(ci={"cache": "example.com/c"})
    script = buildkite.script(steps_of(vbuild, "--cpu")["build-cpu-cp312-x86_64"])
    stubs = (
        'git() { echo git "$@"; }; vbuild() { echo $VBUILD_CACHE_SCOPE $VBUILD_RELEASE_TAG $4; }'
    )
    given = {"PULL_REQUEST": "false", "PIPELINE_DEFAULT_BRANCH": "main", **variables}
    env = {f"BUILDKITE_{name}": value for name, value in given.items()}
    said = subprocess.check_output(["sh", "-ec", f"{stubs}\n{script}"], env=env, text=True)
    assert said.split() == wanted.split()


def test_a_scope_shares_no_mount_but_the_slots(project, vbuild):
    vbuild("render")
    text = (project / "docker/Dockerfile").read_text() + "RUN --mount=type=cache,target=/own true\n"
    scoped = parse(in_scope(text, "Dockerfile", project.name, "untrusted"), "Dockerfile")
    ids = {mount.id for mount in cache_mounts(scoped)}
    assert ids & {mount.id for mount in cache_mounts(parse(text, "Dockerfile"))} == {"vbuild-slots"}
    assert all(stage.instructions[1].keyword == "ARG" for stage in scoped.stages)


@pytest.mark.parametrize(
    ("profile", "published"),
    [
        ({}, set()),
        ({"image": {"tags": ["nightly-{variant}"]}}, {"push"}),
        ({"wheel": {"label": "{cuda_tag}.nightly"}}, {"publish"}),
        ({"publish": True}, {"push", "publish"}),
    ],
)
def test_a_profile_publishes_only_under_its_own_names(profile, published, project, vbuild):
    project.configure(
        **PUBLISHING, ci={"after": "true", "cache": "a.com/c"}, profiles={"p": profile}
    )
    steps = steps_of(vbuild, "--profile=p")
    assert {key.partition("-")[0] for key, step in steps.items() if "if" in step} == published
    assert "--cache-to=a.com/c:cache-p;" in buildkite.script(steps["build-cpu-cp312-x86_64"])


def test_gpu_tests_gate_all_publishing(project, vbuild):
    project.configure(**PUBLISHING, ci={"after": "true", "queues": {"gpu": "h100"}})
    project.configure(cpu={"wheel": {"label": False}})
    steps, gate = steps_of(vbuild, "--all"), "test-cu129-cp312-x86_64"
    assert steps[gate]["agents"] == {"queue": "h100"}
    assert [gate in buildkite.needs(step) for step in steps.values() if "if" in step] == [True] * 3
    jobs = jobs_of(project, vbuild)
    assert all("gpu-test" in jobs[name]["needs"] for name in ("images", "publish", "release"))
    assert jobs["pypi"]["needs"] == ["release"]
    project.configure(test={})
    assert "has no test to run on a GPU" in vbuild("render", code=2).err


def test_a_workflow_groups_pythons_and_has_no_expression_in_a_script(project, vbuild):
    project.configure(
        **PUBLISHING, python=["3.12", "3.13"], cpu_archs=["x86_64", "aarch64"], cuda={}
    )
    jobs = jobs_of(project, vbuild)
    assert jobs["build"]["strategy"]["matrix"]["include"][1] == {
        "name": "cpu-aarch64",
        "targets": "cpu-cp312-aarch64 cpu-cp313-aarch64",
        "runner": "ubuntu-24.04-arm",
    }
    assert not any("${{" in step.get("run", "") for job in jobs.values() for step in job["steps"])
    writers = {name for name, job in jobs.items() if job["permissions"].get("contents") == "write"}
    assert writers == {"release"}
    project.configure(ci={"before": "echo ${{ github.head_ref }}"})
    assert "ci.before: has `${{`" in vbuild("render", code=2).err


@pytest.mark.parametrize(
    ("ci", "for_builds"),
    [
        ({"before": "echo $LOGIN", "after": "echo $UPLOAD"}, {"LOGIN", "VBUILD_INDEX_URL"}),
        # twine reads its password from the environment, so no command names it.
        ({"after": "twine upload dist/*"}, {"VBUILD_INDEX_URL"}),
        ({"before": "aws ecr get-login-password"}, {"LOGIN", "UPLOAD", "VBUILD_INDEX_URL"}),
        ({}, {"LOGIN", "UPLOAD", "VBUILD_INDEX_URL"}),
    ],
)
def test_no_listed_secret_is_dropped_and_a_fork_gets_none(ci, for_builds, project, vbuild):
    secrets = ["LOGIN", "UPLOAD", "VBUILD_INDEX_URL"]
    jobs = jobs_of(project.configure(ci={**ci, "secrets": secrets}), vbuild)

    def given(job, source):
        context = {**pull_request_from(source), **{f"secrets.{key}": "it" for key in secrets}}
        envs = (step.get("env", {}) for step in job["steps"])
        return {k for env in envs for k in env if github.expand(env[k], context) == "it"}

    assert given(jobs["build"], "us/project") == for_builds
    assert given(jobs["check-release"], "us/project") == {"VBUILD_INDEX_URL"}
    assert "after" not in ci or given(jobs["publish"], "us/project") == {*secrets}
    assert not any(given(job, "stranger/project") for job in jobs.values())


@pytest.mark.parametrize(
    ("event", "token", "status"),
    [("pull_request", "", 0), ("pull_request", "x", 7), ("push", "", 7)],
)
def test_only_a_pull_request_without_secrets_goes_on_after_a_failed_login(
    event, token, status, project, vbuild
):
    ci = {"before": 'log_in "$TOKEN"', "secrets": ["TOKEN"], "install": "git+https://a.com/vbuild"}
    jobs = jobs_of(project.configure(ci=ci), vbuild)
    assert "vars." not in str(jobs)
    script = f"log_in() {{ return 7; }}; vbuild() {{ :; }}\n{jobs['check']['steps'][-1]['run']}"
    env = {"GITHUB_EVENT_NAME": event, "TOKEN": token}
    assert subprocess.run(["bash", "-ec", script], env=env).returncode == status


@pytest.mark.parametrize(
    ("ci", "render", "said"),
    [
        ({}, {"github": WORKFLOW}, "cannot install vbuild for a pull request from a fork"),
        ({"timeout_minutes": 600}, {"github": WORKFLOW}, "on its own runners after 360 minutes"),
        ({"secrets": ["A"]}, {}, 'ci.secrets: has no effect without "render.github"'),
    ],
)
def test_render_says_what_the_service_cannot_do(ci, render, said, project, vbuild):
    project.configure(ci=ci, render=render)
    assert said in vbuild("render").err


@pytest.mark.parametrize(
    ("queues", "runner", "minutes"),
    [
        ({}, "github-hosted", 306),
        ({"x86_64": "large"}, "github-hosted", 306),
        ({"x86_64": "own"}, "self-hosted", 540),
    ],
)
def test_a_shard_stops_before_a_hosted_job_is_ended(queues, runner, minutes, project, vbuild):
    project.configure(ci={"shards": 2, "timeout_minutes": 600, "queues": queues})
    script = jobs_of(project, vbuild)["shards"]["steps"][-3]["run"]
    env = {"RUNNER_ENVIRONMENT": runner, "TRUSTED": "true"}
    command = ["bash", "-ec", f'vbuild() {{ echo "$@"; }}\n{script}']
    said = subprocess.check_output(command, env=env, text=True)
    assert said.rpartition("--time-limit=")[2].split()[0] == str(minutes)


def test_a_hosted_runners_builder_collects_no_cache_before_its_export(project, vbuild):
    steps = {step.get("name"): step for step in jobs_of(project, vbuild)["build"]["steps"]}
    script = (
        f'sudo() {{ :; }}; docker() {{ echo "$@"; }}\n{steps["Prepare a hosted runner"]["run"]}'
    )
    env = {"RUNNER_ENVIRONMENT": "github-hosted"}
    said = subprocess.check_output(["bash", "-ec", script], env=env, text=True)
    assert "buildx create --use --buildkitd-flags=--oci-worker-gc=false" in said


def test_a_job_that_publishes_waits_in_a_queue_that_drops_no_release(project, vbuild):
    jobs = jobs_of(project.configure(cpu={"wheel": {"label": False}}), vbuild)
    assert [jobs[name]["concurrency"]["queue"] for name in ("release", "pypi")] == ["max"] * 2
    assert "skip-existing" not in str(jobs)
    assert "pypi" not in jobs_of(project.configure(ci={"pypi": False}), vbuild)


def test_a_scope_gets_no_remote_ccache(project, vbuild):
    flags = ["build", "--dry-run", "--ccache-remote=redis://cache"]
    assert "ccache-remote" in vbuild(*flags).out
    assert "ccache-remote" not in vbuild(*flags, "--cache-scope=untrusted").out


def test_large_matrices_stay_within_the_services_limits(project, vbuild):
    torches = [f"2.{minor}" for minor in range(20, 90)]
    cuda = {"12.9": {}, "13.0": {}}
    project.configure(
        **PUBLISHING, cuda=cuda, cpu=None, cpu_archs=["x86_64", "aarch64"], torch=torches
    )
    steps = steps_of(vbuild, "--all")
    scripts = "\n".join(buildkite.script(s) for key, s in steps.items() if key.startswith("build"))
    built = " ".join(line for line in scripts.splitlines() if line.startswith("vbuild build"))
    assert len(steps) <= 500 and built.count("-cp312-") == 280
    matrix = read_yaml(vbuild("pipeline", "--all", "--format=github").out)["include"]
    assert len(matrix) <= 256 and sum(len(job["arguments"].split()) for job in matrix) == 280


@pytest.mark.parametrize(
    ("lint", "last"),
    [(None, "vbuild lint"), (["a b"], "vbuild lint 'a b'"), ([], "vbuild render --check")],
)
def test_the_manifest_says_what_is_linted(lint, last, project, vbuild):
    project.configure(ci={} if lint is None else {"lint": lint})
    assert steps_of(vbuild)["check"]["commands"][-1] == last


def test_the_install_passes_over_a_python_that_is_too_old(tmp_path):
    (old := tmp_path / "python3").write_text("#!/bin/sh\nexit 1\n")
    old.chmod(0o755)
    script, run = "\n".join(install_commands(".")), {"capture_output": True, "text": True}
    script = script.replace('"$python" -m venv "$vbuild_env"', 'echo "$python"; exit')
    none = subprocess.run(["/bin/sh", "-ec", script], env={"PATH": str(tmp_path)}, **run)
    assert none.returncode == 1 and "needs Python 3.10 or newer" in none.stderr
    (uv := tmp_path / "uv").write_text('#!/bin/sh\necho uv "$1"; exit 9\n')
    uv.chmod(0o755)
    through_uv = subprocess.run(["/bin/sh", "-ec", script], env={"PATH": str(tmp_path)}, **run)
    assert through_uv.stdout == "uv venv\n"
    (tmp_path / "python3.11").symlink_to(os.path.realpath(sys.executable))
    found = subprocess.run(["/bin/sh", "-ec", script], env={"PATH": str(tmp_path)}, **run)
    assert found.stdout == "python3.11\n"


@pytest.mark.parametrize(
    ("version", "tag", "passes"),
    [
        ("1.2.3+cu129", "v1.2.3", True),
        ("1.2.3rc1", "my2pkg-v1.2.3-rc1", True),
        ("0.9", "nightly-2026-01-15", True),
        ("1.2.3+cu129torch2.9", "v1.2.3-cuda-12", True),
        ("1.2.4.dev1", "v1.2.3-hotfix", False),
        ("1.2.4.dev0+g1a2b3c4.cu129", "v1.2.3", False),
        ("1.2.3+d20260101.cu129", "1.2.3", False),
    ],
)
def test_a_release_has_its_tags_version(version, tag, passes):
    if passes:
        assert check_version(version, tag) is None
    else:
        with pytest.raises(BuildError, match=r"asks for 1\.2\.3"):
            check_version(version, tag)


def test_init_keeps_a_workflow_where_github_is_used_and_overwrites_none(project, vbuild):
    (project / "versions.json").unlink()
    project.write({WORKFLOW: "name: ours\n"})
    assert '"ci.install"' in vbuild("init").err
    assert "wrote .github/workflows/vbuild.yml" in vbuild("render").err
    assert (project / WORKFLOW).read_text() == "name: ours\n" and not (
        project / ".buildkite"
    ).exists()
    vbuild("lint", "docker")


def test_a_project_in_a_subfolder_has_its_workflow_at_the_top(tmp_path, vbuild, monkeypatch):
    inner = projects.setuptools(tmp_path / "repository/python")
    inner.git("init", "..")
    (inner / "versions.json").unlink()
    monkeypatch.chdir(inner.root)
    vbuild("init", "--ci=github")
    vbuild("render")
    workflow = read_yaml((tmp_path / "repository" / WORKFLOW).read_text())
    assert workflow["defaults"]["run"]["working-directory"] == "python"
    assert "python/dist/*.whl" in str(workflow["jobs"]["build"])


STEPS = [
    {"name": "last", "after": ["promote", "publish"], "run": "echo $A"},
    {"name": "promote", "after": "images", "approve": True, "run": "true"},
    {"name": "smoke", "queue": "h100", "run": "true"},
]


def test_own_steps_keep_their_order_and_their_conditions_in_both_pipelines(project, vbuild):
    project.configure(**PUBLISHING, ci={"steps": STEPS, "after": "true"}, profiles={"p": {}})
    steps, jobs = steps_of(vbuild, "--cpu"), jobs_of(project, vbuild)
    assert steps["approve-step-promote"]["depends_on"][-1] == "push-cpu-cp312-x86_64"
    assert steps["step-promote"]["depends_on"] == "approve-step-promote"
    assert steps["step-last"]["depends_on"] == ["step-promote", "publish"]
    assert buildkite.script(steps["step-last"]).endswith("echo $A")
    assert [key for key in steps if "step-" in key and "if" not in steps[key]] == ["step-smoke"]
    assert steps["step-smoke"]["agents"]["queue"] == jobs["step-smoke"]["runs-on"] == "h100"
    assert (jobs["step-promote"]["needs"], jobs["step-promote"]["environment"]) == (
        ["images"],
        "promote",
    )
    assert {"step-promote", "publish", "release"} < {*jobs["step-last"]["needs"]}
    assert "!failure()" in jobs["step-last"]["if"]
    assert [key for key in steps_of(vbuild, "--profile=p") if "step-" in key] == ["step-smoke"]


@pytest.mark.parametrize(("answer", "status"), [("echo true", 0), ("echo false", 1), ("false", 1)])
def test_a_job_that_nobody_has_approved_fails(answer, status, project, vbuild):
    project.configure(**PUBLISHING, ci={"steps": STEPS})
    script = jobs_of(project, vbuild)["step-promote"]["steps"][0]["run"]
    assert subprocess.run(["bash", "-ec", f"gh() {{ {answer}; }}\n{script}"]).returncode == status


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([{"name": "a", "run": "x", "after": "wheel"}], 'Did you mean "wheels"'),
        ([{"name": "a", "run": "x", "after": "a"}], "wait for each other"),
        ([{"name": "a", "run": "x"}] * 2, '"a" is taken'),
        ([{"name": "a"}], 'ci.steps[0]: has no "run"'),
        ([{"name": "a", "run": "x", "after": "images"}], "none is pushed"),
    ],
)
def test_a_step_that_cannot_run_is_refused(steps, said, project, vbuild):
    project.configure(ci={"steps": steps})
    assert said in vbuild("render", code=2).err


BOTH_ARCHS = {"cpu_archs": ["aarch64", "x86_64"], "cpu": None}
QUEUES = {"x86_64": "intel", "aarch64": "arm", "gpu": "h100"}


def test_each_job_runs_on_its_queue_and_has_the_time_limit(project, vbuild):
    ci = {
        "queues": QUEUES,
        "timeout_minutes": 77,
        "after": "true",
        "steps": [{"name": "a", "run": "x"}],
    }
    project.configure(**PUBLISHING, **BOTH_ARCHS, ci=ci)
    steps, jobs = steps_of(vbuild, "--all"), jobs_of(project, vbuild)
    on_arm = [key for key, step in steps.items() if step["agents"]["queue"] == "arm"]
    assert on_arm == ["build-cu129-cp312-aarch64", "push-cu129-cp312-aarch64"]
    assert [key for key in steps if key.startswith("test")] == ["test-cu129-cp312-x86_64"]
    runners = {
        name: [entry["runner"] for entry in jobs[name]["strategy"]["matrix"]["include"]]
        for name in ("build", "gpu-test")
    }
    assert runners == {"build": ["arm", "intel"], "gpu-test": ["h100"]}
    assert [jobs[name]["runs-on"] for name in ("step-a", "publish")] == ["intel", "ubuntu-24.04"]
    assert {step["timeout_in_minutes"] for step in steps.values()} == {77}
    assert {job["timeout-minutes"] for job in jobs.values()} == {77}
    project.configure(cpu_archs=["aarch64"])
    assert "test-cu129-cp312-aarch64" in steps_of(vbuild, "--all")


@pytest.mark.parametrize(("source", "runs"), [("us/project", True), ("stranger/project", False)])
def test_a_fork_runs_nothing_on_a_gpu_or_on_a_steps_own_runner(source, runs, project, vbuild):
    jobs = jobs_of(project.configure(**PUBLISHING, ci={"queues": QUEUES, "steps": STEPS}), vbuild)
    context = pull_request_from(source)
    assert {github.evaluate(jobs[name]["if"], context) for name in ("gpu-test", "step-smoke")} == {
        runs
    }


@pytest.mark.parametrize(("trusted", "writes"), [("true", True), ("false", False)])
def test_a_workflow_reads_the_repositorys_cache_by_default(trusted, writes, project, vbuild):
    (build,) = (s for s in jobs_of(project, vbuild)["build"]["steps"] if s.get("name") == "Build")
    env = {"GITHUB_REPOSITORY": "Us/Project", "TARGETS": "cpu", "TRUSTED": trusted}
    said = subprocess.check_output(
        ["bash", "-ec", f'vbuild() {{ echo "$@"; }}\n{build["run"]}'], env=env, text=True
    )
    assert "--cache-from ghcr.io/us/project/vbuild-cache" in said
    assert ("--cache-to" in said) == writes


@pytest.mark.parametrize("tag", ["v1.0", ""])
def test_a_projects_commands_get_the_tag_or_nothing(tag, project, vbuild):
    show = 'echo "[${VBUILD_RELEASE_TAG?}]"'
    project.configure(ci={"after": show, "steps": [{"name": "a", "run": show}]})
    steps, jobs = steps_of(vbuild, "--cpu"), jobs_of(project, vbuild)
    context = {"github.ref_type": "tag" if tag else "branch", "github.ref_name": tag or "main"}
    for name in ("publish", "step-a"):
        command = ["bash", "-ec", f"buildkite-agent() {{ :; }}\n{buildkite.script(steps[name])}"]
        env = {"BUILDKITE_TAG": tag} if tag else {}
        assert subprocess.check_output(command, env=env, text=True) == f"[{tag}]\n"
        assert github.expand(jobs[name]["steps"][-1]["env"]["VBUILD_RELEASE_TAG"], context) == tag


def test_a_profile_that_may_publish_has_the_later_steps(project, vbuild):
    project.configure(**PUBLISHING, ci={"steps": STEPS}, profiles={"p": {"publish": True}})
    assert {"step-promote", "step-last"} < steps_of(vbuild, "--profile=p").keys()


def test_buildkite_retries_only_for_a_lost_agent_and_publishes_one_build_at_a_time(project, vbuild):
    project.configure(ci={"after": "true"})
    steps = steps_of(vbuild)
    reasons = [
        (r.get("exit_status"), r["signal_reason"]) for r in steps["check"]["retry"]["automatic"]
    ]
    assert reasons == [(-1, "none"), (None, "agent_stop")]
    assert (steps["publish"]["concurrency"], steps["publish"]["concurrency_group"]) == (
        1,
        f"{project.name}/publish",
    )


def test_buildkite_unfolds_the_stage_that_failed(capsys):
    row = Row(TargetResult("cpu", status="failed", error=BuildError("no")), "build")
    display = BuildkiteDisplay([row])
    display.output(row, "a line")
    display.finished(row)
    said = "".join(capsys.readouterr())
    assert said.startswith("--- cpu: build\n") and "a line\n^^^ +++\n" in said


def test_buildkite_steps_change_into_a_subfolder_and_name_artifacts_from_the_top(
    tmp_path, vbuild, monkeypatch
):
    inner = projects.setuptools(tmp_path / "repository/python").configure(ci={"after": "pwd"})
    inner.git("init", "..")
    monkeypatch.chdir(inner.root)
    steps = steps_of(vbuild)
    assert steps["build-cpu-cp312-x86_64"]["artifact_paths"] == [
        "python/dist/*.whl",
        "python/dist/report.html",
    ]
    assert {step["commands"][0] for step in steps.values()} == {"cd -- python"}
    script = f'buildkite-agent() {{ echo "$3 $4"; }}\n{buildkite.script(steps["publish"])}'
    said = subprocess.check_output(["bash", "-ec", script], cwd=inner.root.parent, text=True)
    assert said == f"python/dist/*.whl .\n{inner.root}\n"


def test_both_pipelines_push_images_of_the_wheels_that_were_tested(project, vbuild):
    project.configure(**PUBLISHING, ci={"queues": {"gpu": "h100"}})
    push = buildkite.script(steps_of(vbuild, "--all")["push-cu129-cp312-x86_64"])
    assert "--step build-cu129-cp312-x86_64" in push and "--from-wheels=dist" in push
    images = str(jobs_of(project, vbuild)["images"])
    assert "wheels-${{ matrix.name }}" in images and "--from-wheels dist" in images


@pytest.mark.parametrize("tag", ["v1.0", ""])
def test_only_the_build_of_a_tag_is_verified(tag, project, vbuild):
    project.configure(ci={"verify": True})
    (build,) = (s for s in jobs_of(project, vbuild)["build"]["steps"] if s.get("name") == "Build")
    env = {
        "GITHUB_REF_TYPE": "tag" if tag else "branch",
        "GITHUB_REF_NAME": tag,
        "BUILDKITE_TAG": tag,
    }
    for script in (build["run"], buildkite.script(steps_of(vbuild)["build-cu129-cp312-x86_64"])):
        command = ["bash", "-ec", f'git() {{ :; }}; vbuild() {{ echo "$@"; }}\n{script}']
        assert ("--verify" in subprocess.check_output(command, env=env, text=True)) == bool(tag)


@pytest.mark.parametrize(("build", "report"), [(0, 0), (1, 0), (4, 0), (0, 2)])
def test_a_build_is_reported_and_only_the_build_decides_the_step(build, report, project, vbuild):
    programs = f"""
vbuild() {{ [ "$1" = build ] && return {build}; echo "<b>$*"; return {report}; }}
buildkite-agent() {{ cat; }}
"""
    script = buildkite.script(steps_of(vbuild, "--cpu")["build-cpu-cp312-x86_64"])
    done = subprocess.run(["bash", "-ec", programs + script], capture_output=True, text=True)
    assert done.returncode == build
    assert done.stdout == "    <b>report cpu-cp312-x86_64 --html dist/report.html\n"
    steps = jobs_of(project, vbuild)["build"]["steps"]
    later = [step for step in steps if "report" in str(step)]
    assert [(step["if"], step["continue-on-error"]) for step in later] == [("always()", True)] * 2
