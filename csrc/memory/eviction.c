/* Runs that come back to a heap, and when their pages go back to the system. */
#include "heaps.h"

enum {
    WORTH_A_THREAD = 256 << 10,
    WORTH_EVICTING = 32 << 10,
    LEAST_HEADROOM = 8 << 20,
    SWEEPS_TO_EXPIRE = 4
};

static atomic_size_t cache_limit = (size_t)256 << 20, most_used, most_resident;
static _Atomic uint64_t sweeps;

size_t tfp__heaps_cached(void) {
    size_t bytes = 0;
    TFP__EACH_HEAP(index) {
        bytes += TFP__GET(tfp__heap_runs[index].dirty_bytes);
    }
    return bytes;
}

/* ---- Back to the system ---- */

static void release_region(tfp__job *job) {
    tfp__fence *fence = (void *)tfp__run_after(TFP__CONTAINER(job, tfp__run_tail, job));
    tfp__system_release(fence->memory, fence->size);
}

static void discard_pages(tfp__job *job) {
    tfp__run_tail *tail = TFP__CONTAINER(job, tfp__run_tail, job);
    tfp_block *run = tfp__long_run(tail);
    size_t length = tail->length;
    unsigned index = run->heap;
    tfp__range pages = tfp__run_pages(run, length);
    tfp__system_discard((void *)pages.begin, tfp__range_size(pages));
    tfp__forbid(tail, sizeof *tail);
    tfp__lock(&tfp__heaps[index].mutex);
    tfp__runs_give(&tfp__heap_runs[index], run, length, false, TFP__GET(sweeps));
    tfp__unlock(&tfp__heaps[index].mutex);
}

/* Returns a run's dirty pages to the system, or its region if it is all of one, and says how many
 * bytes left the cache. Needs the lock, and lets go of it before the slow part. */
static size_t evict_and_unlock(unsigned index, tfp__run_tail *tail, bool may_defer) {
    tfp__heap *heap = &tfp__heaps[index];
    size_t length = tfp__run_length(tail);
    tfp__range dirty;
    tfp_block *run =
        tfp__runs_cut(&tfp__heap_runs[index], tail, length, false, &(size_t){1}, &dirty);
    tfp__fence *region = tfp__run_region(run, length);
    if (region && heap->untouched.end == tfp__run_pages(run, length).end)
        heap->untouched = (tfp__range){0};
    if (region)
        tfp__figure_add(&heap->mapped, -region->size);
    if (region && index >= TFP__FIRST_CELL_HEAP)
        tfp__cell_region_bytes -= region->size;
    tfp__unlock(&heap->mutex);

    size_t bytes = tfp__range_size(dirty);
    tfp__allow(tail, sizeof *tail, false);
    tail->length = length;
    tail->job = (tfp__job){.run = region ? release_region : discard_pages, .bytes = bytes};
    if (!may_defer || bytes < WORTH_A_THREAD || !tfp__worker_submit(&tail->job))
        tail->job.run(&tail->job);
    return bytes;
}

/* Evicts a heap's oldest run, unless that was freed after `cutoff`. */
static size_t evict_oldest(unsigned index, uint64_t cutoff, bool may_defer) {
    tfp__link *by_age = &tfp__heap_runs[index].by_age;
    tfp__lock(&tfp__heaps[index].mutex);
    if (!tfp__list_empty(by_age)) {
        tfp__run_tail *oldest = TFP__CONTAINER(by_age->previous, tfp__run_tail, by_age);
        if (oldest->freed_at <= cutoff)
            return evict_and_unlock(index, oldest, may_defer);
    }
    tfp__unlock(&tfp__heaps[index].mutex);
    return 0;
}

/* Takes from whichever heap has most. It does not chase what other threads add meanwhile. */
static bool evict_down_to(size_t kept, bool may_defer) {
    size_t at_first = tfp__heaps_cached(), evicted = 0;
    while (evicted < at_first && tfp__heaps_cached() > kept) {
        unsigned fullest = 0;
        TFP__EACH_HEAP(index) {
            if (TFP__GET(tfp__heap_runs[index].dirty_bytes) >
                TFP__GET(tfp__heap_runs[fullest].dirty_bytes))
                fullest = index;
        }
        evicted += evict_oldest(fullest, UINT64_MAX, may_defer);
    }
    return evicted;
}

static size_t heaps_used(void) {
    size_t bytes = 0;
    TFP__EACH_HEAP(index) {
        bytes += TFP__GET(tfp__heaps[index].used);
    }
    return bytes;
}

