"""The paths that a stage reads from the main build context."""

import posixpath
from collections.abc import Iterator

from vbuild.core.dockerfile.arguments import split_blanks
from vbuild.core.dockerfile.mounts import mount_fields
from vbuild.core.dockerfile.nodes import Instruction, Stage


def context_paths(stage: Stage) -> Iterator[str]:
    """Yield the paths, which are relative to the context and may hold wildcards.

    Yield "." for a path that is known only at build time, such as one with a variable in it.
    """
    for instruction in stage.instructions:
        for source in _sources(instruction):
            unknown = any(character in source for character in "$\\\"'^")
            # As in BuildKit, `..` cannot lead out of the context.
            yield "." if unknown else posixpath.normpath(f"/{source}").lstrip("/") or "."


def _sources(instruction: Instruction) -> Iterator[str]:
    if instruction.keyword in ("COPY", "ADD") and not instruction.flag_values("from"):
        words = instruction.json or split_blanks(instruction.arguments)
        yield from (w for w in words[:-1] if not w.startswith(("<<", "git@")) and "://" not in w)
    for value in instruction.flag_values("mount") if instruction.keyword == "RUN" else ():
        fields = mount_fields(value) or {}
        kind = fields.get("type", "bind").lower()
        if (kind == "bind" or "$" in kind) and not fields.get("from"):
            yield fields.get("source", ".")
