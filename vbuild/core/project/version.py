"""Work out a project's version on the host, where that is known to give what the build would.

A wrong version for `--release-tag` then fails before the compile, and scripts get VBUILD_VERSION.
In all other cases the build asks git itself.
"""

import configparser
import inspect
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from vbuild.core.errors import InputError
from vbuild.core.project import Package, git
from vbuild.core.project.context import Context

_OVERRIDE = "VBUILD_VERSION"
_SET_IT = f"or set {_OVERRIDE} to the version"
# The build writes these files itself, in its own copy of the sources.
_WRITERS = ("write_to", "write_to_template", "version_file", "version_file_template")


def is_version_given() -> bool:
    return bool(os.environ.get(_OVERRIDE))


def version_from_git(package: Package, context: Context) -> str | None:
    """Return the version, or None if only the build can tell."""
    if given := os.environ.get(_OVERRIDE):
        try:
            return str(Version(given))
        except InvalidVersion as error:
            raise InputError(
                f'"{given}" is not a version', where=_OVERRIDE, hint="Write it as 1.2.3."
            ) from error
    options = _scm_options(package)
    asks_git = options is not None or package.needs("versioneer")
    if not asks_git or (package.folder / "PKG-INFO").exists():
        return None
    pretended = any(name.startswith("SETUPTOOLS_SCM_PRETEND_VERSION") for name in os.environ)
    if context.revision and not pretended and reaches_no_tag(package.folder):
        raise InputError(
            "the version comes from git's tags, but this shallow clone reaches none",
            where=str(package.folder),
            hint=f"Run `git fetch --unshallow --tags`, {_SET_IT}.",
        )
    if options is None:
        return None
    # Without a commit, or with a version that the user dictates, the build could not do better.
    build_can_ask = bool(context.revision and context.revision.commit) and not pretended
    return _ask_setuptools_scm(package, options, build_can_ask=build_can_ask)


def reaches_no_tag(folder: Path) -> bool:
    """Whether this is a shallow clone in which no tag is among the commits."""
    shallow = git.git(folder, "rev-parse", "--is-shallow-repository") == "true\n"
    return shallow and git.git(folder, "describe", "--tags", may_fail=True) is None


def tag_prefix(package: Package) -> str:
    """Return what the tag that stands for VBUILD_VERSION must start with."""
    if not package.needs("versioneer"):
        return "v"
    config = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error, UnicodeError):
        config.read(package.folder / "setup.cfg", "utf-8")
    stated = package.table("tool", "versioneer").get("tag_prefix")
    return str(stated or config.get("versioneer", "tag_prefix", fallback="")).strip("'\"")


def _scm_options(package: Package) -> dict[str, Any] | None:
    if "version" in package.table("project"):
        return None
    hatch = package.table("tool", "hatch", "version")
    if hatch.get("source") == "vcs":
        named = {
            "tag_regex": hatch.get("tag-pattern"),
            "fallback_version": hatch.get("fallback-version"),
        }
        raw = package.table("tool", "hatch", "version", "raw-options")
        return raw | {key: value for key, value in named.items() if value}
    options = package.table("tool", "setuptools_scm")
    if package.setup_py.names("use_scm_version"):
        argument = package.setup_py.argument("use_scm_version")
        return {**options, **(argument if isinstance(argument, dict) else {})}
    uses_scm = "setuptools_scm" in package.table("tool") or package.needs("setuptools-scm")
    return options if uses_scm and not package.setup_py.argument("version") else None


def _ask_setuptools_scm(
    package: Package, options: dict[str, Any], *, build_can_ask: bool
) -> str | None:
    import setuptools_scm

    known = inspect.signature(setuptools_scm.get_version).parameters.keys() - {*_WRITERS}
    options = {key.replace("-", "_"): value for key, value in options.items()}
    script = package.setup_py
    is_computed = script.argument("use_scm_version") is None and (
        script.names("use_scm_version") or any(map(script.mentions, known - {"root"}))
    )
    if build_can_ask and (is_computed or options.keys() - known - {*_WRITERS}):
        return None

    options = {key: value for key, value in options.items() if key in known}
    options.setdefault("search_parent_directories", True)
    try:
        for key in ("root", "fallback_root"):
            options[key] = os.path.normpath(package.folder / options.get(key, "."))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return str(setuptools_scm.get_version(**{"dist_name": package.name, **options}))
    # The project's own version scheme may be missing here, and the exception types vary.
    except Exception as error:
        if build_can_ask:
            return None
        raise InputError(
            f"the version comes from git, but cannot be found: {str(error).splitlines()[0]}",
            where=str(package.folder),
            hint=f"Build from a git checkout or an sdist, {_SET_IT}.",
        ) from error
