"""Track the inputs of an object that its compiler does not list, and that ccache would miss.

These are precompiled headers, files that the assembler includes or embeds, the compiler's own
programs, and headers that were searched for but not found. ccache stores a compile's dependency
file with its object, so these inputs are appended to that file, encoded as one make target with no
prerequisites. They then go wherever the object goes, and the launcher checks them after each hit.

This is imported for each compile, so it imports next to nothing.
"""

from __future__ import annotations

import os
import zlib

from vbuild.container.observe import trace

# The launcher sets these for the compile that ccache may run. After a hit, there is no log.
DEPFILE_VARIABLE, LOG_VARIABLE = "VBUILD_DEPFILE", "VBUILD_COMPILE_TRACE"
_START, _END = b"\nvbuild-inputs-", b":\n"
_ABSENT = "-"
# With CCACHE_PCH_EXTSUM, ccache hashes NAME.gch.sum in place of a precompiled header.
_PRECOMPILED, _IDENTITY = ".gch", ".sum"
# The loader's cache only points to libraries, and those are recorded as inputs themselves.
_NO_INPUTS = ("/proc/", "/sys/", "/dev/", "/etc/ld.so.cache")


def _digest(path: str, scratch: str) -> str:
    """Hash a file once for the whole step, because every compile reads the same large programs."""
    try:
        # Always open the file, so that the observer sees that this compile depends on it.
        handle = os.open(path, os.O_RDONLY)
    except OSError:
        return _ABSENT
    status = os.fstat(handle)
    os.close(handle)
    if path.endswith(_PRECOMPILED) and (identity := _identity_of(path, status.st_mtime_ns)):
        return identity
    memo = (
        f"{scratch}/digests/{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
    )
    try:
        return os.readlink(memo)
    except FileNotFoundError:
        pass
    import hashlib

    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(2**20):
                digest.update(block)
        os.symlink(digest.hexdigest()[:32], memo)
    except FileExistsError:
        pass
    except IsADirectoryError:
        return "folder"
    return digest.hexdigest()[:32]


def _identity_of(header: str, mtime_ns: int) -> str | None:
    """Return what `identify_header` wrote, unless the header has been replaced since."""
    try:
        with open(header + _IDENTITY) as file:
            return file.read() if os.fstat(file.fileno()).st_mtime_ns == mtime_ns else None
    except OSError:
        return None


def identify_header(output: str, command: list[str], log: str, scratch: str) -> None:
    """After a compile, give a precompiled header a digest of its command and all of its inputs.

    GCC writes other bytes each time. If objects were cached under those, they would never hit.
    """
    if not output.endswith(_PRECOMPILED):
        return
    trace.flush()
    if (inputs := _unlisted(log, set(), scratch)) is None:
        if os.access(output + _IDENTITY, os.F_OK):
            os.unlink(output + _IDENTITY)
        return
    import hashlib

    flags = [os.environ.get("CCACHE_NAMESPACE"), *(word for word in command if scratch not in word)]
    text = repr([os.getcwd(), flags, sorted(inputs.items())])
    with open(output + _IDENTITY, "w") as file:
        file.write(hashlib.sha256(os.fsencode(text)).hexdigest()[:32])
    written = os.stat(output).st_mtime_ns
    os.utime(output + _IDENTITY, ns=(written, written))


def _first_missing(path: str, exists: dict[str, bool]) -> str:
    """Return the outermost missing part of a path.

    One entry for a missing `include/cub` covers the hundreds of headers that were looked for in it.
    """
    while (folder := path.rpartition("/")[0]) and folder != path:
        if folder not in exists:
            exists[folder] = os.access(folder, os.F_OK)
        if exists[folder]:
            break
        path = folder
    return path


def _unlisted(log: str, listed: set[str], scratch: str) -> dict[str, str] | None:
    """Return the digest of each input that is not in `listed`, or None if the log is incomplete."""
    here, ignored = f"{os.getcwd()}/./", (*_NO_INPUTS, f"{scratch}/")
    read: dict[str, str] = {}
    missing: dict[str, str] = {}
    written = set()
    for kind, given, real in trace.entries(log):
        if kind == trace.BLIND:
            return None
        if kind == trace.WRITE:
            written.add(real)
        elif kind in (trace.READ, trace.MISSING) and not real.startswith(ignored):
            # Keep paths relative: the object may be reused in another folder, as by another Python.
            (read if kind == trace.READ else missing)[given.removeprefix(here)] = real
    if not read:
        return None
    exists: dict[str, bool] = {}
    absent = (_first_missing(path, exists) for path, real in missing.items() if real not in written)
    inputs = dict.fromkeys(absent, _ABSENT)
    for path, real in read.items():
        if real not in written and real not in listed and os.path.normpath(path) not in listed:
            inputs[path] = _digest(path, scratch)
    return inputs


def start_log(log: str) -> None:
    """Start the log for one compile. The file stays empty if the build is not observed."""
    os.close(os.open(log, os.O_CREAT))
    trace.start_own_log(log)


def add_to(depfile: str, log: str, scratch: str) -> None:
    """Append the unlisted inputs to the depfile, after a compile and before ccache stores it."""
    trace.flush()
    try:
        with open(depfile, "rb") as file:
            words = os.fsdecode(file.read()).replace("\\ ", "\0").split()
    except FileNotFoundError:
        return
    listed = {os.path.normpath(word.replace("\0", " ")) for word in words}
    inputs = _unlisted(log, listed, scratch)
    os.truncate(log, 0)
    if inputs is not None:
        text = os.fsencode("\0".join(f"{digest} {path}" for path, digest in inputs.items()))
        with open(depfile, "ab") as file:
            file.write(_START + zlib.compress(text).hex().encode() + _END)


def take_from(depfile: str) -> bytes | None:
    """Remove the appended inputs from the depfile, before the build tool reads it. Return them."""
    try:
        with open(depfile, "rb+") as file:
            own, found, rest = file.read().partition(_START)
            if not found:
                return None
            file.truncate(len(own))
    except FileNotFoundError:
        return None
    return zlib.decompress(bytes.fromhex(rest.partition(b":")[0].decode()))


def are_unchanged(inputs: bytes, scratch: str) -> bool:
    for entry in os.fsdecode(inputs).split("\0") if inputs else ():
        digest, _, path = entry.partition(" ")
        if os.access(path, os.F_OK) if digest == _ABSENT else _digest(path, scratch) != digest:
            return False
    return True
