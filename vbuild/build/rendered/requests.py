"""Stage the rendered Dockerfiles and their contexts, and make each target's build request."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from vbuild import __version__
from vbuild.build.access import URL_ARGUMENTS, hide_urls
from vbuild.build.overrides import check_build_args
from vbuild.build.release_tag import check_version
from vbuild.build.rendered import staging
from vbuild.build.rendered.known_steps import words_for
from vbuild.build.run import Run
from vbuild.build.scopes import in_scope
from vbuild.dockerfile import parse
from vbuild.dockerfile.context_paths import context_paths
from vbuild.dockerfile.secrets import with_secret
from vbuild.engine.solve import Request, to_folder
from vbuild.errors import InputError
from vbuild.host import state
from vbuild.plan import Image, Target, rendered_targets
from vbuild.project.version import version_from_git
from vbuild.protocol import checkout
from vbuild.protocol.arguments import RunArguments
from vbuild.protocol.files import PLAIN, file_digest, is_generated, remove, write_entry
from vbuild.protocol.redact import URLS_SECRET
from vbuild.protocol.settings import FOR_SHARD, FOR_SHELL
from vbuild.render import arguments, images, layout, named_files
from vbuild.render.dockerfiles import MOUNTS_FILE, render_dockerfile, render_mounts
from vbuild.render.settings import install_settings, rendered_files, target_settings

# Every --no-cache run uses the same cache names, so that the caches do not pile up.
_THROWAWAY_PREFIX = "no-cache/"
# 2108-01-01
_END_OF_ZIP_TIME = 4354819200


class Requests:
    def __init__(self, run: Run, targets: Sequence[Target], *, gpu_test: bool = False) -> None:
        """`gpu_test` adds the stage that `vbuild test` runs."""
        self.run, self._gpu_test = run, gpu_test
        # Rendering must not change a wheel, so the compile does not get these files. The test does.
        self.rendered = [
            name
            for name in sorted({*rendered_files(run.manifest, run.project)} & {*run.context.files})
            if is_generated(run.context.folder / name)
        ]
        self.programs = run.work / "programs"
        self.cache_prefix = _THROWAWAY_PREFIX if run.options.no_cache else ""
        if run.options.shard:
            # A shard's placeholder objects must never get into the build directory of a real build.
            self.cache_prefix = f"shard-{run.options.shard.number}/"
        # BuildKit identifies a context by its folder's name, and sends only what changed in it.
        self._sources = run.work / "sources" / run.project.name
        self._checkout = run.work / "checkout"
        self._named_files = staging.stable_context(run.project.name)
        self._dockerfiles: dict[str, str] = {}
        self._dockerfile_of: dict[str, str] = {}
        self._render({target.name for target in targets})
        if run.build_args:
            files = (parse(text, name) for name, text in self._dockerfiles.items())
            check_build_args(run.build_args, {name for file in files for name in file.declared})
        self.settings = {t.name: target_settings(run.manifest, run.project, t) for t in targets}
        for target in targets:
            for image in run.images_of(target):
                # This raises for a bad requirement, before anything is compiled.
                install_settings(run.manifest, run.project, target, image)
        self._targets = targets
        self._run_arguments = {key: self._read_run(key) for key in {t.package for t in targets}}
        self._arguments = {target.name: self._arguments_of(target) for target in targets}

    def _render(self, selected: set[str]) -> None:
        run, compiled = self.run, state.folder("templates", __version__)
        # Each of our steps that downloads has the netrc. One in a project's template may not.
        downloads = ["id=netrc", *(["env.sh"] if run.manifest.document.render.templates else [])]
        for name, own in layout.dockerfiles(
            run.manifest, rendered_targets(run.all_targets)
        ).items():
            if names := selected.intersection(target.name for target in own):
                self._dockerfile_of.update(dict.fromkeys(names, name))
                text = render_dockerfile(
                    run.manifest,
                    run.project,
                    own,
                    name,
                    secrets=run.access.secret_ids,
                    ssh=bool(run.options.ssh),
                    compiled=compiled,
                    with_matrix=False,
                    gpu_test=self._gpu_test,
                )
                text, scope = (
                    with_secret(text, name, URLS_SECRET, downloads),
                    run.options.cache_scope,
                )
                self._dockerfiles[name] = in_scope(text, name, run.project.name, scope)

    def stage(self) -> None:
        """Write the files that all targets share."""
        run = self.run
        staging.stage_programs(self.programs)
        context = replace(run.context, files=sorted({*run.context.files} - {*self.rendered}))
        staging.stage_sources(run.project.name, context, self._sources, run.warn)
        staging.stage_checkout(run.project.name, context, self.rendered, self._checkout)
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
        (folder := run.work / "dockerfiles").mkdir(exist_ok=True)
        for name, text in {**self._dockerfiles, MOUNTS_FILE: render_mounts()}.items():
            (folder / name).write_text(text, "utf-8")
            # Without this file, Docker would obey a .dockerignore that a template has copied.
            (folder / f"{name}.dockerignore").write_text("# Nothing is ignored.\n")

    def digest(self) -> str:
        """Hash all that the targets' builds are given. Call this after `stage`."""
        run = self.run
        contexts = (self.programs, self._sources, self._checkout, self._named_files)
        return state.key(
            [staging.digest_of(folder) for folder in contexts],
            [file_digest(run.context.folder / name) for name in self.rendered],
            self._dockerfiles,
            self._arguments,
            self.settings,
            run.flags,
        )

    def _copied_into_images(self) -> set[str]:
        run = self.run
        return {
            source
            for target in self._targets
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

    def stage_settings(
        self, target: Target, purpose: str | None = None, image: Image | None = None
    ) -> None:
        """Write one target's settings, replacing any that were written before.

        A `purpose` makes the compile step prepare a shell, an sdist or a shard instead of a wheel.
        """
        settings, folder = self.settings[target.name], self.settings_folder(target)
        if image:
            settings = target_settings(self.run.manifest, self.run.project, target, image)
        # The archives hold no rendered file, so the step has none to leave out.
        settings = replace(settings, compile=replace(settings.compile, rendered_files=[]))
        remove(folder)
        for stage in settings.stages():
            extra = self.rendered if stage is settings.check and settings.check.command else ()
            staging.stage_settings(stage, folder, self.run.context.folder, extra)
        if purpose:
            # The run's id forces the step to run. A shell needs the current contents of the cache
            # mounts, and a shard writes its result to one, but mounts are not in the cache key.
            texts = {FOR_SHELL: self.run.id, FOR_SHARD: f"{self.run.options.shard} {self.run.id}"}
            text = texts.get(purpose, "")
            write_entry(folder / settings.compile.folder, purpose, PLAIN, text.encode())
        staging.link_folder(self._checkout, folder / settings.compile.folder / checkout.FOLDER)

    def settings_folder(self, target: Target) -> Path:
        return self.run.work / "settings" / target.name

    def request(self, target: Target, image: Image | None = None) -> Request:
        run = self.run
        given = self._arguments_of(target, image) if image else self._arguments[target.name]
        hidden, urls = hide_urls(given)
        return Request(
            run.work / "dockerfiles" / self._dockerfile_of[target.name],
            self._named_files,
            target.platform,
            stage=layout.CHECKED_STAGE,
            output=to_folder(run.work / target.name / "wheel"),
            arguments=hidden,
            contexts={
                layout.RENDERED_STAGE: self.programs,
                layout.SETTINGS_STAGE: self.settings_folder(target),
                layout.SOURCES_STAGE: self._sources,
            },
            secrets={**run.access.secrets, **urls},
            flags=run.flags,
            words_for=words_for,
        )

    def urls(self, target: Target) -> dict[str, str]:
        given = self._arguments[target.name]
        return {name: given[name] for name in URL_ARGUMENTS if given.get(name)}

    def _arguments_of(self, target: Target, image: Image | None = None) -> dict[str, str]:
        run = self.run
        values = run.with_mirror(
            arguments.target_arguments(run.manifest, run.project, target, image, run.commit)
        )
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
        revision = run.context.revision
        version = version_from_git(run.project.package_of(key), run.context)
        if version and not key:
            # Check it now, so that a wrong version fails before the compile.
            check_version(version, run.options.release_tag)
        # A version from git reflects any uncommitted change, so the dirty flag must too.
        dirty = revision and {*revision.changed} - {*([] if version else self.rendered)}
        return RunArguments(
            version=version,
            commit=revision.commit if revision else None,
            dirty=str(int(bool(dirty))) if revision else None,
            epoch=epoch,
            nonce=run.id if run.options.no_cache else None,
        )
