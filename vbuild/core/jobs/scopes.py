"""`--cache-scope`: keep some builds' caches apart from all others' on the same builder."""

import re

from vbuild.core.dockerfile.isolation import isolated
from vbuild.core.dockerfile.mounts import CacheMount
from vbuild.core.errors import InputError
from vbuild.core.host import state
from vbuild.core.render.layout import SLOTS_ID, cache_id

_PLAIN = re.compile(r"[\w./${}-]+", re.ASCII)


def scoped_id(mount: str, project: str, scope: str | None) -> str:
    if not scope:
        return mount
    own = mount.removeprefix(cache_id(project, "", "").removesuffix("/"))
    return cache_id(project, f"@{scope}", own if _PLAIN.fullmatch(own) else state.key(own))


def in_scope(text: str, name: str, project: str, scope: str | None) -> str:
    """Rewrite a Dockerfile to use the scope's cache mounts and its own layers.

    The layers are kept apart too, because they may hold files that came from a cache mount.
    """

    def new_id(mount: CacheMount) -> str | None:
        if not mount.editable:
            raise InputError(
                "--cache-scope cannot give this mount another id",
                where=f"{name}:{mount.line}",
                hint="Write it as a plain --mount=type=cache,target=FOLDER.",
            )
        # The slots mount holds nothing that reaches a wheel, and all scopes must share it.
        return None if mount.id == SLOTS_ID else scoped_id(mount.id, project, scope)

    return isolated(text, name, new_id, f"VBUILD_CACHE_SCOPE={scope}") if scope else text
