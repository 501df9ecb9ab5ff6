/* The Allocator interface, and the runtime's own allocator. */
#include "block.h"

static struct {
    _Atomic int64_t num_allocs, bytes_in_use, peak_bytes_in_use, largest_alloc_size;
} cpu_stats;

static void raise_to(_Atomic int64_t *figure, int64_t value) {
    int64_t seen = TFP__GET(*figure);
    while (seen < value && !atomic_compare_exchange_weak(figure, &seen, value)) {
    }
}

static const char *cpu_name(tfp_allocator *self) {
    (void)self;
    return "cpu";
}

static tfp_status cpu_allocate(tfp_allocator *self, size_t alignment, size_t size, void **out) {
    (void)self;
    tfp_block *block;
    tfp_status status =
        tfp_block_new_with(size, alignment, TFP_UNCOUNTED | TFP_NO_RECLAIM, NULL, NULL, &block);
    if (status)
        return status;
    cpu_stats.num_allocs++;
    int64_t in_use = atomic_fetch_add(&cpu_stats.bytes_in_use, (int64_t)size) + (int64_t)size;
    raise_to(&cpu_stats.peak_bytes_in_use, in_use);
    raise_to(&cpu_stats.largest_alloc_size, (int64_t)size);
    *out = tfp_block_data(block);
    return TFP_OK;
}

static void cpu_deallocate(tfp_allocator *self, void *data) {
    (void)self;
    tfp_block *block = tfp_block_of(data);
    cpu_stats.bytes_in_use -= (int64_t)tfp_block_size(block);
    tfp_block_release(block);
}

static bool cpu_read_stats(tfp_allocator *self, tfp_allocator_stats *out) {
    (void)self;
    *out = (tfp_allocator_stats){cpu_stats.num_allocs, cpu_stats.bytes_in_use,
                                 cpu_stats.peak_bytes_in_use, cpu_stats.largest_alloc_size,
                                 (int64_t)tfp_max_bytes()};
    return true;
}

static bool cpu_clear_stats(tfp_allocator *self) {
    (void)self;
    cpu_stats.num_allocs = 0;
    cpu_stats.largest_alloc_size = 0;
    cpu_stats.peak_bytes_in_use = TFP__GET(cpu_stats.bytes_in_use);
    return true;
}

tfp_allocator *tfp_cpu_allocator(void) {
    static const tfp_allocator_ops ops = {.name = cpu_name,
                                          .allocate = cpu_allocate,
                                          .deallocate = cpu_deallocate,
                                          .stats = cpu_read_stats,
                                          .clear_stats = cpu_clear_stats};
    static tfp_allocator allocator = {.ops = &ops, .accounted = true};
    return &allocator;
}

tfp_status tfp_allocator_allocate(tfp_allocator *allocator, size_t alignment, size_t size,
                                  void **out) {
    if (!tfp__is_alignment(alignment))
        return TFP_INVALID;
    return size > TFP__MAX_SIZE ? TFP_NO_MEMORY
                                : allocator->ops->allocate(allocator, alignment, size, out);
}

void tfp_allocator_deallocate(tfp_allocator *allocator, void *data) {
    if (data)
        allocator->ops->deallocate(allocator, data);
}

void tfp_allocator_retain(tfp_allocator *allocator) {
    if (allocator && allocator->ops->retain)
        allocator->ops->retain(allocator);
}

void tfp_allocator_release(tfp_allocator *allocator) {
    if (allocator && allocator->ops->release)
        allocator->ops->release(allocator);
}

tfp_allocation tfp_allocator_describe(tfp_allocator *allocator, const void *data) {
    const tfp_allocator_ops *ops = allocator->ops;
    if (!allocator->tracks_sizes || !data)
        return (tfp_allocation){0};
    size_t requested = ops->requested_size ? ops->requested_size(allocator, data) : 0;
    return (tfp_allocation){requested,
                            ops->allocated_size ? ops->allocated_size(allocator, data) : requested,
                            ops->allocation_id ? ops->allocation_id(allocator, data) : 0};
}

static void return_to_allocator(void *data, size_t size, void *allocator) {
    (void)size;
    tfp_allocator_deallocate(allocator, data);
    tfp_allocator_release(allocator);
}

tfp_status tfp__block_new_from(tfp_allocator *allocator, size_t alignment, size_t size,
                               unsigned flags, tfp_block **out) {
    void *data;
    tfp_status status = tfp_allocator_allocate(allocator, alignment, size, &data);
    if (status && !(flags & TFP_NO_RECLAIM)) {
        tfp__reclaim(status);
        status = tfp_allocator_allocate(allocator, alignment, size, &data);
    }
    if (status)
        return status;
    status = tfp_block_adopt(data, size, flags | (allocator->accounted ? TFP__PREPAID : 0),
                             return_to_allocator, allocator, out);
    if (status) {
        tfp_allocator_deallocate(allocator, data);
        return status;
    }
    tfp_allocator_retain(allocator);
    if (flags & TFP_ZEROED)
        memset(data, 0, size);
    return TFP_OK;
}

tfp_status tfp_block_new_from(tfp_allocator *allocator, size_t size, unsigned flags,
                              tfp_block **out) {
    if (!allocator)
        return tfp_block_new(size, flags, out);
    return tfp__block_new_from(allocator, flags & TFP_ALIGNED ? 64 : 16, size, flags, out);
}
