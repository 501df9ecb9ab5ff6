/* Threads that come and go, fork, shutdown and exit. */
#include "check.h"

#include "memory/internal.h"

static void *use_a_little(void *index) {
    for (size_t size = 1; size < 100000; size *= 6)
        tfp_block_release(block_made(size + (uintptr_t)index, 0));
    return NULL;
}

TEST(the_caches_of_short_lived_threads_come_back) {
    for (int round = 0; round < (under_checker() ? 50 : 500); round++)
        run_threads(8, use_a_little);
    tfp_set_background(false);
    tfp_trim();
    CHECK_EQ(hook_bytes, 0);
}

static void use_while_exiting(void *block) {
    tfp_block_release(block);
    use_a_little(NULL);
}

static void *leave_a_block_to_a_destructor(void *key) {
    CHECK_EQ(pthread_setspecific(*(pthread_key_t *)key, block_made(100, 0)), 0);
    return NULL;
}

TEST(a_thread_may_allocate_after_its_cache_is_gone) {
    pthread_key_t key; /* made after the runtime's, so destroyed after it */
    CHECK_EQ(pthread_key_create(&key, use_while_exiting), 0);
    thread_join(thread_start(leave_a_block_to_a_destructor, &key));
    pthread_key_delete(key);
    tfp_trim();
    CHECK_EQ(hook_bytes, 0);
}

static void *lose_the_variables_twice(void *unused) {
    for (int i = 0; i < 2; i++) {
        use_a_little(unused);
        tfp__attached = (tfp__attachment){0};
    }
    return unused;
}

TEST(caches_come_back_after_thread_local_variables_are_reset) {
    thread_join(thread_start(lose_the_variables_twice, NULL));
    CHECK(!tfp__registry_next(NULL));
}

/* ---- Shutdown ---- */

TEST(shutdown_refuses_while_busy_and_keeps_the_settings) {
    tfp_set_max_bytes(5 * MIB);
    tfp_block *block = block_made(100, TFP_ZEROED);
    tfp_block_release(block_made(MIB, 0));
    CHECK_EQ(tfp_shutdown(), TFP_BUSY);
    CHECK_EQ(tfp_set_memory_hook(NULL), TFP_BUSY);
    CHECK(all_bytes_are(tfp_block_data(block), 100, 0) && stats_now().live_bytes == 100);
    tfp_block_release(block);
    CHECK_OK(tfp_shutdown());
    CHECK(!hook_bytes && !tfp_background_running() && tfp_max_bytes() == 5 * MIB);
    CHECK_EQ(tfp_set_memory_hook(&(tfp_memory_hook){0}), TFP_INVALID);
    tfp_block_release(block_made(MIB, 0));
    CHECK(tfp_background_running());
}

static pthread_barrier_t barrier;

static void *outlive_a_shutdown(void *unused) {
    use_a_little(unused);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    use_a_little(unused);
    pthread_barrier_wait(&barrier);
    return NULL;
}

TEST(shutdown_takes_the_caches_of_idle_and_exiting_threads) {
    pthread_t threads[3];
    pthread_barrier_init(&barrier, NULL, COUNT_OF(threads) + 1);
    for (int round = 0; round < 50; round++) {
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            threads[i] = thread_start(outlive_a_shutdown, NULL);
        for (int shutdowns = 0; shutdowns < 2; shutdowns++) {
            pthread_barrier_wait(&barrier);
            CHECK_OK(tfp_shutdown());
            CHECK_EQ(hook_bytes, 0);
            if (!shutdowns)
                pthread_barrier_wait(&barrier);
        }
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            thread_join(threads[i]);
    }
    pthread_barrier_destroy(&barrier);
}

#ifdef _WIN32
#include <windows.h>

/* ---- Fibers ---- */

static void *fiber, *_Atomic fibers_caller;

static void WINAPI use_a_little_each_turn(void *unused) {
    for (;;) {
        use_a_little(unused);
        SwitchToFiber(fibers_caller);
    }
}

static void *give_the_fiber_a_turn(void *unused) {
    CHECK(fibers_caller = ConvertThreadToFiber(NULL));
    SwitchToFiber(fiber);
    CHECK(ConvertFiberToThread());
    return unused;
}

