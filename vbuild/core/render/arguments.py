"""A target's build arguments. A Dockerfile's defaults, bake and `vbuild build` all use these.

They are the images, versions and URLs that a user may want to replace on the command line. All
other values of the manifest reach a build as files: see settings.py.
"""

from vbuild.common.protocol.arguments import GPU_ARCHS, TORCH_INDEX_URL
from vbuild.core.manifest import Manifest, catalog
from vbuild.core.plan import Image, Target, all_targets
from vbuild.core.project import Project
from vbuild.core.project.rust import MINIMAL, rust_toolchain
from vbuild.core.render import images
from vbuild.core.render.locked import library_pins, tool_pins
from vbuild.core.render.named_files import setup_files, setups
from vbuild.core.render.settings import uses_rust

IMAGE_ARGUMENTS = ("BUILD_BASE_IMAGE", "FINAL_BASE_IMAGE")


class Arguments:
    """An argument that another target sets is included even if empty, to override its default."""

    def __init__(self, manifest: Manifest, project: Project) -> None:
        self._manifest, self._project, variants = manifest, project, manifest.variants
        self.setups, self.configs = setups(manifest, project), images.configs(manifest, project)
        read = [variant for variant in variants if variant.package in project.packages]
        self._has_rust = any(uses_rust(project, variant) for variant in read)
        self._has_sources = any(map(manifest.source_of, manifest.document.packages))
        self._toolchains = {
            key: rust_toolchain(project, key) for key in list(project.packages) if self._has_rust
        }
        self._has_image_files = any(
            variant.images[name].setup.files for variant, name in images.rendered_images(manifest)
        )
        stated = map(index_arguments, all_targets(manifest))
        self._empty_indexes = {name: "" for arguments in stated for name in arguments}

    def of(self, target: Target, image: Image | None = None, commit: str = "") -> dict[str, str]:
        """Return a target's build arguments, with those of an image if one is given.

        `commit` is the value of `{commit}`.
        """
        manifest, project = self._manifest, self._project
        settings, variant, tools = target.settings, target.variant, target.settings.tools
        arguments = {
            "BUILD_BASE_IMAGE": target.builder_image,
            "PYTHON_VERSION": target.python,
            "CUDA_VERSION": target.cuda_version,
            GPU_ARCHS: " ".join(target.gpu_archs) or None,
            **self._empty_indexes,
            **index_arguments(target),
            **(self._of_image(target, image, commit) if image else {}),
            "VBUILD_TARGET": target.name,
            # Packages share what they download. VBUILD_PACKAGE keeps their objects apart.
            "VBUILD_FAMILY": target.group,
            "VBUILD_PACKAGE": variant.prefix if project.others else None,
            "VBUILD_TOOLCHAIN": f"{variant.toolchain}-{target.arch}",
            "VBUILD_SETUP_FILES": self._setup_stage(setup_files(manifest, project, variant)),
            "VBUILD_TOOLS": None if manifest.lock else " ".join(tool_pins(target)),
            "VBUILD_LIBRARIES": None if manifest.lock else " ".join(library_pins(target)),
            "VBUILD_CCACHE_VERSION": tools.ccache,
            "VBUILD_CCACHE_SHA256": catalog.CCACHE_RELEASES[tools.ccache][target.arch],
        }
        if manifest.source_of(target.package):
            # Its version is its own, whatever the user gives the main package.
            arguments |= {"VBUILD_SOURCES": "fetched", "VBUILD_VERSION": ""}
        elif self._has_sources:
            arguments["VBUILD_SOURCES"] = "local"
        if self._has_rust:
            named = self._toolchains[target.package]
            version = named.channel if named else tools.rust
            arguments["VBUILD_RUST_VERSION"] = version if uses_rust(project, variant) else ""
            if any(self._toolchains.values()):
                arguments["VBUILD_RUST_OPTIONS"] = " ".join(named.options if named else [MINIMAL])
            arguments["VBUILD_RUSTUP_SHA256"] = catalog.RUSTUP[target.arch]
        own = {name: target.expand(value) for name, value in settings.build_args.items()}
        return {**{name: value for name, value in arguments.items() if value is not None}, **own}

    def _of_image(self, target: Target, image: Image, commit: str) -> dict[str, str | None]:
        manifest, project = self._manifest, self._project
        arguments = {"FINAL_BASE_IMAGE": image.base, "VBUILD_IMAGE": image.name or None}
        arguments |= images.env_arguments(target, image, commit)
        if len(self.configs) > 1:
            own = images.config(manifest, project, target.variant, image.name)
            arguments["VBUILD_IMAGE_CONFIG"] = str(self.configs[own])
        if self._has_image_files:
            files = setup_files(manifest, project, target.variant, image.name)
            arguments["VBUILD_IMAGE_SETUP_FILES"] = self._setup_stage(files)
        return arguments

    def _setup_stage(self, files: list[str]) -> str | None:
        return str(self.setups.get(tuple(files), "none")) if self.setups else None


def index_arguments(target: Target) -> dict[str, str]:
    """Return the build arguments for the package indexes and the torch that a target names."""
    settings, variant, arguments = target.settings, target.variant, {}
    if variant.torch:
        index = settings.torch_index_url or catalog.torch_index(variant.toolchain)
        arguments = {"TORCH_VERSION": variant.torch, TORCH_INDEX_URL: target.expand(index)}
    if settings.index_url:
        arguments["VBUILD_INDEX_URL"] = target.expand(settings.index_url)
    if settings.extra_index_urls:
        arguments["VBUILD_EXTRA_INDEX_URL"] = target.expand(" ".join(settings.extra_index_urls))
    return arguments
