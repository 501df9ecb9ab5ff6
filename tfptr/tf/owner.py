"""`Owner`: the object whose life is that of something in TensorFlow."""

from __future__ import annotations

from gc import is_finalized
from typing import TYPE_CHECKING, Any, ClassVar

from tfptr.errors import ArgumentTypeError

if TYPE_CHECKING:
    from collections.abc import Callable


class Uncopyable:
    def __reduce_ex__(self, protocol: Any) -> Any:
        raise ArgumentTypeError(
            f"cannot pickle or copy a {type(self).__name__}: it lives in this process's TensorFlow"
        )


class Owner(Uncopyable):
    """Calls `_delete(address)` when the last reference goes."""

    address = 0
    _delete: ClassVar[Callable[[int], None]]
    _collector_called = staticmethod(is_finalized)

    def __del__(self) -> None:
        if self._collector_called(self):
            # Other finalizers in the same garbage may still use this. A new object is not part of
            # that garbage, so it goes only when this one is really torn down.
            self._heir = object.__new__(type(self))
            self._heir.address = self.address
        else:
            type(self)._delete(self.address)