TEST(a_cache_ends_with_its_thread_and_not_with_a_fiber) {
    CHECK(fiber = CreateFiber(0, use_a_little_each_turn, NULL));
    for (int i = 0; i < 3; i++) {
        thread_join(thread_start(give_the_fiber_a_turn, NULL));
        CHECK(!tfp__registry_next(NULL));
    }
    give_the_fiber_a_turn(NULL);
    tfp__thread *own = tfp__thread_current();
    DeleteFiber(fiber);
    CHECK(own && tfp__thread_current() == own);
}
#else
#include <limits.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_key_t late_key;

/* In the last round of destructors, it is too late for the runtime's own to run. */
static void use_in_the_last_round(void *round) {
    if ((uintptr_t)round < PTHREAD_DESTRUCTOR_ITERATIONS)
        pthread_setspecific(late_key, (void *)((uintptr_t)round + 1));
    else
        use_a_little(NULL);
}

static void *begin_the_rounds(void *unused) {
    use_in_the_last_round(NULL);
    return unused;
}

/* So it is on macOS for any thread that is exiting. On Linux the variables lie beside the stack. */
TEST(shutdown_takes_the_cache_of_a_thread_whose_variables_are_gone) {
    if (under_checker())
        return; /* they have ended the thread by the last round */
    void *stack = tfp__pages_map(MIB);
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(!pthread_key_create(&late_key, use_in_the_last_round));
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, stack, MIB));
    CHECK(!pthread_create(&thread, &attributes, begin_the_rounds, NULL));
    thread_join(thread);
    CHECK(tfp__registry_next(NULL) && !mprotect(stack, MIB, PROT_NONE));
    CHECK_OK(tfp_shutdown());
    tfp__pages_unmap(stack, MIB);
    pthread_attr_destroy(&attributes);
    pthread_key_delete(late_key);
}

/* ---- Fork ---- */

static atomic_int calls;

static void use_everything(void) {
    int64_t held = stats_now().live_bytes;
    int before = calls;
    CHECK(!tfp_background_running() && !stats_now().pending_count);
    tfp_set_background(!under_tsan);
    use_a_little(NULL);
    tfp_block_release(block_made(MIB, 0));
    tfp_block_release(block_adopted(1, TFP_BACKGROUND, count_call, &calls));
    tfp_drain();
    tfp_trim();
    CHECK(calls == before + 1 && stats_now().live_bytes == held);
}

static void use_everything_and_fork_again(void) {
    use_everything();
    check_in_child(use_everything);
}

static atomic_bool stop;

static void *keep_allocating(void *index) {
    uint64_t seed = (uintptr_t)index;
    while (!stop) {
        tfp_block *blocks[300];
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = block_made(random_below(&seed, i % 50 ? 64 : 500000), 0);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            tfp_block_release(blocks[i]);
        tfp_block_release(block_adopted(1, TFP_BACKGROUND, count_call, &calls));
    }
    return NULL;
}

static void *keep_forking(void *unused) {
    for (int i = 0; i < 15; i++)
        check_in_child(use_everything_and_fork_again);
    return unused;
}

TEST(two_threads_fork_while_others_allocate) {
    if (under_checker())
        return; /* older sanitizers' own malloc does not survive this */
    pthread_t threads[] = {thread_start(keep_allocating, NULL),
                           thread_start(keep_allocating, &stop)};
    run_threads(2, keep_forking);
    stop = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        thread_join(threads[i]);
}

static void count_slowly(void *data, size_t size, void *counter) {
    sleep_ms(20);
    count_call(data, size, counter);
}

static tfp_block *inherited;

static void find_the_backlog_done(void) {
    CHECK_EQ(calls, 1);
    CHECK_EQ(stats_now().live_bytes, 100);
    tfp_block_release(inherited);
    use_everything();
    CHECK_OK(tfp_shutdown());
}

TEST(a_fork_finishes_the_backlog_once_and_both_sides_go_on) {
    calls = 0;
    inherited = block_made(100, 0);
    tfp_block_release(block_adopted(1, TFP_BACKGROUND, count_slowly, &calls));
    check_in_child(find_the_backlog_done);
    find_the_backlog_done();
}

