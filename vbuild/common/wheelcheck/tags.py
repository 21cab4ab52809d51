"""Which Pythons a wheel installs on, by the rules that pip uses."""

from functools import cache

from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

_PLATFORM = "any_platform"


@cache
def _accepted(python: str) -> frozenset[tuple[str, str]]:
    version = tuple(map(int, python.removesuffix("t").split(".")))
    abi = "cp" + python.replace(".", "")
    tags = [
        *cpython_tags(version, [abi], [_PLATFORM]),
        *compatible_tags(version, abi.removesuffix("t"), [_PLATFORM]),
    ]
    return frozenset((tag.interpreter, tag.abi) for tag in tags)


def installs_on(wheel_name: str, python: str, arch: str) -> bool:
    """Whether a wheel installs on a Python such as `3.14t`. A bad name raises ValueError."""
    return any(
        (tag.interpreter, tag.abi) in _accepted(python)
        and (tag.platform == "any" or tag.platform.endswith(f"_{arch}"))
        for tag in parse_wheel_filename(wheel_name)[3]
    )


def version_of(wheel_name: str) -> str:
    return str(parse_wheel_filename(wheel_name)[1])


def pythons_of(wheel_name: str, arch: str) -> list[str]:
    """Return the Python versions that a wheel installs on, including several future ones."""
    every = [f"3.{minor}{t}" for minor in range(8, 21) for t in ("", "t") if minor >= 13 or not t]
    return [python for python in every if installs_on(wheel_name, python, arch)]
