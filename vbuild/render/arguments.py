"""A target's build arguments. A Dockerfile's defaults, bake and `vbuild build` all use these.

They are the images, versions and URLs that a user may want to replace on the command line. All
other values of the manifest reach a build as files: see settings.py.
"""

from vbuild.manifest import Manifest, catalog
from vbuild.plan import Image, Target
from vbuild.project import Project
from vbuild.project.rust import MINIMAL, rust_toolchain
from vbuild.protocol.arguments import GPU_ARCHS, TORCH_INDEX_URL
from vbuild.render import images
from vbuild.render.named_files import setup_files, setups
from vbuild.render.settings import uses_rust

IMAGE_ARGUMENTS = ("BUILD_BASE_IMAGE", "FINAL_BASE_IMAGE")


def target_arguments(
    manifest: Manifest,
    project: Project,
    target: Target,
    image: Image | None = None,
    commit: str = "",
) -> dict[str, str]:
    """Return a target's build arguments. `commit` is the value of `{commit}`.

    An argument that another target may set is included even if empty, to override its default.
    """
    settings, variant, tools = target.settings, target.variant, target.settings.tools
    libraries = {"auditwheel": tools.auditwheel, **catalog.STEP_LIBRARIES}
    arguments = {
        "BUILD_BASE_IMAGE": target.builder_image,
        "FINAL_BASE_IMAGE": target.runtime_image,
        "PYTHON_VERSION": target.python,
        "CUDA_VERSION": target.cuda_version,
        GPU_ARCHS: " ".join(target.gpu_archs) or None,
        "VBUILD_TARGET": target.name,
        # Packages share what they download and install. VBUILD_PACKAGE keeps their objects apart.
        "VBUILD_FAMILY": target.group,
        "VBUILD_TOOLCHAIN": f"{variant.toolchain}-{target.arch}",
        "VBUILD_TOOLS": f"uv=={tools.uv} patchelf=={tools.patchelf}",
        "VBUILD_LIBRARIES": " ".join(f"{name}=={pin}" for name, pin in libraries.items()),
        "VBUILD_CCACHE_VERSION": tools.ccache,
        "VBUILD_CCACHE_SHA256": catalog.CCACHE_RELEASES[tools.ccache][target.arch],
    }
    arguments |= index_arguments(manifest, target)
    if any(uses_rust(project, other) for other in manifest.variants):
        named = rust_toolchain(project, target.package)
        version = named.channel if named else tools.rust
        arguments["VBUILD_RUST_VERSION"] = version if uses_rust(project, variant) else ""
        if any(rust_toolchain(project, key) for key in project.keys.values()):
            arguments["VBUILD_RUST_OPTIONS"] = " ".join(named.options if named else [MINIMAL])
        arguments["VBUILD_RUSTUP_SHA256"] = catalog.RUSTUP[target.arch]
    if project.others:
        arguments["VBUILD_PACKAGE"] = variant.prefix
    files = setup_files(manifest, project, variant)
    arguments["VBUILD_SETUP_FILES"] = _setup_stage(manifest, project, files)
    arguments |= _image_arguments(manifest, project, target, image or target.plain_image, commit)
    own = {name: target.expand(value) for name, value in settings.build_args.items()}
    return {**{name: value for name, value in arguments.items() if value is not None}, **own}


def index_arguments(manifest: Manifest, target: Target) -> dict[str, str]:
    """Return the build arguments for the package indexes and the torch version."""
    settings, variant, arguments = target.settings, target.variant, {}
    variants = manifest.variants
    if any(other.settings.index_url for other in variants):
        arguments["VBUILD_INDEX_URL"] = target.expand(settings.index_url or "")
    if any(other.settings.extra_index_urls for other in variants):
        arguments["VBUILD_EXTRA_INDEX_URL"] = target.expand(" ".join(settings.extra_index_urls))
    if any(other.torch for other in variants):
        index = settings.torch_index_url or f"https://download.pytorch.org/whl/{variant.toolchain}"
        arguments["TORCH_VERSION"] = variant.torch or ""
        arguments[TORCH_INDEX_URL] = target.expand(index) if variant.torch else ""
    return arguments


def _setup_stage(manifest: Manifest, project: Project, files: list[str]) -> str | None:
    if not (every := setups(manifest, project)):
        return None
    return str(every.index(files) + 1) if files else "none"


def _image_arguments(
    manifest: Manifest, project: Project, target: Target, image: Image, commit: str
) -> dict[str, str | None]:
    arguments: dict[str, str | None] = {"FINAL_BASE_IMAGE": image.base}
    arguments |= images.env_arguments(target, image, commit)
    if image.name:
        arguments["VBUILD_IMAGE"] = image.name
    if len(every := images.configs(manifest, project)) > 1:
        own = images.config(manifest, project, target.variant, image.name)
        arguments["VBUILD_IMAGE_CONFIG"] = str(every.index(own) + 1)
    if any(variant.images[name].setup.files for variant, name in images.rendered_images(manifest)):
        files = setup_files(manifest, project, target.variant, image.name)
        arguments["VBUILD_IMAGE_SETUP_FILES"] = _setup_stage(manifest, project, files)
    return arguments
