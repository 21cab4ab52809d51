import fcntl
import os
from contextlib import contextmanager

import pytest

from tests import rig
from tests.support.projects import RUN
from vbuild.engine import cache_records
from vbuild.engine.discovery import find_builders


@contextmanager
def _in_turn(tmp_path_factory, mode):
    with (tmp_path_factory.getbasetemp().parent / "prune.lock").open("w") as file:
        fcntl.flock(file, mode)
        yield


@pytest.fixture
def prune_lock(tmp_path_factory):
    """For tests that prune, and for those that export layers: see docs/caching.md."""
    with _in_turn(tmp_path_factory, fcntl.LOCK_EX):
        yield


@pytest.fixture
def no_prune(tmp_path_factory):
    """For tests that expect cached layers: another worker's prune can cost them the shared ones."""
    with _in_turn(tmp_path_factory, fcntl.LOCK_SH):
        yield


@pytest.fixture(scope="session", autouse=True)
def engine(tmp_path_factory):
    if reason := rig.skip_reason():
        pytest.skip(reason)
    (builder, *_) = find_builders([], fresh=True)
    with (tmp_path_factory.getbasetemp().parent / "workers.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield
        # The prune takes minutes, and the rig's engine has `make rig-clean`.
        if rig.uses_standins():
            return
        # A prune can break another worker's export, so this waits until they have all finished.
        fcntl.flock(file, fcntl.LOCK_UN)
        fcntl.flock(file, fcntl.LOCK_EX)
        cache_records.remove(builder, list(cache_records.cache_mounts(builder, f"vbuild/{RUN}")))


@pytest.fixture
def registry():
    """A repository of this test's own, in the rig's registry."""
    if not rig.uses_standins():
        pytest.skip("needs the rig's registry")
    return f"{os.environ['VBUILD_MIRROR'].partition('/')[0]}/{RUN}-{os.urandom(3).hex()}"
