"""Have uv resolve a target's requirements, in the order in which a build installs them."""

import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vbuild.commands.uv import index_variables, run_uv
from vbuild.common import dependencies
from vbuild.core.errors import BuildError, InputError
from vbuild.core.jobs.run import Run
from vbuild.core.manifest.lock import ARCHIVE, GIT, LockedTarget
from vbuild.core.plan import Target
from vbuild.core.project.requirements import requirement_name
from vbuild.core.render.locked import COMPANIONS, Wanted, at_commit, without_url

# The Python that runs vbuild's own programs in a builder.
_OWN_PYTHON = "3.12"
# A build sees none of this machine's settings for uv. These cannot change what it resolves.
_KEPT_SETTINGS = ("UV_CACHE_DIR", "UV_HTTP_TIMEOUT", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")
_FLAGS = (
    "--quiet",
    "--no-config",
    "--no-header",
    "--no-annotate",
    "--generate-hashes",
    "--refresh",
)
_HINT = "Check the requirements. For the index, see --index-url, --torch-index-url and --ca-bundle."


class _Question(NamedTuple):
    lines: tuple[str, ...]
    python: str
    platform: str
    variables: tuple[tuple[str, str], ...]
    preferred: tuple[str, ...]
    installed: tuple[str, ...]
    """The releases from torch's index, which no other index may replace."""


class Resolver:
    def __init__(self) -> None:
        self.hashes: dict[str, set[str]] = {}
        self._answers: dict[_Question, list[str]] = {}

    def resolve(
        self,
        run: Run,
        target: Target,
        wanted: Wanted,
        backend_requires: Sequence[str],
        old: LockedTarget | None,
    ) -> LockedTarget:
        """The releases of `old` stay wherever they still fit."""
        kept = [release for release in old.releases if "==" in release] if old else []

        def releases(
            lines: Iterable[str],
            after: Sequence[str] = (),
            python: str = target.python.removesuffix("t"),
            for_torch: bool = False,
        ) -> list[str]:
            if not (lines := tuple(lines)):
                return []
            variables = tuple(index_variables(run, target, for_torch=for_torch).items())
            installed = () if for_torch else tuple(filter(_is_of_torch, dict.fromkeys(after)))
            # A later group prefers what an earlier one has installed.
            preferred = tuple({requirement_name(one): one for one in (*kept, *after)}.values())
            question = _Question(lines, python, _platform(target), variables, preferred, installed)
            return self._ask(run, target, question)

        _check_named(wanted.build, backend_requires, wanted)
        lines = [_at_locked_commit(line, old) for line in (*wanted.build, *backend_requires)]
        lines = [line for line in lines if not (wanted.torch and requirement_name(line) == "torch")]
        torch = releases(wanted.torch, for_torch=True)
        exact = [release for release in torch if requirement_name(release) == "torch"]
        named = [line for line in lines if torch and requirement_name(line) in COMPANIONS]
        companions = releases([*exact, *named], torch, for_torch=True) if named else []
        build = releases(lines, [*torch, *companions])
        # A companion that only another package requires has come from PyPI. Take the same release
        # from torch's index if that has it. If not, a build checks that it is for the right CUDA.
        if indirect := [one for one in build if torch and _is_of_torch(one)]:
            with suppress(BuildError):
                companions = releases([*exact, *named, *indirect], torch, for_torch=True)
        there = set(map(requirement_name, (*torch, *companions, *build)))
        tools = [line for line in wanted.build_tools if requirement_name(line) not in there]
        build = releases([*lines, *tools], [*torch, *companions])
        _check_named((), build, wanted)
        return LockedTarget(
            requires=wanted.summary,
            backend_requires=sorted(set(map(_without_address, backend_requires))),
            tools=releases(wanted.tools, python=_OWN_PYTHON),
            libraries=releases(wanted.libraries, python=_OWN_PYTHON),
            torch=torch,
            companions=[release for release in companions if release not in torch],
            build=build,
        )

    def _ask(self, run: Run, target: Target, question: _Question) -> list[str]:
        if question not in self._answers:
            try:
                answer = _compile(run, question, f"could not resolve what {target.name} requires")
            except BuildError as error:
                error.hint = _HINT
                raise
            given = set(map(requirement_name, question.installed))
            self._answers[question] = []
            for line in answer.replace("\\\n", " ").splitlines():
                requirement, *hashes = (word.strip() for word in line.split(" --hash="))
                if requirement_name(requirement) not in ("", *given):
                    release = _as_release(requirement)
                    self._answers[question].append(release)
                    self.hashes.setdefault(release, set()).update(hashes)
        return self._answers[question]


def _compile(run: Run, question: _Question, failure: str) -> str:
    env = {k: v for k, v in os.environ.items() if k in _KEPT_SETTINGS or not k.startswith("UV_")}
    env |= dict(question.variables)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A project with only a name and a version stands for a release that is installed already.
        stand_ins = []
        for name, _, version in (release.partition("==") for release in question.installed):
            (folder / name).mkdir()
            metadata = f'[project]\nname = "{name}"\nversion = "{version}"\n'
            (folder / name / "pyproject.toml").write_text(metadata)
            stand_ins.append(f"{name} @ {(folder / name).as_uri()}")
        # uv prefers the versions that it finds in its output file.
        files = {
            "in.txt": question.lines,
            "installed.txt": stand_ins,
            "out.txt": question.preferred,
        }
        for name, lines in files.items():
            (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        if netrc := run.access.secrets.get("netrc"):
            (folder / "netrc").write_text(netrc, "utf-8", "surrogateescape")
            env["NETRC"] = str(folder / "netrc")
        arguments = [
            *("pip", "compile", folder / "in.txt", *_FLAGS, f"--python={sys.executable}"),
            *(f"--python-version={question.python}", f"--python-platform={question.platform}"),
            *(f"--constraint={folder / 'installed.txt'}", f"--output-file={folder / 'out.txt'}"),
        ]
        run_uv(arguments, env, failure, run.access.redact)
        return (folder / "out.txt").read_text("utf-8")


def _platform(target: Target) -> str:
    """A builder's glibc is at least that of its policy. uv knows 2_28, and 2_31 to 2_40."""
    minor = int(target.settings.manylinux.partition("_")[2])
    return f"{target.arch}-manylinux_2_{min(minor, 40) if minor > 30 else 28}"


def _is_of_torch(release: str) -> bool:
    return "==" in release and requirement_name(release) in ("torch", "xformers", *COMPANIONS)


def _as_release(requirement: str) -> str:
    name, _, url = requirement.partition(" @ ")
    if url.startswith("git+"):
        return f"{name} @ {GIT}{url.partition('#')[0].rpartition('@')[2]}"
    return f"{name} @ {ARCHIVE}" if url else requirement


def _without_address(line: str) -> str:
    """`_check_named` has made sure that the project's own requirements have each URL too."""
    return requirement_name(line) if "://" in line else line


def _at_locked_commit(line: str, old: LockedTarget | None) -> str:
    """Keep a git requirement where it was, unless the project has changed its line."""
    wanted = dependencies.parse(line)
    if old and wanted and wanted.url and without_url(line) in old.requires:
        start = f"{requirement_name(line)} @ {GIT}"
        for release in (release for release in old.build if release.startswith(start)):
            return line.replace(wanted.url, at_commit(wanted.url, release.removeprefix(start)))
    return line


def _check_named(direct: Iterable[str], indirect: Iterable[str], wanted: Wanted) -> None:
    """The lock holds no URL, so a build must be able to look each one up by its name."""
    for line in direct:
        if not (line.startswith("-") or dependencies.parse(line)):
            hint = "Write it as NAME @ URL."
            raise InputError(f'"{line}" cannot be locked, because it has no name', hint=hint)
    for name in (requirement_name(line) for line in indirect if "@" in line):
        if not wanted.url_of(name):
            raise InputError(
                f"{name} cannot be locked, because only another package names its URL",
                hint=f'Add "{name} @ URL" to "build_requires".',
            )
