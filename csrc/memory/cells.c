/* Small blocks. A thread keeps a bin and a spare batch of free cells for each size class. It trades
 * whole batches with the class, and beyond that with a heap; only those two steps lock. */
#include "internal.h"

enum {
    BATCH_BYTES = 64 << 10,
    MAX_BATCH = 48,
    SHARED_BATCHES = 8,
    WORTH_WATCHING = 1 << 20, /* with less in the heaps, the threads' caches are left alone */
    SWEEPS_TO_BE_IDLE = 2
};

/* ---- Size classes ---- */

uint8_t tfp__class_by_units[TFP__MAX_CELL / 16 + 1];

static struct {
    uint32_t cell_size;
    uint16_t batch;
    /* A bin has room for this many beyond a batch, and keeps as many when it gives a batch up. So a
     * thread that hovers around either edge does not trade at every step. */
    uint16_t leeway;
} classes[TFP__CLASSES];

void tfp__cells_start(void) {
    uint32_t size = 0;
    for (uint8_t index = 1; index < TFP__CLASSES; index++) {
        uint32_t step = size < TFP__LINEAR_CELL ? 16 : 1u << (tfp__log2(size) - 2);
        memset(&tfp__class_by_units[size / 16 + 1], index, step / 16);
        size += step;
        uint16_t batch = (uint16_t)TFP__MAX(TFP__MIN(BATCH_BYTES / size, MAX_BATCH), 1);
        classes[index].cell_size = size;
        classes[index].batch = batch;
        classes[index].leeway = (uint16_t)TFP__MAX(batch / 2, 2);
    }
}

static size_t bin_capacity(size_t index) {
    return (size_t)classes[index].batch + classes[index].leeway;
}

/* ---- Trading with the heaps ---- */

/* A bin with up to `wanted` cells: none on failure. */
static tfp__bin cells_from_heap(size_t index, size_t wanted) {
    size_t cell_size = classes[index].cell_size;
    tfp__bin bin = tfp__bin_of(NULL, bin_capacity(index));
    for (tfp_block *runs = tfp__heaps_take(cell_size, wanted), *run; (run = runs);) {
        runs = tfp__run_next(run);
        tfp__forbid(run + 1, run->size * cell_size - TFP__HEADER);
        for (size_t i = run->size; i-- > 0;) {
            tfp_block *cell = tfp__block_at(run, i * cell_size);
            if (i) { /* in the first header, these two belong to the heap */
                tfp__allow(cell, sizeof *cell, false);
                cell->free_before = 0;
                cell->heap = run->heap;
            }
            cell->size_class = (uint8_t)index;
            cell->forwards = false;
            bin = tfp__bin_pushed(bin, cell);
        }
    }
    return bin;
}

/* Neighbours in the bin are often neighbours in memory, and joining those here needs no lock. */
static void cells_to_heap(size_t index, tfp__bin bin) {
    uint32_t cell_size = classes[index].cell_size;
    tfp_block *runs = NULL;
    for (tfp_block *cell; (cell = tfp__bin_first(bin));) {
        bin = TFP__GET(cell->state);
        if (runs && cell == tfp__block_at(runs, runs->size)) {
            runs->size += cell_size;
            continue;
        }
        /* The heap will look at both neighbours. Fetching them now keeps its lock short. */
        __builtin_prefetch(tfp__block_at(cell, cell_size), 1);
        __builtin_prefetch((void *)((uintptr_t)cell - TFP__HEADER), 1);
        cell->size = cell_size;
        if (runs && runs == tfp__block_at(cell, cell_size)) {
            cell->size += runs->size;
            runs = tfp__run_next(runs);
        }
        tfp__run_push(&runs, cell);
    }
    if (runs)
        tfp__heaps_give(runs);
}

/* ---- Batches that pass between threads ---- */

static struct {
    _Alignas(64) atomic_size_t count; /* written under the class's lock */
    tfp__bin batches[SHARED_BATCHES];
} shared_batches[TFP__CLASSES];

/* Classes share locks: a fork holds them all, and ThreadSanitizer stops at 64 held at once. */
enum { CLASS_LOCKS = 8 };
__extension__ static struct {
    _Alignas(64) tfp__mutex mutex;
} class_locks[CLASS_LOCKS] = {[0 ... CLASS_LOCKS - 1] = {TFP__MUTEX_INIT}};

static tfp__mutex *class_mutex(size_t index) {
    return &class_locks[index % CLASS_LOCKS].mutex;
}

void tfp__cells_each_mutex(void (*apply)(tfp__mutex *mutex)) {
    for (size_t index = 0; index < CLASS_LOCKS; index++)
        apply(class_mutex(index));
}

