"""Limits, settings and figures for the whole process."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, SupportsIndex

from tfptr.errors import ArgumentError, Error, RangeError
from tfptr.runtime.arguments import as_flag, as_long_count, is_integer, wrong_type
from tfptr.runtime.native import ffi, lib, without_gil
from tfptr.runtime.threads import deliver_messages, set_background

if TYPE_CHECKING:
    from collections.abc import Callable

trim: Callable[[], bool] = without_gil("tfp_trim")

_SWITCH_WORDS = {
    **dict.fromkeys(["1", "true", "yes", "on"], True),
    **dict.fromkeys(["0", "false", "no", "off"], False),
}


class Stats(NamedTuple):
    """What `tfptr.stats()` returns.

    live_bytes, live_count          open pointers, arenas, vectors and queues; open owners
    peak_bytes                      the most that live and pinned bytes have added up to
    pinned_bytes, pinned_count      closed, but still held by a view or a stored pointer
    pending_bytes, pending_count    handed to the deallocator thread
    cached_bytes                    free pages, kept for reuse
    thread_cached_bytes             free small blocks that threads keep at hand until they are idle
    system_bytes                    all that has been taken from the system, resident or not
    physical_samples                how often the process's memory use has been read
    """

    live_bytes: int
    live_count: int
    peak_bytes: int
    pinned_bytes: int
    pinned_count: int
    pending_bytes: int
    pending_count: int
    cached_bytes: int
    system_bytes: int
    physical_samples: int
    thread_cached_bytes: int


def stats(*, reset_peak: bool = False) -> Stats:
    """The native memory of the whole process, as a `Stats`.

    With `reset_peak=True`, the peak then starts again from what is held now.
    """
    reset_peak = as_flag(reset_peak, "reset_peak")
    deliver_messages()
    figures = ffi.new("tfp_stats *")
    lib.tfp_stats_read(figures)
    if reset_peak:
        lib.tfp_stats_reset_peak()
    return Stats(*[getattr(figures, name) for name in Stats._fields])


def parse_size(text: str, whole: int) -> int:
    if not isinstance(text, str):
        raise wrong_type("the size", "a str", text)
    size = ffi.new("size_t *")
    whole = as_long_count(whole, "the whole")
    spelled = " ".join(text.split()).replace("_", "").replace("\0", "?").encode("ascii", "replace")
    status = lib.tfp_parse_size(spelled, whole, size)
    if status == lib.TFP_OVERFLOW:
        raise RangeError(f"the size {text!r} does not fit in 64 bits")
    if status:
        raise ArgumentError(
            f"cannot read {text!r} as a size; write 4096, '1e9', '512M', '1.5 GiB' or '50%'"
        )
    return int(size[0])


def format_size(size: int) -> str:
    for unit in ("", "K", "M", "G"):
        if size < 100 * 1024:
            return f"{size}{unit}"
        size //= 1024
    return f"{size}T"


def _as_size(value: object, name: str) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if is_integer(value):
        return as_long_count(value, name)
    if not isinstance(value, str):
        raise wrong_type(name, "a number of bytes or a text such as '512M'", value)
    try:
        return parse_size(value, lib.tfp_total_physical_bytes() if "%" in value else 0)
    except Error as error:
        raise type(error)(f"{name}: {error}") from None


def _as_switch(value: object, name: str) -> bool:
    switch = _SWITCH_WORDS.get(str(value).strip().lower())
    if switch is None:
        raise ArgumentError(f"{name} must be true or false, not {value!r}")
    return switch


_SETTINGS: dict[str, tuple[Callable[[object, str], int], Callable[..., object]]] = {
    "max_bytes": (_as_size, lib.tfp_set_max_bytes),
    "max_physical_bytes": (_as_size, lib.tfp_set_max_physical_bytes),
    "cache_bytes": (_as_size, without_gil("tfp_set_cache_bytes")),
    "background": (_as_switch, set_background),
}


def configure(
    *,
    max_bytes: SupportsIndex | str | None = None,
    max_physical_bytes: SupportsIndex | str | None = None,
    cache_bytes: SupportsIndex | str | None = None,
    background: bool | None = None,
) -> None:
    """Changes settings, from the next allocation on. Those left out stay as they are.

    Sizes are bytes, or text such as "512M", "1.5 GiB" or "50%" of the machine's memory.

    max_bytes             the limit on live plus pinned bytes; 0, the default, is none
    max_physical_bytes    the limit on the process's anonymous resident memory; 0 is none
    cache_bytes           the most free memory to keep for reuse; 256 MiB by default
    background            whether tfptr's own threads may deallocate

    A value that cannot be read raises ArgumentError or ArgumentTypeError, and then no setting
    changes. The environment variables TFPTR_MAX_BYTES and so on give the settings at import.
    """
    values = (max_bytes, max_physical_bytes, cache_bytes, background)
    checked = [
        partial(apply, check(value, name))
        for (name, (check, apply)), value in zip(_SETTINGS.items(), values, strict=True)
        if value is not None
    ]
    list(map(partial.__call__, checked))  # all in C, so that no interrupt comes between two


def _configure_from_environment() -> None:
    for name, (check, apply) in _SETTINGS.items():
        variable = f"TFPTR_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            apply(check(text, variable))


_configure_from_environment()
