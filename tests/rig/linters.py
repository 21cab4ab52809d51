"""actionlint, with the shellcheck that it runs on a workflow's scripts."""

from pathlib import Path

from . import conda
from .parts import Part, make_one
from .state import locked


def _linters(folder: Path) -> None:
    conda.install(folder, "/usr", "actionlint", "shellcheck")


LINTERS = Part("linters", _linters)


def linters() -> Path:
    """The folder with their commands."""
    with locked():
        return make_one(LINTERS) / "usr/bin"
