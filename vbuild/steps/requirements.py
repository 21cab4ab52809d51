"""Python packages for the build and the test, all on one torch."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .common import HOME, LENT, VENV, StepError, json_setting, output, run_shell, setting
from .network import online, uv_install

# New whenever a layer under the build is, which tells a kept build folder to start again.
LAYER_ID = HOME / "layer-id"
WHEEL_REQUIREMENTS = Path("/wheel-requirements.txt")

# A runtime image has the lent files in vbuild's folder itself.
TORCH_OVERRIDE = (LENT if LENT.exists() else HOME) / "torch.txt"
# PyPI has these for one CUDA release only, so they come from torch's own index.
_COMPANION = re.compile(r"torch(vision|audio|codec)(?![\w.-])", re.IGNORECASE)


def installed() -> dict[str, str]:
    names = (path.stem for path in VENV.glob("lib/*/site-packages/*.dist-info"))
    return dict(name.lower().rpartition("-")[::2] for name in sorted(names))


def install(what: str, requirements: Iterable[str], *options: str | Path) -> None:
    """Install requirements. The variant's torch wins over any pin among them."""
    override = ["--override", str(TORCH_OVERRIDE)] if TORCH_OVERRIDE.exists() else []
    requirements = list(requirements)
    if override and (companions := list(filter(_COMPANION.match, requirements))):
        uv_install(
            what, companions, "--index", setting("VBUILD_TORCH_INDEX_URL"), *override, *options
        )
    uv_install(what, requirements, *override, *options)


def install_torch() -> None:
    version, index = setting("TORCH_VERSION"), setting("VBUILD_TORCH_INDEX_URL")
    if not version:
        return
    wanted = f"torch=={version}.*" if version.count(".") == 1 else f"torch=={version}"
    uv_install(f"{wanted} from {index}", [wanted], "--index", index)
    (version_file,) = VENV.glob("lib/*/site-packages/torch/version.py")
    check_torch_cuda(version_file.read_text(), setting("CUDA_VERSION"), index)
    TORCH_OVERRIDE.write_text(f"torch=={installed()['torch']}\n")


def check_torch_cuda(version_file: str, cuda: str, index: str) -> None:
    """Read torch's version.py as text: importing torch takes seconds."""
    found = re.search(r"^cuda\b.*=\s*['\"](\d+)\.(\d+)", version_file, re.MULTILINE)
    if cuda and (not found or found[1] != cuda.split(".")[0]):
        built_for = f"CUDA {found[1]}.{found[2]}" if found else "CPUs only"
        raise StepError(
            f"this torch was built for {built_for}, but nvcc is CUDA {cuda}\n"
            f'{index} has no matching build. Change "torch" or "torch_index_url".'
        )


def run_setup() -> None:
    if script := setting("VBUILD_SETUP"):
        failure = 'the manifest\'s "setup", which sees only what "setup.files" names, failed'
        run_shell(script, failure, online(), Path("/setup"))


def install_for_build() -> None:
    install("the build requirements", json_setting("VBUILD_BUILD_REQUIRES", []))
    # Second, so that a version which the project or one of its requirements asks for wins.
    there = installed()
    tools = setting("VBUILD_BUILD_TOOLS").split()
    install("build tools", [tool for tool in tools if tool.split("==")[0] not in there])
    LAYER_ID.write_text(os.urandom(8).hex())


def install_for_test() -> None:
    wanted = WHEEL_REQUIREMENTS.read_text().splitlines() + json_setting("VBUILD_TEST_REQUIRES", [])
    install("what the wheel and its test require", wanted)
    if setting("CUDA_VERSION"):
        # Last in the loader's order, so that the libraries which torch brings are found first.
        with Path("/etc/ld.so.conf").open("a") as paths:
            paths.write("\n/usr/local/cuda/lib64\n")
        output("/sbin/ldconfig")
