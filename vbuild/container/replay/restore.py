"""Put a record's outputs back, as if the command had just run."""

import os
import re
import shutil
import stat
import time
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from vbuild.common.protocol.files import remove
from vbuild.container.file_status import status_of
from vbuild.container.replay.files import SECOND, Files, wait_until_after
from vbuild.container.replay.record import NINJA_LOG, Output, Record

# Python's float holds a time only to a quarter of a microsecond.
_STEP = 500
_TIME_IN_NINJA_LOG = re.compile(rb"(?m)^(\d+\t\d+\t)(\d+)")


class Content(NamedTuple):
    path: Path
    is_spare: bool
    """Whether it may be moved. Otherwise it is copied."""


def restore(record: Record, files: Files, contents: Mapping[str, Content]) -> None:
    """New files get the present time, in the order in which the command wrote them."""
    outputs = record.outputs
    copied = {o.time_of: os.lstat(o.time_of).st_mtime_ns for o in outputs if o.time_of}
    old_times, now = sorted({o.time for o in outputs if o.is_new}), time.time_ns()

    def new_time(old: int) -> int:
        return now + _STEP * (bisect_left(old_times, old) + bisect_right(old_times, old))

    def in_log(found: re.Match[bytes]) -> bytes:
        old = int(found[2])
        return b"%s%d" % (found[1], new_time(old) if old >= record.build_began else old)

    def finish(output: Output, path: Path) -> None:
        if output.path.endswith(NINJA_LOG) and stat.S_ISREG(output.mode):
            path.write_bytes(_TIME_IN_NINJA_LOG.sub(in_log, path.read_bytes()))
        moment = new_time(output.time) if output.is_new else copied.get(output.time_of, output.time)
        if output.time_of and not output.time % SECOND:
            moment -= moment % SECOND
        if output.owner:
            os.lchown(path, *output.owner)
        if not stat.S_ISLNK(output.mode):
            path.chmod(stat.S_IMODE(output.mode))
        os.utime(path, ns=(moment, moment), follow_symlinks=False)

    # A folder comes before what is in it, so nothing is removed through a link that it replaces.
    for output in outputs:
        old = status_of(output.path)
        if old and stat.S_IFMT(old.mode) != stat.S_IFMT(output.mode):
            remove(Path(output.path))
    folders = [output for output in outputs if stat.S_ISDIR(output.mode)]
    for output in folders:
        Path(output.path).mkdir(exist_ok=True)
    # Another process may be waiting for one of these. So each appears whole, and in its turn.
    others = (output for output in outputs if output.mode and not stat.S_ISDIR(output.mode))
    for output in sorted(others, key=lambda output: output.time):
        written = _write(output, contents.get(output.path))
        finish(output, written)
        written.replace(output.path)
        if written != Path(output.path):
            # Renaming does nothing if both are links to one file.
            written.unlink(missing_ok=True)
    # Writing in a folder changes its time, and its mode may forbid that.
    for output in reversed(folders):
        finish(output, Path(output.path))
    if outputs:
        wait_until_after(max(time.time_ns(), now + 2 * _STEP * len(old_times)))
    for output in outputs:
        status = status_of(output.path)
        if status and status.is_file and not output.path.endswith(NINJA_LOG):
            files.digests[status] = output.content


def _write(output: Output, content: Content | None) -> Path:
    """Return the file that has the output's content: a draft beside it, or the output itself."""
    path = Path(output.path)
    draft = path.with_name(f".vbuild-{os.urandom(4).hex()}")
    if output.link_to:
        os.link(output.link_to, draft)
    elif stat.S_ISLNK(output.mode):
        draft.symlink_to(output.content)
    elif not content:
        return path
    elif output.in_place:
        path.chmod(output.mode | stat.S_IWUSR)
        return shutil.copyfile(content.path, path)
    elif content.is_spare:
        shutil.move(content.path, draft)
    else:
        shutil.copyfile(content.path, draft)
    return draft
