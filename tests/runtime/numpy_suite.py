"""Runs NumPy's own test_multiarray with every array on tfptr's runtime: make test-numpy."""

import sys

import pytest
from numpy._core.multiarray import get_handler_name

import tfptr


class CheckAllocator:
    def pytest_runtest_call(self):
        assert get_handler_name() == "tfptr"


if __name__ == "__main__":
    options = ["-q", "-c", "/dev/null", "-p", "no:cacheprovider", "-W", "ignore", *sys.argv[1:]]
    suite = ["--pyargs", "numpy._core.tests.test_multiarray", "-m", "not slow"]
    with tfptr.numpy_allocator():
        sys.exit(pytest.main([*options, *suite], plugins=[CheckAllocator()]))
