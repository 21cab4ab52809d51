import json
import random

import pytest

from tests.support.fuzz import mangle_manifest
from vbuild.core.errors import InputError
from vbuild.core.manifest import from_source
from vbuild.core.manifest.source import parse_source
from vbuild.core.plan import all_targets

CLEAN = {
    "format": 1,
    "python": ["3.10"],
    "cpu_archs": ["x86_64", "aarch64"],
    "system_packages": ["numactl-devel"],
    "cuda": {"12.9": {"gpu_archs": ["8.0", "9.0+PTX"]}},
}
TEXT = json.dumps(CLEAN, indent=2)


def gpus(value):
    return json.dumps({**CLEAN, "cuda": {"12.9": {"gpu_archs": value}}}).encode()


SAME = {
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": TEXT.encode("utf-16-le"),
    "tabs": json.dumps(CLEAN, indent="\t").encode(),
    "one value": json.dumps(
        {**CLEAN, "python": "3.10", "system_packages": "numactl-devel"}
    ).encode(),
    "sm_90": gpus(["sm_80", "sm_90+PTX"]),
    "90": gpus([80, "90+ptx"]),
    "one string": gpus("8.0;9.0+PTX"),
    "spaces": gpus("8.0 9.0+PTX"),
    "amd64": json.dumps({**CLEAN, "cpu_archs": ["amd64", "arm64"]}).encode(),
    "a number": TEXT.replace('"3.10"', "3.10").encode(),
}


@pytest.mark.parametrize("form", SAME)
def test_files_as_people_save_them_give_the_clean_result(form, project, vbuild):
    project.write({"versions.json": TEXT})
    clean = vbuild("build", "--dry-run").out
    assert "PYTHON_VERSION=3.10" in clean and "linux/arm64" in clean and "8.0 9.0+PTX" in clean
    (project / "versions.json").write_bytes(SAME[form])
    assert vbuild("build", "--dry-run").out == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n// why\n"format": 1}', ":2: JSON has no comments"),
        ('{"format": 1,\n"cpu": {},\n}', ":2: JSON allows no trailing comma"),
        ('{"format": 1,\n"cpu": {},\n"cpu": {}}', ':3: "cpu" is given twice, here and on line 2'),
        ("", ":1: the file is empty"),
        ("[]", ":1: the manifest must be a JSON object"),
        ('{"format": 2}', "format: this vbuild reads format 1 only"),
        ('{"format": 1, "cpu": {}}', "no Python is named"),
        ('{"format": 1, "python": 3.12}', "names no variant"),
        ("[" * 100_000, "nested deeper than the limit of 32"),
        (" " * 2**21, "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_manifest_names_its_line(text, message, project, vbuild):
    project.write({"versions.json": text})
    error = vbuild("list", code=2).err
    assert error.startswith("error: versions.json") and message in error


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pyhton": ["3.12"]}, 'Did you mean "python"?'),
        ({"max_size_mb": 5}, 'It belongs inside "wheel"'),
        ({"python": ["3.1"]}, 'Did you mean "3.10"?'),
        ({"cuda": {"13.0": {"gpu_archs": ["7.0"]}}}, "gpu_archs: nvcc 13.0 cannot compile for 7.0"),
        ({"builder_image": "pytorch/manylinux2_28-builder:cuda12.8"}, "holds CUDA 12.8, but the"),
        ({"cuda": {"14.0": {}}}, "the catalog has no builder for CUDA 14.0"),
        ({"cuda": {"12.9": {}, "12.9.1": {}}}, "is the same CUDA release"),
        ({"default": "11.8"}, 'default: "11.8" is not a variant'),
        ({"wheel": {"label": False}}, "would write the same file"),
        ({"exclude": ["*"]}, "exclude: leaves no target"),
        ({"index_url": "https://me:secret@example.com"}, "holds credentials"),
        ({"ci": {"install": "vbuild==1"}}, "PyPI's vbuild is another program"),
        ({"stage": "build"}, "is for a Dockerfile of your own"),
        ({"context": "nowhere"}, "there is no folder nowhere"),
        ({"profiles": {"pr": {"tragets": []}}}, 'Did you mean "targets"?'),
        (
            {"python": [f"3.{n}" for n in range(9, 99)], "torch": [f"2.{n}" for n in range(20)]},
            "3600 targets are over the limit of 2000",
        ),
    ],
)
def test_a_contradictory_manifest_names_its_key(settings, message, project, vbuild):
    project.configure(**settings)
    error = vbuild("build", "--dry-run", code=2).err
    assert "error: versions.json:1" in error and message in error and "secret@" not in error


def test_a_path_that_no_filesystem_can_hold(project, vbuild):
    project.configure(setup={"run": "true", "files": ["a" * 300]})
    assert "is too long for a path" in vbuild("render", code=2).err


def test_a_missing_manifest(tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir(tmp_path)
    assert "vbuild init" in vbuild("build", code=2).err
    assert "other.json: cannot be read" in vbuild("list", "--manifest=other.json", code=2).err


def test_a_manifest_is_found_above_and_in_docker(project, monkeypatch, vbuild):
    (project / "docker").mkdir()
    (project / "versions.json").rename(project / "docker/versions.json")
    monkeypatch.chdir(project / "csrc")
    vbuild("render")
    assert (project / "docker/Dockerfile").exists()


def test_mangled_manifests_are_refused_or_read_and_never_crash(tmp_path):
    outcomes = set()
    for seed in range(300):
        text = mangle_manifest(random.Random(seed))
        try:
            outcomes.add(bool(all_targets(from_source(parse_source(text, "m"), tmp_path / "m"))))
        except InputError as error:
            outcomes.add(False)
            assert error.where.startswith("m:"), text
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"exclude": ["cp312-*"]}, '"cp312-*" matches no target'),
        ({"exclude": ["*-cp313-*"], "profiles": {"p": {"python": "3.13"}}}, None),
        ({"exclude": ["cpu"]}, None),
        ({"gpu_archs": "8.0", "cuda": {"12.9": {"gpu_archs": "9.0"}}}, "gpu_archs: has no effect"),
        ({"gpu_archs": "8.0", "cuda": {"12.9": {"gpu_archs": {"aarch64": "9.0"}}}}, None),
        ({"builder_image": "a", "cuda": {}, "cpu": {"builder_image": "b"}}, "has no effect"),
        ({"builder_image": "a", "cpu": {"builder_image": "b"}}, None),
        ({"test": {"command": "pytest {project}/tests"}}, "only cibuildwheel replaces {project}"),
        ({"test": {"command": "pytest ${project}/tests"}}, None),
    ],
)
def test_a_setting_that_would_be_ignored_gets_a_warning(settings, warning, project, vbuild):
    project.configure(**settings)
    said = vbuild("list").err
    assert warning in said if warning else not said


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"test": {"requires": ["-r", "a.txt"]}}, 'test.requires: "-r" is not a requirement'),
        ({"build_requires": ["--no-deps"]}, '"--no-deps" is not a requirement'),
        ({"manylinux": "manylinux2014"}, '"2_17" for manylinux2014'),
    ],
)
def test_cibuildwheels_forms_are_refused_before_the_compile(settings, said, project, vbuild):
    project.configure(**settings)
    assert said in vbuild("build", "--dry-run", code=2).err
