"""The errors that vbuild reports without a traceback, each with its exit code."""

from collections.abc import Iterable


class VbuildError(Exception):
    """What is wrong, where it is, and what to do about it."""

    exit_code = 1

    def __init__(self, message: str, *, where: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.where = where
        self.hint = hint

    def __str__(self) -> str:
        text = f"{self.where}: {self.message}" if self.where else self.message
        return f"{text}\n  {self.hint}" if self.hint else text


class BuildError(VbuildError):
    """A build or a check failed."""


class InputError(VbuildError):
    """Bad usage, or a file that cannot be used as it is."""

    exit_code = 2


class EngineError(VbuildError):
    """Docker is missing, unreachable or too old."""

    exit_code = 3


class TimeLimitError(VbuildError):
    """A build has reached its --time-limit, and can go on in another run."""

    exit_code = 4


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """A hint that names the choice nearest to a mistyped word, if one is near."""
    import difflib

    near = difflib.get_close_matches(word, list(choices), n=1)
    return f'Did you mean "{near[0]}"?' if near else None
