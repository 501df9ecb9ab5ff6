"""Mistakes that a binding's author makes, each written for tfptr, cffi and ctypes.

`python -m tests.binding.mistakes` runs each in a process of its own, and prints the table of
docs/binding.md. Freed memory is overwritten, so that using it shows.
"""

import ctypes
import gc
import os
import subprocess
import sys
import tempfile
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int, c_size_t, c_void_p

import numpy as np

import tfptr
from tests.binding import shop

RIGHT = "right"
WRONG = "wrong result"
CRASHES = "crashes"

# For each library, a program that ends in an expression; and then the value that would be right.
MISTAKES = {
    "Pass a handle of another type": (
        "c.order_shop(s.shop())",
        "lib.order_shop(lib.shop_new(b'a'))",
        "dll.order_shop(dll.shop_new(b'a'))",
        None,
    ),
    "Use a handle after closing it": (
        "h = s.shop(); h.close(); c.shop_name(h).getString()",
        "h = ffi.gc(lib.shop_new(b'a'), lib.shop_close); ffi.release(h)\n"
        "ffi.string(lib.shop_name(h))",
        "h = dll.shop_new(b'a'); dll.shop_close(h); ctypes.string_at(dll.shop_name(h))",
        None,
    ),
    "Call the destructor of a handle that frees itself": (
        "h = s.shop(); c.shop_close(h); del h; 0",
        "h = ffi.gc(lib.shop_new(b'a'), lib.shop_close); lib.shop_close(h); del h; 0",
        "h = dll.shop_new(b'a'); dll.shop_close(h); dll.shop_close(h); 0",
        None,
    ),
    "Pass a handle that was never filled": (
        "c.shop_data(s.Shop())",
        "lib.shop_data(ffi.new('shop **')[0])",
        "dll.shop_data(POINTER(Shop)())",
        None,
    ),
    "Close a parent before its child": (
        "h = s.shop(); o = s.order(h, 1); h.close(); o.close(); s.history()",
        "h = lib.shop_new(b'a'); o = ffi.new('order **'); lib.order_new(h, 1, o)\n"
        "lib.shop_close(h); lib.order_free(o); s.history()",
        "h = dll.shop_new(b'a'); o = POINTER(Order)(); dll.order_new(h, 1, byref(o))\n"
        "dll.shop_close(h); dll.order_free(byref(o)); s.history()",
        "1S",
    ),
    "Close a handle while an array views its memory": (
        "h = s.shop('a'); v = h.borrow(BytePointer, c.shop_name(h), 1).numpy()\n"
        "h.close(); v.tobytes()",
        "h = lib.shop_new(b'a'); v = np.frombuffer(ffi.buffer(lib.shop_name(h), 1), 'b')\n"
        "lib.shop_close(h); v.tobytes()",
        "h = dll.shop_new(b'a'); v = np.ctypeslib.as_array(dll.shop_name(h), (1,))\n"
        "dll.shop_close(h); v.tobytes()",
        b"a",
    ),
    "Store a temporary text in a field": (
        "b = s.Shelf(); b.label = 'a' * 999; gc.collect(); b.label().getString()[-1]",
        "b = ffi.new('struct shelf *'); b.label = ffi.new('char[]', b'a' * 999)\n"
        "ffi.string(b.label)[-1:].decode('latin')",
        "b = Shelf(); b.label = b'a' * int('999'); b.label[-1:].decode()",
        "a",
    ),
    "Keep a pointer into a temporary argument": (
        "c.skip('a' * int('999'), 99, None).getString()[0]",
        "ffi.string(lib.skip(b'a' * int('999'), 99, ffi.NULL))[:1].decode('latin')",
        "ctypes.string_at(dll.skip(b'a' * int('999'), 99, None))[:1].decode('latin')",
        "a",
    ),
    "Let C remember a temporary callback": (
        "h = s.shop(); c.shop_listen(h, s.Listener(lambda *_: 5), None); h.close()",
        "h = lib.shop_new(b'a')\n"
        "lib.shop_listen(h, ffi.callback('listener', lambda *_: 5), ffi.NULL); lib.shop_close(h)",
        "h = dll.shop_new(b'a'); dll.shop_listen(h, Listener(lambda *_: 5), None)\n"
        "dll.shop_close(h)",
        5,
    ),
    "Let C remember temporary user data": (
        "h = s.shop(); c.shop_listen(h, None, [5]); c.shop_data(h)",
        "h = lib.shop_new(b'a'); lib.shop_listen(h, ffi.NULL, ffi.new_handle([5]))\n"
        "ffi.from_handle(lib.shop_data(h))",
        "h = dll.shop_new(b'a'); dll.shop_listen(h, Listener(), id([5]))\n"
        "ctypes.cast(dll.shop_data(h), ctypes.py_object).value",
        [5],
    ),
    "Raise in a callback": (
        "c.shop_each(s.shop(), 3, lambda h, i, d: 6 // i, None)",
        "f = ffi.callback('listener', lambda h, i, d: 6 // i)\n"
        "lib.shop_each(lib.shop_new(b'a'), 3, f, ffi.NULL)",
        "dll.shop_each(dll.shop_new(b'a'), 3, Listener(lambda h, i, d: 6 // i), None)",
        None,
    ),
    "Pass an array of the wrong dtype": (
        "c.sum_doubles(np.ones(4, 'f'), 2)",
        "lib.sum_doubles(ffi.from_buffer('double[]', np.ones(4, 'f')), 2)",
        "a = np.ones(4, 'f'); dll.sum_doubles(a.ctypes.data_as(POINTER(c_double)), 2)",
        2,
    ),
    "Pass an array that is not contiguous": (
        "c.sum_doubles(np.arange(4.0)[::2], 2)",
        "lib.sum_doubles(ffi.from_buffer('double[]', np.arange(4.0)[::2]), 2)",
        "a = np.arange(4.0)[::2]; dll.sum_doubles(a.ctypes.data_as(POINTER(c_double)), 2)",
        2,
    ),
    "Store a number that does not fit": (
        "b = s.Shelf(); b.count = 1 << 32; b.count()",
        "b = ffi.new('struct shelf *'); b.count = 1 << 32; b.count",
        "b = Shelf(); b.count = 1 << 32; b.count",
        1 << 32,
    ),
    "Misspell a field": (
        "b = s.Shelf(); b.cont = 1; b.count()",
        "b = ffi.new('struct shelf *'); b.cont = 1; b.count",
        "b = Shelf(); b.cont = 1; b.count",
        1,
    ),
    "Pass text that holds a null character": (
        "c.shop_name(s.shop('a\\0b')).getString()",
        "ffi.string(lib.shop_name(lib.shop_new(b'a\\0b'))).decode()",
        "ctypes.string_at(dll.shop_name(dll.shop_new(b'a\\0b'))).decode()",
        "a\0b",
    ),
}
LIBRARIES = "tfptr", "cffi", "ctypes"


