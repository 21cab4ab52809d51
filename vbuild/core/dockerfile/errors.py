"""The parser's internal error, which has a line number but no file name."""


class ParseError(Exception):
    """`parse` turns this into an InputError."""

    def __init__(self, message: str, line: int, hint: str) -> None:
        super().__init__(message)
        self.message = message
        self.line = line
        self.hint = hint
