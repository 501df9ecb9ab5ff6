"""Callbacks: what they are given, what they may return, and where their exceptions go."""

import gc
import threading
import weakref

import pytest

import tfptr
from tests.support import FREE_THREADED, Ledger, churn, collector_off, ffi, libc, unraisable
from tfptr import (
    ArgumentTypeError,
    BytePointer,
    FunctionPointer,
    IntPointer,
    NullPointerError,
    Pointer,
    RangeError,
    UserData,
)


def failing_at(index, calls, error=ValueError):
    def visit(shop, number, data):
        calls.append(number)
        if number == index:
            raise error(number)
        return 10

    return visit


def test_arguments_arrive_as_their_declared_classes(s):
    seen, shop = [], s.shop()
    s.c.shop_each(shop, 1, lambda *arguments: seen.extend(arguments) or 0, None)
    assert seen == [shop, 0, None] and seen[0].close() is None and shop
    shelf = s.Shelf().count(4).visit(lambda own: seen.append(type(own)) or own.count())
    assert s.c.shelf_visit(shelf) == shelf.visit().call(shelf) == 4 and seen[3:] == [s.Shelf] * 2


def test_a_class_can_be_chosen_for_an_argument():
    class Compare(FunctionPointer, ctype="int (*)(void *, void *)", arguments={0: IntPointer}): ...

    seen = []
    tfptr.Library(ffi, libc).qsort(IntPointer(2), 2, 4, Compare(lambda *two: seen.extend(two) or 0))
    assert [type(each) for each in seen[:2]] == [IntPointer, Pointer]
    with pytest.raises(tfptr.ArgumentError):

        class Wrong(Compare, arguments={2: IntPointer}): ...


@pytest.mark.parametrize("data", [[], {}, "text", 5, object(), print, UserData(b"bytes")], ids=repr)
def test_user_data_is_an_ordinary_object(s, data):
    seen = []
    s.c.shop_each(s.shop(), 1, lambda shop, number, given: seen.append(given) or 0, data)
    assert seen[0] == b"bytes" if isinstance(data, UserData) else seen[0] is data


def test_an_object_is_not_taken_for_memory():
    c = tfptr.Library(ffi, libc)
    for mistake in lambda: c.qsort([3, 1, 2], 3, 4, max), lambda: c.memset({}, 0, 1):
        with pytest.raises(ArgumentTypeError, match="UserData"):
            mistake()


def test_a_field_keeps_user_data(s):
    class Data: ...

    data = Data()
    shelf, reference = s.Shelf().data(data), weakref.ref(data)
    handled = s.Shelf().data(s.ffi.new_handle(data))
    del data
    assert shelf.data() is s.ffi.from_handle(handled.data().cdata) is reference() is not None
    shelf.data(None), handled.close()
    assert reference() is None


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_the_call_raises_and_later_calls_do_not_run(s, error):
    calls, results = [], []
    checked = tfptr.Library(s.ffi, s.lib, check=lambda result, name: results.append(result))
    visit, shop = s.Listener(failing_at(1, calls, error)), s.shop()
    for _ in range(2):
        with pytest.raises(error) as caught:
            checked.shop_each(shop, 5, visit, None)
        assert caught.traceback[-1].name == "visit"
    assert (calls, results) == ([0, 1, 0, 1], [])
    assert s.c.shop_each(shop, 1, visit, None) == 10
    shop.close()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_with_block_raises_under_plain_cffi(s, error):
    calls = []
    with s.shop() as shop, pytest.raises(error), s.Listener(failing_at(1, calls, error)) as visit:
        total = s.lib.shop_each(shop.cdata, 5, visit.cdata, s.ffi.NULL)
    assert (calls, total) == ([0, 1], 10 - 4) and not visit


def test_with_neither_it_is_reported_and_c_gets_the_error_value(s):
    calls = []
    visit = s.Listener(failing_at(1, calls), error=-100)
    with s.shop() as shop, unraisable() as seen:
        assert s.lib.shop_each(shop.cdata, 3, visit.cdata, s.ffi.NULL) == -80
    assert (calls, seen) == ([0, 1, 2], [ValueError])


def test_system_exit_reaches_the_program_under_plain_cffi(s):
    def leave(*arguments):
        calls.append(arguments[1])
        raise SystemExit

    calls, visit, shop = [], s.Listener(leave), s.shop()
    for _ in range(2):
        with pytest.raises(SystemExit):
            s.lib.shop_each(shop.cdata, 5, visit.cdata, s.ffi.NULL)
            sorted(range(100), key=lambda each: each)
        sorted(range(100), key=lambda each: each)  # it comes only once
    assert calls == [0, 0] and shop.close()


def test_a_callback_that_c_remembered_raises_from_the_later_call(s):
    shop = s.shop()
    s.c.shop_listen(shop, shop.keep(s.Listener(failing_at(0, []))), None)
    with pytest.raises(ValueError):
        shop.close()
    assert s.history() == "S"


def test_a_failure_on_a_c_thread_reaches_the_caller(s):
    calls = []
    with pytest.raises(ValueError):
        s.c.shop_each_on_thread(failing_at(1, calls), None)
    assert calls == [0, 1]


def test_a_nested_call_raises_its_own_failure(s):
    def outer(shop, number, data):
        with pytest.raises(ValueError):
            s.c.shop_each(shop, 2, failing_at(0, []), None)
        return 1

    with s.shop() as shop:
        assert s.c.shop_each(shop, 3, outer, None) == 3


