"""Find the actions that may have read the version, the commit or the state of git.

The first two reach the build as environment variables, and reading one makes no system call. But a
program must name a variable to read it, so this searches the commands that ran and the files that
they read.
"""

import mmap
import os
import re
from collections.abc import Iterable
from enum import Enum
from functools import cache
from pathlib import Path

from vbuild.container.observe.actions import Action, Role
from vbuild.container.paths import GIT_FOLDERS, HOME, SCRATCH

# These files name the variables without using them: vbuild's startup hook, and the two CMake files
# in which scikit-build-core defines its own.
_NO_READERS = ("/CMakeInit.txt", "/CMakeCache.txt", "/vbuild_hook.py")
_BINARY = (b"\x7fELF", b"!<ar")


class Variable(Enum):
    """Each value holds the patterns for the variable's names.

    A bare `VBUILD_` matches too, because a program may build any name from that prefix.
    """

    VERSION = (
        rb"VBUILD_(VERSION|(?![A-Z]))",
        rb"PRETEND_VERSION",
        rb"PDM_BUILD_SCM_VERSION",
        rb"SKBUILD_PROJECT_VERSION",
    )
    COMMIT = (rb"VBUILD_(COMMIT|DIRTY|(?![A-Z]))",)
    # These are files, so their patterns are for paths.
    HISTORY = (b"^%s/" % bytes(GIT_FOLDERS),)
    INDEX = (rb"^%s/\d+/index$" % bytes(GIT_FOLDERS),)
    # The index also says which files have changed.
    CHANGES = (rb"^%s/[0-9]+/index$" % bytes(GIT_FOLDERS),)

    @property
    def patterns(self) -> list[re.Pattern[bytes]]:
        return [re.compile(pattern) for pattern in self.value]


def variable_names(command: str) -> str:
    """Reduce a command to the variable names in it, which is all that `reader_of` needs."""
    text, patterns = os.fsencode(command), [p for variable in Variable for p in variable.patterns]
    return " ".join(sorted({found[0].decode() for p in patterns for found in p.finditer(text)}))


def reader_of(variable: Variable, actions: Iterable[Action]) -> tuple[Action, str] | None:
    """Return the first action that may have read the variable, and where its name appears."""
    patterns = variable.patterns
    is_named_in = cache(lambda path: _is_named_in(path, patterns))
    for action in actions:
        if variable is Variable.CHANGES and action.only_lists_tracked_files:
            continue
        if variable in (Variable.HISTORY, Variable.INDEX, Variable.CHANGES):
            if any(patterns[0].search(os.fsencode(path)) for path in action.outside):
                return action, "git's repository"
            continue
        if any(pattern.search(os.fsencode(action.command)) for pattern in patterns):
            return action, "its command"
        # No library knows vbuild's name for the commit, but several know those for the version.
        searches_outside = variable is Variable.VERSION and action.role is Role.TOOL
        for path in (*action.reads, *(action.outside if searches_outside else ())):
            if is_named_in(path):
                return action, path
    return None


def _is_named_in(path: str, patterns: list[re.Pattern[bytes]]) -> bool:
    if path.endswith(_NO_READERS) or path.startswith((f"{HOME}/", f"{SCRATCH}/")):
        return False
    try:
        with Path(path).open("rb") as file:
            # Skip binaries: for a program that the build made, its sources are searched instead.
            if file.read(4) in _BINARY:
                return False
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
                return any(pattern.search(content) for pattern in patterns)
    except (OSError, ValueError):
        return False
