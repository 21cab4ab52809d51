"""Write the base images' digests into the manifest, and change nothing else."""

import json
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from vbuild.core.engine import client, registry
from vbuild.core.errors import InputError, VbuildError
from vbuild.core.manifest import Manifest
from vbuild.core.manifest.source import MAX_SIZE_MB, parse_source
from vbuild.core.plan import all_targets, mirrored
from vbuild.core.text import read_bytes, write_atomically


def base_images(manifest: Manifest) -> list[str]:
    """Return the base images of every profile, except those already named with a digest."""
    if manifest.converted:
        raise InputError(
            "is a file of bake variables, which cannot hold digests",
            where=manifest.source.name,
            hint="Run `vbuild init` to convert it.",
        )
    images = {
        image
        for one in manifest.with_each_profile()
        for target in all_targets(one, pinned=False)
        for image in (target.builder_image, target.runtime_image, *(i.base for i in target.images))
        if image and "@" not in image
    }
    return sorted(images)


def look_up(
    images: Sequence[str], mirror: str | None, seconds: float = client.ANSWER_SECONDS
) -> tuple[dict[str, str], dict[str, VbuildError]]:
    """Return the digest of each image that can be reached, and the error for each other one."""
    try:
        client.check_buildx(docker := client.find_docker())
    except VbuildError as error:
        return {}, dict.fromkeys(images, error)

    def digest(image: str) -> str | VbuildError:
        try:
            return registry.digest(docker, mirrored(image, mirror), seconds=seconds)
        except VbuildError as error:
            return error

    with ThreadPoolExecutor(8) as pool:
        answers = dict(zip(images, pool.map(digest, images), strict=True))
    found = {image: own for image, own in answers.items() if isinstance(own, str)}
    return found, {image: own for image, own in answers.items() if isinstance(own, VbuildError)}


def with_digests(text: str, digests: Mapping[str, str]) -> str:
    """Write the digests into a manifest's text, keeping its indentation and line endings."""
    spans = parse_source(text, "").spans
    newline = "\r\n" if "\r\n" in text else "\n"
    found = re.search(r'\n([ \t]*)"', text)
    line, indent = (newline + found[1], found[1]) if found else ("", "")
    entries = [f"{line}{indent}{json.dumps(name)}: {json.dumps(digests[name])}" for name in digests]
    value = "{" + ("," if line else ", ").join(entries) + line + "}"
    if ("digests",) in spans:
        start, end = spans["digests",]
        return text[:start] + value + text[end:]
    end = max(end for key, (_, end) in spans.items() if len(key) == 1)
    return f'{text[:end]},{line or " "}"digests": {value}{text[end:]}'


def write_digests(manifest: Manifest, digests: Mapping[str, str]) -> None:
    data = read_bytes(manifest.path, MAX_SIZE_MB)
    codec = json.detect_encoding(data)
    write_atomically(manifest.path, with_digests(data.decode(codec), digests).encode(codec))
