"""Whether the wheel's users will have a file that was loaded here, in the builder."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

from vbuild.common.wheelcheck import ldd, nvidia
from vbuild.common.wheelcheck.linking import may_be_copied, plain_name
from vbuild.common.wheelcheck.policy import Policy, matches
from vbuild.container import distributions

# glibc loads these by itself, to look up users and hosts and to convert text.
_PARTS_OF_GLIBC = ("*/libnss_*", "*/gconv/*")
_files_of = cache(distributions.files_of)


def _with_major(name: str) -> str:
    """Shorten libfoo.so.1.2.3 to libfoo.so.1. Return "" for a file that is no library."""
    found = re.fullmatch(r"(lib.+\.so(\.\d+)?)[\d.]*", name)
    return found[1] if found and ".cpython-" not in name and ".abi3." not in name else ""


class Origins:
    def __init__(
        self,
        own: Iterable[str],
        requires: list[str],
        policy: Policy | None,
        external: Iterable[str],
        env: Mapping[str, str],
    ) -> None:
        """`own` are the wheel's files. `external` are patterns for libraries that users supply."""
        self._own, self._requires, self._policy, self._env = set(own), requires, policy, env
        self._external = [*nvidia.DRIVER_LIBS, *external]

    @cached_property
    def _required(self) -> set[str]:
        return _files_of(tuple(self._requires))

    @cached_property
    def library_names(self) -> set[str]:
        """The file names in the wheel and in its requirements."""
        return {path.rpartition("/")[2] for path in self._own | self._required}

    def second_copies(self) -> Iterator[tuple[str, str]]:
        """Yield each library of the wheel that a requirement has too, with that other copy."""
        ours = {_with_major(plain_name(path)): path for path in sorted(self._own)}
        ours.pop("", None)
        for path in sorted(self._required - self._own) if ours else ():
            name = _with_major(path.rpartition("/")[2])
            if name in ours and not may_be_copied(name):
                yield ours.pop(name), path

    def is_declared(self, path: str) -> bool:
        """Whether it is a file of the wheel or of its requirements."""
        spellings = {os.path.normpath(path), os.path.realpath(path)}
        return bool(spellings & self._own or spellings & self._required)

    def is_on_every_system(self, name: str) -> bool:
        return bool(self._policy and self._policy.provides(name)) or matches(name, self._external)

    def foreign_libraries(self, loaded: Iterable[str], python: str, python_home: str) -> list[str]:
        """Return the loaded libraries that the wheel's users are not guaranteed to have."""
        home = os.path.realpath(python_home) + "/"
        of_python, of_system, foreign = [], [], []
        for path in loaded:
            if os.path.realpath(path).startswith(home):
                of_python.append(path)
            elif self.is_on_every_system(Path(path).name) or matches(path, _PARTS_OF_GLIBC):
                of_system.append(path)
            elif not self.is_declared(path):
                foreign.append(path)
        # Users also have whatever Python itself, its libraries and the system's need. Search in
        # reverse, because the probe's own ctypes is loaded last.
        for path in (os.path.realpath(python), *reversed(of_python), *of_system):
            if foreign:
                needed = ldd.resolve(Path(path), self._env)
                foreign = [other for other in foreign if Path(other).name not in needed]
        return foreign

    def foreign_modules(self, files: Mapping[str, str]) -> list[str]:
        """The top-level names under which only undeclared files were imported.

        `files` has the file of each module.
        """
        tops: dict[str, bool] = {}
        for name, file in files.items():
            top = name.partition(".")[0]
            tops[top] = tops.get(top) or self.is_declared(file)
        return sorted(top for top, declared in tops.items() if not declared)
