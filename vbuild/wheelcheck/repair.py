"""From the backend's wheel to a portable one: stripped, self-contained, tagged and labelled."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from vbuild.protocol.files import ZIP_EPOCH, only_wheel, remove, walk
from vbuild.protocol.settings import RepairSettings
from vbuild.wheelcheck import WheelError, archive
from vbuild.wheelcheck.elf import Binary, is_elf, is_portable_rpath, read_binary
from vbuild.wheelcheck.labels import add_label
from vbuild.wheelcheck.policy import Policy, external_patterns, load_policy, matches


@dataclass(frozen=True)
class BuildFacts:
    """What the repair must know about the build that made the wheel."""

    arch: str
    torch: str | None
    """The version that it was built on."""
    epoch: int
    tool_env: Mapping[str, str]
    """For strip, patchelf and auditwheel. Its LD_LIBRARY_PATH leads to the libraries to bundle."""


def repair_wheel(
    built: Path, out: Path, settings: RepairSettings, facts: BuildFacts, warn: Callable[[str], None]
) -> Path:
    """Write the repaired wheel into the folder `out`, and return its path."""
    policy = load_policy(settings.manylinux, facts.arch)
    if policy is None:
        raise WheelError(f"there is no manylinux_{settings.manylinux} for this CPU")
    external = external_patterns(settings.external_libs, torch=bool(facts.torch))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "wheel")
        archive.unpack(built, folder)
        binaries = _binaries(folder, facts.arch)
        if settings.strip:
            # This comes before patchelf, because strip can damage a file that patchelf rearranged.
            _strip(binaries, facts)
        if _needs_bundling(binaries, policy, external):
            _bundle(folder, Path(scratch, built.name), external, facts)
            binaries = _binaries(folder, facts.arch)
        _fix_rpaths(binaries, facts)
        if facts.torch:
            _require_torch(folder, facts.torch, warn, pin=settings.pin_torch)
        platform = f"{policy.name}_{facts.arch}" if binaries else None
        wheel = out / _rename(folder, built.name, settings.label, platform)
        archive.pack(folder, wheel, max(ZIP_EPOCH, facts.epoch))
    return wheel


def _run(command: Sequence[str | Path], failure: str, env: Mapping[str, str]) -> None:
    try:
        done = subprocess.run(command, env=env)
    except OSError as error:
        raise WheelError(f"{failure}\n{command[0]}: {error.strerror}") from error
    if done.returncode:
        raise WheelError(failure)


def _binaries(folder: Path, arch: str) -> list[Binary]:
    binaries = []
    for name in walk(folder):
        try:
            binaries += [read_binary(folder / name)] if is_elf(folder / name) else []
        except ValueError as error:
            raise WheelError(f"{name}: {error}") from error
    return [binary for binary in binaries if binary.arch == arch]


def _strip(binaries: list[Binary], facts: BuildFacts) -> None:
    # nvcc writes its process id into symbol names, and the build id is a hash over those too.
    for binary in binaries:
        if binary.sections & {".symtab", ".note.gnu.build-id", ".debug_info"}:
            command = ["strip", "--strip-unneeded", "--remove-section=.note.gnu.build-id"]
            failure = f'could not strip {binary.path.name}\nSee "wheel.strip".'
            _run([*command, binary.path], failure, facts.tool_env)


def _needs_bundling(binaries: list[Binary], policy: Policy, external: list[str]) -> bool:
    inside = {binary.path.name for binary in binaries}
    return any(
        not (library in inside or policy.provides(library) or matches(library, external))
        for binary in binaries
        for library in binary.needed
    )


def _bundle(folder: Path, wheel: Path, external: list[str], facts: BuildFacts) -> None:
    """Have auditwheel copy libraries in. Our own checks judge the symbols, and name them."""
    inside = {binary.path.name for binary in _binaries(folder, facts.arch)}
    archive.pack(folder, wheel, ZIP_EPOCH, compress=False)
    repaired = wheel.parent / "repaired"
    command = ["auditwheel", "repair", "-z0", "--no-update-tags", "-w", str(repaired)]
    env = {name: value for name, value in facts.tool_env.items() if name != "AUDITWHEEL_PLAT"}
    _run(
        [*command, *(f"--exclude={pattern}" for pattern in (*external, *sorted(inside))), wheel],
        "a library that the wheel needs could not be bundled\n"
        'Install it in "system_packages" or "setup", or name it in "wheel.external_libs".',
        {**env, "SOURCE_DATE_EPOCH": str(ZIP_EPOCH)},
    )
    remove(folder)
    archive.unpack(only_wheel(repaired), folder)
    for sbom in archive.dist_info(folder).glob("sboms/auditwheel*.json"):
        sbom.write_text(json.dumps(json.loads(sbom.read_bytes()), sort_keys=True))


def _fix_rpaths(binaries: list[Binary], facts: BuildFacts) -> None:
    """Drop paths into the builder, and give each binary a way to the wheel's own libraries."""
    folders: dict[str, list[Path]] = {}
    for binary in binaries:
        folders.setdefault(binary.path.name, []).append(binary.path.parent)
    for binary in binaries:
        here = binary.path.parent
        rpaths = [entry for entry in binary.rpaths if is_portable_rpath(entry)]
        for library in binary.needed:
            searched = {here.joinpath(*entry.split("/")[1:]).resolve() for entry in rpaths}
            if library in folders and not searched.intersection(folders[library]):
                way = os.path.relpath(folders[library][0], here)
                rpaths.append("$ORIGIN" if way == "." else f"$ORIGIN/{way}")
        if rpaths != binary.rpaths:
            kind = [] if binary.uses_runpath else ["--force-rpath"]
            change = [*kind, "--set-rpath", ":".join(rpaths)] if rpaths else ["--remove-rpath"]
            failure = f"patchelf failed on {binary.path.name}"
            _run(["patchelf", *change, binary.path], failure, facts.tool_env)


