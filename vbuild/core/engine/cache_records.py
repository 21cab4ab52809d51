"""A project's cache mounts on a builder."""

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vbuild.core.engine import client
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.client import Refusal, ask

_ID = re.compile(r' with id "/?([^"]+)"$')
_PLAIN_ID = re.compile(r"[\w./+=@-]+", re.ASCII)
_DECIMAL = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_GONE_SECONDS = 10


class Record(NamedTuple):
    record: str
    mount: str
    """The id that the Dockerfile gave it."""
    size: int
    last_used: str
    is_in_use: bool


def _buildx(builder: Builder, command: str, *flags: str) -> str:
    try:
        return ask(builder.buildx(command), *flags, seconds=None)
    except Refusal as error:
        raise client.dead_builder(builder.name, builder.driver, str(error)) from error


def cache_mounts(builder: Builder, prefix: str) -> Iterator[Record]:
    # python-on-whales has no `du`.
    text = _buildx(builder, "du", "--verbose", "--filter=type=exec.cachemount")
    for block in text.split("\n\n"):
        fields = dict(re.findall(r"^(\w[\w ]*):\s*(.*)$", block, re.MULTILINE))
        found = _ID.search(fields.get("Description", ""))
        if found and found[1].startswith(prefix):
            size = re.match(r"([\d.]+)(\w+)", fields.get("Size", ""))
            count = float(size[1]) * _DECIMAL.get(size[2], 1) if size else 0
            in_use = fields.get("Reclaimable") == "false"
            yield Record(fields["ID"], found[1], round(count), fields.get("Last used", ""), in_use)


def remove(builder: Builder, records: Sequence[Record]) -> None:
    """Remove these mounts and nothing else. A mount that a build is using is kept.

    On the containerd image store, a prune that removes anything also drops the cached layers above
    each base image, for all projects and even during their builds. So that store is never pruned.
    """
    if not (idle := {record.record: record for record in records if not record.is_in_use}):
        return
    _discard(builder, {record.mount for record in idle.values()})
    deadline = time.monotonic() + _GONE_SECONDS
    # The builder removes them in the background.
    while left := idle.keys() & {record.record for record in cache_mounts(builder, "")}:
        if time.monotonic() > deadline:
            break
        time.sleep(0.2)
    # Even a prune that matches nothing makes the builder free the disk space.
    may_prune = left and (builder.has_classic_store or not builder.is_engine)
    # buildx matches an id as a regular expression.
    pattern = "|".join(left) if may_prune else "^$"
    _buildx(builder, "prune", "--force", f"--filter=id={pattern}")


def _discard(builder: Builder, mounts: set[str]) -> None:
    """Drop cache mounts by starting a --no-cache build that names them.

    BuildKit drops those mounts before it runs any step. The build then fails at its first step, and
    so creates no new ones.
    """
    lines = ["FROM scratch", "COPY no-such-file /"]
    for mount in filter(_PLAIN_ID.fullmatch, sorted(mounts)):
        flag = f"--mount=type=cache,id={mount},target=/mount"
        # A mount with an owner or a mode has a different key.
        lines += [f"RUN {flag} true", f"RUN {flag},uid=0 true"]
    with tempfile.TemporaryDirectory() as folder, suppress(Refusal):
        Path(folder, "Dockerfile").write_text("\n".join(lines))
        ask(builder.buildx("build"), "--no-cache", "--output=type=cacheonly", folder)
