"""The checks that need only the wheel. Every build runs them, and so does `vbuild audit`."""

import csv
import hashlib
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_version, parse_wheel_filename

from vbuild.protocol.files import walk
from vbuild.protocol.gpu import GpuArch
from vbuild.protocol.settings import CheckSettings
from vbuild.wheelcheck import WheelError, archive, fatbin
from vbuild.wheelcheck.elf import Binary, is_elf, is_portable_rpath, read_binary
from vbuild.wheelcheck.policy import TORCH_LIBS, Policy, external_patterns, load_policy, matches

OLD_TAGS = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}
_PLATFORM = re.compile(r"(?:manylinux_(2_\d+)|(manylinux(?:1|2010|2014))|linux)_(\w+)")
_MIB = 2**20


class Problem(NamedTuple):
    check: str
    message: str
    hint: str


@dataclass(frozen=True)
class Expected:
    manylinux: str | None = None
    """Default: what the wheel's tag claims."""
    abi: str | None = None
    cuda: str = ""
    gpu_archs: Sequence[GpuArch] = ()
    device_code: str = "all"
    torch: bool = False
    max_size_mb: float | None = None
    external_libs: Sequence[str] = ()
    must_contain: Sequence[str] = ()

    @classmethod
    def from_settings(cls, settings: CheckSettings, gpu_archs: Sequence[GpuArch]) -> "Expected":
        return cls(
            manylinux=settings.manylinux,
            abi=settings.abi,
            cuda=settings.cuda or "",
            gpu_archs=gpu_archs,
            device_code=settings.device_code,
            torch=settings.torch,
            max_size_mb=settings.max_size_mb,
            external_libs=settings.external_libs,
            must_contain=settings.must_contain,
        )


@dataclass
class Report:
    problems: list[Problem] = field(default_factory=list)
    device_code: set[GpuArch] = field(default_factory=set)


