"""`vbuild init`: write a first versions.json, with every toolchain choice made explicit."""

import json
import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from vbuild.commands.init.packages import package_entry, survey_members
from vbuild.commands.init.pipelines import add_pipelines
from vbuild.commands.init.stages import add_stage
from vbuild.commands.init.torch import DEFAULT_CUDA, TorchChoice
from vbuild.commands.pin.images import base_images, look_up, with_digests
from vbuild.common.protocol import gpu
from vbuild.common.protocol.settings import EVERY_COMPILED_MODULE
from vbuild.core.errors import InputError
from vbuild.core.manifest import FILE_NAME, catalog, from_source, load_manifest, values
from vbuild.core.manifest.source import parse_source
from vbuild.core.plan import all_targets
from vbuild.core.project import name_of_folder, read_package
from vbuild.core.project.discovery import changes_own_wheel
from vbuild.core.project.habits import Habits
from vbuild.core.project.survey import Survey, survey
from vbuild.core.project.workspace import find_workspace
from vbuild.core.render.layout import HIDDEN_FOLDER
from vbuild.core.text import shown, write_atomically

_PYTHON = "3.12"
_TEST_MINUTES = 30
_REGISTRY_SECONDS = 10


@dataclass(frozen=True)
class Asked:
    """The flags of `vbuild init`."""

    cuda: Sequence[str] = ()
    cpu: bool = False
    python: Sequence[str] = ()
    torch: Sequence[str] = ()
    gpu_archs: Sequence[str] = ()
    ci: str | None = None
    stage: str | None = None
    wheel_dir: str | None = None
    mirror: str | None = None


