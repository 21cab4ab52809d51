"""The Python environment to install into, and its torch."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path

from vbuild.core.errors import InputError

_MAKE_ONE = "Activate a virtual or conda environment, or name one with --python."
_DESCRIBE = """
import importlib.util, json, os, platform, sys, sysconfig
torch = importlib.util.find_spec("torch")
threading = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
print(json.dumps({
    "python": sys.executable,
    "version": "%d.%d%s" % (*sys.version_info[:2], threading),
    "prefix": sys.prefix,
    "is_venv": sys.prefix != sys.base_prefix,
    "sites": [sysconfig.get_path("platlib"), sysconfig.get_path("purelib")],
    "system": [sys.implementation.name, sys.platform, platform.machine()],
    "glibc": "CS_GNU_LIBC_VERSION" in os.confstr_names and platform.libc_ver()[1],
    "torch": torch and torch.origin,
}))
"""


@dataclass(frozen=True)
class Torch:
    folder: Path
    distribution: Distribution | None
    """None if it was not installed as a package."""
    facts: dict[str, str]
    """The texts that torch/version.py assigns, such as `cuda` and `hip`."""

    @property
    def version(self) -> str:
        """With its label, if the index that it came from gives it one."""
        return self.distribution.version if self.distribution else self.facts.get("__version__", "")

    @property
    def cuda(self) -> str | None:
        return self.facts.get("cuda")

    def describe(self) -> str:
        words = [self.version, f"CUDA {self.cuda}" if self.cuda else "no CUDA"]
        if (library := self.folder / "lib/libc10.so").is_file():
            words.append(f"{'C++11' if b'__cxx11' in library.read_bytes() else 'old C++'} ABI")
        return ", ".join(words)


@dataclass(frozen=True)
class Environment:
    python: Path
    version: str
    """Such as `3.12` or `3.14t`."""
    prefix: Path
    sites: list[Path]
    """Its own site-packages. On some systems there are two."""
    arch: str
    glibc: tuple[int, int]
    torch: Torch | None

    def has_policy(self, manylinux: str) -> bool:
        return tuple(map(int, manylinux.split("_"))) <= self.glibc

    def describe(self) -> str:
        return f"{self.prefix}: Python {self.version}, glibc {self.glibc[0]}.{self.glibc[1]}"


def find_environment(named: str | None) -> Environment:
    """`named` is the value of --python: an interpreter, or an environment's folder."""
    given = {"--python": named} | {n: os.environ.get(n) for n in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    origin, path = next(((name, path) for name, path in given.items() if path), ("", ""))
    if not path:
        raise InputError("there is no environment to install into", hint=_MAKE_ONE)
    where = f"{origin} {path}"
    # A venv is found by the path of its interpreter's link, so that must not be resolved.
    program = str(Path(path).absolute()) if "/" in path else path
    if Path(path).is_dir():
        program = str(Path(path, "bin", "python").absolute())
    try:
        command = [program, "-Bc", _DESCRIBE]
        said = subprocess.run(command, cwd="/", capture_output=True, check=True, timeout=120)
        facts = json.loads(said.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        hint = "Name an environment's folder or its interpreter, such as .venv/bin/python."
        raise InputError("is not a Python that runs", where=where, hint=hint) from error

    prefix, (kind, system, arch) = Path(facts["prefix"]), facts["system"]
    if not (facts["is_venv"] or (prefix / "conda-meta").is_dir()):
        hint = f"{_MAKE_ONE} `{program} -m venv .venv` makes one."
        raise InputError(
            "is the system's Python, which vbuild leaves alone", where=where, hint=hint
        )
    if (kind, system) != ("cpython", "linux") or not facts["glibc"]:
        hint = "vbuild builds manylinux wheels. Use pip in this environment."
        raise InputError("is not CPython on a Linux with glibc", where=where, hint=hint)
    if not os.access(prefix, os.W_OK):
        raise InputError("is an environment that you cannot write to", where=where, hint=_MAKE_ONE)
    major, minor = map(int, facts["glibc"].split(".")[:2])
    sites = list(dict.fromkeys(Path(site).resolve() for site in facts["sites"]))
    torch = _read_torch(Path(facts["torch"]).parent) if facts["torch"] else None
    python = Path(facts["python"])
    return Environment(
        python, facts["version"], prefix.resolve(), sites, arch, (major, minor), torch
    )


def _read_torch(folder: Path) -> Torch:
    """Read files only, because importing torch takes seconds."""
    file = folder / "version.py"
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    facts = dict(re.findall(r"""(?m)^(\w+)[^=\n]*= *['"](.+)['"]""", text))
    installed = distributions(name="torch", path=[str(folder.parent)])
    return Torch(folder, next(iter(installed), None), facts)
