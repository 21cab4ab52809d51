"""The stand-in images, by the published names that they stand for."""

from dataclasses import replace

from . import oci, servers
from .engine import Engine
from .host import uses_standins
from .oci import Image
from .parts import make_one
from .recipes import gcc
from .recipes.busybox import BUSYBOX
from .recipes.cuda import CUBLAS, TOOLKITS
from .recipes.old_linux import GLIBC_228
from .recipes.python import INTERPRETERS
from .recipes.runtime import CUDART, UBUNTU
from .recipes.system import SYSTEM
from .state import locked

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def _builder(cuda: str | None = None, *, by_pytorch: bool = True) -> Image:
    layers = (SYSTEM, gcc.GCC, *INTERPRETERS.values())
    path = f"{gcc.PREFIX}/bin:{_PATH}"
    if cuda:
        layers += (TOOLKITS[cuda],)
        path = f"/usr/local/cuda/bin:{path}"
    # PyTorch's value ends with a colon, which makes the loader search the current folder.
    libraries = f"{gcc.PREFIX}/lib64{':' if by_pytorch else ''}"
    locale = (f"{name}=en_US.UTF-8" for name in ("LC_ALL", "LANG", "LANGUAGE"))
    return Image(layers, (f"PATH={path}", f"LD_LIBRARY_PATH={libraries}", *locale))


def _cuda_base(version: str) -> Image:
    release = version.rpartition(".")[0]
    env = (f"PATH=/usr/local/cuda/bin:{_PATH}", f"CUDA_VERSION={version}")
    return Image((UBUNTU, CUDART[release]), env)


STANDINS = {
    "pytorch/manylinux2_28-builder:cuda12.9": _builder("12.9"),
    "pytorch/manylinux2_28-builder:cuda13.0": _builder("13.0"),
    "pytorch/manylinux2_28-builder:cpu": _builder(),
    "quay.io/pypa/manylinux_2_28_x86_64:latest": _builder(by_pytorch=False),
    "ubuntu:24.04": Image((UBUNTU,), (f"PATH={_PATH}",)),
    "nvidia/cuda:12.9.1-base-ubuntu24.04": _cuda_base("12.9.1"),
    "nvidia/cuda:13.0.3-base-ubuntu24.04": _cuda_base("13.0.3"),
    "glibc228:latest": Image(
        (BUSYBOX, GLIBC_228, INTERPRETERS["3.12"]), (f"PATH={_PATH}",), shell="sh"
    ),
    "busybox:latest": Image((BUSYBOX,), (f"PATH={_PATH}",), shell="sh"),
}


def mirror() -> str:
    return f"{servers.address('registry')}/standin"


def old_linux_image() -> str:
    """The full name of an image with glibc 2.28 and /opt/python/cp312-cp312/bin/python."""
    return f"{mirror()}/glibc228" if uses_standins() else "quay.io/pypa/manylinux_2_28_x86_64"


def load_with_cublas(engine: Engine) -> str:
    """Load a CUDA 12.9 builder that has cuBLAS, a download of 470 MB. Return its name."""
    name, plain = "pytorch/manylinux2_28-builder:cuda12.9-cublas", _builder("12.9")
    with locked():
        make_one(CUBLAS)
    oci.load(engine, {f"{mirror()}/{name}": replace(plain, layers=(*plain.layers, CUBLAS))})
    return name


def copy_images(engine: Engine, *names: str) -> None:
    """Put stand-ins, given by their published names, in an engine's store under the mirror."""
    tagged = [name if ":" in name else f"{name}:latest" for name in names]
    oci.load(engine, {f"{mirror()}/{name}": STANDINS[name] for name in tagged})
