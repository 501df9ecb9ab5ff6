/* The C library's heap, locale and loader, on integer addresses that Python has checked. */
#ifndef TFP_PY_LIBC_H
#define TFP_PY_LIBC_H

#include "../tfptr.h"

/* cdef: begin */

uintptr_t tfp_py_address(const void *pointer);
/* A quicker `ffi.cast`. cffi takes the result for a pointer of any type. */
void *tfp_py_pointer(intptr_t address);

/* The real malloc, so that a C library may free what it returns. */
uintptr_t tfp_py_malloc(size_t size, bool zeroed);
uintptr_t tfp_py_libc_free(void);

/* Calls a deallocator, `void (*)(void *)` or `void (*)(void *, size_t)`, without the GIL. */
void tfp_py_call_deallocator(uintptr_t function, uintptr_t data, size_t length);

int tfp_py_collate(const char *left, const char *right);
size_t tfp_py_transform(char *target, const char *source, size_t size);

/* Keeps the library that holds `code` loaded. False if there is none, as for a callback. */
bool tfp_py_keep_library(uintptr_t code);

/* cdef: end */

#endif
