"""Make the backend's wheel portable: stripped, self-contained, tagged and labelled."""

import json
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from vbuild.common.protocol.arguments import RunArguments
from vbuild.common.protocol.files import ZIP_EPOCH, file_digest, only_wheel, remove, stream_digest
from vbuild.common.protocol.settings import RepairSettings
from vbuild.common.wheelcheck import WheelError, archive, layout, ldd, nvidia
from vbuild.common.wheelcheck.contents import Contents, read_contents, unpack
from vbuild.common.wheelcheck.elf import Binary
from vbuild.common.wheelcheck.findings import Finding
from vbuild.common.wheelcheck.linking import linked_by_path
from vbuild.common.wheelcheck.packing import pack
from vbuild.common.wheelcheck.policy import (
    LIBGOMP,
    MACHINE_LIBS,
    external_patterns,
    load_policy,
    matches,
)
from vbuild.common.wheelcheck.results import Results
from vbuild.common.wheelcheck.shipped_files import unexecutable_programs
from vbuild.common.wheelcheck.tags import pythons_of
from vbuild.container import distributions
from vbuild.container.paths import BIN, OUT, installed_packages, site_packages, toolkit_libraries

_ARCH = platform.machine()


def repair_wheel(
    built: Path,
    settings: RepairSettings,
    build_env: Mapping[str, str],
    link_folders: Sequence[str] = (),
    results: Results | None = None,
) -> tuple[Path, list[Finding]]:
    """Write the repaired wheel into OUT, and return its path and what was found about it.

    The LD_LIBRARY_PATH of `build_env` leads to the libraries to bundle. `link_folders` are where
    the linker was told to look. `results` are those of earlier repairs with the same tools.
    """
    epoch = int(RunArguments.from_environment(os.environ).epoch or 0)
    # Work inside the results folder, so that cached results can be hard-linked.
    with tempfile.TemporaryDirectory(dir=results.folder if results else None) as scratch:
        folder = Path(scratch, "wheel")
        repair = _Repair(built.name, unpack(built, folder), settings, results)
        tag = repair.run(build_env.get("LD_LIBRARY_PATH", "").split(":"), link_folders)
        is_pure = not tag and built.name.endswith("-any.whl")
        label = settings.label if settings.labels_pure_wheel or not is_pure else ""
        wheel = OUT / archive.rename(folder, built.name, label, tag)
        pack(folder, wheel, max(ZIP_EPOCH, epoch), results=results)
    return wheel, repair.findings


