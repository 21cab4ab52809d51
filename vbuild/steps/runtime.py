"""The runtime image. These steps run on its own Python, with only the standard library."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import loading, requirements
from .common import HOME, PYTHON, VENV, StepError, json_setting, only_wheel, run, setting
from .network import CA_BUNDLE, NETWORK_HINT, online, uv_install
from .tools import dnf_install

USER = 10001
_HOME_FOLDER = Path("/home/app")
_ENTRYPOINT = Path("/usr/local/bin/vbuild-governor")
_KEY = "image.system_packages"


def prepare() -> None:
    if packages := json_setting("VBUILD_IMAGE_PACKAGES", []):
        _install_packages(packages)
    for file, line in (
        ("passwd", f":{USER}:{USER}::{_HOME_FOLDER}:/bin/sh"),
        ("group", f":{USER}:"),
    ):
        with Path("/etc", file).open("a") as entries:
            entries.write(f"app:x{line}\n")
    # Open to all, so that libraries find a place for their caches under any --user.
    _HOME_FOLDER.mkdir(parents=True, exist_ok=True)
    _HOME_FOLDER.chmod(0o1777)
    _install_governor()


def _install_packages(packages: list[str]) -> None:
    if not shutil.which("apt-get"):
        dnf_install(packages, _KEY)
        run(["dnf", "clean", "all"], "dnf could not clean up")
        return
    apt = ["apt-get", "--quiet", "--yes"]
    if CA_BUNDLE.is_file():
        # Only root can read a secret.
        apt += ["-o", f"Acquire::https::CaInfo={CA_BUNDLE}", "-o", "APT::Sandbox::User=root"]
    failure = f'apt could not install {" ".join(packages)}\nCheck "{_KEY}". {NETWORK_HINT}'
    env = {**online(), "DEBIAN_FRONTEND": "noninteractive"}
    for command in (["update"], ["install", "--no-install-recommends", *packages], ["clean"]):
        run([*apt, *command], failure, env=env)
    shutil.rmtree("/var/lib/apt/lists")


def _install_governor() -> None:
    (site,) = VENV.glob("lib/*/site-packages")
    package = site / "vbuild_governor"
    package.mkdir()
    shutil.copyfile(Path(__file__).with_name("governor.py"), package / "__init__.py")
    shutil.copyfile(Path(__file__).with_name("limits.py"), package / "limits.py")
    _ENTRYPOINT.parent.mkdir(parents=True, exist_ok=True)
    # Without `site`, which would run the .pth files of every package at each start.
    _ENTRYPOINT.write_text(
        f"#!{PYTHON} -IS\nimport sys\nsys.path.append({str(site)!r})\n"
        "from vbuild_governor import main\nmain()\n"
    )
    _ENTRYPOINT.chmod(0o755)
    # No user of the image can write bytecode, so this start writes what every start needs.
    run([_ENTRYPOINT, "true"], "the governor does not start")


def install_torch() -> None:
    """Exactly the build's."""
    if requirements.TORCH_OVERRIDE.exists():
        wanted, index = (
            requirements.TORCH_OVERRIDE.read_text().strip(),
            setting("VBUILD_TORCH_INDEX_URL"),
        )
        uv_install(f"{wanted} from {index}", [wanted], "--index", index)


def install_requirements() -> None:
    wanted = requirements.WHEEL_REQUIREMENTS.read_text().splitlines()
    requirements.install(
        "what the image requires", wanted + json_setting("VBUILD_IMAGE_REQUIRES", [])
    )


def install_package() -> None:
    wheel = only_wheel(Path("/wheel"))
    uv_install(wheel.name, [wheel.as_uri()], "--no-deps", "--no-cache", "--reinstall")
    site, files = loading.installed_files(wheel.name)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o777)
        env = loading.with_stub_driver(Path(scratch, "driver"), HOME / "stubs")
        env.update(HOME=scratch, TMPDIR=scratch)
        _check_libraries(site, files, env)
        loading.check_loading(site, files, json_setting("VBUILD_TEST_IMPORT", None), env, USER)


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
