"""The tests that use something which Windows, or QEMU, lacks.

Each table has what is lacking, and a pattern. That is looked for in a test's id, in its source, and
in the scripts that it names.
"""

import inspect
import os
import re
import sys
from functools import cache

import pytest

WINDOWS_LACKS = {
    "fork": r'os\.fork|"fork"|_forked_|_a_fork_|test_producer_kills\.py'
    r"|test_closing_a_producer_leaves|test_a_child_waits_for_what",
    "POSIX signals": r"setitimer|SIGALRM|SIGUSR|SIGKILL|pthread_kill|os\.kill"
    r"|test_queue_interrupts\.py",
    "/proc and /dev/shm": r"/proc/|/dev/shm|test_import_starts_no_thread",
    "a function of POSIX's C library": r"import resource|qsort_r|posix_memalign|rand_r\b|c\.mmap"
    r"|core/test_interrupts\.py::test_every_public_call|every_local_changes_nothing\[binding",
    "file names of any bytes": r"test_a_name_that_is_not_utf_8",
}
QEMU_LACKS = {
    "a way to free shared pages": r"shared_bytes\(\) < |st_blocks",
    "limits on address space": r"test_with_no_thread_to_be_had",
    "a process with one thread": r"test_import_starts_no_thread",
    "libarchive": r"::test_libarchive|test_the_examples_run_as_programs",
}


@cache
def text_of(function):
    scripts = [function.__globals__.get(name) for name in function.__code__.co_names]
    return inspect.getsource(function) + "".join(each for each in scripts if isinstance(each, str))


def skip_what_cannot_run(items):
    if sys.platform == "win32":
        system, lacking = "Windows", WINDOWS_LACKS
    elif "CHECK_EMULATED" in os.environ:
        system, lacking = "QEMU", QEMU_LACKS
    else:
        return
    for item in items:
        function = inspect.unwrap(getattr(item.function, "__func__", item.function))
        for what, pattern in lacking.items():
            if re.search(pattern, item.nodeid + text_of(function)):
                item.add_marker(pytest.mark.skip(reason=f"{system} lacks {what}"))
