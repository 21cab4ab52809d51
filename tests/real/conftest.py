import os

import pytest

from tests import rig
from tests.support.projects import RUN
from vbuild.core.engine import cache_records
from vbuild.core.engine.discovery import find_builders


@pytest.fixture(scope="session", autouse=True)
def engine():
    if reason := rig.skip_reason():
        pytest.skip(reason)
    (builder, *_) = find_builders([], fresh=True)
    yield
    # The rig's engine has `make rig-clean`.
    if not rig.uses_standins():
        cache_records.remove(builder, list(cache_records.cache_mounts(builder, f"vbuild/{RUN}")))


@pytest.fixture
def registry():
    """A repository of this test's own, in the rig's registry."""
    if not rig.uses_standins():
        pytest.skip("needs the rig's registry")
    return f"{os.environ['VBUILD_MIRROR'].partition('/')[0]}/{RUN}-{os.urandom(3).hex()}"
