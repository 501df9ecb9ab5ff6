#include "handles.h"

#include "../memory/block.h"
#include "tracemalloc.h"

enum { HANDLE_FLAGS = TFP_ALIGNED | TFP__SEPARABLE };

#define FRESH_HANDLE (TFP__HANDLE | TFP__FLOATING)

intptr_t tfp_py_take(tfp_block *block) {
    atomic_fetch_add(&block->state, FRESH_HANDLE);
    tfp_py_track((intptr_t)block, tfp_block_size(block));
    return (intptr_t)block;
}

static intptr_t handle_or_status(tfp_status status, tfp_block **block) {
    return status ? -(intptr_t)status : tfp_py_take(*block);
}

intptr_t tfp_py_new(size_t size, unsigned flags, tfp_allocator *allocator) {
    tfp_block *block;
    return handle_or_status(tfp_block_new_from(allocator, size, flags | HANDLE_FLAGS, &block),
                            &block);
}

static inline intptr_t quick_handle(int64_t size, unsigned flags) {
    tfp_block *block = tfp__block_new_cached((size_t)size, true, TFP__REFERENCE | FRESH_HANDLE);
    if (!TFP__LIKELY(block)) {
        intptr_t handle = tfp_py_new((size_t)size, flags | TFP_NO_RECLAIM, NULL);
        return handle > 0 ? handle : 0;
    }
    if (flags & TFP_ZEROED)
        memset(block + 1, 0, (size_t)size);
    tfp_py_track((intptr_t)block, (size_t)size);
    return (intptr_t)block;
}

intptr_t tfp_py_zeroed(int64_t size) {
    return size < TFP_PY_LONG_JOB ? quick_handle(size, TFP_ZEROED) : 0;
}

intptr_t tfp_py_uninitialized(int64_t size) {
    return quick_handle(size, 0);
}

intptr_t tfp_py_copy(const char *bytes, int64_t size) {
    intptr_t handle = size < TFP_PY_LONG_JOB ? quick_handle(size, 0) : 0;
    if (handle)
        memcpy(tfp_block_data((tfp_block *)handle), bytes, (size_t)size);
    return handle;
}

static void call_free_function(void *data, size_t size, void *function) {
    (void)size;
    ((void (*)(void *))(uintptr_t)function)(data);
}

intptr_t tfp_py_adopt(size_t size, unsigned flags, uintptr_t address, uintptr_t free_function) {
    tfp_block *block;
    tfp_deallocator deallocator = free_function ? call_free_function : NULL;
    return handle_or_status(
        tfp_block_adopt((void *)address, size, flags, deallocator, (void *)free_function, &block),
        &block);
}

intptr_t tfp_py_buffers(size_t size, unsigned flags) {
    tfp_block *block;
    return handle_or_status(tfp_buffer_new(size / sizeof(tfp_buffer), flags | TFP_ALIGNED, &block),
                            &block);
}

intptr_t tfp_py_buffer_copy(size_t length, unsigned flags, uintptr_t address) {
    tfp_block *block;
    intptr_t handle =
        handle_or_status(tfp_buffer_from_bytes((void *)address, length, flags, &block), &block);
    if (handle > 0)
        tfp_py_track(handle, sizeof(tfp_buffer) + length);
    return handle;
}

intptr_t tfp_py_buffer_from_bytes(const char *bytes, int64_t length) {
    if (length >= TFP_PY_LONG_JOB)
        return 0;
    intptr_t handle = tfp_py_buffer_copy((size_t)length, TFP_NO_RECLAIM, (uintptr_t)bytes);
    return handle > 0 ? handle : 0;
}

uintptr_t tfp_py_share(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    return tfp__block_acquire(block, TFP__HANDLE + TFP__PIN, TFP__HANDLES) ? 0
                                                                           : tfp_py_data(handle);
}

intptr_t tfp_py_pin_owner(uintptr_t address) {
    tfp_block *block = tfp_block_of((void *)address);
    return tfp_block_pin(block) ? 0 : (intptr_t)block;
}

static bool buffers_call_foreign_code(const tfp__extension *extension) {
    const tfp_buffer *buffers = extension->data;
    for (size_t i = 0; i < extension->size / sizeof *buffers; i++) {
        if (buffers[i].data_deallocator && buffers[i].data_deallocator != tfp_buffer_free_data)
            return true;
    }
    return false;
}

static bool ends_bytes(uint64_t desired) {
    return (desired & (TFP__CLOSED | TFP__PINS)) == TFP__CLOSED;
}

/* Whether releasing the bytes can block. It reads them, so the caller must hold a pin. */
static bool ends_slowly(const tfp__extension *extension) {
    if (extension->deallocator == buffers_finalize)
        return buffers_call_foreign_code(extension);
    if (extension->deallocator == call_free_function)
        return !(extension->flags & TFP_BACKGROUND) || !tfp__worker_has_room();
    return extension->size >= TFP_PY_LONG_JOB && !tfp__worker_has_room();
}

typedef enum { END_HANDLE, END_REFERENCE, END_UNRETAINED, END_ALL } ending;

