"""The CI pipelines of a first manifest."""

import json
import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vbuild.core.project.git import top_of


def add_pipelines(data: dict[str, Any], root: Path, asked: str | None) -> list[tuple[str, str]]:
    """Add the CI settings to a manifest's data, and return what to tell the user."""
    # GitHub reads workflows only at the top of the repository.
    top = top_of(root)
    folders = {"github": top / ".github", "buildkite": root / ".buildkite"}
    services = [asked] if asked else [name for name, path in folders.items() if path.is_dir()]
    render, findings = dict(data.get("render", {})), []
    if "buildkite" not in services:
        render["pipeline"] = False
    if services:
        # Lint only these files: the rest of the repository may have findings unrelated to wheels.
        data["ci"] = {"lint": [data.get("dockerfile") or render.get("dir", "docker")]}
    if source := _own_source():
        data.setdefault("ci", {})["install"] = source
    if "github" in services:
        names = ("wheels", "vbuild", f"vbuild-{root.name}")
        paths = [top / ".github/workflows" / f"{name}.yml" for name in names]
        path = next((path for path in paths if not path.exists()), paths[-1])
        render["github"] = os.path.relpath(path, root)
        findings.append(("ci", f"`vbuild render` writes {render['github']}"))
        findings.append(
            ("pypi", 'accepts only wheels without a label such as +cu129: see "wheel.label"')
        )
        if not source:
            findings.append(("check", 'set "ci.install" to the git URL of vbuild, for the runners'))
    if render:
        data["render"] = render
    return findings


def _own_source() -> str | None:
    """Return the address that this vbuild was installed from (PEP 610), if others can reach it."""
    with suppress(PackageNotFoundError, ValueError, KeyError, TypeError):
        origin = json.loads(distribution("vbuild").read_text("direct_url.json") or "")
        address = urlsplit(origin["url"])
        if address.scheme not in ("https", "http", "git") or "@" in address.netloc or address.query:
            return None
        fields = {"subdirectory": origin.get("subdirectory")}
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        else:
            url = origin["url"]
            fields["sha256"] = origin["archive_info"].get("hashes", {}).get("sha256")
        fragment = "&".join(f"{name}={value}" for name, value in fields.items() if value)
        return f"{url}#{fragment}".removesuffix("#")
    return None
