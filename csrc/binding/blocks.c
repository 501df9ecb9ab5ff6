#include "blocks.h"

#include "../memory/block.h"
#include "interpreter.h"

#include <stdlib.h>

static tfp_block *block_at(intptr_t key) {
    return tfp_block_of((void *)key);
}

/* No other thread has seen the block yet, so its pin needs no atomic update. */
static intptr_t key_of_new(tfp_block *block, void *key, size_t size) {
    TFP__SET(block->state, TFP__GET(block->state) + TFP__PIN);
    tfp_py_track((intptr_t)key, size);
    return (intptr_t)key;
}

static inline intptr_t new_block(int64_t request, tfp_allocator *allocator, size_t alignment) {
    size_t size = (size_t)request & (TFP_PY_UNINITIALIZED - 1);
    unsigned flags = (request & TFP_PY_UNINITIALIZED ? 0 : TFP_ZEROED) |
                     (request & TFP_PY_UNCOUNTED ? TFP_UNCOUNTED : 0) | TFP_ALIGNED |
                     TFP_NO_RECLAIM;
    tfp_block *block;
    void *gil = tfp_py_gil_drop((flags & TFP_ZEROED) && size >= TFP_PY_LONG_JOB);
    tfp_status status = allocator ? tfp__block_new_from(allocator, alignment, size, flags, &block)
                                  : tfp_block_new(size, flags, &block);
    tfp_py_gil_take(gil);
    if (status)
        return -(intptr_t)status;
    return key_of_new(block, allocator ? block + 1 : tfp_block_data(block), size);
}

intptr_t tfp_py_new(int64_t request) {
    return new_block(request, NULL, 64);
}

intptr_t tfp_py_new_from(int64_t request, tfp_allocator *allocator, size_t alignment) {
    return new_block(request, allocator, alignment);
}

static void call_free_function(void *data, size_t size, void *function) {
    (void)size;
    ((void (*)(void *))(uintptr_t)function)(data);
}

intptr_t tfp_py_adopt(uintptr_t address, size_t size, uintptr_t free_function) {
    tfp_block *block;
    tfp_status status =
        tfp_block_adopt((void *)address, size, TFP_NO_RECLAIM,
                        free_function ? call_free_function : NULL, (void *)free_function, &block);
    return status ? -(intptr_t)status : key_of_new(block, block + 1, size);
}

intptr_t tfp_py_buffers(size_t count) {
    tfp_block *block;
    tfp_status status = tfp_buffer_new(count, TFP_ALIGNED | TFP_NO_RECLAIM, &block);
    return status ? -(intptr_t)status
                  : key_of_new(block, tfp_block_data(block), tfp_block_size(block));
}

intptr_t tfp_py_buffer_copy(uintptr_t address, size_t length) {
    tfp_block *block;
    void *gil = tfp_py_gil_drop(length >= TFP_PY_LONG_JOB);
    tfp_status status = tfp_buffer_from_bytes((void *)address, length, TFP_NO_RECLAIM, &block);
    tfp_py_gil_take(gil);
    return status ? -(intptr_t)status
                  : key_of_new(block, tfp_block_data(block), sizeof(tfp_buffer) + length);
}

intptr_t tfp_py_pin(uintptr_t address) {
    return tfp_block_pin(tfp_block_of((void *)address)) ? 0 : (intptr_t)address;
}

uintptr_t tfp_py_data(intptr_t key) {
    return (uintptr_t)tfp_block_data(block_at(key));
}

size_t tfp_py_size(intptr_t key) {
    return tfp_block_size(block_at(key));
}

void tfp_py_close(intptr_t key) {
    tfp_block_close(block_at(key));
}

void tfp_py_disown(intptr_t key) {
    tfp_block *block = block_at(key);
    uint64_t state = atomic_load(&block->state);
    tfp_py_untrack(key);
    while (!(state & TFP__CLOSED) &&
           !tfp__block_transition(block, &state, state | TFP__DISOWNED | TFP__UNCOUNTED)) {
    }
}

static bool buffers_call_foreign_code(const tfp__extension *extension) {
    const tfp_buffer *buffers = extension->data;
    for (size_t i = 0; i < extension->size / sizeof *buffers; i++) {
        if (buffers[i].data_deallocator && buffers[i].data_deallocator != tfp_buffer_free_data)
            return true;
    }
    return false;
}

static bool releases_slowly(const tfp__extension *extension) {
    if (extension->deallocator == buffers_finalize)
        return buffers_call_foreign_code(extension);
    if (extension->deallocator == call_free_function)
        return (uintptr_t)extension->context != TFP__LIBC_FREE ||
               extension->size >= TFP_PY_LONG_JOB;
    return extension->size >= TFP_PY_LONG_JOB && !tfp__worker_has_room();
}

void tfp_py_drop(intptr_t key) {
    tfp_block *block = block_at(key);
    uint64_t state = atomic_load_explicit(&block->state, memory_order_acquire);
    tfp_py_untrack(key);
    if (TFP__LIKELY(state == (TFP__REFERENCE | TFP__PIN) && tfp__block_free_cached(block)))
        return;
    void *gil =
        tfp_py_gil_drop((state & TFP__EXTENDED) && releases_slowly(tfp__extension_of(block)));
    while (!tfp__block_transition(block, &state, tfp__closed(state) - TFP__PIN)) {
    }
    tfp_py_gil_take(gil);
}

void tfp_py_abandon(intptr_t key) {
    tfp_block *block = block_at(key);
    tfp__extension *extension = tfp__extension_of(block);
    tfp_py_untrack(key);
    /* Adopted bytes have a separate header, which is of no use to C. */
    if ((atomic_load(&block->state) & TFP__EXTENDED) && (extension->flags & TFP__FOREIGN) &&
        (!extension->deallocator || extension->deallocator == call_free_function)) {
        extension->deallocator = NULL;
        tfp_block_close(block);
    }
    tfp_block_unpin(block);
}

uintptr_t tfp_py_deallocator(intptr_t key) {
    tfp_block *block = block_at(key);
    bool is_adopted = (atomic_load(&block->state) & TFP__EXTENDED) &&
                      tfp__extension_of(block)->deallocator == call_free_function;
    return is_adopted ? (uintptr_t)tfp__extension_of(block)->context : (uintptr_t)tfp_block_release;
}

uintptr_t tfp_py_buffer_deallocator(void) {
    return (uintptr_t)tfp_buffer_free_data;
}
