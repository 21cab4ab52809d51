"""Check the repaired wheel, install it, load it, and run the project's test."""

import json
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

from vbuild.common.protocol.files import only_wheel
from vbuild.common.protocol.settings import FINDINGS_FILE, WARNINGS_FILE, CheckSettings
from vbuild.common.wheelcheck import checks
from vbuild.common.wheelcheck.contents import Contents
from vbuild.common.wheelcheck.device_code import names_of
from vbuild.common.wheelcheck.findings import Finding, Findings, Mode, explain
from vbuild.container import installation
from vbuild.container.arguments import gpu_archs
from vbuild.container.companions import check_companions
from vbuild.container.paths import BIN, OUT, PYTHON, driver_stubs, site_packages
from vbuild.container.reporting import StepError, reports_to_vbuild, warn
from vbuild.container.test.installed import InstalledWheel
from vbuild.container.test.project_tests import run_project_tests

_REPAIRED = Path("/repaired")
_LARGE = 2**20


def test() -> None:
    settings, wheel = CheckSettings.load(), only_wheel(_REPAIRED)
    expected = checks.Expected.from_settings(settings, gpu_archs() if settings.cuda else ())
    check_companions(site_packages())
    refusal = _install(wheel)
    unpacked = {} if refusal else _large_members(wheel)
    contents, findings = checks.check_wheel(wheel, expected, Mode.BEFORE_INSTALL, unpacked=unpacked)
    for name in contents.binaries:
        code = names_of(contents.device_code.get(name, ()))
        print(f"{name}: {contents.sizes[name] / 2**20:.2f} MiB", *code)
    if (earlier := _REPAIRED / FINDINGS_FILE).exists():
        findings.add(Finding(*row) for row in json.loads(earlier.read_bytes()))
    if refusal and not findings.problems:
        print(refusal, end="", flush=True)
        python = os.environ["PYTHON_VERSION"]
        raise StepError(f"[install] {wheel.name} does not install on Python {python}")
    if not findings.problems:
        _try_out(wheel, contents, settings, findings)
    warnings = findings.warning_texts()
    # If the wheel passes, `vbuild build` reads the warnings from the file, so cached builds show
    # them too.
    for text in warnings if findings.problems or not reports_to_vbuild() else ():
        warn(text)
    if findings.problems:
        raise StepError(f"{wheel.name} failed its checks:\n{explain(findings.problems)}")
    (OUT / "passed").mkdir(parents=True)
    (OUT / WARNINGS_FILE).write_text(json.dumps(warnings))
    # Otherwise BuildKit would wait until these copies are on the disk.
    for path in unpacked.values():
        path.unlink(missing_ok=True)


def _install(wheel: Path) -> str | None:
    """Install the wheel, and return uv's error output if that fails.

    The caller reports failed checks in preference to this, because their messages are clearer.
    """
    # uv unpacks into a temporary cache. Hard links from there avoid a copy of each file.
    options = [
        f"--python={PYTHON}",
        "--no-deps",
        "--no-cache",
        "--reinstall",
        "--link-mode=hardlink",
    ]
    command = [str(BIN / "uv"), "pip", "install", *options, str(wheel)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done.stderr or "uv failed\n" if done.returncode else None


def _large_members(wheel: Path) -> dict[str, Path]:
    """Return the installed path of each large member, so the checks need not decompress it again.

    RECORD is verified against these copies.
    """
    site = site_packages()
    with zipfile.ZipFile(wheel) as archive:
        names = [member.filename for member in archive.infolist() if member.file_size > _LARGE]
    # An installer moves or changes what is in these two folders.
    plain = (name for name in names if not name.split("/")[0].endswith((".data", ".dist-info")))
    return {name: site / name for name in plain if (site / name).is_file()}


def _try_out(wheel: Path, contents: Contents, settings: CheckSettings, findings: Findings) -> None:
    _, files = installation.installed_files(wheel.name)
    with tempfile.TemporaryDirectory() as scratch:
        stubs = driver_stubs() if settings.cuda else None
        env = installation.with_stub_driver(Path(scratch, "driver"), stubs)
        findings.add(InstalledWheel(contents, settings, files, env, Path(scratch)).check())
        if settings.command and not findings.problems:
            findings.add(run_project_tests(settings, wheel.name, env, Path(scratch, "project")))
