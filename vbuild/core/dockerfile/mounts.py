"""`--mount` values, and the cache mounts of a Dockerfile. Variables in them stay as written."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from vbuild.core.dockerfile.nodes import Dockerfile, Flag, Instruction, Stage

# Python's csv module lets a stray quote pass, and BuildKit does not.
_FIELD = re.compile(r'"([^"]*(?:""[^"]*)*)"|[^",]*')
_ALIASES = {
    "destination": "target",
    "dst": "target",
    "readonly": "ro",
    "readwrite": "rw",
    "src": "source",
}
_PATH_MAX = 4096
_FOLDER_VARIABLES = {
    *("CCACHE_DIR", "SCCACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR"),
    *("GOCACHE", "GOMODCACHE", "CARGO_TARGET_DIR"),
}


class CacheKey(NamedTuple):
    """BuildKit's identity for a cache. Mounts with equal keys share a folder and a lock."""

    id: str
    base: str | None  # from=
    owner: tuple[str, str, str] | None  # uid, gid and mode, if any of them is written


class CacheMount(NamedTuple):
    """A `RUN --mount` of type cache, or of a type that is known only at build time."""

    key: CacheKey
    target: str  # as written
    path: str  # what BuildKit orders mounts by: the target, under WORKDIR if it is relative
    sharing: str | None  # as written
    editable: bool  # a field can safely be appended to the flag
    flag: Flag
    instruction: Instruction  # the RUN, or the ONBUILD that holds it
    stage: Stage
    variable: str | None  # the ENV that points a tool to this path, such as CCACHE_DIR

    @property
    def id(self) -> str:
        """The id as written, or else the cleaned target."""
        return self.key.id

    @property
    def has_own_id(self) -> bool:
        return self.id != _clean(self.target)

    @property
    def line(self) -> int:
        return self.flag.line

    @property
    def mode(self) -> str:
        """The sharing mode in effect."""
        if self.sharing is None:
            return "shared"
        return self.sharing if _is_expanded(self.sharing) else self.sharing.lower()


class _Scope(NamedTuple):
    """What is in effect at an instruction. A base image's own settings are unknown."""

    workdir: str
    folders: dict[str, str]  # by variable


def mount_fields(value: str) -> dict[str, str] | None:
    """Return the fields by canonical key, or None if the value is not CSV. The last one wins."""
    fields = {}
    position = 0
    while match := _FIELD.match(value, position):
        field = match[0] if match[1] is None else match[1].replace('""', '"')
        key, _, text = field.partition("=")
        fields[_ALIASES.get(key.lower(), key.lower())] = text
        if match.end() == len(value):
            return fields
        if value[match.end()] != ",":
            break
        position = match.end() + 1
    return None


def cache_mounts(dockerfile: Dockerfile) -> list[CacheMount]:
    """Every cache mount, in the order of the file."""
    return [
        mount
        for stage, instruction, scope in _walk(dockerfile)
        for flag in _mount_flags(instruction.trigger or instruction)
        if (mount := _cache_mount(flag, instruction, stage, scope))
    ]


def _walk(dockerfile: Dockerfile) -> Iterator[tuple[Stage, Instruction, _Scope]]:
    last_scopes: list[_Scope] = []
    for stage in dockerfile.stages:
        workdir, folders = ("", {}) if stage.parent is None else last_scopes[stage.parent]
        for instruction in stage.instructions:
            if instruction.keyword == "WORKDIR":
                # No real path is longer, and without a limit a chain of WORKDIRs takes quadratic
                # time.
                workdir = _resolve(workdir, instruction.arguments.strip("'\""))[:_PATH_MAX]
            for name, value, _ in instruction.declarations if instruction.keyword == "ENV" else ():
                if name in _FOLDER_VARIABLES and value:
                    folders = {**folders, name: _clean(value.strip("'\""))}
            yield stage, instruction, _Scope(workdir, folders)
        last_scopes.append(_Scope(workdir, folders))


def _mount_flags(instruction: Instruction) -> list[Flag]:
    if instruction.keyword != "RUN":
        return []
    return [flag for flag in instruction.flags if flag.name == "mount"]


def _cache_mount(
    flag: Flag, instruction: Instruction, stage: Stage, scope: _Scope
) -> CacheMount | None:
    fields = mount_fields(flag.value or "") or {}
    kind = fields.get("type", "bind")
    is_cache = kind.lower() == "cache"
    if not is_cache and not _is_expanded(kind):
        return None
    target = fields.get("target", "")
    # An ONBUILD is stored as text in the image, so an edit would change the image.
    deferred = instruction.trigger is not None
    has_empty_field = "" in fields
    path = _resolve(scope.workdir, target)
    return CacheMount(
        key=_key(fields),
        target=target,
        path=path,
        sharing=fields.get("sharing"),
        editable=is_cache and flag.appendable and not deferred and not has_empty_field,
        flag=flag,
        instruction=instruction,
        stage=stage,
        variable=next((name for name, at in scope.folders.items() if at == _clean(path)), None),
    )


def _is_expanded(value: str) -> bool:
    """Whether BuildKit's shell-like expansion may change the value."""
    return any(char in value for char in "$'\"\\`")


def _key(fields: dict[str, str]) -> CacheKey:
    base = fields.get("from", "").lower()
    return CacheKey(
        # The default is taken before WORKDIR is applied: `target=build` is one cache everywhere.
        id=fields.get("id") or _clean(fields.get("target", "")),
        base=None if base in ("", "scratch") else base,
        owner=_owner(fields),
    )


def _owner(fields: dict[str, str]) -> tuple[str, str, str] | None:
    mounts_subfolder = _clean("/" + fields.get("source", "")) != "/"
    if mounts_subfolder or fields.keys().isdisjoint(("uid", "gid", "mode")):
        return None
    written = (fields.get("uid", "0"), fields.get("gid", "0"), fields.get("mode", "755"))
    uid, gid, mode = (number.lstrip("0") or "0" for number in written)
    return uid, gid, mode


def _resolve(workdir: str, path: str) -> str:
    # A leading variable nearly always holds an absolute path, as $HOME does.
    if path.startswith(("/", "$")):
        return path
    return _clean(posixpath.join(workdir, path))


def _clean(path: str) -> str:
    # POSIX keeps two leading slashes, and BuildKit does not.
    return posixpath.normpath(path).replace("//", "/")
