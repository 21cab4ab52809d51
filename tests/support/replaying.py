"""Run small builds under the real observer, without Docker."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from vbuild.common.protocol.files import short_digest
from vbuild.common.protocol.redact import Redactor
from vbuild.container.replay.files import Files, Places, file_clock
from vbuild.container.replay.following import Listener
from vbuild.container.replay.session import Session
from vbuild.container.replay.spares import Spares
from vbuild.container.replay.store import Store

FIXED_TIME = 1577836800
ENV = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "LC_ALL": "C"}


@dataclass
class Result:
    code: int
    out: str
    err: str
    files: dict
    ran: list
    """The last argument of each command that ran, in order."""
    session: Session | None = None

    @property
    def effects(self):
        return self.code, self.out, self.err, self.files

    def text(self, name):
        return self.files[name][1].decode()


class _Spy(Listener):
    def __init__(self):
        self.commands = {}

    def started(self, command, program, call):
        self.commands[command] = command.invocation.arguments[-1]


class Bench:
    """A folder that each build starts afresh from `sources`.

    A source is its text, or `("link", target)`. One that starts with #! is executable.
    """

    def __init__(self, root, programs):
        self.root, self._programs = root, programs
        self.tree, self.store = root / "tree", root / "store"
        self.sources, self.times, self.secrets = {}, {}, []
        self.image = root / "image"
        """A folder that counts as part of the image, and is empty at the start of each build."""
        self.offers = ""

    def _reset(self):
        for folder in (self.tree, self.image):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        for name, source in self.sources.items():
            (path := self.tree / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, tuple):
                path.symlink_to(source[1])
            else:
                path.write_text(source)
                path.chmod(0o755 if source.startswith("#!") else 0o644)
            moment = FIXED_TIME + self.times.get(name, 0)
            os.utime(path, (moment, moment), follow_symlinks=False)

    def cold(self, script, env=None):
        """Run the script with no observer at all."""
        self._reset()
        return self._run(["bash", "-c", script], {**ENV, **(env or {})}, [], None)

    def build(self, script, env=None, *, is_complete=True):
        spares = Spares(self.root / "spares")
        spares.set_aside(map(str, list(self.tree.rglob("*"))))
        self._reset()
        # A socket's path must be short, and this one must be the same in each build.
        own = f"{tempfile.gettempdir()}/vbuild-{short_digest(str(self.root))}"
        places = Places(
            (f"{self.tree}/",),
            ("/proc/", "/sys/", "/dev/", f"{own}/"),
            secret=(f"{self.tree}/secrets/",),
        )
        files, spy = Files(places, file_clock(), Redactor(self.secrets)), _Spy()
        spy.offers = self.offers
        store = Store(self.store, files, spares)
        try:
            with Session(Path(own), self._programs, files, store, "image", spy) as session:
                command = ["bash", "-c", f"{script}\nexit"]
                wrapped = session.wrap("script", command, {**ENV, **(env or {})})
                result = self._run(*wrapped, spy.commands, session)
            store.trim(is_complete=is_complete and not result.code)
        finally:
            shutil.rmtree(own)
        return result

    def _run(self, command, env, ran, session):
        done = subprocess.run(
            command,
            cwd=self.tree,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        ran = list(ran.values())[1:] if ran else []
        return Result(done.returncode, done.stdout, done.stderr, self._files(), ran, session)

    def _files(self):
        """Each path's mode and content, its number of links, and its time unless that is recent."""
        found = {}
        for path in sorted(self.tree.rglob("*")):
            status, content = path.lstat(), b""
            if path.is_symlink():
                content = os.fsencode(path.readlink())
            elif path.is_file() and not path.name.startswith(".ninja"):
                content = path.read_bytes()
            moment = status.st_mtime if status.st_mtime < time.time() - 3600 else None
            links = status.st_nlink if stat.S_ISREG(status.st_mode) else 0
            found[str(path.relative_to(self.tree))] = status.st_mode, content, links, moment
        return found
