"""Check the repaired wheel, install it, load it, and run the project's test."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from vbuild.container import loading
from vbuild.container.arguments import gpu_archs
from vbuild.container.handover import FINDINGS_FILE
from vbuild.container.paths import BIN, OUT, PYTHON, driver_stubs
from vbuild.container.process import run
from vbuild.container.reporting import StepError, reports_to_vbuild, warn
from vbuild.container.test.installed import InstalledWheel
from vbuild.container.test.project_tests import run_project_tests
from vbuild.protocol.files import only_wheel
from vbuild.protocol.settings import WARNINGS_FILE, CheckSettings
from vbuild.wheelcheck import checks
from vbuild.wheelcheck.contents import Contents
from vbuild.wheelcheck.device_code import names_of
from vbuild.wheelcheck.findings import Finding, Findings, explain

_REPAIRED = Path("/repaired")


def test() -> None:
    settings, wheel = CheckSettings.load(), only_wheel(_REPAIRED)
    expected = checks.Expected.from_settings(settings, gpu_archs() if settings.cuda else ())
    contents, findings = checks.check_wheel(wheel, expected, observed=True)
    for name in contents.binaries:
        code = names_of(contents.device_code.get(name, ()))
        print(f"{name}: {contents.sizes[name] / 2**20:.2f} MiB", *code)
    if (earlier := _REPAIRED / FINDINGS_FILE).exists():
        findings.add(Finding(*row) for row in json.loads(earlier.read_bytes()))
    if not findings.problems:
        _try_out(wheel, contents, settings, findings)
    warnings = findings.warning_texts()
    # `vbuild build` reads a passing wheel's warnings from the file, which a cached build has too.
    for text in warnings if findings.problems or not reports_to_vbuild() else ():
        warn(text)
    if findings.problems:
        raise StepError(f"{wheel.name} failed its checks:\n{explain(findings.problems)}")
    OUT.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(wheel, OUT / wheel.name)
    (OUT / WARNINGS_FILE).write_text(json.dumps(warnings))


def _try_out(wheel: Path, contents: Contents, settings: CheckSettings, findings: Findings) -> None:
    options = [f"--python={PYTHON}", "--no-deps", "--no-cache", "--reinstall"]
    run(
        [BIN / "uv", "pip", "install", *options, wheel],
        f"[install] {wheel.name} does not install on Python {os.environ['PYTHON_VERSION']}",
    )
    site, files = loading.installed_files(wheel.name)
    with tempfile.TemporaryDirectory() as scratch:
        stubs = driver_stubs() if settings.cuda else None
        env = loading.with_stub_driver(Path(scratch, "driver"), stubs)
        findings.add(InstalledWheel(contents, settings, files, env, Path(scratch)).check())
        if settings.command and not findings.problems:
            findings.add(run_project_tests(settings, site, files, env, Path(scratch, "project")))