class Draft:
    def __init__(self, root: Path, asked: Asked) -> None:
        self.path = root / FILE_NAME
        self.findings: list[tuple[str, str]] = []
        asked = replace(
            asked,
            cuda=_read("--cuda", values.cuda_version, asked.cuda),
            python=_read("--python", values.python_version, asked.python),
            torch=list(dict.fromkeys(_read("--torch", values.torch_version, asked.torch))),
        )
        self._gpus = _asked_gpus(asked.gpu_archs)
        other = root / "docker" / FILE_NAME
        if self.path.exists():
            raise _exists(self.path)
        data = self._convert(other, asked) if other.exists() else self._infer(root, asked)
        if "dockerfile" in data:
            self.findings += add_stage(data, root, asked.stage, asked.wheel_dir)
        elif asked.stage or asked.wheel_dir:
            raise InputError(
                "there is no docker/versions.json with a Dockerfile beside it",
                where="--target" if asked.stage else "--wheel-dir",
                hint='Leave it out, and then add "dockerfile" and "stage" to the manifest.',
            )
        self.findings += add_pipelines(data, root, asked.ci)
        self.text = _format(data)
        try:
            self.manifest = from_source(parse_source(self.text, FILE_NAME), self.path)
        except InputError as error:
            # The error's line number is in a file that is never written, so name the flag instead.
            key = re.search(r"\b(gpu_archs|torch)\b", f"{error.where} {error.message}")
            error.where = f"--{key[1].replace('_', '-')}" if key else "the flags"
            raise
        self.findings.append(("targets", " ".join(t.name for t in all_targets(self.manifest))))
        self._pin_images(asked.mirror)

    def _pin_images(self, mirror: str | None) -> None:
        """A builder's tag moves from time to time, and each move costs all caches."""
        digests, errors = look_up(base_images(self.manifest), mirror, _REGISTRY_SECONDS)
        if digests:
            self.text = with_digests(self.text, digests)
            self.findings.append(("pinned", " ".join(digests)))
        if errors:
            why = "could not be reached: pin that later, with `vbuild pin`"
            self.findings.append(("not pinned", f"{' '.join(errors)} {why}"))

    def write(self) -> None:
        if os.path.lexists(self.path):
            raise _exists(self.path)
        write_atomically(self.path, self.text.encode())

    def _convert(self, path: Path, asked: Asked) -> dict[str, Any]:
        manifest = load_manifest(path, cuda=asked.cuda, python=asked.python)
        if not manifest.converted:
            raise _exists(path)
        self.findings.append(("converted", f"{shown(path)}, which stays as it is"))
        self.findings += [("warning", text) for text in manifest.warnings]
        data = {**manifest.source.data, "format": 1, **({"cpu": {}} if asked.cpu else {})}
        if asked.torch:
            data["torch"] = asked.torch if len(asked.torch) > 1 else asked.torch[0]
        for variant in data["cuda"].values() if self._gpus else ():
            variant["gpu_archs"] = self._gpus
        return data

    def _variants(
        self, found: Survey, others: list[Survey], asked: Asked, pythons: list[str]
    ) -> dict[str, Any]:
        arch = _host_arch(asked.cuda)
        every = [found, *others]
        on_torch = any(own.uses_torch for own in every) or bool(asked.torch)
        allowed = reduce(and_, (own.torch_versions(pythons, arch) for own in every))
        torch = TorchChoice(asked.torch, allowed, pythons, arch)
        cudas, cpu = asked.cuda, asked.cpu
        if not (cudas or cpu):
            cpu = not (any("CUDA" in own.languages for own in every) or self._gpus)
            cudas = [] if cpu else torch.default_cudas() if on_torch else [DEFAULT_CUDA]
        if self._gpus and not cudas:
            raise InputError("there is no CUDA variant", where="--gpu-archs", hint="Add --cuda.")
        variants: dict[str | None, dict[str, Any]] = {
            cuda: _cuda_variant(cuda, arch, self._gpus, found.habits, on_torch) for cuda in cudas
        }
        if cpu:
            builder = catalog.cpu_builder_image("2_28", arch)
            variants[None] = {"builder_image": builder, "runtime_image": catalog.CPU_RUNTIME_IMAGE}
        for cuda, variant in variants.items() if on_torch else ():
            variant["torch"] = torch.for_variant(cuda, cudas)
        data = {"cuda": {cuda: variants[cuda] for cuda in cudas}, "cpu": variants.get(None)}
        pin = (found.uses_torch or bool(asked.torch)) and not found.on_stable_torch_abi
        wheel = {"cuda_libs": "pypi" if cudas else None, "pin_torch": pin}
        if cudas and "CUDA" not in found.languages and any("CUDA" in o.languages for o in others):
            wheel["device_code"] = "optional"
        return {"cpu_archs": [arch], **_given(data), **_given({"wheel": _given(wheel)})}

    def _infer(self, root: Path, asked: Asked) -> dict[str, Any]:
        workspace, others = find_workspace(root), dict[str, Survey]()
        if workspace and workspace.members:
            found, others = survey_members(root, workspace)
        else:
            found = survey(root)
        package = found.package
        data: dict[str, Any] = {"format": 1}
        if not package.name:
            data["name"] = name_of_folder(root)
        if workspace and others and workspace.root != root:
            data["context"] = os.path.relpath(workspace.root, root)
        if package.folder != root or "context" in data:
            data["package_dir"] = package.folder.relative_to(root).as_posix()
        pythons = list(asked.python or [_default_python(found.pythons)])
        data.update(manylinux="2_28", python=pythons)
        data.update(self._variants(found, list(others.values()), asked, pythons))
        data |= _given({"build_requires": found.undeclared_requirements, "env": found.habits.env})
        every = [package, *(other.package for other in others.values())]
        unused = {
            "cmake": not any(own.uses_cmake for own in every),
            "rust": not any(own.uses_rust for own in every),
        }
        tools = catalog.TOOLS_FOR_NEW_MANIFESTS.items()
        data["tools"] = {name: pin for name, pin in tools if not unused.get(name)}
        imports = {"import": [*found.imports, EVERY_COMPILED_MODULE]} if found.imports else {}
        data["test"] = {**imports, "timeout_minutes": _TEST_MINUTES}
        self.findings += _describe(found, data, list(others.values()))
        if workspace and package.folder != root and (left_out := read_package(root).name):
            why = "it has no [build-system], so uv does not build it either"
            self.findings.append(("check", f"{left_out} is left out: {why}"))
        if others:
            data["packages"] = {name: package_entry(root, own) for name, own in others.items()}
            self.findings.append(("packages", f"{', '.join(others)}, from the uv workspace"))
        if effect := changes_own_wheel(package, root / "docker"):
            data["render"] = {"dir": HIDDEN_FOLDER}
            self.findings.append(("render", f"into {HIDDEN_FOLDER}, because {effect}"))
        return data


def _exists(path: Path) -> InputError:
    return InputError("exists already", where=shown(path), hint="Edit it, or remove it first.")


def _read(flag: str, normal: Callable[[str], str], texts: Sequence[str]) -> list[str]:
    try:
        return [normal(text) for text in texts]
    except ValueError as error:
        raise InputError(str(error), where=flag) from error


def _allows(wanted: SpecifierSet, python: str) -> bool:
    return any(f"{python.rstrip('t')}.{micro}" in wanted for micro in (0, 99))


def _allowed_pythons(wanted: SpecifierSet) -> list[str]:
    plain = [python for python in catalog.PYTHONS if not python.endswith("t")]
    return [python for python in plain if _allows(wanted, python)]


