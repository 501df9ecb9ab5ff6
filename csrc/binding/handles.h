/* Blocks as the Python layer holds them: integer handles, with JavaCPP's count.
 *
 * A handle stays safe to pass after its block is closed, until tfp_py_drop. These calls keep the
 * GIL, so none of them blocks. A "quick" call returns 0 where the work may take long or needs
 * reclaiming; the caller then makes the general call without the GIL. */
#ifndef TFP_PY_HANDLES_H
#define TFP_PY_HANDLES_H

#include "../tfptr.h"

/* cdef: begin */

/* What an ending call did. After TFP_PY_UNPIN the block is closed but has been left a pin, which
 * the caller must give to tfp_py_unpin_slowly without the GIL. */
enum { TFP_PY_STILL_OPEN = 0, TFP_PY_CLOSED = 1, TFP_PY_UNPIN = 2 };

/* Zeroing, copying or unmapping this many bytes is worth giving up the GIL. */
enum { TFP_PY_LONG_JOB = 4194304 };

/* Quick; 64-byte aligned. */
intptr_t tfp_py_zeroed(int64_t size);
intptr_t tfp_py_uninitialized(int64_t size);
intptr_t tfp_py_copy(const char *bytes, int64_t size);
intptr_t tfp_py_buffer_from_bytes(const char *bytes, int64_t length);

/* General: a handle, or a negated status. */
intptr_t tfp_py_new(size_t size, unsigned flags, tfp_allocator *allocator);
intptr_t tfp_py_adopt(size_t size, unsigned flags, uintptr_t address, uintptr_t free_function);
intptr_t tfp_py_buffers(size_t size, unsigned flags);
intptr_t tfp_py_buffer_copy(size_t length, unsigned flags, uintptr_t address);

/* Wraps a reference that C returned. */
intptr_t tfp_py_take(tfp_block *block);

/* Adds a handle and a pin, for a lease; returns the address, or 0 if the block is closed. */
uintptr_t tfp_py_share(intptr_t handle);
/* Pins the block that owns runtime memory, for tfp_py_unpin; 0 if it is closed. */
intptr_t tfp_py_pin_owner(uintptr_t address);

int tfp_py_drop(intptr_t handle);
int tfp_py_release(intptr_t handle);
int tfp_py_close(intptr_t handle);
/* Closes only a block whose count is 0: a retain and a release, in one step. */
int tfp_py_close_unretained(intptr_t handle);
tfp_status tfp_py_retain(intptr_t handle);
/* Undoes a retain without closing: a count of 1 becomes 0. */
void tfp_py_unretain(intptr_t handle);
void tfp_py_disown(intptr_t handle);
int64_t tfp_py_count(intptr_t handle);

/* Returns true, having done nothing, if the caller must use tfp_py_unpin_slowly. */
bool tfp_py_unpin(intptr_t handle);
void tfp_py_unpin_slowly(intptr_t handle);

/* The real addresses of tfp_block_release and tfp_buffer_free_data; cffi gives its wrappers'. */
uintptr_t tfp_py_deallocator(intptr_t handle);
uintptr_t tfp_py_buffer_deallocator(void);

uintptr_t tfp_py_data(intptr_t handle); /* even after closing */
size_t tfp_py_size(intptr_t handle);
/* The address of an open block whose bytes last as long as the handle, and so need no pin; or 0. */
uintptr_t tfp_py_inline_data(intptr_t handle);

/* cdef: end */

#endif
