"""The docs against the code. A `build` is run dry, and tests/real runs what needs Docker."""

import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import click
import pytest

from tests.support import generated_docs, pypi, vllm
from tests.support.fuzz import FULL
from tests.support.projects import REPOSITORY
from vbuild import cli
from vbuild.common.wheelcheck import packing

PAGES = {
    path: path.read_text() for path in (REPOSITORY / "README.md", *generated_docs.DOCS.glob("*.md"))
}
KERNELS = {"third_party/kernels/pyproject.toml": "[project]\nname = 'kernels'\n"}


def blocks(language):
    return [
        b for text in PAGES.values() for b in re.findall(rf"```{language}\n(.*?)```", text, re.S)
    ]


def anchors(text):
    titles = re.findall(r"(?m)^#+ (.*)", text)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


MANIFESTS = [
    block
    for block in blocks("json")
    if '"format": 1' in block and '"targets": [{' not in block
    # test_vllm_guide.py has the project for this one.
    if block != vllm.MANIFEST
]
LINES = (line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines())
COMMANDS = sorted({re.split(r" +[#|>]", line)[0] for line in LINES if line.startswith("vbuild ")})


PINNED = (REPOSITORY / "constraints.txt").read_text().split()


@pytest.mark.skipif(
    not all(f"{name}=={version(name)}" in PINNED for name in ("click", "pydantic")),
    reason="other versions word the schema and the usage lines differently",
)
def test_the_generated_parts_are_current():
    stale = [path.name for path, text in generated_docs.files().items() if path.read_text() != text]
    assert not stale, "run `make docs`"


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path, text in PAGES.items():
        for link, part in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            assert (page := (path.parent / link).resolve() if link else path).exists(), (path, link)
            assert not part or part in anchors(PAGES[page]), (path.name, link, part)
        assert path.parent == REPOSITORY or f"(docs/{path.name})" in PAGES[REPOSITORY / "README.md"]


def test_every_manifest_renders_and_meets_the_schema(project, vbuild, any_source):
    project.write({"docker/Dockerfile.own": "FROM scratch AS build\n", "tools/protoc.sh": ""})
    project.write({"docker/templates/base.j2": blocks("jinja")[0]})
    project.write(
        {
            **KERNELS,
            "examples/a": "",
            "patches/deep-ep.diff": "",
            "vllm.manifest.json": vllm.MANIFEST,
        }
    )
    for number, text in enumerate([*MANIFESTS, json.dumps(FULL)]):
        project.write({"versions.json": text, f"{number}.manifest.json": text})
        vbuild("render")
    schema = ["--schemafile", generated_docs.DOCS / "versions.schema.json"]
    files = [*project.root.glob("*.manifest.json"), REPOSITORY / "versions.json"]
    files += REPOSITORY.glob("examples/*/versions.json")
    subprocess.run([sys.executable, "-m", "check_jsonschema", *schema, *files], check=True)
    assert len(MANIFESTS) > 3


WITH_DOCKER = ("pin", "cache", "doctor", "shell", "test", "install", "report")
NEED_DOCKER = [c for c in COMMANDS if c.split()[1] in WITH_DOCKER]


@pytest.mark.parametrize("line", NEED_DOCKER)
def test_every_command_that_needs_docker_has_the_flags_that_are_shown(line):
    command, words = cli.cli, shlex.split(line)[1:]
    while isinstance(command, click.Group):
        command = command.get_command(None, words.pop(0))
    assert command.make_context(command.name, words).args == []


@pytest.mark.parametrize("line", [line for line in COMMANDS if line not in NEED_DOCKER])
def test_every_other_command_runs(line, project, vbuild, any_source):
    words = shlex.split(line)[1:]
    project.configure(profiles={"nightly": {}}, image={"repository": "example.com/mod"})
    if "--variant" in words or "--package" in words or "--image-name" in words:
        packages = {"kernels": {"package_dir": "third_party/kernels"}}
        project.write(KERNELS).configure(
            variants={"avx512": {}}, packages=packages, images={"serve": {}}
        )
    project.write(
        {"docker/Dockerfile.own": "FROM scratch AS build\n", "token.txt": "", "ca.pem": ""}
    )
    project.commit()
    if words[0] == "build" and "--torch" in words:
        project.configure(torch=["2.9.1", "2.10.0"])
    if words[0] == "init":
        (project / "versions.json").unlink()
    if words[0] == "graph" or "--check" in words:
        vbuild("render")
    if words[0] in ("index", "release") or "--from-wheels" in words:
        pypi.write_release(project / "dist", "1.0", ("cu129", "cpu"), project.name)
    if words[0] == "audit":
        made = pypi.write_release(project / "made", "1.0", [""]) / "mod-1.0-py3-none-any.whl"
        for folder in (project / "dist", project / "released"):
            folder.mkdir()
            # This gives it a RECORD with hashes.
            packing.retag(made, "any", folder)
        words = [word.replace("*", made.stem) for word in words]
    vbuild(*words, *(["--dry-run"] if words[0] == "build" else []))
