"""The checks that need only the wheel. Every build runs them, and so does `vbuild audit`."""

import csv
import hashlib
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_version

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.protocol.settings import CheckSettings
from vbuild.common.wheelcheck import abi3, archive, device_code, linking, shipped_files
from vbuild.common.wheelcheck.contents import Contents, unpack
from vbuild.common.wheelcheck.findings import Finding, Findings, Mode
from vbuild.common.wheelcheck.policy import Policy, load_policy

OLD_TAGS = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}
_PLATFORM = re.compile(r"(?:manylinux_(2_\d+)|(manylinux(?:1|2010|2014))|linux)_(\w+)")
_MIB = 2**20
_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n.*\boid sha256:", re.S
)
_LONGEST_LFS_POINTER = 1024


@dataclass(frozen=True)
class Expected:
    manylinux: str | None = None
    """Default: what the wheel's tag claims."""
    abi: str | None = None
    cuda: str = ""
    gpu_archs: Sequence[GpuArch] = ()
    device_code: str = "all"
    max_size_mb: float | None = None
    external_libs: Sequence[str] = ()
    must_contain: Sequence[str] = ()
    allow: Sequence[str] = ()
    system_cuda_libs: bool = False
    """The manifest says that users install a CUDA toolkit."""
    any_torch: bool = False
    """The manifest says that the wheel is not to be pinned to its torch."""

    @classmethod
    def from_settings(cls, settings: CheckSettings, gpu_archs: Sequence[GpuArch]) -> "Expected":
        return cls(
            manylinux=settings.manylinux,
            abi=settings.abi,
            cuda=settings.cuda or "",
            gpu_archs=gpu_archs,
            device_code=settings.device_code,
            max_size_mb=settings.max_size_mb,
            external_libs=settings.external_libs,
            must_contain=settings.must_contain,
            allow=settings.allow,
            system_cuda_libs=settings.cuda_libs == "system",
            any_torch=settings.pin_torch is False,
        )


def check_wheel(
    wheel: Path,
    expected: Expected,
    mode: Mode,
    *,
    unpacked: Mapping[str, Path] | None = None,
) -> tuple[Contents, Findings]:
    """Check a wheel. Raise WheelError if the file is not a wheel at all.

    `unpacked` is as in `archive.unpack`.
    """
    findings = Findings(expected.allow)
    with tempfile.TemporaryDirectory() as scratch:
        contents = unpack(wheel, Path(scratch), unpacked)
        findings.add(_check_metadata(contents))
        findings.add(_check_version(contents))
        findings.add(_check_tags(contents, expected))
        findings.add(abi3.check_abi3(contents))
        for policy in _policies(contents.tags, expected, findings):
            findings.add(linking.check_symbols(contents, policy))
            needed = linking.check_needed(contents, policy, expected.external_libs, mode)
            findings.add(
                f for f in needed if not (expected.system_cuda_libs and f.check == "cuda-libs")
            )
        findings.add(linking.check_copies(contents, expected.external_libs, mode))
        findings.add(linking.check_programs(contents))
        findings.add(linking.check_rpaths(contents))
        findings.add(linking.check_stack(contents))
        if not expected.any_torch:
            findings.add(linking.check_torch_pin(contents, mode))
        if cuda := expected.cuda:
            gpus, rule = expected.gpu_archs, expected.device_code
            findings.add(device_code.check_requested(contents, cuda, gpus, rule))
        requested = () if expected.device_code == "any" else expected.gpu_archs
        findings.add(device_code.check_siblings(contents, requested))
        findings.add(shipped_files.check_modes(contents))
        findings.add(shipped_files.check_builder_paths(contents))
        findings.add(shipped_files.check_entry_points(contents))
        findings.add(_check_lfs(contents))
    findings.add(_check_contents(wheel, list(contents.sizes), expected))
    return contents, findings


def _check_metadata(contents: Contents) -> Iterator[Finding]:
    folder, version = contents.folder, str(contents.version)
    for name, error in contents.damaged.items():
        yield Finding("metadata", f"{name}: {error}", "Rebuild it.")
    info = archive.dist_info(folder)
    hint = "Renaming or editing a wheel is not enough: rebuild it."
    stated = archive.metadata(folder).get("version", "").strip()
    if canonicalize_version(stated) != canonicalize_version(version):
        yield Finding("metadata", f"the file name has version {version}, METADATA {stated}", hint)
    lines = archive.stated_tags(folder)
    well_formed = (line for line in lines if re.fullmatch(r"[\w.]+(-[\w.]+){2}", line))
    if {tag for line in well_formed for tag in parse_tag(line)} != contents.tags:
        yield Finding("tag", f"WHEEL has other tags than the file name: {', '.join(lines)}", hint)
    try:
        rows = list(csv.reader((info / "RECORD").read_text("utf-8", "replace").splitlines()))
    except csv.Error:
        rows = []
    recorded = {row[0]: row[1] for row in rows if len(row) > 1}
    for name in contents.sizes:
        if not name.startswith(f"{info.name}/RECORD"):
            algorithm = recorded.get(name, "").partition("=")[0]
            known = algorithm in hashlib.algorithms_guaranteed and "shake" not in algorithm
            if not known or archive.record_hash(folder / name, algorithm) != recorded[name]:
                yield Finding("metadata", f"{name} does not match RECORD", hint)


