"""A first versions.json, with all that decides the toolchain written out."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from vbuild.errors import InputError
from vbuild.manifest import FILE_NAME, catalog, from_source, load_manifest, values
from vbuild.manifest.source import parse_source
from vbuild.plan import all_targets
from vbuild.project import name_of_folder
from vbuild.project.discovery import changes_own_wheel
from vbuild.project.survey import Survey, survey
from vbuild.protocol.settings import EVERY_COMPILED_MODULE
from vbuild.render.layout import HIDDEN_FOLDER
from vbuild.text import shown

_PYTHON = "3.12"
_CUDA = "13.0"


class Draft:
    def __init__(
        self,
        root: Path,
        cuda: Sequence[str],
        cpu: bool,
        python: Sequence[str],
        torch: str | None,
        ci: str | None,
    ) -> None:
        self.path = root / FILE_NAME
        self.findings: list[tuple[str, str]] = []
        cuda = [_read("--cuda", values.cuda_version, text) for text in cuda]
        python = [_read("--python", values.python_version, text) for text in python]
        other = root / "docker" / FILE_NAME
        if self.path.exists():
            raise _exists(self.path)
        data: dict[str, Any]
        if other.exists():
            data = self._convert(other, cuda, cpu, python) | ({"torch": torch} if torch else {})
        else:
            data = self._infer(root, cuda, cpu, python, torch)
        if ci != "buildkite" and not (root / ".buildkite").is_dir():
            data["render"] = {**data.get("render", {}), "pipeline": False}
        self.text = _format(data)
        self.manifest = from_source(parse_source(self.text, FILE_NAME), self.path)
        self.findings.append(("targets", " ".join(t.name for t in all_targets(self.manifest))))

    def write(self) -> None:
        try:
            with self.path.open("x", encoding="utf-8") as file:
                file.write(self.text)
        except FileExistsError:
            raise _exists(self.path) from None

    def _convert(
        self, path: Path, cuda: Sequence[str], cpu: bool, python: Sequence[str]
    ) -> dict[str, Any]:
        manifest = load_manifest(path, cuda=cuda, python=python)
        if not manifest.converted:
            raise _exists(path)
        self.findings.append(("converted", f"{shown(path)}, which stays as it is"))
        self.findings += [("warning", text) for text in manifest.warnings]
        return {**manifest.source.data, "format": 1, **({"cpu": {}} if cpu else {})}

    def _infer(
        self, root: Path, cuda: Sequence[str], cpu: bool, python: Sequence[str], torch: str | None
    ) -> dict[str, Any]:
        found = survey(root)
        package = found.package
        data: dict[str, Any] = {"format": 1}
        if not package.name:
            data["name"] = name_of_folder(root)
        if package.folder != root:
            data["package_dir"] = package.folder.relative_to(root).as_posix()
        if not (cuda or cpu):
            cuda, cpu = (
                ([_default_cuda(found, torch)], False) if "CUDA" in found.languages else ([], True)
            )
        data.update(manylinux="2_28", python=list(python or [_default_python(found.pythons)]))
        data["cpu_archs"] = ["x86_64"]
        if cuda:
            data["cuda"] = {v: {**_cuda_variant(v), **_torch(found, torch, v)} for v in cuda}
        if cpu:
            builder = catalog.cpu_builder_image("2_28", "x86_64")
            images = {"builder_image": builder, "runtime_image": catalog.CPU_RUNTIME_IMAGE}
            data["cpu"] = {**images, **_torch(found, torch, None)}
        unused = {"cmake": not package.uses_cmake, "rust": not package.uses_rust}
        data["tools"] = {name: pin for name, pin in catalog.TOOLS.items() if not unused.get(name)}
        if found.imports:
            data["test"] = {"import": [*found.imports, EVERY_COMPILED_MODULE]}
        self.findings += _describe(found, data)
        if effect := changes_own_wheel(package, root / "docker"):
            data["render"] = {"dir": HIDDEN_FOLDER}
            self.findings.append(("render", f"into {HIDDEN_FOLDER}, because {effect}"))
        return data


def _exists(path: Path) -> InputError:
    return InputError("exists already", where=shown(path), hint="Edit it, or remove it first.")


def _read(flag: str, normal: Any, text: str) -> str:
    try:
        return str(normal(text))
    except ValueError as error:
        raise InputError(str(error), where=flag) from error


def _allowed_pythons(wanted: SpecifierSet) -> list[str]:
    plain = [python for python in catalog.PYTHONS if not python.endswith("t")]
    return [python for python in plain if f"{python}.0" in wanted or f"{python}.99" in wanted]


def _default_python(wanted: SpecifierSet) -> str:
    if not (allowed := _allowed_pythons(wanted)):
        raise InputError(
            f'requires-python, "{wanted}", allows no current Python', hint="Use --python."
        )
    return min(allowed, key=lambda python: abs(int(python[2:]) - int(_PYTHON[2:])))


def _torch_versions(found: Survey, asked: str | None) -> list[str]:
    """Those that the project may be built on, the best first."""
    pins = [spec.version for spec in found.torch_versions if spec.operator == "=="]
    exact = [pin.partition("+")[0] for pin in pins if "*" not in pin]
    if asked or exact:
        return [asked] if asked else exact
    newest_first = list(catalog.TORCH)[::-1]
    return list(found.torch_versions.filter(newest_first)) or newest_first


def _default_cuda(found: Survey, torch: str | None) -> str:
    if not (found.uses_torch or torch):
        return _CUDA
    published = catalog.torch_cuda_releases(_torch_versions(found, torch)[0]) or ()
    known = [release for release in published if release in catalog.CUDA]
    return known[-1] if known and _CUDA not in known else _CUDA


def _torch(found: Survey, asked: str | None, cuda: str | None) -> dict[str, str]:
    if not (found.uses_torch or asked):
        return {}
    versions, release = _torch_versions(found, asked), cuda and values.release_of(cuda)
    fitting = [v for v in versions if not cuda or release in (catalog.torch_cuda_releases(v) or ())]
    return {"torch": (fitting or versions)[0]}


def _cuda_variant(version: str) -> dict[str, Any]:
    if not (known := catalog.CUDA.get(values.release_of(version))):
        raise InputError(
            f"the catalog has no images for CUDA {version}",
            where="--cuda",
            hint=f"Start from one of {', '.join(catalog.CUDA)}, and then name your own images.",
        )
    return {
        "builder_image": known.builder_image("x86_64"),
        "runtime_image": known.runtime_image(
            known.version if version == known.release else version
        ),
        "gpu_archs": known.default_gpu_archs("x86_64"),
    }


def _describe(found: Survey, data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    package = found.package
    yield "project", package.name or f"{data['name']} (the folder's name: check it)"
    if "package_dir" in data:
        yield "folder", data["package_dir"]
    yield "backend", package.backend
    yield "languages", ", ".join(found.languages) or "Python only"
    variants = [*data.get("cuda", {}).values(), data.get("cpu", {})]
    torch = dict.fromkeys(variant["torch"] for variant in variants if "torch" in variant)
    yield "torch", ", ".join(torch) or "not used by the build"
    allowed = " ".join(_allowed_pythons(found.pythons))
    yield "python", f"{' '.join(data['python'])} (the project allows {allowed or 'none'})"
    yield "imports", " ".join(found.imports) or "not found: every compiled module is loaded"
    for version in torch:
        if version not in found.torch_versions:
            yield "warning", f"the project asks for torch{found.torch_versions}, and {version} wins"
    for python in data["python"]:
        if not any(f"{python.rstrip('t')}.{micro}" in found.pythons for micro in (0, 99)):
            yield "warning", f"the project's requires-python does not allow {python}"
    if "cuda" in data and "CUDA" not in found.languages:
        yield "warning", 'no .cu file was found: without device code, see "wheel.device_code"'


def _format(data: dict[str, Any]) -> str:
    """With each list on one line."""
    text = json.dumps(data, indent=2, ensure_ascii=False)
    lists = re.compile(r"\[\n(.*?)\n *\]", re.DOTALL)
    return lists.sub(lambda match: "[" + re.sub(r"\n *", " ", match[1].strip()) + "]", text) + "\n"
