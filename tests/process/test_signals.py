"""Real signals from a timer, at random moments of a long run, with nothing silenced or tidied."""

import pytest

SCRIPT = """
    import gc, pickle, random, signal, sys, threading
    import cffi
    import tfptr
    from tfptr import *

    def time_out(number, frame):
        raise TimeoutError

    def terminate(number, frame):
        sys.exit(1)

    handler, expected = {
        "Ctrl-C": (signal.default_int_handler, KeyboardInterrupt),
        "a timeout": (time_out, TimeoutError),
        "sys.exit": (terminate, SystemExit),
    }[sys.argv[1]]
    signal.signal(signal.SIGALRM, handler)
    gc.disable()
    ffi, generator = cffi.FFI(), random.Random(1)
    device, arena, vector = Device("a", "CPU"), Arena(), DeviceVector()
    argv, freed = PointerPointer(["good" * 20]), []
    strings = ffi.cast("char **", argv.address())

    def scoped():
        with PointerScope():
            PointerPointer([arena.allocate(IntPointer), IntPointer(4)]).numpy()
            TF_Buffer.newBufferFromString(b"abc").data()
        arena.reset()

    def closed():
        with FloatPointer(256) as pointer:
            pointer.numpy().sum()

    def adopted():
        calls = []
        freed.append(calls)
        BytePointer.adopt(4096, 8, lambda address: calls.append(address))

    WORK = [
        scoped,
        closed,
        adopted,
        lambda: FloatPointer(256),
        lambda: FloatPointer(1 << 20).numpy()[0],
        lambda: vector.clear() or vector.push_back(device).push_back(device).push_back(device),
        lambda: argv.put(0, BytePointer("good" * 20)),
        lambda: pickle.loads(pickle.dumps(PaddingFIFOQueue.Shapes([[-1]]).Container("a"))),
    ]

    def run_until_interrupted(work):
        signal.setitimer(signal.ITIMER_REAL, generator.uniform(1e-6, 3e-4))
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            work()
        for _ in range(100_000):  # the signal has been sent, and arrives at any moment
            work()

    def held():
        arena.reset()
        Pointer.deallocateReferences()
        figures = stats()
        return figures.live_bytes + figures.pinned_bytes, figures.live_count + figures.pinned_count

    def everything():
        for work in WORK:
            work()

    everything()  # so that no import is interrupted
    before = held()
    for work in WORK * 150:
        try:
            run_until_interrupted(work)
        except expected:
            pass
        else:
            sys.exit("an interrupt was lost")
        others = [BytePointer("EVIL" * 20) for _ in range(4)]
        assert ffi.string(strings[0]) == b"good" * 20
        assert PointerScope.getInnerScope() is None
        assert {each.address() for each in vector} <= {device.address()}
        assert arena.allocate(IntPointer).get() == 0
        assert all(len(calls) <= 1 for calls in freed), "a deallocator ran twice"
        del others, freed[:]

    thread = threading.Thread(target=everything, daemon=True)
    thread.start()
    thread.join(30)
    assert not thread.is_alive(), "a lock was left held"
    assert held() == before, (held(), before)
"""


@pytest.mark.parametrize("kind", ["Ctrl-C", "a timeout", "sys.exit"])
def test_every_signal_reaches_the_program_and_leaves_everything_sound(run_python, kind):
    assert run_python(SCRIPT, kind) == ""
