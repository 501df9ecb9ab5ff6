#include "libc.h"

#include "../memory/internal.h"
#include "interpreter.h"

#include <stdlib.h>

uintptr_t tfp_py_address(const void *pointer) {
    return (uintptr_t)pointer;
}

void *tfp_py_pointer(intptr_t address) {
    return (void *)address;
}

uintptr_t tfp_py_malloc(size_t size, bool zeroed) {
    if (size > TFP__MAX_SIZE)
        return 0;
    return (uintptr_t)(zeroed ? calloc(size ? size : 1, 1) : malloc(size ? size : 1));
}

uintptr_t tfp_py_libc_free(void) {
    return TFP__LIBC_FREE;
}

void tfp_py_call_deallocator(uintptr_t function, uintptr_t data, size_t length) {
    void *gil = tfp_py_gil_drop(function != TFP__LIBC_FREE || length >= TFP_PY_LONG_JOB);
    ((void (*)(void *, size_t))function)((void *)data, length);
    tfp_py_gil_take(gil);
}

int tfp_py_collate(const char *left, const char *right) {
    return strcoll(left, right);
}

size_t tfp_py_transform(char *target, const char *source, size_t size) {
    return strxfrm(target, source, size);
}

bool tfp_py_keep_library(uintptr_t code) {
    return tfp__library_keep((void *)code);
}
