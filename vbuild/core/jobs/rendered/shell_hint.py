"""The `vbuild shell` command to suggest after a failed compile."""

import os
import shlex
from pathlib import Path

from vbuild.core.jobs.job import Job
from vbuild.core.manifest import manifest_here
from vbuild.core.text import shown


def shell_command(job: Job) -> str:
    """Return the command that opens a shell in this job's build environment.

    A flag that may hold credentials is named without its value.
    """
    manifest, options = job.run.manifest, job.run.options
    words = ["vbuild", "shell", job.target.name, *(f"--builder={name}" for name in options.builder)]
    words += [f"--profile={manifest.profile}"] if manifest.profile else []
    if manifest.path != manifest_here(Path.cwd()):
        words.append(f"--manifest={shown(manifest.path)}")
    plain = {
        "mirror": options.mirror,
        "network": options.network,
        "ca-bundle": str(options.ca_bundle or ""),
        "cache-scope": options.cache_scope,
    }
    urls = {
        "index-url": options.index_url,
        "extra-index-url": " ".join(options.extra_index_url),
        "torch-index-url": options.torch_index_url,
    }

    def is_flag(name: str, value: str | None) -> bool:
        return bool(value) and value != os.environ.get(f"VBUILD_{name.upper().replace('-', '_')}")

    words += [f"--{name}={value}" for name, value in plain.items() if is_flag(name, value)]
    given = {"--secret": options.secret, "--ssh": options.ssh, "--build-arg": options.build_arg}
    given |= {f"--{name}": [name] for name, value in urls.items() if is_flag(name, value)}
    same = " and ".join(flag for flag, values in given.items() if values)
    return shlex.join(words) + (f", with the same {same}" if same else "")
