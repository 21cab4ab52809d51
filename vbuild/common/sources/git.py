"""Clone a repository at one commit, with its submodules and the tags that give its version."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from vbuild.common.protocol.checkout import HOOK_VARIABLES
from vbuild.common.sources import SourceError
from vbuild.common.sources.web import LOG_IN, Network

# Every user must get the same files, whatever their own settings are.
_SETTINGS = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.hooksPath=/dev/null",
    "apply.whitespace=nowarn",
)
_CREDENTIAL_HELPER = """\
import netrc, sys, urllib.parse
asked = dict(line.rstrip("\\n").partition("=")[::2] for line in sys.stdin)
host = urllib.parse.urlsplit("//" + asked.get("host", "")).hostname
if sys.argv[2] == "get" and (entry := netrc.netrc(sys.argv[1]).authenticators(host)):
    print(f"username={entry[0]}\\npassword={entry[2]}")
"""


def run_git(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None, stdin: bytes = b""
) -> tuple[bool, str]:
    """Return whether it has passed, and then its output or else its errors."""
    env = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
    env |= {**(variables or {}), "LC_ALL": "C"}
    command = ["git", "-C", str(folder), *(w for one in _SETTINGS for w in ("-c", one)), *arguments]
    try:
        done = subprocess.run(command, env=env, input=stdin, capture_output=True)
    except FileNotFoundError as error:
        raise SourceError("needs git, which is not installed", "Install git.") from error
    return not done.returncode, os.fsdecode(done.stderr if done.returncode else done.stdout).strip()


def clone(url: str, revision: str, folder: Path, network: Network) -> str:
    """Return the commit. An empty `revision` stands for the default branch."""
    variables = dict(network.git_variables)
    variables |= {"GIT_SSL_CAINFO": network.ca_bundle} if network.ca_bundle else {}
    # Only a repository on this machine may have submodules on it.
    options = ["-c", f"protocol.file.allow={'always' if url.startswith('file:') else 'user'}"]
    if network.netrc:
        helper = shlex.join([sys.executable, "-IS", "-c", _CREDENTIAL_HELPER, network.netrc])
        options += ["-c", f"credential.helper=!{helper}"]

    def git(failure: str, *arguments: str) -> str:
        has_passed, said = run_git(folder, *options, *arguments, variables=variables)
        if not has_passed:
            hint = f"Check the URL. {LOG_IN} Over SSH, git uses your agent, or that of --ssh."
            raise SourceError("\n  ".join([f"{failure}:", *said.splitlines()[-6:]]), hint)
        return said

    folder.mkdir()
    flags = "--quiet", "--no-checkout", "--filter=blob:none", "--origin=origin"
    git(f"could not clone {url}", "clone", *flags, "--", url, ".")
    names = [f"refs/tags/{revision}", f"refs/remotes/origin/{revision}", revision]
    for name in names if revision else ["HEAD"]:
        is_known, commit = run_git(folder, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        if is_known:
            break
    else:
        # A pull request's commits are on no branch.
        failure = f"{url} has no branch, tag or commit {revision or 'yet'}"
        git(failure, "fetch", "--quiet", "origin", revision or "HEAD")
        commit = git(failure, "rev-parse", "FETCH_HEAD^{commit}")
    git(f"could not check out {commit}", "checkout", "--quiet", "--detach", commit)
    git("could not fetch its submodules", "submodule", "update", "--quiet", "--init", "--recursive")
    return commit
