/* Seeded work on blocks that change threads, while the settings change under it. */
#include "check.h"

enum { THREADS = 4, STEPS = 30000 };

static tfp_block *_Atomic references[512], *_Atomic pins[128];
static atomic_int finalizers_made, finalizers_run;
static atomic_int workers_left;

/* A block's first and last bytes hold its size, so reuse of a live block shows. */
static void stamp(void *data, size_t size) {
    memset(data, (int)size, size < 64 ? size : 64);
    if (size)
        ((unsigned char *)data)[size - 1] = (unsigned char)size;
}

static void check_stamp(const void *data, size_t size) {
    CHECK(all_bytes_are(data, size < 64 ? size : 64, (int)size));
    CHECK(!size || ((const unsigned char *)data)[size - 1] == (unsigned char)size);
}

static void finalize(void *data, size_t size, void *context) {
    (void)context;
    check_stamp(data, size);
    atomic_fetch_add_explicit(&finalizers_run, 1, memory_order_relaxed);
}

static tfp_block *random_block(uint64_t *seed) {
    size_t size = random_below(seed, random_below(seed, 40) ? 600 : 400000);
    unsigned flags = (unsigned)random_below(seed, 32) & ~(size > 600 ? TFP_ZEROED : 0u);
    bool finalized = !random_below(seed, 8);
    tfp_block *block;
    if (finalized ? tfp_block_new_with(size, (size_t)8 << random_below(seed, 6), flags, finalize,
                                       NULL, &block)
                  : tfp_block_new(size, random_below(seed, 2) ? flags : 0, &block))
        return NULL;
    atomic_fetch_add_explicit(&finalizers_made, finalized, memory_order_relaxed);
    stamp(tfp_block_data(block), size);
    return block;
}

static void put_reference(size_t slot, tfp_block *block) {
    tfp_block *old = atomic_exchange(&references[slot], block);
    if (old)
        check_stamp(tfp_block_data(old), tfp_block_size(old));
    tfp_block_release(old);
}

static void put_pin(size_t slot, tfp_block *block) {
    tfp_block *old = atomic_exchange(&pins[slot], block);
    if (old) {
        check_stamp(tfp_block_data(old), tfp_block_size(old));
        tfp_block_unpin(old);
    }
}

static void *work(void *index) {
    uint64_t seed = (uintptr_t)index;
    for (int step = 0; step < STEPS; step++) {
        tfp_block *block = random_block(&seed);
        size_t slot = random_below(&seed, COUNT_OF(references));
        switch (block ? random_below(&seed, 4) : 0) {
        case 1:
            CHECK_OK(tfp_block_retain(block));
            put_reference(random_below(&seed, COUNT_OF(references)), block);
            break;
        case 2:
            CHECK_OK(tfp_block_pin(block));
            put_pin(random_below(&seed, COUNT_OF(pins)), block);
            break;
        }
        put_reference(slot, block);
    }
    workers_left--;
    return NULL;
}

static void *meddle(void *refuses) {
    uint64_t seed = 99;
    for (; workers_left; sleep_ms(1)) {
        tfp_set_max_bytes(random_below(&seed, 3) * 2 * MIB);
        tfp_set_max_physical_bytes(random_below(&seed, 2) << 40);
        tfp_set_cache_bytes(random_below(&seed, 3) * 4 * MIB);
        tfp_set_background(random_below(&seed, 4));
        if (refuses) {
            hook_refuse((long)random_below(&seed, 8), (long)random_below(&seed, 8));
            threads_refused = random_below(&seed, 2);
        }
        CHECK(stats_now().pending_count >= 0);
        void (*const chores[])(void) = {tfp_drain, tfp_stats_reset_peak};
        chores[random_below(&seed, COUNT_OF(chores))]();
        if (!random_below(&seed, 4))
            tfp_trim();
    }
    return NULL;
}

static void stress(bool meddles, bool refuses) {
    workers_left = THREADS;
    pthread_t meddler = meddles ? thread_start(meddle, refuses ? &refuses : NULL) : pthread_self();
    run_threads(THREADS, work);
    if (meddles)
        thread_join(meddler);
    for (size_t i = 0; i < COUNT_OF(references); i++)
        put_reference(i, NULL);
    for (size_t i = 0; i < COUNT_OF(pins); i++)
        put_pin(i, NULL);
    tfp_drain();
    CHECK(finalizers_made > 0);
    CHECK_EQ(finalizers_run, finalizers_made);
}

TEST(with_default_settings) {
    stress(false, false);
}

TEST(with_changing_settings) {
    stress(true, false);
}

TEST(with_a_failing_system) {
    stress(true, true);
}

enum { RACED = 20000 };
static tfp_block *raced[RACED];
static atomic_int closings;

static void *close_and_unpin(void *index) {
    for (size_t i = 0; i < RACED; i++) {
        if (!tfp_block_pin(raced[i]))
            tfp_block_unpin(raced[i]);
        bool closed = index ? tfp_block_close(raced[i]) : tfp_block_release(raced[i]);
        atomic_fetch_add_explicit(&closings, closed, memory_order_relaxed);
        check_stamp(tfp_block_data(raced[i]), 8);
        tfp_block_unpin(raced[i]);
    }
    return NULL;
}

TEST(of_racing_closers_exactly_one_wins) {
    finalizers_run = 0;
    for (size_t i = 0; i < RACED; i++) {
        CHECK_OK(tfp_block_new_with(8, 16, 0, i % 2 ? finalize : NULL, NULL, &raced[i]));
        stamp(tfp_block_data(raced[i]), 8);
        for (int pin = 0; pin < THREADS; pin++)
            CHECK_OK(tfp_block_pin(raced[i]));
    }
    run_threads(THREADS, close_and_unpin);
    CHECK(closings == RACED && finalizers_run == RACED / 2);
}

static void *produce(void *unused) {
    for (size_t i = 0; i < 200000; i++) {
        tfp_block *block = block_made(16 + i % 240, 0);
        while (references[i % COUNT_OF(references)])
            sched_yield();
        references[i % COUNT_OF(references)] = block;
    }
    return unused;
}

TEST(blocks_released_on_another_thread_are_reused) {
    pthread_t producer = thread_start(produce, NULL);
    for (size_t i = 0; i < 200000; i++) {
        while (!references[i % COUNT_OF(references)])
            sched_yield();
        tfp_block_release(atomic_exchange(&references[i % COUNT_OF(references)], NULL));
        CHECK(hook_bytes < 6 * (long)MIB); /* of the 30 MiB that pass through */
    }
    thread_join(producer);
}
