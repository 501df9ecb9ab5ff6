/* Free runs: merging, sorting by size and age, and cutting. */
#include "runs.h"

/* tfp_block.free_before holds a short run's length in units of 16, and this for a long one. */
enum { LONG_RUN = 255, LONG_RUN_BYTES = LONG_RUN * 16 };

enum { EXACT_BINS = 64, FIT_ATTEMPTS = 4 };

/* Bins step by 16 bytes up to 1 KiB, then by eighths of a doubling. */
static unsigned run_bin(size_t length) {
    if (length < EXACT_BINS * 16)
        return (unsigned)length / 16;
    unsigned shift = tfp__log2(length) - 3;
    return shift * 8 + (unsigned)(length >> shift);
}

size_t tfp__run_length(tfp__run_tail *tail) {
    size_t units = tfp__run_after(tail)->free_before;
    return units == LONG_RUN ? tail->length : units * 16;
}

size_t tfp__run_dirty_bytes(tfp__run_tail *tail) {
    return tfp__run_after(tail)->free_before == LONG_RUN ? tfp__range_size(tail->dirty) : 0;
}

static size_t alignment_gap(uintptr_t run, bool aligned) {
    return aligned ? -(run + TFP__HEADER) % 64 : 0;
}

/* What a run takes over from those that it was made of. */
typedef struct {
    tfp__range dirty;
    uint64_t freed_at;
    tfp__link *newer; /* its place in the list by age is after this */
} run_history;

static void run_list(tfp__runs *runs, uint8_t heap, tfp_block *run, size_t length,
                     const run_history *history) {
    tfp_block *next = tfp__block_at(run, length);
    tfp__run_tail *tail = tfp__tail_before(next);
    tfp__allow(run, sizeof *run, false);
    TFP__SET(run->state, length);
    run->free_before = 0;
    run->heap = heap | TFP__RUN_FREE;
    next->free_before = (uint8_t)TFP__MIN(length / 16, LONG_RUN);
    if (length == TFP__HEADER)
        return;
    tfp__run_bins *bins = &runs->resident;
    if (length < LONG_RUN_BYTES) {
        tfp__allow(&tail->by_size, sizeof tail->by_size, false);
    } else {
        tfp__allow(tail, sizeof *tail, false);
        tfp__range pages = tfp__run_pages(run, length);
        tfp__range dirty = tfp__range_within(history->dirty, pages);
        tail->length = length;
        tail->dirty = dirty;
        tail->freed_at = history->freed_at;
        if (tfp__range_size(dirty)) {
            tfp__list_push(history->newer, &tail->by_age);
            TFP__SET(runs->dirty_bytes, TFP__GET(runs->dirty_bytes) + tfp__range_size(dirty));
        } else if (tfp__range_size(pages)) {
            bins = &runs->clean;
        }
    }
    unsigned bin = run_bin(length);
    tfp__list_push(&bins->lists[bin], &tail->by_size);
    bins->occupied[bin / 64] |= UINT64_C(1) << bin % 64;
}

/* The history is all zeros unless the run has dirty pages. */
static inline run_history run_unlist(tfp__runs *runs, tfp__run_tail *tail, size_t length) {
    run_history history = {0};
    size_t dirty_bytes = tfp__run_dirty_bytes(tail);
    if (dirty_bytes) {
        history = (run_history){tail->dirty, tail->freed_at, tail->by_age.previous};
        tfp__list_remove(&tail->by_age);
        TFP__SET(runs->dirty_bytes, TFP__GET(runs->dirty_bytes) - dirty_bytes);
    }
    if (length > TFP__HEADER) {
        tfp__list_remove(&tail->by_size);
        size_t used = length < LONG_RUN_BYTES ? sizeof tail->by_size : sizeof *tail;
        tfp__forbid((char *)(tail + 1) - used, used);
    }
    return history;
}

tfp__run_tail *tfp__runs_add_region(tfp__runs *runs, uint8_t heap, void *memory, size_t size) {
    tfp_block *run = tfp__block_at(memory, alignment_gap((uintptr_t)memory, true));
    size_t length = size - TFP__REGION_OVERHEAD;
    tfp__fence *fence = (void *)tfp__block_at(run, length);
    *fence = (tfp__fence){{.state = (uintptr_t)run, .heap = heap | TFP__RUN_FENCE}, memory, size};
    tfp__forbid(run, length);
    run_list(runs, heap, run, length, &(run_history){0});
    return tfp__tail_before(fence);
}

