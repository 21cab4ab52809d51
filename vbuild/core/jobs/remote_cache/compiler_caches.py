"""Import and export the cache mounts that hold compiled code. BuildKit exports only layers."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vbuild.common.protocol import exports
from vbuild.common.protocol.arguments import MOST_SHARDS
from vbuild.common.protocol.exports import Part
from vbuild.common.protocol.files import file_digest
from vbuild.core.engine import registry
from vbuild.core.engine.failures import registry_hint
from vbuild.core.engine.registry import NotFoundError
from vbuild.core.engine.solve import fields, to_folder
from vbuild.core.errors import BuildError, EngineError
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.remote_cache.layers import as_warning, locked
from vbuild.core.jobs.remote_cache.locations import CacheLocation, locations
from vbuild.core.jobs.rendered import mounts
from vbuild.core.render.layout import EXPORT_LABEL
from vbuild.core.text import write_atomically

# The shards in a registry are found by trying their tags. The search ends after this many misses.
_SHARDS_TRIED = 4
_NOT_IMPORTED = "no compiler cache was imported from {}"


def _mounts(job: Job, *, ccache: bool) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield each cache mount as (tool, scope), with its name in an exported cache."""
    project, target, options = job.run.project, job.target, job.run.options
    scopes = {"ccache": target.family} if ccache else {}
    if target.settings.incremental and not options.shard:
        scopes["records"] = target.name
    for tool, scope in {} if options.no_cache else scopes.items():
        yield (tool, job.requests.cache_prefix + scope), f"{project.name}-{scope}-{tool}"


def _shard_name(job: Job, number: int) -> str:
    return f"{job.run.project.name}-{job.target.name}-shard-{number}"


def import_caches(job: Job, *, ccache: bool) -> None:
    """Fill a target's compiler caches from each `--cache-from`, shards included.

    Several targets share one ccache mount, and `ccache` is true for the first of them. Shards are
    imported for every target.
    """
    sources = [] if job.run.options.no_cache else locations(job.run.options, write=False)
    for location in sources:
        # If the location does not answer at all, one warning covers its mounts and shards.
        with as_warning(job, _NOT_IMPORTED.format(location)):
            _import_from(job, location, ccache=ccache)


def _import_from(job: Job, location: CacheLocation, *, ccache: bool) -> None:
    missing = None
    for mount, name in _mounts(job, ccache=ccache):
        try:
            exported = _source(job, location, name)
        except NotFoundError as error:
            # An export has no records if its build could not be observed, or is of format 1.
            missing = error.message if mount[0] == "ccache" else missing
            continue
        with as_warning(job, _NOT_IMPORTED.format(location)):
            _import(job, location, mount, exported)
    shards = _shards(job, location)
    job.has_shards |= bool(shards)
    # A missing cache is no surprise if there are shards: that is how a first build starts.
    if missing and not shards:
        job.warn(f"{_NOT_IMPORTED.format(location)}: {missing}")
    for name, exported in shards.items():
        mount = "ccache", job.requests.cache_prefix + job.target.family
        with as_warning(job, f"{location.tag(name)} was not imported from {location}"):
            _import(job, location, mount, exported, name)


def _import(
    job: Job,
    location: CacheLocation,
    mount: tuple[str, str],
    exported: Path | str,
    shard: str | None = None,
) -> None:
    with locked(job, location, write=False):
        job.solve(mounts.request(job, "import", mount, "type=cacheonly", exported, shard))


def _shards(job: Job, location: CacheLocation) -> dict[str, Path | str]:
    """Find the shards' exports, by name. A shard looks only for its own, to resume from it."""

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
        # Name it by digest. Given a tag, the engine would use the image that it pulled last time.
        image, builder = location.image(name), job.builder
        return f"docker-image://{image}@{registry.digest(builder.docker, image, builder.name)}"
    if not (folder := location.folder / location.tag(name)).is_dir():
        raise NotFoundError("the folder has no cache for this target")
    return folder


def export_caches(job: Job, *, ccache: bool) -> None:
    """Export a target's compiler caches to each `--cache-to`.

    Several targets share one ccache mount, and `ccache` is true for the last of them.

    A failure is a warning, unless the export is the build's only result. That is so for a shard,
    and for a build that has run out of time.
    """
    options = job.run.options
    is_essential = bool(options.shard) or job.is_out_of_time
    # Under a time limit the last target may never start, so every target exports.
    for mount, name in _mounts(job, ccache=ccache or bool(options.time_limit)):
        packed, name = None, _shard_name(job, options.shard.number) if options.shard else name
        for location in locations(options, write=True):
            what = f"the compiler cache was not exported to {location}"
            with job.run.stop.saving(), _as_error(what) if is_essential else as_warning(job, what):
                packed = packed or _Packed(job, mount)
                packed.send_to(location, name)


@contextmanager
def _as_error(what: str) -> Iterator[None]:
    try:
        yield
    except (BuildError, OSError) as error:
        raise BuildError(f"{what}: {error}", hint=registry_hint(str(error))) from error


class _Packed:
    """A cache mount, packed into archives that stay on the builder until they are sent."""

    def __init__(self, job: Job, mount: tuple[str, str]) -> None:
        self._job, self._folder = job, job.folder / f"exported-{mount[0]}"
        self._request = mounts.request(job, "index", mount, to_folder(self._folder))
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
        """Push a layer for each part. The registry already has the layers of unchanged parts."""
        labels = {
            "project": self._job.run.project.name,
            "mount": self._request.arguments["VBUILD_MOUNT"],
        }
        flags = [f"--label={EXPORT_LABEL}.{name}={value}" for name, value in labels.items()]
        output = fields(type="image", name=image, push="true", unpack="false")
        self._send(self._parts, output, flags)

    def _copy_to(self, folder: Path) -> None:
        """Copy the missing parts and then the index, so that the folder is always complete."""
        missing = [part for part in self._parts if not _is_intact(part, folder)]
        self._send(missing, to_folder(self._folder))
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*(part.name for part in missing), exports.INDEX):
            write_atomically(folder / name, self._folder / name)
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
