"""Interrupts in ownership, scopes and arenas; and that every public call has such a test."""

from importlib import import_module

import pytest

import tfptr
from tests.interrupting import Case, calls_in, check, public_calls


def noting(log):
    """A deallocator that is interpreted, and so can be interrupted on its way in and out."""
    return lambda *address: log.append("freed")


NAMES = {"noting": noting}

OWNER = "p = BytePointer.adopt(4096, 0, noting(log))"
NUMBERS = "p = IntPointer([1, 2, 3])"
SCOPE = f"s = PointerScope(); {OWNER}; q = IntPointer([1]); s.extend().close()"
ARENA = "a = Arena(); p = a.allocate(IntPointer, 2); a.defer(noting(log))"

CASES = [
    Case(OWNER, "p.close()"),
    Case(OWNER, "del p"),
    Case(OWNER, "p.deallocate()"),
    Case(OWNER, "p.deallocate(False)"),
    Case(OWNER, "p.deallocator(None)"),
    Case(OWNER, "p.disown()"),
    Case(OWNER, "p.setNull()"),
    Case(OWNER, "p.retainReference()"),
    Case(f"{OWNER}.retainReference()", "p.releaseReference()"),
    Case(f"{OWNER}.retainReference().retainReference()", "p.releaseReference()"),
    Case(NUMBERS, "with p: pass"),
    Case(f"{NUMBERS}; cast = p[1:]; view = p.numpy()", "p.close()"),
    Case(f"{NUMBERS}; view = p.numpy(); p.close()", "del view"),
    Case("p = PointerPointer([BytePointer.adopt(4096, 0, noting(log))])", "p.close()"),
    Case("p = TF_Buffer.newBufferFromString(b'abc')", "p.disown()"),
    Case("", "with FloatPointer(LARGE // 4) as p: p.numpy()[:4].sum()", watches_heap=True),
    # Scopes
    Case("", "s = PointerScope(IntPointer); s.close()", steps=("s = PointerScope(IntPointer)",)),
    Case("", "with PointerScope(): IntPointer(4).numpy()"),
    Case("", "with PointerScope(), PointerScope([BytePointer]): IntPointer(4); BytePointer('a')"),
    Case("", "with PointerScope(), unscoped(): IntPointer(4)"),
    Case("s = PointerScope()", "with unscoped(): IntPointer(4)"),
    Case("s = PointerScope()", "IntPointer([1, 2])"),
    Case(f"{NUMBERS}; s = PointerScope()", "s.attach(p)"),
    Case(SCOPE, "s.detach(p)"),
    Case(SCOPE, "s.keep(p)"),
    Case(f"outer = PointerScope(); s = PointerScope(); {OWNER}", "s.keep(p)"),
    Case(SCOPE, "s.extend()", also="s.close(), p"),
    Case(SCOPE, "s.close()"),
    Case(SCOPE, "s.deallocate()"),
    Case(SCOPE, "del s"),
    Case(SCOPE, "p.disown()"),
    # Arenas
    Case("", "with Arena() as a: a.allocate(FloatPointer, 100).numpy()"),
    Case("a = Arena()", "a.allocate(IntPointer, 4)"),
    Case(ARENA, "a.allocate(BytePointer, LARGE)", watches_heap=True),
    Case(ARENA, "a.defer(noting(log))"),
    Case(ARENA, "a.reset()"),
    Case(f"{ARENA}; a.defer(noting(log)); a.defer(noting(log))", "a.close()"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_interrupt_leaves_the_old_state_or_the_new(case):
    check(case, **NAMES)


class Finalized:
    def __del__(self):
        pass


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        (Case(NUMBERS, "int(p.put(0, 7).get()), p.put(1, 7)"), "got, old"),
        (Case("f = Finalized()", "del f"), "lost the interrupt"),
        (Case("", "c = [IntPointer(1)]; c.append(c); int(); c.clear()"), "leaked"),
    ],
    ids=["two steps", "a __del__", "a cycle"],
)
def test_the_check_finds_planted_faults(case, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(case, Finalized=Finalized)


# These change nothing, and make nothing that needs freeing.
ONLY_READ = """address isNull sizeof offsetof referenceCount equals hashCode toString memchr memcmp
    getDirectBufferAddress totalBytes totalCount maxBytes maxPhysicalBytes physicalBytes
    physicalBytesInaccurate totalPhysicalBytes availablePhysicalBytes formatBytes parseBytes
    ownerAddress deallocatorAddress count tolist getUnsigned getShort getInt getLong getFloat
    getDouble getBool getChar getPointerValue getString getStringBytes getStringChars
    getStringCodePoints strchr strcmp strcoll strcspn strlen strncmp strpbrk strrchr strspn strstr
    strerror size empty name device_type memory_limit Name TracksAllocationSizes RequestedSize
    AllocatedSize AllocationId GetStats GetSizes GetCurrentRecords unknown_rank dims dim_size
    dim_sizes num_elements IsFullyDefined AsTensorShape IsIdenticalTo IsCompatibleWith DebugString
    of by_reference getInnerScope getScopeIterator forClasses get_include""".split()

# These are made only through their subclasses.
BASES = """AbstractTF_Buffer Allocator FunctionPointer Handle Pair PairVector PointerVector Struct
    PointerVector.Iterator VectorIterator""".split()

# These have their tests with the queue and with TensorFlow.
ELSEWHERE = (
    "Batcher",
    "Producer",
    "PaddingFIFOQueue.",
    "TensorHandle.",
    "TF_Operation.",
    "TF_Output.tensor_",
)


def test_every_public_call_that_changes_something_has_a_case():
    covered = set()
    for package in "core", "pointers", "binding", "framework", "tracing", "runtime":
        module = import_module(f"tests.{package}.test_interrupts")
        covered.update(*(calls_in(case, **module.NAMES) for case in module.CASES))
    values = [getattr(tfptr, name) for name in tfptr.__all__]
    missing = [
        name
        for call, name in public_calls(values).items()
        if call not in covered
        and name.rpartition(".")[2] not in ONLY_READ
        and name not in BASES
        and not (is_elsewhere(call, name))
    ]
    assert not missing, " ".join(missing)


def is_elsewhere(call, name):
    if call is tfptr.PaddingFIFOQueue:
        return True
    return name.startswith(ELSEWHERE) and not name.startswith("PaddingFIFOQueue.Attrs")
