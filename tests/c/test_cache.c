#include "check.h"

#ifdef _WIN32
#include <windows.h>

#include <psapi.h>

static long page_faults(void) {
    PROCESS_MEMORY_COUNTERS counters;
    CHECK(K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters));
    return (long)counters.PageFaultCount;
}
#else
#include <sys/resource.h>

static long page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}
#endif

static void write_and_drop(size_t size) {
    tfp_block *block = block_made(size, 0);
    memset(tfp_block_data(block), 1, size);
    tfp_block_release(block);
}

TEST(a_large_block_reuses_cached_pages) {
    if (!resident_memory_is_ours())
        return;
    CHECK_OK(tfp_set_memory_hook(NULL));
    tfp_set_cache_bytes(64 * MIB);
    write_and_drop(64 * MIB);
    CHECK_EQ(stats_now().cached_bytes, 64 * MIB);
    long faults = page_faults();
    for (int i = 0; i < 8; i++)
        write_and_drop(64 * MIB);
    CHECK(page_faults() - faults < 32); /* one round of fresh huge pages would be this many */
}

TEST(a_fresh_zeroed_block_is_not_touched) {
    if (!resident_memory_is_ours())
        return;
    CHECK_OK(tfp_set_memory_hook(NULL));
    size_t start = tfp_physical_bytes();
    tfp_block *block = block_made(512 * MIB, TFP_ZEROED);
    CHECK(tfp_physical_bytes() < start + 8 * MIB);
    tfp_block_release(block);
}

static void *volatile hosts_own; /* keeps malloc's heap from simply shrinking */

/* Returns the resident bytes before that. */
static size_t use_a_million_small_blocks(void) {
    CHECK_OK(tfp_set_memory_hook(NULL));
    size_t start = tfp_physical_bytes();
    tfp_block *last = NULL;
    for (int i = 0; i < 1000000; i++) {
        tfp_block *block = block_made(128, 0);
        *(tfp_block **)tfp_block_data(block) = last;
        last = block;
    }
    CHECK(tfp_physical_bytes() > start + 128 * MIB);
    hosts_own = malloc(100000);
    while (last) {
        tfp_block *block = last;
        last = *(tfp_block **)tfp_block_data(block);
        tfp_block_release(block);
    }
    return start;
}

TEST(trimming_returns_the_pages_of_small_blocks) {
    if (!resident_memory_is_ours())
        return;
    size_t start = use_a_million_small_blocks();
    CHECK(tfp_trim());
    CHECK(tfp_physical_bytes() < start + 4 * MIB);
    free(hosts_own);
}

TEST(idleness_returns_the_pages_of_small_blocks) {
    if (!resident_memory_is_ours())
        return;
    size_t start = use_a_million_small_blocks();
    CHECK_SOON(!stats_now().cached_bytes && tfp_physical_bytes() < start + 4 * MIB);
    free(hosts_own);
}

TEST(the_cache_is_bounded) {
    tfp_block *blocks[20];
    tfp_set_cache_bytes(4 * MIB);
    CHECK_EQ(tfp_cache_bytes(), 4 * MIB);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = block_made(i ? MIB : 5 * MIB, 0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        tfp_block_release(blocks[i]);
        CHECK(stats_now().cached_bytes <= 4 * (int64_t)MIB);
    }
    CHECK(stats_now().cached_bytes > 0);
    tfp_set_cache_bytes(0);
    tfp_block_release(block_made(MIB, 0));
    tfp_drain();
    CHECK(!stats_now().cached_bytes && hook_bytes < (long)MIB);
}

TEST(the_cache_is_never_the_reason_for_a_system_refusal) {
    tfp_block_release(block_made(MIB, 0));
    hook_refuse(0, 1);
    tfp_block *block = block_made(2 * MIB, TFP_NO_RECLAIM);
    CHECK_EQ(stats_now().cached_bytes, 0);
    tfp_block_release(block);
}

/* Keeps both the cache and the worker in use, and says whether the 8 MiB span is gone. */
static bool stale_span_is_gone(void) {
    static atomic_int calls;
    tfp_block_release(block_made(MIB, 0));
    tfp_block_release(block_adopted(1, TFP_BACKGROUND, count_call, &calls));
    return stats_now().cached_bytes < 8 * (int64_t)MIB;
}

TEST(an_unused_span_expires_while_others_are_in_use) {
    double start = seconds_now();
    tfp_block_release(block_made(8 * MIB, 0));
    CHECK_SOON(stale_span_is_gone());
    CHECK(seconds_now() - start >= 2);
    CHECK(stats_now().cached_bytes >= (int64_t)MIB);
}
