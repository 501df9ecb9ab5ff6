import asyncio
import threading

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import tfptr


@pytest.mark.parametrize("size", [1, 7, 500, 40_000, 5_000_000])
def test_arrays_are_aligned_counted_and_outlive_the_block(size):
    before = tfptr.stats().live_bytes
    with tfptr.numpy_allocator():
        np.full(size, 255, np.uint8)  # leaves dirty memory to be reused
        array = np.zeros(size, np.uint8)
    assert get_handler_name(array) == "tfptr"
    assert array.ctypes.data % 64 == 0
    assert not array.any()
    assert tfptr.stats().live_bytes == before + size
    assert get_handler_name(np.zeros(size)) == "default_allocator"


def test_the_limit_applies():
    tfptr.configure(max_bytes="1M")
    with tfptr.numpy_allocator():
        with pytest.raises(MemoryError):
            np.empty(2 << 20, np.uint8)
        assert np.ones(1000).sum() == 1000


def test_large_arrays_reuse_cached_pages():
    with tfptr.numpy_allocator():
        addresses = {np.empty(8 << 20, np.uint8).ctypes.data for _ in range(5)}
    assert len(addresses) == 1


@pytest.mark.parametrize("sizes", [(10, 11, 12, 100_000, 99_000, 5), (100_000, 100_001, 200_000)])
def test_resizing_keeps_the_contents(sizes):
    with tfptr.numpy_allocator():
        array = np.arange(sizes[0])
    for size in sizes:
        array.resize(size, refcheck=False)
        assert array.ctypes.data % 64 == 0
        assert array[:5].tolist() == [0, 1, 2, 3, 4]


def test_a_refused_resize_changes_nothing():
    with tfptr.numpy_allocator():
        array = np.arange(1000)
    tfptr.configure(max_bytes=8000)
    with pytest.raises(MemoryError):
        array.resize(2000, refcheck=False)
    array.resize(10, refcheck=False)
    assert array.tolist() == list(range(10))


def test_blocks_nest_and_restore_after_an_error():
    with pytest.raises(KeyError), tfptr.numpy_allocator():
        with tfptr.numpy_allocator():
            pass
        assert get_handler_name() == "tfptr"
        raise KeyError
    assert get_handler_name() == "default_allocator"


def test_another_thread_may_drop_the_array():
    with tfptr.numpy_allocator():
        arrays = [np.ones(100) for _ in range(100)]
    before = tfptr.stats().live_count
    thread = threading.Thread(target=arrays.clear)
    thread.start()
    thread.join()
    assert tfptr.stats().live_count == before - 100


def test_follows_asyncio_tasks():
    async def name():
        return get_handler_name()

    with tfptr.numpy_allocator():
        assert asyncio.run(name()) == "tfptr"


def test_exit_with_live_arrays(run_python):
    output = run_python("""
        import numpy as np, tfptr
        with tfptr.numpy_allocator():
            np.kept = kept = np.ones(1 << 20)
        print(int(kept.sum()))
    """)
    assert output == "1048576\n"
