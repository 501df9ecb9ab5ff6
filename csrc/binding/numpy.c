#include "numpy.h"

#include "../memory/internal.h"

static void *array_memory(size_t size, unsigned flags) {
    tfp_block *block;
    return tfp_block_new(size, flags | TFP_ALIGNED, &block) ? NULL : tfp_block_data(block);
}

static void *array_malloc(void *context, size_t size) {
    (void)context;
    return array_memory(size, 0);
}

static void *array_calloc(void *context, size_t count, size_t size) {
    (void)context;
    return array_memory(tfp__multiply(count, size), TFP_ZEROED);
}

static void array_free(void *context, void *data, size_t size) {
    (void)context;
    (void)size;
    if (data)
        tfp_block_release(tfp_block_of(data));
}

/* NumPy grows some arrays by a fixed step. Copying each time would be quadratic, so a block that
 * must move gets a quarter more than it had, and stays put while the request is near its size. */
static void *array_realloc(void *context, void *data, size_t size) {
    if (!data)
        return array_memory(size, 0);
    size_t old_size = tfp_block_size(tfp_block_of(data)), roomy = old_size + old_size / 4;
    if (size <= old_size && size >= old_size - old_size / 4)
        return data;
    void *moved = size > old_size && size < roomy ? array_memory(roomy, TFP_NO_RECLAIM) : NULL;
    if (!moved && !(moved = array_memory(size, 0)))
        return size <= old_size ? data : NULL;
    memcpy(moved, data, size < old_size ? size : old_size);
    array_free(context, data, old_size);
    return moved;
}

uintptr_t tfp_py_numpy_handler(void) {
    static struct {
        char name[127];
        uint8_t version;
        void *context;
        void *(*malloc)(void *context, size_t size);
        void *(*calloc)(void *context, size_t count, size_t size);
        void *(*realloc)(void *context, void *data, size_t size);
        void (*free)(void *context, void *data, size_t size);
    } handler = {"tfptr", 1, NULL, array_malloc, array_calloc, array_realloc, array_free};
    return (uintptr_t)&handler;
}
