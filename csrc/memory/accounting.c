/* Figures and limits. Each thread counts for itself and reports to the shared total every
 * TFP__REPORT_BYTES. Only close to a limit does every allocation take the lock and add them up. */
#include "internal.h"

enum { PHYSICAL_SAMPLE_LIFE_MS = 100 };

tfp__mutex tfp__registry_mutex = TFP__MUTEX_INIT;
static tfp__link registered_threads;
static int64_t registered_count;

typedef struct {
    int64_t bytes, count, pinned_bytes, pinned_count;
} held_figures;

static held_figures reported;
static int64_t peak_bytes;

atomic_bool tfp__limited;
static atomic_size_t max_bytes, max_physical_bytes;
static atomic_bool near_limit;

static struct {
    int64_t resident, held, taken_at;
    bool passed; /* the last check succeeded, so the next can wait until a thread reports */
} physical_sample;
static _Atomic int64_t physical_samples;

static int64_t thread_bytes(const tfp__thread *thread) {
    return (int32_t)atomic_load(&thread->tally);
}

static int64_t thread_count(const tfp__thread *thread) {
    int64_t tally = TFP__GET(thread->tally);
    return TFP__GET(thread->count) + (tally - (int32_t)tally) / TFP__TALLY_BLOCK;
}

/* This also moves the count out of the tally. A bin is small, so the fast path never goes far
 * without coming here, and the tally cannot overflow. */
static void thread_update(tfp__thread *thread, int64_t bytes, int added_count) {
    TFP__SET(thread->count, thread_count(thread) + added_count);
    TFP__SET(thread->tally, bytes);
}

/* The functions from here to tfp__charge need the registry's lock. */

static held_figures held_now(void) {
    held_figures total = reported;
    TFP__EACH(link, &registered_threads) {
        tfp__thread *thread = TFP__CONTAINER(link, tfp__thread, link);
        total.bytes += thread_bytes(thread);
        total.count += thread_count(thread);
        total.pinned_bytes += TFP__GET(thread->pinned_bytes);
        total.pinned_count += TFP__GET(thread->pinned_count);
    }
    return total;
}

/* A thread's high point may date from when others held less, but never from beyond the limit. */
static void raise_peak(int64_t held, const tfp__thread *thread) {
    int64_t highest = held, limit = (int64_t)TFP__GET(max_bytes);
    if (thread)
        highest += TFP__GET(thread->highest_bytes) - thread_bytes(thread);
    if (limit && highest > limit)
        highest = limit;
    if (highest > peak_bytes)
        peak_bytes = highest;
}

static void raise_peak_of_all(int64_t held) {
    raise_peak(held, NULL);
    TFP__EACH(link, &registered_threads) {
        raise_peak(held, TFP__CONTAINER(link, tfp__thread, link));
    }
}

static void thread_report(tfp__thread *thread) {
    if (!thread)
        return;
    raise_peak(held_now().bytes, thread);
    reported.bytes += thread_bytes(thread);
    thread_update(thread, 0, 0);
    TFP__SET(thread->highest_bytes, 0);
}

static void update_near_limit(int64_t request) {
    int64_t limit = (int64_t)TFP__GET(max_bytes);
    int64_t unreported = registered_count * TFP__REPORT_BYTES;
    bool near = (limit && reported.bytes + request + unreported > limit) ||
                (TFP__GET(max_physical_bytes) && !physical_sample.passed);
    if (near != TFP__GET(near_limit))
        near_limit = near;
}

/* Drops the lock while it reads the system's figure. */
static bool fits_physical_limit(int64_t request) {
    int64_t limit = (int64_t)TFP__GET(max_physical_bytes);
    if (!limit)
        return true;
    int64_t now = tfp__now(), growth = held_now().bytes - physical_sample.held;
    if (physical_sample.passed &&
        now - physical_sample.taken_at < PHYSICAL_SAMPLE_LIFE_MS * (TFP__SECOND / 1000) &&
        physical_sample.resident + TFP__MAX(growth, 0) + request <= limit)
        return true;
    int64_t leaving, jobs;
    tfp__unlock(&tfp__registry_mutex);
    tfp__worker_pending(&leaving, &jobs);
    int64_t resident = (int64_t)tfp_physical_bytes();
    resident -= TFP__MIN(leaving, resident);
    tfp__lock(&tfp__registry_mutex);
    physical_sample.resident = resident;
    physical_sample.held = held_now().bytes;
    physical_sample.taken_at = now;
    physical_sample.passed = resident <= limit;
    return resident + request <= limit;
}

