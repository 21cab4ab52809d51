"""Make wheels of the requirements that the builder had to build, for the runtime image.

That image has neither git nor a compiler. It installs these wheels in place of their sources.
"""

import json
import os
import platform
import shutil
import tempfile
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.tags import parse_tag

from vbuild.common import loading
from vbuild.common.protocol.files import ZIP_EPOCH
from vbuild.common.protocol.settings import RepairSettings
from vbuild.common.wheelcheck import archive, ldd, packing
from vbuild.common.wheelcheck.policy import external_patterns, load_policy, matches
from vbuild.container import distributions
from vbuild.container.distributions import Distribution
from vbuild.container.paths import OUT, VENV
from vbuild.container.repair import repair_wheel

# The Dockerfile writes the first path, and mounts this step's output at the second.
_REQUIREMENTS = Path("/image-requirements.txt")
_MOUNTED_AT = "/requirements"
# uv leaves this in the .dist-info folder of what it has built from source.
_BUILT_MARK = "uv_build.json"
_INSTALLERS_FILES = ("INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", _BUILT_MARK)


def pack_requirements() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    built = {n: d for n, d in distributions.installed().items() if (d.info / _BUILT_MARK).exists()}
    lines = [_named(line, built) for line in _REQUIREMENTS.read_text("utf-8").splitlines()]
    overrides = []
    for name, distribution in sorted(distributions.required_by(lines).items()):
        if name in built:
            print(f"The runtime image gets {name} as it was built here")
            wheel = _pack(distribution)
            if _needs_builders_libraries(distribution):
                wheel = _bundle(wheel)
            extras = f"[{','.join(sorted(distribution.extras))}]" if distribution.extras else ""
            overrides.append(f"{name}{extras} @ file://{_MOUNTED_AT}/{wheel.name}")
    for file, own in (("requirements.txt", lines), ("built.txt", overrides)):
        (OUT / file).write_text("".join(f"{line}\n" for line in own), "utf-8")


def _named(line: str, built: dict[str, Distribution]) -> str:
    """Replace a requirement that is only a URL with the name of the package built from it."""
    for name, distribution in built.items():
        if (origin := distribution.info / "direct_url.json").exists():
            given = json.loads(origin.read_bytes())
            start, _, rest = line.partition(given["url"])
            same_folder = (
                given.get("subdirectory", "")
                == rest.partition("subdirectory=")[2].partition("&")[0]
            )
            if start in ("", "git+") and rest[:1] in "@#" and same_folder:
                return name
    return line


def _pack(distribution: Distribution) -> Path:
    """Write the installed files as a wheel."""
    info, site = distribution.info, distribution.info.parent
    entries, groups = PathDistribution(info).entry_points, ("console_scripts", "gui_scripts")
    left_out = {VENV / "bin" / entry.name for entry in entries if entry.group in groups}
    left_out |= {info / name for name in _INSTALLERS_FILES}
    with tempfile.TemporaryDirectory() as scratch:
        for path in map(Path, distribution.files()):
            if path in left_out or path.parent.name == "__pycache__":
                continue
            inside = path.is_relative_to(site)
            top = Path(scratch) if inside else Path(scratch, f"{info.stem}.data", "data")
            copy = top / os.path.relpath(path, site if inside else VENV)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        tags = [tag for line in archive.stated_tags(Path(scratch)) for tag in parse_tag(line)]
        name = f"{info.stem}-{archive.compressed(tags)}.whl"
        packing.pack(Path(scratch), OUT / name, ZIP_EPOCH)
    return OUT / name


def _needs_builders_libraries(distribution: Distribution) -> bool:
    external, policy = external_patterns(()), load_policy("2_17", platform.machine())
    assert policy
    files = [path for path in distribution.files() if Path(path).is_file()]
    return any(
        path and not (path.is_relative_to(VENV) or policy.provides(name) or matches(name, external))
        for binary in loading.binaries(VENV, files)
        for name, path in ldd.resolve(Path(binary), os.environ).items()
    )


def _bundle(wheel: Path) -> Path:
    """Bundle the wheel's libraries: the runtime image's Linux distribution has other versions."""
    settings = RepairSettings(
        "2_28",
        [],
        "",
        labels_pure_wheel=False,
        strip=False,
        pin_torch=False,
        cuda=None,
        cuda_libs=None,
    )
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(shutil.move(wheel, scratch))
        return repair_wheel(built, settings, os.environ)[0]
