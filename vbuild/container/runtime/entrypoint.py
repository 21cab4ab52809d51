"""Check that a command could start, without starting it: `entrypoint.py PROGRAM ARGUMENT...`.

The program may be a server, or need a GPU. So this only finds it and its interpreter or libraries.
Of a Python program it also runs the imports at its top. It runs as the image's user, on its Python.
"""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path


def _run_imports(source: bytes, name: str, package: str | None = None) -> None:
    tree = ast.parse(source, name)
    statements = tree.body[ast.get_docstring(tree) is not None :]
    # Any other statement may start the program, or change sys.path for the imports after it.
    tree.body = list(takewhile(lambda n: isinstance(n, (ast.Import, ast.ImportFrom)), statements))
    exec(compile(tree, name, "exec"), {"__name__": "entrypoint", "__package__": package})


def _check_module(name: str) -> None:
    sys.path.insert(0, "")
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        spec = importlib.util.find_spec(name := f"{name}.__main__")
    if not spec:
        sys.exit(f"There is no module {name}.")
    if spec.origin and spec.origin.endswith(".py"):
        _run_imports(Path(spec.origin).read_bytes(), spec.origin, spec.parent)


def _check_python(arguments: list[str]) -> None:
    words = iter(arguments)
    for word in words:
        if word in ("-W", "-X"):
            next(words, "")
        elif re.fullmatch(r"-[A-Za-z]*[cm]", word) or word == "-":
            if word.endswith("m") and (module := next(words, "")):
                _check_module(module)
            return
        elif not word.startswith("-"):
            if not Path(word).is_dir():
                sys.path.insert(0, str(Path(word).resolve().parent))
                _run_imports(Path(word).read_bytes(), word)
            return


def check(program: str, arguments: list[str]) -> None:
    if not (path := shutil.which(program)):
        is_there = shutil.which(program, os.F_OK)
        sys.exit(f"{program} is not executable." if is_there else f"There is no {program!r}.")
    with Path(path).open("rb") as file:
        start = file.readline(1024)
    if start.startswith(b"#!"):
        # Only these characters separate words there: a script with CRLF names "/bin/sh\r".
        interpreter, *options = re.findall(r"[^ \t\n]+", os.fsdecode(start[2:])) or [""]
        if Path(interpreter).name == "env":
            interpreter, *options = (word for word in options if not re.match(r"-|\w+=", word))
        check(interpreter, [*options, path])
    elif not start.startswith(b"\x7fELF"):
        sys.exit(f"{path} does not start with #!, so the kernel cannot run it.")
    elif Path(path).parent == Path(sys.executable).parent and Path(path).name.startswith("python"):
        _check_python(arguments)
    elif Path(path).name in ("sh", "bash") and arguments and not arguments[0].startswith("-"):
        Path(arguments[0]).read_bytes()
    elif shutil.which("ldd"):
        listing = subprocess.run(["ldd", path], capture_output=True, text=True).stdout
        if missing := re.findall(r"(\S+) => not found", listing):
            sys.exit(f"{path} needs {', '.join(missing)}, which the image lacks.")


if __name__ == "__main__":
    # That is this file's folder.
    del sys.path[0]
    check(sys.argv[1], sys.argv[2:])
