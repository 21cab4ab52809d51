"""The secrets that a step has mounted."""

from pathlib import Path

from vbuild.protocol.arguments import RUN_SECRET
from vbuild.protocol.redact import Redactor, credentials_in

_FOLDER = Path("/run/secrets")


def read_secret(name: str) -> str:
    """Every secret is optional, and one that was not given is empty."""
    path = _FOLDER / name
    return path.read_text() if path.is_file() else ""


def redactor() -> Redactor:
    """Blanks this step's secrets in a text."""
    texts = {path.name: path.read_text(errors="replace") for path in _FOLDER.glob("*")}
    texts.pop("ca-bundle", None)
    texts.pop(RUN_SECRET, None)
    mixed = [texts.pop(name, "") for name in ("netrc", "ccache-remote")]
    return Redactor([*texts.values(), *(word for text in mixed for word in credentials_in(text))])
