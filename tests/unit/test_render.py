import gzip
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import buildkite
from tests.support.buildkite import read_yaml
from tests.support.fuzz import FULL
from vbuild.core.dockerfile import cache_mounts, parse
from vbuild.core.dockerfile.context_paths import context_paths
from vbuild.core.engine.events import Step
from vbuild.core.jobs.step_names import STEP_WORDS
from vbuild.core.render.ci.buildkite import escaped

ADDRESS = "git+https://example.com/vbuild@0123abc"


def files(project):
    folders = (project / "docker", project / ".buildkite")
    return {
        p.relative_to(project.root): p.read_bytes()
        for f in folders
        for p in f.rglob("*")
        if p.is_file()
    }


def test_every_mount_but_the_slots_is_locked(project, vbuild):
    project.configure(rust=True, system_packages=["a"])
    vbuild("render")
    for name in ("Dockerfile", "Dockerfile.cpu"):
        mounts = cache_mounts(parse((project / "docker" / name).read_text(), name))
        assert {m.id for m in mounts if m.mode != "locked"} == {"vbuild-slots"}
        tools = {m.id.split("/")[2] for m in mounts if m.mode == "locked"}
        assert tools == {
            "dnf",
            "uv",
            "ccache",
            "build",
            "cargo-registry",
            "cargo-git",
            "records",
        }


def test_output_holds_nothing_of_the_machine(project, vbuild, monkeypatch, tmp_path):
    other = project.checkout(tmp_path / "elsewhere").commit()
    vbuild("render")
    monkeypatch.setenv("VBUILD_MIRROR", "mirror.example.com")
    vbuild("render", "--manifest", other.root)
    assert files(project) == files(other)


def test_check_finds_stale_missing_and_left_over_files(project, vbuild):
    assert "docker/Dockerfile is missing" in vbuild("render", "--check", code=1).out
    vbuild("render")
    vbuild("render", "--check")
    project.configure(cuda={"13.0": {}}, cpu=None)
    out = vbuild("render", "--check", code=1).out
    assert "-ARG CUDA_VERSION=12.9.1\n+ARG CUDA_VERSION=13.0.3" in out
    assert "docker/Dockerfile.cpu is left over" in out
    vbuild("render")
    assert not (project / "docker/Dockerfile.cpu").exists()


@pytest.mark.parametrize(
    "name",
    [
        "docker/Dockerfile",
        "docker/Dockerfile.cpu",
        "docker/docker-bake.json",
        ".buildkite/pipeline.yml",
    ],
)
def test_an_edited_file_is_neither_replaced_nor_removed_without_force(name, project, vbuild):
    vbuild("render")
    project.write({name: (project / name).read_text() + " \n"}).configure(cpu=None)
    before = files(project)
    assert f"edits would be lost in {name}\n" in vbuild("render", code=2).err
    assert files(project) == before
    vbuild("render", "--force")
    vbuild("render", "--check")


def test_a_checkout_with_crlf_is_no_edit(project, vbuild):
    vbuild("render")
    for name, content in files(project).items():
        if name.suffix != ".gz":
            (project / name).write_bytes(content.replace(b"\n", b"\r\n"))
    project.configure(cpu=None)
    assert "removed docker/Dockerfile.cpu" in vbuild("render").err


def test_a_rendered_dockerfile_that_the_manifest_takes_over_stays_with_what_it_needs(
    project, vbuild
):
    vbuild("render")
    before = files(project)
    own = {"dockerfile": "docker/Dockerfile", "stage": "wheel", "wheel_dir": "/"}
    project.configure(cuda={"12.9": own}, cpu=None)
    vbuild("render", "--force")
    for name in ("Dockerfile", "Dockerfile.dockerignore", "targets.json", "vbuild-programs.tar.gz"):
        assert files(project)[Path("docker", name)] == before[Path("docker", name)]
    project.configure(cuda={"12.9": own, "13.0": {}})
    assert "also where vbuild would render one" in vbuild("render", "--force", code=2).err