size_t tfp__cache_allowance(size_t more) {
    size_t used = heaps_used() + more;
    size_t most = TFP__MAX(used, TFP__GET(most_used));
    TFP__SET(most_used, most);
    return most - used + TFP__MAX(most / 8, LEAST_HEADROOM);
}

/* Runs that are of no use to a request make way for it. Short ones stay: they would free little for
 * a system call each, and cost a fault a page to use again. */
static void evict_long_runs(size_t allowance) {
    size_t least = TFP__MAX(WORTH_EVICTING, 3 * tfp__page_bytes); /* sure to hold a whole page */
    TFP__EACH_HEAP(index) {
        while (tfp__heaps_cached() > allowance) {
            tfp__lock(&tfp__heaps[index].mutex);
            tfp__run_tail *tail = tfp__runs_find(&tfp__heap_runs[index].resident, least, false);
            if (!tail || !tfp__run_dirty_bytes(tail)) {
                tfp__unlock(&tfp__heaps[index].mutex);
                break;
            }
            evict_and_unlock(index, tail, false);
        }
    }
}

void tfp__cache_make_room(size_t length) {
    evict_long_runs(tfp__cache_allowance(length));
    size_t resident = heaps_used() + length + tfp__heaps_cached();
    TFP__SET(most_resident, TFP__MAX(resident, TFP__GET(most_resident)));
}

void tfp__cache_keep_peak(void) {
    size_t peak = TFP__GET(most_resident) / 4 * 5, used = heaps_used();
    evict_long_runs(TFP__MAX(tfp__cache_allowance(0), peak - TFP__MIN(used, peak)));
}

bool tfp__heaps_trim(void) {
    TFP__SET(most_used, 0);
    TFP__SET(most_resident, 0);
    return evict_down_to(0, false);
}

bool tfp__heaps_sweep(void) {
    uint64_t now = ++sweeps;
    TFP__EACH_HEAP(index) {
        while (now > SWEEPS_TO_EXPIRE && evict_oldest(index, now - SWEEPS_TO_EXPIRE - 1, false)) {
        }
    }
    /* Under each lock: a thread that gives a run either has it seen here, or finds no watcher. */
    bool any_left = false;
    TFP__EACH_HEAP(index) {
        tfp__lock(&tfp__heaps[index].mutex);
        any_left |= TFP__GET(tfp__heap_runs[index].dirty_bytes) > 0;
        tfp__unlock(&tfp__heaps[index].mutex);
    }
    return any_left;
}

void tfp_set_cache_bytes(size_t bytes) {
    tfp__start();
    cache_limit = bytes;
    evict_down_to(bytes, false);
}

size_t tfp_cache_bytes(void) {
    return cache_limit;
}

/* ---- Giving ---- */

static void keep_cache_in_bounds(void) {
    size_t cached = tfp__heaps_cached(), limit = TFP__GET(cache_limit);
    if (cached > limit)
        evict_down_to(limit, true);
    if (TFP__MIN(cached, limit) >= WORTH_A_THREAD)
        tfp__worker_watch_cache();
}

static tfp__run_tail *heap_give(unsigned index, tfp_block *run, size_t length) {
    tfp__figure_add(&tfp__heaps[index].used, -length);
    return tfp__runs_give(&tfp__heap_runs[index], run, length, true, TFP__GET(sweeps));
}

void tfp__heaps_give(tfp_block *runs) {
    while (runs) {
        unsigned index = runs->heap;
        tfp_block *elsewhere = NULL;
        tfp__lock(&tfp__heaps[index].mutex);
        for (tfp_block *run; (run = runs);) {
            runs = tfp__run_next(run);
            if (run->heap == index)
                heap_give(index, run, run->size);
            else
                tfp__run_push(&elsewhere, run);
        }
        tfp__unlock(&tfp__heaps[index].mutex);
        runs = elsewhere;
    }
    keep_cache_in_bounds();
}

void tfp__span_give(void *span) {
    tfp_block *run = (tfp_block *)span - 1;
    size_t length = TFP__GET(run->state);
    unsigned index = run->heap;
    tfp__forbid(span, length - TFP__HEADER);
    tfp__lock(&tfp__heaps[index].mutex);
    tfp__run_tail *tail = heap_give(index, run, length);
    /* One that could never stay must not push all the others out first. */
    if (tfp__run_dirty_bytes(tail) > TFP__GET(cache_limit))
        evict_and_unlock(index, tail, true);
    else
        tfp__unlock(&tfp__heaps[index].mutex);
    keep_cache_in_bounds();
}
