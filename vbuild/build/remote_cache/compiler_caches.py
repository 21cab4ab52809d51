"""Import and export the cache mounts that hold compiled code. BuildKit exports only layers."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from vbuild.build.remote_cache.layers import as_warning, locked
from vbuild.build.remote_cache.locations import CacheLocation, locations
from vbuild.build.rendered import mounts
from vbuild.build.rendered.requests import Requests
from vbuild.build.scheduling.job import Job
from vbuild.engine import registry
from vbuild.engine.solve import fields, to_folder
from vbuild.errors import BuildError
from vbuild.protocol import exports
from vbuild.protocol.exports import Part
from vbuild.protocol.files import file_digest
from vbuild.render.layout import EXPORT_LABEL
from vbuild.render.settings import uses_rust


def _mounts(job: Job, *, ccache: bool) -> Iterator[tuple[tuple[str, str], str]]:
    """Each mount's tool and scope, and its name in an exported cache."""
    project, target = job.run.project, job.target
    scopes = {"ccache": target.family} if ccache else {}
    if uses_rust(project, target.variant):
        scopes["cargo-target"] = target.name
    for tool, scope in {} if job.run.options.no_cache else scopes.items():
        yield (tool, scope), f"{project.name}-{scope}-{tool}"


def import_caches(job: Job, requests: Requests, *, ccache: bool) -> None:
    """`ccache` is set for the first of the targets that share one."""
    for location in locations(job.run.options, write=False):
        for mount, name in _mounts(job, ccache=ccache):
            with ExitStack() as stack:
                stack.enter_context(as_warning(job, f"no compiler cache comes from {location}"))
                stack.enter_context(locked(job, location, write=False))
                exported = _source(job, location, name)
                job.solve(
                    mounts.request(job, requests, "import", mount, "type=cacheonly", exported)
                )


def _source(job: Job, location: CacheLocation, name: str) -> Path | str:
    if not location.folder:
        # By digest: for a tag, an engine would take the image that it once had.
        image, builder = location.image(name), job.builder
        return f"docker-image://{image}@{registry.digest(builder.docker, image, builder.name)}"
    if not (folder := location.folder / location.tag(name)).is_dir():
        raise BuildError("it has none for this target")
    return folder


def export_caches(job: Job, requests: Requests, *, ccache: bool) -> None:
    """`ccache` is set for the last of the targets that share one."""
    for mount, name in _mounts(job, ccache=ccache):
        packed = None
        for location in locations(job.run.options, write=True):
            with as_warning(job, f"the compiler cache was not exported to {location}"):
                packed = packed or _Packed(job, requests, mount)
                if location.folder:
                    with locked(job, location, write=True):
                        packed.copy_to(location.folder / location.tag(name))
                else:
                    packed.push(location.image(name))


class _Packed:
    """A mount's archives, which are in a layer on the builder."""

    def __init__(self, job: Job, requests: Requests, mount: tuple[str, str]) -> None:
        self._job, self._folder = job, job.folder / f"exported-{mount[0]}"
        self._request = mounts.request(job, requests, "index", mount, to_folder(self._folder))
        job.solve(self._request)
        archives = exports.read_index(self._folder)[1]
        self._parts = list(dict.fromkeys(part for archive in archives for part in archive))

    def push(self, image: str) -> None:
        """A part that has not changed gives the same layer, which the registry does not ask for."""
        labels = {
            "project": self._job.run.project.name,
            "mount": self._request.arguments["VBUILD_MOUNT"],
        }
        flags = [f"--label={EXPORT_LABEL}.{name}={value}" for name, value in labels.items()]
        output = fields(type="image", name=image, push="true", unpack="false")
        self._send(self._parts, output, flags)

    def copy_to(self, folder: Path) -> None:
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
