/* Where a request is served from, and when a heap grows. */
#include "heaps.h"

enum {
    LARGE_RUN = 1 << 20,
    LARGE_SLACK = 128, /* so that a header does not push a round size up a step */
    FIRST_REGION = 256 << 10,
    MAX_REGION = 32 << 20,
    WORTH_HUGE_PAGES = 4 << 20,
    WORTH_POPULATING = 4 << 20,
    POPULATE_BYTES = 256 << 10
};

__extension__ tfp__heap tfp__heaps[TFP__HEAPS] = {
    [0 ... TFP__HEAPS - 1] = {.mutex = TFP__MUTEX_INIT}};
tfp__runs tfp__heap_runs[TFP__HEAPS];
atomic_uint tfp__heaps_in_use = TFP__FIRST_CELL_HEAP + 1;
atomic_size_t tfp__cell_region_bytes;
bool (*_Atomic tfp__heaps_refuse)(void);

void tfp__heaps_each_mutex(void (*apply)(tfp__mutex *mutex)) {
    for (unsigned index = 0; index < TFP__HEAPS; index++)
        apply(&tfp__heaps[index].mutex);
}

typedef struct {
    size_t length, count; /* `count` goes down by what is taken */
    bool aligned, zeroed;
    tfp_block *taken; /* a list of runs; each has the number of its lengths in `size` */
    tfp__range dirty; /* of the last one taken */
    tfp__range ahead; /* pages to populate once the lock is let go */
} run_request;

static void heap_cut(unsigned index, tfp__run_tail *tail, run_request *request) {
    size_t count = request->count;
    tfp_block *run = tfp__runs_cut(&tfp__heap_runs[index], tail, request->length, request->aligned,
                                   &count, &request->dirty);
    tfp__figure_add(&tfp__heaps[index].used, count * request->length);
    run->size = (uint32_t)count;
    tfp__run_push(&request->taken, run);
    request->count -= count;
    /* Cells fill a region densely, and one system call costs much less than a fault a page. */
    tfp__range *untouched = &tfp__heaps[index].untouched;
    uintptr_t end = (uintptr_t)run + count * request->length;
    if (end > untouched->begin && end < untouched->end && request->length <= TFP__MAX_CELL) {
        uintptr_t first = tfp__round_down((uintptr_t)run, tfp__page_bytes);
        request->ahead = tfp__range_within((tfp__range){first, first + POPULATE_BYTES}, *untouched);
        untouched->begin = request->ahead.end;
    }
}

/* Takes what it can from runs up to `longest`. Needs the lock, and lets go of it. */
static bool take_and_unlock(unsigned index, run_request *request, bool clean_too, size_t longest) {
    tfp__runs *runs = &tfp__heap_runs[index];
    while (request->count) {
        tfp__run_tail *tail = tfp__runs_find(&runs->resident, request->length, request->aligned);
        if (clean_too && !request->taken && (!tail || tfp__run_length(tail) > longest))
            tail = tfp__runs_find(&runs->clean, request->length, request->aligned);
        if (!tail || tfp__run_length(tail) > longest)
            break;
        heap_cut(index, tail, request);
    }
    tfp__unlock(&tfp__heaps[index].mutex);
    if (request->taken && request->zeroed && !tfp__system_clean_is_zero())
        request->dirty = (tfp__range){0, UINTPTR_MAX};
    return request->taken;
}

static bool heap_take(unsigned index, run_request *request, bool clean_too, size_t longest) {
    tfp__lock(&tfp__heaps[index].mutex);
    return take_and_unlock(index, request, clean_too, longest);
}

static bool heap_grow(unsigned index, run_request *request, size_t size) {
    tfp__heap *heap = &tfp__heaps[index];
    bool large = index == TFP__LARGE_HEAP;
    tfp__cache_make_room(request->length);
    char *memory = tfp__system_allocate(size, large && request->zeroed);
    if (!memory)
        return false;
    tfp__lock(&heap->mutex);
    tfp__figure_add(&heap->mapped, size);
    if (index >= TFP__FIRST_CELL_HEAP)
        tfp__cell_region_bytes += size;
    tfp__run_tail *tail =
        tfp__runs_add_region(&tfp__heap_runs[index], (uint8_t)index, memory, size);
    if (index >= TFP__FIRST_CELL_HEAP && size >= WORTH_POPULATING)
        heap->untouched = tfp__run_pages(tfp__long_run(tail), tail->length);
    heap_cut(index, tail, request);
    tfp__unlock(&heap->mutex);
    if (large && size >= WORTH_HUGE_PAGES)
        tfp__system_want_huge(memory, size);
    if (!large && !tfp__system_clean_is_zero())
        request->dirty = (tfp__range){0, UINTPTR_MAX};
    return true;
}

/* After a refusal: no cache may be its reason, nor the room that was wanted for later requests. */
static bool heap_take_at_all_costs(unsigned index, run_request *request, size_t refused) {
    size_t least = TFP__MAX(request->length + TFP__REGION_OVERHEAD, 4 * tfp__page_bytes);
    tfp__cells_flush();
    TFP__EACH_HEAP(other) {
        bool suits = other != TFP__LARGE_HEAP || index == TFP__LARGE_HEAP;
        if (suits && heap_take(other, request, true, SIZE_MAX))
            return true;
    }
    return (tfp__heaps_trim() || least < refused) && heap_grow(index, request, least);
}

