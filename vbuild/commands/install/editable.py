"""Make an unpacked wheel editable: each file that is the checkout's becomes a link to it.

Files are matched by content, so this needs to know nothing about the backend or the layout.
"""

import base64
import csv
import json
import posixpath
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from vbuild.commands.install import editable_hook
from vbuild.commands.install.change import name_of, read_record
from vbuild.common.protocol.files import content_id, is_elf
from vbuild.common.protocol.inputs import Inputs

# Cython reads these inside the backend's own process, where a copy looks the same as a use.
_CYTHON = (".pyx", ".pxd", ".pxi")
_ONLY_METADATA = re.compile(
    r"(?i)(.*/)?((readme|licen[cs]e|copying|notice|authors)[^/]*|[^/]*\.(md|rst)|\.git\w+)"
)
_FOLLOWS_LINKS = re.compile(rb"\b(resolve|realpath)\(")
_SHARES_ITS_FOLDER = re.compile(rb"\b(extend_path|declare_namespace)\b")


class Checkout(NamedTuple):
    top: Path
    """The folder to which the names in `inputs` are relative."""
    project: Path
    inputs: Inputs
    command: str
    """The command that rebuilds it."""


def make_editable(dist_info: Path, checkout: Checkout, site: Path) -> None:
    """`dist_info` is in a stage. `site` is the site-packages that the stage will be merged into."""
    stage, top, rows = dist_info.parent, checkout.top, read_record(dist_info)
    members = {
        name: content_id(base64.urlsafe_b64decode(digest.partition("=")[2] + "=="))
        for name, digest, _ in rows
        if digest.startswith("sha256=") and not name.startswith(("../", f"{dist_info.name}/"))
    }
    empty = {name for name in members if not (stage / name).stat().st_size}
    folders, sources = match(members, empty, checkout.inputs.digests)
    sources = {name: source for name, source in sources.items() if not is_elf(stage / name)}
    is_compiled = {re.sub(r"\.[^/]*$", ".py", name) for name in members if name.endswith(".so")}
    has_built_files = any(not name.endswith(".py") for name in members.keys() - sources.keys())
    # A module that resolves its own path would look for the built files in the checkout.
    copies = {
        name: str(top / source)
        for name, source in sources.items()
        if name.endswith(".py") and has_built_files and _resolves_its_path(stage / name)
    }
    for name in sources.keys() - copies.keys():
        (stage / name).unlink()
        (stage / name).symlink_to(top / sources[name])

    live = {s for n, s in sources.items() if n not in is_compiled and not n.endswith(_CYTHON)}
    read = (name for name in checkout.inputs.read if not _ONLY_METADATA.fullmatch(name))
    inputs = sorted({*checkout.inputs.used, *({*read} - live)})
    state = {
        "name": name_of(dist_info),
        "checkout": str(top),
        "command": checkout.command,
        "folders": {folder: str(top / source) for folder, source in folders.items()},
        "copies": copies,
        "inputs": {name: (checkout.inputs.digests[name], None) for name in inputs},
    }
    hook = "_vbuild_editable_" + name_of(dist_info).replace("-", "_")
    tops = sorted({name.partition("/")[0].partition(".")[0] for name in members})
    origin = {"url": checkout.project.as_uri(), "dir_info": {"editable": True}}
    added = {
        f"{hook}.py": Path(editable_hook.__file__).read_bytes(),
        f"{hook}.pth": f"import {hook}; {hook}.start(*{tops!a})\n".encode(),
        f"{hook}.state": editable_hook.dumps(state),
        f"{dist_info.name}/direct_url.json": json.dumps(origin).encode(),
    }
    for name, content in added.items():
        (stage / name).unlink(missing_ok=True)
        (stage / name).write_bytes(content)
    # With a folder in RECORD, an uninstall also removes the links that imports have made there.
    own = [f for f in folders if _is_own_package(stage / f) and not (site / f).exists()]
    python = re.sub("[^0-9]", "", site.parent.name)
    bytecode = f"__pycache__/{hook}.cpython-{python}.pyc"
    changed = {*sources, *added, *own, bytecode}
    rows = [row for row in rows if row[0] not in changed] + [[n, "", ""] for n in sorted(changed)]
    with (dist_info / "RECORD").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def _resolves_its_path(module: Path) -> bool:
    text = module.read_bytes()
    return b"__file__" in text and bool(_FOLLOWS_LINKS.search(text))


def _is_own_package(folder: Path) -> bool:
    first = folder / "__init__.py"
    return first.is_file() and not _SHARES_ITS_FOLDER.search(first.read_bytes())


def match(
    members: dict[str, str], empty: set[str], digests: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the checkout's folder for each folder of the wheel, and its file for each file.

    `members` and `digests` have the digests of the wheel's files and of the checkout's. A folder is
    left out if it follows from its parent's, and a file if the build has made or changed it.
    """
    same: dict[tuple[str, str], list[str]] = {}
    for source, digest in digests.items():
        same.setdefault((posixpath.basename(source), digest), []).append(source)
    votes: dict[str, Counter[str]] = {}
    for name, digest in members.items():
        folder, file = posixpath.split(name)
        places = map(posixpath.dirname, same.get((file, digest), ()))
        # Any folder may have an empty __init__.py.
        own = (p for p in places if name not in empty or _shared_parts(p, folder))
        votes.setdefault(folder, Counter()).update(own)

    roots: dict[str, str] = {}

    def place_of(folder: str) -> str | None:
        if folder in roots or not folder:
            return roots.get(folder)
        parent, last = posixpath.split(folder)
        return None if (above := place_of(parent)) is None else posixpath.join(above, last)

    for folder, own_votes in sorted(votes.items()):
        if folder and own_votes and place_of(folder) not in own_votes:
            ranks = {p: (n, _shared_parts(p, folder), -len(p)) for p, n in own_votes.items()}
            roots[folder] = max(ranks, key=ranks.__getitem__)

    files = {}
    for name, digest in members.items():
        folder, file = posixpath.split(name)
        found, place = same.get((file, digest), []), place_of(folder)
        if place is not None and posixpath.join(place, file) in found:
            files[name] = posixpath.join(place, file)
        elif found and name not in empty:
            files[name] = min(found, key=len)
    return roots, files


def _shared_parts(one: str, other: str) -> int:
    """Count the parts with which both paths end."""
    ends = (path.split("/")[::-1] for path in (one, other))
    return len(posixpath.commonprefix(list(ends)))
