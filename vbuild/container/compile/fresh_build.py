"""Set up the compile environment for a shell, an sdist or a shard, which make no wheel."""

from dataclasses import dataclass
from typing import Any

from vbuild.container.compile import cargo, compilers, downloads, environment, repositories
from vbuild.container.compile.backend import Backend
from vbuild.container.compile.slot_broker import Broker
from vbuild.container.compile.workspace import Workspace
from vbuild.container.observe.observer import Observer
from vbuild.container.paths import BUILD_ROOT, SCRATCH, SOURCE
from vbuild.container.sources import Sources, read_folder
from vbuild.protocol.arguments import RunArguments, RunLimits
from vbuild.protocol.settings import EXTRA_SOURCES, MOUNT, CompileSettings

NO_OBSERVER = Observer(SCRATCH, downloads.OFFERS, is_on=False)


@dataclass
class FreshBuild:
    settings: CompileSettings
    workspace: Workspace
    env: dict[str, str]
    broker: Broker | None = None
    """Set by `prepare_backend`. Compilers take slots only while its context is active."""

    @classmethod
    def in_empty_folder(cls, run: RunArguments) -> "FreshBuild":
        settings = CompileSettings.load()
        workspace = Workspace(BUILD_ROOT, repositories.read_checkout())
        for folder in (SCRATCH, workspace.work, workspace.output, cargo.TARGET, compilers.SLOTS):
            folder.mkdir(parents=True, exist_ok=True)
        workspace.sync(Sources(SOURCE, read_folder(MOUNT / EXTRA_SOURCES)))
        workspace.clean()
        return cls(settings, workspace, environment.base_environment(settings, run, workspace))

    def run_before_build(self) -> None:
        script, tree = self.settings.before_build, self.workspace.tree
        self.env = environment.before_build(script, self.env, tree, NO_OBSERVER)

    def prepare_backend(
        self, limits: RunLimits, observer: Observer = NO_OBSERVER
    ) -> tuple[Backend, dict[str, Any]]:
        """Set up the compilers, and return the backend and its config settings."""
        settings, workspace, env = self.settings, self.workspace, self.env
        environment.tell_backend(env, settings, workspace)
        plan, self.broker = compilers.size_build(env, settings, limits)
        compilers.install_launcher(env, cuda=bool(settings.cuda), nonce=None)
        config = environment.config_settings(settings, workspace.work, plan.processes)
        return Backend(settings, env, limits.id, workspace.tree, observer), config
