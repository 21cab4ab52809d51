"""The docs against the code. A `build` is run dry, and what needs Docker stops at its absence."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support import generated_docs, pypi, vllm
from tests.support.fuzz import FULL
from tests.support.projects import REPOSITORY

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


def test_every_manifest_renders_and_meets_the_schema(project, vbuild):
    project.write({"docker/Dockerfile.own": "FROM scratch AS build\n", "tools/protoc.sh": ""})
    project.write({"docker/templates/base.j2": blocks("jinja")[0]})
    project.write({**KERNELS, "examples/a": "", "vllm.manifest.json": vllm.MANIFEST})
    for number, text in enumerate([*MANIFESTS, json.dumps(FULL)]):
        project.write({"versions.json": text, f"{number}.manifest.json": text})
        vbuild("render")
    schema = ["--schemafile", generated_docs.DOCS / "versions.schema.json"]
    files = [*project.root.glob("*.manifest.json"), REPOSITORY / "versions.json"]
    files += REPOSITORY.glob("examples/*/versions.json")
    subprocess.run([sys.executable, "-m", "check_jsonschema", *schema, *files], check=True)
    assert len(MANIFESTS) > 3


@pytest.mark.parametrize("line", COMMANDS)
def test_every_command_runs(line, project, vbuild, monkeypatch):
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
    project.write(
        {f"{folder}/mod-1.0-py3-none-any.whl": "" for folder in ("dist", "released")}
    ).commit()
    if words[0] == "build" and "--torch" in words:
        project.configure(torch=["2.9.1", "2.10.0"])
    if words[0] == "init":
        (project / "versions.json").unlink()
    if words[0] == "graph" or "--check" in words:
        vbuild("render")
    if words[0] == "index":
        (project / "dist/mod-1.0-py3-none-any.whl").unlink()
        for label in ("cu129", "cpu"):
            pypi.write_wheel(project / "dist", project.name, f"1.0+{label}", {})
    words = [word.replace("/opt/venv/bin/python", sys.executable) for word in words]
    if sys.executable in words:
        project.configure(python=[f"{sys.version_info[0]}.{sys.version_info[1]}"])
    # With no GPU to be seen, a test stops as the others do.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    needs_docker = words[0] in ("pin", "cache", "doctor", "shell", "test")
    if needs_docker:
        (project.root.parent / "git").symlink_to(shutil.which("git"))
        monkeypatch.setenv("PATH", str(project.root.parent))
    if words[0] == "audit":
        words = [word.replace("*", "mod-1.0-py3-none-any") for word in words]
        done = vbuild(*words, code=2)
        assert "not a valid zip" in done.out + done.err
    else:
        vbuild(*words, *(["--dry-run"] if words[0] == "build" else []), code=3 * needs_docker)
