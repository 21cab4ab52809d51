"""What every pipeline does, whichever service runs it: its jobs, commands and publishing."""

import os
import shlex
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property

import yaml

from vbuild.manifest import Manifest, from_source, places_in
from vbuild.manifest.values import split_image
from vbuild.plan import Target, all_targets, wheel_maker

# Where each pushed image's --json is kept, for the step that joins the architectures.
IMAGE_RESULTS = "dist/images"
UNTRUSTED_SCOPE = "untrusted"

_FIND_PYTHON = """\
for python in python3 python3.14 python3.13 python3.12 python3.11 python3.10 ""; do
  check='import ensurepip, sys; sys.exit(sys.version_info < (3, 10))'
  if [ -n "$python" ] && "$python" -c "$check" 2>/dev/null; then break; fi
done"""
_NO_PYTHON = "vbuild needs Python 3.10 or newer with its venv module, or uv. Install one here."


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> object:
        """A script is written line by line."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(document: object) -> str:
    return str(yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10_000))


def install_commands(source: str) -> list[str]:
    """`source` is a shell word. vbuild goes into the empty folder $vbuild_env."""
    return [
        _FIND_PYTHON,
        'if [ -n "$python" ]; then "$python" -m venv "$vbuild_env"\n'
        "elif command -v uv >/dev/null; then uv venv --quiet --seed --python '>=3.10' "
        '"$vbuild_env"\n'
        f"else echo {shlex.quote(_NO_PYTHON)} >&2; exit 1; fi",
        f'"$vbuild_env/bin/pip" install --quiet {source}',
    ]


def grouped(targets: Iterable[Target], key: Callable[[Target], Hashable]) -> list[list[Target]]:
    groups: dict[Hashable, list[Target]] = {}
    for target in targets:
        groups.setdefault(key(target), []).append(target)
    return list(groups.values())


def by_wheel(targets: Sequence[Target]) -> list[list[Target]]:
    """Targets that share a wheel are one job, or each would compile it."""
    return grouped(targets, lambda target: wheel_maker(target, targets).name)


def by_family(targets: Sequence[Target], most: int) -> list[list[Target]]:
    """The Pythons of a variant share their kernels. Beyond `most` jobs, variants share one too."""
    families = grouped(targets, lambda target: target.family)
    if len(families) <= most:
        return families
    place = {family[0].family: number for number, family in enumerate(families)}
    each = max(1, most // len({target.arch for target in targets}))
    return grouped(targets, lambda target: (target.arch, place[target.family] % each))


class Plan:
    def __init__(self, manifest: Manifest, project: str, targets: Sequence[Target]) -> None:
        self.manifest, self.project, self.targets = manifest, project, targets
        self.ci = manifest.document.ci

    def _naming(self) -> list[str]:
        path, root = self.manifest.path, self.manifest.root
        return [] if path in places_in(root) else [f"--manifest={os.path.relpath(path, root)}"]

    def flags(self) -> list[str]:
        """With these, a command reads the manifest as it was read here."""
        profile = self.manifest.profile
        return [*self._naming(), *([f"--profile={profile}"] if profile else [])]

    def selecting(self, targets: Sequence[Target]) -> list[str]:
        """The arguments with which a command takes these targets."""
        words = [target.name for target in targets]
        if self.manifest.converted:
            # Such a file has a target only once these have asked for it.
            words += dict.fromkeys(f"--cuda={target.cuda_version}" for target in targets)
            words += dict.fromkeys(f"--python={target.python}" for target in targets)
        return [*words, *self.flags()]

    def check_commands(self) -> list[str]:
        commands = [["vbuild", "render", "--check", *self._naming()]]
        if self.ci.lint != ():
            paths = [f"./{path}" if path.startswith("-") else path for path in self.ci.lint or ()]
            commands.append(["vbuild", "lint", *paths])
        return list(map(shlex.join, commands))

    def caches(self, cache: str) -> tuple[list[str], str]:
        """Those to read, and the one to write. A profile's targets have the release's names."""
        if not (profile := self.manifest.profile):
            return [cache], cache
        repository, tag, _ = split_image(cache)
        own = f"{repository}:{tag or 'cache'}-{profile}"
        return [own, cache], own

    @cached_property
    def gpu_tested(self) -> list[Target]:
        """The GPU queue has one CPU architecture, which is x86_64 unless no target has that."""
        cuda = [t for t in self.targets if t.variant.cuda and t.makes_wheel]
        if "gpu" not in self.ci.queues:
            return []
        for target in cuda:
            if not (target.settings.test.gpu_command or target.settings.test.command):
                raise self.manifest.source.error(
                    ("ci", "queues", "gpu"),
                    f"{target.name} has no test to run on a GPU",
                    'Set "test.gpu_command".',
                )
        return [target for target in cuda if target.arch == "x86_64"] or cuda

    def test_flags(self, targets: Sequence[Target]) -> list[str]:
        """There is no runtime image for a Dockerfile of the project's own."""
        return ["--host"] if any(target.settings.dockerfile for target in targets) else []

    @cached_property
    def _release(self) -> list[Target]:
        """The targets whose names this pipeline must not publish under."""
        manifest = self.manifest
        if not manifest.profile or manifest.document.profiles[manifest.profile].publish:
            return []
        return all_targets(from_source(manifest.source, manifest.path))

    @cached_property
    def pushed(self) -> list[Target]:
        taken = {name for target in self._release for name in _image_names(target)}
        return [t for t in self.targets if _image_names(t) and not _image_names(t) & taken]

    @property
    def joins_images(self) -> bool:
        return len({(t.variant.name, t.python) for t in self.pushed}) < len(self.pushed)

    @property
    def runs_after(self) -> bool:
        """Whether "ci.after" gets the wheels."""
        taken = {target.label for target in self._release}
        # vbuild gives no label to the wheel of a Dockerfile of the project's own.
        clashes = (t.label in taken or (taken and t.settings.dockerfile) for t in self.targets)
        return bool(self.ci.after) and not any(clashes)


def _image_names(target: Target) -> set[str]:
    image = target.settings.image
    tags = image.tags if image.repository else ()
    return {target.expand(f"{image.repository}:{tag}") for tag in tags}
