"""From the backend's wheel to a portable one: stripped, self-contained, tagged and labelled."""

import json
import os
import platform
import re
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

from . import wheels
from .common import (
    BIN,
    EPOCH,
    LIBRARY_PATH,
    OUT,
    StepError,
    json_setting,
    only_wheel,
    remove,
    run,
    say,
    setting,
)
from .elf import Binary, is_elf, is_portable_rpath, read_binary
from .policy import Policy, external_patterns, load_policy, matches
from .requirements import installed
from .sources import walk

BUILT = Path("/built")


def repair() -> None:
    built, options = only_wheel(BUILT), json_setting("VBUILD_REPAIR", {})
    policy = load_policy(setting("VBUILD_MANYLINUX"), platform.machine())
    if policy is None:
        raise StepError(f"there is no manylinux_{setting('VBUILD_MANYLINUX')} for this CPU")
    torch = installed().get("torch", "").partition("+")[0]
    external = external_patterns(json_setting("VBUILD_EXTERNAL_LIBS", []), torch=bool(torch))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "wheel")
        wheels.unpack(built, folder)
        binaries = _binaries(folder)
        if options["strip"]:
            # Before patchelf has been at them: strip can damage a file that it rearranged.
            _strip(binaries)
        if _needs_bundling(binaries, policy, external):
            _bundle(folder, Path(scratch, built.name), external)
            binaries = _binaries(folder)
        _fix_rpaths(binaries)
        if torch:
            _require_torch(wheels.dist_info(folder) / "METADATA", torch, pin=options["pin_torch"])
        tag = f"{policy.name}_{platform.machine()}"
        OUT.mkdir(parents=True, exist_ok=True)
        wheel = OUT / _rename(folder, built.name, options["label"], tag if binaries else None)
        wheels.pack(folder, wheel, max(EPOCH, int(setting("VBUILD_EPOCH") or 0)))
    (OUT / "requirements.txt").write_text(wheels.requirements(wheel))


def _binaries(folder: Path) -> list[Binary]:
    binaries = []
    for name in walk(folder):
        try:
            binaries += [read_binary(folder / name)] if is_elf(folder / name) else []
        except ValueError as error:
            raise StepError(f"{name}: {error}") from error
    return [binary for binary in binaries if binary.arch == platform.machine()]


def _strip(binaries: list[Binary]) -> None:
    # nvcc writes its process id into symbol names, and the build id is a hash over those too.
    for binary in binaries:
        if binary.sections & {".symtab", ".note.gnu.build-id", ".debug_info"}:
            command = ["strip", "--strip-unneeded", "--remove-section=.note.gnu.build-id"]
            run([*command, binary.path], f'could not strip {binary.path.name}\nSee "wheel.strip".')


def _needs_bundling(binaries: list[Binary], policy: Policy, external: list[str]) -> bool:
    inside = {binary.path.name for binary in binaries}
    return any(
        not (library in inside or policy.provides(library) or matches(library, external))
        for binary in binaries
        for library in binary.needed
    )


def _bundle(folder: Path, wheel: Path, external: list[str]) -> None:
    """Have auditwheel copy libraries in. The gate judges symbols, since it can name them."""
    inside = {binary.path.name for binary in _binaries(folder)}
    wheels.pack(folder, wheel, EPOCH, compress=False)
    repaired = wheel.parent / "repaired"
    command = [str(BIN / "auditwheel"), "repair", "-z0", "--no-update-tags", "-w", str(repaired)]
    run(
        [*command, *(f"--exclude={pattern}" for pattern in (*external, *sorted(inside))), wheel],
        "a library that the wheel needs could not be bundled\n"
        'Install it in "system_packages" or "setup", or name it in "wheel.external_libs".',
        env={
            **{name: value for name, value in os.environ.items() if name != "AUDITWHEEL_PLAT"},
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "SOURCE_DATE_EPOCH": str(EPOCH),
            "LD_LIBRARY_PATH": (BUILT / LIBRARY_PATH).read_text(),
        },
    )
    remove(folder)
    wheels.unpack(only_wheel(repaired), folder)
    for sbom in wheels.dist_info(folder).glob("sboms/auditwheel*.json"):
        sbom.write_text(json.dumps(json.loads(sbom.read_bytes()), sort_keys=True))


def _fix_rpaths(binaries: list[Binary]) -> None:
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
            run([BIN / "patchelf", *change, binary.path], f"patchelf failed on {binary.path.name}")


def _require_torch(metadata: Path, version: str, *, pin: bool) -> None:
    lines = [str(line) for line in wheels.headers(metadata).get_all("Requires-Dist", [])]
    ours = {
        line: wanted
        for line in lines
        if (wanted := Requirement(line)).name.lower() == "torch"
        and "extra" not in str(wanted.marker)
    }
    if pin:
        others = [line for line in lines if line not in ours]
        wheels.set_header(metadata, "Requires-Dist", [*others, f"torch=={version}"])
    elif ours and not any(w.specifier.contains(version, prereleases=True) for w in ours.values()):
        say(
            "warning",
            f"the wheel requires {', '.join(ours)}, but was built on torch {version}\n"
            'Set "wheel": {"pin_torch": true} to make it require that one.',
        )


def _rename(folder: Path, file_name: str, label: str, tag: str | None) -> str:
    """Write the label and the platform tag wherever the wheel states them. Return its new name."""
    name, old_version, *build, python, abi, old_tag = file_name.removesuffix(".whl").split("-")
    info = wheels.dist_info(folder)
    version = str(wheels.headers(info / "METADATA")["Version"]).strip()
    version = wheels.labelled(version if "+" in version else old_version, label)
    wheels.set_header(info / "METADATA", "Version", [version])
    if tag:
        tags = [f"{one}-{other}-{tag}" for one in python.split(".") for other in abi.split(".")]
        wheels.set_header(info / "WHEEL", "Tag", tags)
    name = re.sub(r"[-_.]+", "_", name).lower()
    for path in (info, info.with_suffix(".data")):
        if path.exists():
            path.rename(folder / f"{name}-{version}{path.suffix}")
    return "-".join([name, version, *build, python, abi, tag or old_tag]) + ".whl"
