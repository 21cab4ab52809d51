"""The repair step, which turns the backend's wheel into a portable one."""

import json
import os
import platform
from dataclasses import replace
from pathlib import Path

from vbuild.container import distributions
from vbuild.container.build_checks import check_build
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
        files_of=distributions.files_of,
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
    findings: list[Finding] = []
    wheel = repair_wheel(only_wheel(_BUILT), OUT, settings, facts, findings.append)
    results.drop_unused()
    findings += check_build(handover, wheel)
    (OUT / "requirements.txt").write_text(archive.requirements(wheel))
    (OUT / FINDINGS_FILE).write_text(json.dumps(findings))
