"""The toolchain that a project names in rust-toolchain.toml."""

import re
from dataclasses import dataclass
from pathlib import Path

from vbuild.core.errors import InputError
from vbuild.core.project import Project, read_toml
from vbuild.core.text import read_text, shown

MINIMAL = "--profile=minimal"


@dataclass(frozen=True)
class RustToolchain:
    channel: str
    options: list[str]
    """The options for rustup-init."""


def rust_toolchain(project: Project, key: str | None = None) -> RustToolchain | None:
    """Read the nearest toolchain file. Like rustup, prefer `rust-toolchain` if both exist."""
    own = project.package_of(key).folder
    for folder in (own, *own.parents):
        for path in (folder / "rust-toolchain", folder / "rust-toolchain.toml"):
            if folder.is_relative_to(project.context_of(key)) and path.is_file():
                return _read(path)
    return None


def _read(path: Path) -> RustToolchain | None:
    text = read_text(path).strip()
    is_one_name = not path.suffix and "[" not in text
    table = {"channel": text} if is_one_name else read_toml(path).get("toolchain")
    if not isinstance(table, dict) or "channel" not in table:
        return None
    lists = {"component": table.get("components", []), "target": table.get("targets", [])}
    for names in ([table["channel"]], *lists.values()):
        if not isinstance(names, list) or not all(
            isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name, re.ASCII) for name in names
        ):
            raise InputError(
                "does not name a toolchain",
                where=shown(path),
                hint='"channel" is a name such as "1.96.0". '
                '"components" and "targets" are lists of names.',
            )
    options = [f"--{kind}={name}" for kind, names in lists.items() for name in names]
    return RustToolchain(table["channel"], [MINIMAL, *options])