static tfp_status charge_shared(tfp__thread *thread, int64_t bytes, int count) {
    thread_report(thread);
    bool fits_physically = fits_physical_limit(bytes);
    /* Set before the sum: a thread either sees the flag, or has its bytes seen here. */
    update_near_limit(bytes);
    int64_t held = held_now().bytes + bytes, limit = (int64_t)TFP__GET(max_bytes);
    if (limit && held > limit)
        return TFP_LIMIT;
    if (!fits_physically)
        return TFP_PHYSICAL_LIMIT;
    if (held > INT64_MAX / 2) /* only adopted sizes can add up to this */
        return TFP_NO_MEMORY;
    reported.bytes += bytes;
    reported.count += count;
    raise_peak(held, NULL);
    return TFP_OK;
}

static bool charge_thread(tfp__thread *thread, int64_t bytes, int count) {
    int64_t before = thread_bytes(thread), after = before + bytes;
    if (bytes > TFP__REPORT_BYTES || after > TFP__REPORT_BYTES)
        return false;
    if (TFP__GET(tfp__limited)) {
        if (near_limit)
            return false;
        int64_t tally = TFP__GET(thread->tally);
        atomic_store(&thread->tally, tally + bytes);
        if (near_limit) {
            TFP__SET(thread->tally, tally);
            return false;
        }
    }
    thread_update(thread, after, count);
    if (after > TFP__GET(thread->highest_bytes))
        TFP__SET(thread->highest_bytes, (int32_t)after);
    return true;
}

tfp_status tfp__charge(size_t bytes, int count) {
    tfp__thread *thread = tfp__thread_get();
    if (thread && charge_thread(thread, (int64_t)bytes, count))
        return TFP_OK;
    for (bool trimmed = false;; trimmed = true) {
        tfp__lock(&tfp__registry_mutex);
        tfp_status status = charge_shared(thread, (int64_t)bytes, count);
        tfp__unlock(&tfp__registry_mutex);
        /* The cache is never the reason for a refusal, even where nothing else may be reclaimed. */
        if (status != TFP_PHYSICAL_LIMIT || trimmed || !tfp__heaps_trim())
            return status;
    }
}

void tfp__account(int64_t bytes, int count, int64_t pinned_bytes, int pinned_count) {
    tfp__thread *thread = tfp__thread_get();
    if (thread && bytes <= 0 && thread_bytes(thread) + bytes >= -TFP__REPORT_BYTES) {
        thread_update(thread, thread_bytes(thread) + bytes, count);
        TFP__SET(thread->pinned_bytes, TFP__GET(thread->pinned_bytes) + pinned_bytes);
        TFP__SET(thread->pinned_count, TFP__GET(thread->pinned_count) + pinned_count);
        return;
    }
    tfp__lock(&tfp__registry_mutex);
    thread_report(thread);
    reported.bytes += bytes;
    reported.count += count;
    reported.pinned_bytes += pinned_bytes;
    reported.pinned_count += pinned_count;
    update_near_limit(0);
    tfp__unlock(&tfp__registry_mutex);
}

static void thread_heed_limits(tfp__thread *thread) {
    if (tfp__limited)
        thread->detours |= TFP__LIMITED;
    else
        thread->detours &= (uint8_t)~TFP__LIMITED;
}

static uint8_t heap_with_fewest_threads(void) {
    size_t threads[TFP__CELL_HEAPS] = {0};
    TFP__EACH(link, &registered_threads) {
        threads[TFP__GET(TFP__CONTAINER(link, tfp__thread, link)->home_heap)]++;
    }
    uint8_t best = 0;
    for (uint8_t heap = 1; heap < TFP__CELL_HEAPS; heap++)
        best = threads[heap] < threads[best] ? heap : best;
    return best;
}

