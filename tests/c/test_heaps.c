/* Free memory is used again by other sizes and threads, and goes back to the system. */
#include "check.h"

#include "memory/internal.h"

static tfp_block *block_filled(size_t size, int byte) {
    tfp_block *block = block_made(size, 0);
    memset(tfp_block_data(block), byte, size);
    return block;
}

static tfp_block *survivors[1000];
static size_t survivor_count;

/* Makes 16 MiB of blocks, and releases all but one in a hundred. */
static void leave_survivors(size_t size) {
    static tfp_block *blocks[40000];
    size_t count = 16 * MIB / size;
    for (size_t i = 0; i < count; i++)
        blocks[i] = block_filled(size, 7);
    for (size_t i = 0; i < count; i++) {
        if (i % 100 == 50)
            survivors[survivor_count++] = blocks[i];
        else
            tfp_block_release(blocks[i]);
    }
}

static void release_survivors(void) {
    while (survivor_count) {
        tfp_block *block = survivors[--survivor_count];
        CHECK(all_bytes_are(tfp_block_data(block), tfp_block_size(block), 7));
        tfp_block_release(block);
    }
}

TEST(the_room_between_survivors_serves_other_sizes) {
    for (size_t size = 500; size < 15000; size = size * 3 / 2)
        leave_survivors(size);
    CHECK(hook_bytes < 70 * (long)MIB); /* of the 144 MiB asked for; a region may be 32 MiB */
    release_survivors();
}

TEST(the_pages_between_survivors_go_back) {
    CHECK_OK(tfp_set_memory_hook(NULL));
    for (int by_itself = 0; by_itself < 2; by_itself++) {
        size_t start = tfp_physical_bytes();
        leave_survivors(4000);
        CHECK(stats_now().cached_bytes > 12 * (int64_t)MIB);
        CHECK(by_itself || tfp_trim());
        CHECK_SOON(!stats_now().cached_bytes);
        CHECK(!resident_memory_is_ours() || tfp_physical_bytes() < start + 2 * MIB);
        release_survivors();
        tfp_trim();
    }
}

TEST(a_cached_span_serves_smaller_ones_and_becomes_whole_again) {
    tfp_block_release(block_made(16 * MIB, 0));
    long long allocations = hook_allocations;
    for (size_t size = 5 * MIB; size < 8 * MIB; size += MIB) {
        tfp_block *first = block_made(size, 0), *second = block_made(size, 0);
        tfp_block_release(first);
        tfp_block_release(second);
        tfp_block_release(block_made(16 * MIB, 0));
    }
    CHECK_EQ(hook_allocations, allocations);
}

TEST(the_cache_adds_little_to_the_peak) {
    for (size_t size = 4 * MIB; size <= 40 * MIB; size += size / 4) {
        tfp_block *block = block_made(size, 0);
        CHECK((size_t)hook_bytes < size + size / 8 + 9 * MIB);
        tfp_block_release(block);
    }
}

TEST(the_cache_makes_room_for_the_clean_pages_of_old_regions) {
    leave_survivors(4000);
    tfp_trim();
    tfp_block_release(block_made(24 * MIB, 0));
    CHECK(stats_now().cached_bytes >= 24 * (int64_t)MIB);
    leave_survivors(4000);
    CHECK(stats_now().cached_bytes < 33 * (int64_t)MIB); /* and not 24 + 16 */
    release_survivors();
}

/* With 64 KiB pages, a run of 40 KiB has none to give back, and must not hide those that have. */
TEST(the_cache_makes_room_whatever_the_size_of_a_page) {
    size_t real_page = tfp__page_bytes;
    for (size_t page = real_page; page <= 64 * KIB; page *= 2) {
        tfp_block *blocks[80];
        tfp__page_bytes = page;
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = block_made(i >= 20 && i % 2 ? 900 * KIB : 40 * KIB, 0);
        for (size_t i = 1; i < COUNT_OF(blocks); i += 2)
            tfp_block_release(blocks[i]);
        CHECK(stats_now().cached_bytes > 20 * (int64_t)MIB);
        tfp_block *large = block_made(32 * MIB, 0);
        CHECK(stats_now().cached_bytes <= 8 * (int64_t)MIB);
        tfp_block_release(large);
        for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
            tfp_block_release(blocks[i]);
        CHECK_OK(tfp_shutdown());
    }
    tfp__page_bytes = real_page;
}