static tfp__bin batch_take(size_t index) {
    if (!TFP__GET(shared_batches[index].count))
        return 0;
    tfp__lock(class_mutex(index));
    size_t count = TFP__GET(shared_batches[index].count);
    tfp__bin batch = count ? shared_batches[index].batches[--count] : 0;
    TFP__SET(shared_batches[index].count, count);
    tfp__unlock(class_mutex(index));
    return batch;
}

static bool batch_give(size_t index, tfp__bin batch) {
    if (TFP__GET(shared_batches[index].count) == SHARED_BATCHES)
        return false;
    tfp__lock(class_mutex(index));
    size_t count = TFP__GET(shared_batches[index].count);
    if (count < SHARED_BATCHES) {
        shared_batches[index].batches[count] = batch;
        TFP__SET(shared_batches[index].count, count + 1);
    }
    tfp__unlock(class_mutex(index));
    return count < SHARED_BATCHES;
}

static void batches_flush(void) {
    for (size_t index = 0; index < TFP__CLASSES; index++) {
        for (size_t left = TFP__GET(shared_batches[index].count); left; left--)
            cells_to_heap(index, batch_take(index));
    }
}

/* ---- A thread's cache ---- */

static void watch_caches(void) {
    if (TFP__GET(tfp__cell_region_bytes) > WORTH_WATCHING)
        tfp__worker_watch_cache();
}

/* Fills a bin that is empty, and returns one more cell for the caller. */
static TFP__COLD tfp_block *bin_refill(tfp__thread *thread, size_t index) {
    tfp__bin bin = batch_take(index);
    if (!bin) {
        /* A thread that uses only a few cells of a class should not get a batch of them. */
        size_t wanted = TFP__MIN(2u * thread->last_taken[index] + 2, classes[index].batch);
        thread->last_taken[index] = (uint8_t)wanted;
        bin = cells_from_heap(index, wanted);
    }
    tfp_block *cell = tfp__bin_first(bin);
    if (!cell)
        return NULL;
    if (tfp__cache_enter(thread, TFP__CLAIMED)) {
        TFP__SET(thread->bins[index], TFP__GET(cell->state));
        tfp__cache_leave(thread);
    } else {
        cells_to_heap(index, TFP__GET(cell->state));
    }
    watch_caches();
    return cell;
}

tfp_block *tfp__cell_take(size_t size, bool aligned) {
    tfp__thread *thread = tfp__thread_get();
    size_t index = tfp__class_for(size + TFP__HEADER + tfp__redzone(), aligned);
    if (!thread || !tfp__cache_enter(thread, TFP__CLAIMED))
        return tfp__bin_first(cells_from_heap(index, 1));
    tfp_block *cell = tfp__bin_first(TFP__GET(thread->bins[index]));
    if (!cell && (cell = tfp__bin_first(TFP__GET(thread->spare_batches[index]))))
        TFP__SET(thread->spare_batches[index], 0);
    if (cell)
        TFP__SET(thread->bins[index], TFP__GET(cell->state));
    tfp__cache_leave(thread);
    return cell ? cell : bin_refill(thread, index);
}

/* For a bin that is full, or has never been used. Its oldest cells become the spare batch, and the
 * former spare batch is returned. */
static tfp__bin bin_make_room(tfp__thread *thread, size_t index) {
    tfp__bin rest = TFP__GET(thread->bins[index]), kept = tfp__bin_of(NULL, bin_capacity(index));
    tfp__bin surplus = rest ? TFP__GET(thread->spare_batches[index]) : 0;
    if (rest) {
        for (size_t left = classes[index].leeway; left; left--) {
            tfp_block *cell = tfp__bin_first(rest);
            rest = TFP__GET(cell->state);
            kept = tfp__bin_pushed(kept, cell);
        }
        TFP__SET(thread->spare_batches[index], rest);
    }
    TFP__SET(thread->bins[index], kept);
    return surplus;
}

/* Blocks are often released in the order of their making. Each release must read a header, and the
 * processor does not foresee that when several sizes take turns. */
static void prefetch_if_in_order(tfp_block *cell, tfp__bin bin) {
    size_t size = classes[cell->size_class].cell_size;
    if ((uintptr_t)cell - (uintptr_t)tfp__bin_first(bin) != size)
        return;
    for (size_t i = 1; i <= classes[cell->size_class].batch; i++)
        __builtin_prefetch((void *)((uintptr_t)cell + i * size), 1);
}

