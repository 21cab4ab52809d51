"""The test step: check the repaired wheel, install it, load it, and run the project's test."""

import os
import shutil
import tempfile
from pathlib import Path

from vbuild.container import loading, sources
from vbuild.container.arguments import gpu_archs
from vbuild.container.paths import BIN, OUT, PYTHON, SOURCE, driver_stubs
from vbuild.container.process import run, run_shell
from vbuild.container.reporting import StepError
from vbuild.protocol.files import only_wheel, remove
from vbuild.protocol.settings import EXTRA_SOURCES, MOUNT, CheckSettings
from vbuild.wheelcheck import checks

_REPAIRED = Path("/repaired")


def test() -> None:
    settings, wheel = CheckSettings.load(), only_wheel(_REPAIRED)
    expected = checks.Expected.from_settings(settings, gpu_archs() if settings.cuda else ())
    if problems := checks.check_wheel(wheel, expected).problems:
        raise StepError(f"{wheel.name} failed its checks:\n{checks.explain(problems)}")
    options = [f"--python={PYTHON}", "--no-deps", "--no-cache", "--reinstall"]
    run(
        [BIN / "uv", "pip", "install", *options, wheel],
        f"[install] {wheel.name} does not install on Python {os.environ['PYTHON_VERSION']}",
    )
    site, files = loading.installed_files(wheel.name)
    with tempfile.TemporaryDirectory() as scratch:
        stubs = driver_stubs() if settings.cuda else None
        env = loading.with_stub_driver(Path(scratch, "driver"), stubs)
        loading.check_loading(site, files, settings.imports, env)
        if settings.command:
            tree = Path(scratch, "project")
            _copy_without_package(tree, tree / settings.package_dir, files)
            run_shell(settings.command, '[test] the manifest\'s "test.command" failed', env, tree)
    OUT.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(wheel, OUT / wheel.name)


def _copy_without_package(tree: Path, package: Path, installed: list[str]) -> None:
    """Copy the sources, except those that an import could find in place of the installed ones."""
    sources.sync(sources.Sources(SOURCE, sources.read_folder(MOUNT / EXTRA_SOURCES)), tree, {})
    for top in {Path(name).parts[0] for name in installed} - {"test", "tests"}:
        for folder in (tree, package, package / "src", package / "python"):
            # A folder of that name may only hold the package, as `mypkg/mypkg` does.
            if not package.is_relative_to(folder / top):
                remove(folder / top)
