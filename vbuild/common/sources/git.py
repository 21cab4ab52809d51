"""Clone a repository at one commit, with its submodules and the tags that give its version."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from vbuild.common.protocol.checkout import HOOK_VARIABLES
from vbuild.common.sources import GIT, REFRESH, Pin, SourceError
from vbuild.common.sources.web import LOG_IN, Network, read_netrc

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


def clone(url: str, revision: str, locked: Pin | None, folder: Path, network: Network) -> Pin:
    """An empty `revision` stands for the default branch."""
    variables = dict(network.git_variables)
    variables |= {"GIT_SSL_CAINFO": network.ca_bundle} if network.ca_bundle else {}
    # Only a repository on this machine may have submodules on it.
    options = ["-c", f"protocol.file.allow={'always' if url.startswith('file:') else 'user'}"]
    options += _login_options(url, network.netrc) if network.netrc else []
    revision = locked.content.removeprefix(GIT) if locked else revision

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
    return Pin(GIT + commit, _settle_tags(folder, revision, locked))


def _login_options(url: str, file: str) -> list[str]:
    """For a host in the netrc, turn the user's own helpers off: one might save that login."""
    hosts, parts = read_netrc(file).hosts, urlsplit(url)
    servers = [f"https://{host}" for host in hosts if host != "default"]
    servers += [f"{parts.scheme}://{parts.netloc}"] if parts.hostname in hosts else []
    helper = shlex.join([sys.executable, "-IS", "-c", _CREDENTIAL_HELPER, file])
    settings = [*(f"credential.{one}.helper=" for one in servers), f"credential.helper=!{helper}"]
    return [word for setting in settings for word in ("-c", setting)]


def _settle_tags(folder: Path, revision: str, locked: Pin | None) -> str:
    """Return the nearest tags, and delete all others but older ones.

    A tag that is added later would otherwise give the same commit another version.
    """

    def tags(*conditions: str) -> list[str]:
        has_passed, said = run_git(folder, "tag", "--no-column", "--list", *conditions)
        return said.split() if has_passed else []

    if locked:
        nearest = locked.version.split()
    else:
        has_one, name = run_git(folder, "describe", "--tags", "--abbrev=0")
        nearest = tags(f"--points-at=refs/tags/{name}^{{commit}}") if has_one else []
        # With both v1.0rc1 and v1.0 on a commit, the one that was asked for counts.
        start = re.split(r"\d", revision)[0]
        rivals = {tag for tag in nearest if re.split(r"\d", tag)[0] == start and tag != revision}
        nearest = sorted({*nearest} - rivals if revision in nearest else nearest)
    every, older = {*tags()}, set[str]()
    if gone := sorted({*nearest} - every):
        raise SourceError(f"its repository has lost the tag {gone[0]}", REFRESH)
    for commit in (f"refs/tags/{tag}^{{commit}}" for tag in nearest[:1]):
        older = {*tags(f"--merged={commit}")} - {*tags(f"--points-at={commit}")}
    commands = "".join(f"delete refs/tags/{tag}\n" for tag in every - older - {*nearest})
    run_git(folder, "update-ref", "--stdin", stdin=os.fsencode(commands))
    return " ".join(nearest)
