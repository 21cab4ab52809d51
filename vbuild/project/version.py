"""Compute a project's version from git on the host, because .git is not sent to the build."""

import inspect
import os
import warnings
from collections.abc import Callable
from typing import Any

from packaging.version import InvalidVersion, Version

from vbuild.errors import InputError
from vbuild.project import Package, git
from vbuild.project.context import Context

_OVERRIDE = "VBUILD_VERSION"
_SET_IT = f"or set {_OVERRIDE} to the version"
# The build writes these files itself, in its own copy of the sources.
_WRITERS = ("write_to", "write_to_template", "version_file", "version_file_template")


def version_from_git(package: Package, context: Context, warn: Callable[[str], None]) -> str | None:
    """Return the version, or None if the backend can find it without git."""
    if given := os.environ.get(_OVERRIDE):
        try:
            return str(Version(given))
        except InvalidVersion as error:
            raise InputError(
                f'"{given}" is not a version', where=_OVERRIDE, hint="Write it as 1.2.3."
            ) from error
    options = _scm_options(package, warn)
    if options is None or (package.folder / "PKG-INFO").exists():
        return None
    pretended = any(name.startswith("SETUPTOOLS_SCM_PRETEND_VERSION") for name in os.environ)
    if context.revision and not pretended:
        check_history(package)
    return _ask_setuptools_scm(package, options)


def _scm_options(package: Package, warn: Callable[[str], None]) -> dict[str, Any] | None:
    if "version" in package.table("project"):
        return None
    hatch = package.table("tool", "hatch", "version")
    if hatch.get("source") == "vcs":
        named = {
            "tag_regex": hatch.get("tag-pattern"),
            "fallback_version": hatch.get("fallback-version"),
        }
        return {
            **package.table("tool", "hatch", "version", "raw-options"),
            **{k: v for k, v in named.items() if v},
        }
    options = package.table("tool", "setuptools_scm")
    if package.setup_py.names("use_scm_version"):
        argument = package.setup_py.argument("use_scm_version")
        if argument is None:
            warn(
                "setup.py computes use_scm_version, so the default scheme is used: "
                f"check it, {_SET_IT}"
            )
        return {**options, **(argument if isinstance(argument, dict) else {})}
    uses_scm = "setuptools_scm" in package.table("tool") or package.needs("setuptools-scm")
    return options if uses_scm and not package.setup_py.argument("version") else None


def check_history(package: Package) -> None:
    shallow = git.git(package.folder, "rev-parse", "--is-shallow-repository") == "true\n"
    if shallow and git.git(package.folder, "describe", "--tags", may_fail=True) is None:
        raise InputError(
            "the version comes from git's tags, but this shallow clone reaches none",
            where=str(package.folder),
            hint=f"Run `git fetch --unshallow --tags`, {_SET_IT}.",
        )


def _ask_setuptools_scm(package: Package, options: dict[str, Any]) -> str:
    import setuptools_scm

    known = inspect.signature(setuptools_scm.get_version).parameters.keys() - {*_WRITERS}
    options = {key.replace("-", "_"): value for key, value in options.items()}
    options = {
        "search_parent_directories": True,
        **{k: v for k, v in options.items() if k in known},
    }
    try:
        for key in ("root", "fallback_root"):
            options[key] = os.path.normpath(package.folder / options.get(key, "."))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return str(setuptools_scm.get_version(**{"dist_name": package.name, **options}))
    # The project's own version scheme may be missing here, and the exception types vary.
    except Exception as error:
        raise InputError(
            f"the version comes from git, but cannot be found: {str(error).splitlines()[0]}",
            where=str(package.folder),
            hint=f"Build from a git checkout or an sdist, {_SET_IT}.",
        ) from error
