"""Reject well-formed input that the standard frontend would reject before it builds anything.

Unknown flags are accepted, because BuildKit keeps adding new ones. So are the values within a
mount, which BuildKit checks only in the stages that it builds.
"""

from vbuild.core.dockerfile.mounts import mount_fields
from vbuild.core.dockerfile.nodes import Dockerfile, Flag, Instruction, ParseError
from vbuild.core.errors import did_you_mean

_MAY_BE_BARE = {"CMD", "ENTRYPOINT", "RUN"}
_KEYWORDS = _MAY_BE_BARE | {
    "ADD",
    "ARG",
    "COPY",
    "ENV",
    "EXPOSE",
    "FROM",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
}


def validate(dockerfile: Dockerfile) -> None:
    for instruction in dockerfile.instructions:
        _check_keyword(instruction)
        for flag in instruction.flags:
            if instruction.keyword == "RUN" and flag.name.lower() == "mount":
                _check_mount(flag)
    for instruction in dockerfile.preamble:
        if instruction.keyword != "ARG":
            raise ParseError(
                f"{instruction.keyword} comes before the first FROM",
                instruction.line,
                "Move it into a stage. Only ARG may stand here.",
            )


def _check_keyword(instruction: Instruction) -> None:
    keyword, line = instruction.keyword, instruction.line
    if keyword not in _KEYWORDS:
        shown = keyword[:40]
        raise ParseError(f"unknown instruction {shown!r}", line, _keyword_hint(shown))
    if not instruction.arguments and keyword not in _MAY_BE_BARE:
        raise ParseError(f"{keyword} has no arguments", line, "Add them, or remove the line.")


def _keyword_hint(keyword: str) -> str:
    if "\0" in keyword:
        return "The file looks like UTF-16. Save it as UTF-8."
    return (
        did_you_mean(keyword, _KEYWORDS)
        or "If this goes on from the line above, end that line with the escape character."
    )


def _check_mount(flag: Flag) -> None:
    if flag.name != "mount":
        raise ParseError(f"unknown flag --{flag.name}", flag.line, "Write --mount in lower case.")
    if not flag.value:
        raise ParseError(
            "--mount has no value", flag.line, "Write --mount=type=..., with no space."
        )
    if mount_fields(flag.value) is None:
        raise ParseError(
            "--mount has a stray double quote",
            flag.line,
            "Double quotes go around a whole field, as in '\"target=/a,b\"'.",
        )
