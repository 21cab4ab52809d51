"""The commands that install a package from this index alone, with the torch of its variant.

pip takes the highest version on any index that it is given, whoever has published that. So each
command here has one index, and the last one only adds the dependencies of what is installed.
"""

import shlex
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import quote

from packaging.utils import canonicalize_name

from vbuild.commands.index.entries import UNLABELLED, Entry, Wheel
from vbuild.common import dependencies
from vbuild.core.plan import grouped
from vbuild.core.render.locked import COMPANIONS, torch_pin

# PEP 691 leaves the keys that start with an underscore to each index.
_REQUIRES, _TORCH_INDEX = "_requires", "_torch-index"
_OF_TORCH = ("torch", *COMPANIONS)
ADDRESS = "THIS_PAGE"
# Each installer's flag for the index. uv takes a package only from the first index that has it, and
# would put its --index-url after every index that the user has set up.
INSTALLERS = {"pip": "--index-url", "uv pip": "--index"}


class Torch(NamedTuple):
    """A variant's torch, as far as it is known."""

    index_url: str | None = None
    version: str | None = None


def record(entry: Entry, wheel: Wheel, projects: Collection[str], torch: Torch) -> None:
    """Note in the entry what must not come from PyPI: torch, and the index's other projects."""
    lines = []
    for one in filter(None, map(dependencies.parse, wheel.requires)):
        name = canonicalize_name(one.name)
        if "extra" not in str(one.marker) and name in (*_OF_TORCH, *projects):
            is_loose = name == "torch" and "==" not in str(one.specifier)
            lines.append(torch_pin(torch.version) if is_loose and torch.version else str(one))
    if lines:
        entry.data[_REQUIRES] = lines
        entry.data.update({_TORCH_INDEX: torch.index_url} if torch.index_url else {})


def newest(entries: Collection[Entry]) -> Entry:
    """Return the entry that pip would choose."""
    return max(
        entries, key=lambda e: (not e.data.get("yanked"), not e.version.is_prerelease, e.version)
    )


def commands(
    label: str, project: str, by_label: Mapping[str, Mapping[str, Entry]], pip: str
) -> list[str]:
    """`by_label` has each variant's newest entry of each project."""
    # A required wheel that belongs to no variant must not come from PyPI either.
    folders = {name: one for one in (UNLABELLED, label) for name in by_label.get(one, ())}
    entries = {name: by_label[folder][name] for name, folder in folders.items()}

    def requires_of(name: str, _extra: str) -> list[str]:
        return list(entries[name].data.get(_REQUIRES, ())) if name in entries else []

    reached = list(dependencies.follow([f"{project}=={entries[project].version}"], requires_of))
    own = {str(one.requirement): folders[one.name] for one in reached if one.name in entries}
    of_torch = (one for one in reached if one.name in _OF_TORCH and one.name not in entries)
    torch = list(dict.fromkeys(str(one.requirement) for one in of_torch))
    indexes = (entries[one.name].data.get(_TORCH_INDEX) for one in reached if one.name in entries)
    torch_index = next(filter(None, indexes), None)

    # Without --force-reinstall, another variant's torch or wheel would count as the right one.
    install, flag = f"{pip} install --force-reinstall", INSTALLERS[pip]
    lines = [
        f"{install} --no-deps {shlex.join(names)} {flag} {ADDRESS}/{quote(folder)}/ &&"
        for folder, names in grouped(own, own.__getitem__).items()
    ]
    lines.append(f"{pip} install {shlex.join([*own, *torch])}")
    if torch and torch_index:
        return [f"{install} {shlex.join([*torch, flag, torch_index])} &&", *lines]
    return (
        ["# First install the torch that this variant was built for.", *lines] if torch else lines
    )
