"""Read a compiler's arguments. This is imported for each compile, so it imports next to nothing."""

import os

SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".s", ".S")


def depfile_of(arguments: list[str]) -> str | None:
    """Where a compile writes its dependencies, if its arguments say so."""
    found = None
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if argument in ("-MF", "--dependency-output"):
            found = following
        elif argument.startswith("-MF"):
            found = argument[3:].removeprefix("=")
        elif argument.startswith(("-Wp,-MD,", "-Wp,-MMD,")):
            found = argument.split(",")[2]
    return found


def output_of(arguments: list[str]) -> str | None:
    """Return the file that a compiler is told to write."""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if argument in ("-o", "--output-file"):
            return following
        if argument.startswith(("--output-file=", "-o")) and "." in argument:
            return argument.removeprefix("--output-file=").removeprefix("-o")
    return None


def default_depfile(arguments: list[str]) -> str:
    sources = [path.rpartition("/")[2] for path in arguments if path.endswith(SOURCES)]
    return os.path.splitext(output_of(arguments) or [*sources, "a"][0])[0] + ".d"
