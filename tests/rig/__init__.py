"""A private Docker engine with stand-in images, for hosts that have neither.

These names are for tests and benchmarks.
"""

from .cgroups import can_limit_memory, limited_engine
from .client import docker_config
from .engine import Engine
from .host import skip_reason, uses_standins
from .images import copy_images, old_linux_image
from .lifecycle import builder_with_cublas
from .linters import linters
from .private import private_engine
from .remote import remote_endpoint
from .shell import RigError

__all__ = [
    "Engine",
    "RigError",
    "builder_with_cublas",
    "can_limit_memory",
    "copy_images",
    "docker_config",
    "limited_engine",
    "linters",
    "old_linux_image",
    "private_engine",
    "remote_endpoint",
    "skip_reason",
    "uses_standins",
]
