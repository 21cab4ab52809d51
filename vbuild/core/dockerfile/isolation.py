"""Rewrite a Dockerfile so that it shares no cache mounts or layers with its other builds."""

from collections.abc import Callable
from itertools import accumulate

from vbuild.core.dockerfile.mounts import CacheMount, cache_mounts
from vbuild.core.dockerfile.nodes import Instruction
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
    ends = accumulate(len(node.raw) for node in parsed.nodes)
    edits += [
        (end, f"\nARG {argument}\n")
        for node, end in zip(parsed.nodes, ends, strict=True)
        if isinstance(node, Instruction) and node.keyword == "FROM"
    ]
    for at, addition in sorted(edits, reverse=True):
        text = text[:at] + addition + text[at:]
    return text
