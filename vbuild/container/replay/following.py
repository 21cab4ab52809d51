"""Turn an observer's events into the footprints of the running commands."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vbuild.container.observe import trace
from vbuild.container.replay import events
from vbuild.container.replay.commands import Command, Running
from vbuild.container.replay.files import Files, folder_of, wait_until_after
from vbuild.container.replay.invocation import folder_of_process, words_of


class Listener:
    """What the compile step adds to a session. The defaults add nothing."""

    launcher = ""
    """A program that is a command of its own, whoever starts it."""
    offers = ""
    """The folder of the downloads that are put in place when a process looks for them."""

    def started(self, command: Command, program: str, call: Callable[[], list[str]]) -> None:
        """A process has executed a program. `call` returns its folder and its arguments."""

    def read(self, command: Command, path: str) -> None:
        """A process has opened a file that is not the image's."""

    def ended(self, command: Command) -> None:
        """A command has ended, and is about to be recorded."""

    def serve(self, command: Command, request: str) -> None:
        """A process has made a request, and waits."""

    def answer(self, command: Command, question: str) -> str | None:
        """Return the present answer to one of `Footprint.answers`."""


class Follower:
    def __init__(
        self, files: Files, running: Running, listener: Listener, blind_spots: list[str]
    ) -> None:
        self._files, self._running, self._listener = files, running, listener
        self._blind_spots = blind_spots

    def on_change(self, command: Command, role: str, path: str) -> None:
        # This tells the times that the command's writes give from those that it copies.
        wait_until_after(command.started)
        self._running.change(command, path, by_tool=role == events.BUILD_TOOL)

    def on_look(self, command: Command, kind: str, role: str, path: str, detail: str) -> None:
        # Most events are of this kind, so they take the shortest way.
        if self._files.is_of_image(path):
            for outer in command.chain:
                outer.seen.of_image.add(path)
            return
        seen = (events.COMPILERS_LOOKS if role == events.COMPILER else events.LOOKS)[kind]
        by_tool = role == events.BUILD_TOOL
        self._running.look(command.chain, path, events.parse_status(detail), seen, by_tool=by_tool)
        if kind == events.READ:
            self._listener.read(command, path)

    def on_other(self, command: Command, kind: str, first: str, second: str) -> None:
        running = self._running
        if first in command.invocation.unobserved and kind in (events.LISTED, events.OPENED_PIPE):
            return
        match kind:
            case events.LISTED:
                running.list_folder(command.chain, first)
            case events.WILL_MOVE_FOLDER:
                running.move_folder(command, first, second)
            case events.OFFERED:
                self._put_offer(command, first)
            case events.STARTED:
                pid = int(second)
                with suppress(OSError):
                    self._listener.started(
                        command, first, lambda: [folder_of_process(pid), *words_of(pid, "cmdline")]
                    )
            case events.REQUEST if first.startswith(trace.COMPILER):
                command.compiler_calls.append(first.removeprefix(trace.COMPILER))
            case events.REQUEST:
                self._listener.serve(command, first)
            case events.OPENED_PIPE:
                for outer in command.chain:
                    if not outer.seen.is_own(first):
                        outer.seen.block(f"shared {first} with another process")
            case events.USED_NETWORK:
                command.block_all("used the network")
            case events.KILLED:
                command.block_all("lost a process to a signal")
            case events.SIGNALLED_ANOTHER:
                command.block_all("sent a signal to another command")
            case events.BLIND:
                command.block_all(first)
                self._blind_spots.append(f"{Path(command.invocation.program).name} {first}")

    def _put_offer(self, command: Command, path: str) -> None:
        path, folder = os.path.normpath(path), folder_of(os.path.normpath(path))
        with suppress(OSError):
            if not os.path.lexists(folder):
                self.on_change(command, "", folder)
                os.mkdir(folder)
            self.on_change(command, "", path)
            os.rename(self._listener.offers + path, path)
            os.utime(path)
