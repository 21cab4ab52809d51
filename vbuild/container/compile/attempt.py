"""One attempt at the wheel: reuse the last wheel, or build incrementally, or build clean."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vbuild.container.arguments import gpu_archs
from vbuild.container.compile import (
    cargo,
    compile_times,
    compilers,
    downloads,
    environment,
    inputs,
    slots,
    up_to_date,
)
from vbuild.container.compile.backend import Backend, install_requirements, log_of
from vbuild.container.compile.calls import Calls
from vbuild.container.compile.reuse import after, before
from vbuild.container.compile.reuse.patching import patch_wheel
from vbuild.container.compile.reuse.record import Built, Record, make_record
from vbuild.container.compile.reuse.variables import Variable
from vbuild.container.compile.sdist import list_sources_read
from vbuild.container.compile.workspace import Workspace, describe
from vbuild.container.handover import NATIVE_SUFFIXES, Handover, keep_libraries
from vbuild.container.observe import trace
from vbuild.container.observe.actions import BACKEND, Observation, Places, observe
from vbuild.container.observe.observer import Observer, why_unavailable
from vbuild.container.paths import BUILD_ROOT, SCRATCH, installed_packages
from vbuild.container.reporting import StepError, send, warn
from vbuild.container.sources import Changes
from vbuild.protocol.arguments import RunArguments, RunLimits
from vbuild.protocol.events import Note
from vbuild.protocol.files import is_elf, only_wheel, remove, short_digest
from vbuild.protocol.settings import CompileSettings

# An attempt creates this file for the next one if the observer may have caused its failure.
MUST_NOT_OBSERVE = BUILD_ROOT / "must-not-observe"
_UNOBSERVED = (
    "the build cannot be observed: {}\n"
    "So it starts clean each time, and ccache stores none of its objects."
)
_BUILD_TOOLS = ("cmake", "meson", "cargo", "ninja", "make")
# Native sources in these folders are usually not a part of the package.
_NOT_SHIPPED = re.compile(
    r"(^|/)(tests?|testing|docs?|examples?|benchmarks?|scripts|tools|\.[^/]*)/"
)


class RestartError(Exception):
    """This attempt's result cannot be trusted. Its saved state makes the next attempt safe."""


