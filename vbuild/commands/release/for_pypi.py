"""The part of a release that goes to PyPI, and how it fits with what is there."""

import json
import urllib.request
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from http import HTTPStatus
from itertools import combinations
from typing import Any
from urllib.error import HTTPError

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from vbuild.commands.index.entries import Wheel
from vbuild.commands.index.variants import Release, own_label
from vbuild.commands.release.files import File
from vbuild.common.wheelcheck.tags import pythons_of
from vbuild.core.errors import BuildError
from vbuild.core.manifest import Manifest, values
from vbuild.core.plan import grouped
from vbuild.core.pypi import NOT_FOR_PYPI, is_for_pypi

_JSON = "application/vnd.pypi.simple.v1+json"
_SECONDS = 60
# After this long, PyPI takes no further file for a version.
_OPEN_FOR = timedelta(days=14)


def choose(
    manifest: Manifest,
    wheels: Sequence[Wheel],
    releases: Mapping[str, Release],
    *,
    allow_missing: bool,
) -> list[Wheel]:
    """Return the wheels of the targets that the manifest means for PyPI.

    A missing label proves nothing: the wheel of a pure package, or of a Dockerfile of the project's
    own, has none either.
    """
    ours = [(wheel, releases[wheel.project]) for wheel in wheels if wheel.project in releases]
    makers = {w.path.name: release.served_by(w.path.name, w.version) for w, release in ours}
    has_wheel = {target.name for own in makers.values() for target in own}
    chosen, served = [], set[str]()
    for wheel, release in ours:
        name = wheel.path.name
        meant = [target.name for target in makers[name] if is_for_pypi(manifest, target)]
        if not meant or (own_label(wheel.version) and not release.is_preview):
            continue
        for other in release.could_come_from(name, wheel.version):
            if other.name not in has_wheel and not is_for_pypi(manifest, other):
                raise BuildError(
                    f"{name} may be the wheel of {other.name}, which is not meant for PyPI",
                    hint=f"Add the wheels of both that target and {meant[0]}.",
                )
        chosen.append(wheel)
        served.update(meant)
    for release in () if allow_missing else releases.values():
        for target in release.targets:
            if is_for_pypi(manifest, target) and target.name not in served:
                raise BuildError(
                    f"{target.name} is meant for PyPI, which refuses the label of its wheel",
                    hint=f"Have the project leave the + part out of its version. {NOT_FOR_PYPI}",
                )
    return chosen


def check_no_rivals(names: Iterable[str]) -> None:
    """Raise if two of these wheels of one version would install on the same machine."""
    wheels = (name for name in names if "-manylinux" in name or name.endswith("-any.whl"))
    for own in grouped(wheels, _release_of).values():
        machines = {
            name: {
                (python, arch) for arch in values.DOCKER_ARCHS for python in pythons_of(name, arch)
            }
            for name in own
        }
        for first, second in combinations(own, 2):
            if shared := machines[first] & machines[second]:
                python, arch = min(shared)
                raise BuildError(
                    f"on PyPI, {first} and {second} would compete for Python {python} on {arch}",
                    hint='Only one variant can have "label": false. If one wheel serves several '
                    'Pythons, set "wheel.abi".',
                )


def already_there(files: Sequence[File], url: str) -> set[str]:
    """Return the names that PyPI has already. Raise if it would not take the others."""
    there = set()
    for project, own in grouped(files, lambda file: file.project).items():
        version = _release_of(own[0].name)
        listed = {
            entry["filename"]: entry
            for entry in _files_on(url, project)
            if _release_of(entry["filename"]) == version
        }
        for file in (file for file in own if file.name in listed):
            file.check_same(listed[file.name]["hashes"].get("sha256"), "PyPI")
            there.add(file.name)
        if not (new := [file.name for file in own if file.name not in listed]):
            continue
        for name, entry in listed.items():
            for other in () if entry.get("yanked") else new:
                check_no_rivals([name, other])
        times = [entry["upload-time"][:19] for entry in listed.values() if entry.get("upload-time")]
        if times and min(times) < (datetime.now(timezone.utc) - _OPEN_FOR).isoformat():
            raise BuildError(
                f"PyPI would refuse {new[0]}: that version is over {_OPEN_FOR.days} days old",
                hint="Give this release a new version.",
            )
    return there


def _release_of(name: str) -> tuple[object, ...]:
    """Return a file's project and version, or () for an old kind of file."""
    try:
        return (parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename)(name)[:2]
    except ValueError:
        return ()


def _files_on(url: str, project: str) -> list[dict[str, Any]]:
    page = f"{url.rstrip('/')}/{project}/"
    try:
        request = urllib.request.Request(page, headers={"Accept": _JSON})
        with urllib.request.urlopen(request, timeout=_SECONDS) as answer:
            return list(json.load(answer)["files"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND:
            return []
        raise BuildError(
            f"could not read what PyPI has, from {page}: {error}",
            hint=f"Try again, or check only the files, with --preview. {NOT_FOR_PYPI}",
        ) from error