def with_ctypes(path):
    """A careful binding, with every type declared."""

    class Shop(ctypes.Structure): ...

    class Order(ctypes.Structure): ...

    class Shelf(ctypes.Structure):
        _fields_ = ("label", c_char_p), ("count", ctypes.c_uint32)

    dll, shop, order = ctypes.CDLL(path), POINTER(Shop), POINTER(Order)
    listener, text = CFUNCTYPE(c_int, shop, c_int, c_void_p), POINTER(ctypes.c_byte)
    for name, (result, *parameters) in {
        "shop_new": (shop, c_char_p),
        "shop_close": (c_int, shop),
        "shop_name": (text, shop),
        "shop_data": (c_void_p, shop),
        "shop_listen": (None, shop, listener, c_void_p),
        "shop_each": (c_int, shop, c_int, listener, c_void_p),
        "order_new": (c_int, shop, c_int, POINTER(order)),
        "order_free": (None, POINTER(order)),
        "order_shop": (shop, order),
        "sum_doubles": (c_double, POINTER(c_double), c_size_t),
        "skip": (text, c_char_p, c_int, c_void_p),
    }.items():
        getattr(dll, name).restype, getattr(dll, name).argtypes = result, parameters
    return {"dll": dll, "Shop": Shop, "Order": Order, "Shelf": Shelf, "Listener": listener}


def outcome(source, right, names):
    """In a child, so that a crash is only a result."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        statements, _, last = source.replace("\n", "; ").rpartition("; ")
        try:
            exec(statements, names)
            value = eval(last, names)
            seen = RIGHT if right is not None and value == right else WRONG
        except Exception as error:
            kinds = [each for each in type(error).__mro__ if each.__module__ == "builtins"]
            seen = f"raises `{kinds[0].__name__}`" if kinds[0] is not Exception else "raises"
        os.write(writer, seen.encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        seen = pipe.read()
    os.waitpid(child, 0)
    return seen or CRASHES


def print_table(path):
    s = shop.bind(path)
    names = {**vars(ctypes), **vars(tfptr), **vars(s), **with_ctypes(path)}
    names.update(s=s, np=np, gc=gc, ctypes=ctypes)
    print(f"| Mistake | {' | '.join(LIBRARIES)} |\n|---|---|---|---|")
    for title, (*sources, right) in MISTAKES.items():
        print(
            f"| {title} | {' | '.join(outcome(each, right, dict(names)) for each in sources)} |",
            flush=True,
        )


def table(path):
    command = [sys.executable, "-W", "ignore", "-m", __spec__.name, path]
    spoiling = {"PYTHONMALLOC": "debug", "MALLOC_PERTURB_": "221", "OPENBLAS_NUM_THREADS": "1"}
    root = shop.FOLDER.parents[1]
    return subprocess.check_output(command, env=os.environ | spoiling, text=True, cwd=root)


if __name__ == "__main__":
    if sys.argv[1:]:
        print_table(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            print(table(shop.build(folder)), end="")
