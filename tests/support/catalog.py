"""`make catalog`: compare the catalog's torch releases with the wheels that PyPI lists.

It prints each difference, and ends with status 1 if there is one. PyPI does not say which CUDA
releases PyTorch's own index has, so those are not compared.
"""

import sys
from collections import defaultdict
from contextlib import suppress

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from tests.support import pypi
from vbuild.core.manifest import catalog, values


def published(file_names):
    """The Pythons of each final release, by CPU architecture."""
    releases = defaultdict(lambda: defaultdict(set))
    for name in file_names:
        with suppress(InvalidWheelFilename, ValueError):
            _, version, _, tags = parse_wheel_filename(name)
            for tag in () if version.is_prerelease or version.local else tags:
                for arch in values.DOCKER_ARCHS:
                    if "linux" in tag.platform and tag.platform.endswith(arch):
                        releases[version][arch].add(values.python_version(tag.abi))
    return releases


def differences(releases):
    oldest = Version(next(iter(catalog.TORCH)))
    last_of_series = {version.release[:2]: version for version in sorted(releases)}
    for version in (version for version in last_of_series.values() if version >= oldest):
        known = catalog.torch_release(str(version))
        if not known or Version(known.version) != version:
            yield f"PyPI has torch {version}, and the catalog {known.version if known else 'none'}"
        for arch in values.DOCKER_ARCHS if known else ():
            if other := releases[version][arch].symmetric_difference(known.pythons(arch)):
                yield f"torch {version} on {arch}: they differ on Python {' '.join(sorted(other))}"
    for version in catalog.TORCH:
        if Version(version) not in releases:
            yield f"the catalog has torch {version}, and PyPI does not"


if __name__ == "__main__":
    found = list(differences(published(link.rpartition("/")[2] for link in pypi.links("torch"))))
    print("\n".join(found) or f"The catalog's {len(catalog.TORCH)} torch releases agree with PyPI.")
    sys.exit(bool(found))
