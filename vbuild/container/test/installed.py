"""Load the installed wheel, and see where each library and module really comes from.

The builder has a toolkit, system libraries and test requirements that the wheel's users lack. So it
is not enough that the wheel loads here: what it loaded is checked too.
"""

import json
import os
import platform
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from vbuild.common import loading
from vbuild.common.loading import Load
from vbuild.common.protocol.settings import CheckSettings
from vbuild.common.wheelcheck import layout, ldd, nvidia
from vbuild.common.wheelcheck.contents import Contents
from vbuild.common.wheelcheck.findings import Finding, some
from vbuild.common.wheelcheck.linking import needs_machines_own
from vbuild.common.wheelcheck.policy import MACHINE_LIBS, load_policy, matches
from vbuild.container import installation
from vbuild.container.paths import VENV, site_packages, toolkit_libraries
from vbuild.container.test.origins import Origins

_DECLARE = (
    "Add the package that has it to the project's dependencies. If users must install a library "
    'themselves, name it in "wheel.external_libs".'
)
_SHIP_ITS_MODULES = (
    "Make the backend ship every package of the project that it imports, and add any other to the "
    "project's dependencies."
)


@dataclass(frozen=True)
class Seen:
    """The report of probe.py."""

    libraries: list[str]
    sonames: dict[str, str]
    modules: dict[str, str]
    home: str
    program: str


