"""The package indexes that the user has set up for uv or pip.

Without them, the name of a private package would fetch a stranger's from PyPI.
"""

import configparser
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from vbuild.core.errors import InputError
from vbuild.core.text import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class Indexes(NamedTuple):
    """Indexes that are folders are left out, because they have no pages to read."""

    default: list[str]
    """The first of these takes the place of PyPI."""
    further: list[str]
    of_pip: bool = False


def own_indexes(environment: Path | None = None) -> Indexes:
    """Return uv's, or else pip's. `environment` has a pip.conf. Default: the active one."""
    of_uv = _of_uv()
    return of_uv if any(of_uv) else _of_pip(environment)


def _served(*urls: str) -> list[str]:
    return [url for url in urls if url.startswith(("http://", "https://"))]


def _of_uv() -> Indexes:
    """uv adds up the further indexes of its variables and its files."""
    get = os.environ.get
    default = _served(_with_login(get("UV_DEFAULT_INDEX", "")), get("UV_INDEX_URL", ""))
    named = f"{get('UV_INDEX', '')} {get('UV_EXTRA_INDEX_URL', '')}".split()
    found = Indexes(default, _served(*map(_with_login, named)))

    files = [Path("uv.toml"), _user_folder() / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    files = [Path(get("UV_CONFIG_FILE", ""))] if get("UV_CONFIG_FILE") else files
    for file in filter(Path.is_file, () if get("UV_NO_CONFIG") else files):
        try:
            document = tomllib.loads(read_text(file))
            for table in (document.get("pip", {}), document):
                _add_table(table, found)
        except (tomllib.TOMLDecodeError, AttributeError, TypeError) as error:
            hint = "Run `uv pip list`, which names the fault, and correct it."
            raise InputError("is not valid for uv", where=str(file), hint=hint) from error
    return found


def _add_table(table: dict[str, Any], found: Indexes) -> None:
    for index in (one for one in table.get("index", ()) if not one.get("explicit")):
        url = _with_login(f"{index.get('name', '')}={index.get('url', '')}")
        (found.default if index.get("default") else found.further).extend(_served(url))
    found.default.extend(_served(table.get("index-url", "")))
    found.further.extend(_served(*table.get("extra-index-url", ())))


def _with_login(text: str) -> str:
    """uv writes an index as `URL` or `NAME=URL`, and takes a named one's login from variables."""
    if not (named := re.fullmatch(r"([\w.-]*)=(.*)", text)):
        return text
    start = f"UV_INDEX_{re.sub(r'[.-]', '_', named[1]).upper()}"
    parts = (os.environ.get(f"{start}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    login = ":".join(quote(part, safe="") for part in parts)
    return named[2] if login == ":" else named[2].replace("://", f"://{login}@", 1)


def _of_pip(environment: Path | None) -> Indexes:
    """pip takes each key from the last place that has it."""
    get = os.environ.get
    prefix = environment or get("VIRTUAL_ENV") or get("CONDA_PREFIX")
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", f"{Path.home()}/.pip/pip.conf"]
    files += [f"{_user_folder()}/pip/pip.conf", *([f"{prefix}/pip.conf"] if prefix else [])]
    files = [] if get("PIP_CONFIG_FILE") == os.devnull else [*files, get("PIP_CONFIG_FILE", "")]
    parser = configparser.RawConfigParser()
    for file in files:
        try:
            parser.read(file, "utf-8-sig")
        except (configparser.Error, UnicodeError) as error:
            # The parser's message may quote a password.
            hint = "Run `pip config list`, which names the fault, and correct it."
            raise InputError("is not valid for pip", where=file, hint=hint) from error
    sections = filter(parser.has_section, ("global", "install"))
    values = {f"PIP_{k.upper().replace('-', '_')}": v for s in sections for k, v in parser.items(s)}
    keys = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")
    default, further = (_served(*(get(key) or values.get(key, "")).split()) for key in keys)
    return Indexes(default, further, of_pip=True)


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
