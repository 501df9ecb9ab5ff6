"""Every public name, found by introspection, is called with what a careless caller might pass.

A call may succeed, and then does what it would with plain Python numbers for NumPy's. If it fails,
it raises a tfptr.Error and changes neither its subject nor its arguments. It never crashes, hangs
or leaks.
"""

import asyncio
import ctypes
import faulthandler
import inspect
import itertools
import operator
import random
import re

import numpy as np
import pytest

import tfptr
from tests.describing import describe
from tfptr import (
    BytePointer,
    Device,
    DeviceVector,
    FloatPointer,
    Pointer,
    TF_Buffer,
    TF_Output,
    core,
)


def closed(pointer):
    pointer.close()
    return pointer


ARGUMENTS = {
    "None": lambda: None,
    "0": lambda: 0,
    "1": lambda: 1,
    "-1": lambda: -1,
    "2**62": lambda: 2**62,
    "2**63": lambda: 2**63,
    "-2**63": lambda: -(2**63),
    "2**200": lambda: 2**200,
    "True": lambda: True,
    "1.5": lambda: 1.5,
    "nan": lambda: float("nan"),
    "str": lambda: "text",
    "surrogate": lambda: "\ud800\0",
    "bytes": lambda: b"ab",
    "bytearray": lambda: bytearray(8),
    "object": object,
    "[]": list,
    "[1, 2]": lambda: [1, 2],
    "[None, str]": lambda: [None, "text"],
    "slice": lambda: slice(1, None),
    "bad slice": lambda: slice("a", None, 0),
    "int8": lambda: np.int8(1),
    "uint64": lambda: np.uint64(2**64 - 1),
    "float32": lambda: np.float32(1.5),
    "0-d array": lambda: np.array(1),
    "array": lambda: np.arange(4)[::2],
    "objects": lambda: np.array([None, 1]),
    "class": lambda: FloatPointer,
    "function": lambda: lambda *arguments: None,
    "null": Pointer,
    "closed": lambda: closed(BytePointer(8)),
    "floats": lambda: FloatPointer(2),
    "text": lambda: BytePointer("ab"),
    "too wide": lambda: BytePointer(2).fill(1).capacity(2**62),
    "far off": lambda: BytePointer(2).position(-(2**62)),
    "device": lambda: Device("cpu", "CPU"),
    "iterator": lambda: DeviceVector(1).begin(),
    "output": TF_Output,
    "buffer": lambda: TF_Buffer.newBufferFromString(b"ab"),
}

# What a careful caller would have passed.
CLEAN_FORMS = {"int8": 1, "uint64": 2**64 - 1, "float32": 1.5}

# Their results differ from one call to the next, or point wherever the caller said.
UNREPEATABLE = re.compile(
    r"address|Address|hashCode|__hash__|toString|__repr__|[pP]hysicalBytes|trimMemory|Records"
    r"|GetStats|stats|total|uninitialized|alloc$|AllocateRaw|adopt"
)

PROTOCOLS = {
    *("__getitem__", "__setitem__", "__len__", "__iter__", "__bool__", "__bytes__", "__call__"),
    *("__eq__", "__hash__", "__repr__"),
}

# What Python itself says of a wrong number of arguments, or of a wrong path.
PYTHON_S_OWN = re.compile(r"positional argument|os\.PathLike|surrogates not allowed|embedded null")

# These state where memory or code is, and tfptr believes them: see docs/guarantees.md.
BELIEVED = {Pointer.NativeDeallocator}


def finished_queue():
    queue = tfptr.PaddingFIFOQueue([np.int64], tfptr.PaddingFIFOQueue.Shapes([[-1]]))
    queue.enqueue([1, 2])
    queue.close()  # so that no call can block
    return queue


