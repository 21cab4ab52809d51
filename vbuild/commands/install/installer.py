"""uv, or else pip. It resolves and unpacks, and never changes the environment: change.py does."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from vbuild.commands.install.environment import Environment
from vbuild.commands.uv import run_uv
from vbuild.common import dependencies
from vbuild.common.protocol.redact import Redactor
from vbuild.common.sources.web import PYPI, Network
from vbuild.core.errors import BuildError
from vbuild.core.jobs.fetching import network_of, redactor_of, users_indexes
from vbuild.core.jobs.options import Options

# A line of uv's plan: ` + name==1.0`, ` + name==1.0 (from URL)` or ` + name @ URL`.
_ADDED = re.compile(r"(?m)^ \+ ([\w.-]+)(?:(==\S+)(?: \(from (\S+)\))?| @ (\S+))")


@dataclass(frozen=True)
class Installer:
    env: Environment
    network: Network
    scratch: Path
    redact: Redactor
    has_pips_further_indexes: bool
    """pip takes the best release of all indexes, and uv that of the first which has the name."""

    @classmethod
    def of(
        cls, env: Environment, options: Options, stated: dict[str, str], scratch: Path
    ) -> "Installer":
        """`stated` has the build arguments for a manifest's indexes."""
        network, own = network_of(options, stated, scratch), users_indexes(options, stated)
        is_pips = bool(own and own.of_pip and own.further)
        return cls(env, network, scratch, redactor_of(options, stated), is_pips)

    @cached_property
    def _is_uv(self) -> bool:
        if self.has_pips_further_indexes and any((s / "pip").is_dir() for s in self.env.sites):
            return False
        # uv does not see the packages that a venv takes from the system's.
        torch = self.env.torch
        is_outside = torch and torch.folder.resolve().parent not in self.env.sites
        return not is_outside and bool(shutil.which("uv") or importlib.util.find_spec("uv"))

    def missing(self, requirements: Sequence[str], index: str | None = None) -> list[str]:
        """Return a line for each release that must be installed to meet the requirements.

        `index` is searched before the others.
        """
        (constraints := self.scratch / "constraints.txt").write_text("\n".join(self._kept()))
        words = ["install", "--dry-run", f"--constraint={constraints}", *requirements]
        failure = "could not find releases that meet the requirements"
        failure += f", and keep torch {self.env.torch.version}" if self.env.torch else ""
        report = self.scratch / "report.json"
        try:
            said = self._run(
                words if self._is_uv else [*words, f"--report={report}"], failure, index
            )
        except BuildError as error:
            if re.search("Failed to build|subprocess-exited-with-error", str(error)):
                error.hint = "Name that dependency as a SOURCE too, so that it is built first."
            raise
        if self._is_uv:
            return [
                f"{n} @ {a or b}" if a or b else n + pin for n, pin, a, b in _ADDED.findall(said)
            ]
        return list(map(_line_of, json.loads(report.read_bytes())["install"]))

    def without_wheels(self, lines: Sequence[str]) -> list[str]:
        """Return those lines of `missing` that could only be installed from their sources."""
        pins = [line for line in lines if " @ " not in line]
        by_url = [line for line in lines if " @ " in line]
        return [*self._lacking(pins), *(x for x in by_url if not re.search(r"\.whl(#|\?|$)", x))]

    def _lacking(self, pins: Sequence[str]) -> list[str]:
        try:
            if pins:
                self._run(["install", "--dry-run", "--no-deps", "--only-binary=:all:", *pins], "")
        except BuildError:
            half = len(pins) // 2
            return [*self._lacking(pins[:half]), *self._lacking(pins[half:])] if half else [*pins]
        return []

    def _kept(self) -> list[str]:
        """Return constraints that keep the environment's torch, and the libraries that it pins."""
        if not (self.env.torch and self.env.torch.distribution):
            return []
        sites = [*map(str, self.env.sites), str(self.env.torch.folder.parent)]

        def requires_of(name: str, _extra: str) -> list[str]:
            found = next(iter(distributions(name=name, path=sites)), None)
            return (found and found.requires) or []

        python = self.env.version.removesuffix("t")
        markers = {"python_version": python, "python_full_version": python}
        # torch pins NVIDIA's libraries through the extras of cuda-toolkit.
        reached = dependencies.follow([f"torch=={self.env.torch.version}"], requires_of, markers)
        return [one.name + str(one.requirement.specifier) for one in reached]

    def unpack(
        self, lines: Sequence[str], stage: Path, index: str | None = None, *, cache: bool = True
    ) -> None:
        """Install exactly these into `stage`, which then has the layout of the environment."""
        words = ["install", "--no-deps", "--only-binary=:all:", f"--prefix={stage}"]
        if self._is_uv:
            words += [] if cache else ["--no-cache", "--link-mode=hardlink"]
        else:
            words += ["--ignore-installed", "--no-compile", "--no-warn-script-location"]
        if lines:
            self._run([*words, *lines], "could not download and unpack the packages", index)
        (stage / ".lock").unlink(missing_ok=True)

    def build_wheel(self, project: Path, folder: Path) -> None:
        words = ["wheel", "--no-deps", f"--wheel-dir={folder}"]
        words = ["build", "--wheel", f"--out-dir={folder}"] if self._is_uv else words
        self._run([*words, str(project)], "could not build its wheel")

    def _run(self, words: Sequence[str], failure: str, index: str | None = None) -> str:
        *first, default = [*filter(None, [index]), *self.network.indexes]
        given = {
            "UV_DEFAULT_INDEX" if self._is_uv else "PIP_INDEX_URL": default != PYPI and default,
            "UV_INDEX" if self._is_uv else "PIP_EXTRA_INDEX_URL": " ".join(first),
            "SSL_CERT_FILE" if self._is_uv else "PIP_CERT": self.network.ca_bundle,
            "NETRC": self.network.netrc,
        }
        variables = {**os.environ, **{name: value for name, value in given.items() if value}}
        if not self._is_uv:
            return self._run_pip(words, variables, failure)
        lock = self.env.prefix / ".lock"
        had_lock = lock.exists()
        try:
            command = [*(["pip"] if words[0] == "install" else []), *words, "--color=never"]
            command.append(f"--python={self.env.python}")
            return run_uv(command, variables, failure, self.redact, stream="stderr")
        finally:
            if not had_lock:
                lock.unlink(missing_ok=True)

    def _run_pip(self, words: Sequence[str], variables: dict[str, str], failure: str) -> str:
        command = [str(self.env.python), "-B", "-m", "pip", *words]
        done = subprocess.run(
            command, env=variables, cwd="/", capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            said = self.redact(done.stderr).strip().splitlines()[-12:]
            lacks_pip = "No module named pip" in done.stderr
            hint = f"Run `{self.env.python} -m ensurepip`." if lacks_pip else None
            raise BuildError("\n  ".join([f"{failure}:", *said]), hint=hint)
        return done.stdout


def _line_of(entry: dict[str, Any]) -> str:
    """Return the requirement for an entry of pip's report."""
    name, origin = entry["metadata"]["name"], entry["download_info"]
    if not entry["is_direct"]:
        return f"{name}=={entry['metadata']['version']}"
    url = origin["url"]
    if repository := origin.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    return f"{name} @ {url}" + (f"#subdirectory={s}" if (s := origin.get("subdirectory")) else "")
