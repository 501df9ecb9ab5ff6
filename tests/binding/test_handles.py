"""Handles: types, destructors, families, borrowed memory and closing."""

import ctypes
import gc
import random
import threading
import weakref
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

import tfptr
from tests.interrupting import Countdown
from tests.support import (
    FREE_THREADED,
    SANITIZED,
    collector_off,
    ctypes_libc,
    ffi,
    libc,
    unraisable,
)
from tfptr import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    BytePointer,
    Handle,
    NullPointerError,
    Pointer,
    PointerPointer,
    PointerScope,
    ReadOnlyError,
)


def name_of(s, shop, **options):
    return shop.borrow(BytePointer, s.c.shop_name(shop), 6, **options)


def test_close_runs_the_destructor_once_and_returns_its_result(s):
    shop = s.shop()
    assert shop and "Shop at 0x" in repr(shop)
    assert (shop.close(), shop.close(), s.history()) == (7, None, "S")
    assert not shop and repr(shop).endswith("Shop closed>")
    with pytest.raises(NullPointerError, match=r"argument 1 of shop_name.*closed"):
        s.c.shop_name(shop)


def test_close_means_now_whatever_the_count(s):
    assert s.shop().retainReference().retainReference().close() == 7


def test_the_wrong_handle_is_a_type_error(s):
    shop = s.shop()
    order = s.order(shop, 1)
    assert s.ffi.typeof(shop.cdata) is s.ffi.typeof("shop *")
    for mistake in (
        lambda: s.lib.shop_name(order.cdata),
        lambda: s.c.shop_name(order),
        lambda: s.c.shop_open("a", s.Order()),
        lambda: s.Shop(order),
        lambda: s.Shop(order.cdata),
        lambda: s.Shop(5),
        lambda: s.Shelf().owner(order),
        lambda: s.Order(parent="shop"),
        Handle,
    ):
        with pytest.raises(TypeError):
            mistake()


def test_an_empty_handle_is_filled_once(s):
    shop = s.Shop()
    assert not shop and shop.close() is None
    for use in lambda: s.c.shop_name(shop), lambda: shop.cdata, lambda: s.Shelf().owner(shop):
        with pytest.raises(NullPointerError, match="empty"):
            use()
    assert s.c.shop_open(None, shop) == -1 and not shop
    assert s.c.shop_open("", shop) == -1 and shop  # a failed call may leave one to free
    for _ in "open", "closed":
        with pytest.raises(ArgumentError, match="in use"):
            s.c.shop_open("again", shop)
        shop.close()
    assert s.history() == "S"


def test_a_handle_stays_empty_if_the_call_is_refused(s):
    shop, order = s.shop(), s.Order()
    with pytest.raises(TypeError):
        s.c.order_new(s.ffi.new("int *"), 1, order)
    s.c.order_new(shop, 1, order)
    order.close()


def test_a_result_is_taken_over_once(s):
    result = s.c.shop_new("a")
    assert type(result) is s.Shop and result.close() is None and s.history() == ""
    shop = s.Shop(result)
    with pytest.raises(NullPointerError, match="taken it over"):
        s.Shop(result)
    assert s.Shop(shop) == shop and s.Shop(shop).close() == 7 and not shop
    for null in s.c.shop_new(None), s.lib.shop_new(s.ffi.NULL):
        with pytest.raises(NullPointerError):
            s.Shop(null)


def test_every_kind_of_pointer_can_be_taken_over(s):
    out = PointerPointer(1)
    s.c.shop_open("a", out)
    address = s.c.shop_new("a").address()
    for source in out.get(), s.lib.shop_new(b"a"), ctypes.c_void_p(address):
        assert s.Shop(source).close() == 7


def test_what_frees_itself_is_not_freed_again(s):
    owned = s.ffi.gc(s.lib.shop_new(b"a"), s.lib.shop_close)
    assert s.Shop(owned).close() is None and s.history() == ""


def test_free_may_be_any_kind_of_function(s, shop_path):
    native, seen = ctypes.CDLL(shop_path), []
    native.shop_close.argtypes = [ctypes.c_void_p]
    checked = tfptr.Library(s.ffi, s.lib, check=lambda result, name: (name, result))
    for free, result in [
        (lambda pointer: seen.append(s.ffi.typeof(pointer)) or s.lib.shop_close(pointer) + 1, 8),
        (native.shop_close, 7),
        (checked.shop_close, ("shop_close", 7)),
    ]:

        class Kind(s.Shop, free=free): ...

        assert Kind(s.c.shop_new("a")).close() == result
    assert seen == [s.ffi.typeof("shop *")]

    native.order_free.argtypes = [ctypes.POINTER(ctypes.c_void_p)]

    class Order(s.Order, free=native.order_free): ...

    shop = s.shop()
    s.c.order_new(shop, 4, Order(parent=shop))
    assert s.history() == "SSS4"


