"""Stage the rendered Dockerfiles and their contexts, and make each target's build request."""

import glob
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from vbuild import __version__
from vbuild.common.protocol.arguments import FOR_EDITABLE, RunArguments
from vbuild.common.protocol.files import (
    PLAIN,
    PROGRAMS_FILE,
    is_generated,
    write_entry,
)
from vbuild.common.protocol.matrix import dump_matrix, matrix_key
from vbuild.common.protocol.redact import URLS_SECRET
from vbuild.core.dockerfile import parse
from vbuild.core.dockerfile.context_paths import context_paths
from vbuild.core.dockerfile.secrets import with_secret
from vbuild.core.engine.solve import Request, to_folder
from vbuild.core.errors import InputError
from vbuild.core.host import state
from vbuild.core.jobs.access import URL_ARGUMENTS, hide_urls
from vbuild.core.jobs.overrides import check_build_args
from vbuild.core.jobs.release_tag import check_version, version_in_tag
from vbuild.core.jobs.rendered import staging
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.scopes import in_scope
from vbuild.core.plan import Image, Target, rendered_targets
from vbuild.core.project.version import is_version_given, version_from_git
from vbuild.core.render import images, layout, named_files
from vbuild.core.render.arguments import Arguments
from vbuild.core.render.dockerfiles import MOUNTS_FILE, ForVbuild, render_dockerfile, render_mounts
from vbuild.core.render.programs import programs_archive
from vbuild.core.render.settings import rendered_files, target_settings

# Every --no-cache run uses the same cache names, so that the caches do not pile up.
THROWAWAY_PREFIX = "no-cache/"
# 2108-01-01
_END_OF_ZIP_TIME = 4354819200


