/* The memory hook, and a bounded cache of the large runs ("spans") taken from it. */
#include "internal.h"

#include <stdlib.h>

enum {
    SPAN_STEP_BITS = 3, /* eight sizes to each doubling */
    SPAN_BINS = 64 << SPAN_STEP_BITS,
    SPAN_SLACK = 128, /* beyond its size, so that a header does not push a round size up a step */
    SPAN_HUGE = 4 << 20,
    SPAN_WORTH_A_THREAD = 256 << 10
};

#define SPAN_LIFE (2 * TFP__SECOND)

/* Lies just before the span's bytes. */
typedef struct {
    void *memory;
    size_t size;
    int64_t cached_at;
    tfp__link by_size, by_age;
    tfp__job job;
} span_header;

enum { SPAN_OVERHEAD = sizeof(span_header) + 64 + SPAN_SLACK };

static tfp_memory_hook custom_hook;
static atomic_size_t system_bytes, frees_since_tidying;

tfp__mutex tfp__spans_mutex = TFP__MUTEX_INIT;
static tfp__link spans_by_size[SPAN_BINS], spans_by_age;
static int64_t last_cached_at = -SPAN_LIFE;
static atomic_size_t cached_bytes; /* written under the mutex */
static atomic_size_t cache_limit = (size_t)256 << 20;

tfp_status tfp_set_memory_hook(const tfp_memory_hook *hook) {
    if (hook && (!hook->allocate || !hook->release))
        return TFP_INVALID;
    if (system_bytes)
        return TFP_BUSY;
    custom_hook = hook ? *hook : (tfp_memory_hook){0};
    return TFP_OK;
}

void *tfp__system_allocate(size_t size, bool zeroed) {
    void *memory = custom_hook.allocate ? custom_hook.allocate(custom_hook.context, size, zeroed)
                   : zeroed             ? calloc(1, size)
                                        : malloc(size);
    if (memory)
        system_bytes += size;
    return memory;
}

void tfp__system_release(void *memory, size_t size) {
    tfp__allow(memory, size, false);
    if (custom_hook.release) {
        custom_hook.release(custom_hook.context, memory, size);
    } else {
        /* malloc would keep the pages of anything that it did not map by itself. */
        tfp__pages_discard(memory, size);
        free(memory);
        frees_since_tidying++;
    }
    system_bytes -= size;
}

/* Each free leaves malloc a partial page at either end. Trimming gets those back, but walks the
 * whole process's heap, so it waits until they can add up to megabytes. */
void tfp__system_tidy(void) {
    if (frees_since_tidying < 512)
        return;
    frees_since_tidying = 0;
    tfp__malloc_trim();
}

size_t tfp__system_bytes(void) {
    return system_bytes;
}

static unsigned span_step_shift(size_t size) {
    return 63 - (unsigned)__builtin_clzll(size) - SPAN_STEP_BITS;
}

static tfp__link *span_bin(size_t rounded_size) {
    unsigned shift = span_step_shift(rounded_size);
    return &spans_by_size[(shift << SPAN_STEP_BITS) + (rounded_size >> shift)];
}

static void span_uncache(span_header *span) {
    tfp__list_remove(&span->by_size);
    tfp__list_remove(&span->by_age);
    TFP__SET(cached_bytes, TFP__GET(cached_bytes) - span->size);
}

static span_header *span_oldest(void) {
    return tfp__list_empty(&spans_by_age)
               ? NULL
               : TFP__CONTAINER(spans_by_age.previous, span_header, by_age);
}

static span_header *span_from_cache(size_t rounded_size) {
    tfp__link *bin = span_bin(rounded_size);
    span_header *span = NULL;
    tfp__lock(&tfp__spans_mutex);
    if (!tfp__list_empty(bin)) {
        span = TFP__CONTAINER(bin->next, span_header, by_size);
        span_uncache(span);
    }
    tfp__unlock(&tfp__spans_mutex);
    return span;
}

