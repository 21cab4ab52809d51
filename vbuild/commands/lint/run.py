"""One run of lint: read the files, fix them if asked, and apply the rules."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from vbuild.commands.lint import caches
from vbuild.commands.lint.arguments import argument_violations, dockerfile_of, is_remote
from vbuild.commands.lint.dockerfiles import LintedDockerfile
from vbuild.commands.lint.drift import drift
from vbuild.commands.lint.emptied import emptied_caches
from vbuild.commands.lint.files import Kind, files_in
from vbuild.commands.lint.glibc import glibc_floor
from vbuild.commands.lint.ignores import Ignores
from vbuild.commands.lint.manifests import (
    ExpectedVersions,
    holds_bake_variables,
    manifest_in,
    nearest_manifest,
    read_expected_versions,
)
from vbuild.commands.lint.result import Edit, Result
from vbuild.commands.lint.rules import Violation, short
from vbuild.commands.lint.scripts import Script, read_script
from vbuild.core.dockerfile.locks import LOCK
from vbuild.core.dockerfile.saved import as_saved, read_saved
from vbuild.core.errors import InputError
from vbuild.core.text import shown, write_atomically


def lint(
    paths: Iterable[Path],
    *,
    fix: bool = False,
    lock_all: bool = False,
    manifest: Path | None = None,
) -> Result:
    """Lint the files. An unusable file is added to the result's errors, and the rest continue."""
    return _Run(fix, lock_all, manifest).over(paths)


class _Run:
    def __init__(self, fix: bool, lock_all: bool, manifest: Path | None) -> None:
        self.fix, self.lock_all, self.manifest = fix, lock_all, manifest
        self.result = Result()
        self.dockerfiles: dict[Path, LintedDockerfile | None] = {}
        self.ignores: dict[str, Ignores] = {}

    def over(self, paths: Iterable[Path]) -> Result:
        files: dict[Path, Kind] = {}
        for path in paths:
            with self._noting_errors(path):
                files.update((Path(os.path.realpath(f)), kind) for f, kind in files_in(path))
        self.result.files = len(files)
        governed: dict[Path | None, dict[Path, Kind]] = defaultdict(dict)
        look_in = cache(manifest_in)  # many files share the folders above them
        for path, kind in files.items():
            governed[self.manifest or nearest_manifest(path.parent, look_in)][path] = kind
            if kind is Kind.DOCKERFILE:
                self.dockerfiles[path] = None
                with self._noting_errors(path):
                    self._read_dockerfile(path)
        found = list(self._cache_violations([s for s in self.dockerfiles.values() if s]))
        for manifest, own in governed.items():
            if manifest and (versions := self._expected_versions(manifest)):
                found += self._drift_violations(own, versions)
        return self._finish(found)

    @contextmanager
    def _noting_errors(self, path: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.result.errors.append(error)
        except OSError as error:
            hint = "Check the permissions of the file and its folder."
            self.result.errors.append(InputError(str(error.strerror), where=shown(path), hint=hint))

    def _read_dockerfile(self, path: Path) -> None:
        text = read_saved(path)
        if Ignores(text).cover_everything:  # such a file need not even parse
            return
        linted = self.dockerfiles[path] = LintedDockerfile(path, text)
        self.ignores[linted.name] = linted.ignores
        locks = [(mount.flag.end, LOCK) for mount in caches.mounts_to_fix(linted, self.lock_all)]
        edit = Edit(linted.name, text, linted.dockerfile.with_insertions(locks), len(locks))
        if locks and self.fix:
            write_atomically(path, as_saved(edit.new))
            self.dockerfiles[path] = LintedDockerfile(path, edit.new)
            self.result.written.append(edit)
        elif locks:
            self.result.proposed.append(edit)

    def _cache_violations(self, dockerfiles: list[LintedDockerfile]) -> Iterator[Violation]:
        for linted in dockerfiles:
            yield from caches.unlocked_caches(linted, self.lock_all)
            yield from emptied_caches(linted)
        yield from caches.mixed_modes(dockerfiles)
        yield from caches.lock_order(dockerfiles)

    def _expected_versions(self, path: Path) -> ExpectedVersions | None:
        try:
            return read_expected_versions(path)
        except InputError as error:
            if self.manifest or not holds_bake_variables(path):
                self.result.errors.append(error)
            else:  # the file was not written for vbuild, so it need not be valid for it
                self.result.warnings.append(f"drift is not checked. {error}")
            return None

    def _drift_violations(
        self, files: dict[Path, Kind], versions: ExpectedVersions
    ) -> Iterator[Violation]:
        scripts: list[Script] = []
        for path, kind in files.items():
            if kind is not Kind.DOCKERFILE:
                with self._noting_errors(path):
                    scripts.append(read_script(path, kind, self.result.warnings))
                    self.ignores[scripts[-1].name] = scripts[-1].ignores
            elif linted := self.dockerfiles[path]:
                yield from glibc_floor(linted)
        builds = [(s, build) for s in scripts for build in s.builds if not is_remote(build)]
        for script, build in builds:
            dockerfile = dockerfile_of(build, script.path, versions.root)
            linted = self._built(dockerfile) if dockerfile else None
            yield from argument_violations(script, build, linted)
        yield from drift(builds, versions)

    def _built(self, path: Path) -> LintedDockerfile | None:
        """Load a Dockerfile that a script builds. Unless it is being linted, errors are ignored."""
        if path not in self.dockerfiles:
            self.dockerfiles[path] = None
            with suppress(InputError):
                self.dockerfiles[path] = LintedDockerfile(path, read_saved(path))
        return self.dockerfiles[path]

    def _ignored(self, violation: Violation) -> bool:
        spans = (violation.span, (violation.line, violation.line))
        return any(self.ignores[violation.file].cover(violation.rule, span) for span in spans)

    def _finish(self, found: list[Violation]) -> Result:
        # An array that several commands pass would be reported once for each.
        unique = {(f.rule, f.file, f.line, f.message): f for f in found if not self._ignored(f)}
        self.result.violations = sorted(
            unique.values(), key=lambda f: (f.file, f.line, f.rule.value)
        )
        self.result.warnings += [
            f"{name}:{line}: there is no rule {short(code)!r} to ignore"
            for name, ignores in self.ignores.items()
            for line, code in ignores.unknown
        ]
        return self.result
