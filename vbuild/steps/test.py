"""The gate: check the repaired wheel, install it, load it, and run the project's test on it."""

import shutil
import tempfile
from pathlib import Path

from . import gate, loading, sources
from .common import (
    BIN,
    LENT,
    OUT,
    PYTHON,
    SOURCE,
    StepError,
    json_setting,
    only_wheel,
    remove,
    run,
    run_shell,
    setting,
)
from .environment import gpu_archs

REPAIRED = Path("/repaired")


def test() -> None:
    wheel = only_wheel(REPAIRED)
    _audit(wheel)
    run(
        [
            BIN / "uv",
            "pip",
            "install",
            "--python",
            PYTHON,
            "--no-deps",
            "--no-cache",
            "--reinstall",
            wheel,
        ],
        f"[install] {wheel.name} does not install on Python {setting('PYTHON_VERSION')}",
    )
    site, files = loading.installed_files(wheel.name)
    with tempfile.TemporaryDirectory() as scratch:
        env = loading.with_stub_driver(Path(scratch, "driver"), LENT / "stubs")
        loading.check_loading(site, files, json_setting("VBUILD_TEST_IMPORT", None), env)
        if command := setting("VBUILD_TEST_COMMAND"):
            tree = Path(scratch, "project")
            _copy_without_package(tree, files)
            run_shell(command, '[test] the manifest\'s "test.command" failed', env, tree)
    OUT.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(wheel, OUT / wheel.name)


def _audit(wheel: Path) -> None:
    checks = json_setting("VBUILD_CHECKS", {})
    expected = gate.Expected(
        manylinux=setting("VBUILD_MANYLINUX"),
        cuda=setting("CUDA_VERSION"),
        gpu_archs=gpu_archs(),
        torch=bool(setting("TORCH_VERSION")),
        external_libs=json_setting("VBUILD_EXTERNAL_LIBS", []),
        **checks,
    )
    if problems := gate.audit(wheel, expected).problems:
        raise StepError(f"{wheel.name} failed its checks:\n{gate.explain(problems)}")


def _copy_without_package(tree: Path, installed: list[str]) -> None:
    """Copy the sources, less those that an import could find in place of the installed ones."""
    sources.sync(SOURCE, tree, {})
    package = tree / setting("VBUILD_PACKAGE_DIR")
    for top in {Path(name).parts[0] for name in installed} - {"test", "tests"}:
        for folder in (tree, package, package / "src", package / "python"):
            # A folder of that name may only hold the package, as `mypkg/mypkg` does.
            if not package.is_relative_to(folder / top):
                remove(folder / top)
