"""Which caches are unsafe to share between builds that run at once."""

import re
from typing import NamedTuple

from vbuild.core.dockerfile.mounts import CacheMount


class CacheKind(NamedTuple):
    name: str
    hazard: str | None  # what goes wrong if it is shared; None if the tool locks it


_CARGO = "cargo's own lock lies outside the mount, so builds that run at once corrupt it"
UNKNOWN = CacheKind("cache", "nothing says that its tool can share it with another build")
# Patterns are matched against the last words of a path, or else against an id's words.
_KINDS = (
    ("sccache", CacheKind("sccache cache", "sccache allows one server per folder")),
    ("cargo (home )?(registry|git)( index| cache| src| db)?", CacheKind("cargo cache", _CARGO)),
    ("apt( lists| archives)?", CacheKind("apt cache", "apt fails at once on a lock that is held")),
    (
        "dnf|yum|libdnf5|microdnf|tdnf",
        CacheKind("dnf cache", "dnf locks by process id, which means nothing across containers"),
    ),
    (
        "target( release| debug)?|build(?<!go build)",
        CacheKind("build folder", "builds that run at once take each other's outputs"),
    ),
    ("ccache", CacheKind("ccache cache", None)),
    ("uv", CacheKind("uv cache", None)),
    ("pip", CacheKind("pip cache", None)),
    (
        "go (path )?(build|mod|pkg|pkg mod)|go(build|mod|cache|modcache)|gopath pkg( mod)?|go",
        CacheKind("Go cache", None),
    ),
)
_AT_END = [(re.compile(rf"\b({words})( cache)?( dir)?$"), kind) for words, kind in _KINDS]
_ANYWHERE = [(re.compile(rf"\b({words})\b"), kind) for words, kind in _KINDS]
_WORD = re.compile(r"[a-z0-9]+")


def cache_kind(mount: CacheMount) -> CacheKind:
    """Identify a cache's tool from the ENV that names it, or else its target, or else its id."""
    clues = [(mount.variable or "", _AT_END), (mount.target, _AT_END)]
    if mount.has_own_id:
        clues.append((mount.id, _ANYWHERE))
    for text, patterns in clues:
        words = " ".join(_WORD.findall(text.lower()))
        for pattern, kind in patterns:
            if pattern.search(words):
                return kind
    return UNKNOWN


def needs_lock(mount: CacheMount) -> bool:
    """False only for the caches that their tools lock: ccache, uv, pip and Go."""
    return cache_kind(mount).hazard is not None
