/* Arrays of numbers, in the two structs of Arrow's C data interface. A consumer may move a struct
 * out of the memory that these return, and may release it on any thread. */
#ifndef TFP_PY_ARROW_H
#define TFP_PY_ARROW_H

#include "../tfptr.h"

/* cdef: begin */

/* These return an address, or 0 if there is no memory. */
uintptr_t tfp_py_arrow_schema(char format);
uintptr_t tfp_py_arrow_array(uintptr_t data, int64_t length);

/* Has the array's release post this envelope of inbox.h. */
void tfp_py_arrow_array_hold(void *envelope, uintptr_t array);

/* These release the struct, unless a consumer has moved it or done so, and free its memory. */
void tfp_py_arrow_schema_free(uintptr_t schema);
void tfp_py_arrow_array_free(uintptr_t array);

/* cdef: end */

#endif
