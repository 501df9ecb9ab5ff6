#include "check.h"

static char order[8];

static void note(void *data, size_t length) {
    strncat(order, data, length);
}

TEST(each_element_is_deallocated_once_in_order) {
    tfp_block *block;
    CHECK_EACH_FAILURE(tfp_buffer_new(3, 0, &block), true);
    tfp_buffer *buffers = tfp_block_data(block);
    CHECK(all_bytes_are(buffers, 3 * sizeof *buffers, 0));
    buffers[0] = (tfp_buffer){"ab", 1, note};
    buffers[2] = (tfp_buffer){"cd", 2, note};
    CHECK_OK(tfp_block_pin(block));
    tfp_block_release(block);
    CHECK(!order[0]);
    tfp_block_unpin(block);
    CHECK(!strcmp(order, "acd"));
    CHECK_EQ(tfp_buffer_new(SIZE_MAX / sizeof *buffers + 2, 0, &block), TFP_NO_MEMORY);
}

TEST(a_copy_owns_its_bytes) {
    static char bytes[100000];
    memset(bytes, 'x', sizeof bytes);
    for (size_t length = 0; length <= sizeof bytes; length = length ? length * 10 : 1) {
        tfp_block *block;
        CHECK_EACH_FAILURE(tfp_buffer_from_bytes(bytes, length, 0, &block), true);
        tfp_buffer *buffer = tfp_block_data(block);
        CHECK(buffer->data != bytes && all_bytes_are(buffer->data, length, 'x'));
        CHECK(buffer->length == length && buffer->data_deallocator == tfp_buffer_free_data);
        CHECK_EQ(stats_now().live_bytes, length + sizeof *buffer);
        CHECK_EQ(stats_now().live_count, 1);
        tfp_block_release(block);
    }
    tfp_buffer_free_data(NULL, 0);
}

TEST(a_copy_is_given_back_when_its_buffer_passes_the_limit) {
    tfp_block *block;
    tfp_set_max_bytes(4 + sizeof(tfp_buffer) - 1);
    CHECK_EQ(tfp_buffer_from_bytes("abcd", 4, 0, &block), TFP_LIMIT);
    CHECK_EQ(stats_now().live_bytes, 0);
}
