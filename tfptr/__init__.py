"""Native memory for Python that is fast and does not crash.

JavaCPP's `Pointer` model and five of its TensorFlow classes, on a small C runtime. `tfptr.tf`
drives real TensorFlow with them, and `tfptr.testing` checks your tests for leaks.
"""

from typing import TYPE_CHECKING

from tfptr import errors, framework, pointers
from tfptr.errors import *  # noqa: F403
from tfptr.framework import *  # noqa: F403
from tfptr.pointers import *  # noqa: F403

__version__ = "0.1.0"

__all__: list[str] = []
__all__ += errors.__all__
__all__ += framework.__all__
__all__ += pointers.__all__
__all__ += ["get_include"]


def get_include() -> str:
    """The folder with `tfptr.h` and `tfptr.c`, for compiling the C runtime into your own code."""
    from pathlib import Path

    package = Path(__file__).resolve().parent
    installed = package / "include"
    return str(installed if installed.is_dir() else package.parent / "csrc")


if TYPE_CHECKING:
    import tfptr.testing as testing
    import tfptr.tf as tf

    __all__ += ["testing", "tf"]
else:

    def __getattr__(name: str) -> object:
        if name not in ("testing", "tf"):
            raise AttributeError(f"module 'tfptr' has no attribute {name!r}")
        from importlib import import_module

        return import_module(f"tfptr.{name}")


def _publish(public: object) -> None:
    """Pickles and tracebacks name `tfptr.X`, so the files behind that name are free to move."""
    if getattr(public, "__module__", "").startswith("tfptr."):
        public.__module__ = __name__
        for member in vars(public).values() if isinstance(public, type) else ():
            if isinstance(member, type):
                _publish(member)


for _name in __all__:
    _publish(globals()[_name])
