"""Give a secret to some steps of a Dockerfile."""

import re
from collections.abc import Sequence

from vbuild.core.dockerfile.parser import parse


def with_secret(text: str, name: str, secret: str, signs: Sequence[str]) -> str:
    """Mount the secret in each RUN whose text has one of `signs`. `name` is the Dockerfile's.

    Not in every RUN: BuildKit 0.13 hashes the whole image before each step that mounts a secret.
    """
    parsed = parse(text, name)
    edits = []
    for step in parsed.instructions:
        is_wanted = step.keyword == "RUN" and any(sign in step.raw for sign in signs)
        if is_wanted and (keyword := re.search("(?i)run", step.raw)):
            edits.append((step.start + keyword.end(), f" --mount=type=secret,id={secret}"))
    return parsed.with_insertions(edits)
