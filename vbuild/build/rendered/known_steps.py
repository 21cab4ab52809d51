"""Describe the templates' RUN commands: what each does, and what to do if it fails."""

from vbuild.engine.events import Step
from vbuild.engine.solve import StepWords

_NETWORK = (
    "If the network is the cause, see --network, --ca-bundle, --index-url and the proxy variables."
)
_REQUIREMENTS = f'Each must accept the variant\'s "torch", if it has one. {_NETWORK}'
# Each RUN is recognised by a substring that only its command has. BuildKit expands build arguments
# in a step's name, so no substring may contain one.
_STEPS = {
    "--target /opt/vbuild ": StepWords("install uv and patchelf", _NETWORK),
    "--target /vbuild/programs/lib": StepWords("install auditwheel and its libraries", _NETWORK),
    "/rendered/vbuild.programs": StepWords("unpack vbuild's programs", None),
    "/tmp/ccache.tar": StepWords(
        "install ccache", "On a closed network, set VBUILD_CCACHE_URL to a mirror."
    ),
    "/settings/system-packages.txt": StepWords(
        "install the system packages with dnf", f'Check the names in "system_packages". {_NETWORK}'
    ),
    "/tmp/rustup-init": StepWords(
        "install Rust",
        'Check "tools.rust" or rust-toolchain.toml. On a closed network, set VBUILD_RUST_URL '
        "to a mirror.",
    ),
    "/opt/venv/bin/pip3": StepWords(
        "make /opt/venv", 'Change "python", or name another image in "builder_image".'
    ),
    ">/opt/vbuild/torch.txt": StepWords(
        "install torch", f'Check "torch" and "torch_index_url". {_NETWORK}'
    ),
    "/settings/setup.sh": StepWords(
        'run the manifest\'s "setup"', 'It sees only the files that "setup.files" names.'
    ),
    "/settings/build-requirements.txt": StepWords("install the build requirements", _REQUIREMENTS),
    "/settings/test-requirements.txt": StepWords(
        "install what the wheel and its test require",
        f'A package of this repository goes under "packages" in the manifest. {_REQUIREMENTS}',
    ),
    "/wheels/wheels.txt": StepWords("install the project's other packages", None),
    "/vbuild/out/bin/pip": StepWords('copy pip for the image\'s "setup"', None),
    "/settings/image-setup.sh": StepWords(
        'run the image\'s "setup"',
        'It runs before the package and "copy" are in the image, and sees the files that its '
        '"setup.files" names.',
    ),
    "UV_PYTHON_INSTALL_MIRROR": StepWords(
        "install Python in the runtime image",
        "On a closed network, set VBUILD_PYTHON_URL to a mirror.",
    ),
    "/settings/image-packages.txt": StepWords(
        "install the image's system packages",
        f'Check the names in "image.system_packages". {_NETWORK}',
    ),
    ">/urls.sh": StepWords("pass the URLs to the image's steps", None),
    "app:x:10001": StepWords("add the image's user", None),
    "-r /opt/vbuild/torch.txt": StepWords("install torch in the runtime image", _NETWORK),
    "/settings/image-requirements.txt": StepWords("build what the image requires", _NETWORK),
    "/requirements/built.txt": StepWords("install what the image requires", _REQUIREMENTS),
    "ln -sf $bundle": StepWords("give the image CA certificates", None),
    "openssh-clients": StepWords("install ssh", _NETWORK),
    "/opt/vbuild/lib install-governor": StepWords("install the thread governor", None),
    "/opt/vbuild/lib install-package": StepWords("install the package in the image", None),
    "/opt/vbuild/lib check-image": StepWords("check the image", None),
}


def words_for(step: Step) -> StepWords | None:
    """Describe a step of the templates.

    Return None for a `vbuild-step`, which reports for itself, and for a RUN that the project added.
    """
    return next((words for piece, words in _STEPS.items() if piece in step.instruction), None)
