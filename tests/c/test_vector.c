#include "check.h"

static bool holds(const tfp_vector *vector, const char *text) {
    size_t length = strlen(text);
    return tfp_vector_size(vector, 1) == length &&
           (!length || !memcmp(vector->begin, text, length));
}

TEST(splice_inserts_erases_and_assigns) {
    tfp_vector vector = {0};
    CHECK_OK(tfp_vector_splice(&vector, 1, 0, 0, NULL, 0));
    CHECK(holds(&vector, ""));
    CHECK_OK(tfp_vector_splice(&vector, 1, 0, 0, "adf", 3));
    CHECK_OK(tfp_vector_splice(&vector, 1, 1, 0, "bc", 2));
    CHECK_OK(tfp_vector_splice(&vector, 1, 4, 0, "e", 1));
    CHECK(holds(&vector, "abcdef"));
    CHECK_OK(tfp_vector_splice(&vector, 1, 1, 3, NULL, 0));
    CHECK(holds(&vector, "aef"));
    CHECK_OK(tfp_vector_splice(&vector, 1, 0, 3, "xy", 2));
    CHECK(holds(&vector, "xy"));
    CHECK_EQ(stats_now().live_count, 0);
    CHECK_EQ(stats_now().live_bytes, vector.storage_end - vector.begin);
    tfp_vector_destroy(&vector);
    CHECK(!vector.begin && !vector.end && !vector.storage_end);
    tfp_vector_destroy(&vector);
}

TEST(elements_may_lie_in_the_vector) {
    static const char start[] = "abcdef";
    for (size_t spare = 0; spare <= 16; spare += 16) {
        for (size_t index = 0; index <= 6; index++) {
            for (size_t removed = 0; index + removed <= 6; removed++) {
                for (size_t from = 0; from <= 3; from++) {
                    tfp_vector vector = {0};
                    CHECK_OK(tfp_vector_resize(&vector, 1, 6 + spare));
                    CHECK_OK(tfp_vector_splice(&vector, 1, 0, 6 + spare, start, 6));
                    CHECK_OK(tfp_vector_splice(&vector, 1, index, removed, vector.begin + from, 3));
                    char expected[16] = {0};
                    memcpy(expected, start, index);
                    memcpy(expected + index, start + from, 3);
                    strcat(expected, start + index + removed);
                    CHECK(holds(&vector, expected));
                    tfp_vector_destroy(&vector);
                }
            }
        }
    }
}

TEST(resize_zeroes_what_it_adds) {
    tfp_vector vector = {0};
    CHECK_OK(tfp_vector_resize(&vector, 24, 10));
    memset(vector.begin, 7, 240);
    CHECK_OK(tfp_vector_resize(&vector, 24, 2));
    CHECK_OK(tfp_vector_resize(&vector, 24, 10));
    CHECK(all_bytes_are(vector.begin, 48, 7) && all_bytes_are(vector.begin + 48, 192, 0));
    tfp_vector_destroy(&vector);
}

TEST(bad_ranges_and_sizes_change_nothing) {
    tfp_vector vector = {0};
    CHECK_OK(tfp_vector_splice(&vector, 1, 0, 0, "abcd", 4));
    CHECK_EQ(tfp_vector_splice(&vector, 1, 5, 0, "x", 1), TFP_OUT_OF_RANGE);
    CHECK_EQ(tfp_vector_splice(&vector, 1, 2, 3, NULL, 0), TFP_OUT_OF_RANGE);
    CHECK_EQ(tfp_vector_splice(&vector, 1, 2, SIZE_MAX, NULL, 0), TFP_OUT_OF_RANGE);
    CHECK_EQ(tfp_vector_resize(&vector, 4, SIZE_MAX / 4 + 3), TFP_NO_MEMORY);
    CHECK(holds(&vector, "abcd"));
    tfp_vector_destroy(&vector);
}

TEST(growth_doubles_except_at_a_limit) {
    tfp_vector vector = {0};
    int moves = 0;
    for (size_t i = 0; i < 4096; i++) {
        char *before = vector.begin;
        CHECK_OK(tfp_vector_splice(&vector, sizeof i, i, 0, &i, 1));
        moves += vector.begin != before;
    }
    CHECK_EQ(moves, 13);
    tfp_set_max_bytes(80 * KIB);
    CHECK_OK(tfp_vector_resize(&vector, sizeof(size_t), 4097));
    CHECK_EQ(tfp_vector_resize(&vector, sizeof(size_t), 8192), TFP_LIMIT);
    CHECK_EQ(((size_t *)(void *)vector.begin)[4095], 4095);
    tfp_vector_destroy(&vector);
}

TEST(a_pin_keeps_old_storage) {
    tfp_vector vector = {0};
    CHECK_OK(tfp_vector_splice(&vector, 1, 0, 0, "abc", 3));
    char *old = vector.begin;
    CHECK_OK(tfp_block_pin(tfp_block_of(old)));
    CHECK_OK(tfp_vector_resize(&vector, 1, 100000));
    CHECK(!memcmp(old, "abc", 3));
    tfp_block_unpin(tfp_block_of(old));
    tfp_vector_destroy(&vector);
}

TEST(each_allocation_may_fail) {
    tfp_vector vector = {0};
    CHECK_EACH_FAILURE(tfp_vector_splice(&vector, 1, 0, 0, "abc", 3), !vector.begin);
    CHECK_EACH_FAILURE(tfp_vector_splice(&vector, 1, 1, 1, "xyz", 3), holds(&vector, "abc"));
    CHECK_EACH_FAILURE(tfp_vector_resize(&vector, 1, MIB), holds(&vector, "axyzc"));
    CHECK(!strcmp(vector.begin, "axyzc"));
    tfp_vector_destroy(&vector);
}