/* Zeroing skips clean pages, so this shows any dirty page that is taken for clean. */
TEST(zeroed_blocks_hold_zeros_whatever_was_there) {
    tfp_block *blocks[100] = {0};
    uint64_t seed = 5;
    CHECK_OK(tfp_set_memory_hook(NULL));
    for (int step = 0; step < (under_checker() ? 1500 : 6000); step++) {
        size_t slot = random_below(&seed, COUNT_OF(blocks));
        size_t size = random_below(&seed, (size_t)128 << random_below(&seed, 16));
        if (blocks[slot])
            CHECK(all_bytes_are(tfp_block_data(blocks[slot]), tfp_block_size(blocks[slot]),
                                (int)slot + 1));
        tfp_block_release(blocks[slot]);
        blocks[slot] = block_made(size, TFP_ZEROED);
        CHECK(all_bytes_are(tfp_block_data(blocks[slot]), size, 0));
        memset(tfp_block_data(blocks[slot]), (int)slot + 1, size);
        if (!random_below(&seed, 100))
            tfp_trim();
        if (!random_below(&seed, 500))
            tfp_set_cache_bytes(random_below(&seed, 8) * MIB);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        tfp_block_release(blocks[i]);
}

/* ---- Threads' caches ---- */

enum { THREADS = 8 };
static atomic_int resting;
static atomic_bool finish;

static void use_many_sizes(uint64_t *seed) {
    tfp_block *blocks[300];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = block_filled(random_below(seed, (size_t)64 << random_below(seed, 10)), (int)i);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK(all_bytes_are(tfp_block_data(blocks[i]), tfp_block_size(blocks[i]), (int)i));
        tfp_block_release(blocks[i]);
    }
}

static void *work_then_rest(void *index) {
    uint64_t seed = (uintptr_t)index;
    use_many_sizes(&seed);
    resting++;
    CHECK_SOON(finish);
    use_many_sizes(&seed);
    return NULL;
}

TEST(the_caches_of_idle_threads_are_shown_and_taken_back) {
    for (int by_itself = 0; by_itself < 2; by_itself++) {
        pthread_t threads[THREADS];
        resting = 0;
        finish = false;
        tfp_set_background(false);
        for (size_t i = 0; i < THREADS; i++)
            threads[i] = thread_start(work_then_rest, (void *)i);
        CHECK_SOON(resting == THREADS);
        tfp_stats stats = stats_now();
        CHECK(stats.thread_cached_bytes > THREADS * 100 * (int64_t)KIB);
        CHECK(stats.thread_cached_bytes + stats.cached_bytes <= stats.system_bytes);
        tfp_set_background(true);
        if (by_itself)
            use_many_sizes(&(uint64_t){0});
        else
            CHECK(tfp_trim() && !stats_now().thread_cached_bytes);
        CHECK_SOON(hook_bytes <= (THREADS + 1) * (long)sizeof(tfp__thread));
        CHECK_EQ(stats_now().thread_cached_bytes, 0);
        finish = true;
        for (size_t i = 0; i < THREADS; i++)
            thread_join(threads[i]);
    }
}

static void *make_a_block(void *unused) {
    return (void)unused, block_made(100, 0);
}

TEST(a_new_thread_takes_a_heap_that_no_living_thread_has) {
    tfp_block *own = block_made(100, 0);
    void *theirs[2];
    for (size_t i = 0; i < COUNT_OF(theirs); i++)
        CHECK_EQ(pthread_join(thread_start(make_a_block, NULL), &theirs[i]), 0);
    tfp_block *first = theirs[0], *second = theirs[1];
    CHECK(first->heap != own->heap && second->heap == first->heap);
    tfp_block_release(own);
    tfp_block_release(first);
    tfp_block_release(second);
}

static void *work_until_finished(void *index) {
    for (uint64_t seed = (uintptr_t)index; !finish; resting++)
        use_many_sizes(&seed);
    return NULL;
}

TEST(a_cache_may_be_taken_while_its_thread_works) {
    resting = 0;
    finish = false;
    pthread_t threads[] = {thread_start(work_until_finished, NULL),
                           thread_start(work_until_finished, &finish)};
    for (int trims = 0; trims < 500 || resting < 100; trims++)
        tfp_trim();
    finish = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        thread_join(threads[i]);
}
