"""What decides a compile's result, though ccache's depend mode does not see it.

That mode remembers the files that the compiler read as headers. It knows nothing of those that
were only looked for, nor of those that the assembler embeds.
"""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from .common import output

HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl")
COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", *HEADERS)
_EMBEDS = ".incbin"
_PROBE = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"](?:[^>"\n]*/)?([^>"\n/]+)[>"]')


def marks_of(name: str, content: bytes) -> list[str]:
    """The names of the headers that a source asks after, and whether it embeds a file."""
    if not name.endswith(COMPILED):
        return []
    probed = _PROBE.findall(content) if b"__has_include" in content else []
    embeds = name.endswith(HEADERS) and _EMBEDS.encode() in content
    return sorted({*map(os.fsdecode, probed), *([_EMBEDS] if embeds else [])})


def system_folders(compiler: str, nvcc: Path | None) -> list[str]:
    """Where the compilers look without being told."""
    said = output("sh", "-c", '"$0" -xc++ -E -v /dev/null 2>&1', compiler) or ""
    folders = said.partition("#include <...> search starts here:")[2].partition("End of")[0].split()
    cuda = (
        [nvcc.resolve().parent.parent / name for name in ("include", "include/cccl")]
        if nvcc
        else []
    )
    return [*folders, *map(str, cuda)]


def describe(tree: Path, marks: Mapping[str, list[str]], folder: Path) -> dict[str, str]:
    """Write the launcher's lists of headers, and return its variables. `marks` has every source."""
    every = {mark for own in marks.values() for mark in own}
    named = [(name.rpartition("/")[2], f"{tree}/{name}") for name in sorted(marks)]
    headers = [(base, path) for base, path in named if base.endswith(HEADERS)]
    uses = Counter(base for base, _ in headers)
    lists = {
        "headers": [path for _, path in headers],
        "namesakes": [path for base, path in headers if uses[base] > 1],
        "probed": [path for base, path in named if base in every],
    }
    for name, paths in lists.items():
        (folder / name).write_bytes(os.fsencode("".join(f"{path}\n" for path in paths)))
    return {"VBUILD_TREE": f"{tree}/", "VBUILD_EMBEDS": "1" if _EMBEDS in every else ""}
