"""A build's inputs other than its sources, in a form that the next build can compare."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict

from vbuild.container.compile import slots, toolchain
from vbuild.container.compile.reuse.variables import Variable
from vbuild.container.compile.workspace import State, Workspace
from vbuild.container.observe import trace
from vbuild.protocol import budget
from vbuild.protocol.checkout import Checkout
from vbuild.protocol.files import short_digest
from vbuild.protocol.settings import CompileSettings

# These affect only a build's speed or where it downloads from, or are compared elsewhere.
_NO_INPUT = (
    *("VBUILD_VERSION", "VBUILD_COMMIT", "VBUILD_DIRTY", "VBUILD_NONCE"),
    *("job_memory_gb", "rendered_files", *budget.JOB_VARIABLES, slots.VARIABLE, "VBUILD_AUTO"),
    *(slots.TIMES_VARIABLE, slots.SOURCE_VARIABLE, slots.OBJECT_VARIABLE),
    *("SSH_AUTH_SOCK", "TRACEPARENT", "TRACESTATE", "HOSTNAME", trace.LOG_VARIABLE),
)
_PARTS_OF_NO_INPUT = ("OTEL_", "SETUPTOOLS_SCM_PRETEND_VERSION_FOR_", "CCACHE_REMOTE_STORAGE")


def is_input(name: str) -> bool:
    return not (
        name in _NO_INPUT
        or name.upper().endswith("_PROXY")
        or any(part in name for part in _PARTS_OF_NO_INPUT)
    )


def fixed_inputs(settings: CompileSettings, workspace: Workspace) -> dict[str, str]:
    """Return a digest of each input. The state is saved, and a variable may hold a credential."""
    given = {**os.environ, **asdict(settings)}
    return {
        **{name: short_digest(json.dumps(given[name])) for name in filter(is_input, given)},
        # A symbolic link with a new target can show a build tool a changed file with an old mtime.
        "links": short_digest(json.dumps(workspace.links())),
        "repositories": short_digest(repr([s.prefix for s in workspace.checkout.repositories])),
        **json.loads(toolchain.IDENTITY.read_text()),
        "layer": toolchain.LAYER_ID.read_text(),
    }


def variables(checkout: Checkout) -> dict[str, str]:
    version, states = os.environ.get("VBUILD_VERSION"), checkout.repositories
    given = checkout.is_version_given and version
    values = {
        Variable.VERSION: version,
        Variable.COMMIT: [os.environ.get("VBUILD_COMMIT"), os.environ.get("VBUILD_DIRTY")],
        Variable.HISTORY: [given, *((s.files, s.abbrev, s.origin, s.submodules) for s in states)],
        Variable.INDEX: [s.index for s in states],
        Variable.CHANGES: [(s.changed, s.has_untracked) for s in states],
    }
    return {variable.name: short_digest(json.dumps(value)) for variable, value in values.items()}


def for_cargo(state: State) -> str:
    """Return a digest of the inputs that affect dependency crates.

    It leaves out the timestamp and the repositories, which differ between CI machines and commits.
    """
    shared = {k: v for k, v in state.inputs.items() if k not in ("VBUILD_EPOCH", "repositories")}
    return short_digest(json.dumps([shared, state.prepared], sort_keys=True))


def differences(old: State, new: State) -> Iterator[str]:
    """Describe the changes that only the container can see. The host reports changed settings."""
    for tool in ("gcc", "nvcc"):
        if old.inputs.get(tool) != new.inputs.get(tool):
            yield f"{tool} changed"
    for name in sorted(old.prepared.keys() & new.prepared.keys() - {"torch"}):
        before, after = old.prepared[name], new.prepared[name]
        if before != after:
            yield f"{name} changed" if name[0] == "$" else f"{name} {before} \u2192 {after}"
