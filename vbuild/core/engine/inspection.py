"""What `docker buildx inspect` says of a builder and its nodes.

python-on-whales leaves out the errors, the options and the garbage collection policy. It also runs
`buildx ls`, which waits for every dead builder on the machine.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from vbuild.core.engine.client import Refusal, ask

_BOOT_SECONDS = 600


class Node(NamedTuple):
    name: str
    endpoint: str
    status: str
    error: str
    version: str
    platforms: list[str]
    is_configured: bool
    """It was created with --platform. Those platforms come first, even if they are not native."""
    options: str
    labels: dict[str, str]
    gc_rules: list[dict[str, str]]

    @property
    def works(self) -> bool:
        return self.status == "running" and not self.error


class Inspection(NamedTuple):
    name: str
    driver: str
    error: str
    nodes: list[Node]


def inspect(docker: Sequence[str], name: str) -> Inspection:
    """Inspect a builder, or the current one if `name` is empty. Start it if it is stopped."""
    command = ["buildx", "inspect", *filter(None, [name])]
    found = parse(ask(docker, *command))
    stopped = [node for node in found.nodes if not (node.works or node.error)]
    # A remote builder cannot be started from here, and buildx would wait for it.
    if not stopped or found.driver in ("remote", "podman"):
        return found
    try:
        return parse(ask(docker, *command, "--bootstrap", seconds=_BOOT_SECONDS))
    except Refusal as error:
        with suppress(Refusal):
            found = parse(ask(docker, *command))
        return found._replace(error=str(error).splitlines()[-1].removeprefix("ERROR: "))


def parse(text: str) -> Inspection:
    head, _, rest = text.partition("\nNodes:\n")
    builder = _fields(head)
    nodes = [_node(part) for part in re.split(r"^(?=Name:)", rest, flags=re.M) if part.strip()]
    return Inspection(
        builder.get("name", ""), builder.get("driver", ""), builder.get("error", ""), nodes
    )


def _node(text: str) -> Node:
    own = _fields(text)
    platforms = re.findall(r"[^\s,]+", own.get("platforms", ""))
    return Node(
        name=own.get("name", ""),
        endpoint=own.get("endpoint", ""),
        status=own.get("status", "error"),
        error=own.get("error", ""),
        version=own.get("buildkit version") or own.get("buildkit", "unknown"),
        platforms=[platform.rstrip("*") for platform in platforms],
        is_configured=any(platform.endswith("*") for platform in platforms),
        options=own.get("driver options", ""),
        labels=next(iter(_sections(text, "Labels")), {}),
        gc_rules=_sections(text, "GC Policy"),
    )


def _fields(text: str, indent: str = "") -> dict[str, str]:
    """Parse `Name: value` lines, with the names in lower case."""
    pairs = re.findall(rf"^{indent}(\w[^:\n]*):[ \t]*(.*)$", text, re.MULTILINE)
    return {name.lower(): value.strip() for name, value in pairs}


def _sections(text: str, title: str) -> list[dict[str, str]]:
    bodies = re.findall(rf"^{title}.*\n((?:[ \t].*\n?)*)", text, re.MULTILINE)
    return [_fields(body, r"[ \t]+") for body in bodies]
