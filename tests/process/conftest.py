import pytest

from tests.process import sharing
from tfptr import BytePointer


@pytest.fixture
def on_memfd():
    with BytePointer.shared(1):
        if not sharing.descriptors("memfd:tfptr"):
            pytest.skip("only on Linux does a descriptor show who has the memory")
