"""Where a Dockerfile gets vbuild's programs: from "ci.install", or else from an archive."""

import gzip
import io
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

from vbuild.common.protocol.files import PROGRAMS_FILE
from vbuild.common.protocol.programs import program_files
from vbuild.core.manifest import Manifest
from vbuild.core.project import Project
from vbuild.core.render import layout

# A builder can fetch these. It has no SSH keys, and none of this machine's files or variables.
# A login or a query may hold a token, which BuildKit would print.
_ADDRESS = re.compile(r"(vbuild *@ *)?(git\+)?(https?|git)://[^\s$@?/]+/[^\s$?]+")


class Release(NamedTuple):
    url: str = ""
    path: Path = Path(PROGRAMS_FILE)
    """Without a URL: vbuild's package folder, its wheel, or the archive of its programs."""

    @property
    def is_archive(self) -> bool:
        return not self.url and self.path.name == PROGRAMS_FILE


def find_release(manifest: Manifest, project: Project) -> Release:
    source = (manifest.document.ci.install or "").strip()
    if _ADDRESS.fullmatch(source):
        return Release(url=source)
    if source:
        path = manifest.resolve(source)
        path = path if re.fullmatch(r"[\w.+-]+\.whl", path.name) else path / "vbuild"
        if path.exists() and layout.is_sent_to_docker(path, manifest, project):
            return Release(path=path)
    return Release(path=layout.folder(manifest) / PROGRAMS_FILE)


def programs_archive(level: int = 9) -> bytes:
    with tarfile.open(fileobj=(plain := io.BytesIO()), mode="w") as archive:
        for name, text in program_files().items():
            member, content = tarfile.TarInfo(name), text.encode()
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(plain.getvalue(), level, mtime=0)
