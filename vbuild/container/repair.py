"""The repair step, which turns the backend's wheel into a portable one."""

import json
import os
import platform
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vbuild.container import distributions
from vbuild.container.handover import FINDINGS_FILE, Handover
from vbuild.container.paths import BIN, OUT, installed_packages, site_packages, toolkit_libraries
from vbuild.protocol.arguments import RunArguments
from vbuild.protocol.files import only_wheel
from vbuild.protocol.settings import RepairSettings
from vbuild.wheelcheck import archive
from vbuild.wheelcheck.findings import Finding
from vbuild.wheelcheck.repair import BuildFacts, repair_wheel
from vbuild.wheelcheck.results import Results

_BUILT, _RESULTS = Path("/built"), Path("/cache/repair")


def build_facts(library_path: str) -> BuildFacts:
    return BuildFacts(
        arch=platform.machine(),
        epoch=int(RunArguments.from_environment(os.environ).epoch or 0),
        tool_env={
            **os.environ,
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": library_path,
        },
        site_packages=site_packages(),
        torch=installed_packages().get("torch", "").partition("+")[0] or None,
        torch_libraries=lambda: {p.rpartition("/")[2] for p in distributions.files_of(["torch"])},
        toolkit_folders=[toolkit_libraries()],
    )


def repair() -> None:
    settings, handover = RepairSettings.load(), Handover.restore(_BUILT)
    if handover.called_compiler:
        # If the wheel is pure, an extension failed to build. Label it, so that it is not mistaken
        # for a wheel that suits every variant.
        settings = replace(settings, labels_pure_wheel=True)
    results = Results(_RESULTS)
    if RunArguments.from_environment(os.environ).nonce:
        results.drop_unused()
    facts = replace(build_facts(handover.library_path), results=results)
    OUT.mkdir(parents=True, exist_ok=True)
    findings = list(_native_code(handover))
    wheel = repair_wheel(only_wheel(_BUILT), OUT, settings, facts, findings.append)
    results.drop_unused()
    if handover.called_compiler and wheel.name.endswith("-any.whl"):
        message = "the build called a compiler, but the wheel is pure Python"
        hint = (
            "It probably skipped an optional extension that failed to compile: --progress plain "
            'shows why. To make this an error, name the module in "wheel.must_contain".'
        )
        findings.append(Finding("contents", message, hint, is_risk=True))
    (OUT / "requirements.txt").write_text(archive.requirements(wheel))
    (OUT / FINDINGS_FILE).write_text(json.dumps(findings))


def _native_code(handover: Handover) -> Iterator[Finding]:
    for flag, source in handover.native_flags.items():
        yield Finding(
            "native-cpu",
            f"{source} was compiled with {flag}, so it may crash on another processor than the "
            "builder's",
            "Name the oldest processor that you support, as in -march=x86-64-v2, or turn the "
            "project's option off.",
            is_risk=True,
        )
