#include "tracemalloc.h"

void tfp_py_tracemalloc_connect(uintptr_t track, uintptr_t untrack) {
    tracemalloc.untrack = (int (*)(unsigned, uintptr_t))untrack;
    tracemalloc.track = (int (*)(unsigned, uintptr_t, size_t))track;
}

void tfp_py_tracemalloc_show(intptr_t key, size_t size) {
    tfp_py_track(key, size);
}
