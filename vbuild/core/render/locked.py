"""What a target needs locked, and the lines that install it from a lock that still fits."""

import re
from dataclasses import dataclass

from vbuild.common import dependencies
from vbuild.common.protocol.files import short_digest
from vbuild.common.protocol.settings import InstallSettings, LockSettings
from vbuild.common.sources import Pin
from vbuild.common.wheelcheck.findings import some
from vbuild.core.errors import InputError
from vbuild.core.manifest import Manifest, catalog
from vbuild.core.manifest.lock import GIT, lock_key
from vbuild.core.plan import Target
from vbuild.core.project import Project
from vbuild.core.project.requirements import requirement_name
from vbuild.core.text import shown

# PyPI has these for one CUDA release only, so they come from torch's index.
COMPANIONS = ("torchvision", "torchaudio", "torchcodec")
_CURE = "Run `vbuild pin`, which keeps the releases that still fit."
_URL = re.compile(r"[\w+]+://\S+")


@dataclass(frozen=True)
class Wanted:
    """A target's requirements, grouped by the step that installs them."""

    tools: list[str]
    libraries: list[str]
    torch: list[str]
    build: list[str]
    build_tools: list[str]
    """Each is installed only if `build` does not bring it."""
    platform: list[str]
    """What else decides which releases fit. The target's name does not always show it."""

    @classmethod
    def of(cls, project: Project, target: Target, install: InstallSettings) -> "Wanted":
        torch = target.variant.torch
        pins = [torch_pin(torch)] if torch else []
        # The variant's torch wins over the project's own pin.
        lines = [line for line in install.build_requires if requirement_name(line) != "torch"]
        build = _from_indexes(project, lines)
        platform = [f"wheels for manylinux_{target.settings.manylinux}"]
        platform += [f"the torch for {target.variant.toolchain}"] if torch else []
        tools, libraries = tool_pins(target), library_pins(target)
        return cls(tools, libraries, pins, build, install.build_tools, platform)

    @property
    def summary(self) -> list[str]:
        """The requirements as the lock records them, with a hash in place of each URL."""
        lines = (*self.tools, *self.libraries, *self.torch, *self.build, *self.build_tools)
        return sorted({*map(without_url, lines), *self.platform})

    @property
    def options(self) -> list[str]:
        """The lines such as `--find-links URL`, which apply to all others."""
        return [line for line in self.build if line.startswith("-")]

    def url_of(self, name: str) -> str | None:
        named = (line for line in self.build if requirement_name(line) == name)
        return next((one.url for one in map(dependencies.parse, named) if one and one.url), None)


def torch_pin(version: str) -> str:
    return f"torch=={version}" if version.count(".") > 1 else f"torch=={version}.*"


def tool_pins(target: Target) -> list[str]:
    tools = target.settings.tools
    return [f"uv=={tools.uv}", f"patchelf=={tools.patchelf}"]


def library_pins(target: Target) -> list[str]:
    libraries = {"auditwheel": target.settings.tools.auditwheel, **catalog.STEP_LIBRARIES}
    return [f"{name}=={version}" for name, version in libraries.items()]


def without_url(line: str) -> str:
    return _URL.sub(lambda url: f"url:{short_digest(url[0])}", line)


def at_commit(url: str, commit: str) -> str:
    """Replace the branch or the tag in a git URL."""
    return re.sub(r"(://[^/]*/[^@#]*)(@[^#]*)?", rf"\1@{commit}", url, count=1)


def _from_indexes(project: Project, lines: list[str]) -> list[str]:
    """Replace each of the repository's own packages with what it requires."""
    keys = project.keys

    def requires_of(name: str, extra: str) -> list[str]:
        return project.package_of(keys[name]).dependencies_of(extra) if name in keys else []

    own = [line for line in lines if requirement_name(line) in keys]
    reached = dependencies.follow(own, requires_of)
    more = [str(one.requirement) for one in reached if one.name not in (*keys, "torch")]
    return [*(line for line in lines if line not in own), *more]


def locked_source(manifest: Manifest, key: str | None) -> Pin | None:
    if not (key and (text := manifest.source_of(key)) and manifest.lock):
        return None
    locked = manifest.lock.sources.get(key)
    if not locked or locked.source != without_url(text):
        message = f'does not fit the "source" of {key}'
        raise InputError(message, where=shown(manifest.lock_path), hint=_CURE)
    return Pin(locked.content, locked.version)


def lock_settings(
    manifest: Manifest, project: Project, target: Target, install: InstallSettings
) -> LockSettings:
    if not (lock := manifest.lock):
        return LockSettings([], [], [], [], [], {})
    key, wanted = lock_key(manifest.profile, target.name), Wanted.of(project, target, install)
    locked, where = lock.targets.get(key), shown(manifest.lock_path)
    if not locked:
        raise InputError(f"has nothing for {key}", where=where, hint=_CURE)
    now, then = set(wanted.summary), set(locked.requires)
    if now != then:
        changes = {"now requires": now - then, "no longer requires": then - now}
        said = ", and ".join(f"{verb} {some(sorted(own))}" for verb, own in changes.items() if own)
        raise InputError(f"does not fit {key}, which {said}", where=where, hint=_CURE)

    def line_of(release: str) -> str:
        name, _, source = release.partition(" @ ")
        if not source:
            return release
        if not (url := wanted.url_of(name)):
            raise InputError(f"has {release}, but nothing names its URL", where=where, hint=_CURE)
        if source.startswith(GIT):
            return f"{name} @ {at_commit(url, source.removeprefix(GIT))}"
        return " --hash=".join([f"{name} @ {url}", *lock.hashes[release]])

    companions, build = (list(map(line_of, own)) for own in (locked.companions, locked.build))
    return LockSettings(
        locked.tools,
        locked.libraries,
        locked.torch,
        companions,
        [*wanted.options, *build],
        lock.hashes,
    )
