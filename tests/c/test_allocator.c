#include "check.h"

typedef struct {
    tfp_allocator base;
    int holds, live, refusals;
} counting_allocator;

static const char *counting_name(tfp_allocator *self) {
    (void)self;
    return "counting";
}

static tfp_status counting_allocate(tfp_allocator *self, size_t alignment, size_t size,
                                    void **out) {
    counting_allocator *counting = (counting_allocator *)self;
    if (counting->refusals && counting->refusals--)
        return TFP_NO_MEMORY;
    char *memory = malloc(sizeof memory + alignment + size), *data = memory + sizeof memory;
    CHECK(memory);
    *out = data += -(uintptr_t)data % alignment;
    memcpy(data - sizeof memory, &memory, sizeof memory);
    memset(*out, 0xEE, size);
    counting->live++;
    return TFP_OK;
}

static void counting_deallocate(tfp_allocator *self, void *data) {
    ((counting_allocator *)self)->live--;
    void *memory;
    memcpy(&memory, (char *)data - sizeof memory, sizeof memory);
    free(memory);
}

static void counting_retain(tfp_allocator *self) {
    ((counting_allocator *)self)->holds++;
}

static void counting_release(tfp_allocator *self) {
    ((counting_allocator *)self)->holds--;
}

static const tfp_allocator_ops counting_ops = {.name = counting_name,
                                               .allocate = counting_allocate,
                                               .deallocate = counting_deallocate,
                                               .retain = counting_retain,
                                               .release = counting_release};

TEST(the_cpu_allocator_keeps_statistics) {
    tfp_allocator *cpu = tfp_cpu_allocator();
    tfp_allocator_stats stats;
    void *small, *large;
    CHECK(!strcmp(cpu->ops->name(cpu), "cpu") && cpu->ops->clear_stats(cpu));
    tfp_set_max_bytes(MIB);
    CHECK_OK(tfp_allocator_allocate(cpu, 1, 10, &small));
    CHECK_OK(tfp_allocator_allocate(cpu, 4096, 100000, &large));
    CHECK_EQ((uintptr_t)large % 4096, 0);
    CHECK(stats_now().live_bytes == 100010 && !stats_now().live_count);
    tfp_allocator_deallocate(cpu, large);
    CHECK_EQ(tfp_allocator_allocate(cpu, 16, MIB, &large), TFP_LIMIT);
    CHECK(cpu->ops->stats(cpu, &stats));
    CHECK(!memcmp(&stats, &(tfp_allocator_stats){2, 10, 100010, 100000, MIB}, sizeof stats));
    CHECK(cpu->ops->clear_stats(cpu) && cpu->ops->stats(cpu, &stats));
    CHECK(!memcmp(&stats, &(tfp_allocator_stats){0, 10, 10, 0, MIB}, sizeof stats));
    tfp_allocator_deallocate(cpu, small);
    tfp_allocator_deallocate(cpu, NULL);
    CHECK_EQ(tfp_allocator_allocate(cpu, 3, 8, &small), TFP_INVALID);
    CHECK_EQ(tfp_allocator_allocate(cpu, 8, SIZE_MAX, &small), TFP_NO_MEMORY);
}

TEST(a_block_holds_its_allocator_and_is_counted_once) {
    counting_allocator counting = {.base = {.ops = &counting_ops}};
    tfp_allocator *allocators[] = {NULL, tfp_cpu_allocator(), &counting.base};
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        tfp_block *block;
        CHECK_EACH_FAILURE(tfp_block_new_from(allocators[i], 999, TFP_ZEROED | TFP_ALIGNED, &block),
                           !counting.live && !counting.holds);
        CHECK(all_bytes_are(tfp_block_data(block), 999, 0));
        CHECK_EQ((uintptr_t)tfp_block_data(block) % 64, 0);
        CHECK(stats_now().live_bytes == 999 && stats_now().live_count == 1);
        CHECK_EQ(counting.holds, i == 2);
        CHECK_OK(tfp_block_pin(block));
        tfp_block_release(block);
        CHECK(!stats_now().live_bytes && stats_now().pinned_bytes == 999);
        tfp_block_unpin(block);
        CHECK(!counting.live && !counting.holds && !stats_now().pinned_bytes);
    }
}

TEST(a_refusal_is_retried_once_unless_forbidden) {
    counting_allocator counting = {.base = {.ops = &counting_ops}, .refusals = 4};
    tfp_block *block;
    CHECK_EQ(tfp_block_new_from(&counting.base, 8, TFP_NO_RECLAIM, &block), TFP_NO_MEMORY);
    CHECK_EQ(tfp_block_new_from(&counting.base, 8, 0, &block), TFP_NO_MEMORY);
    CHECK_EQ(counting.refusals, 1);
    CHECK_OK(tfp_block_new_from(&counting.base, 8, 0, &block));
    tfp_block_release(block);
    tfp_set_max_bytes(7);
    CHECK_EQ(tfp_block_new_from(&counting.base, 8, 0, &block), TFP_LIMIT);
    CHECK(!counting.live && !counting.holds);
}

TEST(an_arena_holds_its_allocator) {
    counting_allocator counting = {.base = {.ops = &counting_ops}};
    tfp_arena *arena;
    CHECK_OK(tfp_arena_new(&counting.base, 0, &arena));
    CHECK(counting.holds == 1 && tfp_arena_bump(arena, 10) && counting.live == 1);
    tfp_allocator_retain(&counting.base);
    tfp_arena_free(arena);
    CHECK_EQ(counting.holds, 1);
    tfp_allocator_release(&counting.base);
    CHECK(!counting.live && !counting.holds);
}