void *tfp__span_take(size_t size, bool zeroed) {
    tfp__start();
    size_t rounded = size < TFP__MAX_CELL + SPAN_SLACK ? TFP__MAX_CELL : size - SPAN_SLACK;
    rounded = tfp__round_up(rounded, (size_t)1 << span_step_shift(rounded));
    span_header *span = span_from_cache(rounded);
    if (!span) {
        char *memory = tfp__system_allocate(rounded + SPAN_OVERHEAD, zeroed);
        if (!memory && tfp__spans_trim())
            memory = tfp__system_allocate(rounded + SPAN_OVERHEAD, zeroed);
        if (!memory)
            return NULL;
        if (rounded >= SPAN_HUGE && !custom_hook.allocate)
            tfp__pages_want_huge(memory, size);
        /* Its release will need the thread, and starting one takes longer than the hand-over. */
        if (rounded >= SPAN_HUGE && rounded > TFP__GET(cache_limit))
            tfp__worker_watch_cache();
        span = (span_header *)tfp__round_up((uintptr_t)memory + sizeof *span, 64) - 1;
        *span = (span_header){.memory = memory, .size = rounded};
    } else if (zeroed) {
        tfp__allow(span + 1, size, false);
        memset(span + 1, 0, size);
    }
    tfp__forbid(span + 1, rounded + SPAN_SLACK);
    return span + 1;
}

static void span_release(tfp__job *job) {
    span_header *span = TFP__CONTAINER(job, span_header, job);
    tfp__system_release(span->memory, span->size + SPAN_OVERHEAD);
}

static void span_dispose(span_header *span, bool may_defer) {
    span->job = (tfp__job){.run = span_release, .bytes = span->size};
    if (!may_defer || span->size < SPAN_WORTH_A_THREAD || !tfp__worker_submit(&span->job))
        span_release(&span->job);
}

/* Evicts the oldest spans, one at a time so that none is released under the lock, until only
 * `bytes` are left or the rest were cached after `cutoff`. */
static bool spans_evict(size_t bytes, int64_t cutoff, bool may_defer) {
    bool evicted = false;
    while (cached_bytes > bytes) {
        tfp__lock(&tfp__spans_mutex);
        span_header *oldest = span_oldest();
        bool goes = TFP__GET(cached_bytes) > bytes && oldest->cached_at <= cutoff;
        if (goes)
            span_uncache(oldest);
        tfp__unlock(&tfp__spans_mutex);
        if (!goes)
            break;
        span_dispose(oldest, may_defer);
        evicted = true;
    }
    return evicted;
}

void tfp__span_give(void *bytes) {
    span_header *span = (span_header *)bytes - 1;
    tfp__forbid(bytes, span->size + SPAN_SLACK);
    if (span->size > TFP__GET(cache_limit)) {
        span_dispose(span, true);
        return;
    }
    tfp__lock(&tfp__spans_mutex);
    span->cached_at = last_cached_at = tfp__now();
    tfp__list_push(span_bin(span->size), &span->by_size);
    tfp__list_push(&spans_by_age, &span->by_age);
    size_t cached = TFP__GET(cached_bytes) + span->size;
    cached_bytes = cached;
    tfp__unlock(&tfp__spans_mutex);
    spans_evict(cache_limit, TFP__FOREVER, true);
    if (cached >= SPAN_WORTH_A_THREAD)
        tfp__worker_watch_cache();
}

bool tfp__spans_trim(void) {
    return spans_evict(0, tfp__now(), false);
}

int64_t tfp__spans_expire(void) {
    int64_t cutoff = tfp__now() - SPAN_LIFE;
    spans_evict(0, cutoff, false);
    tfp__lock(&tfp__spans_mutex);
    /* A cache that is empty because its spans are in use still gets its sweep. Otherwise each
     * return of a span would have to wake the worker. */
    span_header *oldest = span_oldest();
    int64_t since = oldest ? oldest->cached_at : last_cached_at;
    tfp__unlock(&tfp__spans_mutex);
    int64_t to_gather_more = SPAN_LIFE / 16;
    return oldest || since > cutoff ? since + SPAN_LIFE + to_gather_more : TFP__FOREVER;
}

size_t tfp__spans_cached(void) {
    return cached_bytes;
}

void tfp_set_cache_bytes(size_t bytes) {
    cache_limit = bytes;
    spans_evict(bytes, TFP__FOREVER, false);
}

size_t tfp_cache_bytes(void) {
    return cache_limit;
}
