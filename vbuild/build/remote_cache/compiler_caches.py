"""Import and export the cache mounts that hold compiled code. BuildKit exports only layers."""

import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vbuild.build.remote_cache.layers import as_warning, locked
from vbuild.build.remote_cache.locations import CacheLocation, locations
from vbuild.build.rendered import mounts
from vbuild.build.rendered.requests import Requests
from vbuild.build.scheduling.job import Job
from vbuild.engine import registry
from vbuild.engine.failures import registry_hint
from vbuild.engine.registry import NotFoundError
from vbuild.engine.solve import fields, to_folder
from vbuild.errors import BuildError, EngineError
from vbuild.protocol import exports
from vbuild.protocol.arguments import MOST_SHARDS
from vbuild.protocol.exports import Part
from vbuild.protocol.files import file_digest
from vbuild.render.layout import EXPORT_LABEL
from vbuild.render.settings import uses_rust

# A registry cannot be asked which shards there are. The search ends after this many that are not.
_SHARDS_TRIED = 4


def _mounts(job: Job, requests: Requests, *, ccache: bool) -> Iterator[tuple[tuple[str, str], str]]:
    """Each mount's tool and scope, and its name in an exported cache."""
    project, target, options = job.run.project, job.target, job.run.options
    scopes = {"ccache": target.family} if ccache else {}
    if uses_rust(project, target.variant) and not options.shard:
        scopes["cargo-target"] = target.name
    for tool, scope in {} if options.no_cache else scopes.items():
        yield (tool, requests.cache_prefix + scope), f"{project.name}-{scope}-{tool}"


def _shard_name(job: Job, number: int) -> str:
    return f"{job.run.project.name}-{job.target.name}-shard-{number}"


def import_caches(job: Job, requests: Requests, *, ccache: bool) -> None:
    """`ccache` is set for the first of the targets that share one. Each has shards of its own."""
    sources = [] if job.run.options.no_cache else locations(job.run.options, write=False)
    for location in sources:
        missing, answers = [], True
        for mount, name in _mounts(job, requests, ccache=ccache):
            with as_warning(job, f"no compiler cache comes from {location}"):
                answers = False
                try:
                    exported, answers = _source(job, location, name), True
                except NotFoundError as error:
                    missing, answers = [error.message], True
                    continue
                _import(job, requests, location, mount, exported)
        shards = _shards(job, location) if answers else {}
        job.has_shards |= bool(shards)
        # On a first build, there are only the shards' exports.
        for why in () if shards else missing:
            job.warn(f"no compiler cache comes from {location}: {why}")
        for name, exported in shards.items():
            mount = "ccache", requests.cache_prefix + job.target.family
            with as_warning(job, f"nothing comes from {location.tag(name)} in {location}"):
                _import(job, requests, location, mount, exported, name)


def _import(
    job: Job,
    requests: Requests,
    location: CacheLocation,
    mount: tuple[str, str],
    exported: Path | str,
    shard: str | None = None,
) -> None:
    with locked(job, location, write=False):
        job.solve(mounts.request(job, requests, "import", mount, "type=cacheonly", exported, shard))


def _shards(job: Job, location: CacheLocation) -> dict[str, Path | str]:
    """Each shard's export, by its name. A shard takes only its own, to go on where it stopped."""

    def look(number: int) -> Path | str | None:
        try:
            return _source(job, location, _shard_name(job, number))
        except (BuildError, EngineError):
            return None

    numbers = range(1, MOST_SHARDS + 1 if location.folder else _SHARDS_TRIED + 1)
    if own := job.run.options.shard:
        numbers = range(own.number, own.number + 1)
    found: dict[int, Path | str] = {}
    with ThreadPoolExecutor(_SHARDS_TRIED) as pool:
        while numbers:
            found |= {n: at for n, at in zip(numbers, pool.map(look, numbers), strict=True) if at}
            last = max(job.run.manifest.document.ci.shards, max(found, default=0) + _SHARDS_TRIED)
            numbers = range(0) if own else range(numbers.stop, last + 1)
    return {_shard_name(job, number): exported for number, exported in found.items()}