static int handle_end(tfp_block *block, ending what) {
    uint64_t state = atomic_load(&block->state), desired;
    bool closes, pinned;
    do {
        closes = !(state & TFP__CLOSED);
        pinned = false;
        desired = state;
        if (what == END_HANDLE) {
            desired -= TFP__HANDLE;
            closes = closes && !(desired & (TFP__HANDLES | TFP__DISOWNED));
        } else if (!closes || (what == END_UNRETAINED && !(state & TFP__FLOATING))) {
            return TFP_PY_STILL_OPEN;
        } else if (what == END_REFERENCE && state >= 2 * TFP__REFERENCE) {
            desired -= TFP__REFERENCE;
            closes = false;
        }
        if (closes && ends_bytes(desired = tfp__closed(desired))) {
            tfp_py_untrack((intptr_t)block);
            if ((pinned = desired & TFP__EXTENDED))
                desired += TFP__PIN;
        }
    } while (!tfp__block_transition(block, &state, desired));
    return pinned && tfp_py_unpin((intptr_t)block) ? TFP_PY_UNPIN : closes;
}

int tfp_py_drop(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    uint64_t state = atomic_load_explicit(&block->state, memory_order_acquire);
    if (TFP__LIKELY(state == (TFP__REFERENCE | FRESH_HANDLE))) {
        tfp_py_untrack(handle);
        if (TFP__LIKELY(tfp__block_free_cached(block)))
            return 0;
    } else if (state == (TFP__CLOSED | TFP__RELEASED | TFP__HANDLE)) {
        tfp__cell_give(block); /* as above, no other thread can be looking */
        return 0;
    }
    return handle_end(block, END_HANDLE) == TFP_PY_UNPIN ? TFP_PY_UNPIN : 0;
}

/* A small block with one reference and nothing else on it closes in one step. */
static inline bool close_simply(tfp_block *block, uint64_t ignored) {
    uint64_t state = TFP__GET(block->state);
    if ((state | ignored) != (TFP__REFERENCE | FRESH_HANDLE) ||
        !atomic_compare_exchange_strong(&block->state, &state,
                                        TFP__CLOSED | TFP__RELEASED | TFP__HANDLE))
        return false;
    tfp_py_untrack((intptr_t)block);
    tfp__account(-(int64_t)block->size, -1, 0, 0);
    return true;
}

int tfp_py_release(intptr_t handle) {
    if (close_simply((tfp_block *)handle, TFP__FLOATING))
        return TFP_PY_CLOSED;
    return handle_end((tfp_block *)handle, END_REFERENCE);
}

int tfp_py_close_unretained(intptr_t handle) {
    if (close_simply((tfp_block *)handle, 0))
        return TFP_PY_CLOSED;
    return handle_end((tfp_block *)handle, END_UNRETAINED);
}

int tfp_py_close(intptr_t handle) {
    return handle_end((tfp_block *)handle, END_ALL);
}

tfp_status tfp_py_retain(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    bool claimed = atomic_fetch_and(&block->state, ~TFP__FLOATING) & TFP__FLOATING;
    return claimed || tfp_block_retain(block) != TFP_OVERFLOW ? TFP_OK : TFP_OVERFLOW;
}

void tfp_py_unretain(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    uint64_t state = atomic_load(&block->state), desired;
    do {
        desired = state >= 2 * TFP__REFERENCE ? state - TFP__REFERENCE : state | TFP__FLOATING;
    } while (!(state & TFP__CLOSED) &&
             !atomic_compare_exchange_weak(&block->state, &state, desired));
}

void tfp_py_disown(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    uint64_t state = atomic_load(&block->state);
    tfp_py_untrack(handle);
    while (!(state & TFP__CLOSED) &&
           !tfp__block_transition(block, &state, state | TFP__DISOWNED | TFP__UNCOUNTED)) {
    }
}

int64_t tfp_py_count(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    return atomic_load(&block->state) & TFP__FLOATING ? 0 : tfp_block_references(block);
}

bool tfp_py_unpin(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    uint64_t state = atomic_load(&block->state);
    do {
        if (ends_bytes(state - TFP__PIN)) {
            tfp_py_untrack(handle);
            if ((state & TFP__EXTENDED) && ends_slowly(tfp__extension_of(block)))
                return true;
        }
    } while (!tfp__block_transition(block, &state, state - TFP__PIN));
    return false;
}

void tfp_py_unpin_slowly(intptr_t handle) {
    tfp_block_unpin((tfp_block *)handle);
}

uintptr_t tfp_py_deallocator(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    bool is_adopted = (atomic_load(&block->state) & TFP__EXTENDED) &&
                      tfp__extension_of(block)->deallocator == call_free_function;
    return is_adopted ? (uintptr_t)tfp__extension_of(block)->context : (uintptr_t)tfp_block_release;
}

uintptr_t tfp_py_buffer_deallocator(void) {
    return (uintptr_t)tfp_buffer_free_data;
}

uintptr_t tfp_py_data(intptr_t handle) {
    return (uintptr_t)tfp_block_data((tfp_block *)handle);
}

size_t tfp_py_size(intptr_t handle) {
    return tfp_block_size((tfp_block *)handle);
}

uintptr_t tfp_py_inline_data(intptr_t handle) {
    tfp_block *block = (tfp_block *)handle;
    if (!block || (atomic_load(&block->state) & (TFP__CLOSED | TFP__EXTENDED)))
        return 0;
    return (uintptr_t)(block + 1);
}
