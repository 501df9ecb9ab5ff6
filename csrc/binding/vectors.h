/* A tfp_vector by its address. The caller serialises these calls. */
#ifndef TFP_PY_VECTORS_H
#define TFP_PY_VECTORS_H

#include "../tfptr.h"

/* cdef: begin */

/* These two return the vector's `begin`, or a negated status. */
intptr_t tfp_py_vector_splice(uintptr_t vector, size_t element_size, size_t index, size_t removed,
                              const char *elements, size_t added);
intptr_t tfp_py_vector_push(uintptr_t vector, uintptr_t word);

/* Shows the storage to tracemalloc or, if the vector's own block is disowned, disowns it too. */
void tfp_py_vector_account(uintptr_t vector);
void tfp_py_vector_destroy(uintptr_t vector);

/* cdef: end */

#endif
