"""What each named RUN of the templates does, and what to do if it fails."""

from typing import NamedTuple

from vbuild.core.engine.events import Step

_NETWORK = (
    "If the network is the cause, see --network, --ca-bundle, --index-url and the proxy variables."
)
_REQUIREMENTS = f'Each must accept the variant\'s "torch", if it has one. {_NETWORK}'
COMPILE = "build"


class StepWords(NamedTuple):
    action: str
    hint: str | None = None


# A `vbuild-step` is not listed, because it reports for itself.
STEP_WORDS = {
    "programs": StepWords("unpack vbuild's programs"),
    "libraries": StepWords("install auditwheel and its libraries", _NETWORK),
    "tools": StepWords("install uv and patchelf", _NETWORK),
    "ccache": StepWords(
        "install ccache", "On a closed network, set VBUILD_CCACHE_URL to a mirror."
    ),
    "system-packages": StepWords(
        "install the system packages with dnf", f'Check the names in "system_packages". {_NETWORK}'
    ),
    "rust": StepWords(
        "install Rust",
        'Check "tools.rust" or rust-toolchain.toml. On a closed network, set VBUILD_RUST_URL '
        "to a mirror.",
    ),
    "venv": StepWords(
        "make /opt/venv", 'Change "python", or name another image in "builder_image".'
    ),
    "newest-releases": StepWords("look for the newest releases of the requirements"),
    "torch": StepWords("install torch", f'Check "torch" and "torch_index_url". {_NETWORK}'),
    "hash-torch": StepWords("hash torch's headers and libraries"),
    "ssh": StepWords("install ssh", _NETWORK),
    "setup": StepWords(
        'run the manifest\'s "setup"', 'It sees only the files that "setup.files" names.'
    ),
    "build-requirements": StepWords("install the build requirements", _REQUIREMENTS),
    "loader": StepWords("add the CUDA toolkit to the loader's path"),
    "test-requirements": StepWords(
        "install what the wheel and its test require",
        'A package of this repository goes under "packages" in the manifest. One that has no wheel '
        f'may need headers, from "system_packages". {_REQUIREMENTS}',
    ),
    "other-packages": StepWords("install the project's other packages"),
    "image-builds": StepWords("build what the image requires", _NETWORK),
    "image-urls": StepWords("pass the URLs to the image's steps"),
    "image-pip": StepWords('copy pip for the image\'s "setup"'),
    "image-certificates": StepWords("give the image CA certificates"),
    "image-python": StepWords(
        "install Python in the runtime image",
        "On a closed network, set VBUILD_PYTHON_URL to a mirror.",
    ),
    "image-user": StepWords("add the image's user"),
    "image-torch": StepWords("install torch in the runtime image", _NETWORK),
    "image-system-packages": StepWords(
        "install the image's system packages",
        f'Check the names in "image.system_packages". {_NETWORK}',
    ),
    "image-requirements": StepWords("install what the image requires", _REQUIREMENTS),
    "governor": StepWords("install the thread governor"),
    "image-setup": StepWords(
        'run the image\'s "setup"',
        'It runs before the package and "copy" are in the image, and sees the files that its '
        '"setup.files" names.',
    ),
    "image-package": StepWords("install the package in the image"),
    "image-check": StepWords("check the image"),
}
_PHASES = {
    "select-settings": "unpack the settings",
    "select-packages": "unpack the settings",
    "check-toolchain": "check the toolchain",
    "prepare-compilers": "prepare the compilers",
    COMPILE: "copy the sources",
    "test": "check the wheel",
    "export-cache": "export the caches",
    "import-cache": "import the caches",
} | {name: words.action for name, words in STEP_WORDS.items()}


def phase_of(step: Step) -> str:
    """Name a step for `vbuild report`. The compile step goes on to name its own phases."""
    if not step.is_run:
        return "get a base image" if step.instruction.startswith("FROM") else "export the result"
    return _PHASES.get(step.name, f"run the stage {step.stage}")
