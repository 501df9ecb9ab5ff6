import copy
import multiprocessing
import pickle
import pickletools
from pathlib import Path

import pytest
from cffi import FFI

import tfptr
from tfptr import BytePointer, FloatPointer, IntPointer, PartialTensorShape, Pointer, TF_Buffer

Attrs = tfptr.PaddingFIFOQueue.Attrs

ffi = FFI()
ffi.cdef("struct point { int x, y; }; struct node { struct node *next; };")


class Point(tfptr.Struct, ctype=ffi.typeof("struct point")):
    pass


class Node(tfptr.Struct, ctype=ffi.typeof("struct node")):
    pass


class Labelled(IntPointer):
    def __init__(self, label):
        super().__init__([1, 2])
        self.label = label


def samples():
    buffers = TF_Buffer(2)
    buffers.position(1).data(BytePointer(b"second")).length(6)
    numbers = ["Short", "Int", "Long", "CLong", "SizeT", "Char", "Float", "Double", "Bool"]
    return {
        **{name: getattr(tfptr, f"{name}Pointer")([1, 0, 1]) for name in numbers},
        "text": BytePointer("héllo"),
        "window": IntPointer([1, 2, 3, 4]).position(1).limit(3),
        "slice": IntPointer([1, 2, 3, 4])[1:3],
        "empty": FloatPointer(0),
        "null": FloatPointer(),
        "buffer": TF_Buffer.newBufferFromString(b"a\0b"),
        "empty buffer": TF_Buffer(),
        "buffers": buffers,
        "shape": PartialTensorShape([-1, 3, 2**40]),
        "unknown rank": PartialTensorShape(),
        "attrs": Attrs().Shapes([[-1, 2], []]).Capacity(5).Container("box").SharedName("né"),
    }


def value_of(pointer):
    fields = (type(pointer), pointer.position(), pointer.limit(), pointer.capacity())
    if pointer.isNull():
        return fields
    if isinstance(pointer, PartialTensorShape):
        return fields, repr(pointer)
    if isinstance(pointer, Attrs):
        texts = pointer.container_().getString(), pointer.shared_name_().getString()
        return fields, texts, pointer.capacity_(), [repr(shape) for shape in pointer.shapes_()]
    return fields, bytes(pointer)


def out_of_band(value):
    buffers = []
    return pickle.loads(pickle.dumps(value, 5, buffer_callback=buffers.append), buffers=buffers)


COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "out of band": out_of_band,
    **{f"protocol {n}": lambda value, n=n: pickle.loads(pickle.dumps(value, n)) for n in range(6)},
}


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
def test_copies_by_value(duplicate):
    for name, original in samples().items():
        expected, twin = value_of(original), duplicate(original)
        assert twin.isNull() or twin.address() != original.address(), name
        original.deallocate()
        assert value_of(twin) == expected, name


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
def test_users_classes(duplicate):
    assert duplicate(Point().x(1).y(2)).y() == 2
    labelled = duplicate(Labelled("mine"))
    assert (type(labelled), labelled.label, labelled.tolist()) == (Labelled, "mine", [1, 2])


def test_a_copy_is_aligned_writable_and_keeps_its_terminator():
    twin = copy.copy(BytePointer(memoryview(b"ab\0")).limit(2))
    assert twin.address() % 64 == 0
    assert twin.put(0, 65).limit(0).getString() == "Ab"


@pytest.mark.parametrize("make", [BytePointer, TF_Buffer.newBufferFromString])
def test_out_of_band_buffers_are_not_copied_and_pin(make):
    buffers = []
    with make(b"x" * 100_000) as pointer:
        stream = pickle.dumps(pointer, 5, buffer_callback=buffers.append)
    assert len(stream) < 200
    assert tfptr.stats().pinned_bytes >= 100_000
    assert bytes(pickle.loads(stream, buffers=buffers)) == b"x" * 100_000


@pytest.mark.parametrize(
    "make",
    [
        lambda: Pointer(IntPointer(1)),
        lambda: tfptr.PointerPointer(1),
        lambda: tfptr.DeviceVector(),
        lambda: tfptr.TensorHandleTF_OutputPairVector(),
        lambda: tfptr.WrappedAllocator(),
        lambda: tfptr.TF_Output(),
        lambda: TF_Buffer.Data_deallocator_Pointer_long(print),
        Node,
        tfptr.Arena,
    ],
)
@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy])
def test_addresses_refuse(make, duplicate):
    with pytest.raises(TypeError, match="cannot pickle"):
        duplicate(make())


def test_closed_and_unsized_pointers_refuse():
    with IntPointer(1) as closed:
        foreign = IntPointer(ffi.cast("int *", closed.address()))
        with pytest.raises(tfptr.BoundsError, match="unknown size"):
            pickle.dumps(foreign)
    with pytest.raises(tfptr.NullPointerError):
        pickle.dumps(closed)


def test_a_pickle_names_only_public_classes():
    stream = pickle.dumps(samples(), 3)
    named = {argument for op, argument, _ in pickletools.genops(stream) if op.name == "GLOBAL"}
    assert {name.split()[0] for name in named} <= {"tfptr", "builtins"}
    stream = pickle.dumps(samples(), 5)
    assert b"tfptr." not in stream


def test_format_1_still_opens():
    stored = pickle.loads(Path(__file__).with_name("format-1.pickle").read_bytes())
    assert {name: value_of(each) for name, each in stored.items()} == {
        name: value_of(each) for name, each in samples().items()
    }


def test_a_newer_format_is_named():
    with pytest.raises(ValueError, match="newer tfptr"):
        IntPointer().__setstate__((2,))


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_travels_through_multiprocessing(method):
    sent = list(samples().values())
    with multiprocessing.get_context(method).Pool(1) as pool:
        received = pool.map_async(copy.copy, sent).get(60)
    assert [*map(value_of, received)] == [*map(value_of, sent)]
    sent.clear()
    received.clear()


def test_travels_through_dask(run_python, tmp_path):
    pytest.importorskip("distributed")
    script = tmp_path / "cluster.py"
    script.write_text("""
import tfptr
from distributed import Client, LocalCluster

def doubled(pointer):
    return tfptr.FloatPointer((pointer.numpy() * 2).tolist())

if __name__ == "__main__":
    local = "127.0.0.1:0"
    options = dict(host="127.0.0.1", dashboard_address=local, worker_dashboard_address=local)
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        scattered = client.scatter(tfptr.FloatPointer([1.5] * 100_000))
        print(client.submit(doubled, scattered).result()[-1])
        print(client.submit(bytes, tfptr.TF_Buffer.newBufferFromString(b"ab")).result())
""")
    assert run_python(None, script, quiet=False).split() == ["3.0", "b'ab'"]
