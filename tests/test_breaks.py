import pytest

from tests.breaks import BREAKS, ROOT


@pytest.mark.parametrize("broken", BREAKS, ids=lambda broken: broken.name)
def test_each_break_still_fits_the_code_and_has_its_test(broken):
    assert (ROOT / "limits_lm" / broken.file).read_text("utf-8").count(broken.right) == 1
    assert (ROOT / broken.test_file()).is_file()