def test_a_destructor_of_another_type_is_refused(s):
    for free in s.lib.order_free, s.lib.order_shop, s.lib.shop_open, s.lib.box_volume, libc.abs, 5:
        with pytest.raises(ArgumentTypeError):

            class Wrong(s.Shop, free=free): ...


def test_calling_the_destructor_by_hand_is_refused(s):
    shop = s.shop()
    with pytest.raises(ArgumentError, match="close"):
        s.c.shop_close(shop)
    shop.disown()
    assert s.c.shop_close(shop) == 7 and shop.close() is None and s.history() == "S"


def test_a_failing_destructor_raises_from_close_or_is_reported():
    class Faulty(Handle, ctype="void *", free=lambda pointer: 1 / 0): ...

    handle = Faulty(ffi.cast("void *", 8))
    with pytest.raises(ZeroDivisionError):
        handle.close()
    assert not handle and handle.close() is None
    with unraisable() as seen:
        Faulty(ffi.cast("void *", 8))
    assert seen == [ZeroDivisionError]


def test_a_refused_allocation_frees_the_object(s):
    with BytePointer(64):
        tfptr.configure(max_bytes=1)
        try:
            s.shop().close()
        except tfptr.OutOfMemoryError:
            pass
    assert s.history() == "S"


def test_c_may_replace_or_free_a_handle_that_is_passed_by_reference(s):
    shop = s.shop()
    order = s.Order(parent=shop)
    s.c.order_new(shop, 1, order.by_reference())
    cast, lent = s.Order(order), order.borrow(BytePointer, order, 1)
    for holder in lambda: order.cdata, lent.numpy, lambda: s.Shop(s.c.shop_new("a"), parent=order):
        held = holder()
        with pytest.raises(BufferError):
            s.c.order_change(order.by_reference(), 2)
        del held
    s.c.order_change(order.by_reference(), 2)
    assert s.c.order_shop(order) == shop and not lent and s.history() == "S1"
    for mistake in cast, order.by_reference():
        with pytest.raises(tfptr.Error):
            s.c.order_shop(mistake)
    other = s.order(shop, 3)
    s.c.order_change(other.by_reference(), 0)
    assert repr(other).endswith("empty>") and (shop.close(), s.history()) == (7, "32S")


def test_a_handle_in_a_list_of_one_follows_what_c_does_to_it(s):
    shop = s.shop()
    order = s.order(shop, 1)
    lent = order.borrow(BytePointer, order, 1)
    s.c.order_change([order], 2)
    assert s.c.order_shop(order) == shop and not lent and s.history() == "1"
    s.c.order_free((order,))
    assert not order and (shop.close(), s.history()) == (7, "2S")


def test_a_handle_to_a_whole_struct_has_its_fields(s):
    class Shelf(Handle, ctype=s.ffi.typeof("struct shelf *"), free=libc.free): ...

    try:
        with Shelf(s.c.shelf_new()) as shelf:
            shelf.count = 3
            label = shelf.weights([1.5]).label()
            assert (shelf.count(), shelf.weights()[:1].tolist(), bytes(label[:3])) == (
                3,
                [1.5],
                b"new",
            )
            count = shelf.count
            assert count(4).count() == 4
            with pytest.raises(tfptr.RangeError):
                count(1 << 70)
        assert not label
        for ended in count, Shelf().count:
            with pytest.raises(NullPointerError):
                ended()
        with pytest.raises(tfptr.BoundsError):
            Shelf(tfptr.Pointer(tfptr.BytePointer(1)))
        with pytest.raises(ArgumentTypeError):

            class Both(Shelf, tfptr.Struct): ...

    finally:

        class Newest(s.Shelf, ctype=s.ffi.typeof("struct shelf")): ...

        s.Shelf = Newest


# ---- Families ----