def _source(job: Job, location: CacheLocation, name: str) -> Path | str:
    if not location.folder:
        # By digest: for a tag, an engine would take the image that it once had.
        image, builder = location.image(name), job.builder
        return f"docker-image://{image}@{registry.digest(builder.docker, image, builder.name)}"
    if not (folder := location.folder / location.tag(name)).is_dir():
        raise NotFoundError("it has none for this target")
    return folder


def export_caches(job: Job, requests: Requests, *, ccache: bool) -> None:
    """`ccache` is set for the last of the targets that share one.

    A failure is a warning, unless the export is all that the build gives: as for a shard, or for a
    build that has run out of time.
    """
    options = job.run.options
    is_essential = bool(options.shard) or job.is_out_of_time
    # Under a time limit, the last target may never start.
    for mount, name in _mounts(job, requests, ccache=ccache or bool(options.time_limit)):
        packed, name = None, _shard_name(job, options.shard.number) if options.shard else name
        for location in locations(options, write=True):
            what = f"the compiler cache was not exported to {location}"
            with job.run.stop.saving(), _as_error(what) if is_essential else as_warning(job, what):
                packed = packed or _Packed(job, requests, mount)
                packed.send_to(location, name)


@contextmanager
def _as_error(what: str) -> Iterator[None]:
    try:
        yield
    except (BuildError, OSError) as error:
        raise BuildError(f"{what}: {error}", hint=registry_hint(str(error))) from error


class _Packed:
    """A mount's archives, which are in a layer on the builder."""

    def __init__(self, job: Job, requests: Requests, mount: tuple[str, str]) -> None:
        self._job, self._folder = job, job.folder / f"exported-{mount[0]}"
        self._request = mounts.request(job, requests, "index", mount, to_folder(self._folder))
        job.solve(self._request)
        archives = exports.read_index(self._folder)[1]
        self._parts = list(dict.fromkeys(part for archive in archives for part in archive))

    def send_to(self, location: CacheLocation, name: str) -> None:
        if location.folder:
            with locked(self._job, location, write=True):
                self._copy_to(location.folder / location.tag(name))
        else:
            self._push(location.image(name))

    def _push(self, image: str) -> None:
        """A part that has not changed gives the same layer, which the registry does not ask for."""
        labels = {
            "project": self._job.run.project.name,
            "mount": self._request.arguments["VBUILD_MOUNT"],
        }
        flags = [f"--label={EXPORT_LABEL}.{name}={value}" for name, value in labels.items()]
        output = fields(type="image", name=image, push="true", unpack="false")
        self._send(self._parts, output, flags)

    def _copy_to(self, folder: Path) -> None:
        """The index changes last, so the folder always holds a whole cache."""
        missing = [part for part in self._parts if not _is_intact(part, folder)]
        self._send(missing, to_folder(self._folder))
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*(part.name for part in missing), exports.INDEX):
            shutil.copyfile(self._folder / name, folder / ".draft")
            (folder / ".draft").replace(folder / name)
            (self._folder / name).unlink()
        for path in folder.iterdir():
            if path.name not in (exports.INDEX, *(part.name for part in self._parts)):
                path.unlink()

    def _send(self, parts: Sequence[Part], output: str, flags: Sequence[str] = ()) -> None:
        names = (*(part.name for part in parts), exports.INDEX)
        copies = "".join(f"COPY --link --from=pack /vbuild/out/{name} /\n" for name in names)
        dockerfile = self._job.folder / "Dockerfile.export"
        dockerfile.write_text(self._request.dockerfile.read_text() + copies)
        self._job.solve(
            replace(
                self._request, dockerfile=dockerfile, stage="export", output=output, flags=flags
            )
        )


def _is_intact(part: Part, folder: Path) -> bool:
    path = folder / part.name
    return path.is_file() and file_digest(path).hex() == part.sha256
