#include "check.h"

static tfp_arena *arena_made(tfp_allocator *allocator) {
    tfp_arena *arena;
    CHECK_OK(tfp_arena_new(allocator, 0, &arena));
    return arena;
}

TEST(allocations_are_aligned_and_disjoint) {
    uint64_t seed = 1;
    tfp_allocator *allocators[] = {NULL, tfp_cpu_allocator()};
    for (size_t a = 0; a < COUNT_OF(allocators); a++) {
        tfp_arena *arena = arena_made(allocators[a]);
        for (int cycle = 0; cycle < 3; cycle++) {
            void *data[2000];
            size_t sizes[COUNT_OF(data)];
            for (size_t i = 0; i < COUNT_OF(data); i++) {
                size_t alignment = i % 2 ? 16 : (size_t)1 << random_below(&seed, 13);
                sizes[i] = random_below(&seed, i % 500 == 9 ? 2 * MIB : 300);
                if (i % 2)
                    data[i] = tfp_arena_bump(arena, sizes[i]);
                else
                    CHECK_OK(tfp_arena_allocate(arena, sizes[i], alignment, &data[i]));
                CHECK(data[i] && (uintptr_t)data[i] % alignment == 0);
                memset(data[i], (int)i, sizes[i]);
            }
            for (size_t i = 0; i < COUNT_OF(data); i++)
                CHECK(all_bytes_are(data[i], sizes[i], (int)i));
            CHECK(stats_now().live_bytes > 0 && !stats_now().live_count);
            tfp_arena_reset(arena);
            CHECK_EQ(stats_now().live_bytes, 0);
        }
        tfp_arena_free(arena);
    }
}

TEST(bad_requests_are_refused) {
    tfp_arena *arena = arena_made(NULL);
    void *data = NULL;
    CHECK(tfp_arena_bump(arena, 0));
    CHECK_EQ(tfp_arena_allocate(arena, 8, 3, &data), TFP_INVALID);
    CHECK_EQ(tfp_arena_allocate(arena, 8, (size_t)1 << 63, &data), TFP_NO_MEMORY);
    CHECK_EQ(tfp_arena_allocate(arena, (size_t)1 << 50, 8, &data), TFP_NO_MEMORY);
    CHECK(!data && !tfp_arena_bump(arena, SIZE_MAX) && !tfp_arena_bump(arena, SIZE_MAX - 15));
    tfp_arena_free(arena);
    tfp_arena_free(NULL);
}

TEST(a_repeated_cycle_asks_the_system_for_nothing) {
    tfp_arena *arena = arena_made(NULL);
    long long allocations = 0;
    for (int cycle = 0; cycle < 10; cycle++) {
        if (cycle == 3)
            allocations = hook_allocations;
        for (int i = 0; i < 1000; i++)
            CHECK(tfp_arena_bump(arena, 100));
        tfp_arena_reset(arena);
    }
    CHECK_EQ(hook_allocations, allocations);
    tfp_arena_free(arena);
}

TEST(an_arena_fills_a_limit) {
    tfp_set_max_bytes(100 * KIB);
    tfp_arena *arena = arena_made(NULL);
    void *data;
    while (tfp_arena_bump(arena, 100)) {
    }
    CHECK_EQ(tfp_arena_allocate(arena, 100, 16, &data), TFP_LIMIT);
    CHECK(100 * (int64_t)KIB - stats_now().live_bytes < 160);
    tfp_arena_free(arena);
}

static char order[8];
static tfp_arena *cleaned;

static void note(void *text) {
    strcat(order, text);
}

static void defer_another(void *text) {
    note(text);
    char *late = strcpy(tfp_arena_bump(cleaned, 100000), "x");
    CHECK_OK(tfp_arena_defer(cleaned, note, late));
}

TEST(cleanups_run_newest_first_and_may_add_more) {
    cleaned = arena_made(NULL);
    CHECK_OK(tfp_arena_defer(cleaned, note, strcpy(tfp_arena_bump(cleaned, 2), "a")));
    CHECK_OK(tfp_arena_defer(cleaned, defer_another, "b"));
    CHECK_OK(tfp_arena_defer(cleaned, note, "c"));
    tfp_arena_reset(cleaned);
    CHECK(!strcmp(order, "cbxa"));
    CHECK_OK(tfp_arena_defer(cleaned, note, "d"));
    tfp_arena_free(cleaned);
    CHECK(!strcmp(order, "cbxad"));
}

TEST(each_allocation_may_fail) {
    tfp_allocator *allocators[] = {NULL, tfp_cpu_allocator()};
    for (size_t a = 0; a < COUNT_OF(allocators); a++) {
        tfp_arena *arena;
        void *first, *second;
        order[0] = '\0';
        CHECK_EACH_FAILURE(tfp_arena_new(allocators[a], 0, &arena), true);
        CHECK_EACH_FAILURE(tfp_arena_defer(arena, note, "a"), !order[0]);
        CHECK_OK(tfp_arena_allocate(arena, 64, 64, &first));
        memset(first, 7, 64);
        CHECK_EACH_FAILURE(tfp_arena_allocate(arena, MIB, 64, &second),
                           all_bytes_are(first, 64, 7));
        hook_refuse(0, FOREVER);
        tfp_arena_free(arena);
        hook_refuse(0, 0);
        CHECK(!strcmp(order, "a"));
    }
}