def test_closing_a_parent_closes_its_children_first(s):
    shop = s.shop()
    orders = [s.order(shop, number) for number in (1, 2, 3)]
    orders[1].close()
    assert (shop.close(), s.history()) == (7, "231S")
    with pytest.raises(NullPointerError, match="depends on"):
        s.c.order_shop(orders[0])
    with pytest.raises(NullPointerError):
        s.c.order_new(s.shop(), 1, s.Order(parent=shop))


def test_a_child_keeps_its_parent_alive_and_makes_no_cycle(s):
    with collector_off():
        order = s.order(s.shop(), 1)
        assert s.c.shop_name(s.c.order_shop(order)).getString() == "corner"
        del order
        assert s.history() == "1S"
        shop = s.shop()
        shop.cached, shop.name = s.order(shop, 2), name_of(s, shop).numpy()
        del shop
        assert s.history() == "2S"


@pytest.mark.parametrize("child_first", [False, True])
def test_children_go_first_in_a_cycle(s, child_first):
    shop = s.shop()
    order = s.order(shop, 1)
    ring = [order, shop] if child_first else [shop, order]
    shop.ring = order.ring = ring
    del shop, order, ring
    gc.collect()
    assert s.history() == "1S"


def test_children_go_first_even_if_the_parent_points_to_them(s):
    for _ in range(5):
        shop = s.shop()
        shop.borrow(s.Shelf, s.c.shop_shelf(shop), writable=True).data(s.order(shop, 1))
        shop.keep(s.Shelf().data(s.order(shop, 1)))
        del shop
        gc.collect()
        assert s.history() == "11S"


def test_a_cast_or_a_loan_of_a_handle_is_a_parent_too(s):
    shop = s.shop()
    orders = [s.Order(parent=Pointer(shop)), s.Order(parent=name_of(s, shop))]
    for number, order in enumerate(orders, 1):
        s.c.order_new(shop, number, order)
    shop.invalidate()
    assert (s.history(), shop.close(), s.history()) == ("2", 7, "1S")


def test_a_child_s_destructor_finds_its_family_closed(s):
    class Meddler(Handle, ctype="void *", free=lambda _: seen.append(bool(shop))): ...

    seen, shop = [], s.shop()
    child = Meddler(ffi.cast("void *", 8), parent=shop)
    assert (shop.close(), seen, bool(child)) == (7, [False], False)


def test_a_del_in_garbage_can_invalidate_and_close(s):
    class Holder:
        def __del__(self):
            self.shop.invalidate()
            seen.append(bool(self.name))
            self.shop.close()

    seen, holder = [], Holder()
    holder.ring, holder.shop = holder, s.shop()
    holder.name = name_of(s, holder.shop)
    del holder
    gc.collect()
    assert (seen, s.history()) == ([False], "S")


@pytest.mark.skipif(FREE_THREADED, reason="the collector hides the children there")
@pytest.mark.parametrize("holder_first", [False, True])
def test_close_in_a_del_in_garbage_means_now(s, holder_first):
    class Holder:
        def __del__(self):
            seen.append((self.shop.close(), s.history(), bool(self.order)))

    seen, holder = [], Holder() if holder_first else None
    shop = s.shop()
    order = s.order(shop, 1)
    holder = holder or Holder()
    holder.ring, holder.shop, holder.order = holder, shop, order
    del holder, shop, order
    gc.collect()
    assert seen == [(7, "1S", False)]


@pytest.mark.skipif(not find_spec("greenlet"), reason="greenlet is not installed")
@pytest.mark.skipif(SANITIZED, reason="greenlet copies stacks, with the sanitizer's red zones")
def test_greenlets_that_are_parked_in_destructors_delay_no_other(run_python, monkeypatch):
    monkeypatch.setenv("PYTHON_GIL", "1")  # or greenlet turns it on, with a warning
    script = """
        import greenlet, tfptr
        main = greenlet.getcurrent()
        class Slow(tfptr.Handle, ctype="void *", free=lambda _: main.switch()): ...
        class Quick(tfptr.Handle, ctype="void *", free=lambda _: "freed"): ...
        parked = [greenlet.greenlet(Slow(tfptr.Pointer.adopt(8)).close) for _ in range(100)]
        for each in parked:
            each.switch()
        print(Quick(tfptr.Pointer.adopt(8)).close(), {each.switch(7) for each in parked})
    """
    assert run_python(script).split() == ["freed", "{7}"]