def _require_torch(folder: Path, version: str, warn: Callable[[str], None], *, pin: bool) -> None:
    lines = archive.metadata(folder).get("requires_dist", [])
    ours = {
        line: wanted
        for line in lines
        if (wanted := Requirement(line)).name.lower() == "torch"
        and "extra" not in str(wanted.marker)
    }
    if pin:
        lines = [*(line for line in lines if line not in ours), f"torch=={version}"]
        archive.set_header(archive.dist_info(folder) / "METADATA", "Requires-Dist", lines)
    elif ours and not any(w.specifier.contains(version, prereleases=True) for w in ours.values()):
        warn(
            f"the wheel requires {', '.join(ours)}, but was built on torch {version}\n"
            'Set "wheel": {"pin_torch": true} to make it require that one.'
        )


def _rename(folder: Path, file_name: str, label: str, platform: str | None) -> str:
    """Write the label and the platform tag wherever the wheel states them. Return its new name."""
    try:
        name, named_version, build, tags = parse_wheel_filename(file_name)
        stated_version = Version(archive.metadata(folder).get("version", ""))
    except ValueError as error:
        raise WheelError(f"the backend made a wheel that pip would refuse: {error}") from error
    info = archive.dist_info(folder)
    version = add_label(stated_version if stated_version.local else named_version, label)
    archive.set_header(info / "METADATA", "Version", [version])
    if platform:
        tags = frozenset(Tag(tag.interpreter, tag.abi, platform) for tag in tags)
        archive.set_header(info / "WHEEL", "Tag", sorted(map(str, tags)))
    stem = f"{name.replace('-', '_')}-{version}"
    for path in (info, info.with_suffix(".data")):
        if path.exists():
            path.rename(folder / f"{stem}{path.suffix}")
    columns = zip(*((tag.interpreter, tag.abi, tag.platform) for tag in tags), strict=True)
    build_tag = ["".join(map(str, build))] if build else []
    return "-".join([stem, *build_tag, *(".".join(sorted(set(c))) for c in columns)]) + ".whl"
