/* PaddingFIFOQueue.Attrs setters in one call each.
 *
 * The result is a single small block: the struct, then its two texts, which the block's size does
 * not include. Each call returns a handle, or 0 if the source points anywhere else, the texts are
 * too long, or memory is short; Python then takes its general path. */
#ifndef TFP_PY_ATTRS_H
#define TFP_PY_ATTRS_H

#include "../tfptr.h"

/* cdef: begin */

intptr_t tfp_py_attrs_with_capacity(intptr_t source, int64_t capacity);
intptr_t tfp_py_attrs_with_container(intptr_t source, const char *text, size_t length);
intptr_t tfp_py_attrs_with_shared_name(intptr_t source, const char *text, size_t length);

/* The length of the texts that follow the struct, or 0 if it does not point at them. */
size_t tfp_py_attrs_text_bytes(intptr_t handle);

/* cdef: end */

#endif
