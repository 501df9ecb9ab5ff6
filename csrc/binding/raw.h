/* The C library's memory and string functions, on integer addresses that Python has checked. */
#ifndef TFP_PY_RAW_H
#define TFP_PY_RAW_H

#include "../tfptr.h"

/* cdef: begin */

void tfp_py_move(uintptr_t target, uintptr_t source, size_t size);
void tfp_py_fill(uintptr_t target, int byte, size_t size);
int tfp_py_compare(uintptr_t left, uintptr_t right, size_t size);
uintptr_t tfp_py_find(uintptr_t start, int byte, size_t size);
/* The index of the first zero among `count` elements of `width` bytes, or `count`. */
size_t tfp_py_terminator(uintptr_t start, size_t width, size_t count);
uintptr_t tfp_py_address(const void *pointer);

/* The real malloc, so that a C library may free what these return. */
uintptr_t tfp_py_malloc(size_t size, bool zeroed);
void tfp_py_free(uintptr_t address);
uintptr_t tfp_py_libc_free(void);

int tfp_py_collate(const char *left, const char *right);
size_t tfp_py_transform(char *target, const char *source, size_t size);

/* False if `code` lies in no library, as a callback's trampoline does. */
bool tfp_py_keep_library(uintptr_t code);

/* cdef: end */

#endif
