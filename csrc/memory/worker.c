/* The deallocator thread. */
#include "internal.h"

enum { BACKLOG_JOBS = 1024, BACKLOG_BYTES = 256 << 20 };
#define SWEEP_INTERVAL (TFP__SECOND / 2)

typedef enum { WORKER_ABSENT, WORKER_RUNNING, WORKER_STOPPING } worker_phase;

/* A job in progress, on the worker or on a thread that helps it. The job frees itself, so this
 * lives on that thread's stack. */
typedef struct running_job {
    tfp__link link;
    struct running_job *outer;
    int64_t number, bytes;
    bool calls_back;
} running_job;

tfp__mutex tfp__worker_mutex = TFP__MUTEX_INIT;
static struct {
    tfp__condition has_work, made_progress;
    tfp__os_thread thread;
    worker_phase phase;
    unsigned pauses;
    bool disabled;
    tfp__job *first, *last;
    tfp__link running;
    int64_t pending_bytes, pending_count; /* queued or running */
    int64_t jobs_submitted, jobs_taken;
    atomic_bool watches_cache;
} worker = {.has_work = TFP__CONDITION_INIT, .made_progress = TFP__CONDITION_INIT};

static TFP__THREAD_LOCAL bool is_worker_thread;
static TFP__THREAD_LOCAL running_job *job_on_this_thread;

static void pending_add(int64_t bytes, int count) {
    worker.pending_bytes += bytes;
    worker.pending_count += count;
}

/* Needs the lock, and drops it while the job runs. */
static void worker_run_first(void) {
    tfp__job *job = worker.first;
    worker.first = job->next;
    running_job running = {.outer = job_on_this_thread,
                           .number = ++worker.jobs_taken,
                           .bytes = (int64_t)job->bytes,
                           .calls_back = job->calls_back};
    tfp__list_push(&worker.running, &running.link);
    job_on_this_thread = &running;
    tfp__unlock(&tfp__worker_mutex);
    job->run(job);
    tfp__lock(&tfp__worker_mutex);
    job_on_this_thread = running.outer;
    tfp__list_remove(&running.link);
    pending_add(-running.bytes, -1);
    tfp__wake_all(&worker.made_progress);
}

/* Sweeps the caches if that is due. Returns when to call again: TFP__FOREVER if they are empty. */
static int64_t worker_sweep(void) {
    static int64_t due;
    if (tfp__now() < due)
        return due;
    bool any_left = tfp__cells_reclaim(true);
    any_left |= tfp__heaps_sweep();
    due = tfp__now() + SWEEP_INTERVAL;
    return any_left ? due : TFP__FOREVER;
}

/* Sweeps, then sleeps until there is work or another sweep is due. Needs the lock. */
static void worker_idle(void) {
    /* Cleared before the caches are read: what is cached from now on is either seen, or sets it. */
    worker.watches_cache = false;
    tfp__unlock(&tfp__worker_mutex);
    int64_t next_sweep = worker_sweep();
    tfp__lock(&tfp__worker_mutex);
    if (next_sweep != TFP__FOREVER)
        worker.watches_cache = true;
    else if (worker.watches_cache)
        return;
    if (!worker.first && worker.phase == WORKER_RUNNING)
        tfp__wait(&worker.has_work, &tfp__worker_mutex, next_sweep);
}

static void worker_main(void) {
    is_worker_thread = true;
    tfp__lock(&tfp__worker_mutex);
    while (worker.first || worker.phase == WORKER_RUNNING) {
        if (worker.first)
            worker_run_first();
        else
            worker_idle();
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

/* What a job releases is done as part of that job, so that waiting for the job waits for it all. */
static bool backlog_has_room(void) {
    return !job_on_this_thread && !worker.disabled && !worker.pauses &&
           worker.pending_count < BACKLOG_JOBS && worker.pending_bytes < BACKLOG_BYTES;
}

bool tfp__worker_has_room(void) {
    tfp__lock(&tfp__worker_mutex);
    bool has_room = backlog_has_room();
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
        pending_add((int64_t)job->bytes, 1);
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

static bool any_job_running(int64_t last_number, bool callbacks_too) {
    TFP__EACH(link, &worker.running) {
        running_job *job = TFP__CONTAINER(link, running_job, link);
        if (job->number <= last_number && (callbacks_too || !job->calls_back))
            return true;
    }
    return false;
}

void tfp__worker_help(void) {
    tfp__start();
    tfp__lock(&tfp__worker_mutex);
    int64_t last_number = worker.jobs_submitted;
    while (worker.jobs_taken < last_number)
        worker_run_first();
    while (any_job_running(last_number, false))
        tfp__wait(&worker.made_progress, &tfp__worker_mutex, TFP__FOREVER);
    tfp__unlock(&tfp__worker_mutex);
}

void tfp_drain(void) {
    if (job_on_this_thread) { /* it would wait for itself, or for a job that waits for it */
        tfp__worker_help();
        return;
    }
    tfp__start();
    tfp__lock(&tfp__worker_mutex);
    int64_t last_number = worker.jobs_submitted;
    while (worker.jobs_taken < last_number || any_job_running(last_number, true))
        tfp__wait(&worker.made_progress, &tfp__worker_mutex, TFP__FOREVER);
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
    /* The jobs that other threads were running will never finish here. */
    worker.running = (tfp__link){0};
    worker.pending_bytes = worker.pending_count = 0;
    for (running_job *job = job_on_this_thread; job; job = job->outer) {
        tfp__list_push(&worker.running, &job->link);
        pending_add(job->bytes, 1);
    }
    for (tfp__job *job = worker.first; job; job = job->next)
        pending_add((int64_t)job->bytes, 1);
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
