"""a * x + y, on a GPU if there is one."""

from collections.abc import Iterable

from saxpy import _core
from saxpy._core import CUDA_VERSION, device

__all__ = ["CUDA_VERSION", "device", "saxpy"]


def saxpy(a: float, x: Iterable[float], y: Iterable[float]) -> list[float]:
    return _core.saxpy(a, list(x), list(y))