class _Repair:
    def __init__(
        self, name: str, contents: Contents, settings: RepairSettings, results: Results | None
    ) -> None:
        self.findings: list[Finding] = []
        self._name, self._contents, self._settings = name, contents, settings
        self._folder, self._results = contents.folder, results
        self._tool_env = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}
        self._torch = installed_packages().get("torch", "").partition("+")[0]
        if (policy := load_policy(settings.manylinux, _ARCH)) is None:
            raise WheelError(f"there is no manylinux_{settings.manylinux} for this CPU")
        self._policy = policy
        for member, error in contents.damaged.items():
            raise WheelError(f"{member}: {error}")
        uses_torch = self._torch and (settings.pin_torch or contents.uses_torch)
        self._from_torch = self._libraries_of(["torch"]) if uses_torch else {}

    @property
    def _binaries(self) -> dict[str, Binary]:
        return {n: b for n, b in self._contents.binaries.items() if b.arch == _ARCH}

    def _libraries_of(self, requirements: Sequence[str]) -> dict[str, str]:
        """Map each library of these installed requirements to its folder, as layout.py names it."""
        site, found = site_packages(), dict[str, str]()
        for file in sorted(distributions.files_of(requirements)):
            folder, _, name = file.rpartition("/")
            if name.startswith("lib") and ".so" in name and not self._policy.provides(name):
                way = os.path.relpath(folder, site)
                found.setdefault(name, os.path.normpath(f"{layout.SITE}/{way}"))
        return found

    @cached_property
    def _from_requirements(self) -> dict[str, str]:
        """A required package has loaded its own copy of these, so the wheel must use that one."""
        return self._libraries_of(self._contents.requires)

    def run(self, library_folders: Sequence[str], link_folders: Sequence[str]) -> str | None:
        """Change the unpacked wheel, and return its platform tag."""
        payloads = {name: _payload(b) for name, b in self._binaries.items() if b.payload_size}
        for name in unexecutable_programs(self._contents):
            print(f"{name} is a program, so it is made executable")
            (self._folder / name).chmod(0o755)
        requires = self._with_torch()
        if self._settings.strip:
            # This comes before patchelf, because strip can damage a file that patchelf rearranged.
            self._strip()
        self._link_by_name()
        if to_bundle := self._libraries_to_bundle():
            self._bundle(
                to_bundle, self._library_path(to_bundle.values(), library_folders, link_folders)
            )
        nvidia_wheels = self._nvidia_wheels()
        self._fix_rpaths(nvidia_wheels)
        self._check_payloads(payloads)
        requires = self._with_nvidia(requires, nvidia_wheels)
        if requires != self._contents.requires:
            archive.set_header(
                archive.dist_info(self._folder) / "METADATA", "Requires-Dist", requires
            )
        return f"{self._policy.name}_{_ARCH}" if self._binaries else None

    def _run(self, command: Sequence[str | Path], failure: str, **more_env: str) -> None:
        # pypa's images set AUDITWHEEL_PLAT to a policy that may differ from the manifest's.
        env = {k: v for k, v in self._tool_env.items() if k != "AUDITWHEEL_PLAT"}
        try:
            done = subprocess.run(command, env={**env, **more_env}, stderr=subprocess.PIPE)
        except OSError as error:
            raise WheelError(f"{failure}\n{command[0]}: {error.strerror}") from error
        print(said := done.stderr.decode(errors="replace"), end="", flush=True)
        if done.returncode:
            raise WheelError("\n".join([failure, *said.strip().splitlines()[-2:]]))

    def _change(self, path: Path, command: list[str], failure: str) -> None:
        """Run a tool that changes a file in place, or take its result from an earlier repair."""
        run = partial(self._run, [*command, path], failure)
        tool = shutil.which(command[0], path=self._tool_env.get("PATH"))
        if self._results and tool:
            self._results.change(path, lambda: repr([_tool_digest(tool), command]), run)
        else:
            run()

    def _strip(self) -> None:
        # Strip for reproducibility: nvcc writes its process id into symbol names, and the build id
        # is a hash that covers them.
        for name, binary in self._binaries.items():
            has_symbols = binary.sections & {".symtab", ".note.gnu.build-id", ".debug_info"}
            # strip would drop a payload.
            if has_symbols and not binary.payload_size:
                command = ["strip", "--strip-unneeded", "--remove-section=.note.gnu.build-id"]
                self._change(binary.path, command, f'could not strip {name}. See "wheel.strip".')

    def _link_by_name(self) -> None:
        """Link to the wheel's own libraries by name. Without a SONAME, the linker writes a path."""
        for name, binary in self._binaries.items():
            for at, path in enumerate(binary.needed):
                library = path.rpartition("/")[2]
                if library == path or layout.is_relative(path):
                    continue
                if library not in self._contents.library_names | self._from_requirements.keys():
                    found = linked_by_path(name, path)
                    raise WheelError(f"{found.message}\n{found.hint}")
                command = ["patchelf", "--replace-needed", path, library]
                self._change(binary.path, command, f"patchelf failed on {name}")
                binary.needed[at] = library

    def _stays_outside(self) -> list[str]:
        """Patterns for the libraries that are not to be bundled."""
        site = site_packages()
        # The project's own RPATH may lead into a package that it requires.
        from_packages = {
            library
            for name, binary in self._binaries.items()
            for folder in layout.searched_folders(name, binary.rpaths)
            for library in binary.needed
            if folder.startswith(layout.SITE)
            and (site / f".{folder[len(layout.SITE) :]}" / library).exists()
        }
        gomp = [LIBGOMP] if "libgomp.so.1" in self._from_torch else []
        own = sorted({*self._contents.library_names, *from_packages, *self._from_requirements})
        return external_patterns([*self._settings.external_libs, *MACHINE_LIBS, *gomp, *own])

    def _libraries_to_bundle(self) -> dict[str, str]:
        """Map each library that must be bundled to a binary that needs it."""
        outside = self._stays_outside()
        return {
            library: name
            for name, binary in self._binaries.items()
            for library in binary.needed
            if not (self._policy.provides(library) or "/" in library or matches(library, outside))
        }

    def _bundle(self, libraries: dict[str, str], library_path: str) -> None:
        """Bundle libraries with auditwheel. Symbols are left to our checks, which name them."""
        outside, wheel = self._stays_outside(), self._folder.with_name(self._name)
        pack(self._folder, wheel, ZIP_EPOCH, compress=False)
        repaired = wheel.parent / "repaired"
        command = ["auditwheel", "repair", "-z0", "--no-update-tags", "-w", str(repaired)]
        self._run(
            [*command, *(f"--exclude={pattern}" for pattern in outside), wheel],
            f"auditwheel could not bundle {', '.join(libraries)}. To leave a library to users, "
            'name it in "wheel.external_libs".',
            SOURCE_DATE_EPOCH=str(ZIP_EPOCH),
            LD_LIBRARY_PATH=library_path,
        )
        remove(self._folder)
        archive.unpack(only_wheel(repaired), self._folder)
        for sbom in archive.dist_info(self._folder).glob("sboms/auditwheel*.json"):
            sbom.write_text(json.dumps(json.loads(sbom.read_bytes()), sort_keys=True))
        self._contents = read_contents(self._name, self._folder)

    def _library_path(
        self, binaries: Iterable[str], library_folders: Sequence[str], link_folders: Sequence[str]
    ) -> str:
        """Return an LD_LIBRARY_PATH with which the loader finds all that is to be bundled.

        One of the linker's folders is added only if it is needed, as it may hold another glibc.
        """
        outside = self._stays_outside()

        def resolve(name: str, folders: Iterable[str]) -> dict[str, Path | None]:
            env = {**self._tool_env, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
            found = ldd.resolve(self._folder / name, env)
            return {lib: at for lib, at in found.items() if not matches(lib, outside)}

        folders = list(filter(None, library_folders))
        for name in dict.fromkeys(binaries):
            usual = resolve(name, folders)
            if all(usual.values()):
                continue
            wider = resolve(name, [*folders, *link_folders])
            if missing := [library for library, path in wider.items() if not path]:
                raise WheelError(
                    f"{name} needs {', '.join(missing)}, which was not found for bundling\n"
                    'Install it in "system_packages", "setup" or "before_build", with its folder '
                    'in LD_LIBRARY_PATH. To leave it to users, see "wheel.external_libs".'
                )
            for library, path in wider.items():
                if path and not usual.get(library) and not self._policy.provides(library):
                    folders.append(os.path.normpath(path.parent))
        return ":".join(dict.fromkeys(folders))

    def _nvidia_wheels(self) -> dict[str, nvidia.NvidiaWheel]:
        """For each of NVIDIA's libraries that is to come from PyPI, the wheel that has it."""
        settings, inside = self._settings, self._contents.library_names
        if settings.cuda_libs != "pypi" or not settings.cuda:
            return {}
        needed = sorted(
            {library for binary in self._binaries.values() for library in binary.needed}
        )
        return {
            library: wheel
            for library in needed
            if library not in inside and not matches(library, settings.external_libs)
            if (wheel := nvidia.wheel_for(library, settings.cuda))
        }

    def _fix_rpaths(self, nvidia_wheels: dict[str, nvidia.NvidiaWheel]) -> None:
        """Drop RPATH entries that point into the builder, and add those needed once installed."""
        own: dict[str, list[str]] = {}
        for name, binary in self._binaries.items():
            own.setdefault(binary.path.name, []).append(layout.installed_folder(name))
        pythons = pythons_of(self._name, _ARCH)
        for name, binary in self._binaries.items():
            rpaths = [entry for entry in binary.rpaths if layout.rpath_folder(name, entry)]
            for library in binary.needed:
                searched = layout.searched_folders(name, rpaths)
                if library in nvidia_wheels:
                    folders = [f"{layout.SITE}/{f}" for f in nvidia_wheels[library].folders]
                elif library in own:
                    folders = [] if searched.intersection(own[library]) else own[library][:1]
                else:
                    folders = self._folders_in_others(binary, library)
                for folder in (folder for folder in folders if folder not in searched):
                    rpaths += layout.rpaths_to(name, folder, pythons)
            if rpaths != binary.rpaths:
                kind = [] if binary.uses_runpath else ["--force-rpath"]
                change = [*kind, "--set-rpath", ":".join(rpaths)] if rpaths else ["--remove-rpath"]
                self._change(binary.path, ["patchelf", *change], f"patchelf failed on {name}")

    def _folders_in_others(self, binary: Binary, library: str) -> list[str]:
        """Return the folder of a required package's library, if the binary must search it."""
        # A module's users have imported torch before it. A program has no such help.
        if matches(library, self._settings.external_libs) or (
            library in self._from_torch and not binary.is_program
        ):
            return []
        folder = self._from_torch.get(library) or self._from_requirements.get(library)
        return [folder] if folder else []

    def _check_payloads(self, before: dict[str, tuple[int, bytes]]) -> None:
        for name, payload in before.items():
            if name not in self._binaries or _payload(self._binaries[name]) != payload:
                raise WheelError(
                    f"{name} has data appended to it, which a change to its RPATH would damage\n"
                    "Link it statically, or with an RPATH under $ORIGIN to its libraries."
                )

    def _with_torch(self) -> list[str]:
        """Return the requirements, with one on torch that the binaries work with."""
        contents, version, pin = self._contents, self._torch, self._settings.pin_torch
        if not version or not (pin or contents.linked_to_torch):
            return contents.requires
        ours = contents.torch_requirements
        others = [line for line in contents.requires if Requirement(line) not in ours]
        allows_it = any(r.specifier.contains(version, prereleases=True) for r in ours)
        if pin is None and contents.on_torch_cxx_abi:
            pin = contents.allows_several_torches or not allows_it
        if pin:
            return [*others, f"torch=={version}"]
        if pin is None and not ours:
            # torch's stable ABI works with that release and with every later one.
            return [*others, f"torch>={'.'.join(version.split('.')[:2])}"]
        if ours and not allows_it:
            wanted = ", ".join(map(str, ours))
            message = f"the wheel requires {wanted}, but was built on torch {version}"
            hint = 'Change "torch", or set "wheel": {"pin_torch": true} to require that one.'
            self.findings.append(Finding("torch-pin", message, hint))
        return contents.requires

    def _with_nvidia(self, requires: list[str], wheels: dict[str, nvidia.NvidiaWheel]) -> list[str]:
        required = {canonicalize_name(r.name) for r in self._contents.always_required()}
        added: dict[str, str] = {}
        for library, wheel in wheels.items():
            path = toolkit_libraries() / library
            linked = path.resolve().name if path.exists() else library
            # torch pins the releases that it brings.
            if wheel.name not in required and library not in self._from_torch:
                added.setdefault(
                    wheel.name, nvidia.requirement(wheel, linked, self._settings.cuda or "")
                )
        return [*requires, *added.values()]


@cache
def _tool_digest(path: str) -> str:
    """Hash a tool with its libraries, because binutils keeps most of its code in one."""
    libraries = filter(None, ldd.resolve(Path(path), os.environ).values())
    return "".join(file_digest(file).hex() for file in (Path(path), *libraries))


def _payload(binary: Binary) -> tuple[int, bytes]:
    """Return the file's size and its payload's hash, as a program may seek from either end."""
    size = binary.path.stat().st_size
    with binary.path.open("rb") as file:
        file.seek(size - binary.payload_size)
        return size, stream_digest(file)
