"""The `git` shim for git_history.py: `git_shim GIT REPOSITORY DIRTY TREE PACKAGE ARGUMENT...`.

Only queries about the project itself go to REPOSITORY. All other calls go to git unchanged.
"""

import os
import subprocess
import sys

_QUESTIONS = {
    *("describe", "rev-parse", "rev-list", "log", "show", "tag", "branch", "for-each-ref"),
    *("show-ref", "name-rev", "symbolic-ref"),
}
# These commands need file contents, which the repository lacks. DIRTY gives their answer.
_ABOUT_CHANGES = {"status", "diff", "diff-index", "diff-files", "update-index"}


def main() -> int:
    git, repository, dirty, tree, package, *given = sys.argv[1:]
    rest, folder = list(given), os.path.realpath(".")
    while len(rest) > 1 and rest[0] in ("-C", "-c", "--no-pager"):
        if rest[0] == "-C":
            folder = os.path.realpath(rest[1] if rest[1].startswith("/") else f"{folder}/{rest[1]}")
        rest = rest[1 if rest[0] == "--no-pager" else 2 :]
    command, *arguments = rest or [""]
    ours = folder in (tree, package) and "GIT_DIR" not in os.environ
    if not ours or command not in _QUESTIONS | _ABOUT_CHANGES or "--no-index" in arguments:
        os.execv(git, ["git", *given])
    if command in _ABOUT_CHANGES:
        if dirty and command != "update-index" and "--quiet" not in arguments:
            print(" M .")
        return int(bool(dirty and {"--quiet", "--exit-code"}.intersection(arguments)))
    env = {**os.environ, "GIT_DIR": repository, "GIT_WORK_TREE": tree}
    if command == "show" and {"-s", "--no-patch"}.intersection(arguments):
        command, arguments = (
            "log",
            ["--no-walk", *(a for a in arguments if a not in ("-s", "--no-patch"))],
        )
    if command != "describe":
        return subprocess.run([git, command, *arguments], env=env, cwd=folder).returncode
    marks = [a.partition("=")[2] or "-dirty" for a in arguments if a.startswith("--dirty")]
    plain = [a for a in arguments if not a.startswith(("--dirty", "--broken"))]
    done = subprocess.run([git, command, *plain], env=env, stdout=subprocess.PIPE, text=True)
    if done.stdout:
        print(done.stdout.rstrip("\n") + (marks[-1] if dirty and marks else ""))
    return done.returncode
