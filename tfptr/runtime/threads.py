"""The two deallocator threads: the runtime's, and the inbox's (see csrc/binding/inbox.h)."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tfptr.runtime.native import lib

if TYPE_CHECKING:
    from collections.abc import Callable

# Windows has no fork.
register_at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **handlers: None)

set_background: Callable[[bool], None] = lib.tfp_py_set_background


def deliver_messages() -> None:
    """Makes, on this thread, the calls that C threads have left in the inbox."""
    if lib.tfp_py_inbox_has_messages():
        lib.tfp_py_deliver_messages()


def drain() -> None:
    """Returns once every deallocation that is already due has happened."""
    deliver_messages()
    lib.tfp_py_threads_drain()
    lib.tfp_py_serve_inbox()


def run_backlog() -> None:
    """Does the deallocations that are due on this thread, waiting for none that has begun."""
    lib.tfp_py_serve_inbox()
    lib.tfp_py_threads_help()


# These are C functions, so no signal handler can run inside one and have its exception ignored.
register_at_fork(before=lib.tfp_py_threads_pause, after_in_parent=lib.tfp_py_threads_resume)
