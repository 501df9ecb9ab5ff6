/* How shared.c and pools.c keep shared memory.
 *
 * A *segment* is one piece of the system's shared memory, and costs each holder a handle. A large
 * allocation has its own. Others are cut from a *pool*, whose bytes are never reused.
 *
 * A table at its start counts the regions on each page, in all processes, and the last to leave a
 * page discards it. A segment that is no pool counts as one page. A process that is killed or
 * forked leaves counts too high. Then the system frees the segment with its last handle, and
 * meanwhile a pool's last holder counts its pages again.
 *
 * A worker is often sent the same memory for task after task, and mapping it again would cost a
 * fault for every page. So a segment that others still use *lingers* for a moment after its last
 * region here has gone. */
#ifndef TFP_PY_SEGMENTS_H
#define TFP_PY_SEGMENTS_H

#include "../memory/internal.h"
#include "../platform/ipc.h"

#pragma GCC visibility push(hidden)

enum {
    TFP__SHARED_PAGE = 4096,
    TFP__POOL_SIZE = 64 << 20,
    TFP__POOL_PAGES = TFP__POOL_SIZE / TFP__SHARED_PAGE,
    TFP__POOL_BIT = 1 /* of an id */
};

typedef struct {
    _Atomic uint32_t regions;
    _Atomic uint32_t loans; /* that start here, and have not been taken */
} tfp__shared_page;

typedef struct {
    tfp__link link;
    uint64_t id;
    tfp__handle handle;
    tfp__mapping mapping;
    tfp__mapping child_mark; /* see tfp__pool_before_fork */
    bool is_ours;            /* this process made it */
    bool is_inherited;
    bool was_sent;
    bool lingers;
    int64_t dropped_at; /* when Python last freed one of its regions */
    tfp__link regions;  /* loans included */
    size_t loan_count;
    tfp__link loans; /* newest first */
    size_t used;     /* 0 unless regions are being cut from it; then its next page counts as one */
    uint64_t forks;
} tfp__segment;

typedef struct {
    tfp__link link;
    tfp__segment *segment;
    size_t offset, size;
    uint64_t forks; /* after another, some child has it too, so it must not leave its pages */
    tfp__link loan_link;
} tfp__shared_region;

static inline bool tfp__is_pool(const tfp__segment *segment) {
    return segment->id & TFP__POOL_BIT;
}

static inline size_t tfp__table_size(bool is_pool) {
    return is_pool ? TFP__POOL_PAGES * sizeof(tfp__shared_page) : TFP__SHARED_PAGE;
}

static inline tfp__shared_page *tfp__page_at(const tfp__segment *segment, size_t offset) {
    tfp__shared_page *table = (void *)segment->mapping.start;
    return table + (tfp__is_pool(segment) ? offset / TFP__SHARED_PAGE : 0);
}

static inline bool tfp__add_unless_zero(_Atomic uint32_t *count, int change) {
    uint32_t seen = atomic_load(count);
    while (seen && !atomic_compare_exchange_weak(count, &seen, seen + (uint32_t)change)) {
    }
    return seen;
}

/* ---- pools.c: shared.c's lock is held. Those named for pools ignore other segments ---- */

/* False if one has been discarded. */
bool tfp__pages_join(const tfp__segment *segment, size_t offset, size_t end);
void tfp__pages_leave(const tfp__segment *segment, size_t offset, size_t end);

/* Readies a new pool for cutting. */
void tfp__pool_start(tfp__segment *pool);
/* Returns the offset of the next `size` bytes, having joined their pages. */
size_t tfp__pool_cut(tfp__segment *pool, size_t size);
void tfp__pool_stop_cutting(tfp__segment *pool);

/* After this process has mapped it, and before it unmaps it. */
void tfp__pool_arrive(tfp__segment *segment);
void tfp__pool_depart(tfp__segment *segment);
void tfp__pool_before_fork(tfp__segment *segment);
void tfp__pool_after_fork(tfp__segment *segment, bool in_child);
/* If no other process has it, discards the pages that those which have gone left behind. */
void tfp__pool_recount(tfp__segment *segment);

#pragma GCC visibility pop
#endif
