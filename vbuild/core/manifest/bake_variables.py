"""Read a docker/versions.json that holds bake variables, as vLLM's does, as a manifest."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vbuild.common.protocol.gpu import parse_list
from vbuild.core.manifest import catalog, values
from vbuild.core.manifest.source import Key, Source

_IMAGES = {"builder_image": "BUILD_BASE_IMAGE", "runtime_image": "FINAL_BASE_IMAGE"}
_IN_VARIANT = {**_IMAGES, "gpu_archs": "TORCH_CUDA_ARCH_LIST"}
# These do not become "build_args". Most become settings. vbuild computes MAX_JOBS itself, and needs
# no BUILD_OS because it has only one kind of builder.
_TAKEN = {
    "CUDA_VERSION",
    "PYTHON_VERSION",
    "NVCC_THREADS",
    "MAX_JOBS",
    "BUILD_OS",
    *_IN_VARIANT.values(),
}


def holds_variables(source: Source) -> bool:
    data = source.data
    return (
        isinstance(data, dict) and "format" not in data and isinstance(data.get("variable"), dict)
    )


def convert(
    source: Source,
    path: Path,
    root: Path,
    cuda: Sequence[str],
    python: Sequence[str],
    given: Mapping[str, str],
) -> tuple[Source, list[str]]:
    """Return the equivalent manifest, whose errors point into the original file, and warnings."""
    found = {
        name: entry["default"]
        for name, entry in source.data["variable"].items()
        if isinstance(entry, dict) and isinstance(entry.get("default"), str)
    }
    own = _required(source, found, "CUDA_VERSION", values.cuda_version)
    pythons = [_required(source, found, "PYTHON_VERSION", values.python_version)]
    versions = {values.release_of(own): own}
    for version in _valid(cuda, values.cuda_version):
        release = values.release_of(version)
        if version != release or release not in versions:
            known = catalog.CUDA.get(release)
            versions[release] = known.full_version(version) if known else version
    notes: list[str] = []
    # Apply the command line only to references. The build passes the arguments themselves.
    others = {name: value for name, value in given.items() if name not in _TAKEN}
    found = {name: _expand(text, others) for name, text in found.items()}
    data: dict[str, Any] = {
        "format": "1",
        "python": list(dict.fromkeys(_valid(python, values.python_version))) or pythons,
        "default": values.release_of(own),
        "cuda": {version: _variant(found, own, version, notes) for version in versions.values()},
    }
    if threads := found.get("NVCC_THREADS"):
        data["nvcc_threads"] = int(threads) if re.fullmatch("[0-9]{1,3}", threads) else threads
    if (dockerfile := path.with_name("Dockerfile")).exists():
        data["dockerfile"] = os.path.relpath(dockerfile, root)
    if rest := {name: _expand(text, found) for name, text in found.items() if name not in _TAKEN}:
        data["build_args"] = rest
    return Source(source.name, source.text, data, _spans(source, data)), notes


def _required(
    source: Source, found: dict[str, str], name: str, normal: Callable[[str], str]
) -> str:
    if name not in found:
        hint = "Add it with a default, or write a manifest of vbuild's own at the project's root."
        raise source.error(("variable", name), "is missing", hint)
    try:
        return normal(found[name])
    except ValueError as error:
        raise source.error(("variable", name), str(error)) from error


def _valid(texts: Sequence[str], normal: Callable[[str], str]) -> Iterator[str]:
    """Yield the valid values, normalised. Target selection reports the invalid ones."""
    for text in texts:
        with suppress(ValueError):
            yield normal(text)


def _expand(text: str, found: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda match: found.get(match[1], match[0]), text)


def _variant(found: dict[str, str], own: str, version: str, notes: list[str]) -> dict[str, Any]:
    variant: dict[str, Any] = {
        key: _for_release(_expand(found[name], found), own, version)
        for key, name in _IMAGES.items()
        if found.get(name)
    }
    if listed := found.get("TORCH_CUDA_ARCH_LIST"):
        variant["gpu_archs"] = listed
        known = catalog.CUDA.get(values.release_of(version))
        with suppress(ValueError):
            gpus = parse_list(listed)
            kept = [gpu for gpu in gpus if not known or known.compiles_for(gpu)]
            if dropped := [str(gpu) for gpu in gpus if gpu not in kept]:
                notes.append(f"CUDA {version} cannot compile for {', '.join(dropped)}: left out")
            variant["gpu_archs"] = list(map(str, kept))
    return variant


def _for_release(image: str, own: str, version: str) -> str:
    if version == own:
        return image

    def swap(match: re.Match[str]) -> str:
        return version if match[1] else values.release_of(version)

    pattern = rf"(?<![\d.]){re.escape(values.release_of(own))}(\.\d+)?(?!\d)"
    # A digest would keep the old release, whatever the tag says.
    swapped, count = re.subn(pattern, swap, image.partition("@")[0])
    return swapped if count else image


def _spans(source: Source, data: dict[str, Any]) -> dict[Key, tuple[int, int]]:
    names: dict[Key, str] = {("python",): "PYTHON_VERSION", ("nvcc_threads",): "NVCC_THREADS"}
    for version in data["cuda"]:
        names["cuda", version] = "CUDA_VERSION"
        names.update({("cuda", version, key): name for key, name in _IN_VARIANT.items()})
    spans = {key: source.spans.get(("variable", name)) for key, name in names.items()}
    return {(): source.spans[()], **{key: span for key, span in spans.items() if span}}
