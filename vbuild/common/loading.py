"""Load an installed package's compiled modules, each in a process of its own.

`probe` is always the command that starts probe.py on the package's own Python.
"""

from __future__ import annotations

import json
import mmap
import os
import re
import signal
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple

from vbuild.common.protocol.excerpt import Excerpt
from vbuild.common.protocol.files import is_elf
from vbuild.common.protocol.settings import EVERY_COMPILED_MODULE

PROBE_FILE = Path(__file__).with_name("probe.py")
# What torch says of two libraries that define one operator, or that are built from one source. They
# are for different hardware, as `_C_AVX2` and `_C_AVX512` are, and a package loads only one.
_ALTERNATIVES = re.compile(
    r"with the same name and overload name multiple times"
    r"|TORCH_LIBRARY was registered at (\S+); latest registration was registered at \1\b"
)
SAME_OPERATORS = "Another library has defined the same operators already."
# The slots do not cover the checks, and a process with a large framework can take a gigabyte.
_MOST_AT_ONCE = 4
LOAD_HINT = 'Declare what it needs, or name the modules to load in "test.import".'


class Load(NamedTuple):
    """One thing to load: a module by its name, or a library by its path."""

    what: str
    is_module: bool
    attributes: tuple[str, ...] = ()
    own: tuple[str, ...] = ()
    others: tuple[tuple[str, bool], ...] = ()
    """probe.py describes these three."""

    @property
    def is_command(self) -> bool:
        return bool(self.attributes) and not self.own


def is_library(name: str) -> bool:
    return bool(re.search(r"\.so(\.[\d.]+)?$", name))


def binaries(site: Path, files: Iterable[str]) -> Iterator[str]:
    """The libraries and the programs among these files."""
    for name in files:
        if (is_library(name) or os.access(site / name, os.X_OK)) and is_elf(site / name):
            yield name


def _discover(site: Path, files: list[str]) -> Iterator[Load]:
    for name in binaries(site, (n for n in files if is_library(n) and not n.startswith(".."))):
        path = site / name
        module = [*Path(name).parent.parts, path.name.partition(".")[0]]
        built_for = re.search(r"\.cpython-(\d+t?)-", path.name)
        other_python = built_for and built_for[1] != re.sub(r"[^\dt]", "", site.parent.name[6:])
        if module[0].endswith(".libs") or other_python:
            continue
        module = module[:-1] if module[-1] == "__init__" else module
        entries = [f"{hook}_{module[-1]}\0".encode() for hook in ("PyInit", "PyModExport")]
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            importable = any(content.find(entry) >= 0 for entry in entries)
        yield Load(".".join(module), True) if importable else Load(str(path), False)


def loads_for(site: Path, files: list[str], imports: list[str]) -> list[Load]:
    """Return the modules and libraries to load. `imports` is the manifest's "test.import"."""
    every = (
        load
        for name in imports
        for load in (
            _discover(site, files) if name == EVERY_COMPILED_MODULE else [Load(name, True)]
        )
    )
    return list(dict.fromkeys(every))


def entry_points(site: Path, files: list[str]) -> dict[Load, str]:
    """Return a load for each module that has entry points, with words for its first one.

    A command must start with what the wheel requires. A plugin, and a command that needs an extra,
    may also import other packages.
    """
    tops = tuple(sorted({name.partition("/")[0].partition(".")[0] for name in files}))
    listings = (name for name in files if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", name))
    attributes: dict[Load, tuple[str, ...]] = {}
    names: dict[Load, str] = {}
    for listing in listings:
        for entry in PathDistribution((site / listing).parent).entry_points:
            if found := re.fullmatch(r"([\w.]+)\s*(?::\s*([\w.]+))?\s*(\[.*\])?\s*", entry.value):
                is_command = entry.group in ("console_scripts", "gui_scripts") and not found[3]
                load = Load(found[1], True, own=() if is_command else tops)
                attributes[load] = (*attributes.get(load, ()), *filter(None, [found[2]]))
                kind = "the command" if is_command else f"the {entry.group} entry point"
                names.setdefault(load, f"{kind} {entry.name}")
    return {load._replace(attributes=own): names[load] for load, own in attributes.items()}


def load_in_forks(
    probe: Sequence[str],
    loads: Sequence[Load],
    folder: Path,
    env: Mapping[str, str],
    minutes: float | None,
    **options: object,
) -> dict[Load, bytes]:
    """Load several at a time, with one import of torch for all. Return the report of each success.

    Nothing is shown of a failure, which may be due to the fork or to a neighbour.
    """
    folder.mkdir()
    batch = [{**load._asdict(), "report": f"{folder}/{n}"} for n, load in enumerate(loads)]
    at_once = min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)
    command = [*probe, json.dumps({**options, "batch": batch, "at_once": at_once})]
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        command, env=env, cwd="/", stdout=nowhere, stderr=nowhere, start_new_session=True
    ) as child:
        try:
            with suppress(subprocess.TimeoutExpired):
                child.wait(minutes and minutes * 60)
        finally:
            # Ctrl-C does not reach its session either.
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
    reports = {load: folder / f"{n}.passed" for n, load in enumerate(loads)}
    return {load: path.read_bytes() for load, path in reports.items() if path.exists()}


def try_load(
    probe: Sequence[str],
    load: Load,
    env: Mapping[str, str],
    *,
    user: int | None = None,
    minutes: float | None = None,
    **options: object,
) -> list[str]:
    """Load one item. Return the cause of its failure, or an empty list if it loads.

    probe.py describes the options.
    """
    command = [*probe, json.dumps({**load._asdict(), **options})]
    return try_command(command, env, user=user, minutes=minutes)


def try_command(
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    user: int | None = None,
    minutes: float | None = None,
    folder: str = "/",
) -> list[str]:
    """Run a command. Return the cause of its failure, or an empty list if it succeeds."""
    # subprocess has no `user` argument in Python 3.8.
    as_user = None if user is None else partial(os.setuid, user)
    try:
        done = subprocess.run(
            command,
            env=env,
            cwd=folder,
            preexec_fn=as_user,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=minutes and minutes * 60,
        )
    except subprocess.TimeoutExpired:
        return [f'It was still loading after the {minutes:g} minutes of "test.timeout_minutes".']
    print(done.stdout + done.stderr, end="", flush=True)
    if not done.returncode:
        return []
    # torch's C++ backtrace would push its message out of the excerpt.
    lines = Excerpt(re.sub(r"(?m)^frame #\d+: .*\n", "", done.stderr)).lines
    lines += [SAME_OPERATORS] if _ALTERNATIVES.search(done.stderr) else []
    if done.returncode < 0:
        return [*lines, f"It was ended by {signal.Signals(-done.returncode).name}."]
    return lines or [f"exit status {done.returncode}"]
