"""Open the compile step's session, and take from it what the step needs to know."""

import json
import os
import re
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from vbuild.common.protocol.redact import NOT_SECRET, SECRETS
from vbuild.container.compile import compilers, downloads, git_clones
from vbuild.container.compile.toolchain import LAYER_ID
from vbuild.container.compile.workspace import KEPT, Workspace
from vbuild.container.file_status import status_of
from vbuild.container.paths import BUILD_ROOT, HOME, RECORDS, SCRATCH
from vbuild.container.replay.commands import Command
from vbuild.container.replay.files import Files, Places
from vbuild.container.replay.following import Listener
from vbuild.container.replay.session import SPAWNING, Session
from vbuild.container.replay.store import Store
from vbuild.container.secrets import redactor

# The names of the outermost commands, as messages show them.
BEFORE_BUILD, BACKEND = '"before_build"', "the backend"
REQUIRES, INSTALL = "the backend's list of requirements", "the install of those requirements"
# The kinds of note: a source that the backend's own process read, one that another command only
# copied, and one that it made other use of; a program that ran; and a call of a compiler that the
# launcher may not have seen.
READ_BY_BACKEND, COPIED, USED, PROGRAM, CALL = "own ", "copied ", "used ", "program ", "call "

_SESSIONS = SCRATCH / "sessions"
_TOOLCHAIN = re.compile(
    r"(.*-)?(g?cc|[gc]\+\+|clang(\+\+)?|gfortran|flang|ic[cx]|icpx|nvcc(\.real)?|rustc|go|zig"
    r"|as|ld(\.\w+)?|collect2|ptxas)(-\d+)?"
)
_RESOLVE_SECONDS = 120


def _places() -> Places:
    mounts = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
    caches = [path for path in mounts if path not in ("/", str(BUILD_ROOT), "/tmp")]
    # A secret that is not given this time may be there the next.
    caches += ["/run"]
    caches += [str(BUILD_ROOT / name) for name in KEPT]
    own = (_SESSIONS, RECORDS, downloads.FOLDER, BUILD_ROOT / "uv", *compilers.OWN_FOLDERS)
    return Places(
        varying=tuple(f"{path}/" for path in (BUILD_ROOT, "/tmp", compilers.SHIMS, *caches)),
        ignored=tuple(f"{path}/" for path in ("/proc", "/sys", "/dev", *own)),
        undated=tuple(caches),
        secret=tuple(str(path) for path in SECRETS.glob("*") if path.name not in NOT_SECRET),
    )


def why_unavailable() -> str | None:
    """Return why the observer does not work here, as under QEMU or gVisor, or None if it does."""
    with Session(_SESSIONS / "trial", HOME, Files(_places(), 0)) as session:
        script = ["sh", "-c", 'cat "$0"; exit', str(LAYER_ID)]
        command, env = session.wrap("trial", script, {"PATH": os.environ["PATH"]})
        try:
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired):
            return "the observer could not be built or run on this image"
    if done.returncode:
        return done.stderr.strip().removeprefix("vbuild's observer: ") or "the observer failed"
    trial = session.outermost.get("trial")
    is_seen = trial and str(LAYER_ID) in trial.seen.of_image
    return None if is_seen else "the observer sees no system calls here"


def open_session(workspace: Workspace, *, replays: bool) -> Session:
    files = Files(_places(), workspace.began, redactor())
    for source in workspace.state.files.values():
        if source.status:
            files.digests[source.status] = source.digest
    store = Store(RECORDS, files, workspace.spares) if replays else None
    listener = _Listener(workspace.tree, files)
    return Session(_SESSIONS / "build", HOME, files, store, LAYER_ID.read_text(), listener)


def notes(session: Session | None, kind: str, *names: str) -> Iterator[str]:
    """Yield the notes of one kind from the named outermost commands, or from all of them."""
    for name, command in session.outermost.items() if session else ():
        if name in names or not names:
            yield from (note[len(kind) :] for note in command.seen.notes if note.startswith(kind))


