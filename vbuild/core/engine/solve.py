"""One `docker buildx build`."""

import csv
import io
import os
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vbuild.common.protocol.redact import Redactor
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.events import EventReader, Listener
from vbuild.core.engine.failures import explain, is_transient
from vbuild.core.engine.process import run_watched
from vbuild.core.errors import InputError

_TRIES, _PAUSE_SECONDS = 8, 0.25
# Docker keeps these out of cache keys and out of an image's history.
PROXY_VARIABLES = tuple(
    spell(f"{kind}_proxy")
    for kind in ("http", "https", "ftp", "all", "no")
    for spell in (str.upper, str.lower)
)


@dataclass(frozen=True)
class Request:
    dockerfile: Path
    context: Path
    platform: str
    stage: str | None = None
    output: str = "type=cacheonly"
    arguments: Mapping[str, str] = field(default_factory=dict)
    contexts: Mapping[str, Path | str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    """The secrets' values, by id. They are passed in docker's environment, never on disk."""
    flags: Sequence[str] = ()

    def with_arguments(self, arguments: Mapping[str, str]) -> "Request":
        return replace(self, arguments={**self.arguments, **arguments})

    def with_contexts(self, contexts: Mapping[str, Path]) -> "Request":
        return replace(self, contexts={**self.contexts, **contexts})

    def with_flags(self, *flags: str) -> "Request":
        return replace(self, flags=[*self.flags, *flags])


def fields(**values: object) -> str:
    """Format a flag's value as docker's CSV, quoting any special characters in a path."""
    text = io.StringIO()
    csv.writer(text).writerow(f"{name}={value}" for name, value in values.items())
    return text.getvalue().removesuffix("\r\n")


def read_fields(text: str, flag: str, known: Collection[str] | None = None) -> dict[str, str]:
    """Parse a flag's value in docker's CSV form. Errors never show a field's value."""
    try:
        pairs = [word.split("=", 1) for word in next(csv.reader([text]), [])]
        values = {name.strip().lower(): value for name, value in pairs}
    except (ValueError, csv.Error):
        hint = "Write it as docker does: NAME=VALUE,NAME=VALUE."
        raise InputError("has a field that is not NAME=VALUE", where=flag, hint=hint) from None
    if known and (unknown := values.keys() - known):
        hint = f"The fields are: {', '.join(sorted(known))}."
        raise InputError(f'has no field "{min(unknown)}"', where=flag, hint=hint)
    return values


def to_folder(path: Path) -> str:
    return fields(type="local", dest=path)


def _secret_variable(name: str) -> str:
    return "VBUILD_SECRET_" + name.upper().replace("-", "_")


def command_line(buildx: Sequence[str], request: Request) -> list[str]:
    flags = [f"--file={request.dockerfile}", f"--platform={request.platform}"]
    flags += [f"--target={request.stage}"] if request.stage else []
    flags += [f"--output={request.output}", *request.flags]
    if not any(flag.startswith("--provenance") for flag in flags):
        flags.append("--provenance=false")
    flags += [f"--build-context={name}={path}" for name, path in request.contexts.items()]
    flags += [f"--secret=id={name},env={_secret_variable(name)}" for name in request.secrets]
    # Pass only the name, because a proxy's address may hold a password.
    flags += [f"--build-arg={name}" for name in PROXY_VARIABLES if os.environ.get(name)]
    flags += [f"--build-arg={name}={value}" for name, value in request.arguments.items()]
    return [*buildx, *flags, str(request.context)]


def solve(
    builder: Builder, request: Request, listener: Listener, redact: Redactor | None = None
) -> None:
    """Build, or raise an error that says why not."""
    command = command_line([*builder.buildx("build"), "--progress=rawjson"], request)
    env = {
        # buildx would pass it on, into the cache key of every WORKDIR.
        **{name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"},
        **{_secret_variable(name): value for name, value in request.secrets.items()},
        "BUILDX_GIT_INFO": "0",
        "DOCKER_CLI_HINTS": "0",
    }
    for attempt in range(1, _TRIES + 1):
        reader = EventReader(listener, redact)
        status = run_watched(command, env, reader.feed, listener.on_tick)
        reader.close()
        if not status:
            return
        if attempt == _TRIES or not is_transient("\n".join(reader.text)):
            raise explain(builder, list(reader.steps.values()), list(reader.text), redact or str)
        # The cause is another client that is shutting down, or that still holds a broken step.
        for _ in range(2 ** (attempt - 1)):
            time.sleep(_PAUSE_SECONDS)
            listener.on_tick()
