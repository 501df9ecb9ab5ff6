/* The deallocator thread. */
#include "check.h"

#include <signal.h>

/* A job that keeps its thread until it is opened. */
typedef struct {
    atomic_bool entered, open, left;
} latch;

static void wait_for_latch(void *data, size_t size, void *context) {
    (void)data, (void)size;
    latch *self = context;
    self->entered = true;
    CHECK_SOON(self->open);
    self->left = true;
}

static void release_in_background(size_t size, tfp_deallocator deallocator, void *context) {
    tfp_block_release(block_adopted(size, TFP_BACKGROUND, deallocator, context));
}

static void occupy_worker(latch *self) {
    release_in_background(0, wait_for_latch, self);
    CHECK_SOON(self->entered);
}

static void free_worker(latch *self) {
    self->open = true;
    tfp_drain();
    CHECK(self->left);
}

static void note_thread(void *data, size_t size, void *thread) {
    (void)data, (void)size;
    *(pthread_t *)thread = pthread_self();
}

static bool runs_here(void) {
    pthread_t thread;
    release_in_background(1, note_thread, &thread);
    tfp_drain();
    return pthread_equal(thread, pthread_self());
}

TEST(it_starts_on_need_stops_and_restarts) {
    tfp_block_release(block_made(100, 0));
    tfp_drain();
    CHECK(tfp_background() && !tfp_background_running());
    CHECK(!runs_here() && tfp_background_running());
    int threads = process_threads();
    tfp_set_background(false);
    CHECK(!tfp_background() && !tfp_background_running());
    CHECK_EQ(process_threads(), threads - 1);
    CHECK(runs_here());
    tfp_set_background(true);
    CHECK(!runs_here());
}

TEST(it_is_ready_for_a_block_that_the_cache_cannot_take) {
    tfp_set_cache_bytes(8 * MIB);
    tfp_block *fits = block_made(8 * MIB, 0);
    CHECK(!tfp_background_running());
    tfp_block *too_large = block_made(9 * MIB, 0);
    CHECK(tfp_background_running());
    tfp_block_release(fits);
    tfp_block_release(too_large);
}

TEST(the_caller_does_the_work_when_no_thread_can_start) {
    threads_refused = true;
    CHECK(runs_here() && !tfp_background_running());
    tfp_block_release(block_made(MIB, 0));
    tfp_set_cache_bytes(0);
    tfp_block_release(block_made(MIB, 0));
    CHECK(!stats_now().pending_count && hook_bytes < (long)MIB);
    threads_refused = false;
    CHECK(!runs_here());
}

#ifndef _WIN32
static void check_signals_blocked(void *data, size_t size, void *calls) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    CHECK(sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGTERM));
    count_call(data, size, calls);
}

TEST(it_blocks_signals_and_its_starter_does_not) {
    atomic_int calls = 0;
    sigset_t blocked;
    release_in_background(1, check_signals_blocked, &calls);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    tfp_drain();
    CHECK(calls == 1 && !sigismember(&blocked, SIGINT));
}
#endif

TEST(the_backlog_is_bounded_in_jobs) {
    latch busy = {0};
    atomic_int calls = 0;
    occupy_worker(&busy);
    for (int i = 0; i < 1500; i++)
        release_in_background(2, count_call, &calls);
    tfp_stats stats = stats_now();
    CHECK(stats.pending_count == 1024 && stats.pending_bytes == 2 * 1023 && !stats.live_bytes);
    CHECK_EQ(calls, 1500 - 1023);
    free_worker(&busy);
    CHECK_EQ(calls, 1500);
}

TEST(the_backlog_is_bounded_in_bytes) {
    latch busy = {0};
    atomic_int calls = 0;
    occupy_worker(&busy);
    tfp_set_cache_bytes(0);
    tfp_block_release(block_made(MIB, 0));
    CHECK(stats_now().pending_bytes >= (int64_t)MIB && hook_bytes > (long)MIB);
    for (int i = 0; i < 5; i++)
        release_in_background(100 * MIB, count_call, &calls);
    CHECK_EQ(calls, 2);
    free_worker(&busy);
}

