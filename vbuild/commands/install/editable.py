"""Make an unpacked wheel editable: each file that is the checkout's becomes a link to it.

Files are matched by content, so this needs to know nothing about the backend or the layout.
"""

import base64
import posixpath
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from vbuild.commands.install import editable_hook
from vbuild.commands.install.change import name_of, read_record, set_origin, write_record
from vbuild.common.protocol.files import content_id, file_digest, is_elf
from vbuild.common.protocol.inputs import Inputs

# Cython reads these inside the backend's own process, where a copy looks the same as a use.
_CYTHON = (".pyx", ".pxd", ".pxi")
_METADATA = re.compile(
    r"(?i)(.*/)?((readme|licen[cs]e|copying|notice|authors)(\.(md|rst|txt))?|[^/]*\.egg-info/.*)"
)
_DOCUMENTS = re.compile(r"(?i).*(\.md|\.rst|\.git\w+)|(.*/)?licen[cs]e[^/]*")
_TESTS = re.compile(r"(test_.*|.*_test|conftest)\.py")
_FOLLOWS_LINKS = re.compile(rb"\b(resolve|realpath)\(")
_SHARES_ITS_FOLDER = re.compile(rb"\b(extend_path|declare_namespace)\b")


class Checkout(NamedTuple):
    top: Path
    """The folder to which the names in `inputs` are relative."""
    project: Path
    inputs: Inputs
    command: str
    """The command that rebuilds it."""


def make_editable(dist_info: Path, checkout: Checkout, site: Path, torch: Path | None) -> None:
    """`dist_info` is in a stage, which will be merged into the site-packages `site`.

    `torch` is the folder of the environment's torch, if the package was built against it.
    """
    set_origin(dist_info, checkout.project, editable=True)
    stage, top, rows = dist_info.parent, checkout.top, read_record(dist_info)
    members = {
        name: content_id(base64.urlsafe_b64decode(digest.partition("=")[2] + "=="))
        for name, digest, _ in rows
        if digest.startswith("sha256=") and not name.startswith(("../", f"{dist_info.name}/"))
    }
    digests = checkout.inputs.digests
    empty = {name for name in members if not (stage / name).stat().st_size}
    folders, sources = match(members, empty, digests, {*checkout.inputs.read})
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
    read = {name for name in checkout.inputs.read if not _DOCUMENTS.fullmatch(name)} - live
    built = members.keys() - sources.keys()
    rewritten = {_place_of(name, folders) for name in built} & digests.keys()
    names = sorted({*checkout.inputs.used, *read, *filter(None, rewritten)})
    inputs = {name: digests[name] for name in names if not _METADATA.fullmatch(name)}
    if torch:
        inputs[str(torch / "version.py")] = content_id(file_digest(torch / "version.py"))
    importable = (*folders.values(), *sources.values())
    state = {
        "name": name_of(dist_info),
        "dist_info": dist_info.name,
        "checkout": str(top),
        "command": checkout.command,
        "folders": {folder: str(top / source) for folder, source in folders.items()},
        "parents": {str(top / folder) for folder in {*map(posixpath.dirname, importable)}},
        "copies": copies,
        "inputs": {name: (digest, None) for name, digest in inputs.items()},
    }
    hook = "_vbuild_editable_" + name_of(dist_info).replace("-", "_")
    tops = sorted({name.partition("/")[0].partition(".")[0] for name in members})
    added = {
        f"{hook}.py": Path(editable_hook.__file__).read_bytes(),
        f"{hook}.pth": f"import {hook}; {hook}.start(*{tops!a})\n".encode(),
        f"{hook}.state": editable_hook.dumps(state),
    }
    for name, content in added.items():
        (stage / name).unlink(missing_ok=True)
        (stage / name).write_bytes(content)
    # pip skips a link whose file is gone, but it removes a listed folder with all that is in it.
    own = [f for f in folders if _is_own_package(stage / f) and not (site / f).exists()]
    python = re.sub("[^0-9]", "", site.parent.name)
    bytecode = f"__pycache__/{hook}.cpython-{python}.pyc"
    changed = {*sources, *added, *own, bytecode}
    rows = [row for row in rows if row[0] not in changed] + [[n, "", ""] for n in sorted(changed)]
    write_record(dist_info, rows)


def _resolves_its_path(module: Path) -> bool:
    text = module.read_bytes()
    # pytest refuses a test whose module is not the file that it has collected.
    is_test = _TESTS.fullmatch(module.name)
    return not is_test and b"__file__" in text and bool(_FOLLOWS_LINKS.search(text))


def _is_own_package(folder: Path) -> bool:
    first = folder / "__init__.py"
    return first.is_file() and not _SHARES_ITS_FOLDER.search(first.read_bytes())


def match(
    members: dict[str, str], empty: set[str], digests: dict[str, str], read: set[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the checkout's folder for each folder of the wheel, and its file for each file.

    `members` and `digests` have the digests of the wheel's files and of the checkout's. A folder is
    left out if it follows from its parent's, and a file if the build has made or changed it. Of
    several copies of a file, those in `read` are preferred.
    """
    same: dict[tuple[str, str], list[str]] = {}
    for source, digest in digests.items():
        same.setdefault((posixpath.basename(source), digest), []).append(source)
    same = {key: [one for one in found if one in read] or found for key, found in same.items()}
    votes: dict[str, Counter[str]] = {}
    for name, digest in members.items():
        folder, file = posixpath.split(name)
        places = map(posixpath.dirname, same.get((file, digest), ()))
        # Any folder may have an empty __init__.py, and a backend may copy a licence from anywhere.
        marks_its_folder = file.endswith(".py") and name not in empty
        own = (p for p in places if marks_its_folder or _shared_parts(p, folder))
        votes.setdefault(folder, Counter()).update(own)

    roots: dict[str, str] = {}
    for folder, own_votes in sorted(votes.items()):
        if folder and own_votes and _place_of(folder, roots) not in own_votes:
            ranks = {p: (n, _shared_parts(p, folder), -len(p)) for p, n in own_votes.items()}
            roots[folder] = max(ranks, key=ranks.__getitem__)

    files = {}
    for name, digest in members.items():
        found, place = same.get((posixpath.basename(name), digest), []), _place_of(name, roots)
        if place and digests.get(place) == digest:
            files[name] = place
        elif found and name not in empty:
            files[name] = min(found, key=len)
    return roots, files


def _place_of(name: str, roots: dict[str, str]) -> str | None:
    """Return where the checkout has a file or a folder of the wheel, going by the folders above."""
    if name in roots or not name:
        return roots.get(name)
    parent, last = posixpath.split(name)
    return None if (above := _place_of(parent, roots)) is None else posixpath.join(above, last)


def _shared_parts(one: str, other: str) -> int:
    """Count the parts with which both paths end."""
    ends = (path.split("/")[::-1] for path in (one, other))
    return len(posixpath.commonprefix(list(ends)))