def test_one_thread_s_failure_does_not_touch_another_s_call(s):
    failed, resume, results = threading.Event(), threading.Event(), []

    def visit(shop, number, data):
        if data == "fails":
            raise ValueError
        failed.set() if number == 0 else None
        return int(resume.wait(30))

    with s.shop() as shop, s.Listener(visit) as shared:
        thread = threading.Thread(
            target=lambda: results.append(s.c.shop_each(shop, 3, shared, "a"))
        )
        thread.start()
        failed.wait(30)
        with pytest.raises(ValueError):
            s.c.shop_each(shop, 3, shared, "fails")
        resume.set()
        thread.join()
    assert results == [3]


@pytest.mark.parametrize(
    ("result", "error"), [(None, TypeError), (1.5, TypeError), (2**31, RangeError)]
)
def test_a_result_that_does_not_fit_is_a_failure(s, result, error):
    with s.shop() as shop, pytest.raises(error, match=r"the result of .*lambda"):
        s.c.shop_each(shop, 1, lambda *_: result, None)


def test_error_values_are_checked():
    for ctype, error in ("int (*)(void)", 2**31), ("void (*)(void)", 1), ("char *(*)(void)", "a"):
        with pytest.raises(tfptr.Error, match="error="):

            class Wrong(FunctionPointer, ctype=ctype, error=error): ...


def test_a_returned_pointer_outlives_the_callback_s_return(s):
    for make in lambda: "-".join("abc"), lambda: BytePointer("abcde"):
        assert s.c.length_of_result(make) == 5
    assert s.c.length_of_result(lambda: None) == 999


def test_what_is_stored_through_an_out_argument_goes_with_the_callback(s):
    def read(chunks, out):
        churn(2)
        out.capacity(1).put(chunk := BytePointer(chunks.pop()))
        return len(chunk)

    ledger = Ledger()
    assert s.c.read_from(read, [b"", b"\1\2", b"\3\4"]) == 10 and ledger.settled


def test_a_callback_or_user_data_that_has_gone_is_an_error(s):
    for keeps_callback in False, True:
        shop, listener = s.shop(), s.Listener(lambda *_: 0)
        s.c.shop_listen(shop, shop.keep(listener) if keeps_callback else listener, [])
        del listener
        with pytest.raises(NullPointerError, match=r"no longer exists.*keep\(\)"):
            shop.close()


def test_a_failure_keeps_nothing_alive(s):
    class Local: ...

    def visit(shop, number, data):
        references.append(weakref.ref(local := Local()))
        raise ValueError(type(local))

    references = []
    with collector_off(), s.shop() as shop, s.Listener(visit) as listener:
        for call in s.c.shop_each_on_thread, lambda *both: s.c.shop_each(shop, 1, *both):
            try:
                call(listener, None)
            except ValueError:
                continue
        if FREE_THREADED:  # where the objects of a thread that has ended wait for a collection
            gc.collect()
        assert [each() for each in references] == [None, None]


def test_a_returned_handle_lasts_but_is_not_kept_from_closing(s):
    class Give(FunctionPointer, ctype="char *(*)(void)"): ...

    def name_of(shop):
        return shop.borrow(BytePointer, s.c.shop_name(shop))

    with Give(lambda: name_of(s.shop("temporary"))) as give:
        assert s.c.length_of_result(give) == 9 and s.history() == ""
    shop = s.shop()
    with Give(lambda: name_of(shop)) as give:
        assert s.c.length_of_result(give) == 6 and shop.close() == 7


def test_each_thread_s_result_is_its_own():
    class Give(FunctionPointer, ctype="char *(*)(int)"): ...

    give = Give(lambda byte: BytePointer(bytes([byte]) * 8))
    mine = give.cdata(1)
    thread = threading.Thread(target=give.cdata, args=(2,))
    thread.start(), thread.join()
    churn(8)
    assert ffi.unpack(mine, 8) == bytes([1]) * 8


def test_another_thread_s_call_does_not_take_this_one_s_failure(s):
    def visit(shop, number, data):
        if data is None:
            raise ValueError
        inside.set()
        return int(resume.wait(30))

    inside, resume, results = threading.Event(), threading.Event(), []
    shop, listener = s.shop(), s.Listener(visit)
    thread = threading.Thread(target=lambda: results.append(s.c.shop_each(shop, 2, listener, 1)))
    thread.start(), inside.wait(30)
    with unraisable() as seen:
        s.lib.shop_each(shop.cdata, 1, listener.cdata, s.ffi.NULL)
    with pytest.raises(ValueError), listener:
        s.lib.shop_each(shop.cdata, 1, listener.cdata, s.ffi.NULL)
        with pytest.raises(TypeError):  # a call that is refused takes nothing either
            s.c.shop_each(shop, 1, listener, s.ffi.cast("int", 1))
    resume.set(), thread.join()
    assert (seen, results, shop.close()) == ([ValueError], [2], 7)


def test_a_block_s_failure_is_raised_once(s):
    with s.shop() as shop, s.Listener(failing_at(0, calls := [])) as listener:
        s.lib.shop_each(shop.cdata, 1, listener.cdata, s.ffi.NULL)
        s.c.shop_listen(shop, listener, None)
        with pytest.raises(ValueError):
            shop.close()
    assert calls == [0]


def test_callbacks_that_come_and_go_take_bounded_memory(s):
    def objects_after(count):
        for _ in range(count):
            s.Listener(max)
        return len(gc.get_objects())

    assert objects_after(1500) + 50 > objects_after(1500)


def test_call_takes_text_for_a_char_pointer():
    class Length(FunctionPointer, ctype="size_t (*)(const char *)"): ...

    assert Length(libc.strlen).call("café") == 5