static void release_context(void *data, size_t size, void *block) {
    (void)data, (void)size;
    tfp_block_release(block);
}

TEST(a_refusal_runs_the_backlog_and_waits_for_no_deallocator) {
    latch busy = {0};
    tfp_block *block;
    occupy_worker(&busy);
    tfp_set_max_bytes(1000);
    release_in_background(0, release_context, block_made(1000, 0));
    CHECK_EQ(tfp_block_new(1000, TFP_NO_RECLAIM, &block), TFP_LIMIT);
    tfp_block_release(block_made(1000, 0));
    free_worker(&busy);
}

static void *help_the_worker(void *unused) {
    tfp_block *block;
    CHECK_EQ(tfp_block_new(SIZE_MAX >> 9, 0, &block), TFP_NO_MEMORY);
    return unused;
}

static void *open_later(void *self) {
    sleep_ms(50);
    ((latch *)self)->open = true;
    return NULL;
}

TEST(draining_waits_for_a_job_that_another_thread_took_over) {
    latch busy = {0}, taken_over = {0};
    occupy_worker(&busy);
    release_in_background(0, wait_for_latch, &taken_over);
    pthread_t helper = thread_start(help_the_worker, NULL);
    CHECK_SOON(taken_over.entered);
    pthread_t opener = thread_start(open_later, &taken_over);
    free_worker(&busy);
    CHECK(taken_over.left);
    thread_join(helper);
    thread_join(opener);
}

/* A system with room for one large block, which takes its time to come back. */
static atomic_bool large_is_out;
static latch returning;

static void *allocate_one_large(void *context, size_t size, bool zeroed) {
    (void)context, (void)zeroed;
    return size > MIB && atomic_exchange(&large_is_out, true) ? NULL : calloc(1, size);
}

static void release_slowly(void *context, void *memory, size_t size) {
    if (size > MIB) {
        wait_for_latch(context, size, &returning);
        large_is_out = false;
    }
    free(memory);
}

TEST(a_refusal_waits_for_memory_that_is_on_its_way_to_the_system) {
    CHECK_OK(tfp_set_memory_hook(&(tfp_memory_hook){allocate_one_large, release_slowly, NULL}));
    tfp_set_cache_bytes(0);
    tfp_block_release(block_made(2 * MIB, 0));
    CHECK_SOON(returning.entered);
    pthread_t opener = thread_start(open_later, &returning);
    tfp_block_release(block_made(2 * MIB, 0));
    thread_join(opener);
}

static void call_everything(void *data, size_t size, void *calls) {
    release_in_background(1, count_call, calls);
    tfp_drain();
    tfp_trim();
    tfp_set_background(false);
    tfp_set_background(true);
    CHECK_EQ(tfp_shutdown(), TFP_BUSY);
    count_call(data, size, calls);
}

TEST(a_job_may_call_anything) {
    static atomic_int calls;
    latch busy = {0};
    occupy_worker(&busy);
    release_in_background(1, call_everything, &calls);
    release_in_background(1, call_everything, &calls);
    free_worker(&busy);
    CHECK_EQ(calls, 4);
}

static void *drain_though_cancelled(void *drained) {
    pthread_cancel(pthread_self());
    tfp_drain();
    CHECK(tfp_physical_bytes() > 0);
    tfp_set_background(false);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &(int){0});
    *(bool *)drained = true;
    return NULL;
}

TEST(no_call_is_a_cancellation_point) {
    if (under_tsan)
        return; /* its own wrappers are */
    latch busy = {0};
    bool drained = false;
    occupy_worker(&busy);
    pthread_t opener = thread_start(open_later, &busy);
    thread_join(thread_start(drain_though_cancelled, &drained));
    thread_join(opener);
    CHECK(drained);
}
