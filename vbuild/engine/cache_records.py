"""A project's cache mounts on a builder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from vbuild.engine import client
from vbuild.engine.builder import Builder
from vbuild.engine.client import Refusal, ask, query

_ID = re.compile(r' with id "/?([^"]+)"$')
_DECIMAL = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}


class Record(NamedTuple):
    record: str
    mount: str
    """The id that the Dockerfile gave it."""
    size: int
    last_used: str


@contextmanager
def _reaching_engine() -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise client.unreachable(str(error)) from error


def cache_mounts(builder: Builder, prefix: str) -> Iterator[Record]:
    # python-on-whales has no `du`.
    with _reaching_engine():
        text = ask(builder.buildx("du"), "--verbose", "--filter=type=exec.cachemount", seconds=None)
    for block in text.split("\n\n"):
        fields = dict(re.findall(r"^(\w[\w ]*):\s*(.*)$", block, re.MULTILINE))
        found = _ID.search(fields.get("Description", ""))
        if found and found[1].startswith(prefix):
            size = re.match(r"([\d.]+)(\w+)", fields.get("Size", ""))
            count = float(size[1]) * _DECIMAL.get(size[2], 1) if size else 0
            yield Record(fields["ID"], found[1], round(count), fields.get("Last used", ""))


def remove(builder: Builder, records: Sequence[Record]) -> None:
    """One that a build is using stays."""
    if records:
        # buildx matches an id as a regular expression.
        ids = "|".join(record.record for record in records)
        # The library's prune takes no builder, so the environment names it.
        docker = ["env", f"BUILDX_BUILDER={builder.name}", *builder.docker]
        with _reaching_engine():
            query(docker, lambda c: c.buildx.prune(filters={"id": ids}), seconds=None)