class Requests:
    def __init__(self, run: Run, targets: Sequence[Target], *, gpu_test: bool = False) -> None:
        """`gpu_test` adds the stage that `vbuild test` runs."""
        self.run, self.targets, self._gpu_test = run, targets, gpu_test
        self.cache_prefix = THROWAWAY_PREFIX if run.options.no_cache else ""
        if run.options.shard:
            # A shard's placeholder objects must never get into the build directory of a real build.
            self.cache_prefix = f"shard-{run.options.shard.number}/"
        self.release = run.work / "release"
        self._named_files = staging.stable_context(run.project.name)
        self._dockerfiles: dict[str, str] = {}
        self._dockerfile_of: dict[str, str] = {}
        self.settings = {
            matrix_key(target.name, image.name): target_settings(
                run.manifest, run.project, target, image
            )
            for target in targets
            for image in (target.plain_image, *run.images_of(target))
        }
        """Each target's settings by its name, and those of its named images by `matrix_key`."""
        if targets:
            self._render()
        self._run_arguments = {key: self._read_run(key) for key in {t.package for t in targets}}

    @cached_property
    def _rendered(self) -> set[str]:
        """The files of `vbuild render`. Rendering must not change a wheel or its version."""
        run = self.run
        names = {*rendered_files(run.manifest, run.project)} & {*run.context.files}
        return {name for name in names if is_generated(run.context.folder / name)}

    @cached_property
    def _arguments(self) -> Arguments:
        return Arguments(self.run.manifest, self.run.project)

    def _render(self) -> None:
        run, selected = self.run, {target.name for target in self.targets}
        additions = ForVbuild(
            secrets=run.access.secret_ids,
            ssh=bool(run.options.ssh),
            images=self._gpu_test or any(map(run.images_of, self.targets)),
            gpu_test=self._gpu_test,
            compiled=state.folder("templates", __version__),
        )
        # Each of our steps that downloads has the netrc. One in a project's template may not.
        downloads = ["id=netrc", *(["env.sh"] if run.manifest.document.render.templates else [])]
        known = (target for target in run.all_targets if target.package in run.project.packages)
        targets_by_file = layout.dockerfiles(run.manifest, rendered_targets(known))
        for name, own in targets_by_file.items():
            if names := selected.intersection(target.name for target in own):
                self._dockerfile_of.update(dict.fromkeys(names, name))
                text = render_dockerfile(run.manifest, run.project, own, name, additions)
                text = with_secret(text, name, URLS_SECRET, downloads)
                self._dockerfiles[name] = in_scope(
                    text, name, run.project.name, run.options.cache_scope
                )
        if run.build_args:
            files = (parse(text, name) for name, text in self._dockerfiles.items())
            check_build_args(run.build_args, {name for file in files for name in file.declared})

    def _sources_key(self, target: Target) -> str | None:
        """Return the key of a package with a "source". All others share the project's files."""
        return target.package if self.run.manifest.source_of(target.package) else None

    def _folders_of(self, key: str | None) -> tuple[Path, Path]:
        """Return where the sources and git's state are staged."""
        # BuildKit identifies a context by its folder's name, and sends only what changed in it.
        work, suffix = self.run.work, f"@{key}" if key else ""
        return work / "sources" / f"{self.run.project.name}{suffix}", work / f"checkout{suffix}"

    def stage_sources(self) -> None:
        """Write the build contexts that come from the project's files."""
        run = self.run
        for key in {self._sources_key(target) for target in self.targets}:
            context, rendered = run.context_of(key), set() if key else self._rendered
            store = f"{run.project.name}@{state.key(run.project.context, key)}"
            sources, checkout = self._folders_of(key)
            staging.stage_sources(store, context, sources, run.warn)
            unrendered = replace(context, files=sorted({*context.files} - rendered))
            staging.stage_checkout(store, unrendered, rendered, checkout)
        whole = {name for names in named_files.setups(run.manifest, run.project) for name in names}
        patterns = list(self._templates_paths())
        for name in self._copied_into_images():
            # A folder is copied without its git-ignored files. But a path that git ignores entirely
            # is copied whole, because the user named it.
            inside = "" if name == "." else f"{name}/"
            if any(f"{source}/".startswith(inside) for source in run.context.files):
                patterns.append(glob.escape(name))
            else:
                whole.add(name)
        staged = run.work / "context" / run.project.name
        staging.stage_named_files(run.context, whole, patterns, staged)
        self._context_lock = staging.use_stable_context(staged, run.project.name)
        if not self._context_lock:
            self._named_files = staged

    def digest(self) -> str:
        """Hash all that the targets' builds are given. Call this after `stage_sources`."""
        keys = dict.fromkeys(map(self._sources_key, self.targets))
        contexts = (*(one for key in keys for one in self._folders_of(key)), self._named_files)
        return state.key(
            [staging.digest_of(folder) for folder in contexts],
            self._dockerfiles,
            [self._arguments_of(target) for target in self.targets],
            self.settings,
            self.run.flags,
        )

    def stage_recipe(self) -> None:
        """Write the Dockerfiles, vbuild's programs and each target's settings."""
        (folder := self.run.work / "dockerfiles").mkdir(exist_ok=True)
        for name, text in {**self._dockerfiles, MOUNTS_FILE: render_mounts()}.items():
            (folder / name).write_text(text, "utf-8")
            # Without this file, Docker would obey a .dockerignore that a template has copied.
            (folder / f"{name}.dockerignore").write_text("# Nothing is ignored.\n")
        self.release.mkdir()
        write_entry(self.release, PROGRAMS_FILE, PLAIN, programs_archive(level=0))
        for target in self.targets:
            self.stage_settings(target)

    def stage_settings(self, target: Target) -> None:
        """Write a targets.json with this target alone, so that no other is in its cache key."""
        images = (target.plain_image, *self.run.images_of(target))
        keys = (matrix_key(target.name, image.name) for image in images)
        document = {**dump_matrix({key: self.settings[key] for key in keys}), "send_events": True}
        (folder := self._targets_folder(target)).mkdir(parents=True, exist_ok=True)
        write_entry(folder, layout.TARGETS_FILE, PLAIN, json.dumps(document).encode())

    def _targets_folder(self, target: Target) -> Path:
        return self.run.work / "settings" / target.name

    def _copied_into_images(self) -> set[str]:
        run = self.run
        return {
            source
            for target in self.targets
            for image in ([target.plain_image] if self._gpu_test else run.images_of(target))
            for source, _ in images.config(
                run.manifest, run.project, target.variant, image.name
            ).copies
        }

    def _templates_paths(self) -> Iterator[str]:
        """Yield the context paths that the project's own templates copy or mount."""
        if not self.run.manifest.document.render.templates:
            return
        for name, text in self._dockerfiles.items():
            for stage in parse(text, name).stages:
                if not (stage.name or "").startswith(("vbuild-", "setup-files", "runtime-config-")):
                    yield from context_paths(stage)

    def request(self, target: Target, image: Image | None = None) -> Request:
        """Return the request for the target's checked wheel, with an image's arguments if given."""
        run = self.run
        hidden, urls = hide_urls(self._arguments_of(target, image))
        sources, checkout = self._folders_of(self._sources_key(target))
        return Request(
            run.work / "dockerfiles" / self._dockerfile_of[target.name],
            self._named_files,
            target.platform,
            stage=layout.CHECKED_STAGE,
            output=to_folder(self.checked_folder(target)),
            arguments=hidden,
            contexts={
                layout.RELEASE_STAGE: self.release,
                layout.TARGETS_STAGE: self._targets_folder(target),
                layout.SOURCES_STAGE: sources,
                layout.CHECKOUT_STAGE: checkout,
            },
            secrets={**run.access.secrets, **urls},
            flags=run.flags,
        )

    def checked_folder(self, target: Target) -> Path:
        """Where `request` puts the checked wheel, with its requirements and its warnings."""
        return self.run.work / target.name / "wheel"

    def urls(self, target: Target) -> dict[str, str]:
        given = self._arguments_of(target)
        return {name: given[name] for name in URL_ARGUMENTS if given.get(name)}

    def _arguments_of(self, target: Target, image: Image | None = None) -> dict[str, str]:
        run = self.run
        values = run.with_mirror(self._arguments.of(target, image, run.commit))
        values.update(run.urls_of(target))
        if self.cache_prefix:
            values["VBUILD_CACHE_PREFIX"] = self.cache_prefix
        if layout.docker_context(run.manifest, run.project) != run.project.context:
            values["VBUILD_CONTEXT"] = "."
        return {**values, **self._run_arguments[target.package].as_build_args(), **run.build_args}

    def _read_run(self, key: str | None) -> RunArguments:
        """Work out this run's version, commit and other arguments for the package `key`."""
        run, epoch = self.run, os.environ.get("SOURCE_DATE_EPOCH", "")
        if epoch and not (re.fullmatch("[0-9]{1,10}", epoch) and int(epoch) < _END_OF_ZIP_TIME):
            hint = "Give seconds since 1970, as `git log -1 --format=%ct` prints them."
            raise InputError(f'"{epoch}" is not a time', where="SOURCE_DATE_EPOCH", hint=hint)
        context = run.context_of(key)
        revision, nonce = context.revision, run.id if run.options.no_cache else None
        if context.is_fetched:
            commit, dirty_flag = (revision.commit, "0") if revision else (None, None)
            return RunArguments(commit=commit, dirty=dirty_flag, epoch=epoch, nonce=nonce)
        version = version_from_git(run.project.package_of(key), context)
        of_hidden_tags = {str(version_in_tag(tag)) for tag in context.hidden_tags}
        if version in of_hidden_tags and not is_version_given():
            version = str(version_in_tag(run.options.release_tag or ""))
        if version and not key:
            # Check it now, so that a wrong version fails before the compile.
            check_version(version, run.options.release_tag)
        # A version from git reflects any uncommitted change, so the dirty flag must too.
        dirty = revision and {*revision.changed} - (set() if version else self._rendered)
        return RunArguments(
            version=version,
            commit=revision.commit if revision else None,
            dirty=str(int(bool(dirty))) if revision else None,
            epoch=epoch,
            nonce=nonce,
            purpose=FOR_EDITABLE if run.is_editable else None,
        )
