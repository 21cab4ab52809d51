"""Call the project's PEP 517 backend, and make sense of its output when it fails."""

import os
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from packaging.utils import canonicalize_name
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from vbuild.common.protocol.arguments import RunLimits
from vbuild.common.protocol.excerpt import Excerpt
from vbuild.common.protocol.files import remove
from vbuild.common.protocol.settings import CompileSettings
from vbuild.container.compile import forced_gpus, observing, slots
from vbuild.container.paths import BUILD_ROOT, PYTHON, SCRATCH, installed_packages
from vbuild.container.relay import relay, with_time
from vbuild.container.replay.session import Session
from vbuild.container.reporting import StepError
from vbuild.container.secrets import redactor

LOGS = BUILD_ROOT / "logs"
OUT_OF_MEMORY = (
    "a program of the build was killed, most likely for lack of memory\n"
    'Raise "job_memory_gb" in the manifest, or lower --jobs, so that fewer run at once.'
)
_MORE_MEMORY = (
    "Give the builder more memory, or split the file or optimise it less. Neither "
    '"job_memory_gb" nor --jobs can help.'
)


class OutOfMemoryError(StepError):
    pass


class Backend:
    def __init__(
        self,
        settings: CompileSettings,
        config: dict[str, Any],
        env: dict[str, str],
        limits: RunLimits,
        tree: Path,
        session: Session | None,
    ) -> None:
        self.config, self._env, self._name = config, env, settings.backend
        self.asked_for: list[str] = []
        """What `install_requirements` has found that the backend needs."""
        self._other_packages = settings.other_packages
        self._log, self._tree = log_of(limits.id), f"{tree}/"
        self._is_locked, self._refresh = settings.is_locked, limits.refresh
        self._session, self._phase = session, observing.REQUIRES
        self._hooks = BuildBackendHookCaller(
            str(tree / settings.package_dir),
            settings.backend,
            settings.backend_path or None,
            runner=self._run_hook,
            python_executable=str(PYTHON),
        )

    def build_wheel(self, folder: Path) -> Path:
        self._phase = observing.BACKEND
        return folder / str(self._call(self._hooks.build_wheel, str(folder)))

    def build_sdist(self, folder: Path) -> None:
        self._call(self._hooks.build_sdist, str(folder))

    def _from_index(self, requirements: Sequence[str]) -> list[str]:
        """Drop the repository's other packages from the list. They must be installed already."""
        lines = []
        for line in requirements:
            name = canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])
            if name not in self._other_packages:
                lines.append(line)
            elif name not in map(canonicalize_name, installed_packages()):
                raise StepError(
                    f"the backend asks for {name}, which is one of this project's packages\n"
                    'Add it to "build_requires", so that it is built first.'
                )
        return lines

    def _call(self, hook: Callable[..., Any], *arguments: str) -> Any:
        try:
            return hook(*arguments, self.config)
        except BackendUnavailable as error:
            print(error.traceback)
            raise StepError(
                f"the build backend {self._name} cannot be imported\n"
                "Check [build-system] in pyproject.toml."
            ) from error

    def _run_hook(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        # The last argument is a temporary folder, whose name must be the same in each build.
        fixed = Path(cmd[-1]).rename(SCRATCH / "hook")
        try:
            self.run([*cmd[:-1], str(fixed)], cwd, {**(extra_environ or {}), "VBUILD_BACKEND": "1"})
        finally:
            fixed.rename(cmd[-1])

    def run(
        self, cmd: Sequence[str], cwd: str | None = None, more: Mapping[str, str] | None = None
    ) -> None:
        """Run a command as the backend is run: observed, logged, and explained if it fails."""
        env = {**self._env, **(more or {})}
        if self._session:
            is_last = self._phase == observing.BACKEND
            cmd, env = self._session.wrap(self._phase, cmd, env, is_last=is_last)
        excerpt, was_killed, forced, too_large = Excerpt(), False, "", ""
        child = subprocess.Popen(
            cmd, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        assert child.stdout
        with child, self._log.open("ab") as log:
            # The project's scripts can read the secrets, and may print them.
            for line in redactor().lines(child.stdout):
                log.write(with_time(line))
                relay(line)
                text = line.decode(errors="replace").replace(self._tree, "").rstrip()
                if text.startswith(forced_gpus.FAILED):
                    forced = forced or text
                else:
                    excerpt.read(text)
                too_large = too_large or text.partition(slots.TOO_LARGE)[2]
                was_killed = was_killed or slots.says_killed(text)
        if child.returncode and too_large:
            raise OutOfMemoryError(f"{too_large}\n{_MORE_MEMORY}")
        if child.returncode == -9 or (child.returncode and was_killed):
            raise OutOfMemoryError(OUT_OF_MEMORY)
        if child.returncode:
            why = excerpt.first_errors or excerpt.last_lines
            raise StepError(
                "\n".join(["the project's build failed:", *why, *filter(None, [forced])])
            )

    def requirements(self, kind: Literal["wheel", "sdist"]) -> list[str]:
        """Ask the backend what it needs beyond the `requires` of pyproject.toml."""
        return self._from_index(self._call(getattr(self._hooks, f"get_requires_for_build_{kind}")))

    def install_requirements(self, kind: Literal["wheel", "sdist"]) -> None:
        """Install the backend's requirements in the same way as the Dockerfile installs others."""
        requirements = self.asked_for = self.requirements(kind)
        if self._is_locked and kind == "wheel":
            there = set(map(canonicalize_name, installed_packages()))
            _check_installed([*requirements, *there.intersection(self._other_packages)])
            return
        if not requirements:
            return
        listed = SCRATCH / "requirements.txt"
        listed.write_text("".join(f"{line}\n" for line in requirements))
        # Use this target's own uv cache: a shared one would stay locked for the whole compile.
        env = {**os.environ, "UV_CACHE_DIR": str(BUILD_ROOT / "uv")}
        command = ["sh", "-c", '. /opt/vbuild/env.sh && install_requirements "$@"', "sh"]
        command += [*(["--refresh"] if self._refresh else []), str(listed)]
        if self._session:
            # Later commands depend on what this changes in the image.
            command, env = self._session.wrap(observing.INSTALL, command, env, is_recorded=False)
        done = subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True)
        print(done.stderr, end="", flush=True)
        if done.returncode:
            why = Excerpt(done.stderr).lines
            raise StepError(
                "\n".join(["could not install the backend's extra requirements:", *why])
            )


def _check_installed(requirements: list[str]) -> None:
    # Few builds need this, and its imports are slow.
    from vbuild.container.distributions import unmet

    # The variant's torch wins over any pin.
    if lacking := [str(one) for one in unmet(requirements) if one.name.lower() != "torch"]:
        raise StepError(
            f"the build needs {', '.join(lacking)}, which versions.lock lacks\n"
            "Run `vbuild pin`. If that cannot ask this target's backend, add it to "
            '"build_requires" first.'
        )


def log_of(run_id: str) -> Path:
    """Return the path of a run's full log, and remove old runs' folders.

    BuildKit clips long output, and a failed step has no layer. So vbuild fetches this folder.
    """
    (LOGS / run_id).mkdir(parents=True, exist_ok=True)
    for old in sorted(LOGS.iterdir(), key=lambda path: path.stat().st_mtime)[:-3]:
        if old.name != run_id:
            remove(old)
    return LOGS / run_id / "log"
