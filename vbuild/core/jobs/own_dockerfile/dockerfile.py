"""Copy a project's own Dockerfile with its cache mounts locked, and match its arguments."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from vbuild.core.dockerfile import inject_locks, parse
from vbuild.core.dockerfile.hazards import needs_lock
from vbuild.core.dockerfile.isolation import isolated
from vbuild.core.dockerfile.mounts import CacheKey, CacheMount
from vbuild.core.dockerfile.nodes import Stage
from vbuild.core.dockerfile.saved import LIMIT_MB
from vbuild.core.dockerfile.stages import stage_named
from vbuild.core.errors import InputError
from vbuild.core.manifest import Manifest
from vbuild.core.plan import Target
from vbuild.core.text import read_text, shown

WHEELS_STAGE = "vbuild-wheels"


class OwnDockerfile:
    def __init__(self, manifest: Manifest, target: Target) -> None:
        settings = target.settings
        self.path = manifest.resolve(settings.dockerfile or "")
        if not self.path.is_file():
            hint = f"Paths are relative to {manifest.root}."
            raise target.variant.error("dockerfile", f"there is no {settings.dockerfile}", hint)
        name = shown(self.path)
        self.text = inject_locks(read_text(self.path, LIMIT_MB), name, wanted=needs_lock)
        self.parsed = parse(self.text, name)
        self.declared = self.parsed.declared
        self.stage = self.checked_stage(settings.stage)
        self._source = self.stage or str(len(self.parsed.stages) - 1)
        self._wheel_dir = settings.wheel_dir

    def checked_stage(self, stage: str | None) -> str | None:
        """Return the stage's name as BuildKit knows it. None stands for the last stage."""
        if not self.parsed.stages:
            raise InputError("has no FROM", where=shown(self.path), hint="Add a stage.")
        return stage and stage_named(self.parsed, stage)

    def forget_caches(self, nonce: str, scope: str) -> None:
        """Make every RUN execute again, with empty cache mounts whose ids start with `scope`.

        Docker's own --no-cache would wipe the mounts for everyone on the builder.
        """
        numbers: dict[CacheKey, int] = {}

        def new_id(mount: CacheMount) -> str | None:
            number = numbers.setdefault(mount.key, len(numbers))
            return f"{scope}/{number}" if mount.editable else None

        self.text = isolated(self.text, shown(self.path), new_id, f"VBUILD_NONCE={nonce}")

    def text_for_wheels(self) -> str:
        """Return the text with an extra last stage that holds only the wheels, for export."""
        operands = json.dumps([f"{str(self._wheel_dir).rstrip('/')}/*.whl", "/"])
        stage = f"FROM scratch AS {WHEELS_STAGE}\nCOPY --from={self._source} {operands}"
        return f"{self.text}\n\n{stage}\n"

    def write(
        self, folder: Path, context: Path, private: Iterable[Path], outputs: Iterable[Path]
    ) -> None:
        """Write the copies. Each gets the ignore file that Docker would use, and `private` too.

        A build that makes a wheel does not see those in `outputs`. They would make `COPY . .` run
        again for its image, which would then hold another wheel than the checked one.
        """
        # Docker prefers the file next to the Dockerfile to the context's.
        candidates = (Path(f"{self.path}.dockerignore"), context / ".dockerignore")
        ignored = next((path.read_bytes() for path in candidates if path.is_file()), b"")
        hidden = [(path, "") for path in private]
        for path in outputs if self._wheel_dir else ():
            hidden.append(
                (path, "/*.whl" if context.resolve().is_relative_to(path.resolve()) else "")
            )
        for path, inside in hidden:
            name = os.path.relpath(path.resolve(), context.resolve())
            if name.partition("/")[0] != "..":
                escaped = re.sub(r"[*?[\\]", r"\\\g<0>", name)
                ignored += os.fsencode(f"\n/{escaped}{inside}\n")
        for name, text in (("image", self.text), ("wheels", self.text_for_wheels())):
            (folder / name).write_text(text, "utf-8")
            (folder / f"{name}.dockerignore").write_bytes(ignored)

    def declared_for(self, name: str | None) -> Iterator[str]:
        """Yield the ARGs of a stage and of those that it is built on, which its history shows."""
        stages = self.parsed.stages
        stage: Stage | None = next((s for s in stages if name and s.name == name), stages[-1])
        while stage:
            arguments = (node for node in stage.instructions if node.keyword == "ARG")
            yield from (one.name for node in arguments for one in node.declarations)
            stage = None if stage.parent is None else stages[stage.parent]

    def spellings(self, values: Mapping[str, str]) -> dict[str, str]:
        """Return the values that the Dockerfile declares, ignoring case and using its spelling."""
        upper = {name.upper(): value for name, value in values.items()}
        known = (name for name in sorted(self.declared) if name.upper() in upper)
        return {name: values.get(name, upper[name.upper()]) for name in known}
