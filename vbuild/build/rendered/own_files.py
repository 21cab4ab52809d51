"""Keep the manifest and the rendered files out of the compile step's sources.

That way, neither rendering nor an edit to a key such as "test.command" changes a wheel or causes a
compile. The test step does get these files.
"""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from vbuild.build.run import Run
from vbuild.host import state
from vbuild.manifest.merging import NAMED_LEVELS
from vbuild.project import git
from vbuild.protocol.files import is_generated
from vbuild.render.settings import in_context, rendered_files


class OwnFiles:
    def __init__(self, run: Run) -> None:
        self._run, folder, listed = run, run.context.folder, set(run.context.files)
        self.rendered = [
            name
            for name in rendered_files(run.manifest, run.project)
            if name in listed and is_generated(folder / name)
        ]
        name = in_context(run.manifest.path, run.project)
        self.manifest = name if name in listed and not run.manifest.path.is_symlink() else None
        self.all = [*self.rendered, *filter(None, [self.manifest])]
        self.compile_context = replace(run.context, files=sorted(listed.difference(self.all)))
        self._memo = state.root() / "history" / state.key("reads its manifest", run.project.name)

    def build_reads_manifest(self) -> bool:
        """Whether the project's build has been seen to open the manifest on this host."""
        return self._memo.exists()

    def remember_build_reads_manifest(self) -> None:
        state.folder("history")
        self._memo.touch()

    def is_dirty(self) -> bool:
        """Whether anything that the wheel is made from differs from the commit."""
        revision = self._run.context.revision
        return bool(revision and set(revision.changed).difference(self.without_effect()))

    def without_effect(self) -> list[str]:
        """Return the files whose changes cannot affect the wheel, and so do not count as dirty."""
        revision = self._run.context.revision
        if not (revision and self.manifest in revision.changed) or self.build_reads_manifest():
            return self.rendered
        committed = git.git(
            self._run.context.folder, "show", f"HEAD:./{self.manifest}", may_fail=True
        )
        with suppress(ValueError):
            # Parse numbers as strings, as the manifest reader does.
            old = json.loads(committed or "", parse_float=str, parse_int=str)
            if _without_tests(old) == _without_tests(self._run.manifest.source.data):
                return self.all
        return self.rendered


def _without_tests(settings: Any) -> Any:
    """Remove "test" from a manifest's top level and from each variant, package and profile."""
    if not isinstance(settings, dict):
        return settings
    rest = {key: value for key, value in settings.items() if key != "test"}
    for key in NAMED_LEVELS:
        if isinstance(named := rest.get(key), dict):
            rest[key] = {name: _without_tests(inner) for name, inner in named.items()}
    return {**rest, "cpu": _without_tests(rest.get("cpu"))}
