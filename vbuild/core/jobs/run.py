"""What all targets of one `vbuild build` share."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from vbuild.common.protocol.files import is_in_import_package
from vbuild.core.errors import InputError
from vbuild.core.host import state
from vbuild.core.host.stop import Stop
from vbuild.core.jobs.access import Access
from vbuild.core.jobs.options import Options
from vbuild.core.jobs.overrides import read_build_args
from vbuild.core.jobs.release_tag import rival_tags
from vbuild.core.jobs.remote_cache.locations import local_folders
from vbuild.core.manifest import Manifest, placeholders
from vbuild.core.manifest.placeholders import COMMIT
from vbuild.core.plan import Image, Target, all_targets, mirrored
from vbuild.core.project import Project
from vbuild.core.project.context import Context, read_context
from vbuild.core.render.arguments import IMAGE_ARGUMENTS, index_arguments
from vbuild.core.text import shown

UPDATE_SUBMODULES = (
    "If the build needs it, run `git submodule update --init --recursive`. If not, give it "
    "`update = none` in .gitmodules."
)
_SHARE_FOR_EXPORT, _MOST_MINUTES_FOR_EXPORT = 0.1, 10
_SOURCE_SUFFIXES = (
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".py", ".rs"),
    *(".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl"),
)


@dataclass
class Run:
    manifest: Manifest
    project: Project
    targets: list[Target]
    """The selected targets. Once builders are assigned, only the targets that have a builder."""
    options: Options
    warn: Callable[[str], None]
    work: Path = Path("WORK")
    """The folder in which the run's files are staged. It does not exist in a dry run."""
    stop: Stop = field(default_factory=Stop)
    id: str = field(default_factory=lambda: os.urandom(5).hex())
    began: float = field(default_factory=time.monotonic)
    is_editable: bool = False
    """Whether each wheel is published with its inputs, for `vbuild install -e`."""

    def __post_init__(self) -> None:
        self.compile_deadline: float | None = None
        """When the compile step stops by itself. The host stops any other step just after that."""
        if minutes := self.options.time_limit:
            seconds = 60 * (minutes - min(minutes * _SHARE_FOR_EXPORT, _MOST_MINUTES_FOR_EXPORT))
            self.compile_deadline = time.time() + seconds
            self.stop.deadline = self.compile_deadline + min(2, seconds / 20)
        indexes = (index_arguments(target) for target in self.targets)
        self.access = Access(self.options, indexes)
        self.build_args, self.job_variables = read_build_args(self.options.build_arg)
        self.out_dir = (self.options.out_dir or self.manifest.root / "dist").absolute()
        self.other_outputs = list(local_folders(self.options))
        """The folders besides `out_dir` that vbuild writes to, and that hold no sources."""
        self.writers: dict[str, tuple[str, Path]] = {}
        """Maps a wheel's file name to the family that built it and the wheel's path."""
        self._warned: set[str] = set()
        self._fetched: dict[str, Context] = {}
        self.offered: set[Path] = set()
        """The wheels that a job has already tried to publish."""
        self.sdists: dict[str | None, Path] = {}
        """Each package's source archive, once it has passed its check."""
        self.given_wheels: dict[str, Path] = {}
        """With --from-wheels, the wheel of each target, by its name."""
        self.all_targets: list[Target] = all_targets(self.manifest)
        if self.options.out_dir:
            _check_no_sources(self.out_dir, self.project.context)
        if self.options.sdist and (own := [t for t in self.targets if t.settings.dockerfile]):
            message = "--sdist does not work with a Dockerfile of your own"
            raise own[0].variant.error("dockerfile", message, "Use `python -m build --sdist`.")
        if self.options.require_clean:
            _check_clean(self.context)

    @cached_property
    def context(self) -> Context:
        outputs = [self.out_dir, self.manifest.root / "dist", state.root()]
        outputs += [*self.other_outputs, *filter(None, [self.options.from_wheels])]
        context = read_context(self.project.context, *outputs, private=self.access.private_files)
        for name in context.empty_submodules:
            path = context.folder / name
            # If the submodule is inside an import package, the wheel would silently lack it.
            if self.options.require_clean or is_in_import_package(context.folder, name):
                raise InputError(
                    "this submodule is empty", where=shown(path), hint=UPDATE_SUBMODULES
                )
            self.warn(f"{shown(path)}: this submodule is empty. {UPDATE_SUBMODULES}")
        return replace(context, hidden_tags=rival_tags(context, self.options.release_tag))

    def is_fetched(self, key: str | None) -> bool:
        """Whether a package comes from a "source"."""
        return bool(key and self.project.package_of(key).top)

    def context_of(self, key: str | None) -> Context:
        """Return the files that a package's build gets."""
        if not (key and (top := self.project.package_of(key).top)):
            return self.context
        if key not in self._fetched:
            self._fetched[key] = replace(read_context(top), is_fetched=True)
        return self._fetched[key]

    @property
    def flags(self) -> list[str]:
        """The flags to pass to docker."""
        return [*self.access.flags, *(["--pull"] if self.options.pull else [])]

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)

    def wants_images_of(self, target: Target) -> bool:
        """Whether --package names the target's package. Default: the main one, or else all."""
        named = self.options.package
        return target.package in named if named else not (target.package and self.project.has_main)

    def images_of(self, target: Target) -> list[Image]:
        """Return the target's images that this run builds."""
        if not self.wants_images_of(target):
            return []
        if not self.options.image:
            return [] if target.makes_wheel else list(target.images)
        chosen = self.options.image_name
        return [image for image in target.images if not chosen or image.name in chosen]

    @property
    def commit(self) -> str:
        """The commit, with `-dirty` if the checkout differs from it. Empty outside git."""
        revision = self.context.revision
        if not (revision and revision.commit):
            return ""
        return revision.commit + "-dirty" * bool(revision.changed)

    def expand(self, target: Target, text: str, **more: str) -> str:
        """Fill in the placeholders of an image's setting."""
        if COMMIT in placeholders.PATTERN.findall(text):
            if not self.commit:
                raise InputError(
                    f'"{text}" needs a commit, and {self.context.folder} has none',
                    hint="Build from a git checkout.",
                )
            more[COMMIT] = self.commit
        return target.expand(text, **more)

    def urls_of(self, target: Target) -> dict[str, str]:
        """Return the URLs that the command line and the environment give, by build argument."""
        return {name: target.expand(url) for name, url in self.access.urls.items()}

    def with_mirror(self, arguments: dict[str, str]) -> dict[str, str]:
        return {
            name: mirrored(value, self.options.mirror) if name.upper() in IMAGE_ARGUMENTS else value
            for name, value in arguments.items()
        }


def _check_no_sources(out_dir: Path, context: Path) -> None:
    folder, top = out_dir.resolve(), context.resolve()
    if folder.is_dir() and top in folder.parents and folder.name != "dist":
        for name in read_context(folder).files:
            if name.endswith(_SOURCE_SUFFIXES):
                raise InputError(
                    f"holds {name}, which the build would not see",
                    where=f"--out-dir {shown(out_dir)}",
                    hint="Choose a folder that has no sources.",
                )


def _check_clean(context: Context) -> None:
    if not (context.revision and context.revision.commit):
        raise InputError(
            f"{context.folder} is not a commit of a git checkout",
            where="--require-clean",
            hint="Commit the project to git, or leave out --require-clean.",
        )
    if changed := context.revision.changed:
        more = f" and {len(changed) - 5} more" if len(changed) > 5 else ""
        raise InputError(
            f"not committed: {', '.join(changed[:5])}{more}",
            where="--require-clean",
            hint="Commit, remove or ignore these files.",
        )
