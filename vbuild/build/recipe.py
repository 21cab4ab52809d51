"""The rendered Dockerfiles, and each target's request to the engine."""

import os
import re
from collections.abc import Sequence
from functools import cached_property

from vbuild import __version__
from vbuild.build import staging
from vbuild.build.overrides import check_build_args
from vbuild.build.run import Run
from vbuild.dockerfile import parse
from vbuild.engine.solve import Request, to_folder
from vbuild.errors import InputError
from vbuild.host import state
from vbuild.plan import Target
from vbuild.project.version import version_from_git
from vbuild.render import arguments
from vbuild.render.dockerfiles import MOUNTS_FILE, dockerfile_name, render_dockerfile, render_mounts

# One scope for every run, so that the throwaway caches do not pile up.
_THROWAWAY = "no-cache"
# 2108-01-01
_END_OF_ZIP_TIME = 4354819200


class Recipe:
    def __init__(self, run: Run, targets: Sequence[Target]) -> None:
        self.run = run
        self.steps = run.work / "steps"
        # BuildKit knows a context by its folder's name, and then sends only what is new in it.
        self.sources = run.work / "sources" / run.project.name
        compiled = state.folder("templates", __version__)
        self.dockerfiles = {
            name: render_dockerfile(
                run.manifest, run.project, run.all_targets, name, run.access.secret_ids, compiled
            )
            for name in dict.fromkeys(map(dockerfile_name, targets))
        }
        if run.build_args:
            files = (parse(text, name) for name, text in self.dockerfiles.items())
            check_build_args(run.build_args, {name for file in files for name in file.declared})
        self._arguments = {target.name: self._arguments_of(target) for target in targets}

    def stage(self) -> None:
        run = self.run
        setups = arguments.setups(run.manifest, run.project)
        staging.stage_steps(self.steps)
        staging.stage_sources(run.context, {n for s in setups for n in s}, self.sources, run.warn)
        for name, text in {**self.dockerfiles, MOUNTS_FILE: render_mounts()}.items():
            (run.work / "dockerfiles").mkdir(exist_ok=True)
            (run.work / "dockerfiles" / name).write_text(text, "utf-8")

    def request(self, target: Target) -> Request:
        run = self.run
        return Request(
            run.work / "dockerfiles" / dockerfile_name(target),
            self.sources,
            target.platform,
            stage="wheel",
            output=to_folder(run.work / target.name / "wheel"),
            arguments=self._arguments[target.name],
            contexts={"steps": self.steps},
            secrets=run.access.secrets,
            flags=run.flags,
        )

    def _arguments_of(self, target: Target) -> dict[str, str]:
        run = self.run
        values = run.with_mirror(arguments.target_arguments(run.manifest, run.project, target))
        values.update({name: target.expand(url) for name, url in run.access.urls.items()})
        if run.options.no_cache:
            values.update(
                VBUILD_NONCE=run.id,
                VBUILD_COMPILER_CACHE=f"{_THROWAWAY}/{target.family}",
                VBUILD_BUILD_FOLDER=f"{_THROWAWAY}/{target.name}",
            )
        return {**values, **self._revision, **run.build_args}

    @cached_property
    def _revision(self) -> dict[str, str]:
        run, epoch = self.run, os.environ.get("SOURCE_DATE_EPOCH", "")
        if epoch and not (re.fullmatch("[0-9]{1,10}", epoch) and int(epoch) < _END_OF_ZIP_TIME):
            hint = "Give seconds since 1970, as `git log -1 --format=%ct` prints them."
            raise InputError(f'"{epoch}" is not a time', where="SOURCE_DATE_EPOCH", hint=hint)
        revision = run.context.revision
        values = {
            "VBUILD_VERSION": version_from_git(run.project.package, run.context, run.warn),
            "VBUILD_COMMIT": revision and revision.commit,
            "VBUILD_DIRTY": revision and ("1" if revision.changed else "0"),
            "VBUILD_EPOCH": epoch,
        }
        return {name: value for name, value in values.items() if value}
