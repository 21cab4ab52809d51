"""What `vbuild release` sends where, and what it refuses. GitHub and PyPI are stand-ins."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.support import github, pypi, warehouse

LINUX = "cp312-cp312-manylinux_2_28_x86_64"
ON_GITHUB = ("--release-tag=v1.0", "--github=us/project")


@pytest.fixture
def release(project, vbuild, tmp_path, monkeypatch):
    """A whole release in `dist`, whose CUDA wheel is meant for PyPI."""
    project.configure(cuda={"12.9": {"wheel": {"label": False}}})
    store = tmp_path / "store"
    for name, value in {**github.make_repository(store), "GH_TOKEN": "token"}.items():
        monkeypatch.setenv(name, value)

    def write(version="1.0", files=(), name=project.name, folder="dist", tag=LINUX, **how):
        return pypi.write_wheel(project / folder, name, version, dict(files), tag=tag, **how)

    def places(*flags):
        files = vbuild("release", "dist", "--json", *flags).json["files"]
        return {f["file"].replace(project.name, "mod"): (f["github"], f["pypi"]) for f in files}

    def refused(*flags):
        error = vbuild("release", "dist", "--out-dir=upload", *flags, code=1).err
        assert not (project / "upload").exists()
        return error

    write("1.0+cpu")
    with warehouse.serve() as index:
        monkeypatch.setenv("VBUILD_PYPI_URL", index.url)
        yield SimpleNamespace(
            wheel=write(), write=write, places=places, refused=refused, pypi=index, store=store
        )


def for_pypi(release):
    return [name for name, (_, state) in release.places().items() if state]


def test_each_folder_gets_what_its_place_lacks(release, project, vbuild):
    assert "has passed" in vbuild("release", "dist", *ON_GITHUB, "--out-dir=upload").err
    counts = {path.name: len(list(path.iterdir())) for path in (project / "upload").iterdir()}
    assert counts == {"index": 4, "github": 4, "pypi": 1}
    assert "holds files already" in vbuild("release", "dist", "--out-dir=upload", code=2).err
    release.pypi.upload(project / "upload/pypi" / release.wheel.name)
    assert release.places(*ON_GITHUB) == {
        f"mod-1.0-{LINUX}.whl": ("new", "published"),
        f"mod-1.0+cpu-{LINUX}.whl": ("new", None),
    }


def test_a_wheel_without_a_label_goes_to_pypi_only_if_the_manifest_says_so(release, project):
    """A Dockerfile of the project's own makes the ROCm wheel, and one of someone else's."""
    rocm = {"dockerfile": "Dockerfile", "stage": "a", "wheel_dir": "/a"}
    project.write({"Dockerfile": "FROM scratch AS a\n"})
    project.configure(variants={"rocm": {**rocm, "manylinux": "2_35"}})
    release.write(tag="cp312-cp312-manylinux_2_35_x86_64")
    release.write(name="triton")
    assert for_pypi(release) == [f"mod-1.0-{LINUX}.whl"]
    project.configure(variants={"rocm": {**rocm, "manylinux": "2_35", "wheel": {"label": False}}})
    assert "would compete for Python 3.12 on x86_64" in release.refused()
    project.configure(ci={"pypi": False})
    assert for_pypi(release) == []


def test_a_wheel_that_another_dockerfile_may_have_made_is_not_taken_for_the_cuda_one(
    release, project
):
    project.write({"Dockerfile": "FROM scratch\n"})
    project.configure(variants={"tpu": {"dockerfile": "Dockerfile", "wheel_dir": "/a"}})
    assert "may be the wheel of tpu-cp312-x86_64" in release.refused("--allow-missing")
    release.write(tag="py3-none-any")
    assert for_pypi(release) == [f"mod-1.0-{LINUX}.whl"]
    release.wheel.unlink()
    assert "has no wheel for cu129-cp312-x86_64" in release.refused()


def test_a_secondary_package_goes_to_pypi_only_by_its_own_setting(release, project):
    packages = {"a": {"package_dir": "a", "wheel": {"label": False}}, "b": {"package_dir": "b"}}
    for name in packages:
        project.write({f"{name}/pyproject.toml": f"[project]\nname = 'our-{name}'\n"})
        release.write("2", name=f"our_{name}", tag="py3-none-any")
    project.configure(packages=packages)
    assert sorted(for_pypi(release)) == [f"mod-1.0-{LINUX}.whl", "our_a-2-py3-none-any.whl"]


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ({"requires": ["a @ https://a.com/a.zip ; extra == 'b'"]}, "requires a by a direct URL"),
        ({"more": "Classifier: Private :: Do Not Upload\n"}, 'has the classifier "Private'),
        ({"more": f"Summary: {'a' * 513}\n"}, "summary has over 512"),
        ({"more": "Project-URL: Source, git@a.com:a\n"}, "not an http or https URL"),
        ({"more": "Project-URL: Home, http://[oops\n"}, "not an http or https URL"),
        ({"more": "Author-email: me\n"}, "not an email address"),
        ({"more": "Description-Content-Type: text/html\n"}, "its metadata is not valid"),
        ({"more": "\nA `broken link_\n"}, "not valid reStructuredText"),
        ({"files": {"large": "a" * 2**21}}, "it has 2.0 MiB, and the limit is 1."),
    ],
)
def test_what_pypi_would_refuse_fails_a_pull_request_too(how, said, release, project):
    project.configure(ci={"pypi_limit_mb": 1})
    release.write("1.0+cpu", **how)
    assert for_pypi(release)
    release.write(**how)
    assert said in release.refused(*ON_GITHUB) and said in release.refused("--preview")


def test_an_older_setuptools_license_file_passes(release):
    release.write(more="License-File: LICENSE\n")
    assert for_pypi(release)


def test_only_a_preview_takes_the_version_of_a_commit_between_releases(release, project, vbuild):
    for wheel in project.root.glob("dist/*"):
        wheel.unlink()
    for version in ("1.1.dev2+g1a2b3c4", "1.1.dev2+g1a2b3c4.cpu"):
        release.write(version)
    assert len(release.places("--preview")) == 2
    assert "has the local part +g1a2b3c4" in release.refused()
    for version in ("1.1.dev20270101+git1a2b3c4", "1.1.dev20270102+git1a2b3c4.cpu"):
        release.write(version, folder="nightly")
    assert "have passed" in vbuild("release", "nightly", "--preview").err


def test_a_release_is_whole_and_has_one_version(release):
    assert "asks for 2.0" in release.refused("--release-tag=v2.0")
    old = release.write("0.9+cpu")
    assert "there are wheels of" in release.refused()
    old.unlink()
    release.wheel.unlink()
    assert "has no wheel for cu129-cp312-x86_64" in release.refused()
    assert len(release.places("--allow-missing")) == 1


def test_a_name_that_pypi_has_with_other_bytes_fails(release):
    release.pypi.upload(release.write(files={"fix.py": ""}, folder="earlier"))
    assert "PyPI already has a different" in release.refused("--release-tag=v1.0-hotfix")


def test_a_late_wheel_must_fit_with_those_on_pypi(release):
    early = release.write(folder="earlier", tag="cp311-cp311-manylinux_2_28_x86_64")
    release.pypi.upload(early)
    assert for_pypi(release)
    release.pypi.times[early.name] -= timedelta(days=15)
    assert "over 14 days old" in release.refused()
    release.pypi.upload(release.write(folder="earlier", tag="cp39-abi3-manylinux_2_17_x86_64"))
    assert "would compete" in release.refused()


def test_a_pypi_that_does_not_answer_is_not_taken_for_an_empty_one(release):
    assert "could not read what PyPI has" in release.refused("--pypi-url=http://127.0.0.1:9")


@pytest.mark.parametrize("without_digests", [False, True])
def test_only_a_drafts_files_may_be_replaced(without_digests, release, project):
    github.make_repository(release.store, without_digests=without_digests)
    (draft := release.store / "drafts/v1.0").mkdir(parents=True)
    (draft / release.wheel.name).write_text("other bytes")
    assert release.places(*ON_GITHUB)[f"mod-1.0-{LINUX}.whl"] == ("new", "new")
    (public := release.store / "www/us/project/releases/download").mkdir(parents=True)
    draft.rename(public / "v1.0")
    assert "is published and immutable" in release.refused(*ON_GITHUB)
    for wheel in project.root.glob("dist/*"):
        (public / "v1.0" / wheel.name).write_text("other bytes")
    assert "the Release v1.0 already has a different" in release.refused(*ON_GITHUB)


def test_a_file_over_githubs_limit_fails(release, monkeypatch):
    monkeypatch.setattr("vbuild.commands.release.for_github._TOO_LARGE", 100)
    assert "GitHub takes only files under 2 GiB" in release.refused("--preview", ON_GITHUB[1])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"private": True}, "is private, so no installer could download"),
        ({"pages": None}, "does not serve the branch gh-pages"),
        ({"pages": {**github.FROM_BRANCH, "build_type": "workflow"}}, "Deploy from a branch"),
    ],
)
def test_a_repository_that_cannot_serve_the_index_fails(settings, said, release, project):
    github.make_repository(release.store, **settings)
    assert said in release.refused(*ON_GITHUB)
    project.configure(ci={"pages": False})
    assert release.places(*ON_GITHUB)
