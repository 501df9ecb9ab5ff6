/* The deallocator thread. */
#include "internal.h"

enum { BACKLOG_JOBS = 1024, BACKLOG_BYTES = 256 << 20, CACHE_IDLE_SECONDS = 2 };

typedef enum { WORKER_ABSENT, WORKER_RUNNING, WORKER_STOPPING } worker_phase;

tfp__mutex tfp__worker_mutex = TFP__MUTEX_INIT;
static struct {
    tfp__condition has_work, made_progress;
    tfp__os_thread thread;
    worker_phase phase;
    unsigned pauses;
    bool disabled;
    tfp__job *first, *last;
    int64_t pending_bytes, pending_count; /* queued or in progress, on any thread */
    int64_t jobs_submitted, jobs_taken;
    int64_t job_in_progress; /* the number of the worker's own job, or 0 */
    atomic_bool watches_cache;
} worker = {.has_work = TFP__CONDITION_INIT, .made_progress = TFP__CONDITION_INIT};

static _Thread_local bool is_worker_thread;

/* Needs the lock, and drops it while the job runs. */
static bool worker_run_one(void) {
    tfp__job *job = worker.first;
    if (!job)
        return false;
    worker.first = job->next;
    worker.jobs_taken++;
    int64_t bytes = (int64_t)job->bytes;
    tfp__unlock(&tfp__worker_mutex);
    job->run(job);
    tfp__lock(&tfp__worker_mutex);
    worker.pending_bytes -= bytes;
    worker.pending_count--;
    tfp__wake_all(&worker.made_progress);
    return true;
}

/* Sleeps until there is work, emptying the cache if nobody uses it meanwhile. Needs the lock. */
static void worker_idle(void) {
    /* Cleared before the cache is read: a span cached from now on is either seen, or wakes us. */
    worker.watches_cache = false;
    if (!tfp__spans_cached()) {
        tfp__wait(&worker.has_work, &tfp__worker_mutex, TFP__FOREVER);
        return;
    }
    worker.watches_cache = true;
    uint64_t activity = tfp__spans_activity();
    int64_t deadline = tfp__now() + CACHE_IDLE_SECONDS * TFP__SECOND;
    if (tfp__wait(&worker.has_work, &tfp__worker_mutex, deadline) ||
        activity != tfp__spans_activity())
        return;
    tfp__unlock(&tfp__worker_mutex);
    tfp__cells_trim();
    tfp__spans_trim();
    tfp__lock(&tfp__worker_mutex);
}

static void worker_main(void) {
    is_worker_thread = true;
    tfp__lock(&tfp__worker_mutex);
    while (worker.first || worker.phase == WORKER_RUNNING) {
        if (!worker.first) {
            worker_idle();
            continue;
        }
        worker.job_in_progress = worker.jobs_taken + 1;
        worker_run_one();
        worker.job_in_progress = 0;
    }
    worker.watches_cache = false;
    tfp__unlock(&tfp__worker_mutex);
}

/* Needs the lock. */
static bool worker_available(void) {
    if (worker.disabled || worker.pauses)
        return false;
    if (worker.phase == WORKER_ABSENT && tfp__os_thread_start(&worker.thread, worker_main))
        worker.phase = WORKER_RUNNING;
    return worker.phase == WORKER_RUNNING;
}

static bool backlog_has_room(void) {
    return worker.pending_count < BACKLOG_JOBS && worker.pending_bytes < BACKLOG_BYTES;
}

bool tfp__worker_has_room(void) {
    tfp__lock(&tfp__worker_mutex);
    bool has_room = !worker.disabled && backlog_has_room();
    tfp__unlock(&tfp__worker_mutex);
    return has_room;
}

bool tfp__worker_submit(tfp__job *job) {
    tfp__lock(&tfp__worker_mutex);
    bool accepted = backlog_has_room() && worker_available();
    if (accepted) {
        job->next = NULL;
        *(worker.first ? &worker.last->next : &worker.first) = job;
        worker.last = job;
        worker.pending_bytes += (int64_t)job->bytes;
        worker.pending_count++;
        worker.jobs_submitted++;
        tfp__wake_one(&worker.has_work);
    }
    tfp__unlock(&tfp__worker_mutex);
    return accepted;
}

void tfp__worker_watch_cache(void) {
    if (worker.watches_cache)
        return;
    tfp__lock(&tfp__worker_mutex);
    if (worker_available()) {
        worker.watches_cache = true;
        tfp__wake_one(&worker.has_work);
    }
    tfp__unlock(&tfp__worker_mutex);
}

void tfp__worker_help(void) {
    tfp__start();
    tfp__lock(&tfp__worker_mutex);
    while (worker_run_one()) {
    }
    tfp__unlock(&tfp__worker_mutex);
}

void tfp_drain(void) {
    if (is_worker_thread) {
        tfp__worker_help();
        return;
    }
    tfp__start();
    tfp__lock(&tfp__worker_mutex);
    /* The second round is for what the first round's deallocators released. */
    for (int round = 0; round < 2; round++) {
        int64_t awaited = worker.jobs_submitted;
        while (worker.jobs_taken < awaited ||
               (worker.job_in_progress && worker.job_in_progress <= awaited))
            tfp__wait(&worker.made_progress, &tfp__worker_mutex, TFP__FOREVER);
    }
    tfp__unlock(&tfp__worker_mutex);
}

void tfp__worker_pause(void) {
    tfp__lock(&tfp__worker_mutex);
    worker.pauses++;
    if (!is_worker_thread && worker.phase == WORKER_RUNNING) {
        worker.phase = WORKER_STOPPING;
        tfp__wake_one(&worker.has_work);
        tfp__unlock(&tfp__worker_mutex);
        tfp__os_thread_join(&worker.thread);
        tfp__lock(&tfp__worker_mutex);
        worker.phase = WORKER_ABSENT;
        tfp__wake_all(&worker.made_progress);
    }
    while (!is_worker_thread && worker.phase == WORKER_STOPPING)
        tfp__wait(&worker.made_progress, &tfp__worker_mutex, TFP__FOREVER);
    tfp__unlock(&tfp__worker_mutex);
}

void tfp__worker_resume(void) {
    tfp__lock(&tfp__worker_mutex);
    worker.pauses--;
    tfp__unlock(&tfp__worker_mutex);
}

void tfp__worker_in_child(void) {
    worker.has_work = worker.made_progress = (tfp__condition)TFP__CONDITION_INIT;
    worker.pauses = 0;
    if (!is_worker_thread) /* jobs that other threads were running will never finish here */
        worker.pending_bytes = worker.pending_count = 0;
}

void tfp__worker_pending(int64_t *bytes, int64_t *count) {
    tfp__lock(&tfp__worker_mutex);
    *bytes = worker.pending_bytes;
    *count = worker.pending_count;
    tfp__unlock(&tfp__worker_mutex);
}

void tfp_set_background(bool enabled) {
    tfp__start();
    tfp__lock(&tfp__worker_mutex);
    worker.disabled = !enabled;
    tfp__unlock(&tfp__worker_mutex);
    if (!enabled) {
        tfp__worker_pause();
        tfp__worker_resume();
    }
}

bool tfp_background(void) {
    tfp__start();
    tfp__lock(&tfp__worker_mutex);
    bool enabled = !worker.disabled;
    tfp__unlock(&tfp__worker_mutex);
    return enabled;
}

bool tfp_background_running(void) {
    tfp__start();
    tfp__lock(&tfp__worker_mutex);
    bool running = worker.phase != WORKER_ABSENT;
    tfp__unlock(&tfp__worker_mutex);
    return running;
}