def _check_version(contents: Contents) -> Iterator[Finding]:
    """Detect the zero version that tools fall back to, which they mention only in a log."""
    version = contents.version
    if not any(version.release):
        cure = "State a version, or build from a git checkout that has its tags"
        yield Finding(
            "version",
            f"its version is {version}, which tools write when they find none",
            f"{cure}, or set VBUILD_VERSION.",
            audit_hint=f"{cure}.",
        )


def _check_lfs(contents: Contents) -> Iterator[Finding]:
    for name, size in contents.sizes.items():
        if size < _LONGEST_LFS_POINTER and _LFS_POINTER.match(
            (contents.folder / name).read_bytes()
        ):
            message = f"{name} is a Git LFS pointer, and not the file that it stands for"
            yield Finding("lfs-pointer", message, "Run `git lfs pull`, and build again.")


def _check_tags(contents: Contents, expected: Expected) -> Iterator[Finding]:
    binaries, tags = contents.binaries, contents.tags
    platforms, abis = {tag.platform for tag in tags}, {tag.abi for tag in tags}
    if expected.abi and abis != {expected.abi}:
        message = f'"wheel.abi" says {expected.abi}, but the project built a wheel for {min(abis)}'
        hint = "Remove the setting, or configure the project's backend for that ABI."
        yield Finding("tag", message, hint)
    for name, binary in binaries.items():
        if wrong := sorted(p for p in platforms if not p.endswith(f"_{binary.arch}")):
            message = f"{name} is for {binary.arch}, but the wheel is tagged {wrong[0]}"
            yield Finding("tag", message, "Leave the file out, or build for that CPU.")
        built_for = abi3.ONE_PYTHON.search(name)
        if built_for and not {"abi3", f"cp{built_for[1]}", f"cp{built_for[1]}m"} & abis:
            message = f"{name} is for cp{built_for[1]} alone, but the wheel's ABI is {min(abis)}"
            yield Finding("tag", message, "Leave the file out, or correct the project's wheel tag.")
    if not binaries and platforms != {"any"}:
        yield Finding(
            "tag",
            f"the wheel is tagged {min(platforms)}, but holds no binary",
            "The build probably skipped an optional extension that failed to compile: see its log.",
        )


def _policies(tags: frozenset[Tag], expected: Expected, findings: Findings) -> list[Policy]:
    """Return the oldest policy that the wheel claims or must meet. A pure wheel has none."""
    policies = []
    for platform in sorted({tag.platform for tag in tags} - {"any"}):
        found = _PLATFORM.fullmatch(platform)
        claimed = found and (found[1] or OLD_TAGS.get(found[2]))
        if not claimed:
            message = f"{platform} is not a manylinux tag"
            findings.add([Finding("tag", message, "Build it with `vbuild build`.")])
        for name in filter(None, (claimed, expected.manylinux) if found else ()):
            if found and (policy := load_policy(name, found[3])):
                policies.append(policy)
            else:
                message = f"there is no policy manylinux_{name} for {platform}"
                findings.add([Finding("tag", message, "Use a newer one, such as 2_28.")])
    return sorted(policies, key=lambda policy: int(policy.name.split("_")[2]))[:1]


def _check_contents(wheel: Path, names: list[str], expected: Expected) -> Iterator[Finding]:
    size = wheel.stat().st_size / _MIB
    if expected.max_size_mb and size > expected.max_size_mb:
        with zipfile.ZipFile(wheel) as zipped:
            largest = sorted(zipped.infolist(), key=lambda member: -member.compress_size)[:5]
        yield Finding(
            "size",
            f"the wheel is {size:.2f} MiB, over the limit of {expected.max_size_mb:g}. "
            + "The largest: "
            + ", ".join(f"{m.filename} ({m.compress_size / _MIB:.2f} MiB)" for m in largest),
            'Build for fewer "gpu_archs", or raise "wheel.max_size_mb". '
            "`vbuild audit --kernels` shows what else would make it smaller.",
        )
    for pattern in expected.must_contain:
        if not any(fnmatchcase(name, pattern) for name in names):
            hint = 'Check what the project installs, or correct "wheel.must_contain".'
            yield Finding("contents", f"nothing in the wheel matches {pattern}", hint)