static void *use_a_little_and_wait(void *unused) {
    use_a_little(unused);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return unused;
}

static void find_the_caches_empty(void) {
    CHECK(!stats_now().thread_cached_bytes && !stats_now().cached_bytes);
    CHECK(hook_bytes <= (long)sizeof(tfp__thread));
}

TEST(a_fork_empties_the_caches_of_other_threads_for_both_sides) {
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread = thread_start(use_a_little_and_wait, NULL);
    pthread_barrier_wait(&barrier);
    CHECK(stats_now().thread_cached_bytes);
    check_in_child(find_the_caches_empty);
    find_the_caches_empty();
    pthread_barrier_wait(&barrier);
    thread_join(thread);
    pthread_barrier_destroy(&barrier);
}

static pid_t child_of_job;

static void wait_until_taken_over(void *data, size_t size, void *entered) {
    count_call(data, size, entered);
    CHECK_SOON(calls);
}

static void note_and_fork(void *data, size_t size, void *context) {
    (void)context;
    count_call(data, size, &calls);
    child_of_job = fork();
}

TEST(a_job_may_fork) {
    atomic_int entered = 0;
    tfp_block *block;
    calls = 0;
    tfp_block_release(block_adopted(1, TFP_BACKGROUND, wait_until_taken_over, &entered));
    CHECK_SOON(entered);
    tfp_block_release(block_adopted(1, TFP_BACKGROUND, note_and_fork, NULL));
    CHECK_EQ(tfp_block_new(SIZE_MAX >> 9, 0, &block), TFP_NO_MEMORY);
    CHECK(!stats_now().pending_count && !stats_now().pending_bytes);
    if (!child_of_job)
        _exit(0);
    int status;
    CHECK(waitpid(child_of_job, &status, 0) == child_of_job && status == 0);
}

static tfp__object_lock locks[20];

static void count_in_child(tfp__object_lock *lock) {
    count_call(lock, 0, &calls);
}

static void find_objects_unlocked(void) {
    CHECK_EQ(calls, COUNT_OF(locks) / 2);
    for (size_t i = 0; i < COUNT_OF(locks); i++) {
        tfp__lock(&locks[i].mutex);
        tfp__unlock(&locks[i].mutex);
    }
}

static void *hold_an_object(void *held) {
    tfp__lock(&locks[3].mutex);
    count_call(NULL, 0, held);
    sleep_ms(30);
    tfp__unlock(&locks[3].mutex);
    CHECK_SOON(!*(atomic_int *)held);
    return NULL;
}

TEST(a_fork_waits_for_objects_and_tells_them) {
    atomic_int held = 0;
    calls = 0;
    for (size_t i = 0; i < COUNT_OF(locks); i++)
        tfp__object_lock_init(&locks[i], i % 2 ? count_in_child : NULL);
    pthread_t holder = thread_start(hold_an_object, &held);
    CHECK_SOON(held);
    check_in_child(find_objects_unlocked);
    held = 0;
    thread_join(holder);
    for (size_t i = 0; i < COUNT_OF(locks); i++)
        tfp__object_lock_destroy(&locks[i]);
}

/* ---- Exit ---- */

static int pipe_ends[2];

static void write_slowly(void *data, size_t size, void *context) {
    (void)data, (void)size, (void)context;
    sleep_ms(20);
    CHECK_EQ(write(pipe_ends[1], "x", 1), 1);
}

static void exit_with_a_backlog(void) {
    stop = false;
    inherited = block_made(MIB, 0);
    pthread_detach(thread_start(keep_allocating, NULL));
    for (int i = 0; i < 3; i++)
        tfp_block_release(block_adopted(1, TFP_BACKGROUND, write_slowly, NULL));
    exit(0);
}

TEST(exit_finishes_the_backlog_while_threads_still_allocate) {
    if (under_checker())
        return; /* they take live blocks for leaks */
    char written[8];
    CHECK_EQ(pipe(pipe_ends), 0);
    check_in_child(exit_with_a_backlog);
    close(pipe_ends[1]);
    CHECK_EQ(read(pipe_ends[0], written, sizeof written), 3);
    close(pipe_ends[0]);
}
#endif