class Attempt:
    def __init__(
        self,
        settings: CompileSettings,
        run: RunArguments,
        limits: RunLimits,
        workspace: Workspace,
        changes: Changes,
    ) -> None:
        self._settings, self._run, self._limits = settings, run, limits
        self._workspace, self._changes = workspace, changes
        self._state, self._last = workspace.state, workspace.last
        self._began = SCRATCH.stat().st_ctime
        self._state.inputs = inputs.fixed_inputs(settings, workspace)
        self._state.variables = inputs.variables(workspace.checkout)
        # A build that rewrites sources may do so only because another source is newer.
        settled = changes.settled if self._last.record and self._last.record.altered else []
        self._change = before.Change(
            str(workspace.tree),
            edited=workspace.paths([*changes.edited, *changes.touched, *settled]),
            moved=workspace.paths(
                [*changes.added, *changes.removed, *changes.folders, *changes.modes]
            ),
            variables=[
                Variable[name]
                for name, value in self._state.variables.items()
                if value != self._last.variables.get(name)
            ],
        )
        digests = {path: content.digest for path, content in workspace.contents().items()}
        self._cargo = cargo.Folder(workspace.tree, digests)
        self._kept_folders = tuple(f"{p}/" for p in (workspace.top, workspace.work, cargo.BUILD))
        self._services = ExitStack()
        self._kept: Record | None = None
        """The record of the last build, if this attempt reuses its build directory."""

    def run(self, before_saving: Callable[[], None]) -> None:
        workspace, record = self._workspace, self._usable_record()
        if record and self._keeps_last_wheel(record):
            last, state = self._last, self._state
            workspace.state = replace(last, files=state.files, variables=state.variables)
            workspace.save()
            return
        why_clean = self._why_clean(record)
        self._kept = None if why_clean else record
        try:
            with self._services:
                self._build(why_clean)
        except RestartError:
            self._state.restarted_run = self._limits.id
            raise
        finally:
            before_saving()
            workspace.save()

    def _keeps_last_wheel(self, record: Record) -> bool:
        # A binary is not a plain copy, because a backend may change its RPATH.
        plain = {p for p in self._change.edited if p in record.members and not is_elf(Path(p))}
        copies = {record.members[path]: Path(path) for path in plain}
        others = [path for path in self._change.edited if path not in plain]
        if not before.is_unaffected(record, replace(self._change, edited=others)):
            return False
        changed = "; ".join(describe(self._changes)) or "the state of git changed"
        if copies:
            patch_wheel(only_wheel(self._workspace.output), copies)
            send(Note(f"rebuilding: {changed}"))
            send(Note("keeping the build folder, and copying the edits into the last wheel"))
        else:
            send(Note(f"{changed}, which the last build did not read, so the last wheel is reused"))
        return True

    def _why_clean(self, record: Record | None) -> str | None:
        """Return why the build must start clean, or None.

        A first build needs no reason, and a restart has given its reason already.
        """
        if record:
            return next(before.reasons_to_clean(record, self._change, self._kept_folders), None)
        is_restart = self._last.restarted_run == self._limits.id
        if is_restart or not (self._last.files and self._settings.incremental):
            return None
        if not self._last.record:
            return "the last build failed, was stopped or was not observed"
        if path := self._cargo.changed_input():
            return f"a crate that the project depends on read {self._change.shown(path)}"
        return "a setting, a tool or a symbolic link has changed"

    def _usable_record(self) -> Record | None:
        is_comparable = self._settings.incremental and self._state.inputs == self._last.inputs
        return self._last.record if is_comparable and not self._cargo.changed_input() else None

    @cached_property
    def _observer(self) -> Observer:
        why = (
            "it failed under the observer"
            if MUST_NOT_OBSERVE.exists()
            else why_unavailable(SCRATCH)
        )
        MUST_NOT_OBSERVE.unlink(missing_ok=True)
        if why:
            warn(_UNOBSERVED.format(why))
        return Observer(SCRATCH, downloads.OFFERS, is_on=not why)

    def _build(self, why_clean: str | None) -> None:
        workspace, observer = self._workspace, self._observer
        if not observer.is_on:
            self._kept = None
        if self._kept:
            for action, files in before.finished_compiles(self._kept, self._change):
                up_to_date.remember(str(compilers.FOLDER), action.exact, files)
            workspace.remove_what_scripts_made(self._kept, self._changes)
        else:
            workspace.clean()
        remove(workspace.output)
        workspace.output.mkdir()
        gpus = gpu_archs() if self._settings.warn_of_ignored_gpus else ()
        calls = Calls(compilers.FOLDER / "calls", workspace.tree, gpus, warn)
        try:
            backend, config = self._prepare()
            self._announce(why_clean)
            self._cargo.open(inputs.for_cargo(self._state), keep=self._settings.incremental)
            try:
                with calls.watching():
                    wheel = backend.build_wheel(workspace.output, config)
            finally:
                calls.add_direct(self._seen.direct_calls)
                self._cargo.add_native_flags(calls.native_flags)
                if observer.is_on and not self._seen.blind_spots:
                    self._cargo.close(self._seen)
        except StepError as error:
            if why := self._doubt_about_failure():
                raise RestartError(why) from error
            raise
        record = self._record(wheel) if observer.is_on else None
        self._hand_over(wheel, backend.env, calls)
        list_sources_read(record, workspace)
        self._state.record = record
        if not self._kept:
            downloads.drop_unused(self._began)

    def _prepare(self) -> tuple[Backend, dict[str, Any]]:
        """Do all that comes before the backend's `build_wheel`."""
        settings, workspace, state = self._settings, self._workspace, self._state
        given = environment.base_environment(settings, self._run, workspace)
        script, log = settings.before_build, log_of(self._limits.id)
        env = environment.before_build(script, given, workspace.tree, self._observer, log)
        exports = {
            f"${name}": short_digest(value)
            for name, value in env.items()
            if value != given.get(name) and inputs.is_input(name)
        }
        environment.tell_backend(env, settings, workspace)
        plan, broker = compilers.size_build(env, settings, self._limits)
        compilers.install_launcher(env, cuda=bool(settings.cuda), nonce=self._run.nonce)
        if not self._run.nonce:
            env[slots.TIMES_VARIABLE] = str(compile_times.log_of("own"))
        self._services.enter_context(broker)
        config = environment.config_settings(settings, workspace.work, plan.processes)
        backend = Backend(settings, env, self._limits.id, workspace.tree, self._observer)
        state.requires = self._last.requires if self._kept else backend.requires(config)
        install_requirements(state.requires)
        state.prepared = {**installed_packages(), **exports}
        return backend, config

    def _announce(self, why_clean: str | None) -> None:
        reasons = [*describe(self._changes), *inputs.differences(self._last, self._state)]
        if self._last.files and reasons:
            send(Note("rebuilding: " + "; ".join(reasons)))
        if why_clean:
            send(Note(f"starting in a clean build folder: {why_clean}"))
        elif self._kept and self._state.prepared != self._last.prepared:
            raise RestartError('"before_build" exported or installed something different this time')
        elif self._kept:
            send(Note("keeping the build folder"))

    @cached_property
    def _seen(self) -> Observation:
        """What the observer saw. It is cached, so read it only after the last command ends."""
        known = self._kept.contents if self._kept else {}
        ignored = (
            *("/proc/", "/sys/", "/dev/", "/run/secrets/", trace.REQUEST),
            *(f"{path}/" for path in (self._workspace.output, downloads.FOLDER)),
            *compilers.OWN_FOLDERS,
        )
        places = Places(str(self._workspace.tree), self._kept_folders, ignored, known.__contains__)
        return observe(self._observer.logs, places, inputs.is_input)

    def _doubt_about_failure(self) -> str | None:
        if self._seen.blind_spots:
            MUST_NOT_OBSERVE.touch()
            return f"the build failed under the observer, and {self._seen.blind_spots[0]}"
        if self._kept and not after.is_true_failure(self._kept, self._seen, self._change):
            return "the build failed in the kept folder"
        return None

    def _record(self, wheel: Path) -> Record | None:
        """Make the record of this build. Raise RestartError if the wheel may be stale."""
        seen, declarative = self._seen, environment.is_declarative(self._settings)
        if seen.blind_spots:
            if self._kept:
                raise RestartError(seen.blind_spots[0])
            warn(f"the next build will start clean, because {seen.blind_spots[0]}")
            return None
        built = Built(wheel, self._workspace.contents(), backend_only_copies=declarative)
        record = make_record(seen, built, self._kept or Record())
        if last := self._kept:
            reasons = after.reasons_to_distrust(
                last, record, seen, self._change, compare_commands=not declarative
            )
            if why := next(reasons, None):
                raise RestartError(why)
        return record

    def _hand_over(self, wheel: Path, env: dict[str, str], calls: Calls) -> None:
        state, last, kept = self._state, self._last, bool(self._kept)
        state.link_folders = sorted({*calls.link_folders, *(last.link_folders if kept else ())})
        earlier = last.native_flags if kept else {}
        state.native_flags = self._cargo.native_flags() | calls.native_flags | earlier
        called = compilers.was_called() or calls.has_assembled
        state.called_compiler = called or (kept and last.called_compiler)

        def is_new(library: Path) -> bool:
            in_a_mount = library.resolve().parts[1] in (BUILD_ROOT.name, compilers.CACHE.parts[1])
            changed = max(library.stat().st_ctime, library.lstat().st_ctime)
            return in_a_mount or changed >= self._began

        folders = [*state.link_folders, *filter(None, env.get("LIBRARY_PATH", "").split(":"))]
        library_path = keep_libraries(wheel, env, folders, is_new)
        actions = self._seen.actions.values()
        programs = {action.program for action in actions}
        has_read = any(path.endswith(NATIVE_SUFFIXES) for a in actions for path in a.reads)
        may_be_made_up = self._workspace.checkout.lacks_tags and "git" in programs
        Handover(
            library_path,
            state.native_flags,
            state.called_compiler,
            self._native_source(),
            tried_to_compile=has_read or not programs.isdisjoint(_BUILD_TOOLS),
            lacked_tags=may_be_made_up and not (self._run.version or self._is_stated(wheel)),
        ).save(wheel.parent)

    def _is_stated(self, wheel: Path) -> bool:
        """Whether the wheel's version stands in a source that the backend has read."""
        version = re.escape(wheel.name.split("-")[1].partition("+")[0])
        stated = re.compile(rf"""(?mi)(^v?|["']v?|version\W+){version}(["'\s)]|$)""".encode())
        read = self._seen.actions[BACKEND].reads.keys() & self._workspace.contents().keys()
        paths = (Path(path) for path in read if Path(path).is_file())
        return any(p.stat().st_size < 2**20 and stated.search(p.read_bytes()) for p in paths)

    def _native_source(self) -> str:
        folder = os.path.normpath(f"/{self._settings.package_dir}/x")[1:-1]
        inside = (
            name.removeprefix(folder) for name in self._state.files if name.startswith(folder)
        )
        names = [name for name in inside if not _NOT_SHIPPED.search(name)]
        # A CUDA extension's package is often meant to be pure Python without CUDA.
        if self._settings.may_be_pure or any(name.endswith(".cu") for name in names):
            return ""
        return min((name for name in names if name.endswith(NATIVE_SUFFIXES)), default="")
