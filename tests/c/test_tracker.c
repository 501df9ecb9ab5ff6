#include "check.h"

static tfp_tracker *tracker_over(tfp_allocator *base, bool track_sizes) {
    tfp_tracker *tracker;
    CHECK_OK(tfp_tracker_new(base, track_sizes, &tracker));
    return tracker;
}

static void *allocate(tfp_tracker *tracker, size_t size) {
    void *data;
    CHECK_OK(tfp_allocator_allocate(tfp_tracker_allocator(tracker), 64, size, &data));
    return data;
}

static void deallocate(tfp_tracker *tracker, void *data) {
    tfp_allocator_deallocate(tfp_tracker_allocator(tracker), data);
}

static tfp_allocation describe(tfp_tracker *tracker, const void *data) {
    return tfp_allocator_describe(tfp_tracker_allocator(tracker), data);
}

static bool has_sizes(tfp_tracker *tracker, size_t total, size_t high, size_t live) {
    tfp_tracker_sizes sizes = tfp_tracker_read_sizes(tracker);
    return sizes.total_bytes == total && sizes.high_watermark == high && sizes.live_bytes == live;
}

static size_t record_count(tfp_tracker *tracker) {
    return tfp_tracker_read_records(tracker, NULL, 0);
}

/* An embedder's allocator, which rounds sizes up to 128 and keeps them before the bytes. */
static const char *rounding_name(tfp_allocator *self) {
    (void)self;
    return "rounding";
}

static tfp_status rounding_allocate(tfp_allocator *self, size_t alignment, size_t size,
                                    void **out) {
    (void)self, (void)alignment;
    char *memory = size ? malloc(128 + (size + 127) / 128 * 128) : NULL;
    size_t *data = memory ? (void *)(memory + 128 - (uintptr_t)memory % 64) : NULL;
    if (data)
        data[-8] = size, data[-7] = (uintptr_t)memory;
    *out = data;
    return TFP_OK;
}

static void rounding_deallocate(tfp_allocator *self, void *data) {
    (void)self;
    free((void *)((size_t *)data)[-7]);
}

static size_t rounding_requested(tfp_allocator *self, const void *data) {
    (void)self;
    return ((const size_t *)data)[-8];
}

static size_t rounding_allocated(tfp_allocator *self, const void *data) {
    return (rounding_requested(self, data) + 127) / 128 * 128;
}

TEST(figures_are_tensorflows) {
    tfp_tracker *tracker = tracker_over(tfp_cpu_allocator(), true);
    CHECK_EQ(describe(tracker, tracker).requested_size, 0);
    void *first = allocate(tracker, 100), *second = allocate(tracker, 1000);
    CHECK(describe(tracker, first).id == 1 && describe(tracker, second).id == 2);
    CHECK_EQ(describe(tracker, second).allocated_size, 1000);
    deallocate(tracker, first);
    deallocate(tracker, NULL);
    CHECK(has_sizes(tracker, 1100, 1100, 1000));
    tfp_alloc_record records[4] = {0};
    CHECK_EQ(tfp_tracker_read_records(tracker, records, 2), 3);
    CHECK_EQ(records[2].alloc_bytes, 0);
    CHECK_EQ(tfp_tracker_read_records(tracker, records, 4), 3);
    CHECK(records[0].alloc_bytes == 100 && records[2].alloc_bytes == -100);
    CHECK(records[0].alloc_micros > 0);

    CHECK(tfp_tracker_stop_recording(tracker) && !tfp_tracker_stop_recording(tracker));
    deallocate(tracker, allocate(tracker, 5));
    CHECK(has_sizes(tracker, 1105, 1100, 1000) && record_count(tracker) == 3);
    tfp_tracker_release(tracker);
    deallocate(tracker, second);
    tfp_tracker_release(NULL);
}

TEST(untracked_sizes_leave_only_totals) {
    tfp_tracker *tracker = tracker_over(tfp_cpu_allocator(), false);
    void *data = allocate(tracker, 100);
    CHECK_EQ(describe(tracker, data).id, 0);
    deallocate(tracker, data);
    CHECK(has_sizes(tracker, 100, 0, 0) && record_count(tracker) == 1);
    tfp_allocator *allocator = tfp_tracker_allocator(tracker);
    tfp_allocator_stats stats;
    CHECK(allocator->ops->clear_stats(allocator) && allocator->ops->stats(allocator, &stats));
    CHECK_EQ(stats.num_allocs, 0);
    tfp_tracker_release(tracker);
}

