"""Shell words as BuildKit sees them when it looks for heredocs. The escape is a backslash.

BuildKit splits a line in three ways, none of them a shell's: this one, and the two of arguments.py.
`lint --fix` must agree with each to the byte, so no shell parser can serve.
"""

import re

from vbuild.core.dockerfile.lines import SPACE, skip

_PARAMETER = re.compile(r"\$\{(?![{}:])(?:\d+|[-@*#?$!]|\w*)")
_OPERATOR = re.compile(r"\}|:[^#%]|[-+?#%]|//?")
_QUOTED = re.compile(r"""'([^']*)'?|"((?:[^"\\]|\\.)*)"?|\\(.?)""")
_ESCAPE_IN_QUOTES = re.compile(r'\\(["$\\])')


def split_words(text: str) -> list[str]:
    """Split into words as written. Return none if BuildKit cannot parse a quote or a `${...}`."""
    words = []
    position = 0
    while (start := skip(text, position, SPACE)) < len(text):
        try:
            position = _word_end(text, start)
        except ValueError:
            return []
        words.append(text[start:position])
    return words


def _word_end(text: str, position: int) -> int:
    awaited: list[str] = []  # a stack instead of recursion, so deep nesting cannot overflow
    while position < len(text) and (awaited or text[position] not in SPACE):
        position = _step(text, position, awaited)
    if awaited:
        raise ValueError(f"no closing {awaited[-1]}")
    return position


def _step(text: str, position: int, awaited: list[str]) -> int:
    """Skip one token, and update `awaited`, the stack of expected closing characters."""
    char = text[position]
    closer = awaited[-1] if awaited else ""
    if char == closer:
        awaited.pop()
    elif closer == "'":
        pass
    elif char == "\\" or text.startswith("$$", position):
        return position + 2
    elif text.startswith("${", position):
        return _open_expansion(text, position, awaited)
    elif closer != '"' and char in "'\"":
        awaited.append(char)
    elif text.startswith("<<", position):
        return skip(text, position + 2, " \t\r")  # `<< EOF` is one word
    return position + 1


def _open_expansion(text: str, position: int, awaited: list[str]) -> int:
    parameter = _PARAMETER.match(text, position)
    operator = _OPERATOR.match(text, parameter.end()) if parameter else None
    if operator is None:
        raise ValueError("unsupported expansion")
    if operator[0] != "}":
        awaited.append("}")
    if operator[0].startswith("/"):
        awaited.append("/")
    return operator.end()


def unquote(word: str) -> str:
    """A word without its quotes and escapes. Variables stay as written."""
    return _QUOTED.sub(_unquoted_part, word)


def _unquoted_part(match: re.Match[str]) -> str:
    single, double, escaped = match.groups("")
    return single + _ESCAPE_IN_QUOTES.sub(r"\1", double) + escaped