def _default_python(wanted: SpecifierSet) -> str:
    if not (allowed := _allowed_pythons(wanted)):
        raise InputError(
            f'requires-python, "{wanted}", allows no current Python', hint="Use --python."
        )
    return min(allowed, key=lambda python: abs(int(python[2:]) - int(_PYTHON[2:])))


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value}


def _asked_gpus(lists: Sequence[str]) -> list[str]:
    if not lists:
        return []
    hint = 'Write it as "8.0 9.0+PTX".'
    try:
        gpus = gpu.parse_list(" ".join(lists))
    except ValueError as error:
        raise InputError(str(error), where="--gpu-archs", hint=hint) from error
    if not gpus:
        raise InputError("names no GPU", where="--gpu-archs", hint=hint)
    return list(dict.fromkeys(map(str, gpus)))


def _host_arch(cudas: Sequence[str]) -> str:
    """Return this machine's architecture, or x86_64 if the catalog has no builder for it."""
    known = filter(None, (catalog.CUDA.get(values.release_of(cuda)) for cuda in cudas))
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return "aarch64" if is_arm and all(row.builder_image("aarch64") for row in known) else "x86_64"


def _cuda_variant(
    version: str, arch: str, gpus: Sequence[str], habits: Habits, on_torch: bool
) -> dict[str, Any]:
    known = catalog.CUDA.get(values.release_of(version))
    if not (known and known.has_builder):
        raise InputError(
            f"the catalog has no images for CUDA {version}",
            where="--cuda",
            hint=f"Start from one of {catalog.with_builders()}, and then name your own images.",
        )
    projects_own = [str(one) for one in habits.gpu_archs if known.compiles_for(one)]
    return _given(
        {
            "builder_image": known.builder_image(arch),
            "runtime_image": known.runtime_image(version),
            "gpu_archs": gpus or projects_own or known.default_gpu_archs(arch),
            "assume_gpu": habits.assume_gpu and on_torch,
            "env": habits.cuda_env,
            "config_settings": habits.config_settings,
        }
    )


def _describe(
    found: Survey, data: dict[str, Any], others: list[Survey]
) -> Iterator[tuple[str, str]]:
    package = found.package
    yield "project", package.name or f"{data['name']} (the folder's name: check it)"
    if "package_dir" in data:
        yield "folder", data["package_dir"]
    yield "backend", package.backend
    yield "languages", ", ".join(found.languages) or "Python only"
    variants = [*data.get("cuda", {}).values(), data.get("cpu", {})]
    named = (variant.get("torch", []) for variant in variants)
    torch = dict.fromkeys(v for own in named for v in ([own] if isinstance(own, str) else own))
    yield "torch", ", ".join(torch) or "not used by the build"
    allowed = " ".join(_allowed_pythons(found.pythons))
    yield "python", f"{' '.join(data['python'])} (the project allows {allowed or 'none'})"
    imports = " ".join(found.imports)
    yield "imports", imports or "every compiled module (no import package was found)"
    if undeclared := " ".join(found.undeclared_requirements):
        yield "requires", f"{undeclared}, which the build uses and does not declare"
    for remark in found.habits.remarks:
        if "cuda" in data or not remark.about_cuda:
            yield "found" if remark.is_settled else "check", f"{remark.place}: {remark.text}"
    if package.table("tool", "cibuildwheel"):
        yield "check", "[tool.cibuildwheel] is not read: vbuild's docs/migrating.md maps its keys"
    wanted = found.torch_versions(data["python"], data["cpu_archs"][0])
    for version in torch:
        if not wanted.contains(version, prereleases=True):
            yield "warning", f"the project asks for torch{wanted}, and {version} wins"
    for python in data["python"]:
        if not _allows(found.pythons, python):
            yield "warning", f"the project's requires-python does not allow {python}"
    if own := {one[:2] for one in found.habits.gpu_archs}:
        written = (name for variant in variants for name in variant.get("gpu_archs", ()))
        if extra := sorted({name for name in written if gpu.GpuArch.parse(name)[:2] not in own}):
            lacking = " ".join(extra)
            yield "warning", f"the project's own list lacks {lacking}, so the build may fail"
    if "cuda" in data and not any("CUDA" in own.languages for own in (found, *others)):
        yield "warning", 'no .cu file was found: without device code, see "wheel.device_code"'


def _format(data: dict[str, Any]) -> str:
    """Format the manifest as JSON, with each list on one line."""
    text = json.dumps(data, indent=2, ensure_ascii=False)
    lists = re.compile(r"\[\n(.*?)\n *\]", re.DOTALL)
    return lists.sub(lambda match: "[" + re.sub(r"\n *", " ", match[1].strip()) + "]", text) + "\n"
