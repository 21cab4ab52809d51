"""`--release-tag`: a release must have the version that its tag names."""

import re
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from vbuild.common.wheelcheck.labels import FROM_GIT
from vbuild.core.errors import BuildError

# As in `v1.2.3`, `mypkg-1.2.3` and `releases/v2`, but not `deploy-42`.
_VERSION = re.compile(r"(?:^|[-_/@])(?:[vV](?=\d)|(?=\d+\.\d))(.*)")


def version_in_tag(tag: str) -> Version | None:
    """Return the version in a tag, ignoring a suffix such as the one in `v1.2.3-hotfix`."""
    text = found[1] if (found := _VERSION.search(tag)) else ""
    ends = [len(text), *(at for at in reversed(range(len(text))) if not text[at].isalnum())]
    for end in ends:
        with suppress(InvalidVersion):
            return Version(text[:end])
    return None


def check_version(version: str, tag: str | None) -> None:
    """Raise if the version differs from the tag's, ignoring a label such as `+cu129`.

    A tag without a version, such as `nightly`, accepts any version.
    """
    wanted, built = version_in_tag(tag or ""), Version(version)
    is_from_git = FROM_GIT.fullmatch((built.local or "").partition(".")[0])
    if wanted and (is_from_git or Version(built.public) != Version(wanted.public)):
        raise BuildError(
            f"the version is {version}, but the tag {tag} asks for {wanted}",
            hint="Correct the project's version. If it comes from git, run `git fetch --tags`, and "
            "build the tag's commit with no changes.",
        )
