"""Secrets stay out of the context, and credentials out of images."""

import json
import os

import pytest

from vbuild.core.errors import InputError
from vbuild.core.jobs.access import Access, hide_urls
from vbuild.core.jobs.options import Options
from vbuild.core.jobs.own_dockerfile.build import OwnDockerfiles
from vbuild.core.jobs.projects import open_project
from vbuild.core.jobs.rendered.requests import Requests
from vbuild.core.jobs.run import Run
from vbuild.core.manifest import load_manifest
from vbuild.core.plan import all_targets

PRIVATE = {"conf/token.txt": "hunter-token", "conf/deploy.key": "hunter-key", ".netrc": "hunter-n"}
FLAGS = {
    "secret": ["id=token,src=conf/link", "id=netrc,src=.netrc"],
    "ssh": ["default=conf/deploy.key"],
}


def new_run(project, work, **options):
    work.mkdir(parents=True)
    manifest = load_manifest(project / "versions.json")
    targets = all_targets(manifest)[:1]
    return Run(manifest, open_project(manifest), targets, Options(**options), pytest.fail, work)


@pytest.fixture
def with_secrets(project):
    project.write({**PRIVATE, "conf/public.txt": "public-text"})
    (project / "conf/link").symlink_to("token.txt")
    return project


@pytest.mark.parametrize("in_git", [False, True])
def test_no_secret_key_or_netrc_is_sent_under_any_name(in_git, with_secrets, own_state):
    project = with_secrets.configure(setup={"run": "true", "files": ["conf"]})
    os.link(project / ".netrc", project / "mod/second-name")
    if in_git:
        project.commit().write({"conf/token.txt": "hunter-staged"}).git("add", "-A")
    run = new_run(project, own_state / "work", **FLAGS)
    Requests(run, run.targets).stage_sources()
    sent = b"".join(path.read_bytes() for path in own_state.rglob("*") if path.is_file())
    assert b"public-text" in sent and b"hunter" not in sent
    assert not {*run.context.files} & {*PRIVATE, "conf/link", "mod/second-name"}
    if in_git:
        blob = bytes.fromhex(project.git("rev-parse", ":conf/token.txt").strip())
        assert not any(blob in path.read_bytes() for path in own_state.rglob("*.idx"))


def test_a_secret_that_the_manifest_would_copy_is_an_error(with_secrets, own_state):
    project = with_secrets.configure(setup={"run": "true", "files": ["conf/token.txt"]})
    run = new_run(project, own_state / "work", **FLAGS)
    with pytest.raises(InputError, match="is given as a secret"):
        Requests(run, run.targets).stage_sources()


def test_an_own_dockerfile_ignores_the_secrets_and_what_it_ignored_before(with_secrets, tmp_path):
    project = with_secrets.write({"Dockerfile": "FROM scratch\n", ".dockerignore": "logs\n!conf"})
    run = new_run(project.configure(dockerfile="Dockerfile"), tmp_path / "work", **FLAGS)
    OwnDockerfiles(run, run.targets).stage()
    (ignored,) = tmp_path.glob("work/dockerfiles/*/image.dockerignore")
    lines = ignored.read_text().split()
    assert lines[:2] == ["logs", "!conf"] and {*lines[2:]} == {f"/{name}" for name in PRIVATE}


def test_a_url_is_in_the_cache_key_but_in_no_argument():
    def hidden(url):
        return hide_urls({"VBUILD_INDEX_URL": url, "OTHER": "1"})

    arguments, secrets = hidden("https://a:one@h.com/tok3n/simple")
    assert "tok3n" not in json.dumps(arguments) and arguments["OTHER"] == "1"
    assert secrets == {"vbuild-urls": "export VBUILD_INDEX_URL=https://a:one@h.com/tok3n/simple\n"}
    assert hidden("https://a:two@h.com/tok3n/simple")[0] == arguments
    assert hidden("https://a:one@h.com/other/simple")[0] != arguments


@pytest.mark.parametrize(
    ("second", "stated", "is_shared"),
    [
        ("https://a:one@h.com/b", {}, True),
        ("https://b:two@other.com/b", {}, True),
        ("https://a:one@h.com/b", {"VBUILD_INDEX_URL": "https://h.com/replaced"}, True),
        ("https://b:two@h.com:8443/b", {}, False),
        ("https://h.com:8443/public", {}, False),
    ],
)
def test_a_login_goes_into_the_netrc_only_if_its_whole_host_has_it(second, stated, is_shared):
    access = Access(Options(index_url="https://a:one@h.com/a", extra_index_url=[second]), [stated])
    assert ("machine h.com" in access.secrets.get("netrc", "")) == is_shared
    assert ("a:one@" in access.urls["VBUILD_INDEX_URL"]) != is_shared


def test_an_index_without_a_login_beside_one_with_a_login_is_refused(project, vbuild):
    project.configure(extra_index_urls=["https://h.com/public"])
    said = vbuild("build", "--dry-run", "--index-url=https://a:hunter22@h.com/a", code=2).err
    assert "one index on h.com has no login" in said and "hunter22" not in said


LOGIN, IN_PATH = "https://me:hunter22@h.com/simple", "https://h.com/hunter22hunter22/simple"


@pytest.mark.parametrize(
    ("settings", "flags", "place"),
    [
        ({"image": {"labels": {"docs": LOGIN}}}, [], "labels"),
        ({"image": {"env": {"UV_INDEX": IN_PATH}}}, [], "environment"),
        ({"build_args": {"A": ""}}, [f"--build-arg=A={LOGIN}", "--provenance=true"], "provenance"),
        ({"dockerfile": "Dockerfile"}, [f"--index-url={IN_PATH}"], "history"),
        ({"dockerfile": "Dockerfile", "stage": "other"}, [f"--index-url={IN_PATH}"], None),
        (
            {"image": {"env": {"UV_INDEX": "https://h.com/scientific-python-nightly/simple"}}},
            [],
            None,
        ),
        ({}, [f"--index-url={IN_PATH}", "--provenance=mode=max"], None),
    ],
)
def test_an_image_that_would_hold_a_credential_is_refused(settings, flags, place, project, vbuild):
    stages = "FROM a AS base\nARG VBUILD_INDEX_URL\nFROM a AS other\nFROM base\n"
    project.write({"Dockerfile": stages}).configure(**settings)
    done = vbuild("build", "--cpu", "--dry-run", "-tx", *flags, code=2 if place else 0)
    assert "hunter22" not in done.out + done.err
    assert not place or f"read in the image's {place}" in done.err
