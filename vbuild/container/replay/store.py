"""The records of earlier builds, and the files that they wrote.

`records/KEY-ID` is a line of JSON that lists what the record needs from the store, and then the
record as compressed JSON. `blobs/DIGEST` is a file's content. Anything damaged counts as missing.
"""

import json
import os
import shutil
import stat
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vbuild.container.file_status import status_of
from vbuild.container.replay import wheel_blobs
from vbuild.container.replay.files import CONTENT, Files
from vbuild.container.replay.record import Output, Record
from vbuild.container.replay.restore import Content
from vbuild.container.replay.spares import Spares

MOST_BYTES = 20 * 2**30
# Beside what the last build used, the store keeps as much again of older records, or this much.
_ROOM_FOR_OLDER = 100 * 2**20
_MOST_OF_ONE_COMMAND = 6
_SMALLEST_ON_DISK = 4096


class Store:
    def __init__(self, folder: Path, files: Files, spares: Spares) -> None:
        self._records, self._blobs = folder / "records", folder / "blobs"
        self._files, self._spares = files, spares
        for own in (self._records, self._blobs):
            own.mkdir(parents=True, exist_ok=True)
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        for name in self._newest_first():
            self._names[name.partition("-")[0]].append(name)
        self._used: set[str] = set()
        self.was_empty = not self._names

    def _newest_first(self) -> list[str]:
        with os.scandir(self._records) as entries:
            return [e.name for e in sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns)]

    def records_of(self, key: str) -> Iterator[tuple[str, Record]]:
        """Yield the records of earlier builds. Each stands for one run of its command."""
        for name in self._names.get(key, ()):
            if name in self._used:
                continue
            try:
                packed = (self._records / name).read_bytes().partition(b"\n")[2]
                record = Record(**json.loads(zlib.decompress(packed)))
                record.outputs = [Output(*row) for row in record.outputs]
            except (OSError, ValueError, TypeError, zlib.error):
                continue
            yield name, record

    def blob(self, digest: str) -> Path:
        return self._blobs / digest

    def contents(self, record: Record) -> dict[str, Content] | None:
        """Return where each output's content is, or None if any is damaged or missing.

        All is checked first, so that a replay never has to stop halfway.
        """
        found, is_whole = {}, True
        old = {path: fact for aspect, path, fact in record.facts if aspect == CONTENT}
        for output in record.outputs:
            is_same = output.in_place and old.get(output.path) == output.content
            if not stat.S_ISREG(output.mode) or output.link_to or is_same:
                continue
            blob = self.blob(output.content)
            if blob.exists() and not output.in_place and (spare := self._spares.take(blob.name)):
                found[output.path] = Content(spare, is_spare=True)
            elif not blob.exists() and (wheel := self._joined(blob.name)):
                found[output.path] = Content(wheel, is_spare=True)
            elif self._has_content(blob, blob.name):
                found[output.path] = Content(blob, is_spare=False)
            else:
                blob.unlink(missing_ok=True)
                is_whole = False
        return found if is_whole else None

    def _joined(self, digest: str) -> Path | None:
        parts, wheel = self.blob(digest + wheel_blobs.SUFFIX), self._spares.new_path()
        with suppress(OSError, ValueError, TypeError):
            wheel_blobs.join(parts, self.blob, wheel)
        return wheel if self._has_content(wheel, digest) else None

    def _has_content(self, path: Path, digest: str) -> bool:
        status = status_of(str(path))
        return bool(status and self._files.digest(str(path), status) == digest)

    def mark_used(self, name: str, record: Record) -> None:
        self._used.update(record.inner, [name])
        with suppress(OSError):
            os.utime(self._records / name)

    def add(self, key: str, record: Record) -> str | None:
        """Return the record's name, or None if it would hold a secret: stores are exported."""
        text = json.dumps(vars(record), separators=(",", ":"))
        if secrets := self._files.secrets:
            streams = ("".join(p for s, p in record.printed if s == stream) for stream in (1, 2))
            targets = (output.content for output in record.outputs)
            words = "\n".join([text, *streams, *targets, *record.notes, *record.answers])
            if secrets.is_in(os.fsencode(words)) or self._files.with_secret & record.blobs.keys():
                return None
        name = f"{key}-{os.urandom(6).hex()}"
        draft = self._blobs / f"draft-{name}"
        needs = {digest: output.size for digest, output in record.blobs.items()}
        for digest, output in record.blobs.items():
            if self.blob(digest).exists():
                continue
            members = wheel_blobs.large_members(output.path) if output.path.endswith(".whl") else []
            if shared := [m for m in members if m[2] in needs or self.blob(m[2]).exists()]:
                wheel_blobs.split(output.path, shared, draft)
                del needs[digest]
                digest += wheel_blobs.SUFFIX
                needs |= {digest: draft.stat().st_size, **{own: size for _, size, own in shared}}
            else:
                shutil.copyfile(output.path, draft)
            draft.replace(self.blob(digest))
        draft.write_bytes(json.dumps(needs).encode() + b"\n" + zlib.compress(text.encode(), 3))
        draft.replace(self._records / name)
        self._used.update(record.inner, [name])
        return name

    def trim(self, *, is_complete: bool) -> None:
        """Keep what this build used, and the newest of the rest as far as there is room.

        A build that is not complete has not shown which records are still needed.
        """
        names = sorted(self._newest_first(), key=lambda name: name not in self._used)
        kept: set[str] = set()
        total, limit, of_key = 0, MOST_BYTES, Counter[str]()
        for name in names:
            if is_complete and name not in self._used:
                is_complete, limit = False, min(limit, total + max(total, _ROOM_FOR_OLDER))
            path, key = self._records / name, name.partition("-")[0]
            try:
                with path.open("rb") as file:
                    needs = json.loads(file.readline())
                sizes = [path.stat().st_size, *(needs[d] for d in needs.keys() - kept)]
                size = sum(max(own, _SMALLEST_ON_DISK) for own in sizes)
            except (OSError, ValueError, TypeError, AttributeError):
                path.unlink(missing_ok=True)
                continue
            is_surplus = of_key[key] >= _MOST_OF_ONE_COMMAND and name not in self._used
            if is_surplus or total + size > limit:
                path.unlink()
            else:
                total, of_key[key] = total + size, of_key[key] + 1
                kept.update(needs)
        for path in self._blobs.iterdir():
            if path.name not in kept:
                path.unlink()
        self._spares.end_build(self._files)
