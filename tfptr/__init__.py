"""Native memory for Python that is fast and does not crash.

JavaCPP's `Pointer` model and five of its TensorFlow classes, on a small C runtime. `tfptr.tf`
drives real TensorFlow with them, and `tfptr.testing` checks your tests for leaks.
"""

from tfptr import errors, framework, pointers
from tfptr.errors import *  # noqa: F403
from tfptr.framework import *  # noqa: F403
from tfptr.pointers import *  # noqa: F403

__version__ = "0.1.0"

__all__: list[str] = []
__all__ += errors.__all__
__all__ += framework.__all__
__all__ += pointers.__all__


def _publish(public: object) -> None:
    """Pickles and tracebacks name `tfptr.X`, so the files behind that name are free to move."""
    if getattr(public, "__module__", "").startswith("tfptr."):
        public.__module__ = __name__
        for member in vars(public).values() if isinstance(public, type) else ():
            if isinstance(member, type):
                _publish(member)


for _name in __all__:
    _publish(globals()[_name])
