"""Rewrite a Dockerfile so that it shares no cache mounts or layers with its other builds."""

from collections.abc import Callable

from vbuild.core.dockerfile.mounts import CacheMount, cache_mounts
from vbuild.core.dockerfile.parser import parse


def isolated(
    text: str, name: str, new_id: Callable[[CacheMount], str | None], argument: str
) -> str:
    """Give each cache mount the id from `new_id`, and add `ARG argument` to every stage.

    `new_id` returns None to leave a mount unchanged. `argument` is NAME=VALUE. It is needed because
    a mount's id is not in its RUN's cache key, whereas an ARG is.
    """
    parsed = parse(text, name)
    # If a flag has two ids, BuildKit uses the last.
    edits = [(m.flag.end, f",id={own}") for m in cache_mounts(parsed) if (own := new_id(m))]
    for stage in parsed.stages:
        first = stage.instructions[0]
        edits.append((first.start + len(first.raw), f"\nARG {argument}\n"))
    return parsed.with_insertions(edits)