def check_wheel(wheel: Path, expected: Expected) -> Report:
    """Raises WheelError for a file that is no wheel at all."""
    try:
        _, version, _, tags = parse_wheel_filename(wheel.name)
    except ValueError as error:
        raise WheelError(
            "its name is not a wheel's, NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        ) from error
    report = Report()
    if expected.abi and {tag.abi for tag in tags} != {expected.abi}:
        message = f'"wheel.abi" says {expected.abi}, but the project built {wheel.name}'
        hint = "Remove the setting, or configure the project's backend for that ABI."
        report.problems.append(Problem("tag", message, hint))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        archive.unpack(wheel, folder)
        names = sorted(walk(folder))
        report.problems += _check_metadata(folder, names, str(version), tags)
        binaries = _read_members(folder, names, report)
        requires = archive.metadata(folder).get("requires_dist", [])
        torch = (
            expected.torch
            or any(re.match(r"torch(?![\w.-])", str(line)) for line in requires)
            or any(matches(lib, TORCH_LIBS) for b in binaries.values() for lib in b.needed)
        )
        report.problems += _check_tags(binaries, tags)
        for policy in _policies(tags, expected, report):
            report.problems += _check_symbols(binaries, policy)
            external = external_patterns(expected.external_libs, torch=torch)
            report.problems += _check_libraries(binaries, policy, external)
        report.problems += _check_rpaths(binaries)
        report.problems += _check_device_code(binaries, report.device_code, expected)
    report.problems += _check_contents(wheel, names, expected)
    report.problems = list(dict.fromkeys(report.problems))
    return report


def _read_members(folder: Path, names: list[str], report: Report) -> dict[str, Binary]:
    binaries = {}
    for name in names:
        path = folder / name
        if is_elf(path):
            try:
                binary = read_binary(path)
            except ValueError as error:
                report.problems.append(Problem("metadata", f"{name}: {error}", "Rebuild it."))
                continue
            report.device_code |= binary.device_code
            if binary.arch:
                binaries[name] = binary
        elif path.suffix in (".fatbin", ".ptx"):
            with path.open("rb") as file:
                report.device_code |= fatbin.read_ptx(file.read(4096))
                report.device_code |= fatbin.read_fatbins(file, 0, path.stat().st_size)
    return binaries


def _check_metadata(
    folder: Path, names: list[str], version: str, tags: frozenset[Tag]
) -> Iterator[Problem]:
    info = archive.dist_info(folder)
    hint = "Renaming or editing a wheel is not enough: rebuild it."
    stated = archive.metadata(folder).get("version", "").strip()
    if canonicalize_version(stated) != canonicalize_version(version):
        yield Problem("metadata", f"the file name has version {version}, METADATA {stated}", hint)
    lines = archive.stated_tags(folder)
    if {
        tag
        for line in lines
        if re.fullmatch(r"[\w.]+(-[\w.]+){2}", line)
        for tag in parse_tag(line)
    } != tags:
        yield Problem("tag", f"WHEEL has other tags than the file name: {', '.join(lines)}", hint)
    try:
        rows = list(csv.reader((info / "RECORD").read_text("utf-8", "replace").splitlines()))
    except csv.Error:
        rows = []
    recorded = {row[0]: row[1] for row in rows if len(row) > 1}
    for name in names:
        if not name.startswith(f"{info.name}/RECORD"):
            algorithm = recorded.get(name, "").partition("=")[0]
            known = algorithm in hashlib.algorithms_guaranteed and "shake" not in algorithm
            if not known or archive.record_hash(folder / name, algorithm) != recorded[name]:
                yield Problem("metadata", f"{name} does not match RECORD", hint)


def _check_tags(binaries: dict[str, Binary], tags: frozenset[Tag]) -> Iterator[Problem]:
    platforms, abis = {tag.platform for tag in tags}, {tag.abi for tag in tags}
    # Such a wheel may bring an optional module for some Pythons too, as vLLM's does.
    has_abi3 = "abi3" in abis and any(name.endswith(".abi3.so") for name in binaries)
    for name, binary in binaries.items():
        if wrong := sorted(p for p in platforms if not p.endswith(f"_{binary.arch}")):
            message = f"{name} is for {binary.arch}, but the wheel is tagged {wrong[0]}"
            yield Problem("tag", message, "Leave the file out, or build for that CPU.")
        built_for = re.search(r"\.cpython-(\d+t?)-[^/]*\.so$", name)
        if built_for and not has_abi3 and not {f"cp{built_for[1]}", f"cp{built_for[1]}m"} & abis:
            message = f"{name} is for cp{built_for[1]} alone, but the wheel's ABI is {min(abis)}"
            yield Problem("tag", message, "Leave the file out, or correct the project's wheel tag.")
    if not binaries and platforms != {"any"}:
        yield Problem(
            "tag",
            f"the wheel is tagged {min(platforms)}, but holds no binary",
            "The build probably skipped an optional extension that failed to compile: see its log.",
        )


def _policies(tags: frozenset[Tag], expected: Expected, report: Report) -> list[Policy]:
    """The oldest policy that the wheel claims or is asked to meet, if it is for a platform."""
    policies = []
    for platform in sorted({tag.platform for tag in tags} - {"any"}):
        found = _PLATFORM.fullmatch(platform)
        claimed = found and (found[1] or OLD_TAGS.get(found[2]))
        if not claimed:
            message = f"{platform} is not a manylinux tag"
            report.problems.append(Problem("tag", message, "Build it with `vbuild build`."))
        for name in filter(None, (claimed, expected.manylinux) if found else ()):
            if found and (policy := load_policy(name, found[3])):
                policies.append(policy)
            else:
                message = f"there is no policy manylinux_{name} for {platform}"
                report.problems.append(Problem("tag", message, "Use a newer one, such as 2_28."))
    return sorted(policies, key=lambda policy: int(policy.name.split("_")[2]))[:1]


def _check_symbols(binaries: dict[str, Binary], policy: Policy) -> Iterator[Problem]:
    hint = 'Compile it, and any prebuilt library, on an image that old, or raise "manylinux".'
    for name, binary in binaries.items():
        too_new = {v for lib, v in binary.versions if policy.provides(lib) and not policy.allows(v)}
        banned = {symbol for lib in binary.needed for symbol in policy.banned_symbols.get(lib, ())}
        imports = list(binary.imports()) if too_new or banned else []
        for version in sorted(too_new):
            symbols = [f"{symbol}@{version}" for symbol, needs in imports if needs == version]
            more = f" and {len(symbols) - 3} more" if len(symbols) > 3 else ""
            needs = ", ".join(symbols[:3]) or version
            yield Problem("symbols", f"{name} needs {needs}{more}, beyond {policy.name}", hint)
        for symbol in sorted(banned.intersection(symbol for symbol, _ in imports)):
            yield Problem("symbols", f"{name} needs {symbol}, which {policy.name} bans", hint)


def _check_libraries(
    binaries: dict[str, Binary], policy: Policy, external: list[str]
) -> Iterator[Problem]:
    inside = {Path(name).name for name in binaries}
    for name, binary in binaries.items():
        # auditwheel puts a hash into the name of what it bundles.
        if matches(re.sub(r"-[0-9a-f]{8}(?=\.)", "", Path(name).name), external):
            yield Problem(
                "libraries",
                f"{name} is in the wheel, but must stay outside it",
                "Do not install or bundle it: a second copy in one process breaks the first.",
            )
        for library in binary.needed:
            if not (library in inside or policy.provides(library) or matches(library, external)):
                yield Problem(
                    "libraries",
                    f"{name} needs {library}, which is neither in the wheel nor in {policy.name}",
                    'Bundle it, or leave it to users by naming it in "wheel.external_libs".',
                )


def _check_rpaths(binaries: dict[str, Binary]) -> Iterator[Problem]:
    for name, binary in binaries.items():
        for entry in binary.rpaths:
            if not is_portable_rpath(entry):
                yield Problem(
                    "rpath",
                    f"{name} searches {entry or 'the current folder'} for libraries",
                    "Keep only paths under $ORIGIN. `vbuild build` removes the others.",
                )


def _check_device_code(
    binaries: dict[str, Binary], found: set[GpuArch], expected: Expected
) -> Iterator[Problem]:
    if not expected.cuda:
        return
    major = expected.cuda.split(".")[0]
    for name, binary in binaries.items():
        for library in binary.needed:
            if library.startswith("libcudart.so.") and library.split(".")[2] != major:
                message = f"{name} needs {library}, but the variant is CUDA {expected.cuda}"
                yield Problem("device-code", message, "Take every CUDA package from one release.")
    if expected.device_code == "optional":
        return
    if not found:
        yield Problem(
            "device-code",
            f"the wheel came out {'CPU-only' if binaries else 'pure Python'}, with no device code",
            "The build probably looked for a GPU, which builders lack, or needs a switch in "
            '"env". If it only links to CUDA, set "wheel": {"device_code": "optional"}.',
        )
    elif expected.device_code == "all" and (
        missing := [str(gpu) for gpu in expected.gpu_archs if not fatbin.covers(found, gpu)]
    ):
        held = " ".join(map(fatbin.name_of, sorted(found)))
        yield Problem(
            "device-code",
            f"the wheel has no device code for {', '.join(missing)}: it holds {held}",
            'The project ignores CUDAARCHS and TORCH_CUDA_ARCH_LIST. Pass "{gpu_archs}" its own '
            'way in "env", or let it choose with "wheel": {"device_code": "any"}.',
        )


def _check_contents(wheel: Path, names: list[str], expected: Expected) -> Iterator[Problem]:
    size = wheel.stat().st_size / _MIB
    if expected.max_size_mb and size > expected.max_size_mb:
        with zipfile.ZipFile(wheel) as zipped:
            largest = sorted(zipped.infolist(), key=lambda member: -member.compress_size)[:5]
        yield Problem(
            "size",
            f"the wheel is {size:.2f} MiB, over the limit of {expected.max_size_mb:g}. "
            + "The largest: "
            + ", ".join(f"{m.filename} ({m.compress_size / _MIB:.2f} MiB)" for m in largest),
            'Build for fewer "gpu_archs", or raise "wheel.max_size_mb".',
        )
    for pattern in expected.must_contain:
        if not any(fnmatchcase(name, pattern) for name in names):
            hint = 'Check what the project installs, or correct "wheel.must_contain".'
            yield Problem("contents", f"nothing in the wheel matches {pattern}", hint)


def explain(problems: Sequence[Problem]) -> str:
    """The problems as lines of text, with each cure given once."""
    by_hint: dict[str, list[str]] = {}
    for problem in problems:
        by_hint.setdefault(problem.hint, []).append(f"[{problem.check}] {problem.message}")
    return "\n".join(line for hint, lines in by_hint.items() for line in (*lines, f"  {hint}"))
