"""shop.c, bound with tfptr in either of cffi's modes."""

import importlib.util
from pathlib import Path
from types import SimpleNamespace

import cffi

import tfptr
from tests.compiling import extension

FOLDER = Path(__file__).parent
HEADER = (FOLDER / "shop.h").read_text(encoding="utf-8")


def build(folder):
    """An extension module, which also exports the library's functions."""
    builder = cffi.FFI()
    builder.cdef(HEADER)
    return extension(builder, "_shop", '#include "shop.c"', folder, FOLDER)


def load(path, mode):
    if mode == "api":
        spec = importlib.util.spec_from_file_location("_shop", path)
        module = importlib.util.module_from_spec(spec)
        return module.ffi, module.lib
    ffi = cffi.FFI()
    ffi.cdef(HEADER)
    return ffi, ffi.dlopen(str(path))


def bind(path, mode="abi"):
    ffi, lib = load(path, mode)

    class Shop(tfptr.Handle, ctype=ffi.typeof("shop *"), free=lib.shop_close): ...

    class Order(tfptr.Handle, ctype=ffi.typeof("order *"), free=lib.order_free): ...

    class Box(tfptr.Struct, ctype=ffi.typeof("struct box")): ...

    class Shelf(tfptr.Struct, ctype=ffi.typeof("struct shelf")): ...

    class Listener(tfptr.FunctionPointer, ctype=ffi.typeof("listener"), error=-1): ...

    c = tfptr.Library(ffi, lib)

    def shop(name="corner"):
        return Shop(c.shop_new(name))

    def order(seller, number):
        made = Order(parent=seller)
        c.order_new(seller, number, made)
        return made

    def history():
        return c.shop_history().getString()

    return SimpleNamespace(**locals())
