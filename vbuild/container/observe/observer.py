"""Build observer.c, and run commands under it."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vbuild.container.observe import trace
from vbuild.container.observe.actions import Phase
from vbuild.container.paths import HOME

PROGRAM, SHORTCUT = HOME / "observer", Path(trace.SHORTCUT)
# No file descriptor has this number.
_UNOBSERVED = -0x76627D


def build_observer(compiler: str, folder: Path) -> None:
    """Compile the observer. If that fails, the log shows why, and builds run unobserved."""
    here = Path(__file__).parent
    command = [compiler, "-xc", "-std=gnu99", "-O1", f"-DUNOBSERVED={_UNOBSERVED}", "-o"]
    subprocess.run([*command, folder / PROGRAM.name, here / "observer.c"])
    subprocess.run([*command, folder / SHORTCUT.name, "-shared", "-fPIC", here / "shortcut.c"])


def why_unavailable(folder: Path) -> str | None:
    """Return why the observer does not work here, as under QEMU or gVisor, or None if it does."""
    log, wanted = folder / "trial.log", str(PROGRAM)
    try:
        command = [wanted, str(log), str(folder), "sh", "-c", '(: <"$0"); exit', wanted]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return "the observer could not be built or run on this image"
    if done.returncode:
        return done.stderr.strip().removeprefix("vbuild's observer: ") or "the observer failed"
    seen = any(kind == trace.READ and path == wanted for kind, _, path, _ in trace.events(log))
    return None if seen else "the observer sees no system calls here"


@dataclass
class Observer:
    folder: Path
    offers: Path
    """The folder of files that the observer restores on demand. See downloads.py."""
    is_on: bool
    logs: list[tuple[Phase, Path]] = field(default_factory=list)

    def wrap(
        self, phase: Phase, command: Sequence[str], env: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment that run `command` under the observer."""
        env = {name: value for name, value in env.items() if name != trace.LOG_VARIABLE}
        if not self.is_on:
            return list(command), env
        log = self.folder / f"trace-{len(self.logs)}.log"
        self.logs.append((phase, log))
        observed = [str(PROGRAM), str(log), str(self.offers), *command]
        if SHORTCUT.exists():
            trace.without_shortcut(env)
            env["LD_PRELOAD"] = ":".join(filter(None, [env.get("LD_PRELOAD"), trace.SHORTCUT]))
        return observed, {**env, trace.LOG_VARIABLE: str(log)}
