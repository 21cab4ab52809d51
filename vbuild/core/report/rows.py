"""What a display shows for a target while it builds. No build logic depends on a row."""

from dataclasses import dataclass

from vbuild.core.report.results import TargetResult


@dataclass
class Row:
    result: TargetResult
    stage: str = ""
    progress: str = ""
    waiting: str = ""
    """The lock that it waits for, if any."""

    @property
    def name(self) -> str:
        return self.result.name
