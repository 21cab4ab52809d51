"""Give a build its URLs and secrets, keeping credentials out of arguments, layers and logs."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from vbuild.common.protocol.files import short_digest
from vbuild.common.protocol.redact import URLS_SECRET, Redactor, credentials_in, tokens_in_urls
from vbuild.core.engine.solve import PROXY_VARIABLES, fields, read_fields
from vbuild.core.errors import InputError
from vbuild.core.jobs.options import Options
from vbuild.core.text import read_bytes

# BuildKit accepts no secret larger than 500 KiB.
_SECRET_MB = 1
# The build arguments that hold URLs, separated by spaces.
_INDEXES = ("VBUILD_INDEX_URL", "VBUILD_EXTRA_INDEX_URL", "VBUILD_TORCH_INDEX_URL")
URL_ARGUMENTS = (*_INDEXES, "VBUILD_CCACHE_URL", "VBUILD_RUST_URL", "VBUILD_PYTHON_URL")


class Access:
    def __init__(
        self,
        options: Options,
        stated: Iterable[Mapping[str, str]] = (),
        other_urls: Iterable[str] = (),
    ) -> None:
        """`stated` has each target's build arguments for the manifest's package indexes.

        The credentials in `other_urls` are only redacted.
        """
        self.flags = [f"--ssh={value}" for value in options.ssh]
        """The flags to pass to docker."""
        self.secret_ids: list[str] = []
        """The ids of the secrets that the user gave with --secret."""
        keys = (Path(name) for value in options.ssh for name in value.partition("=")[2].split(","))
        self.private_files = [path for path in keys if path.is_file()]
        """The files that hold secrets or keys. They must stay out of the context."""

        given = _given_urls(options)
        others = (own.get(name, "") for own in stated for name in _INDEXES if name not in given)
        self.hosts_with_several_logins = _hosts_with_several_logins(given, " ".join(others).split())
        """A netrc has one login for a host, so on these hosts each login stays in its URL."""
        self._logins: list[str] = []
        self.urls = {name: " ".join(map(self._move_login, urls)) for name, urls in given.items()}
        """The URLs, by the name of their build argument. See `hide_urls`."""

        values = dict(self._read_secrets(options))
        self._values, self._ca_bundle = values, options.ca_bundle
        self.secrets = {
            "netrc": "\n".join(filter(None, [*self._logins, values.pop("netrc", "")])),
            # A scoped build gets no remote ccache: all scopes would share it, and anyone who can
            # read its URL can write to it.
            "ccache-remote": "" if options.cache_scope else options.ccache_remote or "",
        }
        self.secrets = {name: value for name, value in self.secrets.items() if value}
        if options.ca_bundle:
            self.flags.append(f"--secret={fields(id='ca-bundle', src=options.ca_bundle)}")
        if options.network:
            self.flags.append(f"--network={options.network}")

        proxies = (os.environ.get(name, "") for name in PROXY_VARIABLES)
        urls = [*self.urls.values(), *other_urls]
        texts = (*proxies, *options.build_arg, *self.secrets.values(), *urls)
        inside = [word for text in texts for word in credentials_in(text)]
        tokens = tokens_in_urls(" ".join(urls))
        self.redact = Redactor([*values.values(), *inside, *tokens])

    def secret_files(self, more: Mapping[str, str]) -> dict[str, bytes]:
        """Return the secret files for a container, which must not get the remote ccache's URL."""
        texts = {**self._values, "netrc": self.secrets.get("netrc", ""), **more}
        files = {
            name: text.encode(errors="surrogateescape") for name, text in texts.items() if text
        }
        return files | ({"ca-bundle": self._ca_bundle.read_bytes()} if self._ca_bundle else {})

    def _move_login(self, parts: SplitResult) -> str:
        """Return the URL without its login, which goes into the netrc."""
        if parts.username is None or parts.hostname in self.hosts_with_several_logins:
            return parts.geturl()
        user, password = (_netrc_word(unquote(w or "")) for w in (parts.username, parts.password))
        self._logins.append(f"machine {parts.hostname} login {user} password {password}")
        if not parts.password:
            # A URL with only a token has it in place of the user name.
            self._logins.append(f"# token={parts.username}")
        return _without_login(parts.geturl())

    def _read_secrets(self, options: Options) -> Iterator[tuple[str, str]]:
        for text in options.secret:
            name, value, file = _read_secret(text)
            self.private_files += [file] if file and file.is_file() and name != "ca-bundle" else []
            if name != "netrc":
                self.flags.append(f"--secret={text}")
                self.secret_ids.append(name)
            if name != "ca-bundle":
                yield name, value


