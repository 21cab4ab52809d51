"""Give a secret to every step of a Dockerfile."""

import re

from vbuild.dockerfile.nodes import Instruction
from vbuild.dockerfile.parser import parse


def with_secret(text: str, name: str, secret: str) -> str:
    """Mount the secret in each RUN. `name` is the Dockerfile's, for errors."""
    mount = rf"\g<0> --mount=type=secret,id={secret}"
    return "".join(
        re.sub("(?i)run", mount, node.raw, count=1)
        if isinstance(node, Instruction) and node.keyword == "RUN"
        else node.raw
        for node in parse(text, name).nodes
    )