@pytest.mark.parametrize("command", ["init", "render"])
def test_a_write_that_fails_halfway_changes_nothing(command, project, vbuild):
    vbuild("render")
    project.configure(python="3.13")
    if command == "init":
        (project / "versions.json").unlink()
    before = {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}
    # As on a full disk, a write ends early. For render, the first files are small enough.
    limit, usual = (
        {"init": 50, "render": 6000}[command],
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    done = subprocess.run(
        [sys.executable, "-B", "-m", "vbuild", command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1])),
        # Without Docker, `init` asks no registry.
        env={**os.environ, "PATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode and re.search(r"(versions.json|Dockerfile): File too", done.stderr)
    assert {p: p.read_bytes() for p in project.root.rglob("*") if p.is_file()} == before


def test_a_file_of_the_users_is_overwritten_only_by_force(project, vbuild):
    project.write({"docker/Dockerfile": "FROM mine\n"})
    assert "did not generate docker/Dockerfile" in vbuild("render", code=2).err
    assert list(files(project).values()) == [b"FROM mine\n"]
    vbuild("render", "--force")
    vbuild("render", "--check")


def test_a_projects_template_fills_blocks_and_gets_locks(project, vbuild):
    block = "{% block deps %}\nRUN --mount=type=cache,target=/mine true\n{% endblock %}\n"
    project.configure(render={"templates": "own"})
    project.write({"own/base.j2": '{% extends "vbuild/base.j2" %}\n' + block})
    vbuild("render")
    assert "target=/mine,sharing=locked true" in (project / "docker/Dockerfile.cpu").read_text()
    project.replace("own/base.j2", "true", "{{ nothing }}")
    assert "own/base.j2:3: 'nothing' is undefined" in vbuild("render", code=2).err
    project.replace("own/base.j2", "{{ nothing }}", "{% set a, b, c = python.split('.') %}")
    assert "own/base.j2:3: not enough values" in vbuild("render", code=2).err
    project.replace("own/base.j2", "block deps", "block dpes")
    assert 'own/base.j2:2: there is no block "dpes"' in vbuild("render", code=2).err


def test_one_edit_of_an_image_changes_every_entry_point(project, vbuild):
    vbuild("render")
    project.configure(cuda={"12.9": {"builder_image": "example.com/ours:1"}})
    vbuild("render")
    assert not [name for name, text in files(project).items() if b"builder:cuda12.9" in text]
    texts = [(project / "docker" / name).read_text() for name in ("Dockerfile", "docker-bake.json")]
    texts += [vbuild("list").out, vbuild("build", "--dry-run").out]
    assert all("example.com/ours:1" in text for text in texts)


def test_the_pipeline_passes_the_schema_and_the_key_rules(project, vbuild):
    ci = {
        "install": "git+https://example.com/vbuild@v1",
        "after": "echo $X",
        "cache": "example.com/c",
    }
    project.write({"versions.json": json.dumps({**FULL, "ci": {**ci, "queues": {"arm64": "arm"}}})})
    text = vbuild("pipeline", "--all").out
    project.write({"pipeline.yml": text})
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.buildkite"]
    subprocess.run([*check, "pipeline.yml"], check=True)
    pipeline = read_yaml(text)
    steps = {step["key"]: step for step in buildkite.commands_steps(pipeline)}
    keys = [*(s["key"] for s in pipeline["steps"] if "group" in s), *steps]
    assert len(set(keys)) == len(keys) == 4 + 2 + 16 * 2 + 2
    assert all(key.replace("-", "_").isidentifier() and len(key) <= 100 for key in keys)
    assert (pipeline["steps"][0]["key"], pipeline["steps"][-1]["key"]) == ("check", "join")
    for key, step in steps.items():
        assert set(buildkite.needs(step)) <= steps.keys() and step["timeout_in_minutes"]
        assert ("if" in step) == ("concurrency_group" in step) == key.startswith(("pu", "join"))
        assert step.get("agents") == ({"queue": "arm"} if key.endswith("aarch64") else None)
        subprocess.run(["sh", "-nc", buildkite.script(step)], check=True)
    assert "--profile=nightly" in vbuild("pipeline", "--profile=nightly").out


@pytest.mark.parametrize("text", ["$A ${A%x} $$ $1", r"\$A", r"\\$A", r"\\\$A it's", "a\n\\$b\\"])
def test_a_command_reaches_the_shell_as_it_was_written(text):
    command = f"cat <<'END'\n{text}\nEND"
    script = buildkite.interpolate(escaped(command))
    assert subprocess.check_output(["bash", "-c", script], text=True) == f"{text}\n"


def test_the_github_matrix(project, vbuild):
    project.configure(profiles={"pr": {}})
    matrix = json.loads(vbuild("pipeline", "--format=github", "--cpu", "--profile=pr").out)
    assert matrix == {
        "include": [
            {
                "name": "cpu-cp312-x86_64",
                "arguments": "cpu-cp312-x86_64 --profile=pr",
                "variant": "cpu",
                "arch": "x86_64",
                "runner": "ubuntu-24.04",
            }
        ]
    }


def test_pythons_that_share_a_wheel_are_one_step(project, vbuild):
    project.configure(python=["3.12", "3.13", "3.14t"], wheel={"abi": "abi3"})
    steps = buildkite.commands_steps(read_yaml(vbuild("pipeline", "--cpu").out))
    assert [line for step in steps for line in step["commands"] if "vbuild build" in line] == [
        "vbuild build cpu-cp312-x86_64 cpu-cp313-x86_64",
        "vbuild build cpu-cp314t-x86_64",
    ]


@pytest.mark.parametrize("flags", ["--cpu", "--cuda=12.9", "--cuda=12.9 --cpu"])
def test_init_and_render_add_few_files_and_the_dockerfile_shows_its_commands(
    flags, project, vbuild
):
    (project / "versions.json").unlink()
    before = set(project.root.rglob("*"))
    vbuild("init", *flags.split())
    vbuild("render")
    added = [path for path in set(project.root.rglob("*")) - before if path.is_file()]
    assert len(added) <= 8 and not [path for path in added if path.suffix == ".py"]
    text = (project / "docker/Dockerfile").read_text()
    assert len(set(re.findall(r"VBUILD_\w+", text))) <= 20
    assert all(words in text for words in ("uv venv", "uv pip install", "/opt/python/cp"))
    assert text.count("\n") <= 200 and len(parse(text).stages) <= 14 and "runtime" not in text
    vbuild("lint")


def test_the_buildkite_file_is_for_projects_that_use_buildkite(project, vbuild):
    def has_pipeline(*flags):
        (project / "versions.json").unlink()
        vbuild("init", *flags)
        return ".buildkite/pipeline.yml" in vbuild("render").err

    assert not has_pipeline() and has_pipeline("--ci=buildkite")
    (project / ".buildkite/pipeline.yml").unlink()
    assert has_pipeline()


def test_the_default_target_has_the_name_dockerfile_unless_that_is_the_users(project, vbuild):
    project.configure(default="cpu")
    vbuild("render")
    assert "ARG VBUILD_TARGET=cpu-cp312-x86_64" in (project / "docker/Dockerfile").read_text()
    assert "ARG CUDA_VERSION=12.9.1" in (project / "docker/Dockerfile.cuda").read_text()
    project.configure(cuda={}).write({"docker/Dockerfile": "FROM mine\n"})
    vbuild("render")
    assert (project / "docker/Dockerfile").read_text() == "FROM mine\n"
    assert "docker/Dockerfile.cpu" in (project / "docker/docker-bake.json").read_text()


def test_a_target_never_inherits_the_default_targets_arguments(project, vbuild):
    own = {"torch": "2.9.1", "index_url": "https://a.example", "build_args": {"ONLY": "x"}}
    project.configure(cuda={"12.9": {}, "13.0": own})
    vbuild("render")
    defaults = {
        d.name
        for i in parse((project / "docker/Dockerfile").read_text()).preamble
        for d in i.declarations
    }
    passed = set(re.findall(r"--build-arg=(\w+)=", vbuild("build", "--dry-run", "--cuda=12.9").out))
    assert {"TORCH_VERSION", "VBUILD_INDEX_URL"} < defaults - {"VBUILD_PROGRAMS"} <= passed


FIND = "[tool.setuptools.packages.find]\n"


@pytest.mark.parametrize(
    ("requires", "more", "files", "folder"),
    [
        ([], "", {}, ".docker"),
        ([], "", {"setup.py": "setup(ext_modules=[])"}, ".docker"),
        ([], "", {"setup.py": "setup(packages=['mod'])"}, "docker"),
        ([], "", {"setup.cfg": "[options]\npackages = find:\n"}, "docker"),
        ([], "", {"src/mod/__init__.py": ""}, "docker"),
        ([], FIND, {}, "docker"),
        (["setuptools-scm"], FIND, {}, ".docker"),
        (["setuptools-scm"], f"{FIND}include = ['mod*']\n", {}, "docker"),
    ],
)
def test_init_keeps_rendered_files_from_setuptools(requires, more, files, folder, project, vbuild):
    for name in ("versions.json", "setup.py"):
        (project / name).unlink()
    project.pyproject(["setuptools", *requires], "setuptools.build_meta", more).write(files)
    vbuild("init")
    assert "warning" not in vbuild("render").err and (project / folder / "Dockerfile").exists()
    project.configure(render={"dir": "docker"})
    assert ('Set "render": {"dir": ".docker"}' in vbuild("render").err) == (folder == ".docker")


def test_every_plain_command_of_the_templates_has_words_for_its_failure(project, vbuild):
    more = {"system_packages": ["a"], "setup": {"run": "true"}}
    project.write({"lib/pyproject.toml": "[project]\nname = 'part'\n"})
    project.configure(torch="2.9.1", rust=True, image=more, **more, ci={"install": ADDRESS})
    project.configure(build_requires=["a @ git+ssh://a/a"], packages={"p": {"package_dir": "lib"}})
    vbuild("render")
    runs = [
        i
        for i in parse((project / "docker/Dockerfile").read_text()).instructions
        if i.keyword == "RUN"
    ]
    names = {Step("", run.arguments).name for run in runs if "vbuild-step" not in run.arguments}
    # Only the Dockerfile of `vbuild build` has these steps.
    assert names == STEP_WORDS.keys() - {"newest-releases", "hash-torch"}


@pytest.mark.parametrize(
    ("line", "paths"),
    [
        ("COPY a ./b/../c /to", ["a", "c"]),
        ('ADD --chmod=755 ["a b", "https://example.com/x", "/to"]', ["a b"]),
        ("COPY /tools/*.sh ../../up /to/", ["tools/*.sh", "up"]),
        ("COPY $WHERE /to", ["."]),
        ("COPY --from=base a /to", []),
        ("COPY <<END /to\ntext\nEND", []),
        ("RUN --mount=src=a,dst=/a --mount=type=cache,dst=/b --mount=from=x,dst=/c true", ["a"]),
        ("RUN --mount=target=/all true", ["."]),
    ],
)
def test_the_paths_that_a_template_reads_from_the_context(line, paths):
    assert list(context_paths(parse(f"FROM x\n{line}\n").stages[0])) == paths


def test_ssh_is_installed_only_for_a_project_that_fetches_with_it(project, vbuild):
    def installs_ssh():
        vbuild("render")
        return "openssh-clients" in (project / "docker/Dockerfile").read_text()

    assert not installs_ssh()
    project.configure(build_requires=["private @ git+ssh://git@example.com/private.git"])
    assert installs_ssh()


@pytest.mark.parametrize("more", [{}, {"torch": "2.9.1", "system_packages": ["a"]}])
def test_one_cuda_variant_gives_a_short_dockerfile_and_no_copy_of_vbuild(more, project, vbuild):
    project.configure(cpu=None, ci={"install": ADDRESS}, render={"pipeline": False}, **more)
    vbuild("render")
    written = {"Dockerfile", "Dockerfile.dockerignore", "docker-bake.json", "targets.json"}
    assert {path.name for path in files(project)} == written
    text = (project / "docker/Dockerfile").read_text()
    assert text.count("\n") <= 200 and len(parse(text).stages) <= 14
    assert f"ARG VBUILD_INSTALL={ADDRESS}\n" in text
    assert not re.search("rust|cargo|runtime|ssh-clients", text, re.IGNORECASE)
    assert ("dnf install" in text) == ("TORCH_VERSION" in text) == bool(more)


def test_the_runtime_stages_are_only_for_a_manifest_with_an_image(project, vbuild):
    def rendered():
        vbuild("render")
        groups = json.loads((project / "docker/docker-bake.json").read_text())["group"]
        return " AS runtime\n" in (project / "docker/Dockerfile").read_text(), "images" in groups

    assert rendered() == (False, False)
    assert "--target=runtime" in vbuild("build", "--image", "--dry-run").out
    project.configure(image={})
    assert rendered() == (True, True)


@pytest.mark.parametrize(
    "install",
    [
        None,
        "/elsewhere/vbuild",
        "dist/vbuild-1-py3-none-any.whl",
        "git+ssh://git@example.com/vbuild",
        "git+https://me:hunter22@example.com/vbuild",
        "https://example.com/vbuild.zip?token=hunter22",
    ],
)
def test_the_programs_are_an_archive_only_if_no_builder_can_fetch_them(install, project, vbuild):
    archive = project / "docker/vbuild-programs.tar.gz"
    project.configure(ci={"install": install}).write({"dist/vbuild-1-py3-none-any.whl": ""})
    assert ('cannot fetch "ci.install"' in vbuild("render").err) == bool(install)
    assert "hunter22" not in (project / "docker/Dockerfile").read_text()
    archive.write_bytes(gzip.compress(gzip.decompress(archive.read_bytes()), 1))
    vbuild("render", "--check")
    archive.write_bytes(b"damaged")
    assert "-a damaged archive" in vbuild("render", "--check", code=1).out
    project.configure(ci={"install": ADDRESS})
    assert "removed docker/vbuild-programs.tar.gz" in vbuild("render").err