# Real objects of the classes whose constructors the usual attempts cannot guess.
MAKERS = {
    "Allocator": [tfptr.cpu_allocator],
    "Data_deallocator_Pointer_long": [
        lambda: TF_Buffer.Data_deallocator_Pointer_long(lambda data, length: None),
        lambda: TF_Buffer.newBufferFromString(b"ab").data_deallocator(),
    ],
    "DeleteDeallocator": [lambda: TF_Buffer.DeleteDeallocator(TF_Buffer(2))],
    "Device": [ARGUMENTS["device"]],
    "Iterator": [ARGUMENTS["iterator"], lambda: DeviceVector().end()],
    "PaddingFIFOQueue": [finished_queue],
    "TF_Buffer": [ARGUMENTS["buffer"]],
    "TrackingAllocator": [lambda: tfptr.TrackingAllocator(tfptr.cpu_allocator(), True)],
}


def public_names():
    found = {}
    for name in tfptr.__all__:
        value = getattr(tfptr, name)
        members = [getattr(value, each) for each in dir(value) if not each.startswith("_")]
        for each in [value, *(member for member in members if isinstance(member, type))]:
            is_data = isinstance(each, type) and issubclass(each, (Exception, tuple))
            if callable(each) and not is_data and not getattr(each, "_is_protocol", False):
                found[each.__qualname__] = each
    return {name: each for name, each in found.items() if each not in BELIEVED}


def subjects(kind):
    """Ways to make an object of the class: sound, null, closed, misplaced, or only a cast."""
    sound = [*MAKERS.get(kind.__name__, []), lambda: kind(2)]
    makers = [*sound, kind]
    if issubclass(kind, Pointer):
        makers += [
            lambda: Pointer().getPointer(kind),
            lambda: BytePointer(64).fill(1).getPointer(kind),
            lambda: closed(BytePointer(64)).getPointer(kind),
            lambda: sound[0]().position(2**62),
            lambda: sound[0]().capacity(2**62),
        ]
    elif hasattr(kind, "close"):
        makers.append(lambda: closed(kind()))
    for index, make in enumerate(makers):
        try:
            make()
        except (tfptr.Error, TypeError):
            assert make not in MAKERS.get(kind.__name__, [])
            continue
        yield index, make


class SpecialMethods:
    def __len__(self): ...
    def __bool__(self): ...
    def __repr__(self): ...
    def __hash__(self): ...
    def __eq__(self, other): ...
    def __getitem__(self, key): ...
    def __setitem__(self, key, value): ...


