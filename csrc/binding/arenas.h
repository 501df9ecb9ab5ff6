/* One cycle of a Python Arena: an arena that can be sealed. The caller serialises these calls. */
#ifndef TFP_PY_ARENAS_H
#define TFP_PY_ARENAS_H

#include "../tfptr.h"

/* cdef: begin */

/* The address of a cycle, or a negated status. */
intptr_t tfp_py_arena_new(tfp_allocator *allocator);

/* Takes a size from the word at the cycle's address, and puts there the address of as many zeroed,
 * 64-byte aligned bytes; or a negated status; or 0 if the cycle is sealed. Through cffi, a second
 * argument and a result would cost more than all the rest. It never reclaims. */
void tfp_py_arena_allocate(intptr_t cycle);

/* Refuses further allocations and moves the chunks from the live bytes to the pinned ones. */
void tfp_py_arena_seal(intptr_t cycle);
void tfp_py_arena_free(intptr_t cycle);

/* cdef: end */

#endif
