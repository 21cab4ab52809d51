"""Background processes that outlive the command that started them."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .shell import RigError


class Daemon:
    """A process group, known by a record in `folder`."""

    def __init__(self, folder: Path, name: str) -> None:
        self._name = name
        self._record = folder / f"{name}.process"
        self.log = folder / f"{name}.log"

    def runs(self, command: Sequence[str]) -> bool:
        """Whether it is alive, and was started with this command."""
        return self._pid() is not None and self._recorded()["command"] == list(command)

    def start(
        self,
        command: Sequence[str],
        ready: Callable[[], bool],
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("w") as log:
            process = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        record = {"pid": process.pid, "birth": _birth(process.pid), "command": list(command)}
        self._record.write_text(json.dumps(record))
        answered = _wait(lambda: process.poll() is not None or ready(), seconds=90)
        if not answered or process.poll() is not None:
            self.kill()
            raise RigError(f"{self._name} did not start:\n{self.log.read_text()[-3000:]}")

    def stop(self) -> None:
        if not self._signal(signal.SIGTERM):
            self.kill()

    def kill(self) -> None:
        if not self._signal(signal.SIGKILL):
            raise RigError(f"{self._name} survived SIGKILL")

    def _signal(self, number: int) -> bool:
        pid = self._pid()
        if pid is None:
            return True
        with suppress(ProcessLookupError):
            os.killpg(pid, number)
        return _wait(lambda: not _group_is_alive(pid), seconds=20)

    def _recorded(self) -> dict:
        try:
            return json.loads(self._record.read_text())
        except (FileNotFoundError, ValueError):
            return {}

    def _pid(self) -> int | None:
        record = self._recorded()
        alive = record.get("birth") and _birth(record["pid"]) == record["birth"]
        return record["pid"] if alive else None


def _status(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat from the state on, or none if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []
    return [] if fields[:1] == ["Z"] else fields


def _birth(pid: int) -> str | None:
    """The boot and the start time, which tell a process from a later one with its id."""
    fields = _status(pid)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}:{fields[19]}" if fields else None


def _group_is_alive(group: int) -> bool:
    return any(_status(entry.name)[2:3] == [str(group)] for entry in Path("/proc").glob("[0-9]*"))


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
