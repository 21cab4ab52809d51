"""A build from the sources alone: what a wheel, a shell, an sdist and a shard all begin with."""

import os
from dataclasses import dataclass
from pathlib import Path

from vbuild.common.protocol.arguments import RunArguments, RunLimits
from vbuild.common.protocol.settings import CompileSettings
from vbuild.container.compile import compilers, environment, repositories
from vbuild.container.compile.backend import Backend
from vbuild.container.compile.sizing import size_build
from vbuild.container.compile.slot_broker import Broker
from vbuild.container.compile.workspace import Workspace
from vbuild.container.paths import BUILD_ROOT, SCRATCH, SLOTS, SOURCE
from vbuild.container.replay.session import Session
from vbuild.container.secrets import copies_of_secrets
from vbuild.container.sources import Changes, Sources


class RestartError(Exception):
    """The step must run again, in a new container. It has saved what the next run needs."""


@dataclass
class FreshBuild:
    settings: CompileSettings
    run: RunArguments
    workspace: Workspace
    changes: Changes
    """How the sources differ from those of the last build in this folder."""
    env: dict[str, str]
    users_variables: set[str]
    """The names of the variables that the project has set or asked for."""
    session: Session | None = None
    """Set this to observe the commands."""

    @classmethod
    def in_empty_folder(cls) -> "FreshBuild":
        settings, run = CompileSettings.load(), RunArguments.from_environment(os.environ)
        for folder in (SCRATCH, SLOTS):
            folder.mkdir(parents=True, exist_ok=True)
        workspace = Workspace(BUILD_ROOT, repositories.read_checkout())
        changes = workspace.reset(
            Sources(SOURCE, copies_of_secrets(SOURCE), settings.rendered_files)
        )
        env = environment.base_environment(settings, run, workspace)
        named = environment.named_variables(settings, workspace)
        return cls(
            settings, run, workspace, changes, env, {*settings.env, *settings.build_args, *named}
        )

    def run_before_build(self, log: Path | None = None) -> None:
        given = self.env
        self.env = environment.before_build(self.settings, given, self.workspace, self.session, log)
        self.users_variables |= {name for name in self.env if self.env[name] != given.get(name)}

    def prepare_backend(
        self, limits: RunLimits, *, extra_jobs: bool = False
    ) -> tuple[Backend, Broker]:
        """Set up the compilers. They take slots only while the broker's context is active."""
        settings, workspace, env = self.settings, self.workspace, self.env
        environment.tell_backend(env, settings, workspace)
        jobs, broker = size_build(env, settings, limits, extra_jobs=extra_jobs)
        broker.ledger.tree = f"{workspace.tree}/"
        broker.ledger.edited = {f"{workspace.tree}/{name}" for name in self.changes.edited}
        compilers.install_launcher(
            env, settings, self.run.nonce, self.users_variables, workspace.began
        )
        config = environment.config_settings(settings, workspace.work, jobs)
        return Backend(settings, config, env, limits, workspace.tree, self.session), broker
