"""A source as pip writes it: a requirement, an archive's URL or a git URL."""

import posixpath
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

_ARCHIVE_SCHEMES = ("http", "https", "file")
_GIT_SCHEMES = ("git+https", "git+http", "git+ssh", "git+file", "git+git")
_SECRET_KEY = re.compile(r"(?i)token|key|sig|secret|password")
ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_FORMS = 'Write "NAME==1.0", "https://HOST/NAME.tar.gz" or "git+https://HOST/NAME@TAG"'


class Spec(NamedTuple):
    name: str = ""
    """The distribution's name, if the text states it."""
    versions: SpecifierSet = SpecifierSet()
    url: str = ""
    """Empty for a requirement. It has no `git+`, revision or fragment."""
    is_git: bool = False
    revision: str = ""
    subdirectory: str = "."
    sha256: str = ""


def parse(text: str) -> Spec:
    """Raise ValueError, with the cure, for anything else."""
    text = text.strip()
    if "://" in text and "@" not in text.partition("://")[0]:
        return _parse_url(text, "")
    try:
        wanted = Requirement(text)
    except InvalidRequirement:
        wanted = None
    if not wanted or wanted.marker or wanted.name.endswith((*ARCHIVES, ".whl")):
        raise ValueError(f'is not a source. {_FORMS}. A folder goes in "package_dir"')
    name = canonicalize_name(wanted.name)
    return _parse_url(wanted.url, name) if wanted.url else Spec(name, wanted.specifier)


def _parse_url(url: str, name: str) -> Spec:
    parts = urlsplit(url)
    is_git, fields = parts.scheme in _GIT_SCHEMES, dict(parse_qsl(parts.fragment))
    has_token = any(_SECRET_KEY.search(key) for key, _ in parse_qsl(parts.query))
    if has_token or parts.password or (parts.username and parts.scheme != "git+ssh"):
        raise ValueError(
            "holds credentials, which would be committed: remove them, "
            "and build with --secret id=netrc,src=FILE"
        )
    if not (is_git or parts.scheme in _ARCHIVE_SCHEMES):
        raise ValueError(f"is not a URL that vbuild can fetch. {_FORMS}")
    if not is_git and parts.path.endswith((".git", ".whl")):
        raise ValueError(f"is not an archive of sources. {_FORMS}")
    if unknown := sorted(fields.keys() - {"subdirectory", "sha256", "egg"}):
        raise ValueError(f'has "{unknown[0]}" after its #, where subdirectory and sha256 can stand')
    if is_git and "sha256" in fields:
        raise ValueError("has a sha256, which cannot pin a repository. End its URL with @COMMIT")
    folder = posixpath.normpath(fields.get("subdirectory", "."))
    if folder.partition("/")[0] in ("", ".."):
        raise ValueError(f"has the subdirectory {folder}, which is not inside the source")
    url, revision = url.partition("#")[0].removeprefix("git+"), ""
    if is_git and "@" in parts.path:
        url, _, revision = url.rpartition("@")
    if (revision := unquote(revision)).startswith("-"):
        raise ValueError(f'has "{revision}", which is not a branch, a tag or a commit')
    name = name or canonicalize_name(fields.get("egg", ""))
    return Spec(
        name, SpecifierSet(), url, is_git, revision, folder, fields.get("sha256", "").lower()
    )
