"""A deallocator runs, once, before a normal exit of any process, unless a view needs its memory."""

import textwrap

import pytest

PRELUDE = """
import atexit, ctypes, logging, os, sys, threading, time
from tfptr import *
store = ctypes.create_string_buffer(b"whole", 8)
def say(text, write=os.write):
    write(1, f"{text} ".encode())
def new(name="freed", **options):
    return BytePointer.adopt(ctypes.addressof(store), 8, lambda address: say(name), **options)
"""

HOLDERS = {
    "a global": "p = new()",
    "a cast": "p = new()[2:]",
    "an open scope": "scope = PointerScope(); new()",
    "a retained pointer": "p = new().retainReference()",
    "another module": "logging.root.addHandler(h := logging.NullHandler()); h.p = new()",
    "sys": "sys.p = new(background=True)",
    "a cycle": "cycle = [new()]; cycle.append(cycle)",
    "frozen objects": "import gc; p = new(); gc.freeze()",
    "a stored pointer": "sys.p = PointerPointer([PointerPointer([new()])])",
    "a vector": "sys.v = DeviceVector(1).put(0, Device(new()))",
    "a daemon thread": "t = threading.Timer(99, print, [new()]); t.daemon = True; t.start()",
    "an arena": "sys.a = Arena(); sys.a.defer(lambda: say('freed'))",
    "a buffer": "sys.b = TF_Buffer().data(IntPointer(1)).data_deallocator(lambda *_: say('freed'))",
    "sys.exit": "def main(p): sys.exit(0)\nmain(new())",
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=list(HOLDERS))
def test_a_live_pointer_s_deallocator_runs_at_exit(run_python, holder):
    assert run_python(PRELUDE + holder) == "freed "


def test_they_run_newest_first_and_a_holder_s_before_its_target_s(run_python):
    script = """
old, young = new("old"), new("young")
slots = ctypes.create_string_buffer(8)
holder = PointerPointer.adopt(ctypes.addressof(slots), 1, lambda address: say("holder"))
sys.kept = old, young, holder.put(0, new("target"))
"""
    assert run_python(PRELUDE + script) == "holder target young old "


def test_none_runs_for_disowned_memory_or_while_a_view_is_in_use(run_python):
    script = """
sys.p = new("disowned")
sys.p.disown()
def read(view):
    while view[0]:
        time.sleep(0.001)
threading.Thread(target=read, args=[new("viewed").asByteBuffer()], daemon=True).start()
"""
    assert run_python(PRELUDE + script) == ""


def test_exit_handlers_and_threads_still_have_their_pointers(run_python):
    script = """
import atexit
atexit.register(lambda: say(f"early:{p.getString()}") or kept.append(new("made at exit")))
"""
    script += PRELUDE
    script += """
p, kept = new().limit(5), []
atexit.register(lambda: say(f"late:{p.getString()}"))
threading.Thread(target=lambda: time.sleep(0.1) or say(f"thread:{p.getString()}")).start()
"""
    assert run_python(script) == "thread:whole late:whole early:whole made at exit freed "


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_multiprocessing_child_runs_its_own_deallocators_and_not_its_parent_s(
    run_python, tmp_path, method
):
    script = """
        import multiprocessing

        def slowly(address):
            time.sleep(0.05)
            say("pending")

        def job():
            sys.kept = new("live")
            BytePointer.adopt(ctypes.addressof(store), 8, slowly, background=True).close()

        if __name__ == "__main__":
            mine = new("parent's")
            child = multiprocessing.get_context(sys.argv[1]).Process(target=job)
            child.start()
            child.join()
            say(child.exitcode)
    """
    (tmp_path / "main.py").write_text(PRELUDE + textwrap.dedent(script))
    assert run_python(None, tmp_path / "main.py", method) == "pending live 0 parent's "


def test_a_forked_child_reports_its_error_then_joins_its_threads_and_then_deallocates(run_python):
    script = """
import multiprocessing, threading
class Errors:
    write, flush = (lambda self, text: reported.set()), (lambda self: None)
def job():
    sys.kept, sys.stderr = new("freed"), Errors()
    threading.Thread(target=lambda: say(reported.wait(5))).start()
    raise KeyError
reported = threading.Event()
child = multiprocessing.get_context("fork").Process(target=job)
child.start()
child.join()
"""
    assert run_python(PRELUDE + script) == "True freed "


def test_a_forked_child_neither_searches_for_what_it_inherited_nor_writes_its_parent_s_files(
    run_python, tmp_path
):
    script = """
import gc, multiprocessing
def job():
    new("own").close()
    gc.disable()
    gc.callbacks.append(lambda *_: say("searched"))
mine, file = new("parent's"), open(sys.argv[1], "w")
file.write("once")
child = multiprocessing.get_context("fork").Process(target=job)
child.start()
child.join()
file.close()
"""
    assert run_python(PRELUDE + script, tmp_path / "file") == "own parent's "
    assert (tmp_path / "file").read_text() == "once"


@pytest.mark.parametrize("others", [1023, 1024, 3000])
def test_c_may_call_any_of_many_data_deallocators_after_python_has_gone(
    run_python, helper_path, others
):
    script = f"""
others = [TF_Buffer().data_deallocator(lambda *_: None) for _ in range({others})]
last = TF_Buffer.Data_deallocator_Pointer_long(lambda *_: say("too late"))
ctypes.CDLL(sys.argv[1]).call_after_python_has_exited(ctypes.c_void_p(last.address()))
"""
    assert run_python(PRELUDE + script, helper_path) == ""
