"""A target: one package of one variant, for one Python and one CPU architecture."""

import re
from dataclasses import dataclass

from vbuild.common.protocol import gpu
from vbuild.core.manifest import placeholders, values
from vbuild.core.manifest.models import NamedImage, Settings
from vbuild.core.manifest.variants import Variant


@dataclass(frozen=True)
class Image:
    """One of a target's runtime images."""

    name: str
    """Empty for the one that "image" describes."""
    base: str | None
    settings: NamedImage


@dataclass(frozen=True)
class Target:
    variant: Variant
    python: str
    arch: str
    cuda_version: str | None
    gpu_archs: tuple[str, ...]
    builder_image: str
    runtime_image: str | None
    images: tuple[Image, ...] = ()
    """The images that `--image` builds."""
    beside: tuple[str, ...] = ()
    """For the main package, the keys of "packages" that are built in the same group."""

    @property
    def name(self) -> str:
        return self.variant.target_name(self.python)

    @property
    def package(self) -> str | None:
        return self.variant.package

    @property
    def plain_image(self) -> Image:
        """The image that "image" describes. `vbuild test` uses it even if named ones exist."""
        return Image("", self.runtime_image, self.variant.images[""])

    @property
    def group(self) -> str:
        """The name for targets that differ only in Python and package, and build together."""
        return f"{self.variant.name}-{self.arch}"

    def matches(self, glob: str) -> bool:
        return self.variant.matches(self.python, glob)

    @property
    def settings(self) -> Settings:
        return self.variant.settings

    @property
    def python_tag(self) -> str:
        return "cp" + self.python.replace(".", "")

    @property
    def platform(self) -> str:
        return f"linux/{values.DOCKER_ARCHS[self.arch]}"

    @property
    def family(self) -> str:
        """The name for targets that differ only in Python, and so share compiler caches."""
        return self.variant.prefix + self.group

    @property
    def makes_wheel(self) -> bool:
        """Whether it makes a wheel. A project's own Dockerfile may make only an image."""
        return bool(self.settings.wheel_dir or not self.settings.dockerfile)

    @property
    def test_command(self) -> str:
        """What `vbuild test` runs."""
        test = self.settings.test
        return (self.variant.cuda and test.gpu_command) or test.command

    @property
    def abi(self) -> str | None:
        """The ABI tag of a wheel that serves several Pythons, if the manifest declares one."""
        abi, is_free_threaded = self.settings.wheel.abi, self.python.endswith("t")
        return None if abi == "abi3" and is_free_threaded else abi

    @property
    def label(self) -> str:
        label = self.settings.wheel.label
        if isinstance(label, bool):
            label = self.variant.name if label else ""
        return re.sub("[-_]", ".", self.expand(label).removeprefix("+").lower())

    def as_json(self, mirror: str | None) -> dict[str, object]:
        names = [image.name for image in self.images if image.name]
        return {
            "name": self.name,
            "variant": self.variant.name,
            "cuda": self.variant.release,
            "torch": self.variant.torch,
            "python": self.python,
            "arch": self.arch,
            "gpu_archs": self.gpu_archs,
            "label": self.label,
            "builder_image": mirrored(self.builder_image, mirror),
            "runtime_image": self.runtime_image and mirrored(self.runtime_image, mirror),
            **({"package": self.package} if self.package else {}),
            **({"images": names} if names else {}),
        }

    def expand(self, text: str, **more: str) -> str:
        """Fill in the known placeholders. Everything else, including `${cuda}`, is unchanged."""
        gpus = [gpu.GpuArch.parse(name) for name in self.gpu_archs]
        names = {
            "variant": self.variant.name,
            "cuda": self.variant.release or "",
            "cuda_version": self.cuda_version or "",
            "cuda_tag": self.variant.toolchain,
            "torch": self.variant.torch or "",
            "python": self.python,
            "python_tag": self.python_tag,
            "arch": self.arch,
            "gpu_archs": " ".join(self.gpu_archs),
            "gpu_archs_cmake": gpu.for_cmake(gpus),
            "gpu_archs_nvcc": gpu.for_nvcc(gpus),
            "gpu_archs_numbers": gpu.as_numbers(gpus),
            **more,
        }
        return placeholders.PATTERN.sub(lambda match: names.get(match[1], match[0]), text)


def mirrored(image: str, mirror: str | None) -> str:
    return f"{mirror.rstrip('/')}/{image}" if mirror else image
