"""A small process that keeps a child's shared memory after the child has ended, on Linux.

The memory lasts only while some process has a descriptor for it. The keeper inherits the child's,
under the same numbers, so a receiver that cannot find the child opens them in the keeper instead.
It ends when every loan has been taken, or the child's parent has ended.

This file is also the keeper's whole program, so it imports nothing of tfptr.
"""

from __future__ import annotations

import marshal
import os
import socket
import sys
from contextlib import suppress

Counters = dict[int, list[int]]  # by descriptor, the offsets of its loans' 32-bit counts

KEY_SIZE = 8

_NAME = b"tfptr-keeper"  # of the process
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25  # seconds
_PATIENCE = 30.0  # for a keeper's answer


def _address(sender: int, key: bytes) -> str:
    """The key is random, since a process id is reused, also by other containers at once."""
    return f"\0tfptr-keeper-{sender}-{key.hex()}"


def start(key: bytes, counters: Counters, parent: int) -> bool:
    """Whether a keeper now has the descriptors."""
    import subprocess
    from multiprocessing.spawn import get_executable

    if getattr(sys, "frozen", False) or not get_executable():  # there is no Python to run
        return False
    try:
        subprocess.run(
            [get_executable(), "-I", "-S", __file__],
            input=marshal.dumps((_address(os.getpid(), key), counters, parent)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=list(counters),
            start_new_session=True,  # out of the reach of Ctrl-C
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def find(sender: int, key: bytes) -> int | None:
    """The id of the process that keeps what `sender` sent. A wrong answer does no harm, since the
    memory is checked as it is opened."""
    if sys.platform == "linux":
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE)
            connection.connect(_address(sender, key))
            return int.from_bytes(connection.recv(4), sys.byteorder)
    return None


def reap() -> None:
    """A container's first process adopts every keeper, and must collect those that have ended."""
    if os.getpid() != 1:
        return
    with suppress(OSError):
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            for process in filter(str.isdigit, os.listdir("/proc")):
                with suppress(OSError), open(f"/proc/{process}/comm", "rb") as name:
                    if name.read().rstrip() == _NAME:
                        os.waitpid(int(process), os.WNOHANG)


def _has_ended(status: int) -> bool:
    try:
        return os.pread(status, 256, 0).rpartition(b") ")[2].startswith(b"Z")
    except ProcessLookupError:
        return True


def _close_taken(counters: Counters) -> None:
    for descriptor, offsets in list(counters.items()):
        while offsets and not any(os.pread(descriptor, 4, offsets[-1])):
            offsets.pop()
        if not offsets:
            os.close(descriptor)
            del counters[descriptor]


def _keep(address: str, counters: Counters, parent: int) -> None:
    # Not multiprocessing's sentinel, which closes as soon as the parent drops its `Process`.
    parent_status = os.open(f"/proc/{parent}/stat", os.O_RDONLY)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    os.chdir("/")
    with suppress(OSError), open("/proc/self/comm", "wb", 0) as name:
        name.write(_NAME)
    if os.fork():
        return  # which tells the sender that it may end
    pause = _SHORTEST_PAUSE
    while counters and not _has_ended(parent_status):
        listener.settimeout(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)
        with suppress(OSError), listener.accept()[0] as connection:
            connection.send(os.getpid().to_bytes(4, sys.byteorder))
            pause = _SHORTEST_PAUSE
        _close_taken(counters)


if __name__ == "__main__":
    _keep(*marshal.load(sys.stdin.buffer))
