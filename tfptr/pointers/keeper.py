"""A small process that keeps a child's shared memory after the child has ended, on Linux.

The memory lasts only while some process has a descriptor for it. The keeper inherits the child's,
under the same numbers, so a receiver that cannot find the child opens them in the keeper instead.
It ends when every loan has been taken, or the child's parent has ended.

This file is also the keeper's whole program, so it imports nothing of tfptr.
"""

from __future__ import annotations

import marshal
import os
import select
import socket
import sys
from contextlib import suppress

Counters = dict[int, list[int]]  # by descriptor, the offsets of its loans' 32-bit counts

_LONGEST_PAUSE = 0.25  # seconds
_PATIENCE = 30.0  # for a keeper's answer


def _address(sender: int) -> str:
    return f"\0tfptr-keeper-{sender}"


def start(counters: Counters, parent_sentinel: int) -> bool:
    """Whether a keeper now has the descriptors."""
    import subprocess
    from multiprocessing.spawn import get_executable

    if getattr(sys, "frozen", False) or not get_executable():  # there is no Python to run
        return False
    try:
        subprocess.run(
            [get_executable(), "-I", "-S", __file__],
            input=marshal.dumps((os.getpid(), counters, parent_sentinel)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[*counters, parent_sentinel],
            start_new_session=True,  # out of the reach of Ctrl-C
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def find(sender: int) -> int | None:
    """The id of the process that keeps what `sender` sent. A wrong answer does no harm, since the
    memory is checked as it is opened."""
    if sys.platform == "linux":
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE)
            connection.connect(_address(sender))
            return int.from_bytes(connection.recv(4), sys.byteorder)
    return None


def _close_taken(counters: Counters) -> None:
    for descriptor, offsets in list(counters.items()):
        while offsets and not any(os.pread(descriptor, 4, offsets[-1])):
            offsets.pop()
        if not offsets:
            os.close(descriptor)
            del counters[descriptor]


def _keep(sender: int, counters: Counters, parent_sentinel: int) -> None:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_address(sender))
    listener.listen(socket.SOMAXCONN)
    if os.fork():
        return  # which tells the sender that it may end
    watched = select.poll()
    watched.register(listener, select.POLLIN)
    watched.register(parent_sentinel, select.POLLIN)
    pause = 0.001
    while counters:
        ready = dict(watched.poll(1000 * pause))
        if parent_sentinel in ready:
            return
        if ready:
            with suppress(OSError), listener.accept()[0] as connection:
                connection.send(os.getpid().to_bytes(4, sys.byteorder))
        pause = 0.001 if ready else min(1.5 * pause, _LONGEST_PAUSE)
        _close_taken(counters)


if __name__ == "__main__":
    _keep(*marshal.load(sys.stdin.buffer))
