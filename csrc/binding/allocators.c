#include "allocators.h"

#include "../memory/block.h"
#include "handles.h"

intptr_t tfp_py_allocate_raw(tfp_allocator *allocator, size_t alignment, size_t size) {
    void *data;
    tfp_block *block;
    tfp_status status = tfp_allocator_allocate(allocator, alignment, size, &data);
    if (status)
        return -(intptr_t)status;
    unsigned flags = TFP_UNCOUNTED | TFP_NO_RECLAIM | (allocator->accounted ? TFP__PREPAID : 0);
    status = tfp_block_adopt(data, size, flags, return_to_allocator, allocator, &block);
    if (status) {
        tfp_allocator_deallocate(allocator, data);
        return -(intptr_t)status;
    }
    tfp_allocator_retain(allocator);
    return tfp_py_take(block);
}
