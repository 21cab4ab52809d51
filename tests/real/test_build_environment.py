"""What a build gets from the manifest, the flags and the host: variables, tools and indexes."""

import hashlib
import os
import re
import zipfile
from pathlib import Path

import pytest

from tests.support import projects, pypi
from tests.support.running import build, member

pytestmark = pytest.mark.slow
SHOWN = ("FORCE_CUDA", "CUDA_HOME", "CUDA_VERSION", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
MAYBE_CUDA = "if(DEFINED ENV{CUDAARCHS})\n  enable_language(CUDA)\nendif()"


def test_only_cuda_targets_get_the_cuda_variables_and_the_log_lists_the_device_code(tmp_path):
    manifest = {**projects.CPU, "cuda": {"12.9": {"gpu_archs": ["8.0", "9.0"]}}}
    project = projects.cuda(tmp_path, manifest)
    project.replace("CMakeLists.txt", "LANGUAGES C CUDA)", f"LANGUAGES C)\n{MAYBE_CUDA}")
    values = "|".join(f"${{{name}-unset}}" for name in SHOWN)
    done = build(project.configure(before_build=f'echo "{values}" >mod/seen.txt'), "--all")
    cuda, cpu = (member(target["wheel"], "seen.txt") for target in done.targets)
    assert cuda == "1|/usr/local/cuda|12.9.1|8.0 9.0|80-real;90-real\n"
    assert cpu == "unset|unset|unset|unset|unset\n"
    assert re.search(r"mod/_core\S+: \d\.\d\d MiB sm_80 sm_90", done.err)


def test_the_members_time_and_a_release_tag_against_a_fixed_version(tmp_path):
    def times(**env):
        with zipfile.ZipFile(build(project, env=env).wheel) as wheel:
            return {entry.date_time[:3] for entry in wheel.infolist()}

    project = projects.setuptools(tmp_path)
    assert "asks for 2.0" in build(project, "--release-tag=v2.0", code=1).err
    assert not (project / "dist").exists()
    assert times() == {(1980, 1, 1)} and times(SOURCE_DATE_EPOCH="1700000000") == {(2023, 11, 14)}


def test_an_extra_index_comes_first_and_the_projects_own_tool_wins(tmp_path):
    (index := tmp_path / "index").mkdir()
    pypi.write_wheel(index, "six", "0.1", {"six.py": ""})
    project = projects.setuptools(tmp_path / "project")
    listing = "uv pip freeze -q >mod/seen.py"
    with pypi.serve(index) as host:
        project.configure(build_requires=["six", "ninja==1.11.1.4"], before_build=listing)
        seen = member(build(project, f"--extra-index-url=http://{host}").wheel, "seen.py")
        assert {"six==0.1", "ninja==1.11.1.4"} < {*seen.split()}
        # This index lacks auditwheel, which is the first thing that a build installs.
        error = build(project, f"--index-url=http://{host}", code=1).target["error"]
    assert "No matching distribution found for auditwheel" in error


def test_known_hosts_and_a_ca_bundle_reach_the_builds_tools(tmp_path):
    usual = Path(os.environ.get("VBUILD_CA_BUNDLE", "/etc/ssl/certs/ca-certificates.crt"))
    (bundle := tmp_path / "ca.pem").write_bytes(usual.read_bytes() + b"\n# ours\n")
    (tmp_path / "hosts").write_text("example.com ssh-ed25519 AAAA\n")
    script = """{
        echo "$GIT_SSH_COMMAND"
        tail -qn1 "$SSL_CERT_FILE" "$PIP_CERT" "$GIT_SSL_CAINFO" "$CARGO_HTTP_CAINFO"
    } >mod/seen.py"""
    project = projects.setuptools(tmp_path / "project").configure(before_build=script)
    done = build(project, f"--ca-bundle={bundle}", f"--secret=id=known_hosts,src={tmp_path}/hosts")
    ssh, *ends = member(done.wheel, "seen.py").splitlines()
    assert ssh == "ssh -o UserKnownHostsFile=/run/secrets/known_hosts" and ends == ["# ours"] * 4


def test_a_download_with_another_checksum_is_refused(tmp_path):
    (tmp_path / "ccache.tar.gz").write_text("not ccache")
    project = projects.setuptools(tmp_path / "project")
    with pypi.serve(tmp_path) as host:
        said = build(project, f"--ccache-url=http://{host}/ccache.tar.gz", code=1).err
    assert f"The download has the SHA-256 {hashlib.sha256(b'not ccache').hexdigest()}, not" in said