def test_an_interrupt_in_a_check_does_not_free_twice(s):
    def check(result, name):
        return result

    class Shop(s.Shop, free=partial(tfptr.Library(s.ffi, s.lib, check=check).shop_close)): ...

    for moment in range(4):
        Countdown(moment).run(
            compile("shop.close()", "", "exec"), {"shop": Shop(s.c.shop_new("a"))}
        )
        gc.collect()
        assert s.history() == "S"


def test_a_long_walk_of_borrows_takes_no_stack(s):
    shop = node = s.shop()
    for _ in range(100_000):
        node = node.borrow(s.Shop, shop)
    assert node.borrow(s.Shelf, s.c.shop_shelf(shop)).label().getString() == "corner"
    with pytest.raises(ArgumentError, match="borrowed"):
        node.invalidate()
    assert shop.close() == 7


def test_children_go_first_at_exit(run_python, shop_path):
    script = f"""
        import os
        from tests.binding.shop import bind
        s = bind({shop_path!r})
        shop = s.shop()
        def say(shop, number, data):
            return os.write(1, (s.history() + data.text()).encode())
        class Data:
            def __init__(self):
                self.kept = shop.keep(tfptr.BytePointer.adopt(4096, 0, lambda _: os.write(1, b"K")))
            def text(self):
                return "S"
        import tfptr
        s.c.shop_listen(shop, shop.keep(s.Listener(say)), shop.keep(Data()))
        orders = [s.order(shop, 1), s.order(shop, 2)]
    """
    assert run_python(script) == "21SK"


def test_a_long_line_of_descendants_needs_no_deep_stack():
    freed = []

    class Link(Handle, ctype="void *", free=lambda pointer: freed.append(pointer)): ...

    for closes in True, False:
        first = last = Link(ffi.cast("void *", 1))
        for number in range(2, 20_000):
            last = Link(ffi.cast("void *", number), parent=last)
        if closes:
            first.close()
        del first, last
        assert [int(ffi.cast("size_t", each)) for each in freed] == list(range(19_999, 0, -1))
        freed.clear()


def test_any_pointer_can_be_a_parent(s):
    freed = []
    shop = s.Shop(
        s.c.shop_new("a"), parent=BytePointer.adopt(4096, 0, lambda _: freed.append(s.history()))
    )
    assert freed == [] and shop.close() == 7 and freed == ["S"]


def test_a_disowned_child_does_not_hold_its_parent(s):
    shop = s.shop()
    order = s.order(shop, 1)
    s.lib.order_free(s.ffi.new("order **", s.ffi.cast("order *", order.disown())))
    assert shop.close() == 7 and not order


# ---- Borrowing ----


def test_borrowed_memory_is_bounded_and_read_only(s):
    shop = s.shop()
    name = name_of(s, shop)
    assert bytes(name) == b"corner" and not name.numpy().flags.writeable
    with pytest.raises(ReadOnlyError):
        name.put(0, 1)
    with pytest.raises(BoundsError):
        name.capacity(100).get(6)
    name_of(s, shop, writable=True).put(0, ord("b"))
    assert shop.borrow(BytePointer, s.lib.shop_name(shop.cdata)).getString() == "borner"
    assert (
        shop.borrow(BytePointer, None) is None and bytes(shop.borrow(BytePointer, None, 0)) == b""
    )
    for address, count in (None, 1), (name, 7), (name, -1), ("text", 1):
        with pytest.raises(tfptr.Error):
            shop.borrow(BytePointer, address, count)


def test_borrowed_memory_keeps_the_handle_alive(s):
    shop = s.shop()
    name = name_of(s, shop)
    view = name.numpy()
    del shop, name
    assert (view.tobytes(), s.history()) == (b"corner", "")
    del view
    assert s.history() == "S"


@pytest.mark.parametrize("end", ["invalidate", "close"])
def test_ending_a_loan_ends_all_that_came_from_it(s, end):
    shop = s.shop()
    name, shelf = name_of(s, shop), shop.borrow(s.Shelf, s.c.shop_shelf(shop))
    derived = [name, name[1:], name.getPointer(2), shelf, shelf.label(), s.c.skip(name, 1, None)]
    assert shelf.label().getString() == "corner"
    getattr(shop, end)()
    assert not any(derived)
    with pytest.raises(NullPointerError, match="invalidated" if shop else "closed"):
        name.get()
    assert not shop or bytes(name_of(s, shop)) == b"corner"


