"""Placeholder objects, which let a shard list a build's compiles without running them.

During that listing (the survey), the launcher records each compile and writes a placeholder as its
output. A placeholder is a valid object with none of the project's code. It contains the compile's
id, so it can be found inside an archive or a library. Linking one gives another placeholder. If the
build runs or loads one, it logs its ids and exits, which tells step.py that those files must really
be compiled.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from vbuild.container.compile.command_line import output_of
from vbuild.container.paths import BUILD_ROOT, SCRATCH

FOLDER = SCRATCH / "shard"
_DEFERRED, _REAL, _RAN = FOLDER / "deferred", FOLDER / "real", FOLDER / "ran"
_TEMPLATE, _COMPILER = FOLDER / "template.o", FOLDER / "compiler"
# This variable is set in the launcher's environment during the survey.
VARIABLE = "VBUILD_SURVEY"
_MARK, _BLANK = "vbuild-placeholder:", "0" * 24
_IDS = re.compile(f"{_MARK}([0-9a-f]{{{len(_BLANK)}}})".encode())
_SOURCE = """\
#include <fcntl.h>
#include <unistd.h>
static const char ids[] = "{ids}";
__attribute__((constructor)) static void report(void) {{
  int file = open("{ran}", O_WRONLY | O_APPEND | O_CREAT, 0666);
  _exit(write(file, ids, sizeof ids) < 0);
}}
__attribute__((weak)) int main(void) {{ return 0; }}
"""
# A build keeps its objects in these folders. An object that goes elsewhere is a compiler probe.
_BUILD_FOLDERS = (f"{BUILD_ROOT}/", "/cache/cargo/")
# With these flags a compile writes no object, or writes something that later compiles read.
_NOT_ONLY_AN_OBJECT = re.compile(r"-[ESM]|-MM|-fsyntax-only|(-x)?c(\+\+)?-header|-fmodule.*")
_GIVES_OBJECT = {"-r", "-dlink", "--device-link"}
_SMALL, _MAIN = 2048, re.compile(rb"\bmain\s*\(")
_THIN_ARCHIVE = b"!<thin>\n"


@dataclass(frozen=True)
class Compile:
    source: str
    output: str
    folder: str
    command: list[str]
    """The launcher's whole command line."""
    env: dict[str, str]

    @property
    def id(self) -> str:
        digest = hashlib.sha256(os.fsencode(f"{self.source}\0{self.output}"))
        return digest.hexdigest()[: len(_BLANK)]


def prepare(compiler: str, real: Iterable[str]) -> None:
    """Set up a survey. `real` holds the ids of the compiles that must not be deferred."""
    _DEFERRED.mkdir(parents=True)
    _REAL.mkdir()
    for name in real:
        (_REAL / name).touch()
    _COMPILER.write_text(compiler)
    _write_object([_BLANK], _TEMPLATE)


def deferred() -> list[Compile]:
    return [Compile(**json.loads(path.read_bytes())) for path in _DEFERRED.iterdir()]


def that_ran() -> set[str]:
    """The ids of the placeholders that the build has run or loaded."""
    return _ids_in(_RAN) if _RAN.exists() else set()


def _write_object(ids: Iterable[str], path: Path) -> None:
    text = _SOURCE.format(ids=" ".join(_MARK + name for name in ids), ran=_RAN)
    command = [_COMPILER.read_text(), "-xc", "-fPIC", "-c", "-", "-o", str(path)]
    # The environment is emptied, so that this call does not go through the launcher again.
    subprocess.run(command, input=text.encode(), env={"PATH": os.environ["PATH"]}, check=True)


def is_embedded_in(output: str) -> bool:
    """Say whether a real object contains a placeholder, as after `.incbin`, and log it as used."""
    if ids := _ids_in(Path(output)):
        with _RAN.open("a") as file:
            file.write(" ".join(_MARK + name for name in ids))
        print(f"vbuild: {output} holds a placeholder, so it is not kept", file=sys.stderr)
    return bool(ids)


def _is_probe(source: str) -> bool:
    """Say whether a compile may be a test of the compiler, which needs a true answer."""
    path = Path(source)
    if source.startswith(("/tmp/", "/dev/")):
        return True
    return path.is_file() and path.stat().st_size < _SMALL and bool(_MAIN.search(path.read_bytes()))


