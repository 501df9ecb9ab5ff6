"""FunctionPointer, in both directions."""

import ctypes

import numpy as np
import pytest

import tfptr
from tests.support import Ledger, collector_off, ctypes_libc, ffi, libc, unraisable
from tfptr import (
    ArgumentTypeError,
    BytePointer,
    FunctionPointer,
    IntPointer,
    NullPointerError,
    Pointer,
    PointerPointer,
    Struct,
)

ffi.cdef("struct handlers { int (*on_number)(int); };")


class Compare(FunctionPointer, ctype="int (*)(const void *, const void *)"):
    pass


class OnNumber(FunctionPointer, ctype="int (*)(int)"):
    pass


class Find(FunctionPointer, ctype="char *(*)(const char *, int)"):
    pass


class Handlers(Struct, ctype="struct handlers", ffi=ffi, fields={"on_number": OnNumber}):
    pass


class Adder(OnNumber):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def call(self, number):
        return number + self.step


def test_c_calls_python():
    def difference(left, right):
        return IntPointer(left).capacity(1).get() - IntPointer(right).capacity(1).get()

    numbers = IntPointer([3, 1, 2])
    libc.qsort(numbers.cdata, 3, 4, Compare(difference).cdata)
    assert numbers.tolist() == [1, 2, 3]


def test_pointers_cross_in_both_directions():
    text, seen = BytePointer("ab"), []
    find = Find(lambda string, index: seen.append(string) or (string and string.getPointer(index)))
    assert ffi.string(find.cdata(text.cdata, 1)) == b"b" and find.cdata(ffi.NULL, 0) == ffi.NULL
    assert seen == [text, None]


@pytest.mark.parametrize("function", [libc.strchr, ctypes_libc.strchr], ids=["cffi", "ctypes"])
def test_python_calls_c(function):
    find, text = Find(function), BytePointer("abc")
    for argument in text, text.address(), text.cdata:
        assert find(argument, 99).address() == text.address() + 2
    assert find.call(text, 120) is None
    for arguments in (text,), (text, 2**31), (text, np.float32(1.5)), (-1, 0), (1.5, 0):
        with pytest.raises(tfptr.Error):
            find(*arguments)


def test_a_function_that_c_gave_us_can_be_called():
    assert OnNumber(Pointer(libc.abs))(-3) == 3


def test_a_subclass_s_method_is_the_function_and_makes_no_cycle():
    ledger = Ledger()
    with collector_off():
        adder = Adder(2)
        handlers = Handlers().on_number(adder)
        assert adder(1) == adder.cdata(1) == 3
        del adder
        assert handlers.on_number()(5) == handlers.cdata[0].on_number(5) == 7
        del handlers
        assert ledger.settled


def test_closing_keeps_the_code_for_those_who_hold_it():
    function = OnNumber(lambda number: -number)
    native, table = function.cdata, PointerPointer([function])
    function.close()
    assert native(1) == table.get(OnNumber)(1) == -1
    with pytest.raises(NullPointerError):
        function(1)


def test_an_exception_under_c_is_reported_and_gives_zero():
    function = OnNumber(lambda number: 1 // number)
    with unraisable() as seen:
        assert function.cdata(0) == 0
    assert seen == [ZeroDivisionError]
    with pytest.raises(ZeroDivisionError):
        function(0)


def test_what_is_not_such_a_function_is_refused():
    assert OnNumber().isNull() and OnNumber().cdata == ffi.NULL
    data = OnNumber(BytePointer(8))
    for call in (
        lambda: data(1),
        lambda: data.cdata,
        lambda: Handlers().on_number(data),
        lambda: Handlers().on_number(Find(libc.strchr)),
        lambda: OnNumber(libc.qsort),
        lambda: OnNumber(ctypes.pythonapi.PyMem_Free),
        lambda: OnNumber(5),
        lambda: FunctionPointer(abs),
    ):
        with pytest.raises(ArgumentTypeError):
            call()
    with pytest.raises(NullPointerError):
        OnNumber(ffi.cast("int (*)(int)", 0))


def test_a_callback_that_reuses_an_old_one_keeps_nothing_of_it(monkeypatch):
    class Step(tfptr.FunctionPointer, ctype="short (*)(short)"): ...

    failures = []
    monkeypatch.setattr("sys.unraisablehook", lambda report: failures.append(report.exc_type))
    addresses = []
    for number in range(1100):
        step = Step(lambda value, number=number: number // value, error=-number)
        assert (step.cdata(1), step.call(1), step.cdata(0)) == (number, number, -number)
        assert step.address() not in addresses[-1024:]
        addresses.append(step.address())
    assert failures == [ZeroDivisionError] * 1100