HOLDERS = {
    "array": lambda s, pointer: pointer.numpy(),
    "memoryview": lambda s, pointer: memoryview(pointer),
    "cdata": lambda s, pointer: pointer.cdata,
    "capsule": lambda s, pointer: pointer.capsule(),
    "arrow": lambda s, pointer: pointer.__arrow_c_array__(),
    "field": lambda s, pointer: s.Shelf().label(pointer),
    "array of pointers": lambda s, pointer: PointerPointer([pointer[1:]]),
}


@pytest.mark.parametrize("end", ["invalidate", "close"])
@pytest.mark.parametrize("hold", HOLDERS)
def test_nothing_ends_while_the_memory_is_held(s, hold, end):
    shop = s.shop()
    order, name = s.order(shop, 1), name_of(s, shop)
    holders = [HOLDERS[hold](s, name), HOLDERS[hold](s, name_of(s, shop))]
    while holders:
        with pytest.raises(BufferError, match=f"cannot {end} this Shop"):
            getattr(shop, end)()
        assert shop and order and name and s.history() == ""
        holders.pop()
    getattr(shop, end)()
    assert not name and s.history() == ("" if shop else "1S")


def test_a_handle_or_a_child_that_is_held_cannot_be_closed(s):
    shop = s.shop()
    order, shelf = s.order(shop, 1), s.Shelf()
    for hold in lambda: shop.cdata, lambda: order.cdata, lambda: s.Shelf().owner(shop):
        holder = hold()
        with pytest.raises(BufferError):
            shop.close()
        shop.invalidate()  # which concerns only what it has lent
        del holder
    assert type(shelf.owner(shop).owner()) is s.Shop
    shelf.owner(None)
    assert (shop.close(), s.history()) == (7, "1S")


def test_a_call_in_progress_delays_the_destructor(s):
    shop, seen = s.shop(), []
    assert (
        s.c.shop_each(shop, 2, lambda *_: seen.append((shop.close(), s.history())) or 1, None) == 2
    )
    assert (seen, s.history()) == ([(None, "")] * 2, "S")


def test_a_call_in_progress_stops_invalidation(s):
    shop = s.shop()
    with pytest.raises(BufferError, match="call"):
        s.c.shop_each(shop, 1, lambda *_: shop.invalidate(), name_of(s, shop))
    name = name_of(s, shop)
    with pytest.raises(BufferError, match="call"):
        s.c.shop_each(shop, 1, lambda *_: name.close() or shop.invalidate(), name)


def test_what_is_stored_in_lent_memory_outlasts_the_destructor(s):
    shop, freed = s.shop(), []
    weights = tfptr.FloatPointer.adopt(4096, 0, lambda _: freed.append(s.history()))
    shop.borrow(s.Shelf, s.c.shop_shelf(shop), writable=True).weights(weights).owner(shop)
    del weights
    shop.invalidate()
    assert freed == [] and shop.close() == 7 and freed == ["S"]


# ---- Keeping ----


def test_what_a_handle_keeps_serves_its_destructor(s):
    class Data:
        result = 5

    shop, data = s.shop(), Data()
    with PointerScope():
        s.c.shop_listen(
            shop, shop.keep(s.Listener(lambda _, __, data: data.result)), shop.keep(data)
        )
    assert s.c.shop_data(shop) is data and shop.keep(data) == shop.keep(data)
    data = weakref.ref(data)
    assert shop.close() == 5 and data() is None


def test_a_handle_whose_method_is_its_callback_is_collected(s):
    class Shop(s.Shop):
        def closing(self, shop, number, data):
            data.append("closing")
            return 0

    shop, log = Shop(s.c.shop_new("a")), []
    s.c.shop_listen(shop, shop.keep(s.Listener(shop.closing)), shop.keep(log))
    del shop
    gc.collect()
    assert (log, s.history()) == (["closing"], "S")


def test_what_a_family_keeps_of_itself_does_not_stop_its_closing(s):
    shop = s.shop()
    first, second = s.order(shop, 1), s.order(shop, 2)
    name = first.keep(name_of(s, shop))
    first.keep(name), first.keep(shop), first.keep(second)
    view = name.numpy()
    with pytest.raises(BufferError):
        shop.close()
    del view
    for end in shop.invalidate, second.close:  # which would leave the first with freed memory
        with pytest.raises(BufferError):
            end()
    assert (shop.close(), s.history()) == (7, "12S")


