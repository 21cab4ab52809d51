"""`--cache-scope`: keep some builds' caches apart from all others' on the same builder."""

import re

from vbuild.dockerfile.isolation import isolated
from vbuild.dockerfile.mounts import CacheMount
from vbuild.errors import InputError
from vbuild.host import state
from vbuild.render.layout import SLOTS_ID, cache_id

_PLAIN = re.compile(r"[\w./${}-]+", re.ASCII)


def scoped_id(mount: str, project: str, scope: str | None) -> str:
    if not scope:
        return mount
    own = mount.removeprefix(cache_id(project, "", "").removesuffix("/"))
    return cache_id(project, f"@{scope}", own if _PLAIN.fullmatch(own) else state.key(own))


def in_scope(text: str, name: str, project: str, scope: str | None) -> str:
    """A Dockerfile's text. Its layers stay apart too, since a cache mount may have filled them."""

    def new_id(mount: CacheMount) -> str | None:
        if not mount.editable:
            raise InputError(
                "--cache-scope cannot give this mount another id",
                where=f"{name}:{mount.line}",
                hint="Write it as a plain --mount=type=cache,target=FOLDER.",
            )
        # The slots hold only locks, and must be the same for all.
        return None if mount.id == SLOTS_ID else scoped_id(mount.id, project, scope)

    return isolated(text, name, new_id, f"VBUILD_CACHE_SCOPE={scope}") if scope else text
