"""Inline `-r FILE` in requirements, so that a layer depends only on the resulting lines."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from vbuild.core.errors import InputError
from vbuild.core.text import read_text, shown

_INCLUDE = re.compile(r"(?:-r\s*|--requirement[=\s]\s*)(.+)")
_UNSUPPORTED = ("-c", "--constraint", "-e", "--editable", ".", "/")
_RELATIVE_LINKS = re.compile(r"""(-f|--find-links)[=\s"']*(?![=\s"'/$]|[\w+]+:/)""")
# These work on pip's command line, as in cibuildwheel's lists, but not in a requirements file.
_COMMAND_LINE_ONLY = {
    *("-r", "--requirement", "--no-deps", "-U", "--upgrade", "--force-reinstall"),
    *("--no-build-isolation", "--no-cache-dir", "--user"),
}
_CREDENTIALS = re.compile(r"https?://(?![^/@\s]*\$\{)[^/@\s]+@")


def requirement_name(line: str) -> str:
    found = re.match(r"[A-Za-z0-9][\w.-]*", line.strip())
    return canonicalize_name(found[0]) if found else ""


def check_public(line: str, where: str) -> None:
    if _CREDENTIALS.search(line):
        raise InputError(
            "a requirement's URL holds credentials, which would reach a layer",
            where=where,
            hint="Remove them, and build with --secret id=netrc,src=FILE.",
        )


def expand(lines: Iterable[str], folder: Path, where: str) -> list[str]:
    """Inline each `-r FILE`, relative to `folder`. `where` locates the lines in errors."""
    return list(dict.fromkeys(_expand(((line, where) for line in lines), folder, set())))


def _expand(lines: Iterable[tuple[str, str]], folder: Path, seen: set[Path]) -> Iterator[str]:
    for line, where in lines:
        check_public(line, where)
        if included := _INCLUDE.fullmatch(line.strip()):
            path = (folder / included[1]).resolve()
            if not path.is_file():
                raise InputError(
                    f"there is no file {shown(path)}", where=where, hint="Correct the path."
                )
            if path not in seen:
                seen.add(path)
                yield from _expand(_read(path), path.parent, seen)
        elif line.strip().startswith(_UNSUPPORTED) or _RELATIVE_LINKS.match(line.strip()):
            raise InputError(
                f'"{line}" needs files, but requirements are installed without the sources',
                where=where,
                hint='For a package of this repository, list its folder under "packages", and '
                'require it by name. Install anything else in "setup", which can be given files.',
            )
        elif line.strip() in _COMMAND_LINE_ONLY:
            raise InputError(
                f'"{line}" is not a requirement',
                where=where,
                hint='Each entry is a line of a requirements file, such as "pytest" or "-r FILE". '
                "Leave out the options of pip's command line.",
            )
        else:
            yield line.strip()


def _read(path: Path) -> Iterator[tuple[str, str]]:
    pending = ""
    for number, text in enumerate(read_text(path, limit_mb=4).split("\n"), 1):
        line = pending + re.sub(r"(^|\s)#.*", "", text).strip()
        pending = line[:-1] if line.endswith("\\") else ""
        if line and not pending:
            yield line, f"{shown(path)}:{number}"
