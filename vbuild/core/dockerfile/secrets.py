"""Give a secret to some steps of a Dockerfile."""

import re
from collections.abc import Sequence

from vbuild.core.dockerfile.nodes import Instruction
from vbuild.core.dockerfile.parser import parse


def with_secret(text: str, name: str, secret: str, signs: Sequence[str]) -> str:
    """Mount the secret in each RUN whose text has one of `signs`. `name` is the Dockerfile's.

    Not in every RUN: BuildKit 0.13 hashes the whole image before each step that mounts a secret.
    """
    mount = rf"\g<0> --mount=type=secret,id={secret}"
    return "".join(
        re.sub("(?i)run", mount, node.raw, count=1)
        if isinstance(node, Instruction)
        and node.keyword == "RUN"
        and any(sign in node.raw for sign in signs)
        else node.raw
        for node in parse(text, name).nodes
    )
