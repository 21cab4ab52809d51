"""Run uv on this machine, with the indexes that a target's build would use."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Literal

from vbuild.common.protocol.arguments import TORCH_INDEX_URL
from vbuild.common.protocol.redact import Redactor
from vbuild.core.errors import BuildError
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target
from vbuild.core.render.arguments import index_arguments


def index_variables(run: Run, target: Target, *, for_torch: bool = False) -> dict[str, str]:
    """Return uv's variables for the indexes. These keep logins off the command line."""
    options, stated = run.options, index_arguments(target)
    first = " ".join(options.extra_index_url) or stated.get("VBUILD_EXTRA_INDEX_URL")
    given = {
        "UV_DEFAULT_INDEX": options.index_url or stated.get("VBUILD_INDEX_URL"),
        "UV_INDEX": (options.torch_index_url or stated[TORCH_INDEX_URL]) if for_torch else first,
        "SSL_CERT_FILE": options.ca_bundle and os.fspath(options.ca_bundle.absolute()),
    }
    return {name: target.expand(value) for name, value in given.items() if value}


def run_uv(
    arguments: Sequence[object],
    env: Mapping[str, str],
    failure: str,
    redact: Redactor,
    stream: Literal["stdout", "stderr"] = "stdout",
) -> str:
    # Prefer a uv on PATH, which is set up for this machine, to the one that vbuild installs.
    uv = [found] if (found := shutil.which("uv")) else [sys.executable, "-m", "uv"]
    done = subprocess.run(
        [*uv, *map(str, arguments)],
        env=env,
        cwd="/",
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise BuildError(
            "\n  ".join([f"{failure}:", *redact(done.stderr).strip().splitlines()[-12:]])
        )
    return str(getattr(done, stream))
