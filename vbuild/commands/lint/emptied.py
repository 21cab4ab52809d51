"""The rule that finds a cache which is emptied by the same RUN that mounts it."""

import posixpath
import re
from collections.abc import Iterator
from itertools import groupby

from vbuild.commands.lint.dockerfiles import LintedDockerfile, run_commands
from vbuild.commands.lint.rules import Rule, Violation, short
from vbuild.core.dockerfile.hazards import cache_kind
from vbuild.core.dockerfile.mounts import CacheMount
from vbuild.core.dockerfile.nodes import Instruction

# A command, without its options, and the kind or the path of the cache that it empties.
_CLEANERS = {
    r"(micro|t)?(dnf5?|yum) clean (all|packages)": "dnf cache",
    r"apt(-get)? (dist-?)?clean": "/var/cache/apt",
    r"(python[\d.]* )?pip[\d.]* cache purge": "pip cache",
    r"uv (cache )?clean": "uv cache",
    r"npm cache clean": "/root/.npm",
}
_ALSO = {"/var/cache/apt/archives": "/var/cache/apt"}


def emptied_caches(linted: LintedDockerfile) -> Iterator[Violation]:
    for _, group in groupby(linted.mounts, key=lambda mount: mount.instruction.line):
        mounts = list(group)
        emptied = dict(_emptied(mounts[0].instruction))
        for mount in mounts:
            if command := next(filter(None, map(emptied.get, _names(mount))), None):
                yield linted.violation(
                    Rule.EMPTIED_CACHE,
                    mount,
                    f"`{command}` empties the cache at {short(mount.target)} in the RUN "
                    "that mounts it, so the next build starts cold",
                    "Drop the clean-up: what is in a cache mount never reaches the image.",
                )


def _names(mount: CacheMount) -> Iterator[str]:
    """Yield the names by which a command may refer to a cache: its kind, or a parent path."""
    yield cache_kind(mount).name
    path = _normal(mount.path)
    yield _ALSO.get(path, path)
    yield _normal(mount.target)
    parts = path.split("/", 16)
    yield from ("/".join(parts[:count]) for count in range(2, len(parts) + 1))


def _normal(path: str) -> str:
    path = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", "/root", path)
    return posixpath.normpath(path.removesuffix("/*"))


def _emptied(instruction: Instruction) -> Iterator[tuple[str, str]]:
    moved = False
    for words in run_commands(instruction):
        program, shown = words[0].rpartition("/")[2], short(" ".join(words))
        options = [word for word in words[1:] if word.startswith("-")]
        operands = [word for word in words[1:] if not word.startswith("-")]
        moved = moved or program in ("cd", "pushd")
        if program == "rm" and any(re.fullmatch(r"-[dfv]*[rR]\w*|--recursive", o) for o in options):
            for path in operands:
                if path.startswith(("/", "~", "$")) or not moved:
                    yield _normal(path), shown
                if _normal(path) == "/var/lib/apt/lists":  # all that apt keeps there
                    yield "/var/lib/apt", shown
        elif program == "ccache" and any(re.fullmatch(r"-z?Cz?|--clear", o) for o in options):
            yield "ccache cache", shown
        plain = " ".join([program, *operands])
        yield from ((name, shown) for text, name in _CLEANERS.items() if re.fullmatch(text, plain))