def test_what_a_stranger_or_a_disowned_child_keeps_stops_the_closing(s):
    shop, stranger = s.shop(), s.shop()
    stranger.keep(name_of(s, shop))
    with pytest.raises(BufferError):
        shop.close()
    stranger.close()

    class Plain(Handle, ctype="void *"): ...

    parent = Plain(ffi.cast("void *", 8))
    child = Plain(ffi.cast("void *", 16), parent=parent)
    child.keep(parent)
    child.disown()
    with pytest.raises(BufferError):
        parent.close()
    assert shop.close() == 7


def test_keeping_what_would_never_be_freed_is_refused(s):
    shop = s.shop()
    for value in shop, s.order(shop, 1), name_of(s, shop):
        with pytest.raises(ArgumentError, match="itself"):
            shop.keep(value)
    with pytest.raises(ArgumentError, match="owns nothing"):
        s.c.order_shop(s.order(shop, 2)).keep([])
    buffer = shop.keep(bytearray(4))
    with pytest.raises(BufferError):
        buffer.append(0)
    arrays = [np.zeros(4) for _ in range(5)]
    references = [weakref.ref(shop.keep(memoryview(each)).obj) for each in arrays]
    del arrays
    assert all(each() is not None for each in references)


# ---- With the rest of tfptr ----


def test_a_scope_closes_handles_and_never_fails(s):
    with PointerScope() as scope:
        shop = s.shop()
        s.order(shop, 1)
        kept, view = scope.keep(s.order(shop, 2)), name_of(s, shop).numpy()
    assert not shop and kept and s.history() == "1"
    del kept, view
    assert s.history() == "2S"


def test_a_trace_shows_handles(s):
    with tfptr.trace() as trace:
        order = s.order(s.shop(), 1)
    states = {leak.kind.rpartition(".")[2]: leak.held_by for leak in trace.leaks()}
    assert states == {"Order": "open", "Shop": "closed, pinned by a handle that depends on it"}
    order.close()
    assert trace.leaks() == []


def test_ctypes_takes_handles_structs_and_callbacks(s, shop_path):
    class Opaque(ctypes.Structure): ...

    class Small(ctypes.Structure):
        _fields_ = (("first", ctypes.c_int),)

    native = ctypes.CDLL(shop_path)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    native.shop_each.argtypes = ctypes.POINTER(Opaque), ctypes.c_int, prototype, ctypes.c_void_p
    native.shop_open.argtypes = ctypes.c_char_p, ctypes.POINTER(ctypes.POINTER(Opaque))
    shop, out = s.shop(), PointerPointer(1)
    assert native.shop_each(shop, 2, s.Listener(lambda *_: shop.close() or 2), s.Shelf()) == 4
    assert s.history() == "S" and native.shop_open(b"a", out) == 0 and s.Shop(out.get())
    native.shelf_end.argtypes = [ctypes.POINTER(Small)]
    for mistake in lambda: native.shelf_end(s.Shelf()), lambda: ctypes_libc.free(s.Shop()):
        with pytest.raises(ctypes.ArgumentError):
            mistake()


def test_threads_that_close_borrow_and_call_never_see_freed_memory(s):
    def work(shops, seed, failures):
        choose = random.Random(seed)
        for _ in range(1500):
            shop = shops[slot := choose.randrange(len(shops))]
            try:
                match choose.randrange(6):
                    case 0:
                        shop.close()
                        shops[slot] = Counted(libc.calloc(1, 64))
                    case 1:
                        shop.invalidate()
                    case 2:
                        Counted(libc.calloc(1, 64), parent=shop) if shop else None
                    case _:
                        if np.any(shop.borrow(BytePointer, shop, 64).numpy()):
                            failures.append("read freed memory")
            except (BufferError, NullPointerError):
                continue

    class Counted(Handle, ctype="void *", free=lambda p: libc.free(libc.memset(p, 0xDD, 64))): ...

    shops, failures = [Counted(libc.calloc(1, 64)) for _ in range(2)], []
    threads = [threading.Thread(target=work, args=(shops, seed, failures)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    shops.clear()
    assert failures == []


def test_memory_from_malloc_can_be_taken_over():
    class Block(Handle, ctype="void *", free=libc.free): ...

    memory = Pointer.malloc(8)
    view = memory.asByteBuffer()
    with pytest.raises(BufferError):
        Block(memory)
    del view
    assert Block(memory).referenceCount() == 0 and not memory
