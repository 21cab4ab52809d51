"""Make sure that the builder's torch is the environment's, file for file.

A version does not say enough: a vendor's build, or conda's, has the same one as PyTorch's.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vbuild.commands.install.environment import Torch
from vbuild.common.protocol.files import file_digest, walk
from vbuild.common.sources.web import PYPI
from vbuild.core.engine.solve import to_folder
from vbuild.core.errors import InputError
from vbuild.core.host import state
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.options import Options
from vbuild.core.jobs.remote_cache import layers
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.run_build import run_one
from vbuild.core.manifest import catalog
from vbuild.core.manifest.models import Settings
from vbuild.core.plan import Target
from vbuild.core.render.arguments import index_arguments
from vbuild.core.render.layout import TORCH_HASHES_STAGE
from vbuild.core.text import write_atomically

CURE = (
    "Name the index that has this very torch with --torch-index-url. If there is none, build on "
    "this machine, with `pip install --no-build-isolation`."
)


def index_of(torch: Torch, options: Options, settings: Settings | None) -> str:
    """Return the index that should have this torch. --torch-index-url overrules it in the build."""
    version, _, label = torch.version.partition("+")
    if not torch.distribution or torch.facts.keys() & {"hip", "xpu"}:
        why = "is not for CUDA or the CPU" if torch.distribution else "is not an installed wheel"
        hint = "Build on this machine, with `pip install --no-build-isolation`."
        raise InputError(f"the environment's torch, {torch.version}, {why}", hint=hint)
    if settings and settings.torch_index_url:
        return settings.torch_index_url
    is_of_conda = (torch.distribution.read_text("INSTALLER") or "").strip() == "conda"
    is_pytorchs = label in ("", "cpu", f"cu{(torch.cuda or '').replace('.', '')}")
    if not options.torch_index_url and (is_of_conda or not is_pytorchs):
        maker = "conda's" if is_of_conda else "someone's own"
        message = f"the environment's torch, {torch.version}, is {maker} build"
        raise InputError(f"{message}, and a build on PyTorch's may not work with it", hint=CURE)
    if not label:
        return (settings and settings.index_url) or PYPI
    return catalog.torch_index(f"nightly/{label}" if ".dev" in version else label)


def difference(run: Run, target: Target, torch: Torch) -> str | None:
    """Say how the target's torch differs from the environment's, or return None if it does not."""
    ours = _hashes_here(torch.folder)
    known = [index_arguments(target), run.urls_of(target), target.python, target.settings.setup]
    passed = state.folder("history") / state.key("torch", sorted(ours.items()), known)
    # A range of versions may lead to a newer torch tomorrow.
    is_exact = (target.variant.torch or "").count(".") > 1
    if is_exact and passed.exists() and not run.options.pull:
        return None
    theirs: dict[str, str] = {}

    def hash_in_builder(job: Job) -> None:
        layers.find_imports(job)
        output = to_folder(job.folder / "torch")
        job.solve(replace(job.request(), stage=TORCH_HASHES_STAGE, output=output), with_layers=True)
        for line in (job.folder / "torch/torch.sha256").read_text("utf-8").splitlines():
            digest, _, name = line.partition("  ./")
            theirs[name] = digest

    result = run_one(replace(run, targets=[target]), hash_in_builder)
    if run.stop.signal:
        raise SystemExit(128 + run.stop.signal)
    if result.error:
        if "could not install torch" in result.error.message:
            result.error.hint = CURE
        raise result.error
    if name := min((name for name, _ in ours.items() ^ theirs.items()), default=None):
        return f"torch/{name} differs"
    passed.touch()
    return None


def _hashes_here(folder: Path) -> dict[str, str]:
    """Hash what a build can include or link. That is gigabytes, so the result is kept."""
    tops = [top for top in ("include", "lib") if (folder / top).is_dir()]
    names = [f"{top}/{name}" for top in tops for name in walk(folder / top)] + ["version.py"]
    paths = {n: folder / n for n in names if not n.endswith(".pyc") and (folder / n).is_file()}
    statuses = ((name, path.stat()) for name, path in paths.items())
    signature = [(name, own.st_ino, own.st_size, own.st_mtime_ns) for name, own in statuses]
    kept = state.folder("history") / state.key("torch-files", signature)
    with suppress(OSError, ValueError):
        return dict(json.loads(kept.read_bytes()))
    with ThreadPoolExecutor() as pool:
        digests = pool.map(file_digest, paths.values())
    hashes = {name: digest.hex() for name, digest in zip(paths, digests, strict=True)}
    write_atomically(kept, json.dumps(hashes).encode())
    return hashes
