#include "allocators.h"

#include "../memory/block.h"
#include "handles.h"

intptr_t tfp_py_allocate_raw(tfp_allocator *allocator, size_t alignment, size_t size) {
    tfp_block *block;
    tfp_status status =
        tfp__block_new_from(allocator, alignment, size, TFP_UNCOUNTED | TFP_NO_RECLAIM, &block);
    return status ? -(intptr_t)status : tfp_py_take(block);
}
