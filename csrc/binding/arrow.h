/* Arrays of numbers, in the two structs of Arrow's C data interface. A consumer may move a struct
 * out of the memory that this returns, and may release it on any thread. */
#ifndef TFP_PY_ARROW_H
#define TFP_PY_ARROW_H

#include "../tfptr.h"

/* cdef: begin */

/* The two structs, one after the other; 0 if there is no memory. The array is at the start. */
uintptr_t tfp_py_arrow_new(char format, uintptr_t data, int64_t length);
enum { TFP_PY_ARROW_SCHEMA_OFFSET = 80 };

/* Has the array's release give back this envelope of inbox.h. */
void tfp_py_arrow_hold(void *envelope, uintptr_t structs);

/* Releases the array, unless a consumer has moved it or done so, and frees the memory of both. */
void tfp_py_arrow_free(uintptr_t structs);

/* cdef: end */

#endif