def files_read(session: Session | None) -> set[str]:
    return {path for kind in (READ_BY_BACKEND, COPIED, USED) for path in notes(session, kind)}


class _Listener(Listener):
    def __init__(self, tree: Path, files: Files) -> None:
        self._files = files
        self._reads: dict[Command, set[str]] = {}
        self.launcher = str(compilers.LAUNCHER)
        self.offers = str(downloads.OFFERS) if downloads.OFFERS.exists() else ""
        self._inside, self._resolving = f"{tree}/", threading.Lock()
        self._answers: dict[str, str | None] = {}

    def started(self, command: Command, program: str, call: Callable[[], list[str]]) -> None:
        command.note(PROGRAM + program)
        if _TOOLCHAIN.fullmatch(program):
            command.note(CALL + "\0".join(call()))

    def read(self, command: Command, path: str) -> None:
        # `git status` reads each changed file, whether or not the build has a use for it.
        if path.startswith(self._inside) and not command.invocation.program.endswith("/git"):
            if command.outer:
                self._reads.setdefault(command, set()).add(path)
            else:
                command.note(READ_BY_BACKEND + path)

    def ended(self, command: Command) -> None:
        paths = self._reads.pop(command, set())
        copied = self._copied(command, paths) if paths and not command.compiler_calls else ()
        command.note(*((COPIED if path in copied else USED) + path for path in paths))

    def _copied(self, command: Command, paths: set[str]) -> set[str]:
        """Return the files of which a command has written a copy. One that packs has copied all."""
        written = list(command.seen.before)
        if any(path.endswith(".whl") for path in written):
            return paths
        read = {path: status for path in paths if (status := status_of(path))}
        sizes = {status.size for status in read.values()}
        made = ((path, status_of(path)) for path in written if path not in paths)
        digest = self._files.digest
        copies = {
            digest(path, own) for path, own in made if own and own.is_file and own.size in sizes
        }
        return {path for path, status in read.items() if copies and digest(path, status) in copies}

    def serve(self, command: Command, request: str) -> None:
        """Tell git_clones.py what the caller of `git clone` is going to check out."""
        if not request.startswith(git_clones.REQUEST):
            return
        reply, url, folder = [*request.removeprefix(git_clones.REQUEST).split("\n"), "", ""][:3]
        seen = command.chain[-1].seen
        paths = {*list(seen.before), *(path for _, path in list(seen.facts))}
        scripts = (Path(path) for path in paths if path.endswith(git_clones.SCRIPTS))
        revisions = {
            git_clones.wanted_revision(path.name, path.read_text(errors="replace"), url, folder)
            for path in filter(Path.is_file, scripts)
        } - {None}
        if len(revisions) != 1:
            return
        wanted = revisions.pop()
        if wanted and not re.fullmatch(git_clones.COMMIT, wanted):
            question = json.dumps([url, wanted.removeprefix("origin/")])
            wanted = self.answer(command, question)
            for outer in command.chain if wanted else ():
                outer.seen.answers[question] = wanted or ""
        if wanted:
            Path(reply).write_text(wanted)

    def answer(self, command: Command, question: str) -> str | None:
        """Resolve a tag or a branch, once in a build. Return the id and the reference's name."""
        with self._resolving:
            if question not in self._answers:
                self._answers[question] = self._resolve(command, *json.loads(question))
            return self._answers[question]

    def _resolve(self, command: Command, url: str, name: str) -> str | None:
        references = [f"refs/tags/{name}", f"refs/heads/{name}"]
        env = {**command.invocation.env, "GIT_TERMINAL_PROMPT": "0"}
        with suppress(OSError, subprocess.TimeoutExpired):
            with SPAWNING:
                git = subprocess.Popen(
                    ["git", "ls-remote", "--", url, *references],
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
            said = git.communicate(timeout=_RESOLVE_SECONDS)[0].decode(errors="replace")
            found = [line for line in said.splitlines() if line.split()[-1] in references]
            return found[0] if len(found) == 1 and not git.returncode else None
        return None
