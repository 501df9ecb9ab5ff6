/* A tfp_vector by its address. The caller serialises calls on one vector. */
#ifndef TFP_PY_VECTORS_H
#define TFP_PY_VECTORS_H

#include "../tfptr.h"

/* cdef: begin */

/* tfp_vector_splice: 0, or a negated status. */
intptr_t tfp_py_vector_splice(uintptr_t vector, size_t element_size, size_t index, size_t removed,
                              uintptr_t elements, size_t added);

/* cdef: end */

#endif
