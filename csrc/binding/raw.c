#include "raw.h"

#include "../memory/internal.h"

#include <stdlib.h>

void tfp_py_move(uintptr_t target, uintptr_t source, size_t size) {
    if (size)
        memmove((void *)target, (void *)source, size);
}

void tfp_py_fill(uintptr_t target, int byte, size_t size) {
    memset((void *)target, byte, size);
}

int tfp_py_compare(uintptr_t left, uintptr_t right, size_t size) {
    return memcmp((void *)left, (void *)right, size);
}

uintptr_t tfp_py_find(uintptr_t start, int byte, size_t size) {
    return (uintptr_t)memchr((void *)start, byte, size);
}

size_t tfp_py_terminator(uintptr_t start, size_t width, size_t count) {
    if (width == 1)
        return strnlen((char *)start, count);
    static const char zeros[8];
    size_t index = 0;
    while (index < count && memcmp((char *)start + index * width, zeros, width))
        index++;
    return index;
}

uintptr_t tfp_py_address(const void *pointer) {
    return (uintptr_t)pointer;
}

uintptr_t tfp_py_malloc(size_t size, bool zeroed) {
    if (size > TFP__MAX_SIZE)
        return 0;
    return (uintptr_t)(zeroed ? calloc(size ? size : 1, 1) : malloc(size ? size : 1));
}

void tfp_py_free(uintptr_t address) {
    free((void *)address);
}

uintptr_t tfp_py_libc_free(void) {
    return (uintptr_t)free;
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
