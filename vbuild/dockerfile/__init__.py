"""A lossless Dockerfile parser, and the cache-mount rules that are built on it."""

from vbuild.dockerfile.locks import check_mounts, inject_locks
from vbuild.dockerfile.mounts import CacheMount, cache_mounts
from vbuild.dockerfile.nodes import Dockerfile, Instruction, Stage
from vbuild.dockerfile.parser import parse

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
