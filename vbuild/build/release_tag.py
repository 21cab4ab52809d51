"""`--release-tag`: a release must have the version that its tag names."""

import re

from packaging.version import InvalidVersion, Version

from vbuild.errors import BuildError
from vbuild.wheelcheck.labels import remove_label

# As in `v1.2.3`, `mypkg-1.2.3` and `releases/v1.2.3rc1`.
_VERSION = re.compile(r"(?:^|[-_/@])[vV]?(\d.*)")


def version_in_tag(tag: str) -> Version | None:
    for start in range(len(tag)):
        try:
            if found := _VERSION.match(tag, start):
                return Version(found[1])
        except InvalidVersion:
            continue
    return None


def check_version(version: str, label: str, tag: str | None) -> None:
    """A tag that names no version, such as `nightly`, asks for none."""
    wanted = version_in_tag(tag or "")
    if wanted and Version(remove_label(Version(version), label)) != wanted:
        raise BuildError(
            f"the version is {version}, but the tag {tag} asks for {wanted}",
            hint="Correct the project's version. If it comes from git, run `git fetch --tags`, and "
            "build the tag's commit with no changes.",
        )
