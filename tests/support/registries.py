"""Read what a registry on loopback holds."""

import json
import urllib.request

_KINDS = (
    "oci.image.index.v1",
    "oci.image.manifest.v1",
    "docker.distribution.manifest.v2",
    "docker.distribution.manifest.list.v2",
)
ACCEPTED = ", ".join(f"application/vnd.{kind}+json" for kind in _KINDS)


def fetch(repository, path):
    host, name = repository.split("/", 1)
    accept = {"Accept": ACCEPTED}
    request = urllib.request.Request(f"http://{host}/v2/{name}/{path}", headers=accept)
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def layer_sizes(repository, tag):
    layers = fetch(repository, f"manifests/{tag}")["layers"]
    return {layer["digest"]: layer["size"] for layer in layers}
