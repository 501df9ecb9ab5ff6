"""What an Attrs counts for follows one rule, whatever the size of its names."""

import copy

import pytest

from tests.support import Ledger
from tfptr import PaddingFIFOQueue

COPIES = {
    "setter": lambda attrs: attrs.Capacity(1),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=list(COPIES))
@pytest.mark.parametrize("setter", [PaddingFIFOQueue.Container, PaddingFIFOQueue.SharedName])
def test_a_copy_shares_every_name_or_copies_every_name(setter, duplicate):
    added = {}
    for length in 1, 15, 16, 200, 255, 256, 300, 5000:
        attrs = setter("n" * length)
        ledger = Ledger()
        with duplicate(attrs):
            added[length] = ledger.live + ledger.pinned
        del attrs
    shares = len(set(added.values())) == 1
    copies = len({size - length for length, size in added.items()}) == 1
    assert shares or copies, added
