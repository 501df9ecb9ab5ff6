/* Shows native bytes to Python's tracemalloc. Call these only on a Python thread that holds no
 * runtime lock: the interpreter's functions may take the GIL. */
#ifndef TFP_PY_TRACEMALLOC_H
#define TFP_PY_TRACEMALLOC_H

#include "../tfptr.h"

#include <stdatomic.h>

/* cdef: begin */

enum { TFP_PY_TRACEMALLOC_DOMAIN = 7628400 }; /* "tfp" */

/* The addresses of PyTraceMalloc_Track and PyTraceMalloc_Untrack. */
void tfp_py_tracemalloc_connect(uintptr_t track, uintptr_t untrack);
/* tfp_py_track, for Python. Whatever frees the bytes must untrack the key. */
void tfp_py_tracemalloc_show(intptr_t key, size_t size);

/* cdef: end */

static struct {
    int (*track)(unsigned domain, uintptr_t key, size_t size);
    int (*untrack)(unsigned domain, uintptr_t key);
    atomic_bool has_tracked;
} tracemalloc;

/* Tracking a key again replaces its size. */
static inline void tfp_py_track(intptr_t key, size_t size) {
    if (tracemalloc.track && !tracemalloc.track(TFP_PY_TRACEMALLOC_DOMAIN, (uintptr_t)key, size))
        atomic_store_explicit(&tracemalloc.has_tracked, true, memory_order_relaxed);
}

/* Call it before the key can be reused. */
static inline void tfp_py_untrack(intptr_t key) {
    if (atomic_load_explicit(&tracemalloc.has_tracked, memory_order_relaxed))
        tracemalloc.untrack(TFP_PY_TRACEMALLOC_DOMAIN, (uintptr_t)key);
}

#endif
