#include "arenas.h"

#include "../memory/arena.h"
#include "interpreter.h"

typedef struct {
    tfp__object_lock lock;
    tfp_arena *arena;
    bool sealed;
} shared_arena;

intptr_t tfp_py_arena_new(tfp_allocator *allocator) {
    shared_arena *shared = tfp__record_new(sizeof *shared);
    if (shared && !tfp_arena_new(allocator, TFP_NO_RECLAIM, &shared->arena)) {
        tfp__object_lock_init(&shared->lock, NULL);
        return (intptr_t)shared;
    }
    tfp__record_free(shared, sizeof *shared);
    return -TFP_NO_MEMORY;
}

intptr_t tfp_py_arena_allocate(intptr_t arena, int64_t size) {
    shared_arena *shared = (shared_arena *)arena;
    void *data = NULL;
    tfp__lock(&shared->lock.mutex);
    size_t bytes_before = shared->arena->chunk_bytes;
    tfp_status status =
        shared->sealed ? TFP_CLOSED : tfp_arena_allocate(shared->arena, (size_t)size, 64, &data);
    size_t bytes = shared->arena->chunk_bytes;
    tfp__unlock(&shared->lock.mutex);
    if (bytes != bytes_before)
        tfp_py_track(arena, bytes);
    if (status)
        return status == TFP_CLOSED ? 0 : -(intptr_t)status;
    void *gil = tfp_py_gil_drop(size >= TFP_PY_LONG_JOB);
    memset(data, 0, (size_t)size);
    tfp_py_gil_take(gil);
    return (intptr_t)data;
}

void tfp_py_arena_seal(intptr_t arena) {
    shared_arena *shared = (shared_arena *)arena;
    tfp__lock(&shared->lock.mutex);
    bool was_sealed = shared->sealed;
    shared->sealed = true;
    tfp__unlock(&shared->lock.mutex);
    if (was_sealed)
        return;
    for (tfp__arena_chunk *chunk = shared->arena->chunks; chunk; chunk = chunk->older) {
        tfp_block_pin(chunk->block);
        tfp_block_release(chunk->block);
    }
}

void tfp_py_arena_free(intptr_t arena) {
    shared_arena *shared = (shared_arena *)arena;
    tfp_py_arena_seal(arena);
    while (shared->arena->chunks) {
        tfp_block *block = shared->arena->chunks->block;
        shared->arena->chunks = shared->arena->chunks->older;
        if (shared->arena->allocator) /* it may use the bytes again without telling the checkers */
            tfp__allow(tfp_block_data(block), tfp_block_size(block), true);
        tfp_block_unpin(block);
    }
    tfp_arena_free(shared->arena);
    tfp_py_untrack(arena);
    tfp__object_lock_destroy(&shared->lock);
    tfp__record_free(shared, sizeof *shared);
}
