"""What a rebuild keeps follows from what the last build read, and never changes the wheel."""

import pytest

from tests.support import readers
from tests.support.reuse import check_edits

KINDS = ("cmake", "meson", "setuptools", "setuptools_with_cmake", "cargo")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_warm_equals_cold_in_a_kept_build_folder(kind, tmp_path):
    check_edits(*getattr(readers, kind)(tmp_path), cold_after_each=True)
