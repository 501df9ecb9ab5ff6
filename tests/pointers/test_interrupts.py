"""Interrupts in pointers, text, adoption, the C library's heap and pickling."""

import sys

import pytest

import tfptr
from tests.interrupting import Case, check
from tests.process.sharing import descriptors
from tests.support import address_of, ffi, libc


class Noted:
    """A Deallocator."""

    def __init__(self, log):
        self.log = log

    def deallocate(self):
        self.log.append("freed")


def self_freeing(log):
    class SelfFreeing(tfptr.BytePointer):
        @staticmethod
        def deallocate_memory(pointer):
            log.append("freed")

    return SelfFreeing


class Cell:
    """Memory whose C deallocator leaves a mark of each call there."""

    def __init__(self, log):
        count = memoryview(bytearray(4)).cast("i")
        self.address = tfptr.Pointer.getDirectBufferAddress(count)
        log.append(count)


# A C function of one pointer that changes the memory there, differently each time.
ffi.cdef("int rand_r(void *), RtlUniform(void *);")
MARK = ffi.dlopen("ntdll.dll").RtlUniform if sys.platform == "win32" else libc.rand_r
MARK_ADDRESS = address_of(MARK)

NAMES = {
    "descriptors": descriptors,
    "Noted": Noted,
    "self_freeing": self_freeing,
    "Cell": Cell,
    "ffi": ffi,
}
NAMES.update(mark=ffi.cast("void (*)(void *)", MARK), MARK_ADDRESS=MARK_ADDRESS)

TYPED = "Byte Short Char Int Long CLong SizeT Float Double Bool".split()
NUMBERS = "p = IntPointer([1, 2, 3, 4])"
TEXT = "p = BytePointer(32).putString('a b c').limit(32); q = BytePointer('xyz')"
ARGV = "p = PointerPointer(['old', 'older']); q = BytePointer('new')"
FOREIGN = "c = Cell(log); p = BytePointer(ffi.cast('char *', c.address)).capacity(4)"
NATIVE = f"{FOREIGN}; d = Pointer.NativeDeallocator(p, c.address, MARK_ADDRESS)"
HEAP = "p = Pointer.memset(Pointer.malloc(LARGE), 7, 8)"

