"""What `vbuild init` says about a project."""

from collections.abc import Iterator
from typing import Any

from packaging.specifiers import SpecifierSet

from vbuild.commands.init.variants import allowed_pythons, allows
from vbuild.common.protocol import gpu
from vbuild.core.manifest import catalog
from vbuild.core.project.survey import Survey


def describe(found: Survey, data: dict[str, Any], name: str) -> Iterator[tuple[str, str]]:
    """`data` is the manifest's. `name` stands in if the project's own cannot be read."""
    package = found.package
    yield "project", package.name or f"{name} (a guess: check it)"
    if "package_dir" in data and not package.top:
        yield "folder", data["package_dir"]
    yield "backend", package.backend
    yield "languages", ", ".join(found.languages) or "Python only"
    variants = [*data.get("cuda", {}).values(), data.get("cpu", {})]
    named = (variant.get("torch", []) for variant in variants)
    torch = dict.fromkeys(v for own in named for v in ([own] if isinstance(own, str) else own))
    torch = {} if package.top and not found.uses_torch else torch
    unnamed = "named in its own entry" if found.uses_torch else "not used by the build"
    yield "torch", ", ".join(torch) or unnamed
    allowed = " ".join(allowed_pythons(found.pythons))
    yield "python", f"{' '.join(data['python'])} (the project allows {allowed or 'none'})"
    imports = " ".join(found.imports)
    yield "imports", imports or "every compiled module (no import package was found)"
    if undeclared := " ".join(found.undeclared_requirements):
        yield "requires", f"{undeclared}, which the build uses and does not declare"
    if found.setup:
        yield "setup", f"`{found.setup}`, as its checks need an MPI. Users bring their own"
    for remark in found.habits.remarks:
        if "cuda" in data or not remark.about_cuda:
            text = package.with_short_paths(f"{remark.place}: {remark.text}")
            yield "found" if remark.is_settled else "check", text
    if package.table("tool", "cibuildwheel") and not package.top:
        yield "check", "[tool.cibuildwheel] is not read: vbuild's docs/migrating.md maps its keys"
    wanted = found.torch_versions(data["python"], data["cpu_archs"][0])
    for version in torch:
        if not wanted.contains(version, prereleases=True):
            yield "warning", f"the project asks for torch{wanted}, and {version} wins"
        if found.habits.old_standard and version not in SpecifierSet(catalog.TORCH_FOR_OLD_CPP):
            text = f"torch {version} needs C++20. If this older -std is for Linux, patch it"
            yield "check", package.with_short_paths(f"{found.habits.old_standard}: {text}")
    for python in data["python"]:
        if not allows(found.pythons, python):
            yield "warning", f"the project's requires-python does not allow {python}"
    if own := {one[:2] for one in found.habits.gpu_archs}:
        written = (name for variant in variants for name in variant.get("gpu_archs", ()))
        if extra := sorted({name for name in written if gpu.GpuArch.parse(name)[:2] not in own}):
            lacking = " ".join(extra)
            is_forced = found.habits.force_gpu_archs or found.habits.is_limited_switch
            effect = "those are forced on it" if is_forced else "the build may fail"
            yield "warning", f"the project's own list lacks {lacking}, so {effect}"
    if package.top and "cuda" in data and "CUDA" not in found.languages:
        yield "warning", "this source has no .cu file, so its wheel may have no device code"
