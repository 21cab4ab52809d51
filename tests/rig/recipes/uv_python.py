"""Interpreters for `uv python install`, with the index that lists them."""

import json
from pathlib import Path

from ..parts import Part, scratch
from ..shell import run, sha256, write
from .python import INTERPRETERS

# uv rewrites an interpreter's build variables, and refuses a file that starts otherwise.
_HEADER = "# system configuration generated and used by the sysconfig module\n"
_VERSIONS = ("3.9", "3.11", "3.12")


def server(url: str) -> Part:
    """The files to serve at `url`. The index is `downloads.json`."""
    return Part("uv-python", _server, url, *(INTERPRETERS[v] for v in _VERSIONS))


def _server(folder: Path, url: str, *layers: Path) -> None:
    index = {}
    for layer in layers:
        work = scratch()
        run("tar", "-xf", layer / "layer.tar", "-C", work)
        (prefix,) = work.glob("opt/_internal/*")
        prefix = prefix.rename(work / "python")
        (data,) = {path.resolve() for path in prefix.glob("lib/python3.*/_sysconfigdata_*.py")}
        write(data, _HEADER + data.read_text().partition("\n")[2])
        version = run(prefix / "bin/python", "--version").split()[1]
        key = f"cpython-{version}-linux-x86_64-gnu"
        archive = folder / f"{key}.tar.gz"
        run("tar", "--use-compress-program=gzip -1", "-cf", archive, "-C", work, "python")
        major, minor, patch = map(int, version.split("."))
        index[key] = {
            "name": "cpython",
            "arch": {"family": "x86_64", "variant": None},
            "os": "linux",
            "libc": "gnu",
            "major": major,
            "minor": minor,
            "patch": patch,
            "prerelease": "",
            "variant": None,
            "url": f"{url}/{archive.name}",
            "sha256": sha256(archive),
        }
    write(folder / "downloads.json", json.dumps(index, indent=2))
