/* What the binding needs of the interpreter. build_ffi.py defines these ahead of it, so that
 * nothing here includes Python.h. */
#ifndef TFP_PY_INTERPRETER_H
#define TFP_PY_INTERPRETER_H

#include "../tfptr.h"

/* cdef: begin */

enum { TFP_PY_TRACEMALLOC_DOMAIN = 7628400 }; /* "tfp" */

/* Zeroing, copying or unmapping this many bytes is worth giving up the GIL. */
enum { TFP_PY_LONG_JOB = 4194304 };

/* Shows bytes to tracemalloc; a key that is tracked again gets the new size. Untrack a key before
 * it can be reused. Both need the GIL, and no lock of the runtime's held. */
void tfp_py_track(intptr_t key, size_t size);
void tfp_py_untrack(intptr_t key);

/* cdef: end */

/* Gives up the GIL if `wanted`. The result goes to tfp_py_gil_take. */
void *tfp_py_gil_drop(bool wanted);
void tfp_py_gil_take(void *dropped);

/* Sets errno from this thread's `ffi.errno`, and the reverse. They need no GIL. */
void tfp_py_errno_restore(void);
void tfp_py_errno_save(void);

/* Calls a cffi callback with a thread state that ends with the call. cffi's own would outlive the
 * thread, and with no GIL it would then be sent the dead objects of a new thread with the same id.
 */
void tfp_py_call_in_python(void (*function)(void));

/* Whether the interpreter knows this thread. It needs no GIL. */
bool tfp_py_is_python_thread(void);

/* Drops a reference to an object if this thread has the GIL, and says whether it did. */
bool tfp_py_decref_here(uintptr_t object);

#endif
