"""Give a build its URLs and secrets, keeping credentials out of arguments, layers and logs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from vbuild.build.options import Options
from vbuild.engine.solve import PROXY_VARIABLES, fields, read_fields
from vbuild.errors import InputError
from vbuild.protocol.redact import Redactor, credentials_in
from vbuild.text import read_bytes

# BuildKit accepts no secret larger than 500 KiB.
_SECRET_MB = 1


class Access:
    def __init__(self, options: Options) -> None:
        self._logins: list[str] = []
        self.flags = [f"--ssh={value}" for value in options.ssh]
        """The flags to pass to docker."""
        self.secret_ids: list[str] = []
        """The ids of the secrets that the user gave with --secret."""
        urls: dict[str, list[str | None]] = {
            "VBUILD_INDEX_URL": [options.index_url],
            "VBUILD_EXTRA_INDEX_URL": list(options.extra_index_url),
            "VBUILD_TORCH_INDEX_URL": [options.torch_index_url],
            "VBUILD_CCACHE_URL": [options.ccache_url],
            "VBUILD_RUST_URL": [options.rust_url],
            "VBUILD_PYTHON_URL": [options.python_url],
        }
        self.urls = {
            name: " ".join(self._without_login(url) for url in values if url)
            for name, values in urls.items()
            if any(values)
        }
        """The URLs without their credentials, by the name of their build argument."""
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
        proxies = (*(os.environ.get(name, "") for name in PROXY_VARIABLES), *options.build_arg)
        inside = [
            word for text in (*proxies, *self.secrets.values()) for word in credentials_in(text)
        ]
        self.redact = Redactor([*values.values(), *inside])

    def secret_files(self) -> dict[str, bytes]:
        """Return the secret files for a container, which must not get the remote ccache's URL."""
        texts = {**self._values, "netrc": self.secrets.get("netrc", "")}
        files = {
            name: text.encode(errors="surrogateescape") for name, text in texts.items() if text
        }
        return files | ({"ca-bundle": self._ca_bundle.read_bytes()} if self._ca_bundle else {})

    def _without_login(self, url: str) -> str:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https", "file") or url.count("@") > parts.netloc.count(
                "@"
            ):
                raise ValueError
        except ValueError:
            shown = url.rpartition("@")[2]
            raise InputError(
                f'"{shown}" is not a URL',
                hint="Start it with https://. In a password, write / as %2F, # as %23, ? as %3F.",
            ) from None
        if parts.username is None:
            return url
        user, password = (_netrc_word(unquote(w or "")) for w in (parts.username, parts.password))
        self._logins.append(f"machine {parts.hostname} login {user} password {password}")
        if not parts.password:
            # A URL with only a token has it in place of the user name.
            self._logins.append(f"# token={parts.username}")
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def _read_secrets(self, options: Options) -> Iterator[tuple[str, str]]:
        for text in options.secret:
            name, value = _read_secret(text)
            if name != "netrc":
                self.flags.append(f"--secret={text}")
                self.secret_ids.append(name)
            if name != "ca-bundle":
                yield name, value


def _netrc_word(text: str) -> str:
    if re.fullmatch(r'[^\s"\\#]+', text):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _read_secret(text: str) -> tuple[str, str]:
    """Return the id and the value of a `--secret`, following docker's rules."""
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
        return name, read_bytes(Path(source or name), _SECRET_MB).decode(errors="surrogateescape")
    if variable not in os.environ:
        raise InputError(f"{variable} is not set", where=f"--secret {name}", hint="Export it.")
    return name, os.environ[variable]
