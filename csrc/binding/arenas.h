/* One cycle of a Python Arena: an arena that threads may share, and that can be sealed. */
#ifndef TFP_PY_ARENAS_H
#define TFP_PY_ARENAS_H

#include "../tfptr.h"

/* cdef: begin */

/* The arena, or a negated status. */
intptr_t tfp_py_arena_new(tfp_allocator *allocator);

/* Zeroed and 64-byte aligned: an address, a negated status, or 0 once it is sealed. It never
 * reclaims. */
intptr_t tfp_py_arena_allocate(intptr_t arena, int64_t size);

/* Refuses further allocations and moves the chunks from the live bytes to the pinned ones. */
void tfp_py_arena_seal(intptr_t arena);
void tfp_py_arena_free(intptr_t arena);

/* cdef: end */

#endif
