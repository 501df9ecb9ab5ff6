/* The runtime as a NumPy data allocator (NEP 49). */
#ifndef TFP_PY_NUMPY_H
#define TFP_PY_NUMPY_H

#include "../tfptr.h"

/* cdef: begin */

/* The address of a PyDataMem_Handler, version 1, that lives for ever. */
uintptr_t tfp_py_numpy_handler(void);

/* cdef: end */

#endif
