"""In an abi3 wheel, every module must load on every Python that the tag promises."""

import re
from collections.abc import Iterator

from vbuild.common.wheelcheck.contents import Contents
from vbuild.common.wheelcheck.findings import Finding, some

ONE_PYTHON = re.compile(r"\.cpython-(\d+t?)m?-[^/]*\.so$")


def check_abi3(contents: Contents) -> Iterator[Finding]:
    minors = [
        int(found[1])
        for tag in contents.tags
        if tag.abi == "abi3" and (found := re.fullmatch(r"cp3(\d+)", tag.interpreter))
    ]
    if not minors:
        return
    oldest, promise = min(minors), f"the tag promises Python 3.{min(minors)} and later"
    # Its import takes 50 ms, and most wheels are not abi3.
    from abi3info import DATAS, FUNCTIONS  # type: ignore[import-untyped]

    added = {symbol.name: item.added.minor for symbol, item in (*FUNCTIONS.items(), *DATAS.items())}
    own = {s.name for binary in contents.binaries.values() for s in binary.symbols if s.is_defined}
    for name, binary in contents.binaries.items():
        if found := ONE_PYTHON.search(name):
            # This is allowed next to a module for all Pythons, as a faster one for this Python.
            stem = name[: found.start()]
            if not {f"{stem}.abi3.so", f"{stem}.so"} & contents.binaries.keys():
                message = f"{name} loads only on Python 3.{found[1][1:]}, but {promise}"
                yield Finding("abi3", message, "Build it for the limited API.")
            continue
        used = sorted({s.name for s in binary.imports if s.name.startswith(("Py", "_Py"))} - own)
        hint = f"Compile it with Py_LIMITED_API=0x03{oldest:02X}0000, or change the wheel's tag."
        if newer := [f"{s} (3.{added[s]})" for s in used if added.get(s, 0) > oldest]:
            yield Finding("abi3", f"{name} uses {some(newer)}, but {promise}", hint)
        if unstable := [symbol for symbol in used if symbol not in added]:
            yield Finding("abi3", f"{name} uses {some(unstable)}, outside the stable ABI", hint)
