"""A small binding of SQLite, which has its own allocator, destructors, structs and callbacks.

Usage: python examples/bind_library.py
"""

from __future__ import annotations

import ctypes.util
from collections.abc import Callable
from typing import Any

from cffi import FFI

import tfptr
from tfptr import BytePointer, Field, FunctionPointer, LongPointer, Pointer, PointerPointer

ffi = FFI()
ffi.cdef("""
    typedef struct sqlite3 sqlite3;
    typedef struct sqlite3_vfs {  /* only its leading fields */
        int iVersion, szOsFile, mxPathname;
        struct sqlite3_vfs *pNext;
        const char *zName;
    } sqlite3_vfs;

    sqlite3_vfs *sqlite3_vfs_find(const char *name);
    int sqlite3_open(const char *path, sqlite3 **db);
    int sqlite3_close_v2(sqlite3 *db);
    int sqlite3_exec(sqlite3 *db, const char *sql, int (*row)(void *, int, char **, char **),
                     void *context, char **error);
    unsigned char *sqlite3_serialize(sqlite3 *db, const char *schema, int64_t *size, unsigned how);
    void sqlite3_free(void *memory);
    int64_t sqlite3_memory_used(void);
""")
sqlite: Any = ffi.dlopen(ctypes.util.find_library("sqlite3") or "libsqlite3.so.0")


class FileSystem(tfptr.Struct, ctype=ffi.typeof("sqlite3_vfs")):
    """The accessors come from the C type. The annotations are only for type checkers."""

    pNext: Field[FileSystem | None, FileSystem]
    zName: Field[BytePointer, FileSystem]


class RowCallback(FunctionPointer, ctype="int (*)(void *, int, char **, char **)"):
    pass


def c_string(text: Pointer) -> str:
    """tfptr will not guess the size of foreign memory, so cffi measures it."""
    return bytes(ffi.string(BytePointer(text).cdata)).decode()  # type: ignore[arg-type]


class Database:
    def __init__(self, path: str = ":memory:") -> None:
        with PointerPointer(1) as out:
            status = sqlite.sqlite3_open(path.encode(), out.cdata)
            # From here on, closing or dropping the handle calls sqlite3_close_v2, once.
            self.handle = Pointer.adopt(out.get(), 0, sqlite.sqlite3_close_v2)
        if status:
            raise OSError(f"cannot open {path}: SQLite status {status}")

    def execute(self, sql: str, on_row: Callable[[list[str | None]], object] = print) -> None:
        def row(context: None, count: int, values: PointerPointer, names: PointerPointer) -> int:
            on_row([value and c_string(value) for value in values.capacity(count)])
            return 0

        with RowCallback(row) as callback, PointerPointer(1) as error:
            db = self.handle.cdata  # raises if closed, and keeps the database open for the call
            if sqlite.sqlite3_exec(db, sql.encode(), callback.cdata, ffi.NULL, error.cdata):
                raise ValueError(
                    c_string(BytePointer.adopt(error.get(), None, sqlite.sqlite3_free))
                )

    def serialize(self) -> BytePointer:
        """The database's file image, in memory from SQLite's own allocator."""
        with LongPointer(1) as size:
            image = sqlite.sqlite3_serialize(self.handle.cdata, b"main", size.cdata, 0)
            return BytePointer.adopt(image, size.get(), sqlite.sqlite3_free)


def main() -> None:
    names = []
    system: FileSystem | None = FileSystem(sqlite.sqlite3_vfs_find(ffi.NULL))
    while system:
        names.append(c_string(system.capacity(1).zName()))
        system = system.pNext()
    print("file systems:", ", ".join(names))

    with tfptr.PointerScope():
        database = Database()
        database.execute("create table t(a, b); insert into t values (1, 'one'), (2, null)")
        database.execute("select * from t")
        try:
            database.execute("select * from missing")
        except ValueError as error:
            print("SQLite says:", error)
        image = database.serialize().numpy()

    print("the image starts with", image[:15].tobytes())
    print("SQLite still holds the image:", sqlite.sqlite3_memory_used() >= image.size)
    del image
    print("SQLite holds", sqlite.sqlite3_memory_used(), "bytes")
    try:
        database.execute("select 1")
    except tfptr.NullPointerError as error:
        print("use after close:", error)


if __name__ == "__main__":
    main()
