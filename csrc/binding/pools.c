/* The counts of a segment's pages. See segments.h. */
#include "segments.h"

enum { POOL_PAGE = TFP__SHARED_PAGE };

/* It lies in the entries of the table's own pages, which nothing else uses. */
typedef struct {
    _Atomic uint64_t arrivals, departures; /* of processes; one that is killed never departs */
    atomic_bool has_unmarked_holder;       /* so no process can tell that it is the last */
} pool_holders;

static pool_holders *holders_of(const tfp__segment *pool) {
    return (void *)pool->mapping.start;
}

/* ---- Pages ---- */

static size_t page_start(size_t offset) {
    return offset - offset % POOL_PAGE;
}

void tfp__pages_leave(const tfp__segment *segment, size_t offset, size_t end) {
    if (!tfp__is_pool(segment)) {
        size_t table = tfp__table_size(false);
        if (atomic_fetch_sub(&tfp__page_at(segment, offset)->regions, 1) == 1)
            tfp__memory_discard(segment->mapping.start + table, segment->mapping.size - table);
        return;
    }
    size_t run = 0;
    for (size_t at = page_start(offset);; at += POOL_PAGE) {
        if (at < end && atomic_fetch_sub(&tfp__page_at(segment, at)->regions, 1) == 1) {
            run += POOL_PAGE;
            continue;
        }
        tfp__memory_discard(segment->mapping.start + at - run, run);
        run = 0;
        if (at >= end)
            break;
    }
}

bool tfp__pages_join(const tfp__segment *segment, size_t offset, size_t end) {
    if (!tfp__is_pool(segment))
        return tfp__add_unless_zero(&tfp__page_at(segment, offset)->regions, 1);
    for (size_t at = page_start(offset); at < end; at += POOL_PAGE) {
        if (!tfp__add_unless_zero(&tfp__page_at(segment, at)->regions, 1)) {
            tfp__pages_leave(segment, page_start(offset), at);
            return false;
        }
    }
    return true;
}

size_t tfp__pool_cut(tfp__segment *pool, size_t size) {
    size_t offset = pool->used;
    pool->used += size;
    for (size_t at = page_start(offset); at < pool->used; at += POOL_PAGE)
        tfp__page_at(pool, at)->regions++;
    tfp__page_at(pool, pool->used)->regions++;
    tfp__page_at(pool, offset)->regions--;
    return offset;
}

void tfp__pool_stop_cutting(tfp__segment *pool) {
    tfp__pages_leave(pool, pool->used, pool->used + 1);
    pool->used = 0;
}

/* ---- Holders ----
 * A fetched handle, or a mapping of one, is a *mark* that the system removes when its process dies.
 * tfp__memory_is_fetched sees every mark but that of the handle which it is given. */

/* Maps the pool again through a new mark, and returns that. */
static tfp__handle pool_mark(tfp__segment *pool, tfp__mapping *mapping) {
#ifdef TFP__LINUX
    tfp__handle mark = tfp__memory_fetch(tfp__process_id(), pool->handle, pool->id);
    if (mark >= 0 && tfp__memory_is_fetched(pool->handle) && !tfp__memory_map(mark, mapping))
        return mark;
    tfp__handle_close(mark);
#endif
    *mapping = (tfp__mapping){0};
    holders_of(pool)->has_unmarked_holder = true;
    return TFP__NO_HANDLE;
}

void tfp__pool_start(tfp__segment *pool) {
    tfp__mapping mapping;
    tfp__handle mark = pool_mark(pool, &mapping);
    if (mark >= 0) {
        tfp__memory_unmap(&pool->mapping);
        tfp__handle_close(pool->handle);
        pool->mapping = mapping;
        pool->handle = mark;
    }
    pool->used = tfp__table_size(true);
    tfp__page_at(pool, pool->used)->regions++;
}

void tfp__pool_arrive(tfp__segment *segment) {
    if (tfp__is_pool(segment))
        holders_of(segment)->arrivals++;
}

/* A forked child does not depart, since the pages that it inherited still count as in use. */
void tfp__pool_depart(tfp__segment *segment) {
    if (tfp__is_pool(segment) && !segment->is_inherited)
        holders_of(segment)->departures++;
    tfp__memory_unmap(&segment->child_mark);
}

/* The child shares its parent's handle, so it needs a mark of its own. That is a mapping, which
 * lasts even if the child closes all its descriptors. */
void tfp__pool_before_fork(tfp__segment *segment) {
    tfp__pool_arrive(segment);
    if (tfp__is_pool(segment) && !segment->is_inherited)
        tfp__handle_close(pool_mark(segment, &segment->child_mark));
}

void tfp__pool_after_fork(tfp__segment *segment, bool in_child) {
    segment->forks++;
    segment->is_inherited |= in_child;
    if (!segment->is_inherited)
        tfp__memory_unmap(&segment->child_mark);
}

/* ---- Counting again ---- */

/* Only a loan's first page is known, and it may be one whose sender has died. */
static bool pool_has_loans(const tfp__segment *pool) {
    for (size_t at = tfp__table_size(true); at < TFP__POOL_SIZE; at += POOL_PAGE) {
        if (tfp__page_at(pool, at)->loans)
            return true;
    }
    return false;
}

static void count_own_regions(const tfp__segment *pool, uint32_t *counts) {
    TFP__EACH(link, &pool->regions) {
        const tfp__shared_region *region = (void *)link;
        size_t end = region->offset + region->size;
        for (size_t at = page_start(region->offset); at < end; at += POOL_PAGE)
            counts[at / POOL_PAGE]++;
    }
    if (pool->used)
        counts[pool->used / POOL_PAGE]++;
}

/* A process arrives before it joins any page. So a count that is read while `arrivals` has not
 * changed is made only of this process's regions and those of the dead. */
static bool drop_others_regions(const tfp__segment *pool, const uint32_t *own, uint64_t arrivals) {
    for (size_t at = tfp__table_size(true); at < TFP__POOL_SIZE; at += POOL_PAGE) {
        _Atomic uint32_t *count = &tfp__page_at(pool, at)->regions;
        uint32_t excess = *count - own[at / POOL_PAGE];
        if (holders_of(pool)->arrivals != arrivals)
            return false;
        if (excess && atomic_fetch_sub(count, excess) == excess)
            tfp__memory_discard(pool->mapping.start + at, POOL_PAGE);
    }
    return true;
}

void tfp__pool_recount(tfp__segment *segment) {
    if (!tfp__is_pool(segment) || segment->is_inherited)
        return;
    pool_holders *holders = holders_of(segment);
    uint64_t arrivals = holders->arrivals;
    if (arrivals - holders->departures == 1 || tfp__memory_is_fetched(segment->handle) ||
        holders->has_unmarked_holder || pool_has_loans(segment))
        return;
    uint64_t gone = arrivals - holders->departures - 1;
    uint32_t *own = tfp__record_new(TFP__POOL_PAGES * sizeof *own);
    if (!own)
        return;
    count_own_regions(segment, own);
    if (drop_others_regions(segment, own, arrivals)) {
        holders->departures += gone;
        TFP__EACH(link, &segment->regions) {
            ((tfp__shared_region *)(void *)link)->forks = segment->forks;
        }
    }
    tfp__record_free(own, TFP__POOL_PAGES * sizeof *own);
}
