"""Images assembled from layers and loaded into an engine, with no build and no compression."""

import hashlib
import io
import json
import os
import subprocess
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .client import DOCKER_CLI
from .engine import Engine
from .parts import Layer
from .shell import RigError

_TYPE = "application/vnd.oci.image"


@dataclass(frozen=True)
class Image:
    layers: tuple[Layer, ...]
    env: tuple[str, ...]
    shell: str = "/bin/bash"


class _Archive:
    """The blobs of an OCI image layout. Layers stay on disk until it is written."""

    def __init__(self) -> None:
        self._blobs: dict[str, bytes | Path] = {}
        self._index: list[dict] = []
        self._for_classic_store: list[dict] = []

    def add(self, name: str, image: Image) -> str:
        """Add an image, and return the id that an engine will give it."""
        layers = [self._add_layer(layer) for layer in image.layers]
        config = {
            "architecture": "amd64",
            "os": "linux",
            "created": "2025-01-01T00:00:00Z",
            "config": {"Env": image.env, "Cmd": [image.shell]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
            "history": [{"created_by": layer.name} for layer in image.layers],
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_TYPE}.manifest.v1+json",
            "config": self._add_json("config", config),
            "layers": layers,
        }
        entry = self._add_json("manifest", manifest)
        self._index.append({**entry, "annotations": {"io.containerd.image.name": name}})
        config_path, *paths = (_path(part) for part in (manifest["config"], *layers))
        self._for_classic_store.append({"Config": config_path, "RepoTags": [name], "Layers": paths})
        return entry["digest"]

    def write(self, stream: IO[bytes]) -> None:
        files = {f"blobs/sha256/{digest}": blob for digest, blob in self._blobs.items()}
        files["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'
        files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": self._index}).encode()
        files["manifest.json"] = json.dumps(self._for_classic_store).encode()
        with tarfile.open(fileobj=stream, mode="w|") as archive:
            for name, content in files.items():
                if isinstance(content, Path):
                    archive.add(content, name)
                else:
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))

    def _add_layer(self, layer: Layer) -> dict:
        digest = (layer.path / "digest").read_text()
        file = self._blobs[digest] = layer.path / "layer.tar"
        return _descriptor("layer.v1.tar", digest, file.stat().st_size)

    def _add_json(self, kind: str, document: dict) -> dict:
        content = json.dumps(document).encode()
        digest = hashlib.sha256(content).hexdigest()
        self._blobs[digest] = content
        return _descriptor(f"{kind}.v1+json", digest, len(content))


def _path(descriptor: dict) -> str:
    return "blobs/" + descriptor["digest"].replace(":", "/")


def _descriptor(kind: str, digest: str, size: int) -> dict:
    return {"mediaType": f"{_TYPE}.{kind}", "digest": f"sha256:{digest}", "size": size}


def load(engine: Engine, images: Mapping[str, Image]) -> None:
    """Give the engine those of the named images that it lacks or has in another version."""
    listing = engine.docker("images", "--no-trunc", "--format={{.Repository}}:{{.Tag}} {{.ID}}")
    present = dict(line.split() for line in listing.splitlines())
    outdated = [name for name in images if present.get(name) != _Archive().add(name, images[name])]
    if not outdated:
        return
    archive = _Archive()
    for name in outdated:
        archive.add(name, images[name])
        if name in present:
            engine.docker("image", "rm", "--force", name)
    process = subprocess.Popen(
        [DOCKER_CLI, "load"],
        env={**os.environ, **engine.env},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert process.stdin
    with suppress(BrokenPipeError):
        archive.write(process.stdin)
    output = process.communicate()[0].decode()
    # A layer that cannot be unpacked is reported, but does not change the exit status.
    if process.returncode or "Error unpacking" in output:
        raise RigError(f"`docker load` failed:\n{output}")
