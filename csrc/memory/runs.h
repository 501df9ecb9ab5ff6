/* The free memory of one heap.
 *
 * A *region* is one allocation from the system. It is a row of *runs*, each of which starts with a
 * tfp_block, and it ends with a fence. A run that is given back merges with the free runs on either
 * side, so what one size leaves behind serves any other.
 *
 * A page that lies wholly inside a free run is *dirty* if it may be resident, and else *clean*.
 * Nothing here locks: the caller holds the heap's mutex. */
#ifndef TFP_RUNS_H
#define TFP_RUNS_H

#include "internal.h"

#pragma GCC visibility push(hidden)

/* tfp_block.heap holds the heap's number and these. */
enum { TFP__RUN_FREE = 0x80, TFP__RUN_FENCE = 0x40 };

typedef struct tfp__range {
    uintptr_t begin, end;
} tfp__range;

/* The last bytes of a free run. A short run has only `by_size`, and one of 16 bytes not even that.
 */
typedef struct tfp__run_tail {
    size_t length;
    tfp__range dirty; /* covers every dirty page */
    uint64_t freed_at;
    union {
        struct {
            tfp__link by_age, by_size;
        };
        tfp__job job; /* while it is on its way to the system */
    };
} tfp__run_tail;

typedef struct tfp__fence {
    tfp_block header; /* `state` is the address of the region's first run */
    void *memory;
    size_t size;
} tfp__fence;

enum { TFP__RUN_BINS = 448, TFP__REGION_OVERHEAD = 48 + sizeof(tfp__fence) };

typedef struct tfp__run_bins {
    uint64_t occupied[TFP__RUN_BINS / 64]; /* a bit may outlast the last run of its bin */
    tfp__link lists[TFP__RUN_BINS];
} tfp__run_bins;

typedef struct tfp__runs {
    atomic_size_t dirty_bytes; /* may be read without the mutex */
    tfp__link by_age;          /* the runs that have dirty pages, newest first */
    tfp__run_bins resident, clean;
} tfp__runs;

static inline tfp_block *tfp__run_after(tfp__run_tail *tail) {
    return (tfp_block *)(void *)(tail + 1);
}

static inline tfp__run_tail *tfp__tail_before(void *run) {
    return (tfp__run_tail *)run - 1;
}

/* The whole pages between a run's header and its tail. */
static inline tfp__range tfp__run_pages(const tfp_block *run, size_t length) {
    return (tfp__range){
        tfp__round_up((uintptr_t)(run + 1), tfp__page_bytes),
        tfp__round_down((uintptr_t)run + length - sizeof(tfp__run_tail), tfp__page_bytes)};
}

static inline size_t tfp__range_size(tfp__range range) {
    return range.end > range.begin ? range.end - range.begin : 0;
}

static inline tfp__range tfp__range_within(tfp__range range, tfp__range bounds) {
    return (tfp__range){TFP__MAX(range.begin, bounds.begin), TFP__MIN(range.end, bounds.end)};
}

/* The fence after a run that is all of its region, or NULL. */
static inline tfp__fence *tfp__run_region(tfp_block *run, size_t length) {
    tfp_block *next = tfp__block_at(run, length);
    bool whole = (next->heap & TFP__RUN_FENCE) && TFP__GET(next->state) == (uintptr_t)run;
    return whole ? (tfp__fence *)(void *)next : NULL;
}

/* Lists fresh memory as one clean run of `size` less TFP__REGION_OVERHEAD, and returns its tail. */
tfp__run_tail *tfp__runs_add_region(tfp__runs *runs, uint8_t heap, void *memory, size_t size);

/* About the shortest run that has room for `length`, or NULL. `aligned` is for the payload, to 64.
 */
tfp__run_tail *tfp__runs_find(tfp__run_bins *bins, size_t length, bool aligned);

size_t tfp__run_length(tfp__run_tail *tail);

/* Takes `length` times `*count` from the front of a free run, or lowers the count to what fits.
 * `*dirty` covers the dirty pages of what is taken. */
tfp_block *tfp__runs_cut(tfp__runs *runs, tfp__run_tail *tail, size_t length, bool aligned,
                         size_t *count, tfp__range *dirty);

/* Returns the tail of the run that it becomes part of. `now` must never go down. */
tfp__run_tail *tfp__runs_give(tfp__runs *runs, tfp_block *run, size_t length, bool dirty,
                              uint64_t now);

/* The bytes of a free run that count in `dirty_bytes`. */
size_t tfp__run_dirty_bytes(tfp__run_tail *tail);

#pragma GCC visibility pop
#endif