void tfp__registry_add(tfp__thread *thread) {
    tfp__lock(&tfp__registry_mutex);
    TFP__SET(thread->home_heap, heap_with_fewest_threads());
    tfp__list_push(&registered_threads, &thread->link);
    registered_count++;
    thread_heed_limits(thread);
    update_near_limit(0);
    tfp__unlock(&tfp__registry_mutex);
}

void tfp__registry_remove(tfp__thread *thread) {
    tfp__lock(&tfp__registry_mutex);
    thread_report(thread);
    reported.count += TFP__GET(thread->count);
    reported.pinned_bytes += TFP__GET(thread->pinned_bytes);
    reported.pinned_count += TFP__GET(thread->pinned_count);
    tfp__list_remove(&thread->link);
    registered_count--;
    tfp__unlock(&tfp__registry_mutex);
}

tfp__thread *tfp__registry_next(tfp__thread *thread) {
    tfp__lock(&tfp__registry_mutex);
    tfp__link *link = thread ? thread->link.next : registered_threads.next;
    tfp__unlock(&tfp__registry_mutex);
    return link && link != &registered_threads ? TFP__CONTAINER(link, tfp__thread, link) : NULL;
}

/* A figure read between one thread's addition and another's subtraction can be below zero. */
static int64_t at_least_zero(int64_t figure) {
    return figure > 0 ? figure : 0;
}

void tfp_stats_read(tfp_stats *out) {
    tfp__start();
    tfp__lock(&tfp__registry_mutex);
    held_figures held = held_now();
    raise_peak_of_all(held.bytes);
    *out = (tfp_stats){.live_bytes = at_least_zero(held.bytes - held.pinned_bytes),
                       .live_count = at_least_zero(held.count),
                       .peak_bytes = peak_bytes,
                       .pinned_bytes = at_least_zero(held.pinned_bytes),
                       .pinned_count = at_least_zero(held.pinned_count),
                       .cached_bytes = (int64_t)tfp__heaps_cached(),
                       .system_bytes = (int64_t)tfp__system_bytes(),
                       .physical_samples = physical_samples,
                       .thread_cached_bytes = (int64_t)tfp__shared_batch_bytes()};
    TFP__EACH(link, &registered_threads) {
        tfp__thread *thread = TFP__CONTAINER(link, tfp__thread, link);
        out->thread_cached_bytes += (int64_t)tfp__cache_bytes(thread);
    }
    tfp__unlock(&tfp__registry_mutex);
    tfp__worker_pending(&out->pending_bytes, &out->pending_count);
}

void tfp_stats_reset_peak(void) {
    tfp__start();
    tfp__lock(&tfp__registry_mutex);
    TFP__EACH(link, &registered_threads) {
        tfp__thread *thread = TFP__CONTAINER(link, tfp__thread, link);
        TFP__SET(thread->highest_bytes, (int32_t)thread_bytes(thread));
    }
    peak_bytes = held_now().bytes;
    tfp__unlock(&tfp__registry_mutex);
}

static void set_limit(atomic_size_t *limit, size_t bytes) {
    tfp__start();
    tfp__lock(&tfp__registry_mutex);
    raise_peak_of_all(held_now().bytes);
    *limit = TFP__MIN(bytes, INT64_MAX);
    physical_sample.passed = false;
    update_near_limit(0);
    tfp__limited = max_bytes || max_physical_bytes;
    TFP__EACH(link, &registered_threads) {
        thread_heed_limits(TFP__CONTAINER(link, tfp__thread, link));
    }
    tfp__unlock(&tfp__registry_mutex);
}

void tfp_set_max_bytes(size_t bytes) {
    set_limit(&max_bytes, bytes);
}

size_t tfp_max_bytes(void) {
    return max_bytes;
}

void tfp_set_max_physical_bytes(size_t bytes) {
    set_limit(&max_physical_bytes, bytes);
}

size_t tfp_max_physical_bytes(void) {
    return max_physical_bytes;
}

size_t tfp_physical_bytes(void) {
    physical_samples++;
    return tfp__anonymous_resident_bytes();
}
