"""What crashes cffi or ctypes, or gives a wrong result there, raises or is right here."""

import os

import pytest

from tests.binding import mistakes
from tests.binding.shop import FOLDER
from tests.support import SANITIZED


def cells(table):
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
    return {title: outcomes for title, *outcomes in rows if title in mistakes.MISTAKES}


@pytest.mark.skipif(SANITIZED or not hasattr(os, "fork"), reason="each mistake crashes a child")
def test_the_manual_s_table_of_mistakes_is_true(shop_path):
    found = cells(mistakes.table(shop_path))
    page = cells((FOLDER.parents[1] / "docs" / "binding.md").read_text(encoding="utf-8"))
    assert [*found] == [*page] == [*mistakes.MISTAKES]
    bad = {mistakes.CRASHES, mistakes.WRONG}  # which of the two is a matter of luck
    for title, (ours, *theirs) in found.items():
        assert ours == page[title][0] and ours not in bad, title
        assert [each in bad for each in theirs] == [each in bad for each in page[title][1:]], title
