"""What a wheel's binaries ask of the loader: symbol versions, libraries and search paths."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vbuild.wheelcheck import layout, nvidia
from vbuild.wheelcheck.contents import Contents
from vbuild.wheelcheck.findings import Finding, some
from vbuild.wheelcheck.policy import LIBGOMP, TORCH_LIBS, Policy, external_patterns, matches

CUDA_LIBS_HINT = (
    'Set "wheel": {"cuda_libs": "pypi"} to make the wheel require NVIDIA\'s wheels, or "system" '
    "if its users install a CUDA toolkit."
)
# A C++ symbol in one of torch's namespaces. The stable ABI has only C functions.
_TORCH_CXX = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2)")


def check_symbols(contents: Contents, policy: Policy) -> Iterator[Finding]:
    hint = 'Compile it, and any prebuilt library, on an image that old, or raise "manylinux".'
    for name, binary in contents.binaries.items():
        too_new = {v for lib, v in binary.versions if policy.provides(lib) and not policy.allows(v)}
        for version in sorted(too_new):
            symbols = [f"{s.name}@{version}" for s in binary.symbols if s.version == version]
            message = f"{name} needs {some(symbols) or version}, beyond {policy.name}"
            yield Finding("symbols", message, hint)
        banned = {symbol for lib in binary.needed for symbol in policy.banned_symbols.get(lib, ())}
        for symbol in sorted(banned.intersection(s.name for s in binary.imports) if banned else ()):
            yield Finding("symbols", f"{name} needs {symbol}, which {policy.name} bans", hint)


def check_copies(contents: Contents, more_external: Sequence[str]) -> Iterator[Finding]:
    """Find libraries that are in the wheel, although another package or the system has them."""
    if contents.name == "torch" or nvidia.is_nvidia_distribution(contents.name):
        return
    hint = "Do not install or bundle it: a second copy in one process can break the first."
    torch = TORCH_LIBS if contents.uses_torch else ("libtorch*.so*", "libc10.so*")
    for name in contents.binaries:
        # auditwheel puts a hash into the name of what it bundles.
        plain = re.sub(r"-[0-9a-f]{8}(?=\.)", "", PurePosixPath(name).name)
        if not matches(plain, [*external_patterns(more_external), LIBGOMP]):
            continue
        if matches(plain, ("libcupti*", "libnvperf*")):
            # A profiler must have the CUPTI that it was built for.
            continue
        if matches(plain, (*nvidia.DRIVER_LIBS, *nvidia.LIBRARIES, *torch, *more_external)):
            yield Finding("libraries", f"{name} is in the wheel, but must stay outside it", hint)
        elif contents.linked_to_torch and matches(plain, [LIBGOMP]) and _has_libgomp(contents):
            message = f"{name} is in the wheel, and torch brings an OpenMP runtime too"
            yield Finding("libraries", message, hint, is_risk=True)


def _has_libgomp(contents: Contents) -> bool:
    """Whether every torch that the wheel asks for is known to provide libgomp.so.1.

    Older releases ship it under a hashed name. A build does not rely on this guess, because it
    inspects the torch that is installed.
    """
    on_arm = any(tag.platform.endswith("aarch64") for tag in contents.tags)
    newer = [f"2.{minor}.{patch}" for minor in range(10 if on_arm else 7, 40) for patch in (0, 1)]
    return all(any(r.specifier.filter(newer)) for r in contents.torch_requirements)


def check_needed(
    contents: Contents, policy: Policy, more_external: Sequence[str], *, observed: bool
) -> Iterator[Finding]:
    """Check that each needed library is in the wheel, in the policy or deliberately external.

    With `observed`, a later check sees where libraries come from, so this one does not guess.
    """
    inside, required = contents.library_names, list(contents.always_required())
    gomp = [LIBGOMP] if contents.uses_torch and (observed or _has_libgomp(contents)) else []
    external = external_patterns([*more_external, *gomp])
    own_folders = {layout.installed_folder(name) for name in contents.binaries}
    from_toolkit: dict[str, None] = {}
    for name, binary in contents.binaries.items():
        searched = layout.searched_folders(name, binary.rpaths)
        looks_in_others = any(f.startswith(f"{layout.SITE}/") for f in searched - own_folders)
        for library in binary.needed:
            if library in inside or policy.provides(library):
                continue
            if matches(library, nvidia.LIBRARIES) and not matches(library, more_external):
                from_toolkit[library] = None
            elif matches(library, external):
                continue
            elif not (required and looks_in_others):
                yield Finding(
                    "libraries",
                    f"{name} needs {library}, which is neither in the wheel nor in {policy.name}",
                    'Bundle it, or leave it to users by naming it in "wheel.external_libs".',
                )
            elif not observed:
                message = f"{name} needs {library}, which one of its requirements must bring"
                yield Finding(
                    "libraries",
                    message,
                    "Install the wheel in a clean environment, and check that it imports.",
                    is_risk=True,
                )
    if from_toolkit and not (observed or contents.uses_torch or _requires_nvidia(required)):
        message = f"it needs {some(list(from_toolkit))}, but requires no package that has them"
        yield Finding("cuda-libs", message, CUDA_LIBS_HINT, is_risk=True)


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


def check_torch_pin(contents: Contents) -> Iterator[Finding]:
    """Check that torch is pinned, because its C++ ABI changes with each minor release."""
    if not (linked := contents.linked_to_torch):
        return
    wanted, pin = contents.torch_requirements, 'Set "wheel": {"pin_torch": true}.'
    if not wanted:
        message = f"{some(linked)} links to torch, but the wheel does not require torch"
        yield Finding("torch-pin", message, pin, is_risk=True)
        return
    series = [[f"2.{minor}.{patch}" for patch in range(3)] for minor in range(60)]
    allowed = (sum(any(r.specifier.filter(own)) for own in series) for r in wanted)
    unstable = [
        name
        for name in linked
        if any(_TORCH_CXX.match(symbol.name) for symbol in contents.binaries[name].imports)
    ]
    if unstable and min(allowed) > 1:
        message = (
            f"{some(unstable)} uses the C++ ABI of one torch release, but the wheel requires "
            f"{wanted[0]}: pip may install it beside another, where it fails to import"
        )
        yield Finding("torch-pin", message, pin, is_risk=True)