tfp__run_tail *tfp__runs_find(tfp__run_bins *bins, size_t length, bool aligned) {
    /* The request's own bin has the closest fits, among runs that may be too short. Those go to the
     * back, so that they do not hide the others for ever. */
    tfp__link *list = &bins->lists[run_bin(length)];
    for (int attempt = 0; attempt < FIT_ATTEMPTS && !tfp__list_empty(list); attempt++) {
        tfp__run_tail *tail = TFP__CONTAINER(list->next, tfp__run_tail, by_size);
        size_t has = tfp__run_length(tail);
        if (has >= length + alignment_gap((uintptr_t)(tail + 1) - has, aligned))
            return tail;
        tfp__list_remove(&tail->by_size);
        tfp__list_push(list->previous, &tail->by_size);
    }
    for (unsigned bin = run_bin(length + (aligned ? 48 : 0) - 1) + 1; bin < TFP__RUN_BINS;) {
        uint64_t later = bins->occupied[bin / 64] >> bin % 64;
        if (!later) {
            bin = (bin | 63) + 1;
            continue;
        }
        bin += (unsigned)__builtin_ctzll(later);
        if (!tfp__list_empty(&bins->lists[bin]))
            return TFP__CONTAINER(bins->lists[bin].next, tfp__run_tail, by_size);
        bins->occupied[bin / 64] &= ~(UINT64_C(1) << bin % 64);
    }
    return NULL;
}

tfp_block *tfp__runs_cut(tfp__runs *runs, tfp__run_tail *tail, size_t length, bool aligned,
                         size_t *count, tfp__range *dirty) {
    size_t has = tfp__run_length(tail);
    tfp_block *next = tfp__run_after(tail), *run = (void *)((char *)next - has);
    uint8_t heap = (uint8_t)(next->heap & ~TFP__RUN_FENCE);
    size_t gap = alignment_gap((uintptr_t)run, aligned);
    run_history history = run_unlist(runs, tail, has);
    if (*count * length > has - gap)
        *count = (has - gap) / length;
    length *= *count;
    tfp_block *taken = tfp__block_at(run, gap);
    tfp__allow(taken, sizeof *taken, false);
    taken->free_before = 0;
    taken->heap = heap;
    if (gap)
        run_list(runs, heap, run, gap, &history);
    if (has > gap + length)
        run_list(runs, heap, tfp__block_at(taken, length), has - gap - length, &history);
    else
        next->free_before = 0;
    *dirty = history.dirty;
    return taken;
}

static void range_add(tfp__range *range, tfp__range more) {
    if (more.end)
        *range = (tfp__range){TFP__MIN(range->begin, more.begin), TFP__MAX(range->end, more.end)};
}

/* The pages of the tail and the header that meet at `boundary`. */
static tfp__range pages_around(tfp_block *boundary) {
    return (tfp__range){tfp__round_down((uintptr_t)tfp__tail_before(boundary), tfp__page_bytes),
                        tfp__round_up((uintptr_t)(boundary + 1), tfp__page_bytes)};
}

tfp__run_tail *tfp__runs_give(tfp__runs *runs, tfp_block *run, size_t length, bool dirty,
                              uint64_t now) {
    uint8_t heap = run->heap;
    tfp_block *next = tfp__block_at(run, length);
    size_t before = run->free_before ? tfp__run_length(tfp__tail_before(run)) : 0;
    size_t after = next->heap & TFP__RUN_FREE ? TFP__GET(next->state) : 0;
    run_history merged = {{UINTPTR_MAX, 0}, now, &runs->by_age};
    if (dirty || before)
        range_add(&merged.dirty, pages_around(run));
    if (dirty || after)
        range_add(&merged.dirty, pages_around(next));

    /* The part with the most dirty pages gives its age, or else a little work at the edge of a run
     * would keep all of it from expiring. */
    size_t most_dirty = dirty ? length : 0;
    for (int side = 0; side < 2; side++) {
        if (!(side ? after : before))
            continue;
        tfp__run_tail *tail = tfp__tail_before(side ? tfp__block_at(next, after) : run);
        run_history part = run_unlist(runs, tail, side ? after : before);
        range_add(&merged.dirty, part.dirty);
        if (tfp__range_size(part.dirty) > most_dirty) {
            most_dirty = tfp__range_size(part.dirty);
            merged.freed_at = part.freed_at;
            merged.newer = part.newer;
        } else if (part.newer && merged.newer == &tail->by_age) {
            merged.newer = part.newer;
        }
    }

    run = (void *)((char *)run - before);
    length += before + after;
    if (tfp__run_region(run, length)) { /* only what has a dirty page is ever released */
        uintptr_t page = tfp__run_pages(run, length).begin;
        range_add(&merged.dirty, (tfp__range){page, page + tfp__page_bytes});
    }
    run_list(runs, heap, run, length, &merged);
    return tfp__tail_before(tfp__block_at(run, length));
}
