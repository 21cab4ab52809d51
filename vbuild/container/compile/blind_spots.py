"""What decides a build's result, though ccache and the build tools do not see it.

They remember the files that the compiler read as headers. They know nothing of those that were
only looked for, of those that the assembler embeds, or of a variable that a build script read.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from vbuild.container.process import output
from vbuild.protocol.files import short_digest

HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl")
COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", *HEADERS)
ASSEMBLY = (".s", ".S")
REVISION = ("VBUILD_COMMIT", "VBUILD_DIRTY")
_HEADER_EMBEDS, _SOURCE_EMBEDS, _PROBES = "a header embeds", "a source embeds", "probes "
EMBEDDING = {_HEADER_EMBEDS, _SOURCE_EMBEDS}
_SCRIPTS = (".rs", ".cmake", "CMakeLists.txt", "meson.build")
_PROBE = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)[>"]')


def marks_of(name: str, content: bytes) -> list[str]:
    """The headers that a file asks after, whether it embeds another, the variables it reads."""
    if name.endswith(_SCRIPTS):
        return [variable for variable in REVISION if variable.encode() in content]
    if not name.endswith((*COMPILED, *ASSEMBLY)):
        return []
    probed = _PROBE.findall(content) if b"__has_include" in content else []
    marks = sorted({_PROBES + os.fsdecode(header) for header in probed})
    if b".incbin" in content:
        marks.append(_HEADER_EMBEDS if name.endswith(HEADERS) else _SOURCE_EMBEDS)
    return marks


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


def listing(folders: Iterable[str]) -> str:
    """A digest of the names in these folders: a new header there can change any compile."""
    walked: dict[str, list[str]] = {}
    names = []
    for top in folders:
        # CUDA's include/cccl lies in a folder that has been walked already.
        parent, _, last = top.rpartition("/")
        if parent in walked and not Path(top).is_symlink():
            inner = (name for name in walked[parent] if name.startswith(f"/{last}/"))
            walked[top] = [name[len(last) + 1 :] for name in inner]
        else:
            found = os.walk(top)
            walked[top] = sorted(
                f"{path[len(top) :]}/{n}" for path, _, files in found for n in files
            )
        names.append(walked[top])
    return short_digest(repr(names))


def describe(tree: Path, sources: Iterable[str], marks: set[str], folder: Path) -> dict[str, str]:
    """Write the launcher's lists of headers, and return its variables."""
    probes = sorted(mark.removeprefix(_PROBES) for mark in marks if mark.startswith(_PROBES))
    asked = {probe.rpartition("/")[2] for probe in probes}
    named = [(name.rpartition("/")[2], f"{tree}/{name}") for name in sorted(sources)]
    headers = [(base, path) for base, path in named if base.endswith(HEADERS)]
    uses = Counter(base for base, _ in headers)
    lists = {
        "headers": [path for _, path in headers],
        "namesakes": [path for base, path in headers if uses[base] > 1],
        "probed": [path for base, path in named if base in asked],
        "probes": probes,
    }
    for name, paths in lists.items():
        (folder / name).write_bytes(os.fsencode("".join(f"{path}\n" for path in paths)))
    return {"VBUILD_TREE": f"{tree}/", "VBUILD_EMBEDS": "1" if _HEADER_EMBEDS in marks else ""}