class InstalledWheel:
    def __init__(
        self,
        contents: Contents,
        settings: CheckSettings,
        files: list[str],
        env: Mapping[str, str],
        scratch: Path,
    ) -> None:
        self._contents, self._settings, self._files = contents, settings, files
        self._site, self._report = site_packages(), scratch / "loaded.json"
        self._env = _without_toolkit(env) if settings.cuda else env
        self._torch_first = contents.uses_torch and (self._site / "torch" / "version.py").exists()
        self._sonames = sorted({name for b in contents.binaries.values() for name in b.needed})
        self._needs_torch = contents.uses_torch
        self._origins = self._origins_with(contents.uses_torch)
        self._from_toolkit: dict[str, None] = {}
        self._started = time.time()
        self._entry_points = loading.entry_points(self._site, files)

    def _origins_with(self, torch: bool, external: Sequence[str] = ()) -> Origins:
        settings = self._settings
        toolkit = nvidia.LIBRARIES if settings.cuda_libs == "system" else ()
        return Origins(
            (os.path.normpath(self._site / name) for name in self._files),
            [*self._contents.requires, *(["torch"] if torch else [])],
            load_policy(settings.manylinux, platform.machine()),
            [*settings.external_libs, *toolkit, *external],
            self._env,
        )

    def check(self) -> Iterator[Finding]:
        yield from self._check_copies()
        seen: dict[Load, Seen] = {}
        loads = loading.loads_for(self._site, self._files, self._settings.imports)
        rest = tuple((load.what, load.is_module) for load in loads[1:])
        all_at_once = [loads[0]._replace(others=rest)] if rest else []
        forked = self._load_in_forks([*loads, *self._entry_points, *all_at_once])
        for load in loads:
            print(f"Loading {load.what}", flush=True)
            result = forked.get(load) or self._load(load)
            if isinstance(result, Seen):
                seen[load] = result
            else:
                message = "\n".join([f"{load.what} does not load:", *result])
                yield Finding("import", message, loading.LOAD_HINT)
                # One cause usually breaks every module.
                if "import" not in self._settings.allow:
                    return
        for load in all_at_once if len(seen) == len(loads) else ():
            if load not in forked:
                yield from self._check_in_one_process(load, seen.values())

        for load, name in self._entry_points.items():
            print(f"Loading {name}", flush=True)
            result = forked.get(load) or self._load(load)
            if not isinstance(result, Seen):
                message = "\n".join([f"{name} cannot start:", *result])
                yield Finding("entry-points", message, _SHIP_ITS_MODULES)
            elif load.is_command:
                seen[load] = result

        named: set[str] = set()
        for name in self._contents.binaries:
            for library, finding in self._check_needed(name, seen.values()):
                named.add(library)
                yield finding
        for load, own in seen.items():
            # Allow the libraries that were already reported, so that each is reported once.
            origins = self._origins_with(self._needs_torch, [*named, *self._from_toolkit])
            found = list(self._check_the_rest(load, own, origins, named))
            yield from found
            if any(not f.is_risk and f.check not in self._settings.allow for f in found):
                break
        if self._from_toolkit:
            yield Finding(
                "cuda-libs",
                f"it takes {some(list(self._from_toolkit))} from the builder's CUDA toolkit",
                "The wheel can require only a library that it links to, and that NVIDIA has on "
                'PyPI. Load it from its package, or name it in "wheel.external_libs". If users '
                'install a toolkit, set "wheel": {"cuda_libs": "system"}.',
            )

    def _check_copies(self) -> Iterator[Finding]:
        for ours, theirs in self._origins.second_copies():
            ours, theirs = (os.path.relpath(path, self._site) for path in (ours, theirs))
            yield Finding(
                "libraries",
                f"{ours} is a second copy of {theirs}, from a package that the wheel requires",
                "Two copies in one process have separate state. Do not copy it, and add that "
                'package to "build_requires", so that the wheel is linked to its library.',
            )

    def _check_in_one_process(self, load: Load, alone: Iterable[Seen]) -> Iterator[Finding]:
        """Check that modules which each load alone also load together, as in a user's program."""
        each = [{*seen.libraries, *seen.modules} for seen in alone]
        if set().union(*each) in each:
            return
        print("Loading all of them in one process", flush=True)
        while not isinstance(result := self._load(load), Seen) and loading.SAME_OPERATORS in result:
            last = json.loads(Path(f"{self._report}.last").read_bytes())
            if last == load.what:
                break
            print(f"{last} is another build of the same operators, so it is left out", flush=True)
            if not (others := tuple(other for other in load.others if other[0] != last)):
                return
            load = load._replace(others=others)
        if not isinstance(result, Seen):
            yield Finding(
                "one-process",
                "\n".join(["each module loads alone, but not all in one process:", *result]),
                "For static TLS, compile with -ftls-model=global-dynamic. If users load only one "
                'of them, name the modules that belong together in "test.import".',
            )

    def _load_in_forks(self, loads: list[Load]) -> dict[Load, Seen]:
        """Return those that load the quick way. The caller loads the others one by one."""

        def load_group(torch_first: bool) -> dict[Load, bytes]:
            group = [load for load in loads if self._imports_torch_first(load) == torch_first]
            folder = self._report.with_name(f"forks-{torch_first:d}")
            options = {"torch_first": torch_first, "sonames": self._sonames}
            minutes = self._settings.timeout_minutes
            return loading.load_in_forks(
                installation.PROBE, group, folder, self._env, minutes, **options
            )

        if len(loads) < 2:
            return {}
        with ThreadPoolExecutor() as pool:
            groups = list(pool.map(load_group, set(map(self._imports_torch_first, loads))))
        return {load: Seen(**json.loads(text)) for own in groups for load, text in own.items()}

    def _imports_torch_first(self, load: Load) -> bool:
        # Nothing imports torch for a command.
        return self._torch_first and not load.is_command

    def _load(self, load: Load, hidden: Sequence[str] = ()) -> Seen | list[str]:
        """Return what was loaded, or the cause of the failure."""
        self._report.unlink(missing_ok=True)
        error = loading.try_load(
            installation.PROBE,
            load,
            self._env,
            minutes=self._settings.timeout_minutes,
            torch_first=self._imports_torch_first(load),
            hidden=list(hidden),
            report=str(self._report),
            sonames=self._sonames,
        )
        if error or not self._report.exists():
            return error or ["It ends the process while it loads."]
        return Seen(**json.loads(self._report.read_bytes()))

    def _path_of(self, member: str) -> str:
        """Where a member of the wheel is installed."""
        path = layout.installed_path(member).replace(
            layout.SITE, os.path.relpath(self._site, VENV), 1
        )
        return os.path.normpath(VENV / path)

    def _check_needed(self, name: str, seen: Iterable[Seen]) -> Iterator[tuple[str, Finding]]:
        """Yield each library that a binary links to and that users may lack, with its finding."""
        binary, path, origins = self._contents.binaries[name], self._path_of(name), self._origins
        needed = [library for library in binary.needed if not origins.is_on_every_system(library)]
        if not needed:
            return
        process = next((s for s in seen if path in map(os.path.normpath, s.libraries)), None)
        found = process.sonames if process else ldd.resolve(Path(path), self._env)
        is_command = layout.installed_folder(name) == "bin"
        for library in needed:
            at = found.get(library)
            if at and origins.is_declared(str(at)):
                continue
            # No import loaded this binary. The code that does may load the library first.
            may_be_given = not (process or is_command) and library in origins.library_names
            if may_be_given and not binary.is_program:
                continue
            if matches(library, nvidia.LIBRARIES) and not may_be_given:
                self._from_toolkit[library] = None
                continue
            if matches(library, MACHINE_LIBS) and not may_be_given:
                yield library, needs_machines_own(name, library)
                continue
            where = f"loads it from {at}, which its users lack" if at else "does not find it"
            hint = _DECLARE
            if library in origins.library_names:
                hint = "It is installed. Link with an RPATH under $ORIGIN that leads to its folder."
            yield library, Finding("libraries", f"{name} needs {library}, and {where}", hint)

    def _check_the_rest(
        self, load: Load, seen: Seen, origins: Origins, named: set[str]
    ) -> Iterator[Finding]:
        """Check the undeclared files that were loaded at run time.

        They may be optional, so this hides them and loads the module again.
        """
        hidden, error = self._load_without_foreign(load, seen, origins)
        if not error:
            return
        # torch and the CUDA toolkit have checks of their own, which the manifest can satisfy.
        torch = "torch" in hidden or self._needs_torch
        toolkit = [name for name in hidden if matches(name, nvidia.LIBRARIES)]
        if "torch" in hidden or toolkit:
            lenient = self._origins_with(torch, [*toolkit, *named, *self._from_toolkit])
            if not self._load_without_foreign(load, seen, lenient)[1]:
                if "torch" in hidden:
                    self._needs_torch = True
                    message = f"{load.what} imports torch, but the wheel does not require torch"
                    hint = (
                        'Add it to the dependencies, or set "wheel": {"pin_torch": true}. If users '
                        "are meant to install torch themselves, set that to false."
                    )
                    if self._settings.pin_torch is not False:
                        yield Finding("torch-pin", message, hint)
                else:
                    self._from_toolkit.update(dict.fromkeys(toolkit))
                return
        message = (
            f"{load.what} loads here only because the builder has {some(hidden, 5)}, which the "
            "wheel does not declare. Without that:"
        )
        yield Finding("libraries", "\n".join([message, *error]), _DECLARE)

    def _load_without_foreign(
        self, load: Load, seen: Seen, origins: Origins
    ) -> tuple[list[str], list[str]]:
        """Hide undeclared modules and libraries, and retry. Return their names and any error."""
        modules: list[str] = []
        libraries: list[str] = []
        with ExitStack() as restore:
            while True:
                foreign = origins.foreign_modules(self._installed_modules(seen))
                new = [name for name in foreign if name not in modules]
                modules += new
                # A package's libraries are hidden with it, and temporary ones are already gone.
                inside = tuple(f"{self._site}/{top}{end}" for top in modules for end in "/.")
                paths = [
                    Path(path)
                    for path in origins.foreign_libraries(seen.libraries, seen.program, seen.home)
                    if not path.startswith(inside) and _is_installed(path, self._started)
                ]
                if not (new or paths):
                    return [*modules, *libraries], []
                for path in paths:
                    restore.callback(path.rename(f"{path}.hidden").rename, path)
                    libraries.append(path.name)
                print(
                    f"Loading {load.what} without {', '.join([*modules, *libraries])}", flush=True
                )
                result = self._load(load, modules)
                if not isinstance(result, Seen):
                    return [*modules, *libraries], result
                seen = result

    def _installed_modules(self, seen: Seen) -> dict[str, str]:
        """Return the file of each module, except the interpreter's and those the import created."""
        home = os.path.realpath(seen.home) + "/"
        return {
            name: file
            for name, file in seen.modules.items()
            if file.startswith(f"{self._site}/")
            or (
                file[:1] == "/"
                and not os.path.realpath(file).startswith(home)
                and _is_installed(file, self._started)
            )
        }


def _is_installed(path: str, before: float) -> bool:
    """Whether a file existed before the import, unlike one that the import compiled or wrote."""
    return os.path.lexists(path) and os.lstat(path).st_mtime < before


def _without_toolkit(env: Mapping[str, str]) -> dict[str, str]:
    """Remove the CUDA toolkit from LD_LIBRARY_PATH, which would override the wheel's RUNPATH.

    The loader can still find the toolkit through its cache.
    """
    toolkit = toolkit_libraries().resolve()
    kept = (f for f in env["LD_LIBRARY_PATH"].split(":") if f and Path(f).resolve() != toolkit)
    return {**env, "LD_LIBRARY_PATH": ":".join(kept)}
