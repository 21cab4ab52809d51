"""Progress on a terminal: a live row for each target."""

import threading
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from vbuild.core.report import words
from vbuild.core.report.display import Display
from vbuild.core.report.rows import Row

_ENDS = {"ok": ("\u2713", "green"), "failed": ("\u2717", "red"), "skipped": ("-", "dim")}
_FRAME_SECONDS = 1 / 8


class LiveDisplay(Display):
    def __init__(self, rows: Sequence[Row]) -> None:
        super().__init__(rows)
        self._console = Console(stderr=True, force_terminal=True, highlight=False)
        self._spinner = Spinner("dots")
        self._live = Live(
            console=self._console, get_renderable=self._render, transient=True, auto_refresh=False
        )
        self._ended = threading.Event()
        self._animation = threading.Thread(target=self._animate, daemon=True)

    def __enter__(self) -> None:
        self._live.start()
        self._animation.start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._animation.join()
        self._live.stop()

    def _animate(self) -> None:
        """Redraw the rows, less often while all are waiting, so that waiting uses little CPU."""
        while not self._ended.wait(1 if self._only_waits() else _FRAME_SECONDS):
            self._live.refresh()

    def _only_waits(self) -> bool:
        active = [row for row in self.rows if row.result.started and not row.result.ended]
        return bool(active) and all(row.waiting for row in active)

    def output(self, row: Row, line: str) -> None:
        pass

    def waiting(self, row: Row) -> None:
        pass

    def write(self, text: str, colour: str | None = None) -> None:
        first, newline, rest = text.partition("\n")
        self._console.print(Text.assemble((first, colour or ""), newline, rest), soft_wrap=True)

    def _render(self) -> Group:
        rows, room = list(self.rows), max(1, self._console.height - 2)
        if len(rows) > room:
            rows.sort(key=lambda row: (bool(row.result.ended), not row.result.started))
        width = max(len(row.name) for row in rows)
        lines = [
            line for row in rows[:room] for line in self._lines(row, width, len(rows) * 3 < room)
        ]
        more = [Text(f"  and {len(rows) - room} more", "dim")] if len(rows) > room else []
        return Group(*lines, *more)

    def _lines(self, row: Row, width: int, may_wrap: bool) -> list[Text]:
        mark: Text | tuple[str, str] = (" ", "")
        doing = ("queued", "dim")
        if row.result.ended:
            mark = _ENDS[row.result.status]
            doing = (row.result.status, mark[1])
        elif row.result.started:
            mark = Text(str(self._spinner.render(self._console.get_time())), "cyan")
            doing = (f"{row.stage or 'starting'} {row.progress}", "")
            doing = ("waiting", "yellow") if row.waiting else doing
        time = words.duration(row.result.seconds) if row.result.started else ""
        line = Text.assemble(mark, f" {row.name:<{width}} ", (f"{time:>6}  ", "dim"), doing)
        lines = [line]
        if row.waiting and not row.result.ended:
            what = Text(f" for {row.waiting}", "yellow")
            if may_wrap and len(line) + len(what) > self._console.width:
                lines.append(Text("   ") + what)
            else:
                line.append(what)
        line.no_wrap, line.overflow = True, "ellipsis"
        return lines
