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
    bad = {mistakes.CRASHES, mistakes.WRONG}
    for title, (ours, *theirs) in found.items():
        assert ours == page[title][0] and ours not in bad, title
        for seen, shown in zip(theirs, page[title][1:], strict=True):
            # What comes of using freed memory is luck, but it is never a clean error.
            assert not seen.startswith("raises") if shown in bad else seen == shown, title
