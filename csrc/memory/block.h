/* A block's layout and state word, for the files that build on blocks. */
#ifndef TFP_BLOCK_H
#define TFP_BLOCK_H

#include "internal.h"

#pragma GCC visibility push(hidden)

/* The state word: four flags, then two counts. References keep a block open, and pins keep its
 * bytes. */
#define TFP__CLOSED UINT64_C(1)
#define TFP__DISOWNED UINT64_C(2)  /* out of the figures */
#define TFP__EXTENDED UINT64_C(4)  /* a tfp__extension, not the bytes, follows the header */
#define TFP__UNCOUNTED UINT64_C(8) /* the same bit as TFP_UNCOUNTED */
#define TFP__PIN (UINT64_C(1) << 16)
#define TFP__REFERENCE (UINT64_C(1) << 38)
#define TFP__PINS (TFP__REFERENCE - TFP__PIN)
#define TFP__REFERENCES (~(TFP__REFERENCE - 1))

/* Flags beyond the public ones. */
enum {
    TFP__PREPAID = 256, /* the bytes were charged by whoever allocated them */
    TFP__FOREIGN = 512  /* the bytes are not the runtime's */
};

typedef struct tfp__extension {
    void *data;
    size_t size;
    tfp_deallocator deallocator;
    void *context;
    void *storage; /* the cell or span that holds `data`, if it is ours */
    bool in_span;
    unsigned flags;
    tfp__job job;
} tfp__extension;

static inline tfp__extension *tfp__extension_of(const tfp_block *block) {
    return (tfp__extension *)(uintptr_t)(block + 1);
}

/* Pops a cached cell for a small block, or returns NULL if anything at all needs more thought. */
static TFP__INLINE tfp_block *tfp__block_new_cached(size_t size, bool aligned) {
    enum { OVERHEAD = TFP__HEADER + (TFP__ASAN ? TFP__REDZONE : 0) };
    tfp__thread *thread = tfp__attached.thread;
    if (!TFP__LIKELY(size <= TFP__MAX_CELL - OVERHEAD && tfp__is_attached() &&
                     tfp__cache_enter(thread, UINT8_MAX)))
        return NULL;
    _Atomic tfp__bin *bin = &thread->bins[tfp__class_for(size + OVERHEAD, aligned)];
    tfp_block *block = tfp__bin_first(TFP__GET(*bin));
    int64_t tally = TFP__GET(thread->tally) + TFP__TALLY_BLOCK + (int64_t)size;
    if (!TFP__LIKELY(block))
        return tfp__cache_leave(thread), NULL;
    if (!TFP__LIKELY((int32_t)tally <= TFP__GET(thread->highest_bytes))) {
        if ((int32_t)tally > TFP__REPORT_BYTES)
            return tfp__cache_leave(thread), NULL;
        TFP__SET(thread->highest_bytes, (int32_t)tally);
    }
    TFP__SET(*bin, TFP__GET(block->state));
    tfp__cache_leave(thread);
    TFP__SET(thread->tally, tally);
    TFP__SET(block->state, TFP__REFERENCE);
    block->size = (uint32_t)size;
    TFP__ASAN_ALLOW(block + 1, size);
    return block;
}

/* The reverse, for a counted, inline block that no other thread can reach. */
static TFP__INLINE bool tfp__block_free_cached(tfp_block *block) {
    tfp__thread *thread = tfp__attached.thread;
    if (!TFP__LIKELY(tfp__is_attached() && tfp__cache_enter(thread, TFP__CLAIMED)))
        return false;
    size_t index = block->size_class;
    int64_t tally = TFP__GET(thread->tally) - TFP__TALLY_BLOCK - block->size;
    tfp__bin bin = TFP__GET(thread->bins[index]);
    if (!TFP__LIKELY(tfp__bin_room(bin) && (int32_t)tally >= -TFP__REPORT_BYTES))
        return tfp__cache_leave(thread), false;
    TFP__ASAN_FORBID(block + 1, tfp__round_up(block->size, 16));
    TFP__SET(thread->bins[index], tfp__bin_pushed(bin, block));
    tfp__cache_leave(thread);
    TFP__SET(thread->tally, tally);
    return true;
}

/* The state of a block that has just lost all of its references. */
static inline uint64_t tfp__closed(uint64_t state) {
    return (state & ~TFP__REFERENCES) | TFP__CLOSED;
}

/* Swaps the state word and does all that follows from the change. If the word was not `*expected`,
 * it updates that and returns false. */
bool tfp__block_transition(tfp_block *block, uint64_t *expected, uint64_t desired);

/* As tfp_block_new_from, with any alignment. `allocator` must not be NULL. */
tfp_status tfp__block_new_from(tfp_allocator *allocator, size_t alignment, size_t size,
                               unsigned flags, tfp_block **out);

#pragma GCC visibility pop
#endif
