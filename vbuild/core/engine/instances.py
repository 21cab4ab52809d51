"""buildx's own records of its builders, and private copies of them.

buildx gives a build to the first node that can run its platform, even by emulation, and waits for
the nodes that are dead. It has no public way to choose a node: `build`, `du` and `prune` take only
a builder's name, and `buildx create --platform` would change the user's builder. So vbuild points
buildx at a copy of the builder's record that has only the node that it wants. The record's format
is private, so one that cannot be read leaves the choice to buildx.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from vbuild.core.host import state
from vbuild.core.text import write_atomically


def docker_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def buildx_folder() -> Path:
    return Path(os.environ.get("BUILDX_CONFIG") or docker_folder() / "buildx")


def only_node(docker: Sequence[str], builder: str, node: str) -> list[str] | None:
    """Return a docker command that sees the builder with only this node.

    Return None if the record has no such node, as for a pod of a kubernetes builder.
    """
    try:
        record = json.loads((buildx_folder() / "instances" / builder).read_bytes())
        (own,) = (entry for entry in record["Nodes"] if entry["Name"] == node)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    folder = state.folder("nodes", state.key(buildx_folder(), builder, node), "instances")
    write_atomically(folder / builder, json.dumps({**record, "Nodes": [own]}).encode())
    return ["env", f"BUILDX_CONFIG={folder.parent}", *docker]
