"""Say in a line or two what a build ran, and why."""

from collections.abc import Collection

from vbuild.common.protocol.events import Note
from vbuild.common.wheelcheck.findings import some
from vbuild.container.compile import environment, observing
from vbuild.container.compile.command_line import is_probe
from vbuild.container.compile.fresh_build import FreshBuild
from vbuild.container.observe import trace
from vbuild.container.paths import CHECKOUT, GIT_FOLDERS
from vbuild.container.replay.commands import Command
from vbuild.container.replay.recording import LEFT_NO_FILE
from vbuild.container.replay.session import Session
from vbuild.container.reporting import send

_MOST_LISTED, _SHOWN_AT_EACH_END = 50, 90


def announce(build: FreshBuild) -> None:
    if changes := _changes(build):
        send(Note(f"rebuilding: {changes}"))


def conclude(build: FreshBuild, session: Session) -> None:
    tally, inside = session.tally, f"{build.workspace.tree}/"
    changes = build.changes
    _list_in_log(tally.ran, inside, {*changes.edited, *changes.added, *changes.removed})
    # A new machine has no earlier sources to compare with, but its records name what differs.
    differing = {path.removeprefix(inside) for c in tally.ran for path in c.differences[:1]}
    why = _changes(build) or _some(differing & build.workspace.state.files.keys(), "changed")
    calls = [call for command in tally.ran for call in command.compiler_calls]
    kinds = [_count(calls.count(k), k) for k in (trace.COMPILE, trace.LINK) if k in calls]
    ran = " and ".join(kinds) or ("no compile or link" if tally.ran else "nothing")
    replayed = f"{_count(tally.replayed, 'command')} {'was' if tally.replayed == 1 else 'were'}"
    send(Note(f"{why}{': ' if why else ''}{ran} ran, {replayed} replayed"))

    obstacles = [
        f"{name} {command.seen.obstacle.replace(inside, '')}"
        for name in (observing.BEFORE_BUILD, observing.BACKEND)
        if (command := session.outermost.get(name)) and command.seen.obstacle not in ("", "failed")
    ]
    named = environment.named_variables(build.settings, build.workspace)
    exported = [name for name in named if name in build.env]
    if exported and not tally.replayed:
        name = exported[0]
        send(Note(f"{named[name]} names {name}, so every command runs again when that changes"))
    elif obstacles:
        send(Note(f"{obstacles[0]}, so it will run in the next build too"))


def _list_in_log(ran: list[Command], inside: str, changed: set[str]) -> None:
    """Leave out what no record could stand for, such as a probe with a random name."""
    keyed = (c for c in ran if c.invocation.key and c.seen.obstacle != LEFT_NO_FILE)
    listed = [c for c in keyed if not is_probe(c.invocation.folder, c.invocation.arguments)]
    for command in listed[:_MOST_LISTED]:
        words = " ".join(" ".join(command.invocation.arguments).split())
        if len(words) > 2 * _SHOWN_AT_EACH_END:
            words = f"{words[:_SHOWN_AT_EACH_END]} ... {words[-_SHOWN_AT_EACH_END:]}"
        why = "no record has its arguments and variables"
        if paths := [path.removeprefix(inside) for path in command.differences]:
            path = next((path for path in paths if path in changed), paths[0])
            is_of_git = path.startswith((f"{GIT_FOLDERS}/", f"{CHECKOUT}/"))
            why = f"{'the state of git' if is_of_git else path} is not as on record"
        obstacle = command.seen.obstacle and f", and it {command.seen.obstacle}"
        print(f"ran, because {why}{obstacle}: {words}".replace(inside, ""))


def _changes(build: FreshBuild) -> str:
    changes = build.changes
    kinds = {"changed": changes.edited, "added": changes.added, "removed": changes.removed}
    parts = (_some(names, verb) for verb, names in kinds.items() if names)
    return "; ".join(parts) if build.workspace.has_built_before else ""


def _some(names: Collection[str], verb: str) -> str:
    return f"{some(sorted(names))} {verb}" if names else ""


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
