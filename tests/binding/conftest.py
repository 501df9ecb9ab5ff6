import gc

import pytest

from tests.binding import shop


@pytest.fixture(scope="session")
def shop_path(tmp_path_factory):
    return shop.build(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module", params=["abi", "api"])
def binding(request, shop_path):
    return shop.bind(shop_path, request.param)


@pytest.fixture
def s(binding):
    """The binding of shop.c. A test must free each object that it makes, orders before shops."""
    live = binding.lib.shop_live
    binding.history()
    yield binding
    if binding.lib.shop_live != live:
        gc.collect()
    assert binding.lib.shop_live == live and "!" not in binding.history()
