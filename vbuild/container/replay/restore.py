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

from vbuild.container.replay.files import SECOND, Files, status_of, wait_until_after
from vbuild.container.replay.record import NINJA_LOG, Output, Record
from vbuild.protocol.files import remove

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

    for output in outputs:
        _put(output, contents.get(output.path))
        if output.path.endswith(NINJA_LOG) and stat.S_ISREG(output.mode):
            log = Path(output.path)
            log.write_bytes(_TIME_IN_NINJA_LOG.sub(in_log, log.read_bytes()))
    # A folder comes last, because writing in it changes its time, and its mode may forbid that.
    for output in filter(lambda output: output.mode, reversed(outputs)):
        moment = new_time(output.time) if output.is_new else copied.get(output.time_of, output.time)
        if output.time_of and not output.time % SECOND:
            moment -= moment % SECOND
        if output.owner:
            os.lchown(output.path, *output.owner)
        if not stat.S_ISLNK(output.mode):
            os.chmod(output.path, stat.S_IMODE(output.mode))
        os.utime(output.path, ns=(moment, moment), follow_symlinks=False)
    if outputs:
        wait_until_after(max(time.time_ns(), now + 2 * _STEP * len(old_times)))
    for output in outputs:
        status = status_of(output.path)
        if status and status.is_file and not output.path.endswith(NINJA_LOG):
            files.digests[status] = output.content


def _put(output: Output, content: Content | None) -> None:
    path, old = Path(output.path), status_of(output.path)
    is_folder = stat.S_ISDIR(output.mode)
    if old and old.is_folder and is_folder:
        return
    if old and output.in_place and not output.link_to:
        path.chmod(old.mode | stat.S_IWUSR)
    elif old:
        remove(path)
    if is_folder:
        path.mkdir()
    elif output.link_to:
        os.link(output.link_to, path)
    elif stat.S_ISLNK(output.mode):
        path.symlink_to(output.content)
    elif content and content.is_spare:
        shutil.move(content.path, path)
    elif content:
        shutil.copyfile(content.path, path)
