"""What a wheel's binaries ask of the loader: symbol versions, libraries and search paths."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vbuild.common.wheelcheck import layout, nvidia
from vbuild.common.wheelcheck.contents import Contents
from vbuild.common.wheelcheck.findings import Finding, Mode, some
from vbuild.common.wheelcheck.policy import (
    LIBGOMP,
    MACHINE_LIBS,
    PROVIDES_MACHINE_LIBS,
    RUNTIME_LIBS,
    TORCH_LIBS,
    Policy,
    external_patterns,
    matches,
)

_NO_SECOND_COPY = "Do not install or bundle it: a second copy in one process can break the first."
_ALLOW_LIBRARY = "If its users are meant to install it themselves, pass --external-lib."


def check_symbols(contents: Contents, policy: Policy) -> Iterator[Finding]:
    cure = "Compile it, and any prebuilt library, on an image that old"
    found = partial(
        Finding,
        "symbols",
        hint=f'{cure}, or raise "manylinux".',
        audit_hint=f"{cure}. The wheel must meet both its own tag and --manylinux.",
    )
    for name, binary in contents.binaries.items():
        too_new = {v for lib, v in binary.versions if policy.provides(lib) and not policy.allows(v)}
        for version in sorted(too_new):
            symbols = [f"{s.name}@{version}" for s in binary.symbols if s.version == version]
            yield found(f"{name} needs {some(symbols) or version}, beyond {policy.name}")
        banned = {symbol for lib in binary.needed for symbol in policy.banned_symbols.get(lib, ())}
        for symbol in sorted(banned.intersection(s.name for s in binary.imports) if banned else ()):
            yield found(f"{name} needs {symbol}, which {policy.name} bans")


def plain_name(member: str) -> str:
    """A library's file name, without the hash that auditwheel adds to what it bundles."""
    return re.sub(r"(-[0-9a-f]{8})+(?=\.)", "", PurePosixPath(member).name)


def may_be_copied(library: str) -> bool:
    """A profiler must have the CUPTI that it was built for."""
    return matches(library, ("libcupti*", "libnvperf*"))


def check_copies(contents: Contents, more_external: Sequence[str], mode: Mode) -> Iterator[Finding]:
    """Find libraries that are in the wheel, although another package or the system has them."""
    if contents.name == "torch" or nvidia.is_nvidia_distribution(contents.name):
        return
    torch = TORCH_LIBS if contents.uses_torch else ("libtorch*.so*", "libc10.so*")
    outside = (*nvidia.DRIVER_LIBS, *nvidia.LIBRARIES, *torch, *RUNTIME_LIBS, *more_external)
    of_machine = () if PROVIDES_MACHINE_LIBS.fullmatch(contents.name) else MACHINE_LIBS
    for name, binary in contents.binaries.items():
        names = [n for n in map(plain_name, (name, binary.soname)) if not may_be_copied(n)]
        if any(matches(plain, outside) for plain in names):
            message = f"{name} is in the wheel, but must stay outside it"
            yield Finding("libraries", message, _NO_SECOND_COPY)
        elif any(matches(plain, of_machine) for plain in names):
            message = f"{name} is in the wheel, but only the machine's own copy finds its drivers"
            cure = "Do not install or bundle it"
            hint = f'{cure}, and name it in "wheel.external_libs".'
            yield Finding("libraries", message, hint, audit_hint=f"{cure}.")
        elif matches(plain_name(name), [LIBGOMP]) and _has_libgomp(contents):
            message = f"{name} is in the wheel, and torch brings an OpenMP runtime too"
            if contents.linked_to_torch:
                yield Finding("libraries", message, _NO_SECOND_COPY, is_risk=mode is Mode.AUDIT)


def _has_libgomp(contents: Contents) -> bool:
    """Whether every torch that the wheel asks for is known to provide libgomp.so.1.

    Older releases ship it under a hashed name. A build does not rely on this guess, because it
    inspects the torch that is installed.
    """
    on_arm = any(tag.platform.endswith("aarch64") for tag in contents.tags)
    newer = [f"2.{minor}.{patch}" for minor in range(10 if on_arm else 7, 40) for patch in (0, 1)]
    return all(any(r.specifier.filter(newer)) for r in contents.torch_requirements)


