"""Runtime bases: a minimal Debian for Ubuntu, and what NVIDIA's base images add to it."""

from pathlib import Path

from .. import conda, debian
from ..parts import Layer, scratch
from ..shell import copy, link, run, write

_TARGET = "targets/x86_64-linux"


def _ubuntu(root: Path) -> None:
    debian.bootstrap(root, "apt", "passwd")
    # Two habits of the published image that a Dockerfile can trip over: user 1000 is taken, and
    # apt empties its cache after every install.
    run("chroot", root, "/usr/sbin/useradd", "--create-home", "--uid=1000", "ubuntu")
    write(
        root / "etc/apt/apt.conf.d/docker-clean",
        'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };\n',
    )


def _cudart(root: Path, release: str, ubuntu: Path) -> None:
    home = f"/usr/local/cuda-{release}"
    prefix = conda.fetch("cuda-cudart_linux-64", f"cuda-version={release}")
    (library,) = prefix.glob(f"{_TARGET}/lib/libcudart.so.*.*")
    folder = root / home.lstrip("/") / _TARGET / "lib"
    copy(library, folder / library.name)
    link(folder / f"libcudart.so.{release.partition('.')[0]}", library.name)
    link(root / home.lstrip("/") / "lib64", f"{_TARGET}/lib")
    link(root / "usr/local/cuda", home)
    write(root / "etc/ld.so.conf.d/000_cuda.conf", f"/usr/local/cuda/{_TARGET}/lib\n")

    # The loader's cache has to list the libraries of both layers.
    merged = scratch()
    run("tar", "-xf", ubuntu / "layer.tar", "-C", merged)
    run("cp", "-a", f"{root}/.", merged)
    run("chroot", merged, "/sbin/ldconfig")
    copy(merged / "etc/ld.so.cache", root / "etc/ld.so.cache")


UBUNTU = Layer("ubuntu", _ubuntu)
CUDART = {
    release: Layer(f"cudart-{release}", _cudart, release, UBUNTU) for release in ("12.9", "13.0")
}
