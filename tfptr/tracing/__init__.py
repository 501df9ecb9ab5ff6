"""Finding leaks."""

from tfptr.tracing.recording import TRACEMALLOC_DOMAIN, Trace, trace

__all__ = ["TRACEMALLOC_DOMAIN", "Trace", "trace"]