void tfp__cell_give(tfp_block *cell) {
    size_t index = cell->size_class;
    tfp__forbid(cell + 1, classes[index].cell_size - TFP__HEADER);
    cell->forwards = false;
    tfp__thread *thread = tfp__thread_get();
    if (!thread || !tfp__cache_enter(thread, TFP__CLAIMED)) {
        cells_to_heap(index, tfp__bin_pushed(tfp__bin_of(NULL, 1), cell));
        return;
    }
    bool has_room = tfp__bin_room(TFP__GET(thread->bins[index]));
    if (!has_room)
        prefetch_if_in_order(cell, TFP__GET(thread->bins[index]));
    tfp__bin surplus = has_room ? 0 : bin_make_room(thread, index);
    TFP__SET(thread->bins[index], tfp__bin_pushed(TFP__GET(thread->bins[index]), cell));
    tfp__cache_leave(thread);
    if (surplus && !batch_give(index, surplus))
        cells_to_heap(index, surplus);
    if (!has_room)
        watch_caches();
}

/* ---- Emptying caches ---- */

void tfp__cache_empty(tfp__thread *thread) {
    for (size_t index = 0; index < TFP__CLASSES; index++) {
        cells_to_heap(index, TFP__GET(thread->bins[index]));
        cells_to_heap(index, TFP__GET(thread->spare_batches[index]));
        TFP__SET(thread->bins[index], 0);
        TFP__SET(thread->spare_batches[index], 0);
    }
}

void tfp__cells_flush(void) {
    tfp__thread *thread = tfp__thread_current();
    if (thread && tfp__cache_enter(thread, TFP__CLAIMED)) {
        tfp__cache_empty(thread);
        tfp__cache_leave(thread);
    }
    batches_flush();
}

size_t tfp__cache_bytes(tfp__thread *thread) {
    size_t bytes = 0;
    for (size_t index = 0; index < TFP__CLASSES; index++) {
        tfp__bin bin = TFP__GET(thread->bins[index]);
        size_t cells = (bin ? bin_capacity(index) - tfp__bin_room(bin) : 0) +
                       (TFP__GET(thread->spare_batches[index]) ? classes[index].batch : 0u);
        bytes += cells * classes[index].cell_size;
    }
    return bytes;
}

size_t tfp__shared_batch_bytes(void) {
    size_t bytes = 0;
    for (size_t index = 0; index < TFP__CLASSES; index++)
        bytes +=
            TFP__GET(shared_batches[index].count) * classes[index].batch * classes[index].cell_size;
    return bytes;
}

/* An empty bin that has room counts: it can fill up with nobody told. */
static bool cache_is_in_use(tfp__thread *thread) {
    tfp__bin any = 0;
    for (size_t index = 0; index < TFP__CLASSES; index++)
        any |= TFP__GET(thread->bins[index]);
    return any;
}

/* Counts a sweep against the thread. Its next use of the cache starts the count again. */
static bool cache_has_aged(tfp__thread *thread) {
    uint8_t use = TFP__GET(thread->use);
    if (use >= TFP__CACHE_USED + SWEEPS_TO_BE_IDLE)
        return true;
    if (use != TFP__CACHE_BUSY)
        atomic_compare_exchange_strong(&thread->use, &use, (uint8_t)(use + 1));
    return false;
}

bool tfp__cells_reclaim(bool only_idle) {
    bool any_claimed = false, any_left = false;
    tfp__lock(&tfp__thread_exit_mutex);
    for (tfp__thread *thread = NULL; (thread = tfp__registry_next(thread));) {
        bool is_idle = only_idle && cache_has_aged(thread);
        if (only_idle && !is_idle) {
            any_left = true;
        } else if (thread != tfp__thread_current() && cache_is_in_use(thread)) {
            thread->detours |= TFP__CLAIMED;
            any_claimed = true;
        }
    }
    /* After the barrier, a thread is either seen to be in its cache, or will see the claim. */
    bool is_safe = any_claimed && tfp__barrier_all_threads();
    for (tfp__thread *thread = NULL; any_claimed && (thread = tfp__registry_next(thread));) {
        if (!(thread->detours & TFP__CLAIMED))
            continue;
        if (is_safe && thread->use != TFP__CACHE_BUSY)
            tfp__cache_empty(thread);
        else
            any_left |= is_safe;
        thread->detours &= (uint8_t)~TFP__CLAIMED;
    }
    tfp__unlock(&tfp__thread_exit_mutex);
    tfp__cells_flush();
    return any_left;
}

/* ---- Records ---- */

void *tfp__record_new(size_t size) {
    if (!tfp__fits_cell(size)) {
        void *span = size <= TFP__MAX_SIZE ? tfp__span_take(size, true) : NULL;
        if (span)
            tfp__allow(span, size, true);
        return span;
    }
    tfp_block *cell = tfp__cell_take(size, false);
    if (!cell)
        return NULL;
    tfp__allow(cell + 1, size, false);
    return memset(cell + 1, 0, size);
}

void tfp__record_free(void *record, size_t size) {
    if (record && tfp__fits_cell(size))
        tfp__cell_give((tfp_block *)record - 1);
    else if (record)
        tfp__span_give(record);
}
