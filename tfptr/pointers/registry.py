"""Which class `Pointer.of` gives for each dtype. `dtypes.py` enters them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from tfptr.core import as_dtype
from tfptr.errors import MismatchError

number_classes: dict[str, Any] = {}  # by the dtype's name


@lru_cache(256)
def number_class(dtype: Any) -> Any:
    found = as_dtype(dtype)
    if found.name not in number_classes or not found.isnative:
        raise MismatchError(f"no pointer class holds {found}, only {', '.join(number_classes)}")
    return number_classes[found.name]
