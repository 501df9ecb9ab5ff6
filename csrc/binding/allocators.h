/* Allocators as the Python layer holds them. */
#ifndef TFP_PY_ALLOCATORS_H
#define TFP_PY_ALLOCATORS_H

#include "../tfptr.h"

/* cdef: begin */

/* AllocateRaw, as an uncounted block: a handle, or a negated status. */
intptr_t tfp_py_allocate_raw(tfp_allocator *allocator, size_t alignment, size_t size);

/* cdef: end */

#endif
