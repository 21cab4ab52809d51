"""Where a wheel's files are once it is installed. RPATHs are relative to those places.

Paths here start at the environment's top folder, such as a venv's.
"""

import posixpath
import re

# One name stands for the folder of every Python version.
SITE = "lib/python3/site-packages"
_SCHEMES = {"purelib": SITE, "platlib": SITE, "scripts": "bin", "data": ".", "headers": "include"}
_ORIGIN = ("$ORIGIN", "${ORIGIN}")


def installed_path(member: str) -> str:
    """For example, `pkg-1.0.data/scripts/tool` becomes `bin/tool`."""
    found = re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", member, re.DOTALL)
    top, rest = (_SCHEMES[found[1]], found[2]) if found and found[1] in _SCHEMES else (SITE, member)
    return posixpath.normpath(f"{top}/{rest}")


def installed_folder(member: str) -> str:
    return posixpath.dirname(installed_path(member)) or "."


def is_relative(entry: str) -> bool:
    """Whether an RPATH entry starts at $ORIGIN, and so means the same on a user's machine."""
    return entry.split("/")[0] in _ORIGIN


def rpath_folder(member: str, entry: str) -> str | None:
    """The folder that one of a binary's RPATH entries names, or None if it is outside."""
    if not is_relative(entry):
        return None
    path = posixpath.normpath(posixpath.join(installed_folder(member), *entry.split("/")[1:]))
    return (
        None if path.split("/")[0] == ".." else re.sub(r"^lib/python3\.\d+t?", "lib/python3", path)
    )


def searched_folders(member: str, rpaths: list[str]) -> set[str]:
    return {folder for entry in rpaths if (folder := rpath_folder(member, entry))}


def rpaths_to(member: str, folder: str, pythons: list[str]) -> list[str]:
    """The RPATH entries that lead from a binary to a folder.

    A path into site-packages from outside contains the Python version, so each Python needs one.
    """
    way = posixpath.relpath(f"/{folder}", f"/{installed_folder(member)}")
    if way == ".":
        return ["$ORIGIN"]
    inside = installed_folder(member).startswith(SITE)
    ways = [way] if inside else [way.replace("python3/", f"python{p}/", 1) for p in pythons]
    return [f"$ORIGIN/{one}" for one in dict.fromkeys(ways)]
