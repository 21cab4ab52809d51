"""Make edits in a seeded order, and hold each rebuild against what it should keep."""

import random
import re

from tests.support.readers import KEPT, STANDS
from tests.support.running import start

_CLEAN = re.compile(r"in a clean build folder: (.*)")


def _start(project, *flags, env):
    version = {"VBUILD_VERSION": project.version} if hasattr(project, "version") else {}
    return start(project, "build", "--json", *flags, env={**env, **version})


def check_outcome(done, edit):
    reasons = _CLEAN.findall(done.err)
    # No build has failed here, and one that starts again must not be taken for a failed one.
    assert not any("the last build failed" in reason for reason in reasons), (edit.name, reasons)
    if edit.says is None:
        return
    if edit.says not in (KEPT, STANDS):
        assert any(re.search(edit.says, reason) for reason in reasons), (edit.name, reasons)
        return
    assert not reasons and edit.says in done.err, (edit.name, done.err[-3000:])
    # In a clean folder, ccache would serve the files that have not changed. A source that
    # setup.py generates is new each time.
    assert done.target["cache_hits"] <= ("made." in done.err), edit.name
    if edit.name.endswith((".py", ".md", "version")):
        assert not done.target["cache_misses"] and " Compiling " not in done.err, edit.name


def check_edits(project, edits, *, cold_after_each, env=None):
    """Otherwise only the last wheel is held against a cold build."""
    env = env or {}
    last = _start(project.commit(), env=env).finish().target["sha256"]
    order = random.Random(len(edits)).sample(edits, len(edits))
    for edit in order:
        edit.apply(project)
        warm = _start(project, env=env)
        cold_folder = project.root.with_suffix(".cold")
        with_cold = cold_after_each or edit is order[-1]
        cold = with_cold and _start(project, "--no-cache", "--out-dir", cold_folder, env=env)
        digest = warm.finish().target["sha256"]
        assert not cold or cold.finish().target["sha256"] == digest, edit.name
        assert (digest == last) == (edit.says == STANDS), edit.name
        check_outcome(warm, edit)
        last = digest
