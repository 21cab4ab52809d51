"""A variant's label in a local version, such as `cu128.torch2.9` in `1.0+cu128.torch2.9`."""

import re

from packaging.version import Version

# What setuptools-scm and versioneer put into a local version: a count, a commit, a date.
FROM_GIT = re.compile(r"\d+|g?[0-9a-f]{7,}|dirty|untagged")


def _parts(label: str) -> list[list[str]]:
    """Split a label. A number joins the segment before it, so `cu128.torch2.9` has two parts."""
    parts: list[list[str]] = []
    for segment in _local_segments(Version(f"0+{label}")) if label else ():
        if parts and segment.isdigit():
            parts[-1].append(segment)
        else:
            parts.append([segment])
    return parts


def _local_segments(version: Version) -> list[str]:
    return version.local.split(".") if version.local else []


def _find(part: list[str], segments: list[str]) -> int | None:
    starts = range(len(segments) - len(part), -1, -1)
    return next((at for at in starts if segments[at : at + len(part)] == part), None)


def _with_local(version: Version, segments: list[str]) -> str:
    return f"{version.public}+{'.'.join(segments)}" if segments else version.public


def add_label(version: Version, label: str) -> str:
    """Append the label to the version, skipping any part that the version already has."""
    own = _local_segments(version)
    # Always add a bare number: one in the project's version, such as a commit count, is unrelated.
    missing = [part for part in _parts(label) if part[0].isdigit() or _find(part, own) is None]
    return _with_local(version, [*own, *(segment for part in missing for segment in part)])


def remove_label(version: Version, label: str) -> str:
    segments = _local_segments(version)
    for part in _parts(label):
        if (at := _find(part, segments)) is not None:
            del segments[at : at + len(part)]
    return _with_local(version, segments)
