"""An index of `vbuild index`, read by pip and by uv."""

import subprocess
import sys

import pytest

from tests.support import pypi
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
