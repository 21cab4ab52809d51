"""Install the thread governor and the package in a runtime image, and check that it loads."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from vbuild.container import loading
from vbuild.container.paths import BIN, HOME, PYTHON, site_packages
from vbuild.container.process import run
from vbuild.container.reporting import StepError
from vbuild.protocol import limits
from vbuild.protocol.files import only_wheel
from vbuild.protocol.settings import ImageSettings

USER = 10001
_ENTRYPOINT = Path("/usr/local/bin/vbuild-governor")
_KEY = "image.system_packages"


def install_governor() -> None:
    site = site_packages()
    package = site / "vbuild_governor"
    package.mkdir()
    # The image has no vbuild, so the governor takes the one module that it needs with it.
    source = Path(__file__).with_name("governor.py").read_text("utf-8")
    source = source.replace("from vbuild.protocol import limits", "from . import limits")
    (package / "__init__.py").write_text(source, "utf-8")
    shutil.copyfile(limits.__file__, package / "limits.py")
    _ENTRYPOINT.parent.mkdir(parents=True, exist_ok=True)
    # Without `site`, which would run the .pth files of every package at each start.
    _ENTRYPOINT.write_text(
        f"#!{PYTHON} -IS\nimport sys\nsys.path.append({str(site)!r})\n"
        "from vbuild_governor import main\nmain()\n"
    )
    _ENTRYPOINT.chmod(0o755)
    # No user of the image can write bytecode, so this start writes what every start needs.
    run([_ENTRYPOINT, "true"], "the governor does not start")


def install_package() -> None:
    wheel = only_wheel(Path("/wheel"))
    options = [f"--python={PYTHON}", "--no-deps", "--no-cache", "--reinstall", "--compile-bytecode"]
    run(
        [BIN / "uv", "pip", "install", "--no-config", *options, wheel],
        f"could not install {wheel.name}",
    )
    site, files = loading.installed_files(wheel.name)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o777)
        env = loading.with_stub_driver(Path(scratch, "driver"), HOME / "stubs")
        env.update(HOME=scratch, TMPDIR=scratch)
        _check_libraries(site, files, env)
        loading.check_loading(site, files, ImageSettings.load().imports, env, USER)


def _check_libraries(site: Path, files: list[str], env: dict[str, str]) -> None:
    """Also for the modules that nothing imports here. torch loads its own and NVIDIA's."""
    if not shutil.which("ldd"):
        return
    loaded = [*site.glob("torch/lib"), *site.glob("nvidia/*/lib")]
    env = {**env, "LD_LIBRARY_PATH": os.pathsep.join([env["LD_LIBRARY_PATH"], *map(str, loaded)])}
    inside = {Path(name).name for name in files}
    for name in loading.libraries(site, files):
        listing = subprocess.run(["ldd", site / name], env=env, capture_output=True, text=True)
        if missing := sorted(set(re.findall(r"(\S+) => not found", listing.stdout)) - inside):
            raise StepError(
                f"[image] {name} needs {', '.join(missing)}, which the image lacks\n"
                f'Add its package to "{_KEY}" or "image.requires", or name another "runtime_image".'
            )
