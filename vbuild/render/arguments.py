"""A target's build arguments. A Dockerfile's defaults, bake and `vbuild build` all use these.

They are the images, versions and URLs that a user may want to replace on the command line. All
other values of the manifest reach a build as files: see settings.py.
"""

from vbuild.manifest import Manifest, catalog
from vbuild.manifest.variants import Variant
from vbuild.plan import Target
from vbuild.project import Project
from vbuild.project.rust import rust_toolchain
from vbuild.protocol.arguments import GPU_ARCHS, TORCH_INDEX_URL
from vbuild.render.images import image_arguments
from vbuild.render.settings import uses_rust

IMAGE_ARGUMENTS = ("BUILD_BASE_IMAGE", "FINAL_BASE_IMAGE")


def target_arguments(manifest: Manifest, project: Project, target: Target) -> dict[str, str]:
    """An argument that another target may set is given even if empty, to replace its default."""
    settings, variant, tools = target.settings, target.variant, target.settings.tools
    libraries = {"auditwheel": tools.auditwheel, **catalog.STEP_LIBRARIES}
    arguments = {
        "BUILD_BASE_IMAGE": target.builder_image,
        "FINAL_BASE_IMAGE": target.runtime_image,
        "PYTHON_VERSION": target.python,
        "CUDA_VERSION": target.cuda_version,
        GPU_ARCHS: " ".join(target.gpu_archs) or None,
        "VBUILD_TARGET": target.name,
        "VBUILD_FAMILY": target.family,
        "VBUILD_TOOLCHAIN": f"{variant.toolchain}-{target.arch}",
        "VBUILD_TOOLS": f"uv=={tools.uv} patchelf=={tools.patchelf}",
        "VBUILD_LIBRARIES": " ".join(f"{name}=={pin}" for name, pin in libraries.items()),
        "VBUILD_CCACHE_VERSION": tools.ccache,
        "VBUILD_CCACHE_SHA256": catalog.CCACHE_RELEASES[tools.ccache][target.arch],
    }
    variants = manifest.variants
    if any(other.settings.index_url for other in variants):
        arguments["VBUILD_INDEX_URL"] = target.expand(settings.index_url or "")
    if any(other.settings.extra_index_urls for other in variants):
        arguments["VBUILD_EXTRA_INDEX_URL"] = target.expand(" ".join(settings.extra_index_urls))
    if any(other.torch for other in variants):
        index = settings.torch_index_url or f"https://download.pytorch.org/whl/{variant.toolchain}"
        arguments["TORCH_VERSION"] = variant.torch or ""
        arguments[TORCH_INDEX_URL] = target.expand(index) if variant.torch else ""
    if any(uses_rust(project, other) for other in variants):
        named = rust_toolchain(project)
        version = named.channel if named else tools.rust
        arguments["VBUILD_RUST_VERSION"] = version if uses_rust(project, variant) else ""
        if named:
            arguments["VBUILD_RUST_OPTIONS"] = " ".join(named.options)
        arguments["VBUILD_RUSTUP_SHA256"] = catalog.RUSTUP[target.arch]
    if every := setups(manifest, project):
        files = setup_files(manifest, project, variant)
        arguments["VBUILD_SETUP_FILES"] = str(every.index(files) + 1) if files else "none"
    own = {name: target.expand(value) for name, value in settings.build_args.items()}
    given = {name: value for name, value in arguments.items() if value is not None}
    return {**given, **image_arguments(manifest, target), **own}


def setup_files(manifest: Manifest, project: Project, variant: Variant) -> list[str]:
    """What a variant's setup script sees, relative to the context."""
    paths = [manifest.resolve(name) for name in variant.settings.setup.files]
    for name, path in zip(variant.settings.setup.files, paths, strict=True):
        if not path.exists():
            hint = f"Paths are relative to {manifest.root}."
            raise variant.error("setup.files", f"there is no {name}", hint)
        if not path.is_relative_to(project.context):
            raise variant.error("setup.files", f"{name} is outside the context", 'Widen "context".')
        if "\n" in name or "\r" in name:
            raise variant.error("setup.files", f"{name!r} has a line break", "Name its folder.")
    return [path.relative_to(project.context).as_posix() for path in paths]


def setups(manifest: Manifest, project: Project) -> list[list[str]]:
    """The different lists of setup files. Each gets a stage, known by its place here."""
    lists = (tuple(setup_files(manifest, project, variant)) for variant in manifest.variants)
    return [list(files) for files in dict.fromkeys(lists) if files]
