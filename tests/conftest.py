import os
import tempfile
from pathlib import Path

import pytest

# It must read XDG_CACHE_HOME before a test changes that.
from tests import rig  # noqa: F401


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    """Keep each test from the user's locks, logs and settings."""
    # pytest's own mktemp lists every earlier folder to find the next number.
    state = Path(tempfile.mkdtemp(prefix="state-", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(state))
    monkeypatch.setenv("VBUILD_LOCK_DIR", str(state / "locks"))
    for name in list(os.environ):
        if name.startswith(("BUILDKITE", "MAKE", "MAX_JOBS", "SOURCE_DATE", "PYTHONDONTWRITE")):
            monkeypatch.delenv(name)
    return state / "vbuild"
