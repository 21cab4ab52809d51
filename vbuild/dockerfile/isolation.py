"""Give a Dockerfile cache mounts and layers that it shares with no other build of it."""

from collections.abc import Callable
from itertools import accumulate

from vbuild.dockerfile.mounts import CacheMount, cache_mounts
from vbuild.dockerfile.nodes import Instruction
from vbuild.dockerfile.parser import parse


def isolated(
    text: str, name: str, new_id: Callable[[CacheMount], str | None], argument: str
) -> str:
    """`new_id` gives None for a mount that is to stay. `argument` is NAME=VALUE.

    A mount's id is not in its RUN's cache key. So every stage gets the argument, which is.
    """
    parsed = parse(text, name)
    # Of two ids in a flag, the last one counts.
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
