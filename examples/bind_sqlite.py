"""A binding of SQLite: statements, blobs that are read in place, and functions written in Python.

Usage: python examples/bind_sqlite.py
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from ctypes.util import find_library
from pathlib import Path
from typing import Any

from cffi import FFI

import tfptr
from tfptr import BytePointer

ffi = FFI()
ffi.cdef("""
    typedef struct sqlite3 sqlite3;
    typedef struct sqlite3_stmt sqlite3_stmt;
    typedef struct sqlite3_context sqlite3_context;
    typedef struct sqlite3_value sqlite3_value;
    typedef void (*sqlite3_function)(sqlite3_context *, int, sqlite3_value **);

    int sqlite3_open(const char *path, sqlite3 **db);
    int sqlite3_close(sqlite3 *db);
    const char *sqlite3_errmsg(sqlite3 *db);
    int sqlite3_prepare_v2(sqlite3 *db, const char *sql, int, sqlite3_stmt **, const char **tail);
    int sqlite3_finalize(sqlite3_stmt *);
    int sqlite3_reset(sqlite3_stmt *);
    int sqlite3_step(sqlite3_stmt *);
    int sqlite3_bind_int64(sqlite3_stmt *, int, int64_t);
    int sqlite3_bind_text(sqlite3_stmt *, int, const char *, int, void (*)(void *));
    int sqlite3_bind_blob(sqlite3_stmt *, int, const void *, int, void (*)(void *));
    int sqlite3_column_count(sqlite3_stmt *);
    int sqlite3_column_type(sqlite3_stmt *, int);
    int sqlite3_column_bytes(sqlite3_stmt *, int);
    int64_t sqlite3_column_int64(sqlite3_stmt *, int);
    const char *sqlite3_column_text(sqlite3_stmt *, int);
    const void *sqlite3_column_blob(sqlite3_stmt *, int);
    int sqlite3_create_function(sqlite3 *db, const char *name, int arguments, int encoding,
                                void *data, sqlite3_function, sqlite3_function, void (*)(void *));
    int64_t sqlite3_value_int64(sqlite3_value *);
    void sqlite3_result_int64(sqlite3_context *, int64_t);
""")
sqlite = tfptr.Library(ffi, ffi.dlopen(find_library("sqlite3") or "sqlite3"))
ROW, DONE, UTF8, INTEGER, BLOB, NULL, TRANSIENT = 100, 101, 1, 1, 4, 5, -1


class Function(tfptr.FunctionPointer, ctype=ffi.typeof("sqlite3_function")): ...


class Database(tfptr.Handle, ctype=ffi.typeof("sqlite3 *"), free=sqlite.sqlite3_close):
    def __init__(self, path: str | Path = ":memory:") -> None:
        self.check(sqlite.sqlite3_open(path, self))

    def check(self, status: int) -> int:
        if status not in (0, ROW, DONE):
            raise ValueError(sqlite.sqlite3_errmsg(self).getString())
        return status

    def define(self, name: str, function: Callable[..., int]) -> None:
        """Adds an SQL function of integers. What it raises comes out of the query."""

        def call(context: tfptr.Handle, count: int, values: tfptr.PointerPointer) -> None:
            numbers = map(sqlite.sqlite3_value_int64, values.capacity(count))
            sqlite.sqlite3_result_int64(context, function(*numbers))

        kept = self.keep(Function(call))
        self.check(sqlite.sqlite3_create_function(self, name, -1, UTF8, None, kept, None, None))


class Statement(tfptr.Handle, ctype=ffi.typeof("sqlite3_stmt *"), free=sqlite.sqlite3_finalize):
    def __init__(self, db: Database, sql: str) -> None:
        super().__init__(parent=db)
        self.check = db.check
        self.check(sqlite.sqlite3_prepare_v2(db, sql, -1, self, None))

    def run(self, *parameters: int | str | bytes) -> Iterator[list[Any]]:
        """The rows. A blob is SQLite's own memory, and becomes null at the next row."""
        self.invalidate()
        sqlite.sqlite3_reset(self)
        for index, value in enumerate(parameters, 1):
            if isinstance(value, int):
                self.check(sqlite.sqlite3_bind_int64(self, index, value))
            elif isinstance(value, str):
                self.check(sqlite.sqlite3_bind_text(self, index, value, -1, TRANSIENT))
            else:
                self.check(sqlite.sqlite3_bind_blob(self, index, value, len(value), TRANSIENT))
        columns = range(sqlite.sqlite3_column_count(self))
        while self.check(sqlite.sqlite3_step(self)) == ROW:
            yield [self.column(index) for index in columns]
            self.invalidate()

    def column(self, index: int) -> Any:
        kind = sqlite.sqlite3_column_type(self, index)
        if kind == INTEGER:
            return sqlite.sqlite3_column_int64(self, index)
        if kind == BLOB:
            blob = sqlite.sqlite3_column_blob(self, index)
            return self.borrow(BytePointer, blob, sqlite.sqlite3_column_bytes(self, index))
        return None if kind == NULL else sqlite.sqlite3_column_text(self, index).getString()


if __name__ == "__main__":
    with Database() as db:
        db.define("twice", lambda number: 2 * number)
        for number, text, blob in Statement(db, "select twice(?), ?, ?").run(21, "é", b"\0\xff"):
            print(number, text, bytes(blob))
    print("the blob after its row:", blob.isNull() and "null")
