"""What a call is likely to need, going by the project's measurements."""

import bisect
import statistics
from collections import defaultdict

from vbuild.container.compile.measurements import UNMEASURED, Figure, key_of, kind_of

# A new file gets the figure that this share of the files of its kind stay within.
_USUAL = 0.9
# A file is long if starting it last would delay a cold build by this share, and these seconds.
_LONG_SHARE, _LONG_SECONDS = 1 / 8, 3
# The slots bound only the compilers. A build whose other programs take more CPU time than both of
# these must not be given more jobs than the builder has room for.
_UNMEASURED_SHARE, _UNMEASURED_SECONDS = 0.1, 30


class Estimates:
    def __init__(self, known: dict[str, Figure]) -> None:
        """`known` has the earlier builds' figures, by `key_of`."""
        self.unmeasured_seconds = known[UNMEASURED].seconds if UNMEASURED in known else None
        self._known = {key: figure for key, figure in known.items() if key != UNMEASURED}
        self.total_seconds = sum(figure.seconds for figure in self._known.values())
        self._peaks: defaultdict[str, list[float]] = defaultdict(list)
        self._times: defaultdict[str, list[float]] = defaultdict(list)
        for key, figure in self._known.items():
            self._note(key.partition(":")[2], figure)
        self._measured_before = {kind for kind, peaks in self._peaks.items() if peaks}

    def _note(self, kind: str, figure: Figure) -> None:
        bisect.insort(self._times[kind], figure.seconds)
        if figure.peak:
            bisect.insort(self._peaks[kind], figure.peak)

    def add(self, name: str, figure: Figure) -> None:
        """Take a figure of this build into account for the files that are new."""
        self._note(kind_of(name), figure)

    def memory(self, name: str, default: float) -> float:
        """Return the bytes for each thread. `default` is for a kind of file that was never seen."""
        if (own := self._known.get(key_of(name))) and own.peak:
            return own.peak
        usual = _usual(self._peaks[kind_of(name)])
        # The first files to finish are the small ones, so those can only raise the default.
        return usual if kind_of(name) in self._measured_before else max(usual, default)

    def seconds(self, name: str) -> float:
        own = self._known.get(key_of(name))
        return own.seconds if own else _usual(self._times[kind_of(name)])

    @property
    def slots_bound_the_build(self) -> bool:
        """Whether a cold build was seen to do nearly all of its work in the slots."""
        most = max(_UNMEASURED_SECONDS, _UNMEASURED_SHARE * self.total_seconds)
        return self.unmeasured_seconds is not None and self.unmeasured_seconds <= most

    def long_files(self, slots: int) -> set[str]:
        """Return the keys of the compiles that should start first."""
        times = {key: own.seconds for key, own in self._known.items() if key[-5:] != ":link"}
        if slots < 2 or len(times) <= slots:
            return set()
        by_share = _LONG_SHARE * self.total_seconds / slots
        least = max(_LONG_SECONDS, by_share, 2 * statistics.median(times.values()))
        return {key for key, seconds in times.items() if seconds >= least}


def _usual(ascending: list[float]) -> float:
    return ascending[int(_USUAL * len(ascending))] if ascending else 0
