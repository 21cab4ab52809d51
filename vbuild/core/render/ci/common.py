"""What the GitHub and Buildkite pipelines share: their jobs, commands and rules for publishing."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import yaml

from vbuild.core.manifest import Manifest, from_source, places_in
from vbuild.core.manifest.models import CiStep
from vbuild.core.manifest.steps import IMAGES, PUBLISH, WHEELS, in_order, job_name
from vbuild.core.manifest.values import split_image
from vbuild.core.plan import Image, Target, all_targets, by_group, grouped, wheel_maker
from vbuild.core.project import Project
from vbuild.core.render.packages import partners

# Each push saves its --json output in this folder, for the step that joins the architectures.
IMAGE_RESULTS = "dist/images"
# An untrusted build may not write the shared cache. Its shards export their objects to this folder,
# which is uploaded as an artifact.
SHARD_FOLDER = "dist/shards"
REPORT_PAGE = "dist/report.html"
# Markdown shows indented lines as they are, whatever a file's or a kernel's name holds.
AS_REPORT = f"--html {REPORT_PAGE} | sed 's/^/    /'"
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
        """Write a multi-line string as a YAML block, so that a script stays readable."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(document: object) -> str:
    return str(yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=10_000))


def install_commands(source: str) -> list[str]:
    """Return the commands that install vbuild into the empty folder $vbuild_env.

    `source` is the argument for `pip install`, already quoted for the shell.
    """
    return [
        _FIND_PYTHON,
        'if [ -n "$python" ]; then "$python" -m venv "$vbuild_env"\n'
        "elif command -v uv >/dev/null; then uv venv --quiet --seed --python '>=3.10' "
        '"$vbuild_env"\n'
        f"else echo {shlex.quote(_NO_PYTHON)} >&2; exit 1; fi",
        f'"$vbuild_env/bin/pip" install --quiet {source}',
    ]


def time_limit(minutes: int) -> str:
    """Return the flag that stops a shard in time to export its objects within a step's limit."""
    return f"--time-limit={minutes * 0.9:g}"


def by_wheel(targets: Sequence[Target]) -> list[list[Target]]:
    """Group the targets into jobs, so that each wheel is compiled once.

    A target of another package goes into the job of the main package's target.
    """

    groups = by_group(targets)

    def maker_of(target: Target) -> str:
        group = groups[target.group]
        main = partners(target, group).get(None, target) if target.package else target
        return wheel_maker(main, group).name

    return list(grouped(targets, maker_of).values())