def hide_urls(arguments: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the build arguments with a hash in place of each URL, and a secret with the URLs.

    A token may stand anywhere in a URL, and build arguments end up in an image's history and its
    provenance. The hash keeps the URL in the cache key, but not its login.
    """
    urls = {name: arguments[name] for name in URL_ARGUMENTS if arguments.get(name)}
    hashes = {name: f"secret:{short_digest(_without_login(url))}" for name, url in urls.items()}
    script = "".join(f"export {name}={shlex.quote(url)}\n" for name, url in urls.items())
    return {**arguments, **hashes}, {URLS_SECRET: script} if script else {}


def _without_login(urls: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", urls)


def _given_urls(options: Options) -> dict[str, list[SplitResult]]:
    indexes = [options.index_url], options.extra_index_url, [options.torch_index_url]
    downloads = [options.ccache_url], [options.rust_url], [options.python_url]
    lists = zip(URL_ARGUMENTS, (*indexes, *downloads), strict=True)
    return {name: [_parse_url(url) for url in urls if url] for name, urls in lists if any(urls)}


def _parse_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        has_bare_password = url.count("@") > parts.netloc.count("@")
        if parts.scheme not in ("http", "https", "file") or has_bare_password:
            raise ValueError
    except ValueError:
        shown = url.rpartition("@")[2]
        raise InputError(
            f'"{shown}" is not a URL',
            hint="Start it with https://. In a password, write / as %2F, # as %23, ? as %3F.",
        ) from None
    return parts


def _hosts_with_several_logins(
    given: Mapping[str, list[SplitResult]], other_indexes: Iterable[str]
) -> set[str]:
    """Raise for an index without a login: pip and uv would send it another's from its server."""
    urls = [url for name, own in given.items() for url in own if url.username or name in _INDEXES]
    urls += map(urlsplit, other_indexes)
    logins: dict[str, set[tuple[str | None, str | None]]] = {}
    for url in urls:
        logins.setdefault(url.hostname or "", set()).add((url.username, url.password))
    servers = {url.netloc.rpartition("@")[2] for url in urls if url.username}
    for url in urls:
        if url.netloc in servers:
            raise InputError(
                f"one index on {url.netloc} has no login, and would be sent that of another URL",
                hint="Put a login into each URL on that server. If one login is for all of them, "
                "take it out of the URLs, and pass --secret id=netrc,src=FILE.",
            )
    return {host for host, own in logins.items() if len(own) > 1}


def _netrc_word(text: str) -> str:
    if re.fullmatch(r'[^\s"\\#]+', text):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _read_secret(text: str) -> tuple[str, str, Path | None]:
    """Return the id, the value and any file of a `--secret`, following docker's rules."""
    given = read_fields(text, "--secret", {"id", "src", "source", "env", "type"})
    name, source = given.get("id", ""), given.get("src") or given.get("source")
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(
            "needs an id of letters, digits, dots and dashes",
            where="--secret",
            hint="Write it as id=token,src=FILE or id=token,env=VARIABLE.",
        )
    variable = given.get("env")
    if not variable and (given.get("type") == "env" or (not source and name in os.environ)):
        variable = source or name
    if not variable:
        file = Path(source or name)
        return name, read_bytes(file, _SECRET_MB).decode(errors="surrogateescape"), file
    if variable not in os.environ:
        raise InputError(f"{variable} is not set", where=f"--secret {name}", hint="Export it.")
    return name, os.environ[variable], None
