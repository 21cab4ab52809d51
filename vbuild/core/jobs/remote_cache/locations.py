"""`--cache-from` and `--cache-to`: a registry or a folder, and the names of what is kept there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from vbuild.core.engine.solve import fields, read_fields
from vbuild.core.errors import InputError
from vbuild.core.host import state
from vbuild.core.jobs.options import Options
from vbuild.core.manifest.values import split_image

# Amazon ECR accepts a layer cache only in this form. It is the default from BuildKit 0.21 on.
_AS_AN_IMAGE = {"image-manifest": "true", "oci-mediatypes": "true"}


@dataclass(frozen=True)
class CacheLocation:
    folder: Path | None
    repository: str
    prefix: str
    more: Mapping[str, str]
    """The remaining fields of the flag, which are passed on to BuildKit."""

    def tag(self, name: str) -> str:
        tag = f"{self.prefix}-{name}"
        return tag if len(tag) <= 128 else f"{tag[:111]}-{state.key(tag)}"

    def image(self, name: str) -> str:
        return f"{self.repository}:{self.tag(name)}"

    def layers(self, name: str, *, write: bool) -> str:
        """The flag with which docker reads or writes one target's layers."""
        flag, key = ("--cache-to", "dest") if write else ("--cache-from", "src")
        if self.folder:
            where = {"type": "local", key: str(self.folder / "layers"), "tag": self.tag(name)}
        else:
            where = {"type": "registry", "ref": self.image(name)}
        # Without `max`, only the last stage is kept, and that is the wheel alone.
        defaults = {"mode": "max", **({} if self.folder else _AS_AN_IMAGE)}
        more = {**defaults, **self.more} if write else self.more
        return f"{flag}={fields(**where, **more)}"

    def __str__(self) -> str:
        return str(self.folder or self.repository)


def read_location(text: str, *, write: bool) -> CacheLocation:
    flag, key = ("--cache-to", "dest") if write else ("--cache-from", "src")
    given = read_fields(text, flag) if "=" in text else {"type": "registry", "ref": text}
    kind, tag = given.pop("type", ""), given.pop("tag", "")
    # vbuild turns each failure into a warning itself, so BuildKit must not hide it.
    given.pop("ignore-error", None)
    if kind == "local" and (folder := given.pop(key, "")):
        return CacheLocation(Path(folder).resolve(), "", tag or "cache", given)
    repository, tag, digest = split_image(given.pop("ref", ""))
    if kind == "registry" and re.fullmatch(r"[a-zA-Z0-9][\w.:/-]*", repository) and not digest:
        return CacheLocation(None, repository, tag or "cache", given)
    raise InputError(
        "names neither a registry nor a folder",
        where=flag,
        hint=f"Write it as type=registry,ref=HOST/NAME or type=local,{key}=FOLDER.",
    )


def locations(options: Options, *, write: bool) -> list[CacheLocation]:
    return [
        read_location(t, write=write) for t in (options.cache_to if write else options.cache_from)
    ]


def local_folders(options: Options) -> list[Path]:
    both = (*locations(options, write=False), *locations(options, write=True))
    return [location.folder for location in both if location.folder]