CASES = [
    Case("", "IntPointer.shared(4)", also="descriptors('memfd:tfptr')"),
    Case("", "FloatPointer.shared(LARGE).close()", also="descriptors('memfd:tfptr')"),
    Case("p = IntPointer([1, 2])", "Pointer(p.capsule('name'))"),
    Case("p = IntPointer([1, 2])", "p.__arrow_c_array__()"),
    *(Case("", f"{name}Pointer(3)") for name in TYPED),
    Case("", "FloatPointer.uninitialized(LARGE // 4)", watches_heap=True),
    Case("", "IntPointer([1, 2]), IntPointer(1, 2), IntPointer(range(3)), IntPointer('text')"),
    Case("", "BytePointer('text'), BytePointer(b'bytes'), CharPointer('text')"),
    Case("_b = bytearray(8)", "Pointer(_b), BytePointer(_b)", then="_b.append(0)"),
    Case("array = np.ones(3)", "DoublePointer(array).numpy()"),
    Case("", "PointerPointer(2), PointerPointer(['a', None, IntPointer(1), np.ones(2)])"),
    # Fields, casts and views
    Case(NUMBERS, "p.position(1)"),
    Case(NUMBERS, "p.limit(1)"),
    Case(NUMBERS, "p.capacity(2)"),
    Case(NUMBERS, "p.offsetAddress(1)"),
    Case(NUMBERS, "p.getPointer(BytePointer, 1), p[1:3], Pointer(p)"),
    Case(NUMBERS, "p.numpy((2, 2)), p.asBuffer(), p.asByteBuffer(), p.cdata, p._as_parameter_"),
    Case(NUMBERS, "np.from_dlpack(p), np.asarray(p)"),
    # Writing
    *(
        Case(f"p = {name}Pointer([0, 0, 0]); out = np.ones(2, p.numpy().dtype)", call)
        for name in TYPED
        for call in ("p.put([1, 1])", "p.get(out)", "p.position(1)")
    ),
    Case(NUMBERS, "p.put(9)"),
    Case(NUMBERS, "p.put(1, 9)"),
    Case(NUMBERS, "p.put([7, 8, 9])"),
    Case(NUMBERS, "p.put(7, 8, 9)"),
    Case(NUMBERS, "p.put(np.arange(8, dtype=np.int32)[::2], 1, 3)"),
    Case(NUMBERS, "p.put(IntPointer([8, 9]))"),
    Case(f"{NUMBERS}; raw = Pointer(p)", "raw.put(BytePointer(b'abcdefgh'))"),
    Case(f"{NUMBERS}; out = np.zeros(3, np.int32)", "p.get(out)"),
    Case(f"{NUMBERS}; out = [0, 0, 0]", "p.get(out, 1, 2)"),
    Case(NUMBERS, "p[1] = 9"),
    Case(NUMBERS, "p[1:] = [7, 8, 9]"),
    Case(NUMBERS, "p[1:] = 9"),
    Case(NUMBERS, "p.fill(1)"),
    Case(NUMBERS, "p.zero()"),
    Case(NUMBERS, "p.putString('ab')"),
    Case("p = CharPointer(8)", "p.putString('ab')"),
    Case(TEXT, "p.putString('other')"),
    *(
        Case(TEXT, f"p.put{name}(1, 1)")
        for name in "Unsigned Short Int Long Float Double Bool Char".split()
    ),
    Case(f"{TEXT}; _p = BytePointer(16)", "_p.putPointerValue(8, q)", also="_p.getPointerValue(8)"),
    *(Case(TEXT, f"BytePointer.{name}(p, q)") for name in ("strcat", "strcpy")),
    *(Case(TEXT, f"BytePointer.{name}(p, q, 8)") for name in ("strncat", "strncpy", "strxfrm")),
    Case(TEXT, "BytePointer.strtok(p, BytePointer(' '))"),
    *(Case(TEXT, f"Pointer.{name}(p, q, 3)") for name in ("memcpy", "memmove")),
    Case(TEXT, "Pointer.memset(p, 1, 3)"),
    # Stored pointers
    Case(ARGV, "p.put(1, q)"),
    Case(ARGV, "p.put(0, BytePointer('temporary'))"),
    Case(ARGV, "p.put(0, None)"),
    Case(ARGV, "p.put([q, 'text'])"),
    Case(ARGV, "p.putString(['a', 'b'])"),
    Case(ARGV, "p[0] = q"),
    Case(ARGV, "p[:] = [q, None]"),
    Case(ARGV, "p.get(BytePointer, 1)"),
    Case(ARGV, "p.zero()"),
    Case(ARGV, "Pointer.memmove(p, p[1:], 8)"),
    # Adoption. A result that is lost has been dropped, and so freed.
    Case("", "BytePointer.adopt(4096, 8)"),
    Case("", "BytePointer.adopt(4096, 8, lambda address: log.append('freed'))"),
    Case("", "BytePointer.adopt(4096, 8, log.append, background=True)"),
    Case("p = BytePointer.adopt(4096, 0, log.append, background=True)", "p.close()"),
    Case("c = Cell(log)", "IntPointer.adopt(c.address, 1, mark)"),
    Case("c = Cell(log)", "IntPointer.adopt(c.address, 1, mark, background=True)"),
    Case(
        FOREIGN,
        "q = Call(IntPointer.adopt, p, 1, mark).result",
        steps=("IntPointer.adopt(p, 1, mark)",),
    ),
    Case(FOREIGN, "p.deallocator(Noted(log))"),
    Case(NUMBERS, "p.deallocator(Noted(log))"),
    Case(NUMBERS, "p.deallocator()"),
    Case(f"{NUMBERS}.deallocator(Noted(log)).deallocator(Noted(log))", "p.close()"),
    Case("p = self_freeing(log)(4)", "Pointer.withDeallocator(p)"),
    Case("p = self_freeing(log)(4)", "p.deallocator(Pointer.CustomDeallocator(p))"),
    Case("p = Pointer.withDeallocator(self_freeing(log)(4))", "p.close()"),
    Case(FOREIGN, "Pointer.NativeDeallocator(p, c.address, MARK_ADDRESS)"),
    Case(NATIVE, "p.deallocator(d)"),
    Case(NATIVE, "d.deallocate()"),
    *(
        Case(f"{NATIVE}; p.deallocator(d)", f"d.{name}()")
        for name in ("retain", "release", "deallocate")
    ),
    # The C library's heap
    *(
        Case(
            "_p = None",
            f"_p = Call(Pointer.{call}).result",
            then="Pointer.free(_p)",
            watches_heap=True,
        )
        for call in ("malloc, LARGE", "calloc, LARGE, 1", "realloc, None, LARGE")
    ),
    Case(
        HEAP,
        "p = Call(Pointer.realloc, p, 2 * LARGE).result",
        then="Pointer.free(p)",
        watches_heap=True,
    ),
    Case(HEAP, "Pointer.free(p)", then="p and Pointer.free(p)", watches_heap=True),
    # Pickling
    Case(NUMBERS, "pickle.loads(pickle.dumps(p)), copy.copy(p), copy.deepcopy(p)"),
    Case(
        NUMBERS,
        "pickle.loads(pickle.dumps(p, 5, buffer_callback=(b := []).append), buffers=b)",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_interrupt_leaves_the_old_state_or_the_new(case):
    check(case, **NAMES)
