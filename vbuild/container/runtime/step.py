"""Install the thread governor and the package in a runtime image, and check that it loads."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import tempfile
from pathlib import Path

from vbuild.common import loading
from vbuild.common.protocol import limits
from vbuild.common.protocol.files import only_wheel
from vbuild.common.protocol.settings import ImageSettings
from vbuild.common.wheelcheck import ldd
from vbuild.container import installation
from vbuild.container.companions import check_companions
from vbuild.container.paths import BIN, HOME, OUT, PYTHON, site_packages
from vbuild.container.process import run
from vbuild.container.reporting import StepError

_ENTRYPOINT = Path("/usr/local/bin/vbuild-governor")
_TORCH_CORE = {
    "libtorch.so",
    "libtorch_cpu.so",
    "libtorch_cuda.so",
    "libtorch_python.so",
    "libc10.so",
}
_HINT = (
    'Add its package to "image.system_packages" or "image.requires", or name another '
    '"runtime_image". For a library of NVIDIA\'s, set "wheel": {"cuda_libs": "pypi"}.'
)


def install_governor() -> None:
    site = site_packages()
    package = site / "vbuild_governor"
    package.mkdir()
    # The image has no vbuild, so copy the one module that the governor needs into its package.
    source = Path(__file__).with_name("governor.py").read_text("utf-8")
    source = source.replace("from vbuild.common.protocol import limits", "from . import limits")
    (package / "__init__.py").write_text(source, "utf-8")
    shutil.copyfile(limits.__file__, package / "limits.py")
    hook = "import vbuild_governor; vbuild_governor.govern_python()\n"
    (site / "vbuild_governor.pth").write_text(hook, "utf-8")
    _ENTRYPOINT.parent.mkdir(parents=True, exist_ok=True)
    # -S skips `site`, which would run every package's .pth files at each start.
    _ENTRYPOINT.write_text(
        f"#!{PYTHON} -IS\nimport sys\nsys.path.append({str(site)!r})\n"
        "from vbuild_governor import main\nmain()\n"
    )
    _ENTRYPOINT.chmod(0o755)
    # The image's users cannot write bytecode, so run the governor once now to compile it.
    run([_ENTRYPOINT, "true"], "the governor does not start")


def install_package() -> None:
    wheel = only_wheel(Path("/wheel"))
    options = [f"--python={PYTHON}", "--no-deps", "--no-cache", "--reinstall", "--compile-bytecode"]
    run(
        [BIN / "uv", "pip", "install", "--no-config", *options, wheel],
        f"could not install {wheel.name}",
    )


def check_image() -> None:
    """Check that the package loads in the image.

    This runs in a separate stage, so nothing that an import writes stays in the image.
    """
    settings = ImageSettings.load()
    user = _user_id(settings.user.partition(":")[0])
    site, files = installation.installed_files(only_wheel(Path("/wheel")).name)
    for other in Path("/wheels").glob("*.whl"):
        files += installation.installed_files(other.name)[1]
    check_companions(site)
    OUT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o777)
        env = installation.with_stub_driver(Path(scratch, "driver"), HOME / "stubs")
        env.update(HOME=scratch, TMPDIR=scratch)
        on_torch = _check_libraries(site, files, env) or _requires_torch(site, files)
        for load in loading.loads_for(site, files, settings.imports):
            print(f"Loading {load.what}", flush=True)
            if why := loading.try_load(
                installation.PROBE, load, env, user=user, torch_first=on_torch
            ):
                message = f"[import] {load.what} does not load in the image:"
                raise StepError("\n".join([message, *why, _HINT]))
        if settings.entrypoint:
            _check_entrypoint(settings.entrypoint, env, user)


def _check_entrypoint(entrypoint: list[str], env: dict[str, str], user: int) -> None:
    print(f"Checking that {entrypoint[0]} can start", flush=True)
    command = [str(PYTHON), "-B", str(Path(__file__).with_name("entrypoint.py")), *entrypoint]
    if why := loading.try_command(command, env, user=user, folder=str(Path.cwd())):
        message = f"[entry-points] the image's entrypoint, {entrypoint[0]}, cannot start:"
        hint = (
            'Correct "image.entrypoint", or give the image what it lacks. If that is mounted when '
            'the container starts, add "entry-points" to "wheel.allow".'
        )
        raise StepError("\n".join([message, *why, hint]))


def _user_id(name: str) -> int:
    try:
        return int(name) if name.isdigit() else pwd.getpwnam(name).pw_uid
    except KeyError:
        raise StepError(
            f'[image] the image has no user "{name}"\n'
            'Add one in the image\'s "setup", as with useradd, or give "user" as a number.'
        ) from None


def _requires_torch(site: Path, files: list[str]) -> bool:
    names = (name for name in files if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
    text = "\n".join((site / name).read_text("utf-8", "replace") for name in names)
    return (
        bool(re.search(r"(?mi)^Requires-Dist: *torch(?![\w.-])(?!.*\bextra\b)", text))
        and (site / "torch").is_dir()
    )


def _check_libraries(site: Path, files: list[str], env: dict[str, str]) -> bool:
    """Check that every binary finds its libraries, and return whether any links to torch."""
    if not shutil.which("ldd"):
        return (site / "torch").is_dir()
    found = {name: ldd.resolve(site / name, env) for name in loading.binaries(site, files)}
    in_torch = {path.name for path in site.glob("torch/lib/lib*")}
    on_torch = any(in_torch.intersection(own) & _TORCH_CORE for own in found.values())
    # A library may rely on libraries that were loaded before it, but a command cannot.
    earlier = (
        in_torch
        | {Path(name).name for name in files}
        | {path.name for path in site.glob("nvidia/*/lib/lib*")}
    )
    for name, libraries in found.items():
        is_command = name.startswith("../../../bin/")
        lacking = (lib for lib, path in libraries.items() if not path)
        if missing := sorted(lib for lib in lacking if is_command or lib not in earlier):
            shown = os.path.normpath(site / name) if name.startswith("..") else name
            raise StepError(
                f"[image] {shown} needs {', '.join(missing)}, which the image lacks\n{_HINT}"
            )
    return on_torch
