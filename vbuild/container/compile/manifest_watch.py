"""Find out whether the project's build reads the manifest.

Few builds do, and an edit to a key such as "test.command" should not compile anything. So
`vbuild build` keeps the manifest out of the compile's sources, and the step puts a placeholder
there. If anything opens the placeholder, the step fails at once, and so no layer is cached. The
host then builds again with the real file.
"""

import ctypes
import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vbuild.container.reporting import send
from vbuild.protocol.events import ManifestNeeded

PLACEHOLDER = b"{}\n"
_IN_OPEN = 0x20
_giving_up = threading.Lock()


def _give_up() -> None:
    with _giving_up:
        send(ManifestNeeded())
        # When the step's first process exits, the whole container stops.
        os._exit(1)


@contextmanager
def watching(placeholder: Path | None) -> Iterator[Callable[[], None]]:
    """Yield a function that ends the step immediately if the placeholder has been opened."""
    if placeholder is None:
        yield lambda: None
        return
    libc = ctypes.CDLL(None)
    opens = libc.inotify_init1(os.O_CLOEXEC)
    if opens < 0 or libc.inotify_add_watch(opens, os.fsencode(placeholder), _IN_OPEN) < 0:
        # The file cannot be watched here, so assume that the build needs it.
        _give_up()

    # `over` becomes readable when the watch ends.
    over, end_watch = os.pipe()

    def check(timeout: float | None = 0) -> None:
        # Any event counts: the kernel also reports that a file was replaced or removed.
        if opens in select.select([opens, over], [], [], timeout)[0]:
            _give_up()

    (watcher := threading.Thread(target=check, args=[None])).start()
    try:
        yield check
    finally:
        os.close(end_watch)
        watcher.join()
        check()
