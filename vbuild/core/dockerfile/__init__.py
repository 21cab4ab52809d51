"""A lossless Dockerfile parser, and the cache-mount rules that are built on it."""

from vbuild.core.dockerfile.locks import check_mounts, inject_locks
from vbuild.core.dockerfile.mounts import cache_mounts
from vbuild.core.dockerfile.parser import parse

__all__ = ["cache_mounts", "check_mounts", "inject_locks", "parse"]