def by_variant(targets: Sequence[Target], most: int) -> list[list[Target]]:
    """Group the targets into a job for each variant and architecture, or into `most` jobs.

    The Pythons of a variant stay together because they share their compiled kernels.
    """
    groups = list(by_group(targets).values())
    if len(groups) <= most:
        return groups
    place = {group[0].group: number for number, group in enumerate(groups)}
    each = max(1, most // len({target.arch for target in targets}))
    return list(grouped(targets, lambda t: (t.arch, place[t.group] % each)).values())


def names_of(targets: Sequence[Target]) -> list[str]:
    """Return the names that select `targets`. A main package's name selects the others too."""
    mains = {(target.group, target.python) for target in targets if not target.package}
    return [t.name for t in targets if not (t.package and (t.group, t.python) in mains)]


class Plan:
    def __init__(self, manifest: Manifest, project: Project, targets: Sequence[Target]) -> None:
        self.manifest, self.project, self.targets = manifest, project.name, targets
        self._project = project
        self.ci = manifest.document.ci

    def _naming(self) -> list[str]:
        path, root = self.manifest.path, self.manifest.root
        return [] if path in places_in(root) else [f"--manifest={os.path.relpath(path, root)}"]

    def flags(self) -> list[str]:
        """Return the flags that make a command read the same manifest and profile."""
        profile = self.manifest.profile
        return [*self._naming(), *([f"--profile={profile}"] if profile else [])]

    def selecting(self, targets: Sequence[Target]) -> list[str]:
        """Return the command-line arguments that select these targets."""
        words = names_of(targets)
        if self.manifest.converted:
            # A file in another project's format has no targets until these flags ask for them.
            words += dict.fromkeys(f"--cuda={target.cuda_version}" for target in targets)
            words += dict.fromkeys(f"--python={target.python}" for target in targets)
        return [*words, *self.flags()]

    def check_commands(self) -> list[str]:
        commands = [["vbuild", "render", "--check", *self._naming()]]
        if self.ci.lint != ():
            paths = [f"./{path}" if path.startswith("-") else path for path in self.ci.lint or ()]
            commands.append(["vbuild", "lint", *paths])
        return list(map(shlex.join, commands))

    @property
    def verify_flags(self) -> list[str]:
        """Shell words for a build step, which has set the variable if it builds a tag."""
        return ["${VBUILD_RELEASE_TAG:+--verify}"] if self.ci.verify else []

    def caches(self, cache: str) -> tuple[list[str], str]:
        """Return the caches to read and the cache to write.

        A profile's targets have the same names as the release's, so a profile writes to its own
        tag.
        """
        if not (profile := self.manifest.profile):
            return [cache], cache
        repository, tag, _ = split_image(cache)
        own = f"{repository}:{tag or 'cache'}-{profile}"
        return [own, cache], own

    @cached_property
    def gpu_tested(self) -> list[Target]:
        """The targets to test on the GPU queue, which is taken to be x86_64 if any target is."""
        cuda = [t for t in self.targets if t.variant.cuda and t.makes_wheel]
        if "gpu" not in self.ci.queues:
            return []
        tested = {target.group for target in cuda if target.test_command}
        for target in cuda:
            if target.group not in tested:
                raise self.manifest.source.error(
                    ("ci", "queues", "gpu"),
                    f"{target.name} has no test to run on a GPU",
                    'Set "test.gpu_command".',
                )
        cuda = [target for target in cuda if target.test_command]
        return [target for target in cuda if target.arch == "x86_64"] or cuda

    def sharded(self, room: int) -> list[list[Target]]:
        """Return the groups of targets to shard. `room` is the most shard jobs allowed."""
        mains = (t for t in self.targets if self.ci.shards > 1 and not t.settings.dockerfile)
        groups = list(by_group(mains).values())
        if len(groups) * self.ci.shards > room:
            raise self.manifest.source.error(
                ("ci", "shards"),
                f"needs {len(groups) * self.ci.shards} shard jobs, but the limit is {room}",
                "Use fewer shards.",
            )
        return groups

    def test_flags(self, targets: Sequence[Target]) -> list[str]:
        """Test a project's own Dockerfile on the host, since it has no runtime image."""
        return ["--host"] if any(target.settings.dockerfile for target in targets) else []

    @cached_property
    def _release(self) -> list[Target]:
        """The release's targets, if this is a profile that must not publish under their names."""
        manifest = self.manifest
        if not manifest.profile or manifest.document.profiles[manifest.profile].publish:
            return []
        return all_targets(from_source(manifest.source, manifest.path))

    @cached_property
    def _pushed_images(self) -> dict[str, list[Image]]:
        """The images that the pipeline pushes, by target name."""
        taken = {name for t in self._release for image in t.images for name in _names(t, image)}
        return {
            t.name: [
                image for image in t.images if _names(t, image) and not _names(t, image) & taken
            ]
            for t in self.targets
        }

    @cached_property
    def pushed(self) -> list[Target]:
        return [target for target in self.targets if self._pushed_images[target.name]]

    def _pushes(self) -> Iterator[tuple[Target, Image, str]]:
        """Yield each name that the pipeline pushes, with its target and image."""
        for target in self.pushed:
            for image in self._pushed_images[target.name]:
                yield from ((target, image, name) for name in sorted(_names(target, image)))

    def images_to_push(self, targets: Sequence[Target]) -> list[tuple[str, str]]:
        """Return --package and --image-name for each push command. Either may be empty."""
        pairs = ((t.package or "", i.name) for t in targets for i in self._pushed_images[t.name])
        return list(dict.fromkeys(pairs))

    def check_image_names(self) -> None:
        """Raise if two images have one name.

        `vbuild build` refuses that too, but in CI each job builds and sees only its own.
        """
        owners: dict[tuple[str, str], Target] = {}
        for target, image, name in self._pushes():
            if (other := owners.setdefault((name, target.arch), target)) is not target:
                raise self.manifest.source.error(
                    target.variant.image_key(image.name, "tags"),
                    f"the pipeline pushes both {other.name} and {target.name} as {name}",
                    "Put {variant} and {python_tag} in the tag.",
                )

    @property
    def repositories(self) -> set[str]:
        return {i.settings.repository or "" for own in self._pushed_images.values() for i in own}

    @cached_property
    def joins_images(self) -> bool:
        """Whether one name is pushed for several architectures."""
        pairs = {(name, target.arch) for target, _, name in self._pushes()}
        return len(pairs) > len({name for name, _ in pairs})

    @cached_property
    def own_steps(self) -> list["OwnStep"]:
        """The "ci.steps" in order. A step is left out if the pipeline lacks a phase it needs."""
        phases = {WHEELS: {WHEELS}}
        # A profile's pipeline must not promote what it has built as if it were a release.
        if not self._release:
            phases |= {PUBLISH: {PUBLISH}, **({IMAGES: {IMAGES}} if self.pushed else {})}
        steps = []
        for step in in_order(self.ci.steps):
            if IMAGES in step.after and not self.pushed:
                self._check_pushes_at_all(step)
            if all(name in phases for name in step.after):
                phases[step.name] = {phase for name in step.after for phase in phases[name]}
                steps.append(OwnStep(step, frozenset(phases[step.name])))
        return steps

    def _check_pushes_at_all(self, step: CiStep) -> None:
        images = (image for variant in self.manifest.variants for image in variant.images.values())
        if not any(image.repository for image in images):
            raise self.manifest.source.error(
                ("ci", "steps", self.ci.steps.index(step), "after"),
                "waits for images, but none is pushed",
                'Set "image.repository".',
            )

    @property
    def runs_after(self) -> bool:
        """Whether "ci.after" gets the wheels."""
        taken = {target.label for target in self._release}
        # vbuild gives no label to the wheel of a Dockerfile of the project's own.
        clashes = (t.label in taken or (taken and t.settings.dockerfile) for t in self.targets)
        return bool(self.ci.after) and not any(clashes)


class OwnStep(NamedTuple):
    keys: CiStep
    follows: frozenset[str]
    """The phases of the pipeline that the step waits for, directly or through other steps."""

    @property
    def only_when_publishing(self) -> bool:
        return self.follows != {WHEELS}

    def needs(self, phases: Mapping[str, list[str]]) -> list[str]:
        """Return the jobs to wait for, given the jobs of each phase."""
        jobs = (job for name in self.keys.after for job in phases.get(name, [job_name(name)]))
        return list(dict.fromkeys(jobs))


def _names(target: Target, image: Image) -> set[str]:
    repository, tags = image.settings.repository, image.settings.tags
    return {target.expand(f"{repository}:{tag}") for tag in tags if repository}
