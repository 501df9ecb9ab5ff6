"""TensorHandleTF_OutputPairVector."""

import struct

import pytest

import tfptr
from tests.support import Ledger, churn, collector_off, ffi
from tfptr import (
    BoundsError,
    BytePointer,
    IntPointer,
    NullPointerError,
    Pointer,
    TensorHandle,
    TF_Operation,
    TF_Output,
)
from tfptr import TensorHandleTF_OutputPairVector as Feeds


def handle(number):
    return TensorHandle(IntPointer([number]))


def output(number):
    return TF_Output().oper(TF_Operation(IntPointer([number]))).index(number)


def feeds(*numbers):
    return Feeds(list(map(handle, numbers)), list(map(output, numbers)))


def contents(vector):
    """Each pair as the number behind its handle, the one behind its operation, and its index."""
    churn(4)
    return [
        (
            first and IntPointer(first).get(),
            second.oper() and IntPointer(second.oper()).get(),
            second.index(),
        )
        for first, second in vector
    ]


def test_the_constructors():
    assert Feeds().empty() and Feeds(None).isNull()
    assert contents(Feeds(1)) == [(None, None, 0)]
    assert contents(Feeds(Pointer(feeds(1, 2)))) == [(1, 1, 1), (2, 2, 2)]
    assert Feeds([None, None], [output(1)]).size() == 1
    with pytest.raises(TypeError):
        Feeds([handle(1)])


def test_the_layout_is_c_plus_plus_s():
    vector = feeds(1, 2)
    begin, end, _ = struct.unpack("3P", vector.asByteBuffer())
    last = struct.unpack("PPi4x", ffi.buffer(ffi.cast("char *", begin + 24), 24))
    assert end - begin == 48
    assert last == (vector.first(1).address(), vector.second(1).oper().address(), 2)


def test_setters_copy_and_second_is_a_reference():
    vector, source = Feeds(2), output(3)
    assert vector.first(1, handle(4)).second(1, source) is vector
    source.index(0)
    vector.second(0).index(5).oper(TF_Operation(IntPointer([6])))
    assert contents(vector) == [(None, 6, 5), (4, 3, 3)]
    vector[0] = vector[-1]
    vector.second(1).zero()
    vector.resize(100)
    assert contents(vector)[:3] == [(4, 3, 3), (4, None, 0), (None, None, 0)]


def test_put_sets_the_leading_pairs_or_assigns():
    vector = feeds(1, 2)
    assert contents(vector.put([handle(3)], [output(4)])) == [(3, 4, 4), (2, 2, 2)]
    assert contents(vector.put(feeds(5))) == contents(vector.put(vector)) == [(5, 5, 5)]


def test_a_failed_call_changes_nothing():
    vector = feeds(1)
    for call in (
        lambda: vector.put([None, None], [output(2), output(3)]),
        lambda: vector.put([None], [None]),
        lambda: vector.put(BytePointer(24)),
        lambda: vector.first(1),
        lambda: vector.first(-1, None),
        lambda: vector.first(0, BytePointer(1)),
        lambda: vector.second(0, None),
        lambda: vector.__setitem__(0, (None, 5)),
        lambda: vector.__setitem__(0, (None,)),
    ):
        with pytest.raises(tfptr.Error):
            call()
        assert contents(vector) == [(1, 1, 1)]
    with pytest.raises(BoundsError):
        vector.second(0).position(2).index()


@pytest.mark.parametrize("change", [lambda v: v.resize(100), Feeds.clear, Feeds.close])
def test_references_go_stale_and_their_views_stay_valid(change):
    vector = feeds(1, 2)
    reference = vector.second(1)
    view = reference.numpy()
    change(vector)
    churn(48)
    with pytest.raises(NullPointerError, match="moved, shrunk or been closed"):
        reference.index(9)
    assert view["index"].tolist() == [2]


def test_a_reference_outlives_a_dropped_vector():
    ledger = Ledger()
    with collector_off():
        reference = feeds(7).second(0)
        churn(24)
        assert IntPointer(TF_Output().put(reference).oper()).get() == reference.index() == 7
        del reference
        assert ledger.settled
