/* The heaps, for heaps.c, which takes from them, and eviction.c, which gives to them.
 *
 * Spans of 1 MiB and more have a heap in which a region is made to fit one request, so that no
 * small survivor holds on to it. Smaller spans have another, because cells, which stay cached for
 * long, would keep its free runs from merging. The rest are for cells. A thread starts with the
 * one that has fewest threads, so that their blocks do not share cache lines. It moves on to the
 * next when it finds its own locked. */
#ifndef TFP_HEAPS_H
#define TFP_HEAPS_H

#include "runs.h"

#pragma GCC visibility push(hidden)

enum { TFP__LARGE_HEAP, TFP__SPAN_HEAP, TFP__FIRST_CELL_HEAP };
enum { TFP__HEAPS = TFP__FIRST_CELL_HEAP + TFP__CELL_HEAPS };

typedef struct {
    _Alignas(64) tfp__mutex mutex;
    atomic_size_t used, mapped; /* written under the mutex */
    tfp__range untouched;       /* the end of the newest region of cells */
} tfp__heap;

extern tfp__heap tfp__heaps[TFP__HEAPS];
extern tfp__runs tfp__heap_runs[TFP__HEAPS];
extern atomic_uint tfp__heaps_in_use;

#define TFP__EACH_HEAP(index)                                                                      \
    for (unsigned index = 0, in_use = TFP__GET(tfp__heaps_in_use); index < in_use; index++)

static inline void tfp__figure_add(atomic_size_t *figure, size_t amount) {
    TFP__SET(*figure, TFP__GET(*figure) + amount);
}

/* For a long run. */
static inline tfp_block *tfp__long_run(tfp__run_tail *tail) {
    return (void *)((char *)(tail + 1) - tail->length);
}

/* How much may stay cached when `more` is about to be used. The cache may raise the process's peak
 * by only an eighth of the most that has been in use. */
size_t tfp__cache_allowance(size_t more);
/* Evicts down to that, before a heap grows. */
void tfp__cache_make_room(size_t length);
/* Evicts after clean pages have been taken. A program that repeats itself will want the cache
 * again, so this allows a quarter more than was ever resident when a heap grew. */
void tfp__cache_keep_peak(void);

#pragma GCC visibility pop
#endif
