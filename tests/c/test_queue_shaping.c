#include "check.h"

#define MILLISECOND INT64_C(1000000)
#define LENGTHS(...)                                                                               \
    {                                                                                              \
        COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]) {                                        \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

static const int64_t unknown[] = {-1, -1};
static const tfp_queue_component rows = {.item_size = 1, .rank = 1, .dims = unknown};
static tfp_queue *queue;

static tfp_status open_queue(int64_t capacity, tfp_queue_shaping shaping) {
    tfp_queue_options options = {
        .components = &rows, .component_count = 1, .capacity = capacity, .shaping = shaping};
    return tfp_queue_new(&options, &queue, NULL);
}

static tfp_status put(const char *word) {
    int64_t length = (int64_t)strlen(word);
    return tfp_queue_enqueue(queue, &(tfp_tensor){word, 1, &length}, TFP_NO_TIMEOUT);
}

/* `expected` has '.' for padding. The mask is checked with it. */
static void expect(tfp_dequeue_request request, const char *expected) {
    tfp_queue_column column;
    request.with_mask = true;
    CHECK_OK(tfp_queue_dequeue(queue, &request, TFP_NO_TIMEOUT, &column));
    CHECK_EQ(column.size, strlen(expected));
    CHECK_EQ(column.mask_rank, column.rank);
    for (size_t i = 0; i < column.size; i++) {
        CHECK_EQ(((char *)column.data)[i], expected[i] == '.' ? 0 : expected[i]);
        CHECK_EQ(((bool *)tfp_block_data(column.mask))[i], expected[i] != '.');
    }
    tfp_block_release(column.block);
    tfp_block_release(column.mask);
}

#define REQUEST(name, ...) ((tfp_dequeue_request){.kind = TFP_DEQUEUE_##name, .count = __VA_ARGS__})

TEST(pad_to_takes_the_smallest_that_fits_and_refuses_the_rest) {
    CHECK_OK(open_queue(-1, (tfp_queue_shaping){.pad_to = LENGTHS(2, 4)}));
    CHECK(!put("a") && !put("bbb") && !put("cc") && !put("d"));
    CHECK_EQ(put("eeeee"), TFP_INVALID);
    expect(REQUEST(MANY, 2), "a...bbb.");
    expect(REQUEST(MANY, 1), "cc");
    expect(REQUEST(ONE, 1), "d");
    tfp_queue_release(queue);
}

TEST(a_multiple_serves_beyond_pad_to) {
    tfp_queue_shaping shaping = {.pad_left = true, .pad_to = LENGTHS(2), .pad_to_multiple = 3};
    CHECK_OK(open_queue(-1, shaping));
    CHECK(!put("a") && !put("bbbb") && !put(""));
    expect(REQUEST(MANY, 1), ".a");
    expect(REQUEST(MANY, 2), "..bbbb......");
    tfp_queue_release(queue);
}

TEST(a_matrix_is_padded_above_and_to_the_left) {
    tfp_queue_component matrix = {.item_size = 1, .rank = 2, .dims = unknown};
    tfp_queue_options options = {
        .components = &matrix, .component_count = 1, .capacity = -1, .shaping.pad_left = true};
    CHECK_OK(tfp_queue_new(&options, &queue, NULL));
    CHECK_OK(tfp_queue_enqueue(queue, &(tfp_tensor){"ab", 2, (int64_t[]){2, 1}}, 0));
    CHECK_OK(tfp_queue_enqueue(queue, &(tfp_tensor){"cd", 2, (int64_t[]){1, 2}}, 0));
    expect(REQUEST(MANY, 2), ".a.b..cd");
    tfp_queue_release(queue);
}

TEST(bad_shapings_are_refused) {
    CHECK_EQ(open_queue(-1, (tfp_queue_shaping){.pad_to = LENGTHS(2, 2)}), TFP_INVALID);
    CHECK_EQ(open_queue(-1, (tfp_queue_shaping){.buckets = LENGTHS(0)}), TFP_INVALID);
    CHECK_EQ(open_queue(-1, (tfp_queue_shaping){.pad_to_multiple = -1}), TFP_INVALID);
}

TEST(the_budget_counts_padded_tokens) {
    CHECK_OK(open_queue(-1, (tfp_queue_shaping){.pad_to_multiple = 2}));
    CHECK(!put("a") && !put("b") && !put("ccc") && !put("ddddddddd") && !put("eee") && !put("f"));
    tfp_dequeue_request request = REQUEST(UP_TO, 9, .max_tokens = 8);
    expect(request, "a.b.");
    expect(request, "ccc.");
    expect(request, "ddddddddd.");
    expect(request, "eee.f..."); /* with no wait, since nothing more could fit */
    tfp_queue_release(queue);
}

TEST(like_lengths_leave_together_and_closing_drains_them_all) {
    CHECK_OK(open_queue(-1, (tfp_queue_shaping){.buckets = LENGTHS(1, 3)}));
    CHECK(!put("zzzz") && !put("yyyyy") && !put("aa") && !put("b") && !put("ccc") && !put("d"));
    CHECK_OK(put("ee"));
    expect(REQUEST(ONE, 1), "zzzz");
    expect(REQUEST(MANY, 2), "aa.ccc");
    expect(REQUEST(BATCH, 2, .max_wait = -1), "bd");
    tfp_queue_close(queue, false);
    tfp_queue_column column;
    CHECK_EQ(tfp_queue_dequeue(queue, &REQUEST(MANY, 2), 0, &column), TFP_OUT_OF_RANGE);
    expect(REQUEST(UP_TO, 2), "yyyyy");
    expect(REQUEST(UP_TO, 2), "ee");
    tfp_queue_release(queue);
}

TEST(what_is_overdue_leaves_before_a_full_bucket) {
    CHECK_OK(open_queue(-1, (tfp_queue_shaping){.buckets = LENGTHS(1)}));
    CHECK(!put("rare") && !put("a") && !put("b"));
    sleep_ms(20);
    expect(REQUEST(BATCH, 2, .max_wait = 10 * MILLISECOND), "rare");
    CHECK_EQ(tfp_queue_size(queue), 2);
    tfp_queue_release(queue);
}

static void *fill_or_take(void *argument) {
    if (argument)
        CHECK(!put("a") && !put("bb") && !put("c") && !put("dd") && !put("ee"));
    else
        expect(REQUEST(MANY, 3), "bbddee");
    return NULL;
}

TEST(a_small_capacity_cannot_keep_every_bucket_short) {
    CHECK_OK(open_queue(1, (tfp_queue_shaping){.buckets = LENGTHS(1)}));
    run_threads(2, fill_or_take);
    expect(REQUEST(MANY, 2), "ac");
    tfp_queue_release(queue);
}

TEST(a_refused_mask_loses_nothing) {
    CHECK_OK(open_queue(-1, (tfp_queue_shaping){.buckets = LENGTHS(2)}));
    CHECK(!put("long") && !put("a") && !put("bb"));
    tfp_queue_column column;
    tfp_dequeue_request request = REQUEST(MANY, 2, .with_mask = true);
    CHECK_EACH_FAILURE(tfp_queue_dequeue(queue, &request, 0, &column), tfp_queue_size(queue) == 3);
    CHECK(!memcmp(column.data, "a\0bb", 4));
    tfp_block_release(column.block);
    tfp_block_release(column.mask);
    tfp_queue_release(queue);
}

TEST(two_threads_pad_a_large_batch_of_large_or_small_rows) {
    static char items[400 * KIB + 64];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof items; i++)
        items[i] = (char)(1 + random_below(&seed, 100));
    const size_t widths[] = {400 * KIB, 90 * KIB};
    for (size_t round = 0; round < COUNT_OF(widths); round++) {
        size_t width = widths[round], count = 9 * MIB / width;
        CHECK_OK(open_queue(-1, (tfp_queue_shaping){0}));
        for (size_t i = 0; i < count; i++) {
            int64_t length = (int64_t)(width - 7 * i);
            CHECK_OK(tfp_queue_enqueue(queue, &(tfp_tensor){items + i % 64, 1, &length}, 0));
        }
        tfp_queue_column column;
        CHECK_OK(tfp_queue_dequeue(queue, &REQUEST(MANY, count), 0, &column));
        for (size_t i = 0; i < count; i++) {
            const char *row = (char *)column.data + i * width;
            CHECK(!memcmp(row, items + i % 64, width - 7 * i) && (!i || !row[width - 1]));
        }
        tfp_block_release(column.block);
        tfp_queue_release(queue);
    }
}
