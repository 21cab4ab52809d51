"""Read the SOURCE arguments of `vbuild install`."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from vbuild.common.sources import spec
from vbuild.core.errors import InputError

_WITH_EXTRAS = re.compile(r"(.+?)(\[[\w\s,.-]*\])?", re.DOTALL)


@dataclass(frozen=True)
class Wanted:
    text: str
    """A folder's path, or a source as a manifest has it."""
    folder: Path | None = None
    extras: str = ""
    """Such as `[dev]`."""


def read_wanted(text: str, *, editable: bool) -> Wanted:
    """As for pip, a bare word is a name on the index, unless -e is given. `./word` is a folder."""
    found = _WITH_EXTRAS.fullmatch(text := text.strip())
    name, extras = (found[1], found[2] or "") if found and not Path(text).exists() else (text, "")
    shown = re.sub(r"(?<=://)[^/]*@|\?.*", "", text)
    if name.endswith(".whl"):
        raise InputError(
            "is a wheel, which needs no build", where=shown, hint="Install it with pip."
        )
    is_path = "://" not in name and (editable or "/" in name or name.startswith("."))
    if name.endswith(spec.ARCHIVES) and Path(name).is_file() and not editable:
        return Wanted(Path(name).absolute().as_uri(), None, extras)
    if is_path and name and Path(name).is_dir():
        return Wanted(name, Path(name).resolve(), extras)
    if is_path or editable:
        hint = "-e takes a checkout. Clone the project first." if editable else "Check the path."
        raise InputError("is not a folder", where=shown, hint=hint)
    try:
        if spec.parse(name).name and "://" not in text.partition("@")[0]:
            asked = sorted(Requirement(text).extras)
            extras = f"[{','.join(asked)}]" if asked else ""
            name = re.sub(r"\[[^]]*\]", "", text, count=1) if asked else text
    except ValueError as error:
        message = str(error).replace('goes in "package_dir"', "is written as ./NAME")
        raise InputError(message, where=shown) from error
    return Wanted(name, None, extras)
