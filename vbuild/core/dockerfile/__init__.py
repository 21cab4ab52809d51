"""A lossless Dockerfile parser, and the cache-mount rules that are built on it."""

from vbuild.core.dockerfile.locks import check_mounts, inject_locks
from vbuild.core.dockerfile.mounts import CacheMount, cache_mounts
from vbuild.core.dockerfile.nodes import Dockerfile, Instruction, Stage
from vbuild.core.dockerfile.parser import parse

__all__ = [
    "CacheMount",
    "Dockerfile",
    "Instruction",
    "Stage",
    "cache_mounts",
    "check_mounts",
    "inject_locks",
    "parse",
]
