"""The comma-separated fields of a `--mount` value."""

import re

# Python's csv module lets a stray quote pass, and BuildKit does not.
_FIELD = re.compile(r'"([^"]*(?:""[^"]*)*)"|[^",]*')
_ALIASES = {
    "destination": "target",
    "dst": "target",
    "readonly": "ro",
    "readwrite": "rw",
    "src": "source",
}


def mount_fields(value: str) -> dict[str, str] | None:
    """Return the fields by canonical key, or None if the value is not CSV. The last one wins."""
    fields = _split_csv(value)
    if fields is None:
        return None
    pairs = (field.partition("=") for field in fields)
    return {_ALIASES.get(key.lower(), key.lower()): text for key, _, text in pairs}


def _split_csv(value: str) -> list[str] | None:
    fields = []
    position = 0
    while match := _FIELD.match(value, position):
        fields.append(match[0] if match[1] is None else match[1].replace('""', '"'))
        if match.end() == len(value):
            return fields
        if value[match.end()] != ",":
            break
        position = match.end() + 1
    return None
