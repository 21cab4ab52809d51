"""Read a compiler's arguments. This is imported for each compile, so it imports next to nothing."""

import os

SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".s", ".S")
COMPILES = {"-c", "--compile", "-dc", "--device-c"}
_QUESTIONS = ("--version", "-dump", "-print-", "--print-", "--help", "--list-gpu")
# CMake and meson test the compiler in these folders, and autoconf with this file.
_PROBES = (
    "/CMakeScratch/",
    "/CMakeTmp",
    "/CompilerId",
    "/CMakeFiles/CheckCUDA/",
    "/meson-private/",
)
_AUTOCONF_PROBE = " conftest."


def is_question(arguments: list[str]) -> bool:
    """Whether a call only asks about the compiler, as `gcc --version` does."""
    return len(arguments) < 2 or any(argument.startswith(_QUESTIONS) for argument in arguments)


def is_probe(folder: str, arguments: list[str]) -> bool:
    """Whether a call is a configure step's test of the compiler, which makes nothing to ship."""
    place = " ".join([f"{folder}/", *arguments])
    return any(mark in place for mark in (*_PROBES, _AUTOCONF_PROBE))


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
