"""The compile step: from the sources to the backend's own wheel."""

import json
import os
import subprocess
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from vbuild.container.arguments import gpu_archs
from vbuild.container.compile import (
    cargo,
    compilers,
    environment,
    git_history,
    manifest_watch,
    toolchain,
)
from vbuild.container.compile.backend import Backend
from vbuild.container.compile.blind_spots import REVISION
from vbuild.container.compile.calls import Calls
from vbuild.container.compile.workspace import PYTHON_FILES, Workspace, describe
from vbuild.container.handover import Handover, keep_libraries
from vbuild.container.paths import OUT, SOURCE, installed_packages
from vbuild.container.reporting import StepError, send, warn
from vbuild.container.secrets import read_secret
from vbuild.container.sources import Changes, Sources, read_folder
from vbuild.protocol import budget
from vbuild.protocol.arguments import RUN_SECRET, RunArguments, RunLimits
from vbuild.protocol.events import CacheStatistics, CompileStarted, Note
from vbuild.protocol.files import PLAIN, is_generated, remove, short_digest
from vbuild.protocol.settings import EXTRA_SOURCES, MOUNT, CompileSettings

ROOT = Path("/build")
LOGS = ROOT / "logs"

# These change how fast a build goes or where it downloads from, or are compared by other means.
_NO_INPUT = (
    *(*REVISION, "VBUILD_NONCE", "job_memory_gb", "rendered_files", *budget.JOB_VARIABLES),
    *("SSH_AUTH_SOCK", "TRACEPARENT", "TRACESTATE", "HOSTNAME"),
)
# These can change with each commit, and mean nothing to the crates that a project depends on.
_PROJECTS_OWN = (*REVISION, "VBUILD_VERSION", "VBUILD_EPOCH")


def build() -> None:
    send(CompileStarted())
    os.umask(0o022)
    compilers.SCRATCH.mkdir()
    settings, run = CompileSettings.load(), RunArguments.from_environment(os.environ)
    if run.nonce:
        _empty_caches()
    workspace = Workspace(ROOT)
    changes = workspace.sync(_sources(settings))
    try:
        _Compile(settings, run, workspace).run(changes)
    finally:
        _report_cache()
        if run.nonce:
            _empty_caches()
        remove(compilers.SCRATCH)


def _sources(settings: CompileSettings) -> Sources:
    extra = read_folder(MOUNT / EXTRA_SOURCES)
    if settings.withheld_manifest:
        extra[settings.withheld_manifest] = PLAIN, manifest_watch.PLACEHOLDER
    rendered = [name for name in settings.rendered_files if is_generated(SOURCE / name)]
    return Sources(SOURCE, extra, rendered)


def _empty_caches() -> None:
    for path in (*ROOT.iterdir(), *cargo.TARGET.iterdir()):
        if path != LOGS:
            remove(path)


def _is_input(name: str) -> bool:
    return name not in _NO_INPUT and not name.upper().endswith("_PROXY") and "OTEL_" not in name


