"""The stand-in images, by the published names that they stand for."""

from . import oci, servers
from .engine import Engine
from .oci import Image
from .recipes import gcc
from .recipes.busybox import BUSYBOX
from .recipes.cuda import TOOLKITS
from .recipes.python import INTERPRETERS
from .recipes.system import SYSTEM

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def _builder(cuda: str | None = None) -> Image:
    layers = (SYSTEM, gcc.GCC, *INTERPRETERS.values())
    path = f"{gcc.PREFIX}/bin:{_PATH}"
    if cuda:
        layers += (TOOLKITS[cuda],)
        path = f"/usr/local/cuda/bin:{path}"
    return Image(layers, (f"PATH={path}", "LANG=C.UTF-8"))


STANDINS = {
    "pytorch/manylinux2_28-builder:cuda12.9": _builder("12.9"),
    "pytorch/manylinux2_28-builder:cuda13.0": _builder("13.0"),
    "pytorch/manylinux2_28-builder:cpu": _builder(),
    "quay.io/pypa/manylinux_2_28_x86_64:latest": _builder(),
    "busybox:latest": Image((BUSYBOX,), (f"PATH={_PATH}",), shell="sh"),
}


def mirror() -> str:
    return f"{servers.address('registry')}/standin"


def load(engine: Engine, *names: str) -> None:
    """Put stand-ins in an engine's store, under the mirror's prefix."""
    tagged = [name if ":" in name else f"{name}:latest" for name in names]
    oci.load(engine, {f"{mirror()}/{name}": STANDINS[name] for name in tagged})
