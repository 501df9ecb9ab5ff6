"""The tests that use something which Windows, or QEMU, lacks."""

import inspect
import os
import re
import sys
from functools import cache

import pytest

# Looked for in a test's id, its source, and the scripts that it names.
POSIX_ONLY = re.compile(
    r"os\.fork|\"fork\"|_forked_|_a_fork_|setitimer|SIGALRM|SIGUSR|SIGKILL|pthread_kill|os\.kill"
    r"|/proc/|/dev/shm|import resource|qsort_r|posix_memalign|rand_r\b|c\.mmap"
)
# By the start of the id, where a helper hides it.
HIDDEN = {
    "tests/binding/test_library.py::test_a_name_that_is_not_utf_8": "file names of any bytes",
    "tests/batching/test_producers.py::test_closing_a_producer_leaves": "fork",
    "tests/process/test_tools.py::test_a_debugger_that_shows_every_local_changes_nothing[bi": (
        "qsort_r"
    ),
    "tests/batching/test_producer_kills.py": "fork",
    "tests/process/test_shared.py::test_a_child_waits_for_what": "fork",
    "tests/batching/test_queue_interrupts.py": "setitimer",
    "tests/core/test_interrupts.py::test_every_public_call": "qsort_r",
    "tests/core/test_field_reports.py::test_import_starts_no_thread": "/proc",
}
UNDER_QEMU = {
    "test_many_on_their_way_are_freed": "QEMU ignores the advice to free their pages",
    "test_the_last_holder_frees_the_pages": "QEMU ignores the advice to free them",
    "test_small_ones_give_their_pages_back": "QEMU ignores the advice to free them",
    "test_with_no_thread_to_be_had": "QEMU ignores a limit on address space",
    "test_import_starts_no_thread": "QEMU has a thread of its own",
    "test_libarchive": "only the host has libarchive",
    "test_the_examples_run_as_programs": "only the host has libarchive",
}


@cache
def text_of(function):
    scripts = [function.__globals__.get(name) for name in function.__code__.co_names]
    return inspect.getsource(function) + "".join(each for each in scripts if isinstance(each, str))


def skip_what_cannot_run(items):
    for item in items if sys.platform == "linux" and "CHECK_EMULATED" in os.environ else []:
        for start, reason in UNDER_QEMU.items():
            if item.name.startswith(start):
                item.add_marker(pytest.mark.skip(reason=reason))
    for item in items if sys.platform == "win32" else []:
        needs = [need for start, need in HIDDEN.items() if item.nodeid.startswith(start)]
        function = inspect.unwrap(getattr(item.function, "__func__", item.function))
        if needs := needs or POSIX_ONLY.findall(item.nodeid + text_of(function)):
            item.add_marker(pytest.mark.skip(reason=f"it uses {needs[0]}, which Windows lacks"))