def defer(arguments: list[str], source: str, depfile: str | None, command: list[str]) -> bool:
    """Write a placeholder for a compile into a build folder, and say whether it did."""
    output = os.path.realpath(output_of(arguments) or f"{Path(source).stem}.o")
    if not output.startswith(_BUILD_FOLDERS) or any(map(_NOT_ONLY_AN_OBJECT.fullmatch, arguments)):
        return False
    env = {name: value for name, value in os.environ.items() if name != VARIABLE}
    own = Compile(source, output, str(Path.cwd()), command, env)
    if (_REAL / own.id).exists() or _is_probe(source):
        return False
    (_DEFERRED / own.id).write_text(json.dumps(asdict(own)))
    # It may be a link to another file.
    Path(output).unlink(missing_ok=True)
    Path(output).write_bytes(_TEMPLATE.read_bytes().replace(_BLANK.encode(), own.id.encode()))
    if depfile:
        Path(depfile).write_text((output_of(arguments) or output).replace(" ", "\\ ") + ":\n")
    return True


def link(compiler: str, arguments: list[str]) -> bool:
    """If a link takes a placeholder, write one as its output too, and return True."""
    words, output = list(_expanded(arguments)), output_of(arguments)
    output = output or output_of(words) or "a.out"
    inputs = {word: held for word in words if word != output and (held := _ids_of(word, words))}
    if not inputs:
        return False
    ids = sorted(set().union(*inputs.values()))
    if _GIVES_OBJECT.intersection(words):
        _write_object(ids, Path(output))
        return True
    _write_object(ids, own := FOLDER / f"{os.getpid()}.o")
    # The flags stay, because a build may go on to edit the RPATH that they give.
    flags = [
        word for word in words if word not in inputs and (word == output or not _is_code(word))
    ]
    shared = ["-shared"] if {"-shared", "--shared"}.intersection(words) else []
    env = {name: value for name, value in os.environ.items() if name != "VBUILD_LAUNCHER"}
    for command in ([compiler, *flags], [_COMPILER.read_text(), *shared, "-o", output]):
        if not subprocess.run([*command, str(own)], env=env, capture_output=True).returncode:
            return True
    return False


def _expanded(arguments: Iterable[str]) -> Iterator[str]:
    """Yield the arguments, with each response file replaced by its contents."""
    words = iter(arguments)
    for word in words:
        if word in ("--options-file", "-optf"):
            word = f"@{next(words, '')}"
        if word.startswith("@") and Path(word[1:]).is_file():
            yield from _expanded(shlex.split(os.fsdecode(Path(word[1:]).read_bytes())))
        else:
            yield word


def _is_code(word: str) -> bool:
    """Say whether an argument names code, which may need a symbol that a placeholder lacks."""
    is_source = word.endswith((".c", ".cc", ".cpp", ".cxx", ".cu"))
    return not word.startswith("-") and (is_source or word.endswith((".o", ".a", ".rlib")))


def _ids_of(word: str, words: Sequence[str]) -> set[str]:
    """Return the placeholder ids in the files that one argument of a link command names."""
    names = re.split("[,=]", word)
    if word.startswith("-l"):
        pairs = zip(words, [*words[1:], ""], strict=True)
        folders = [flag[2:] or following for flag, following in pairs if flag.startswith("-L")]
        files = [word[3:]] if word[2:3] == ":" else [f"lib{word[2:]}{end}" for end in (".so", ".a")]
        names = [f"{folder}/{file}" for folder in folders for file in files]
    return {found for name in {word, *names} for found in _ids_in(Path(name))}


def _ids_in(path: Path) -> set[str]:
    with suppress(OSError, ValueError):
        # A file that is older than the survey, such as a library of torch, has no placeholder.
        if path.is_file() and path.stat().st_ctime >= _TEMPLATE.stat().st_ctime:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                if data[: len(_THIN_ARCHIVE)] != _THIN_ARCHIVE:
                    return {found.decode() for found in _IDS.findall(data)}
                members = [os.fsdecode(name) for name in re.findall(rb"([^\n]+)/\n", data)]
            return {found for name in members for found in _ids_in(path.parent / name)}
    return set()