static unsigned lock_home_heap(void) {
    tfp__thread *thread = tfp__thread_current();
    unsigned home = thread ? TFP__GET(thread->home_heap) : 0, index = TFP__FIRST_CELL_HEAP + home;
    if (!tfp__try_lock(&tfp__heaps[index].mutex)) {
        home = (home + 1) % TFP__CELL_HEAPS;
        index = TFP__FIRST_CELL_HEAP + home;
        if (thread)
            TFP__SET(thread->home_heap, (uint8_t)home);
        tfp__lock(&tfp__heaps[index].mutex);
    }
    unsigned in_use = tfp__heaps_in_use;
    while (in_use <= index &&
           !atomic_compare_exchange_weak(&tfp__heaps_in_use, &in_use, index + 1)) {
    }
    return index;
}

/* Resident memory comes first, from the heaps of cells too; then clean pages; then a new region. */
static bool take_small(run_request *request) {
    unsigned home = TFP__SPAN_HEAP;
    if (request->length <= TFP__MAX_CELL)
        home = lock_home_heap();
    else
        tfp__lock(&tfp__heaps[home].mutex);
    if (take_and_unlock(home, request, false, SIZE_MAX))
        return true;
    TFP__EACH_HEAP(other) {
        bool may_have = TFP__GET(tfp__heap_runs[other].dirty_bytes) >= request->length;
        if (other >= TFP__FIRST_CELL_HEAP && other != home && may_have &&
            heap_take(other, request, false, SIZE_MAX))
            return true;
    }
    if (heap_take(home, request, true, SIZE_MAX))
        return true;
    /* Cached cells keep free runs apart. The heap grows even if this makes room, since one that is
     * nearly full would otherwise flush at every step, and untouched pages cost nothing. */
    tfp__cells_flush();
    size_t wanted =
        TFP__MAX(TFP__GET(tfp__heaps[home].mapped), 2 * request->length + TFP__MAX_CELL) |
        FIRST_REGION;
    size_t size = TFP__MIN((size_t)1 << tfp__log2(wanted), MAX_REGION);
    return heap_grow(home, request, size) || heap_take_at_all_costs(home, request, size);
}

static bool take_large(run_request *request) {
    size_t length = request->length, size = length + TFP__REGION_OVERHEAD;
    if (heap_take(TFP__LARGE_HEAP, request, true, 4 * length))
        return true;
    /* A much longer run is likely to be wanted whole, so it is cut only to keep the peak down. */
    TFP__EACH_HEAP(index) {
        if (tfp__heaps_cached() > tfp__cache_allowance(length) &&
            heap_take(index, request, false, SIZE_MAX))
            return true;
    }
    if (!heap_grow(TFP__LARGE_HEAP, request, size) &&
        !heap_take_at_all_costs(TFP__LARGE_HEAP, request, size))
        return false;
    /* Its release will need the thread, and starting one takes longer than the hand-over. */
    size_t pages = tfp__range_size(tfp__run_pages(request->taken, length));
    if (pages >= WORTH_HUGE_PAGES && pages > tfp_cache_bytes())
        tfp__worker_watch_cache();
    return true;
}

static bool take(run_request *request, bool large) {
    bool (*refuse)(void) = TFP__GET(tfp__heaps_refuse);
    if ((refuse && refuse()) || !(large ? take_large(request) : take_small(request)))
        return false;
    if (tfp__range_size(request->dirty) < request->length * request->taken->size / 2)
        tfp__cache_keep_peak();
    return true;
}

tfp_block *tfp__heaps_take(size_t length, size_t count) {
    run_request request = {.length = length, .count = count, .aligned = length % 64 == 0};
    take(&request, false);
    if (tfp__range_size(request.ahead))
        tfp__system_populate((void *)request.ahead.begin, tfp__range_size(request.ahead));
    return request.taken;
}

/* A large span is one of eight sizes to each doubling, so that it can serve a slightly larger
 * request later. Wherever it lies, its whole pages add up to just that size. */
static size_t large_run_length(size_t size) {
    size -= LARGE_SLACK;
    size_t rounded = tfp__round_up(size, (size_t)1 << (tfp__log2(size) - 3));
    return rounded + tfp__page_bytes + sizeof(tfp__run_tail);
}

static void zero_within(tfp__range range, tfp__range bounds) {
    range = tfp__range_within(range, bounds);
    if (tfp__range_size(range))
        memset((void *)range.begin, 0, tfp__range_size(range));
}

void *tfp__span_take(size_t size, bool zeroed) {
    tfp__start();
    bool large = size >= LARGE_RUN;
    size_t length = large ? large_run_length(size) : tfp__round_up(size + TFP__HEADER, 64);
    run_request request = {.length = length, .count = 1, .aligned = true, .zeroed = zeroed};
    if (!take(&request, large))
        return NULL;
    tfp_block *run = request.taken;
    TFP__SET(run->state, length);
    if (zeroed) { /* all but the clean pages */
        tfp__range bytes = {(uintptr_t)(run + 1), (uintptr_t)(run + 1) + size};
        tfp__range pages = tfp__run_pages(run, length);
        tfp__allow(run + 1, size, false);
        zero_within((tfp__range){0, pages.begin}, bytes);
        zero_within(tfp__range_within(request.dirty, pages), bytes);
        zero_within((tfp__range){pages.end, UINTPTR_MAX}, bytes);
    }
    tfp__forbid(run + 1, length - TFP__HEADER);
    return run + 1;
}