TEST(an_embedders_allocator_supplies_the_sizes) {
    tfp_allocator_ops ops = {.name = rounding_name,
                             .allocate = rounding_allocate,
                             .deallocate = rounding_deallocate,
                             .requested_size = rounding_requested,
                             .allocated_size = rounding_allocated};
    tfp_allocator base = {.ops = &ops, .tracks_sizes = true};
    tfp_tracker *tracker = tracker_over(&base, false);
    tfp_allocator *allocator = tfp_tracker_allocator(tracker);
    CHECK(!strcmp(allocator->ops->name(allocator), "rounding"));
    CHECK(!allocator->ops->stats(allocator, NULL) && !allocator->ops->clear_stats(allocator));
    CHECK(!allocate(tracker, 0));
    void *data = allocate(tracker, 100);
    CHECK(describe(tracker, data).requested_size == 100 && has_sizes(tracker, 128, 128, 128));
    deallocate(tracker, data);
    ops.allocated_size = NULL;
    deallocate(tracker, allocate(tracker, 10));
    CHECK(has_sizes(tracker, 138, 128, 0));
    tfp_tracker_release(tracker);
}

TEST(trackers_nest_to_a_limit) {
    tfp_tracker *inner = tracker_over(tfp_cpu_allocator(), true), *outer = inner, *next;
    tfp_allocator_retain(tfp_tracker_allocator(inner));
    int depth = 1;
    for (; !tfp_tracker_new(tfp_tracker_allocator(outer), false, &next); depth++) {
        tfp_tracker_release(outer);
        outer = next;
    }
    CHECK_EQ(depth, 256);
    deallocate(inner, allocate(inner, 7));
    void *data = allocate(outer, 50);
    CHECK(has_sizes(inner, 57, 50, 50) && has_sizes(outer, 50, 50, 50));
    CHECK_EQ(describe(outer, data).id, 2);
    tfp_tracker_release(inner);
    tfp_tracker_release(outer);
    deallocate(outer, data);
}

TEST(each_allocation_failure_changes_nothing) {
    tfp_tracker *inner = NULL, *outer;
    CHECK_EACH_FAILURE(tfp_tracker_new(tfp_cpu_allocator(), true, &inner), !inner);
    outer = tracker_over(tfp_tracker_allocator(inner), true);
    void *data[40];
    for (size_t i = 0; i < COUNT_OF(data); i++) {
        CHECK_EACH_FAILURE(tfp_allocator_allocate(tfp_tracker_allocator(outer), 64, 10, &data[i]),
                           has_sizes(inner, 10 * i, 10 * i, 10 * i) && record_count(inner) == i &&
                               has_sizes(outer, 10 * i, 10 * i, 10 * i) &&
                               record_count(outer) == i);
    }
    hook_refuse(0, FOREVER);
    for (size_t i = 0; i < COUNT_OF(data); i++)
        deallocate(outer, data[i]);
    hook_refuse(0, 0);
    CHECK_EQ(record_count(outer), 2 * COUNT_OF(data));
    tfp_tracker_release(inner);
    tfp_tracker_release(outer);
}

static tfp_tracker *shared;
static atomic_size_t shared_total;

static void *churn(void *index) {
    uint64_t seed = (uintptr_t)index;
    void *live[200] = {0};
    size_t sizes[COUNT_OF(live)];
    for (size_t step = 0; step < 3000 + COUNT_OF(live); step++) {
        size_t slot = step < 3000 ? random_below(&seed, COUNT_OF(live)) : step - 3000;
        if (live[slot])
            CHECK_EQ(describe(shared, live[slot]).requested_size, sizes[slot]);
        deallocate(shared, live[slot]);
        sizes[slot] = step < 3000 ? random_below(&seed, 300) : 0;
        live[slot] = step < 3000 ? allocate(shared, sizes[slot]) : NULL;
        shared_total += sizes[slot];
    }
    return NULL;
}

TEST(threads_share_a_tracker) {
    shared = tracker_over(tfp_cpu_allocator(), true);
    run_threads(4, churn);
    tfp_tracker_sizes sizes = tfp_tracker_read_sizes(shared);
    CHECK(sizes.total_bytes == shared_total && !sizes.live_bytes);
    CHECK_EQ(record_count(shared), 4 * 3000 * 2);
    tfp_tracker_release(shared);
}
