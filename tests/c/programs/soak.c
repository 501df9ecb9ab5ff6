/* Mixed sizes and threads under a limit, then time per operation as live blocks multiply:
 * soak SECONDS MOST_LIVE_BLOCKS. With no blocks, nothing is timed. */
#include "check.h"

#include <stdio.h>
#include <time.h>

enum { THREADS = 4, STEPS_PER_THREAD = 100000, SHELF = 16384, PERIODS = 4, FEWEST_LIVE = 100000 };
#define LIMIT (96 * MIB)
#define CACHE (32 * MIB)
#define TOLERANCE (32 * MIB)

static tfp_block *_Atomic shelf[SHELF];
/* Added to after allocating and taken from before releasing, so it is never above the truth. */
static atomic_size_t surely_held;
static atomic_long operations, refusals;
static atomic_int finalizers_due, finalizers_run;
static atomic_bool stop;
static _Atomic uint64_t next_seed;

static double mebibytes(size_t bytes) {
    return (double)bytes / (double)MIB;
}

static void shelve(size_t slot, tfp_block *block) {
    tfp_block *old = atomic_exchange(&shelf[slot], block);
    if (!old)
        return;
    size_t size = tfp_block_size(old);
    CHECK(all_bytes_are(tfp_block_data(old), size, (int)size));
    surely_held -= size;
    tfp_block_release(old);
}

/* Nine in ten are small; the rest go up to 4 MiB, and would fill the limit several times. */
static tfp_block *random_block(uint64_t *seed) {
    size_t scale = random_below(seed, 10) ? 0 : random_below(seed, 14);
    size_t size = random_below(seed, (size_t)512 << scale);
    bool finalized = !random_below(seed, 64);
    tfp_block *block;
    tfp_status status = finalized ? tfp_block_new_with(size, 128, TFP_BACKGROUND, count_call,
                                                       &finalizers_run, &block)
                                  : tfp_block_new(size, (unsigned)random_below(seed, 4), &block);
    if (status) {
        CHECK_EQ(status, TFP_LIMIT);
        refusals++;
        return NULL;
    }
    finalizers_due += finalized;
    CHECK(atomic_fetch_add(&surely_held, size) + size <= LIMIT);
    memset(tfp_block_data(block), (int)size, size);
    return block;
}

static void *work(void *unused) {
    uint64_t seed = ++next_seed << 32;
    tfp_arena *arena;
    CHECK_OK(tfp_arena_new(NULL, 0, &arena));
    long step = 0;
    for (; step < STEPS_PER_THREAD && !stop; step++) {
        shelve(random_below(&seed, SHELF), random_block(&seed));
        tfp_arena_bump(arena, random_below(&seed, 256));
        if (!random_below(&seed, 1000))
            tfp_arena_reset(arena);
    }
    tfp_arena_free(arena);
    operations += step;
    return unused;
}

static void *replace_workers(void *unused) {
    while (!stop)
        thread_join(thread_start(work, NULL));
    return unused;
}

static size_t mean_resident_bytes(double seconds) {
    size_t sum = 0, samples = 0;
    for (double end = seconds_now() + seconds; seconds_now() < end; samples++) {
        sleep_ms(20);
        sum += tfp_physical_bytes();
        CHECK(stats_now().peak_bytes <= (int64_t)LIMIT);
    }
    return sum / samples;
}

static void soak(double seconds) {
    size_t start = tfp_physical_bytes(), resident[PERIODS];
    pthread_t threads[THREADS];
    tfp_set_max_bytes(LIMIT);
    tfp_set_cache_bytes(CACHE);
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = thread_start(replace_workers, NULL);
    CHECK_SOON(refusals > 1000);
    for (size_t i = 0; i < PERIODS; i++) {
        resident[i] = mean_resident_bytes(seconds / PERIODS);
        printf("period %zu: mean RSS %.0f MiB\n", i + 1, mebibytes(resident[i]));
        CHECK(resident[i] < resident[0] + TOLERANCE && resident[i] < start + 2 * LIMIT);
    }
    stop = true;
    for (size_t i = 0; i < THREADS; i++)
        thread_join(threads[i]);
    for (size_t i = 0; i < SHELF; i++)
        shelve(i, NULL);
    printf("%ld operations, %ld refused; peak %.1f of %.0f MiB\n", (long)operations, (long)refusals,
           mebibytes((size_t)stats_now().peak_bytes), mebibytes(LIMIT));

    CHECK_SOON(!stats_now().cached_bytes); /* by itself: nothing here trims */
    sleep_ms(200);
    size_t end = tfp_physical_bytes();
    printf("RSS began at %.0f MiB and ended at %.0f\n", mebibytes(start), mebibytes(end));
    CHECK(end < start + TOLERANCE);
    CHECK_EQ(finalizers_run, finalizers_due);
    tfp_set_max_bytes(0);
}

typedef struct {
    double whole_life, replacement;
} nanoseconds;

static double cpu_nanoseconds(void) {
    return (double)clock() * (1e9 / CLOCKS_PER_SEC);
}

/* Allocates `live` blocks, replaces a thousand scattered ones again and again, and gives everything
 * back to the system. A fixed working set keeps the processor's caches out of the comparison. */
static nanoseconds time_operations(tfp_block **blocks, size_t live) {
    enum { WORKING_SET = 1000, REPLACEMENTS = 5000000 };
    uint64_t seed = 1;
    double start = cpu_nanoseconds();
    for (size_t i = 0; i < live; i++)
        blocks[i] = block_made(16 + random_below(&seed, 64), 0);
    double filled = cpu_nanoseconds();
    for (size_t i = 0; i < REPLACEMENTS; i++) {
        tfp_block **slot = &blocks[i % WORKING_SET * (live / WORKING_SET - 1)];
        tfp_block_release(*slot);
        *slot = block_made(16 + random_below(&seed, 64), 0);
    }
    double replacing = cpu_nanoseconds() - filled;
    for (size_t i = 0; i < live; i++)
        tfp_block_release(blocks[i]);
    tfp_trim();
    return (nanoseconds){(cpu_nanoseconds() - start - replacing) / (double)live,
                         replacing / REPLACEMENTS};
}

/* The best of a few rounds is the one least disturbed by the rest of the machine. */
static nanoseconds best_times(size_t live) {
    tfp_block **blocks = calloc(live, sizeof *blocks);
    nanoseconds best = {1e9, 1e9};
    for (int round = 0; round < 4; round++) {
        nanoseconds each = time_operations(blocks, live);
        best.whole_life = each.whole_life < best.whole_life ? each.whole_life : best.whole_life;
        best.replacement =
            each.replacement < best.replacement ? each.replacement : best.replacement;
    }
    free(blocks);
    printf("%zu live blocks: %.1f ns each from fresh pages and back, %.1f ns to replace one\n",
           live, best.whole_life, best.replacement);
    return best;
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && atof(argv[1]) > 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    soak(atof(argv[1]));
    nanoseconds first = {0};
    for (size_t live = FEWEST_LIVE; live <= strtoul(argv[2], NULL, 10); live *= 10) {
        nanoseconds times = best_times(live);
        first = live == FEWEST_LIVE ? times : first;
        CHECK(times.whole_life < 2 * first.whole_life && times.replacement < 2 * first.replacement);
    }
    check_end();
    puts("soak: ok");
    return 0;
}
