"""Which sources a wheel was made from. An editable install links it to the checkout by these."""

import json
from pathlib import Path
from typing import NamedTuple

INPUTS_FILE = "inputs.json"


class Inputs(NamedTuple):
    """Each source is named by its path in the context."""

    digests: dict[str, str]
    """The `content_id` of every source, as the build had it."""
    read: list[str]
    """The sources that any process opened."""
    used: list[str]
    """Those that a compiler, a generator or another of the backend's tools did more than copy."""

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(self._asdict(), sort_keys=True))

    @classmethod
    def load(cls, path: Path) -> "Inputs":
        return cls(**json.loads(path.read_bytes()))
