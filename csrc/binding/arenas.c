#include "arenas.h"

#include "../memory/arena.h"

/* A spin lock will do: it is held for a few instructions, or while one chunk is fetched. */
typedef struct {
    tfp_arena *arena;
    atomic_bool busy;
    bool sealed;
} shared_arena;

static void shared_arena_enter(shared_arena *shared) {
    while (atomic_exchange_explicit(&shared->busy, true, memory_order_acquire))
        tfp__yield();
}

static void shared_arena_leave(shared_arena *shared) {
    atomic_store_explicit(&shared->busy, false, memory_order_release);
}

intptr_t tfp_py_arena_new(tfp_allocator *allocator) {
    shared_arena *shared = tfp__record_new(sizeof *shared);
    if (shared && !tfp_arena_new(allocator, TFP_NO_RECLAIM, &shared->arena))
        return (intptr_t)shared;
    tfp__record_free(shared, sizeof *shared);
    return 0;
}

intptr_t tfp_py_arena_allocate(intptr_t arena, int64_t size) {
    shared_arena *shared = (shared_arena *)arena;
    void *data = NULL;
    shared_arena_enter(shared);
    tfp_status status =
        shared->sealed ? TFP_CLOSED : tfp_arena_allocate(shared->arena, (size_t)size, 64, &data);
    shared_arena_leave(shared);
    return status ? -(intptr_t)status : (intptr_t)memset(data, 0, (size_t)size);
}

void tfp_py_arena_seal(intptr_t arena) {
    shared_arena *shared = (shared_arena *)arena;
    shared_arena_enter(shared);
    bool was_sealed = shared->sealed;
    shared->sealed = true;
    shared_arena_leave(shared);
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
        tfp_block_unpin(block);
    }
    tfp_arena_free(shared->arena);
    tfp__record_free(shared, sizeof *shared);
}
