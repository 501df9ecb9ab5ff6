/* TF_Buffer. */
#include "../memory/block.h"

static void buffers_finalize(void *data, size_t size, void *context) {
    (void)context;
    tfp_buffer *buffers = data;
    for (size_t i = 0; i < size / sizeof *buffers; i++) {
        if (buffers[i].data_deallocator)
            buffers[i].data_deallocator((void *)(uintptr_t)buffers[i].data, buffers[i].length);
    }
}

tfp_status tfp_buffer_new(size_t count, unsigned flags, tfp_block **out) {
    return tfp_block_new_with(tfp__multiply(count, sizeof(tfp_buffer)), 16, flags | TFP_ZEROED,
                              buffers_finalize, NULL, out);
}

tfp_status tfp_buffer_from_bytes(const void *bytes, size_t length, unsigned flags,
                                 tfp_block **out) {
    tfp_block *copy;
    unsigned copy_flags = (flags & TFP_NO_RECLAIM) | TFP_UNCOUNTED | TFP_ALIGNED;
    tfp_status status = tfp_block_new(length, copy_flags, &copy);
    if (status)
        return status;
    if ((status = tfp_buffer_new(1, flags, out))) {
        tfp_block_release(copy);
        return status;
    }
    void *data = tfp_block_data(copy);
    if (length)
        memcpy(data, bytes, length);
    *(tfp_buffer *)tfp_block_data(*out) = (tfp_buffer){data, length, tfp_buffer_free_data};
    return TFP_OK;
}

void tfp_buffer_free_data(void *data, size_t length) {
    (void)length;
    if (data)
        tfp_block_close(tfp_block_of(data));
}
