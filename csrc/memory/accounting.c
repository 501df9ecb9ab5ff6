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

/* The functions from here to tfp__charge need the registry's lock. */

static held_figures held_now(void) {
    held_figures total = reported;
    TFP__EACH(link, &registered_threads) {
        tfp__thread *thread = TFP__CONTAINER(link, tfp__thread, link);
        total.bytes += atomic_load(&thread->bytes);
        total.count += TFP__GET(thread->count);
        total.pinned_bytes += TFP__GET(thread->pinned_bytes);
        total.pinned_count += TFP__GET(thread->pinned_count);
    }
    return total;
}

/* A thread's high point may date from when others held less, but never from beyond the limit. */
static void raise_peak(int64_t held, const tfp__thread *thread) {
    int64_t highest = held, limit = (int64_t)TFP__GET(max_bytes);
    if (thread)
        highest += TFP__GET(thread->highest_bytes) - TFP__GET(thread->bytes);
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
    reported.bytes += TFP__GET(thread->bytes);
    TFP__SET(thread->bytes, 0);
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
        physical_sample.resident + (growth > 0 ? growth : 0) + request <= limit)
        return true;
    int64_t leaving, jobs;
    tfp__unlock(&tfp__registry_mutex);
    tfp__worker_pending(&leaving, &jobs);
    int64_t resident = (int64_t)tfp_physical_bytes();
    resident -= leaving < resident ? leaving : resident;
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
    int64_t before = TFP__GET(thread->bytes), after = before + bytes;
    if (bytes > TFP__REPORT_BYTES || after > TFP__REPORT_BYTES)
        return false;
    if (!TFP__GET(tfp__limited)) {
        TFP__SET(thread->bytes, after);
    } else {
        if (near_limit)
            return false;
        atomic_store(&thread->bytes, after);
        if (near_limit) {
            TFP__SET(thread->bytes, before);
            return false;
        }
    }
    if (after > TFP__GET(thread->highest_bytes))
        TFP__SET(thread->highest_bytes, after);
    TFP__SET(thread->count, TFP__GET(thread->count) + count);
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
        if (status != TFP_PHYSICAL_LIMIT || trimmed || !tfp__spans_trim())
            return status;
    }
}

void tfp__account(int64_t bytes, int count, int64_t pinned_bytes, int pinned_count) {
    tfp__thread *thread = tfp__thread_get();
    if (thread && TFP__GET(thread->bytes) + bytes >= -TFP__REPORT_BYTES) {
        TFP__SET(thread->bytes, TFP__GET(thread->bytes) + bytes);
        TFP__SET(thread->count, TFP__GET(thread->count) + count);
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

void tfp__registry_add(tfp__thread *thread) {
    tfp__lock(&tfp__registry_mutex);
    tfp__list_push(&registered_threads, &thread->link);
    registered_count++;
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

tfp__thread *tfp__registry_any(const tfp__thread *except) {
    tfp__thread *found = NULL;
    tfp__lock(&tfp__registry_mutex);
    TFP__EACH(link, &registered_threads) {
        if (!except || link != &except->link) {
            found = TFP__CONTAINER(link, tfp__thread, link);
            break;
        }
    }
    tfp__unlock(&tfp__registry_mutex);
    return found;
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
                       .cached_bytes = (int64_t)tfp__spans_cached(),
                       .system_bytes = (int64_t)tfp__system_bytes(),
                       .physical_samples = physical_samples};
    tfp__unlock(&tfp__registry_mutex);
    tfp__worker_pending(&out->pending_bytes, &out->pending_count);
}

void tfp_stats_reset_peak(void) {
    tfp__start();
    tfp__lock(&tfp__registry_mutex);
    TFP__EACH(link, &registered_threads) {
        tfp__thread *thread = TFP__CONTAINER(link, tfp__thread, link);
        TFP__SET(thread->highest_bytes, TFP__GET(thread->bytes));
    }
    peak_bytes = held_now().bytes;
    tfp__unlock(&tfp__registry_mutex);
}

static void set_limit(atomic_size_t *limit, size_t bytes) {
    tfp__start();
    tfp__lock(&tfp__registry_mutex);
    raise_peak_of_all(held_now().bytes);
    *limit = bytes < INT64_MAX ? bytes : INT64_MAX;
    physical_sample.passed = false;
    update_near_limit(0);
    tfp__limited = max_bytes || max_physical_bytes;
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
