"""examples/bind_sqlite.py in plain cffi.

It keeps the same promises as far as cffi can: a statement goes before its database, use after close
raises, a blob cannot be read after its row, and a function's exception comes out of the query.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from ctypes.util import find_library
from pathlib import Path
from typing import Any
from weakref import WeakSet

from examples.bind_sqlite import BLOB, DONE, INTEGER, NULL, ROW, UTF8, ffi

sqlite = ffi.dlopen(find_library("sqlite3") or "sqlite3")
TRANSIENT = ffi.cast("void (*)(void *)", -1)


class Database:
    def __init__(self, path: str | Path = ":memory:") -> None:
        self.statements: WeakSet[Statement] = WeakSet()
        self.functions: list[Any] = []
        self.failures: list[BaseException] = []
        out = ffi.new("sqlite3 **")
        status = sqlite.sqlite3_open(os.fsencode(path), out)
        self.handle = ffi.gc(out[0], sqlite.sqlite3_close)
        self.check(status)

    def opened(self) -> Any:
        if self.handle is None:
            raise ValueError("the database is closed")
        return self.handle

    def check(self, status: int) -> int:
        if self.failures:
            raise self.failures.pop()
        if status not in (0, ROW, DONE):
            raise ValueError(ffi.string(sqlite.sqlite3_errmsg(self.opened())).decode())
        return status

    def define(self, name: str, function: Callable[..., int]) -> None:
        failures = self.failures

        def call(context: Any, count: int, values: Any) -> None:
            if not failures:
                numbers = map(sqlite.sqlite3_value_int64, values[0:count])
                sqlite.sqlite3_result_int64(context, function(*numbers))

        kept = ffi.callback("sqlite3_function", call, onerror=lambda _, e, __: failures.append(e))
        self.functions.append(kept)
        db, null = self.opened(), ffi.NULL
        self.check(
            sqlite.sqlite3_create_function(db, name.encode(), -1, UTF8, null, kept, null, null)
        )

    def close(self) -> None:
        for statement in list(self.statements):
            statement.close()
        if self.handle is not None:
            ffi.release(self.handle)
            self.handle = None

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Statement:
    def __init__(self, db: Database, sql: str) -> None:
        self.check = db.check
        self.blobs: list[memoryview] = []
        parent, out = db.opened(), ffi.new("sqlite3_stmt **")
        self.check(sqlite.sqlite3_prepare_v2(parent, sql.encode(), -1, out, ffi.NULL))
        # The destructor holds the database, so that it runs first.
        self.handle = ffi.gc(out[0], lambda handle, parent=parent: sqlite.sqlite3_finalize(handle))
        db.statements.add(self)

    def invalidate(self) -> Any:
        """Ends the blobs, and returns the handle."""
        while self.blobs:
            self.blobs.pop().release()
        if self.handle is None:
            raise ValueError("the statement is closed")
        return self.handle

    def run(self, *parameters: int | str | bytes) -> Iterator[list[Any]]:
        handle = self.invalidate()
        sqlite.sqlite3_reset(handle)
        for index, value in enumerate(parameters, 1):
            if isinstance(value, int):
                self.check(sqlite.sqlite3_bind_int64(handle, index, value))
            elif isinstance(value, str):
                self.check(sqlite.sqlite3_bind_text(handle, index, value.encode(), -1, TRANSIENT))
            else:
                self.check(sqlite.sqlite3_bind_blob(handle, index, value, len(value), TRANSIENT))
        columns = range(sqlite.sqlite3_column_count(handle))
        while self.check(sqlite.sqlite3_step(handle)) == ROW:
            yield [self.column(handle, index) for index in columns]
            self.invalidate()

    def column(self, handle: Any, index: int) -> Any:
        kind = sqlite.sqlite3_column_type(handle, index)
        if kind == INTEGER:
            return sqlite.sqlite3_column_int64(handle, index)
        if kind == BLOB:
            blob = sqlite.sqlite3_column_blob(handle, index)
            view = memoryview(ffi.buffer(blob, sqlite.sqlite3_column_bytes(handle, index)))
            self.blobs.append(view)
            return view
        return (
            None if kind == NULL else ffi.string(sqlite.sqlite3_column_text(handle, index)).decode()
        )

    def close(self) -> None:
        if self.handle is not None:
            ffi.release(self.invalidate())
            self.handle = None

    def __enter__(self) -> Statement:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
