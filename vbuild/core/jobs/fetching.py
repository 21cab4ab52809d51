"""Fetch a package's "source", with the user's indexes, logins, certificates and SSH agent."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vbuild.common.protocol.redact import Redactor
from vbuild.common.sources import Pin, SourceError, spec
from vbuild.common.sources.fetch import fetch
from vbuild.common.sources.web import PYPI, Network, without_login
from vbuild.core.errors import BuildError
from vbuild.core.host.installer_settings import Indexes, own_indexes
from vbuild.core.jobs.access import Access
from vbuild.core.jobs.options import Options
from vbuild.core.manifest import Manifest
from vbuild.core.plan import all_targets
from vbuild.core.project.fetched import kept_source, patched
from vbuild.core.render.arguments import index_arguments
from vbuild.core.render.locked import locked_source
from vbuild.core.text import read_bytes

_PATCH_MB = 64


def fetch_source(
    text: str,
    locked: Pin | None,
    options: Options,
    stated: dict[str, str],
    where: str,
) -> tuple[Pin, Path]:
    """`stated` has the build arguments for the manifest's indexes. `where` locates errors."""
    source, indexes = spec.parse(text), _indexes(options, stated)

    def download(pin: Pin | None, scratch: Path) -> tuple[Pin, Path]:
        print(f"Fetching {text}", file=sys.stderr)
        return fetch(source, pin, scratch, network_of(options, stated, scratch))

    name = " ".join([text, *map(without_login, () if source.url else indexes)])
    # An archive on this machine may have been replaced, and is quick to read.
    again = options.pull or (source.url.startswith("file:") and not source.is_git)
    try:
        return kept_source(name, locked, download, again=again)
    except SourceError as error:
        message = redactor_of(options, stated)(error.message)
        raise BuildError(message, where=where, hint=error.hint) from error


def network_of(options: Options, stated: dict[str, str], scratch: Path) -> Network:
    """Return how this machine reaches the indexes. The logins are written into `scratch`."""
    access = Access(options, [stated])
    (netrc := scratch / "netrc").write_bytes(_logins(access))
    ca_bundle = os.fspath(options.ca_bundle.absolute()) if options.ca_bundle else None
    return Network(_indexes(options, stated), str(netrc), ca_bundle, _ssh_variables(options.ssh))


def redactor_of(options: Options, stated: dict[str, str]) -> Redactor:
    return Access(options, [stated], _indexes(options, stated)).redact


def users_indexes(options: Options, stated: dict[str, str]) -> Indexes | None:
    """The settings of uv or pip hold, unless a flag or the manifest names an index."""
    named = (stated.get(f"VBUILD_{kind}INDEX_URL") for kind in ("", "EXTRA_"))
    is_named = options.index_url or options.extra_index_url or any(named)
    return None if is_named else own_indexes(options.environment)


def _indexes(options: Options, stated: dict[str, str]) -> list[str]:
    if own := users_indexes(options, stated):
        return [*own.further, next(iter(own.default), PYPI)]
    urls = {**stated, **Access(options, [stated]).urls}
    return [*urls.get("VBUILD_EXTRA_INDEX_URL", "").split(), urls.get("VBUILD_INDEX_URL", PYPI)]


def fetch_package(
    manifest: Manifest, key: str, locked: Pin | None, options: Options
) -> tuple[Pin, Path]:
    """Return a package's source as it is published."""
    target = next((target for target in all_targets(manifest) if target.package == key), None)
    where = manifest.source.where(("packages", key, "source"))
    stated = index_arguments(target) if target else {}
    return fetch_source(manifest.source_of(key) or "", locked, options, stated, where)


def patched_package(manifest: Manifest, options: Options, key: str) -> Path:
    names = manifest.document.packages[key].patches
    patches = [(name, read_bytes(manifest.resolve(name), _PATCH_MB)) for name in names]
    pin, tree = fetch_package(manifest, key, locked_source(manifest, key), options)
    try:
        return patched(pin, tree, patches)
    except SourceError as error:
        raise BuildError(error.message, hint=error.hint) from error


def _logins(access: Access) -> bytes:
    """Return a netrc. Of two entries for one host, Python takes the later."""
    own = b""
    with suppress(OSError):
        own = Path(os.environ.get("NETRC") or Path.home() / ".netrc").read_bytes()
    return b"\n".join([own, os.fsencode(access.secrets.get("netrc", "")), b""])


def _ssh_variables(values: Sequence[str]) -> dict[str, str]:
    """`--ssh default=PATH` names an agent's socket, or keys."""
    names = (name for value in values for name in value.partition("=")[2].split(",") if name)
    paths = [Path(name).absolute() for name in names]
    socket = next((path for path in paths if path.is_socket()), None)
    variables = {"SSH_AUTH_SOCK": str(socket)} if socket else {}
    if keys := [word for path in paths if path.is_file() for word in ("-i", str(path))]:
        variables["GIT_SSH_COMMAND"] = (
            f"{os.environ.get('GIT_SSH_COMMAND', 'ssh')} {shlex.join(keys)}"
        )
    return variables
