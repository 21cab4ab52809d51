"""`vbuild init`: write a first versions.json, with every toolchain choice made explicit."""

import json
import os
import re
from pathlib import Path
from typing import Any

from vbuild.commands.init.flags import Asked
from vbuild.commands.init.infer import infer, read_projects, source_entries
from vbuild.commands.init.pipelines import add_pipelines
from vbuild.commands.init.sources import index_settings, survey_sources, with_packages
from vbuild.commands.init.stages import add_stage
from vbuild.commands.init.variants import given, torch_choice
from vbuild.commands.pin.images import base_images, look_up, with_digests
from vbuild.core.errors import InputError
from vbuild.core.jobs.options import Options
from vbuild.core.manifest import FILE_NAME, from_source, load_manifest
from vbuild.core.manifest.source import parse_source
from vbuild.core.plan import all_targets
from vbuild.core.render.arguments import index_arguments
from vbuild.core.text import shown, write_atomically

_REGISTRY_SECONDS = 10


class Draft:
    def __init__(self, root: Path, asked: Asked, options: Options, typed: Options) -> None:
        """`typed` has those of the options that were on the command line."""
        self.path, self._options = root / FILE_NAME, options
        self.findings: list[tuple[str, str]] = []
        self._indexes = index_settings(typed, self.findings)
        asked, self._is_new = asked.normalised(), not self.path.exists()
        if not (self._is_new or asked.sources):
            raise _exists(self.path)
        self.text = self._first(root, asked) if self._is_new else self._extended(asked)
        try:
            self.manifest = from_source(parse_source(self.text, FILE_NAME), self.path)
        except InputError as error:
            # The error's line number is in a file that is never written, so name the flag instead.
            key = re.search(r"\b(gpu_archs|torch)\b", f"{error.where} {error.message}")
            error.where = f"--{key[1].replace('_', '-')}" if key else "the flags"
            raise
        self.findings.append(("targets", " ".join(t.name for t in all_targets(self.manifest))))
        if self._is_new:
            self._pin_images(options.mirror)

    def _pin_images(self, mirror: str | None) -> None:
        """A builder's tag moves from time to time, and each move costs all caches."""
        digests, errors = look_up(base_images(self.manifest), mirror, _REGISTRY_SECONDS)
        if digests:
            self.text = with_digests(self.text, digests)
            self.findings.append(("pinned", " ".join(digests)))
        if errors:
            why = "could not be reached: pin that later, with `vbuild pin`"
            self.findings.append(("not pinned", f"{' '.join(errors)} {why}"))

    def write(self) -> None:
        if self._is_new and os.path.lexists(self.path):
            raise _exists(self.path)
        write_atomically(self.path, self.text.encode())

    def _first(self, root: Path, asked: Asked) -> str:
        other = root / "docker" / FILE_NAME
        if other.exists() and not load_manifest(other).converted:
            raise _exists(other)
        # That file's Dockerfile is for CUDA, and builds only the project itself.
        converts = other.exists() and not (asked.ignore_dockerfile or asked.cpu or asked.sources)
        if converts:
            data = self._convert(other, asked)
        else:
            data = infer(read_projects(root, asked.sources, self._options), asked, self.findings)
        if other.exists() and not converts:
            self.findings.append(("dockerfile", f"vbuild's own, so {shown(other)} is not used"))
        if "dockerfile" in data:
            self.findings += add_stage(data, root, asked.stage, asked.wheel_dir)
            offer = "the project's. To use vbuild's own, run `vbuild init --ignore-dockerfile`"
            self.findings.append(("dockerfile", offer))
        elif asked.stage or asked.wheel_dir:
            raise InputError(
                "is for a docker/versions.json with a Dockerfile beside it, and CUDA only",
                where="--target" if asked.stage else "--wheel-dir",
                hint='Leave it out, and then add "dockerfile" and "stage" to the manifest.',
            )
        data |= self._indexes
        self.findings += add_pipelines(data, root, asked.ci)
        return _format(data)

    def _convert(self, path: Path, asked: Asked) -> dict[str, Any]:
        manifest = load_manifest(path, cuda=asked.cuda, python=asked.python)
        self.findings.append(("converted", f"{shown(path)}, which stays as it is"))
        self.findings += [("warning", text) for text in manifest.warnings]
        data = {**manifest.source.data, "format": 1}
        if asked.torch:
            data["torch"] = asked.torch if len(asked.torch) > 1 else asked.torch[0]
        for variant in data["cuda"].values() if asked.gpu_archs else ():
            variant["gpu_archs"] = asked.gpu_archs
        return data

    def _extended(self, asked: Asked) -> str:
        """Return the manifest that is there, with an entry for each source."""
        if asked != Asked(asked.sources).normalised():
            hint = "With a manifest, pass only --from. Edit its variants by hand."
            raise InputError("exists already", where=shown(self.path), hint=hint)
        manifest = load_manifest(self.path)
        targets = all_targets(manifest)
        sources = survey_sources(asked.sources, self._options, index_arguments(targets[0]))
        for name in sources.keys() & manifest.document.packages.keys():
            raise manifest.source.error(("packages", name), "is there already", "Edit its entry.")
        pythons, arch = sorted({target.python for target in targets}), targets[0].arch
        variants: dict[str, dict[str, Any]] = {
            t.variant.name: {"gpu_archs": t.gpu_archs, "torch": t.variant.torch or []}
            for t in targets
        }
        data: dict[str, Any] = {"python": pythons, "cpu_archs": [arch]}
        data |= given({"cuda": {name: own for name, own in variants.items() if own["gpu_archs"]}})
        for own in (own for own in variants.values() if not own["gpu_archs"]):
            data["cpu"] = own
        entries = source_entries(sources, data, self.findings)
        for name, found in sources.items():
            entries[name] |= self._indexes
            if found.survey.uses_torch and not any(own["torch"] for own in variants.values()):
                cudas = [target.variant.cuda for target in targets if target.variant.cuda]
                choice = torch_choice([found.survey], asked, pythons, arch)
                entries[name]["torch"] = choice.for_variant(next(iter(cudas), None), cudas)
        return with_packages(manifest.source, _format(entries).strip())


def _exists(path: Path) -> InputError:
    return InputError("exists already", where=shown(path), hint="Edit it, or remove it first.")


def _format(data: dict[str, Any]) -> str:
    """Format the manifest as JSON, with each list on one line."""
    text = json.dumps(data, indent=2, ensure_ascii=False)
    lists = re.compile(r"\[\n(.*?)\n *\]", re.DOTALL)
    return lists.sub(lambda match: "[" + re.sub(r"\n *", " ", match[1].strip()) + "]", text) + "\n"
