"""An index of `vbuild index`, read by pip and by uv."""

import os
import re
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support import pypi
from tests.support.projects import REPOSITORY
from tests.support.running import vbuild

INSTALLERS = {
    "pip": ["pip", "install", "--isolated", "--no-cache-dir", "--disable-pip-version-check"],
    "uv": ["uv", "pip", "install", "--no-config", "--no-cache", f"--python={sys.executable}"],
}


@pytest.mark.parametrize("elsewhere", [False, True], ids=["beside", "base-url"])
@pytest.mark.parametrize("installer", INSTALLERS)
def test_each_variants_url_gives_that_variant(installer, elsewhere, tmp_path):
    (www := tmp_path / "www").mkdir()
    with pypi.serve(www) as host:
        for version in ("1.0", "2.0"):
            folder = pypi.write_release(www / "files" / version, version)
            flags = [f"--base-url=http://{host}/files/{version}"] if elsewhere else []
            vbuild(tmp_path, "index", folder, "--out-dir", www / "whl", *flags)
        assert bool(list(www.glob("whl/**/*.whl"))) != elsewhere
        for label, wanted, version in (("cu128.torch2.9", "mod", "2.0"), ("cpu", "mod<2", "1.0")):
            flags = [f"--index-url=http://{host}/whl/{label}/", f"--target={tmp_path / label}"]
            subprocess.run(
                [sys.executable, "-m", *INSTALLERS[installer], "-q", *flags, wanted], check=True
            )
            assert (tmp_path / label / "which.txt").read_text() == f"{version}+{label}"


MANUAL = (REPOSITORY / "docs/publishing.md").read_text().partition("## What your users run")[2]
WAYS = dict(
    zip(
        ("pip", "uv", "project"), re.findall(r"(?s)```(?:bash|toml)\n(.*?)```", MANUAL), strict=True
    )
)


@pytest.mark.parametrize("way", WAYS)
def test_the_manuals_commands_pass_over_higher_versions_on_pypi(way, tmp_path):
    www, needs = tmp_path / "www", ["torch==2.10.0", "helper"]
    pypi.write_wheel(tmp_path / "dist", "mypkg", "1.0+cu128", {}, needs)
    vbuild(tmp_path, "index", "dist", f"--out-dir={www}")
    pypi.write_wheel(www / "pytorch/torch", "torch", "2.10.0+cu128", {})
    for name, version in (("mypkg", "9"), ("torch", "9"), ("torch", "2.10.0"), ("helper", "1")):
        pypi.write_wheel(www / "pypi" / name, name, version, {})
    with pypi.serve(www) as host:
        text = WAYS[way].replace("https://YOUR-HOST", f"http://{host}")
        text = text.replace("https://download.pytorch.org/whl/cu128", f"http://{host}/pytorch")
        if way == "project":
            start = "[project]\nname = 'a'\nversion = '1'\ndependencies = ['mypkg', 'torch']\n"
            (tmp_path / "pyproject.toml").write_text(start + text)
            text = "uv sync"
        script = (
            f'uv() {{ "{find_uv_bin()}" "$@"; }}; uv venv --python "{sys.executable}"\n'
            f'pip() {{ "{sys.executable}" -m pip --python .venv "$@"; }}\n'
            f"{{\n{text}\n}} >&2; uv pip freeze"
        )
        env = dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"http://{host}/pypi")
        env |= {"PIP_CONFIG_FILE": os.devnull, "HOME": str(tmp_path)}
        said = subprocess.check_output(["/bin/sh", "-ec", script], cwd=tmp_path, env=env, text=True)
    assert said.split() == ["helper==1", "mypkg==1.0+cu128", "torch==2.10.0+cu128"]
