#include "check.h"

TEST(a_limit_is_exact_and_applies_at_once) {
    tfp_block_release(block_made(100, 0));
    tfp_set_max_bytes(99);
    CHECK_EQ(tfp_max_bytes(), 99);
    tfp_block *block, *all = block_made(99, 0);
    CHECK_EQ(tfp_block_new(1, 0, &block), TFP_LIMIT);
    CHECK_EQ(tfp_block_adopt(NULL, 1, 0, NULL, NULL, &block), TFP_LIMIT);
    tfp_block_release(block_made(0, 0));
    CHECK_OK(tfp_block_pin(all));
    tfp_block_release(all);
    CHECK_EQ(tfp_block_new(1, 0, &block), TFP_LIMIT);
    tfp_block_unpin(all);
    tfp_block_release(block_made(99, 0));
    tfp_set_max_bytes(SIZE_MAX);
    tfp_block_release(block_made(MIB, 0));
}

TEST(one_threads_peak_is_exact) {
    tfp_block *blocks[200] = {0};
    int64_t held = 0, peak = 0;
    uint64_t seed = 2;
    for (int step = 0; step < 50000; step++) {
        tfp_block **slot = &blocks[random_below(&seed, COUNT_OF(blocks))];
        if (*slot) {
            held -= (int64_t)tfp_block_size(*slot);
            tfp_block_release(*slot);
            *slot = NULL;
        } else {
            size_t size = random_below(&seed, (size_t)16 << random_below(&seed, 16));
            *slot = block_adopted(size, 0, NULL, NULL);
            held += (int64_t)size;
            peak = held > peak ? held : peak;
        }
        if (!random_below(&seed, 20)) {
            CHECK_EQ(stats_now().peak_bytes, peak);
            CHECK_EQ(stats_now().live_bytes, held);
            tfp_stats_reset_peak();
            peak = held;
        }
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        tfp_block_release(blocks[i]);
}

enum { THREADS = 4, PIECE = 400, PIECES = 10000 };
static pthread_barrier_t barrier;
static atomic_long pieces_held;

static void *fill_the_limit(void *unused) {
    for (int round = 0; round < 5; round++) {
        tfp_block *blocks[PIECES + 1];
        size_t count = 0;
        tfp_status status;
        while (!(status = tfp_block_new(PIECE, 0, &blocks[count])))
            CHECK(++count <= PIECES);
        CHECK_EQ(status, TFP_LIMIT);
        pieces_held += (long)count;
        pthread_barrier_wait(&barrier);
        CHECK_EQ(pieces_held, PIECES);
        pthread_barrier_wait(&barrier);
        pieces_held -= (long)count;
        while (count)
            tfp_block_release(blocks[--count]);
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

TEST(threads_together_get_exactly_the_limit) {
    tfp_set_max_bytes(PIECE * PIECES + PIECE - 1);
    pthread_barrier_init(&barrier, NULL, THREADS);
    run_threads(THREADS, fill_the_limit);
    pthread_barrier_destroy(&barrier);
    CHECK_EQ(stats_now().peak_bytes / PIECE, PIECES);
}

/* Added to after allocating and taken from before releasing, so it is never above the truth. */
static atomic_size_t surely_held;
static tfp_block *_Atomic shelf[256];
static atomic_int refusals;

static void let_go(tfp_block *block) {
    if (block)
        surely_held -= tfp_block_size(block);
    tfp_block_release(block);
}

static void *press_on_the_limit(void *index) {
    uint64_t seed = (uintptr_t)index;
    for (int step = 0; step < 40000; step++) {
        tfp_block *block = NULL;
        size_t size = random_below(&seed, (size_t)256 << random_below(&seed, 11));
        /* Phases of pressure and of ease take the threads on and off their own counters. */
        if (step / 2000 % 2 && tfp_block_new(size, 0, &block))
            refusals++;
        if (block)
            CHECK(atomic_fetch_add(&surely_held, size) + size <= tfp_max_bytes());
        let_go(atomic_exchange(&shelf[random_below(&seed, COUNT_OF(shelf))], block));
    }
    return NULL;
}

TEST(a_limit_is_never_passed_while_blocks_change_threads) {
    tfp_set_max_bytes(3 * MIB);
    run_threads(THREADS, press_on_the_limit);
    CHECK(refusals > 0 && stats_now().peak_bytes <= 3 * (int64_t)MIB);
    CHECK_EQ(stats_now().live_bytes, surely_held);
    for (size_t i = 0; i < COUNT_OF(shelf); i++)
        let_go(shelf[i]);
}

static atomic_bool hook_entered, limit_set;

static void *allocate_after_the_limit_is_set(void *context, size_t size, bool zeroed) {
    (void)context, (void)zeroed;
    hook_entered = true;
    CHECK_SOON(limit_set);
    return calloc(1, size);
}

static void release_with_free(void *context, void *memory, size_t size) {
    (void)context, (void)size;
    free(memory);
}

static void *be_overtaken_by_a_limit(void *calls) {
    tfp_block *block;
    CHECK_EQ(tfp_block_new_with(MIB, 16, 0, count_call, calls, &block), TFP_LIMIT);
    return NULL;
}

TEST(a_limit_may_arrive_during_an_allocation) {
    atomic_int calls = 0;
    CHECK_OK(tfp_set_memory_hook(
        &(tfp_memory_hook){allocate_after_the_limit_is_set, release_with_free, NULL}));
    pthread_t thread = thread_start(be_overtaken_by_a_limit, &calls);
    CHECK_SOON(hook_entered);
    tfp_set_max_bytes(KIB);
    limit_set = true;
    thread_join(thread);
    CHECK_EQ(calls, 0);
}

static int64_t samples_for_small_blocks(void) {
    int64_t before = stats_now().physical_samples;
    for (int i = 0; i < 100000; i++)
        tfp_block_release(block_made(64, 0));
    return stats_now().physical_samples - before;
}

TEST(physical_memory_is_sampled_rarely) {
    CHECK_EQ(samples_for_small_blocks(), 0);
    tfp_set_max_physical_bytes(tfp_physical_bytes() + 1024 * MIB);
    CHECK(samples_for_small_blocks() <= 2);
}

TEST(a_physical_limit_refuses_and_relents) {
    tfp_block *block;
    tfp_set_max_physical_bytes(1);
    CHECK_EQ(tfp_max_physical_bytes(), 1);
    CHECK_EQ(tfp_block_new(8, 0, &block), TFP_PHYSICAL_LIMIT);
    tfp_set_max_physical_bytes(tfp_physical_bytes() + 64 * MIB);
    CHECK_EQ(tfp_block_new(256 * MIB, 0, &block), TFP_PHYSICAL_LIMIT);
    tfp_block_release(block_made(8, 0));
}

TEST(small_blocks_stop_at_a_physical_limit) {
    if (!resident_memory_is_ours())
        return;
    static tfp_block *blocks[10000];
    size_t count = 0, limit = tfp_physical_bytes() + 16 * MIB;
    tfp_set_max_physical_bytes(limit);
    while (!tfp_block_new(4000, TFP_ZEROED, &blocks[count]))
        CHECK(++count < COUNT_OF(blocks));
    CHECK(count > 2000 && tfp_physical_bytes() < limit + 4 * MIB);
    while (count)
        tfp_block_release(blocks[--count]);
}

TEST(the_cache_is_never_the_reason_for_a_physical_refusal) {
    if (!resident_memory_is_ours())
        return;
    size_t start = tfp_physical_bytes();
    tfp_block *block = block_made(64 * MIB, 0);
    memset(tfp_block_data(block), 1, 64 * MIB);
    tfp_block_release(block);
    tfp_set_max_physical_bytes(start + 80 * MIB);
    tfp_block_release(block_made(48 * MIB, TFP_NO_RECLAIM));
}
