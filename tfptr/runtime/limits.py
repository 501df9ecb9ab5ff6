"""What follows a refused allocation: reclaiming, and an error with the figures."""

from __future__ import annotations

import gc

from tfptr.errors import OutOfMemoryError
from tfptr.runtime.native import lib
from tfptr.runtime.settings import stats, trim
from tfptr.runtime.threads import run_backlog

MAX_SIZE = 1 << 56


def reclaim(status: int, size: int) -> bool:
    """Frees what can be freed after a refusal; false if nothing could help. Hold no lock."""
    if status == lib.TFP_LIMIT and size > lib.tfp_max_bytes() > 0:
        return False
    gc.collect()
    run_backlog()
    if status != lib.TFP_LIMIT:  # free memory does not count against max_bytes
        trim()
    return True


def refusal(status: int, size: int) -> OutOfMemoryError:
    figures = stats()
    held = f"{figures.live_bytes + figures.pinned_bytes} bytes are held"
    if figures.pinned_bytes:
        held += f" ({figures.pinned_bytes} of them closed, but pinned by views or stored pointers)"
    if status == lib.TFP_LIMIT:
        cause = f"{held} and max_bytes allows {lib.tfp_max_bytes()}"
    elif status == lib.TFP_PHYSICAL_LIMIT:
        cause = (
            f"the process uses {lib.tfp_physical_bytes()} bytes, {held}, "
            f"and max_physical_bytes allows {lib.tfp_max_physical_bytes()}"
        )
    elif size > MAX_SIZE:
        cause = f"one allocation has at most 2**56; {held}"
    else:
        cause = f"the system refused; {held}"
    return OutOfMemoryError(f"cannot allocate {size} bytes: {cause}")