def check_needed(
    contents: Contents, policy: Policy, more_external: Sequence[str], mode: Mode
) -> Iterator[Finding]:
    """Check that each needed library is in the wheel, in the policy or deliberately external."""
    inside, required = contents.library_names, list(contents.always_required())
    is_installed = mode is Mode.BEFORE_INSTALL
    gomp = [LIBGOMP] if contents.uses_torch and (is_installed or _has_libgomp(contents)) else []
    external = external_patterns([*more_external, *gomp])
    # What torch brings is known. Any other requirement may bring any library.
    may_bring_any = mode is Mode.AUDIT and len(required) > len(contents.torch_requirements)
    from_toolkit: list[str] = []
    for library, users in _users_by_library(contents).items():
        name = some(users, 2)
        if library in inside or policy.provides(library) or layout.is_relative(library):
            continue
        if "/" in library:
            yield linked_by_path(name, library)
        elif matches(library, nvidia.LIBRARIES) and not matches(library, more_external):
            from_toolkit.append(library)
        elif (
            matches(library, external)
            or (required and is_installed)
            or _is_named_after(library, required)
        ):
            continue
        elif may_bring_any or (required and all(_looks_in_others(contents, n) for n in users)):
            message = f"{name} needs {library}, which one of its requirements must bring"
            hint = "Install the wheel in a clean environment, and check that it imports."
            yield Finding("libraries", message, hint, is_risk=True)
        elif matches(library, MACHINE_LIBS):
            yield needs_machines_own(name, library)._replace(is_risk=mode is Mode.AUDIT)
        else:
            yield Finding(
                "libraries",
                f"{name} needs {library}, which is neither in the wheel nor in {policy.name}",
                'Bundle it, or leave it to users by naming it in "wheel.external_libs".',
                audit_hint=f"Bundle it. {_ALLOW_LIBRARY}",
            )
    if from_toolkit and not (is_installed or contents.uses_torch or _requires_nvidia(required)):
        cure = "Add NVIDIA's wheels for them to its dependencies."
        yield Finding(
            "cuda-libs",
            f"it needs {some(from_toolkit)}, but requires no package that has them",
            f'{cure} If its users install a toolkit, set "wheel.cuda_libs" to "system".',
            is_risk=mode is Mode.AUDIT,
            audit_hint=f"{cure} {_ALLOW_LIBRARY}",
        )


def _users_by_library(contents: Contents) -> dict[str, list[str]]:
    users: dict[str, list[str]] = {}
    for name, binary in contents.binaries.items():
        for library in binary.needed:
            users.setdefault(library, []).append(name)
    return users


def _looks_in_others(contents: Contents, name: str) -> bool:
    """Whether a binary's RPATH leads into another package's folder."""
    searched = layout.searched_folders(name, contents.binaries[name].rpaths)
    own = set(map(layout.installed_folder, contents.binaries))
    return any(folder.startswith(f"{layout.SITE}/") for folder in searched - own)


def linked_by_path(name: str, library: str) -> Finding:
    message = f"{name} needs {library} by that path, which is the builder's"
    hint = (
        "That library has no SONAME. Link it with -Wl,-soname,NAME, or link to it with -L and -l."
    )
    return Finding("libraries", message, hint)


def needs_machines_own(name: str, library: str) -> Finding:
    return Finding(
        "libraries",
        f"{name} needs {library}, which loads the machine's drivers and so cannot be bundled",
        f'Its users must install {library}, so name it in "wheel.external_libs".',
        audit_hint=_ALLOW_LIBRARY,
    )


def _is_named_after(library: str, required: list[Requirement]) -> bool:
    """Whether a requirement is this library's package, as libkvikio-cu12 is libkvikio.so's."""
    stem = canonicalize_name(library.partition(".so")[0]).removeprefix("lib")
    names = (re.sub(r"^lib|-cu\d+$", "", canonicalize_name(r.name)) for r in required)
    return stem in names


def _requires_nvidia(required: list[Requirement]) -> bool:
    return any(nvidia.is_nvidia_distribution(canonicalize_name(r.name)) for r in required)


def check_programs(contents: Contents) -> Iterator[Finding]:
    """Check that each command's RPATH leads to its libraries, as nothing loads them for it."""
    folders: dict[str, set[str]] = {}
    for name in contents.binaries:
        folders.setdefault(PurePosixPath(name).name, set()).add(layout.installed_folder(name))
    for name, binary in contents.binaries.items():
        if binary.is_program and layout.installed_folder(name) == "bin":
            searched = layout.searched_folders(name, binary.rpaths)
            for library in binary.needed:
                if library in folders and not folders[library] & searched:
                    message = f"the program {name} will not find {library} once it is installed"
                    yield Finding("rpath", message, "`vbuild build` gives it an RPATH that does.")


def check_rpaths(contents: Contents) -> Iterator[Finding]:
    hint = "Keep only paths under $ORIGIN that stay in the environment, as `vbuild build` does."
    for name, binary in contents.binaries.items():
        for entry in binary.rpaths:
            if layout.rpath_folder(name, entry) is None:
                outside = ", outside the environment" if layout.is_relative(entry) else ""
                message = f"{name} searches {entry or 'the current folder'} for libraries{outside}"
                yield Finding("rpath", message, hint)


def check_stack(contents: Contents) -> Iterator[Finding]:
    for name, binary in contents.binaries.items():
        is_library = not binary.is_program and (binary.needed or ".so" in binary.path.suffixes)
        if binary.wants_executable_stack and is_library:
            yield Finding(
                "exec-stack",
                f"{name} asks for an executable stack, so glibc 2.41 and later refuse to load it",
                "The usual cause is an assembly file without a .note.GNU-stack section. Add one, "
                "or link with -Wl,-z,noexecstack.",
            )


def check_torch_pin(contents: Contents, mode: Mode) -> Iterator[Finding]:
    """Check that torch is pinned, because its C++ ABI changes with each minor release."""
    if not (linked := contents.linked_to_torch):
        return
    if not (wanted := contents.torch_requirements):
        message = f"{some(linked)} links to torch, but the wheel does not require torch"
    elif contents.allows_several_torches and (unstable := contents.on_torch_cxx_abi):
        message = (
            f"{some(unstable)} uses the C++ ABI of one torch release, but the wheel requires "
            f"{wanted[0]}: pip may install it beside another, where it fails to import"
        )
    else:
        return
    hint = "Make it require the torch that it was built on, as in torch==2.10.0."
    yield Finding("torch-pin", message, hint, is_risk=mode is Mode.AUDIT)
