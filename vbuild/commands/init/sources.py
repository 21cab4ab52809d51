"""`init --from`: read other people's packages, and write their entries."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from vbuild.commands.init.packages import package_settings
from vbuild.commands.init.variants import cuda_settings, given
from vbuild.common.protocol.redact import tokens_in_urls
from vbuild.common.sources import spec
from vbuild.common.sources.web import without_login
from vbuild.core.errors import InputError
from vbuild.core.jobs.access import Access
from vbuild.core.jobs.fetching import fetch_source
from vbuild.core.jobs.options import Options
from vbuild.core.manifest.source import Source
from vbuild.core.project.survey import Survey, survey
from vbuild.core.text import shown


class Found(NamedTuple):
    source: str
    survey: Survey


def survey_sources(
    texts: Sequence[str], options: Options, stated: dict[str, str]
) -> dict[str, Found]:
    """Return each source by its package's name. `stated` has the manifest's indexes."""
    found: dict[str, Found] = {}
    for text in map(str.strip, texts):
        try:
            source = spec.parse(text)
        except ValueError as error:
            raise InputError(str(error), where="--from") from error
        pin, top = fetch_source(text, None, options, stated, f"--from {text}")
        folder = top / source.subdirectory
        try:
            own = survey(folder)
        except InputError as error:
            if error.where == str(folder):
                error.hint = "Name the package's folder after its URL, as in #subdirectory=python."
                error.where = ""
            error.where = f"--from {text}: {error.where}".replace(f"{shown(top)}/", "").rstrip(": ")
            raise
        if own.package.folder != folder and source.subdirectory == "." and source.url:
            text += (
                f"{'&' if '#' in text else '#'}subdirectory={own.package.folder.relative_to(top)}"
            )
        elif not (source.url or source.versions):
            text = f"{source.name}=={pin.version}"
        guess = re.sub(
            r"(-v?\d.*)?(\.git|\.tar\.\w+|\.zip)?$", "", source.url.rstrip("/").rpartition("/")[2]
        )
        name = canonicalize_name(source.name or own.package.name or guess)
        if name in found:
            raise InputError(
                f"names {name} twice", where="--from", hint="A manifest has one release of it."
            )
        found[name] = Found(text, replace(own, package=replace(own.package, top=top)))
    return found


def index_settings(options: Options, findings: list[tuple[str, str]]) -> dict[str, Any]:
    """Return the keys for the flags' indexes. Without them, a build would ask PyPI."""
    urls = Access(options).urls
    further = list(map(without_login, urls.get("VBUILD_EXTRA_INDEX_URL", "").split()))
    default = without_login(urls.get("VBUILD_INDEX_URL", ""))
    if any(tokens_in_urls(" ".join([default, *further]))):
        findings.append(("index", "its URL may hold a token, so give each build the same flag"))
        return {}
    return given({"index_url": default, "extra_index_urls": further})


def source_entry(
    name: str, found: Found, gpus: Sequence[str], *, has_cpu: bool, on_torch: bool
) -> dict[str, Any]:
    """`gpus` are those of all CUDA variants. `on_torch` is whether the variants name a torch."""
    own = found.survey
    entry: dict[str, Any] = {"source": found.source}
    if not (own.package.name or spec.parse(found.source).name):
        entry["name"] = name
    for_cuda = cuda_settings(own.habits, gpus, on_torch=own.uses_torch) if gpus else {}
    if has_cpu and for_cuda.keys() & {"env", "config_settings"}:
        entry["targets"] = ["cu*"]
    if on_torch and not own.uses_torch:
        entry["torch"] = None
    env = {**own.habits.env, **for_cuda.get("env", {})}
    return entry | for_cuda | ({"env": env} if env else {}) | package_settings(own)


def with_packages(source: Source, entries: str) -> str:
    """Add a JSON object's entries to a manifest's "packages", and change nothing else."""
    text, spans = source.text, source.spans
    indent = found[1] if (found := re.search(r'\n([ \t]*)"', text)) else "  "
    lines = entries.replace("\n", f"\n{indent}")
    if ends := [end for key, (_, end) in spans.items() if len(key) == 2 and key[0] == "packages"]:
        return f"{text[: max(ends)]},{lines[1:-1].rstrip()}{text[max(ends) :]}"
    if ("packages",) in spans:
        start, end = spans["packages",]
        return text[:start] + lines + text[end:]
    end = max(end for key, (_, end) in spans.items() if len(key) == 1)
    return f'{text[:end]},\n{indent}"packages": {lines}{text[end:]}'
