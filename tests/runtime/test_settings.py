"""configure, the environment variables, stats, and sizes as text."""

import numpy as np
import pytest

import tfptr
from tests.support import SANITIZED, Ledger
from tfptr import ArgumentError, BytePointer, OutOfMemoryError, Pointer


@pytest.mark.parametrize(
    ("given", "size"),
    [
        (4096, 4096),
        (np.int64(5), 5),
        (1e9, 10**9),
        ("512M", 512 << 20),
        (" 1.5 GiB\n", 3 << 29),
        ("512Mi", 512 << 20),
        ("1e9", 10**9),
        ("1_000_000", 10**6),
    ],
)
def test_sizes_as_users_give_them(given, size):
    tfptr.configure(max_bytes=given, max_physical_bytes=given)
    tfptr.configure(cache_bytes=given)
    assert Pointer.maxBytes() == Pointer.maxPhysicalBytes() == size


def test_a_percentage_is_of_the_machine():
    tfptr.configure(max_bytes="50%")
    total = Pointer.totalPhysicalBytes()
    assert Pointer.maxBytes() == Pointer.parseBytes("50%") == total // 2
    assert Pointer.parseBytes("50%", 10) == 5
    assert 0 < Pointer.availablePhysicalBytes() <= total
    assert 0 < Pointer.physicalBytesInaccurate() < total and 0 < Pointer.physicalBytes() < total


@pytest.mark.parametrize("bad", [-1, 2**63, 0.5, True, "", "lots", "1\0", "9" * 30, [1]])
def test_a_bad_setting_is_named_and_changes_nothing(bad):
    with pytest.raises(tfptr.Error, match="cache_bytes"):
        tfptr.configure(max_bytes=5, cache_bytes=bad)
    with pytest.raises(ArgumentError, match="background"):
        tfptr.configure(max_bytes=5, background="perhaps")
    assert Pointer.maxBytes() == 0


def test_format_bytes():
    sizes = [102399, 102400, 5 << 30, 100 << 30, 100 << 40]
    assert [*map(Pointer.formatBytes, sizes)] == ["102399", "100K", "5120M", "100G", "100T"]


def test_the_environment_gives_the_first_settings(run_python):
    settings = {"MAX_BYTES": "1k", "MAX_PHYSICAL_BYTES": "8 GiB", "BACKGROUND": "Off"}
    script = """
        import threading, tfptr
        print(tfptr.Pointer.maxBytes(), tfptr.Pointer.maxPhysicalBytes())
        def free(address): print(threading.current_thread().name)
        tfptr.Pointer.adopt(4096, 1, free, background=True)
    """
    output = run_python(script, env={f"TFPTR_{name}": text for name, text in settings.items()})
    assert output.split() == ["1024", str(8 << 30), "MainThread"]
    script = """
        try:
            import tfptr
        except ValueError as error:
            print(error)
    """
    assert "TFPTR_CACHE_BYTES" in run_python(script, env={"TFPTR_CACHE_BYTES": "lots"})


def test_the_figures():
    before = tfptr.stats(reset_peak=True)
    BytePointer(1 << 20).close()
    pointer = BytePointer(100)
    after = tfptr.stats()
    assert after.live_bytes - before.live_bytes == 100 and after.live_count - before.live_count == 1
    assert (Pointer.totalBytes(), Pointer.totalCount()) == after[:2]
    assert after.peak_bytes == before.live_bytes + before.pinned_bytes + (1 << 20)
    assert after.system_bytes >= after.cached_bytes + pointer.capacity()


@pytest.mark.skipif(SANITIZED, reason="a checker turns the cache off")
def test_the_cache_is_bounded_and_can_be_emptied():
    BytePointer(8 << 20).close()
    assert tfptr.stats().cached_bytes >= 8 << 20 and Pointer.trimMemory()
    assert tfptr.stats().cached_bytes < 8 << 20
    tfptr.configure(cache_bytes=0)
    BytePointer(8 << 20).close()
    assert tfptr.stats().cached_bytes < 8 << 20


def test_a_refusal_gives_the_requested_held_and_allowed_bytes():
    ledger = Ledger()
    ledger.allow(1000)
    view = BytePointer(600).numpy()
    held, allowed = sum(ledger.start[::2]) + view.size, Pointer.maxBytes()
    with pytest.raises(OutOfMemoryError, match=f"401 bytes: {held} bytes .*pinned.* {allowed}$"):
        BytePointer(401)
    assert len(BytePointer(400)) == 400
    tfptr.configure(max_bytes=0, max_physical_bytes=1)
    with pytest.raises(OutOfMemoryError, match=r"max_physical_bytes allows 1$"):
        BytePointer(64 << 20)


def test_garbage_and_the_backlog_are_reclaimed_before_refusing():
    Ledger().allow(1000)
    for _ in range(5):
        cycle = [BytePointer(600)]
        cycle.append(cycle)
        assert len(cycle[0]) == 600
        del cycle
