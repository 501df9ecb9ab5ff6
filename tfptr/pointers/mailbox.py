"""Letters from C threads, which never enter Python; see csrc/binding/mailbox.h."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, Any

from tfptr.errors import OutOfMemoryError
from tfptr.pointers.memory import Memory
from tfptr.pointers.runtime import ffi, lib

if TYPE_CHECKING:
    from collections.abc import Callable

_recipients: dict[int, Callable[[int, int], object]] = {}
_numbers = count(1)


def register(recipient: Callable[[int, int], object]) -> int:
    number = next(_numbers)
    _recipients[number] = recipient
    return number


def unregister(number: int) -> None:
    _recipients.pop(number, None)


def lend(kept: object) -> Any:
    """Keeps `kept` alive for C code. Returns the context for `tfp_py_letter_post`, a deallocator
    that any thread may call, once, at any time, to have a Python thread let go."""
    number: int = register(lambda data, length: (kept, _recipients.pop(number)))
    letter = lib.tfp_py_letter_new(number)
    if not letter:
        unregister(number)
        raise OutOfMemoryError("the system is out of memory")
    return letter


def collect() -> None:
    """Delivers every posted letter on this thread, oldest first."""
    letter = lib.tfp_py_letters_take()
    deliveries = []
    while letter:
        deliveries.append(_delivery(letter.recipient, letter.data, letter.length))
        delivered, letter = letter, letter.next
        lib.tfp_py_letter_free(delivered)
    if deliveries:
        # As finalizers, each runs whatever the others raise, and none raises into the caller.
        Memory().finalizers = tuple(deliveries)


def _delivery(number: int, data: int, length: int) -> Callable[[], object]:
    return lambda: number in _recipients and _recipients[number](data, length)


@ffi.def_extern(name="tfp_py_collect_mail")  # type: ignore[untyped-decorator]
def _collect_on_request(_: object) -> int:
    collect()
    return 0


lib.tfp_py_mailbox_open(
    lib.tfp_py_add_pending_call, lib.tfp_py_this_thread_state, lib.tfp_py_collect_mail
)