def argument_lists(function, generator, samples):
    """Each bad value alone and as each keyword, and a sample of longer lists."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a special method of a compiled class, before Python 3.13
        signature = inspect.signature(getattr(SpecialMethods(), function.__name__))
    calls = [((), {}), *(((name,), {}) for name in ARGUMENTS)]
    calls += [
        (generator.choices(list(ARGUMENTS), k=length), {})
        for length in (2, 3, 4)
        for _ in range(samples)
    ]
    required = [each for each in signature.parameters.values() if each.default is each.empty]
    plain = ["1" for each in required if each.kind <= each.POSITIONAL_OR_KEYWORD]
    for keyword, parameter in signature.parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            calls += [(plain, {keyword: name}) for name in ARGUMENTS]
    arities = {}
    for names, keywords in calls:
        if (shape := (len(names), *keywords)) not in arities:
            try:
                arities[shape] = signature.bind(*names, **keywords)
            except TypeError:
                arities[shape] = None
        if arities[shape] is not None:
            yield names, keywords


def fingerprint(value):
    """Quicker than `describe`, and exact, but only for comparing one object with itself later."""
    if not isinstance(value, Pointer):
        return value.tobytes() if isinstance(value, np.ndarray) else describe(value)
    fields = value.address(), value.position(), value.limit(), value.capacity()
    share = core.share_of(value)
    size = min(share.end - share.start, 256) if value.address() and share.is_sized else 0
    elements = describe(value) if hasattr(value, "resize") else None
    return fields, value.referenceCount(), size and ctypes.string_at(share.start, size), elements


def call(label, function, arguments, options):
    """What the call returned and left, or the class of its error. It asserts the rest."""
    involved = [getattr(function, "__self__", None), *arguments, *options.values()]
    before = [fingerprint(each) for each in involved]
    try:
        result = function(*arguments, **options)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    except Exception as error:
        if not isinstance(error, tfptr.Error) and not PYTHON_S_OWN.search(str(error)):
            raise
        assert [fingerprint(each) for each in involved] == before, f"{error!r} changed something"
        return type(error)
    finally:
        if options:
            tfptr.configure(max_bytes=0, max_physical_bytes=0)
    if isinstance(result, tfptr.PointerScope):
        result.close()
    elif label.endswith("alloc") and type(result) is Pointer:
        Pointer.free(result)
    return result, involved[0]


def differs_from_the_clean_form(label, get_function, names, keywords):
    def seen(make):
        options = {keyword: make(name) for keyword, name in keywords.items()}
        outcome = call(label, get_function(), [make(name) for name in names], options)
        if isinstance(outcome, type):
            return "failed"
        return describe(outcome[1] if UNREPEATABLE.search(label) else outcome)

    if label.endswith(".getDirectBufferAddress"):  # a NumPy number does have a buffer
        return None
    careless = seen(lambda name: ARGUMENTS[name]())
    clean = seen(lambda name: CLEAN_FORMS[name] if name in CLEAN_FORMS else ARGUMENTS[name]())
    return careless not in (clean, "failed") and f"gave {careless}, not {clean}"


def surprises(label, get_function, samples):
    generator = random.Random(label)
    for names, keywords in argument_lists(get_function(), generator, samples):
        if label.endswith(".disown") or (label.endswith(".deallocate") and "0" in names):
            continue  # disowning leaks on purpose
        if label.endswith(".data_deallocator") and "class" in names:
            continue  # any callable will do, and what it raises later is its own affair
        arguments = [ARGUMENTS[name]() for name in names]
        options = {keyword: ARGUMENTS[name]() for keyword, name in keywords.items()}
        try:
            has_failed = isinstance(call(label, get_function(), arguments, options), type)
            if has_failed or CLEAN_FORMS.keys().isdisjoint([*names, *keywords.values()]):
                continue
            surprise = differs_from_the_clean_form(label, get_function, names, keywords)
        except Exception as error:
            surprise = repr(error)
        if surprise:
            yield f"{label}({', '.join(names)}, {keywords}): {surprise}"


def read_property(make, name):
    return lambda: lambda: getattr(make(), name)


def calls_of(name, value):
    yield name, lambda: value, 300
    if not isinstance(value, type):
        return
    members = [each for each in dir(value) if not each.startswith("_") or each in PROTOCOLS]
    makers = list(subjects(value))
    for member in members:
        definition = inspect.getattr_static(value, member)
        if isinstance(definition, (staticmethod, classmethod)):
            if not any(member in dir(base) for base in value.__bases__) or member == "adopt":
                yield f"{name}.{member}", lambda member=member: getattr(value, member), 300
        for index, make in makers:
            label = f"{name}#{index}.{member}"
            if inspect.isdatadescriptor(definition):
                yield label, read_property(make, member), 0
            elif inspect.isroutine(definition):
                yield label, lambda make=make, member=member: getattr(make(), member), 25


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "value"), public_names().items(), ids=list(public_names()))
def test_bad_arguments_raise_a_tfptr_error(name, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faulthandler.dump_traceback_later(120, exit=True, file=2)
    try:
        found = [
            each for it in calls_of(name, value) for each in itertools.islice(surprises(*it), 2)
        ]
    finally:
        faulthandler.cancel_dump_traceback_later()
        for scope in list(tfptr.PointerScope.getScopeIterator()):
            scope.close()
    assert not found, "\n".join(found)


# The same operation on a pointer and on a list of its numbers, which must not change its length.
MODELLED = {
    "index": (lambda p, a: np.array(p[a]).tolist(), lambda m, a: m[a]),
    "slice from": (lambda p, a: p[a:].tolist(), lambda m, a: m[a:]),
    "slice to": (lambda p, a: p[:a].tolist(), lambda m, a: m[:a]),
    "assign to": (lambda p, a: p.__setitem__(a, 9), lambda m, a: assign_to(m, a)),
    "assign": (lambda p, a: p.__setitem__(2, a), lambda m, a: m.__setitem__(2, number(a))),
    "put at": (lambda p, a: p.put(a, 9) and None, lambda m, a: put_at(m, a)),
    "put": (lambda p, a: p.put(2, a) and None, lambda m, a: m.__setitem__(2, number(a))),
    "put a list": (
        lambda p, a: p.put([9, a]) and None,
        lambda m, a: m.__setitem__(slice(2), [9, number(a)]),
    ),
    "move and get": (lambda p, a: p.getPointer().position(a).get(), lambda m, a: m[unsigned(a)]),
    "limit": (lambda p, a: p.getPointer().limit(a).tolist(), lambda m, a: m[: unsigned(a)]),
    "construct": (lambda p, a: type(p)([a]).tolist(), lambda m, a: [number(a)]),
}


def number(value):
    assert np.ndim(value) == 0
    return np.asarray(value).item()


def unsigned(value):
    assert operator.index(value) >= 0
    return operator.index(value)


def assign_to(model, key):
    model[key] = [9] * len(model[key]) if isinstance(key, slice) else 9


def put_at(model, value):
    """`put(1.5, 9)` has no index, and so is two values."""
    if hasattr(value, "__index__") and not isinstance(value, bool):
        model[unsigned(value)] = 9
    else:
        model[:2] = number(value), 9


@pytest.mark.parametrize("operation", MODELLED)
@pytest.mark.parametrize("kind", [BytePointer, tfptr.LongPointer, tfptr.DoublePointer])
def test_a_call_that_succeeds_does_what_a_list_would(kind, operation):
    act, act_on_model = MODELLED[operation]
    successes = 0
    for name, make in ARGUMENTS.items():
        pointer, model = kind([5, 6, 7]), [5, 6, 7]
        try:
            result = act(pointer, make())
        except tfptr.Error:
            assert pointer.tolist() == model, name
            continue
        expected = act_on_model(model, make())
        if kind is tfptr.DoublePointer:  # which rounds
            result, expected, model = (np.array(each, float) for each in (result, expected, model))
        np.testing.assert_equal((result, pointer.tolist()), (expected, model), name)
        successes += 1
    assert successes >= 3


INTEGER_CLASSES = {
    tfptr.BytePointer: np.int8,
    tfptr.ShortPointer: np.int16,
    tfptr.CharPointer: np.uint16,
    tfptr.IntPointer: np.int32,
    tfptr.LongPointer: np.int64,
    tfptr.CLongPointer: np.int64,
    tfptr.SizeTPointer: np.uint64,
}

WRITES = [
    lambda pointer, value: pointer.put(value),
    lambda pointer, value: pointer.put(1, value),
    lambda pointer, value: pointer.put([1, value]),
    lambda pointer, value: pointer.put(1, 1, value),
    lambda pointer, value: pointer.put(np.array([value, value])),
    lambda pointer, value: pointer.__setitem__(1, value),
    lambda pointer, value: pointer.__setitem__(slice(None), value),
    lambda pointer, value: type(pointer)([value]),
]


def misfits():
    for kind, dtype in INTEGER_CLASSES.items():
        limits = np.iinfo(dtype)
        yield kind, [limits.min - 1, limits.max + 1, 2**200, 1.5, np.float32(1.5), np.float64(2.5)]
    yield tfptr.IntPointer, [np.int64(2**31), np.uint32(2**31), None, 1j]
    yield tfptr.FloatPointer, [1e39, -1e39, np.float64(1e39), 2**200, None, 1j]
    yield tfptr.DoublePointer, [2**2000, None, 1j]
    yield tfptr.BoolPointer, [2, -1, 0.5, None, np.int8(2)]


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize(("kind", "values"), list(misfits()))
def test_no_value_is_silently_truncated(kind, values, busy):
    for value, write in itertools.product(values, WRITES):
        pointer = kind(3)
        for _ in range(20 if busy else 0):  # a busy pointer takes another path
            pointer.get(0)
        with pytest.raises(tfptr.Error):
            write(pointer, value)
        assert not any(pointer.tolist())
