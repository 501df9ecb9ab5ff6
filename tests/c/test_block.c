#include "check.h"

static const size_t sizes[] = {0,     1,     15,     16,     17,      48,           49,    480,
                               496,   497,   1000,   4096,   32735,   32736,        32737, 32768,
                               40000, 65536, 100001, 262144, 1 << 20, (4 << 20) + 1};

static void check_usable(tfp_block *block, size_t size, size_t alignment, bool zeroed) {
    void *data = tfp_block_data(block);
    void *(*volatile not_inlined)(const tfp_block *) = tfp_block_data;
    CHECK(not_inlined(block) == data);
    CHECK_EQ(tfp_block_size(block), size);
    CHECK_EQ((uintptr_t)data % alignment, 0);
    CHECK(tfp_block_of(data) == block);
    CHECK(!zeroed || all_bytes_are(data, size, 0));
    CHECK_EQ(stats_now().live_bytes, size);
    CHECK_EQ(stats_now().live_count, 1);
    memset(data, 0xA5, size);
    CHECK(tfp_block_release(block));
}

TEST(every_size_is_aligned_zeroed_and_counted) {
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (unsigned flags = 0; flags <= (TFP_ZEROED | TFP_ALIGNED); flags++) {
            check_usable(block_made(sizes[i], flags), sizes[i], flags & TFP_ALIGNED ? 64 : 16,
                         flags & TFP_ZEROED);
        }
    }
}

TEST(every_alignment_is_met) {
    for (size_t alignment = 1; alignment <= 2 * MIB; alignment *= 2) {
        for (size_t i = 0; sizes[i] < 100000; i++) {
            tfp_block *block;
            CHECK_OK(tfp_block_new_with(sizes[i], alignment, TFP_ZEROED, NULL, NULL, &block));
            check_usable(block, sizes[i], alignment, true);
        }
    }
}

TEST(live_blocks_never_overlap) {
    static tfp_block *blocks[3000];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        size_t size = i < 2700 ? i % 700 : (i - 2700) * 127;
        blocks[i] = block_made(size, i % 3 ? 0 : TFP_ALIGNED);
        memset(tfp_block_data(blocks[i]), (int)i, size);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK(all_bytes_are(tfp_block_data(blocks[i]), tfp_block_size(blocks[i]), (int)i));
        tfp_block_release(blocks[i]);
    }
}

TEST(bad_requests_are_refused) {
    tfp_block *block = NULL;
    CHECK_EQ(tfp_block_new(SIZE_MAX, 0, &block), TFP_NO_MEMORY);
    CHECK_EQ(tfp_block_new(SIZE_MAX - 15, TFP_ALIGNED, &block), TFP_NO_MEMORY);
    CHECK_EQ(tfp_block_new((size_t)1 << 56, 0, &block), TFP_NO_MEMORY);
    CHECK_EQ(tfp_block_new_with(8, 0, 0, NULL, NULL, &block), TFP_INVALID);
    CHECK_EQ(tfp_block_new_with(8, 24, 0, NULL, NULL, &block), TFP_INVALID);
    CHECK_EQ(tfp_block_new_with(8, (size_t)1 << 63, 0, NULL, NULL, &block), TFP_NO_MEMORY);
    CHECK_EQ(tfp_block_adopt(&block, SIZE_MAX, 0, NULL, NULL, &block), TFP_NO_MEMORY);
    CHECK(!block && !tfp_block_release(NULL));
    CHECK_EQ(stats_now().peak_bytes, 0);
}

TEST(adopted_sizes_cannot_overflow_the_figures) {
    tfp_block *blocks[200];
    size_t count = 0;
    while (!tfp_block_adopt(NULL, (size_t)1 << 56, 0, NULL, NULL, &blocks[count]))
        CHECK(++count < 128);
    CHECK_EQ(stats_now().live_bytes, count << 56);
    while (count)
        tfp_block_release(blocks[--count]);
}

TEST(the_last_reference_closes) {
    atomic_int calls = 0;
    tfp_block *block = block_adopted(10, 0, count_call, &calls);
    CHECK_OK(tfp_block_retain(block));
    CHECK_EQ(tfp_block_references(block), 2);
    CHECK(!tfp_block_release(block));
    CHECK_EQ(calls, 0);
    CHECK(tfp_block_release(block));
    CHECK_EQ(calls, 1);
}

