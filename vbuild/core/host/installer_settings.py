"""The package indexes that the user has set up for uv or pip.

Without them, the name of a private package would fetch a stranger's from PyPI.
"""

import configparser
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from vbuild.core.errors import InputError
from vbuild.core.text import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Settings = tuple[str | None, list[str]]
"""The index in place of PyPI, and the further ones."""


def own_indexes() -> Settings:
    """Indexes that are folders are left out, because they have no pages to read."""
    found = [*_of_uv(), *_of_pip()]
    defaults = [url for url, _ in found if url and _is_served(url)]
    further = [url for _, urls in found for url in urls if _is_served(url)]
    return next(iter(defaults), None), list(dict.fromkeys(further))


def _is_served(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _of_uv() -> Iterator[Settings]:
    get = os.environ.get
    default = get("UV_DEFAULT_INDEX") or get("UV_INDEX_URL", "")
    further = f"{get('UV_INDEX', '')} {get('UV_EXTRA_INDEX_URL', '')}".split()
    yield _with_login(default), list(map(_with_login, further))

    files = [_user_folder() / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    files = [Path(get("UV_CONFIG_FILE", ""))] if get("UV_CONFIG_FILE") else files
    for file in filter(Path.is_file, () if get("UV_NO_CONFIG") else files):
        try:
            document = tomllib.loads(read_text(file))
        except tomllib.TOMLDecodeError as error:
            raise InputError(str(error), where=str(file), hint="Correct the file.") from error
        for table in (document.get("pip", {}), document):
            for index in (one for one in table.get("index", ()) if not one.get("explicit")):
                url = _with_login(f"{index.get('name', '')}={index.get('url', '')}")
                yield (url, []) if index.get("default") else (None, [url])
            yield table.get("index-url"), table.get("extra-index-url", [])


def _with_login(text: str) -> str:
    """uv writes an index as `URL` or `NAME=URL`, and takes a named one's login from variables."""
    if not (named := re.fullmatch(r"([\w.-]*)=(.*)", text)):
        return text
    start = f"UV_INDEX_{re.sub(r'[.-]', '_', named[1]).upper()}"
    parts = (os.environ.get(f"{start}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    login = ":".join(quote(part, safe="") for part in parts)
    return named[2] if login == ":" else named[2].replace("://", f"://{login}@", 1)


def _of_pip() -> Iterator[Settings]:
    get = os.environ.get
    yield get("PIP_INDEX_URL"), get("PIP_EXTRA_INDEX_URL", "").split()

    active = get("VIRTUAL_ENV") or get("CONDA_PREFIX")
    files = [get("PIP_CONFIG_FILE"), active and f"{active}/pip.conf"]
    files += [f"{_user_folder()}/pip/pip.conf", f"{Path.home()}/.pip/pip.conf"]
    files += ["/etc/pip.conf", "/etc/xdg/pip/pip.conf"]
    for file in filter(None, () if files[0] == os.devnull else files):
        parser = configparser.RawConfigParser()
        try:
            parser.read(file, "utf-8-sig")
        except (configparser.Error, UnicodeError) as error:
            # The parser's message may quote a password.
            raise InputError("cannot be parsed", where=file, hint="Correct the file.") from error
        for section in ("install", "global"):
            with suppress(KeyError):
                values = {key.replace("_", "-"): value for key, value in parser[section].items()}
                yield values.get("index-url"), values.get("extra-index-url", "").split()


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