class _Compile:
    def __init__(self, settings: CompileSettings, run: RunArguments, workspace: Workspace) -> None:
        self._settings, self._run, self._workspace = settings, run, workspace
        self._began = compilers.SCRATCH.stat().st_ctime
        given = read_secret(RUN_SECRET)
        self._limits = RunLimits.from_secret(given) if given else RunLimits(os.urandom(4).hex())

    def run(self, changes: Changes) -> None:
        settings, workspace = self._settings, self._workspace
        withheld = settings.withheld_manifest
        with manifest_watch.watching(workspace.tree / withheld if withheld else None) as check:
            self._build(changes, before_saving=check)

    def _build(self, changes: Changes, before_saving: Callable[[], None]) -> None:
        settings, workspace = self._settings, self._workspace
        state, last = workspace.state, workspace.last
        state.inputs = self._inputs()
        reuse = (
            settings.incremental
            and environment.keeps_build_dir(settings.backend)
            and workspace.can_reuse_build_dir(changes)
        )
        backend, config = self._prepare(clean=not reuse)
        if reuse and state.prepared != last.prepared:
            reuse = False
            backend, config = self._prepare(clean=True)
        if last.files and (reasons := [*describe(changes), *_other_reasons(workspace)]):
            send(Note("rebuilding: " + "; ".join(reasons)))
        fresh_cargo = self._prepare_cargo(changes)
        state.shipped = last.shipped
        OUT.mkdir(parents=True, exist_ok=True)
        gpus = gpu_archs() if settings.warn_of_ignored_gpus else ()
        calls = Calls(compilers.SCRATCH / "calls", workspace.tree, gpus, warn)
        try:
            with calls.watching():
                wheel = backend.build_wheel(OUT, config)
            with zipfile.ZipFile(wheel) as archive:
                state.shipped = [name for name in archive.namelist() if name.endswith(PYTHON_FILES)]
        finally:
            kept = reuse or (settings.rust and not fresh_cargo)
            workspace.record_calls(calls, changes, with_last=kept)
            before_saving()
            workspace.save()
        self._hand_over(wheel, backend.env)
        from_nothing = not reuse and (fresh_cargo or not settings.rust)
        if from_nothing and not compilers.was_called():
            warn(
                "THIS BUILD CALLED NO COMPILER, so no binary in the wheel was built from the "
                "sources\nSome setup.py files download a released wheel unless a variable forces "
                'a build: look for one, and set it in "env".'
            )

    def _hand_over(self, wheel: Path, env: dict[str, str]) -> None:
        state = self._workspace.state

        def is_new(library: Path) -> bool:
            in_a_mount = library.resolve().parts[1] in (ROOT.name, compilers.CACHE.parts[1])
            return (
                in_a_mount or max(library.stat().st_ctime, library.lstat().st_ctime) >= self._began
            )

        folders = [*state.link_folders, *filter(None, env.get("LIBRARY_PATH", "").split(":"))]
        library_path = keep_libraries(wheel, env, folders, is_new)
        Handover(library_path, state.native_flags, compilers.was_called()).save(OUT)

    def _inputs(self) -> dict[str, str]:
        """As digests: the state outlives the build, and a variable may hold a credential."""
        given = {**os.environ, **asdict(self._settings)}
        names = [*filter(_is_input, given), *self._workspace.marks().intersection(REVISION)]
        return {
            **{name: short_digest(json.dumps(given.get(name))) for name in names},
            # A link that leads elsewhere shows a build tool a file with an old time.
            "links": short_digest(json.dumps(self._workspace.links())),
            **json.loads(toolchain.IDENTITY.read_text()),
            "history": short_digest(git_history.describe()),
            "layer": toolchain.LAYER_ID.read_text(),
        }

    def _prepare(self, *, clean: bool) -> tuple[Backend, dict[str, object]]:
        """Do all that comes before the backend's `build_wheel`."""
        settings, workspace, state = self._settings, self._workspace, self._workspace.state
        if clean:
            workspace.clean()
        given = environment.base_environment(settings, self._run, workspace.tree)
        env = environment.before_build(settings.before_build, given, workspace.tree)
        exports = {
            f"${name}": short_digest(value)
            for name, value in env.items()
            if value != given.get(name) and _is_input(name)
        }
        if settings.cuda:
            environment.tell_backend_of_gpus(env, settings)
        plan = compilers.size_build(env, settings, self._limits)
        compilers.install_launcher(env, workspace, cuda=bool(settings.cuda), nonce=self._run.nonce)
        if "setuptools_scm" in installed_packages():
            environment.offer_file_list(env, (workspace.tree / name for name in state.files))
        config = environment.config_settings(settings, workspace.work, plan.processes)
        backend = Backend(settings, env, self._log_file(), workspace.tree)
        state.requires = backend.requires(config) if clean else workspace.last.requires
        _install(state.requires)
        state.prepared = {**installed_packages(), **exports}
        return backend, config

    def _log_file(self) -> Path:
        """BuildKit clips a long log, so the whole one is kept here for vbuild to fetch."""
        LOGS.mkdir(exist_ok=True)
        for old in sorted(LOGS.iterdir(), key=lambda path: path.stat().st_mtime)[:-3]:
            old.unlink()
        return LOGS / self._limits.id

    def _prepare_cargo(self, changes: Changes) -> bool:
        """Say whether cargo starts from nothing, as it must when more than the sources changed."""
        state = self._workspace.state
        shared = {name: value for name, value in state.inputs.items() if name not in _PROJECTS_OWN}
        inputs = short_digest(json.dumps([shared, state.prepared], sort_keys=True))
        fresh = cargo.reset_unless(inputs, keep=self._settings.incremental)
        self._workspace.rerun_cargo_scripts(changes)
        return fresh


def _install(requirements: list[str]) -> None:
    """Install what the backend asks for, in the way that the Dockerfile installs requirements."""
    if not requirements:
        return
    listed = compilers.SCRATCH / "requirements.txt"
    listed.write_text("".join(f"{line}\n" for line in requirements))
    # This target's own cache: a shared one would stay locked for the whole compile.
    env = {**os.environ, "UV_CACHE_DIR": str(ROOT / "uv")}
    script = 'uv pip install -p /opt/venv $on_torch -r "$0"'
    if env.get("TORCH_VERSION"):
        script = f'keep_torch "$0" && {script} && match_torch'
    script = f". /opt/vbuild/env.sh && {script}"
    done = subprocess.run(["sh", "-c", script, listed], env=env, stderr=subprocess.PIPE, text=True)
    print(done.stderr, end="", flush=True)
    if done.returncode:
        why = done.stderr.strip().splitlines()[-12:]
        raise StepError("\n".join(["could not install what the backend asks for:", *why]))


def _other_reasons(workspace: Workspace) -> Iterator[str]:
    """What only the container can know. The host names the settings that changed."""
    old, new = workspace.last, workspace.state
    for tool in ("gcc", "nvcc"):
        if old.inputs.get(tool) != new.inputs.get(tool):
            yield f"{tool} changed"
    for name in sorted(old.prepared.keys() & new.prepared.keys() - {"torch"}):
        before, after = old.prepared[name], new.prepared[name]
        if before != after:
            yield f"{name} changed" if name[0] == "$" else f"{name} {before} \u2192 {after}"


def _report_cache() -> None:
    hits, misses, reasons = compilers.statistics()
    send(CacheStatistics(hits, misses))
    remote = sum(reasons.pop(name) for name in list(reasons) if name.startswith("remote_"))
    if remote:
        warn(f"ccache's remote storage failed {remote} times: check --ccache-remote")
    if reasons:
        why = ", ".join(f"{name.replace('_', ' ')} ({n})" for name, n in reasons.most_common())
        warn(f"ccache could not cache {reasons.total()} of the compiles: {why}")