TEST(a_pin_keeps_the_bytes_of_a_closed_block) {
    for (size_t size = 100; size <= 100000; size *= 1000) {
        tfp_block *block = block_made(size, TFP_ZEROED);
        CHECK_OK(tfp_block_retain(block));
        CHECK_OK(tfp_block_pin(block));
        CHECK_EQ(stats_now().pinned_bytes, 0);
        CHECK(tfp_block_close(block));
        CHECK(!tfp_block_close(block) && !tfp_block_release(block));
        CHECK_EQ(tfp_block_references(block), -1);
        CHECK_EQ(tfp_block_retain(block), TFP_CLOSED);
        CHECK_EQ(tfp_block_pin(block), TFP_CLOSED);
        tfp_stats stats = stats_now();
        CHECK(!stats.live_bytes && !stats.live_count && stats.pinned_count == 1);
        CHECK_EQ(stats.pinned_bytes, size);
        tfp_block *other = block_made(size, 0);
        memset(tfp_block_data(other), 1, size);
        CHECK(all_bytes_are(tfp_block_data(block), size, 0));
        tfp_block_release(other);
        tfp_block_unpin(block);
    }
}

TEST(counts_stop_at_their_stated_limits) {
    if (under_checker())
        return; /* 75 million atomic updates */
    tfp_block *block = block_made(1, 0);
    long references = 1, pins = 0;
    while (!tfp_block_retain(block))
        references++;
    while (!tfp_block_pin(block))
        pins++;
    CHECK_EQ(references, 67108863);
    CHECK_EQ(pins, 4194303);
    CHECK_EQ(tfp_block_retain(block), TFP_OVERFLOW);
    CHECK_EQ(tfp_block_pin(block), TFP_OVERFLOW);
    CHECK(tfp_block_close(block));
    while (pins--)
        tfp_block_unpin(block);
}

static void sees_its_bytes(void *data, size_t size, void *calls) {
    CHECK(size == 5 && !strcmp(data, "kept"));
    tfp_block_release(block_made(100000, 0));
    count_call(data, size, calls);
}

TEST(deallocators_see_the_bytes_and_may_allocate) {
    atomic_int calls = 0;
    char foreign[] = "kept";
    tfp_block *own, *adopted;
    CHECK_OK(tfp_block_new_with(5, 16, 0, sees_its_bytes, &calls, &own));
    CHECK_OK(tfp_block_adopt(foreign, 5, TFP_UNCOUNTED, sees_its_bytes, &calls, &adopted));
    CHECK(tfp_block_data(adopted) == foreign);
    CHECK(stats_now().live_bytes == 10 && stats_now().live_count == 1);
    strcpy(tfp_block_data(own), foreign);
    tfp_block_release(own);
    tfp_block_release(adopted);
    CHECK_EQ(calls, 2);
}

static atomic_int links_released;

static void release_next(void *data, size_t size, void *next) {
    count_call(data, size, &links_released);
    tfp_block_release(next);
}

static void *release_here(void *block) {
    tfp_block_release(block);
    return NULL;
}

TEST(a_million_chained_deallocators_need_little_stack) {
    int length = under_tsan ? 50000 : 1000000;
    for (unsigned flags = 0; flags <= TFP_BACKGROUND; flags += TFP_BACKGROUND) {
        tfp_block *head = NULL;
        for (int i = 0; i < length; i++)
            head = block_adopted(1, flags, release_next, head);
        links_released = 0;
        pthread_attr_t small_stack;
        pthread_t thread;
        pthread_attr_init(&small_stack);
        pthread_attr_setstacksize(&small_stack, 256 * KIB);
        CHECK_EQ(pthread_create(&thread, &small_stack, release_here, head), 0);
        pthread_attr_destroy(&small_stack);
        thread_join(thread);
        tfp_drain();
        CHECK_EQ(links_released, length);
    }
}

TEST(each_allocation_may_fail) {
    atomic_int calls = 0;
    tfp_block *block;
    for (size_t limit = 0; limit <= 64 * MIB; limit += 64 * MIB) {
        tfp_set_max_bytes(limit);
        for (size_t size = 1; size < 2 * MIB; size *= 32) {
            CHECK_EACH_FAILURE(tfp_block_new(size, TFP_ZEROED, &block), true);
            check_usable(block, size, 16, true);
            calls = 0;
            CHECK_EACH_FAILURE(tfp_block_new_with(size, 256, 0, count_call, &calls, &block),
                               !calls);
            check_usable(block, size, 256, false);
            CHECK_EACH_FAILURE(tfp_block_adopt(NULL, size, 0, count_call, &calls, &block),
                               calls == 1);
            tfp_block_release(block);
            CHECK_EQ(calls, 2);
        }
    }
}

static void *use_without_a_cache(void *block) {
    CHECK_OK(tfp_block_pin(block));
    tfp_block_release(block);
    CHECK_EQ(stats_now().pinned_bytes, 100);
    tfp_block *another = block_made(100, 0);
    tfp_block_unpin(block);
    return another;
}

TEST(a_thread_works_without_memory_for_its_cache) {
    tfp_block *block = block_made(100, 0);
    tfp_trim();
    hook_refuse(0, FOREVER);
    void *another;
    CHECK_EQ(pthread_join(thread_start(use_without_a_cache, block), &another), 0);
    check_usable(another, 100, 16, false);
}
