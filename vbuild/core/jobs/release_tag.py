"""`--release-tag`: a release must have the version that its tag names."""

import re
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from vbuild.common.wheelcheck.labels import FROM_GIT
from vbuild.core.errors import BuildError
from vbuild.core.project import git
from vbuild.core.project.context import Context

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


def rival_tags(context: Context, tag: str | None) -> list[str]:
    """Return the commit's tags that name another version of the same package than `tag` does.

    With both v1.0rc1 and v1.0 on a commit, git would give each of the two releases the same one.
    """
    if not (tag and version_in_tag(tag) and context.revision and context.revision.commit):
        return []
    tags = (git.git(context.folder, "tag", "--points-at=HEAD") or "").split()
    return [
        other
        for other in (tags if tag in tags else ())
        if _VERSION.sub("", other) == _VERSION.sub("", tag)
        if version_in_tag(other) not in (None, version_in_tag(tag))
    ]


def is_released_elsewhere(context: Context, version: str) -> bool:
    """Whether git has a tag for this version, but none on the commit that is being built."""
    wanted = version_in_tag(f"v{version}")
    if not (wanted and context.revision and context.revision.commit):
        return False

    def has_tag(*which: str) -> bool:
        tags = (git.git(context.folder, "tag", *which) or "").split()
        return wanted in map(version_in_tag, tags)

    return has_tag() and not has_tag("--points-at=HEAD")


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
