"""What a wheel has lost or gained since an older one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from vbuild.common.wheelcheck.contents import Contents
from vbuild.common.wheelcheck.device_code import names_of


class Change(NamedTuple):
    kind: str
    """"file", "device-code", "tag", "requirement" or "library"."""
    what: str


class Comparison(NamedTuple):
    lost: list[Change]
    gained: list[Change]
    sizes: dict[str, tuple[int, int]]
    """The old and the new size of each binary whose size has changed."""


def lasting_name(member: str) -> str:
    """A member's name without the parts that change in each release."""
    member = re.sub(r"^([^/-]+)-[^/]+(\.dist-info|\.data)/", r"\1\2/", member)
    return re.sub(r"-[0-9a-f]{8}(?=\.)|\.cpython-\d+t?m?-[^/.]*(?=\.so$)", "", member)


def _normalised(requirement: str) -> str:
    """Normalise a requirement, because backends differ in their spaces and quotes."""
    try:
        parsed = Requirement(requirement)
    except InvalidRequirement:
        return requirement
    parsed.name = canonicalize_name(parsed.name)
    return str(parsed)


def _features(contents: Contents) -> Iterator[Change]:
    yield from (Change("tag", str(tag)) for tag in contents.tags)
    yield from (Change("requirement", _normalised(line)) for line in contents.requires)
    yield from (Change("file", lasting_name(member)) for member in contents.sizes)
    for member, code in contents.device_code.items():
        for name in names_of(code):
            yield Change("device-code", f"{name} in {lasting_name(member)}")
    needed = {library for binary in contents.binaries.values() for library in binary.needed}
    yield from (Change("library", library) for library in needed - contents.library_names)


def compare(old: Contents, new: Contents) -> Comparison:
    before, after = set(_features(old)), set(_features(new))
    old_sizes, new_sizes = (
        {lasting_name(name): one.sizes[name] for name in one.binaries} for one in (old, new)
    )
    sizes = {
        name: (old_sizes[name], size)
        for name, size in new_sizes.items()
        if old_sizes.get(name, size) != size
    }
    return Comparison(sorted(before - after), sorted(after - before), sizes)
