"""Choose the display that suits the environment, and import only that one."""

import os
import sys
from collections.abc import Sequence

from vbuild.core.report.display import Display
from vbuild.core.report.rows import Row


def choose_display(rows: Sequence[Row], progress: str) -> Display:
    terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    if progress == "auto" and os.environ.get("BUILDKITE") == "true":
        from vbuild.core.report.buildkite import BuildkiteDisplay

        return BuildkiteDisplay(rows)
    if progress == "tty" or (progress == "auto" and terminal):
        from vbuild.core.report.live import LiveDisplay

        return LiveDisplay(rows)
    return Display(rows, quiet=progress == "quiet")
