#include "arenas.h"

#include "../memory/arena.h"
#include "interpreter.h"

typedef struct {
    intptr_t word;
    tfp_arena *arena;
    bool sealed;
} arena_cycle;

intptr_t tfp_py_arena_new(tfp_allocator *allocator) {
    arena_cycle *self = tfp__record_new(sizeof *self);
    if (self && !tfp_arena_new(allocator, TFP_NO_RECLAIM, &self->arena))
        return (intptr_t)self;
    tfp__record_free(self, sizeof *self);
    return -TFP_NO_MEMORY;
}

void tfp_py_arena_allocate(intptr_t cycle) {
    arena_cycle *self = (arena_cycle *)cycle;
    size_t size = (size_t)self->word, chunk_bytes = self->arena->chunk_bytes;
    void *data = NULL;
    tfp_status status = self->sealed ? TFP_OK : tfp_arena_allocate(self->arena, size, 64, &data);
    if (self->arena->chunk_bytes != chunk_bytes)
        tfp_py_track(cycle, self->arena->chunk_bytes);
    if (data) {
        void *gil = tfp_py_gil_drop(size >= TFP_PY_LONG_JOB);
        memset(data, 0, size);
        tfp_py_gil_take(gil);
    }
    self->word = status ? -(intptr_t)status : (intptr_t)data;
}

void tfp_py_arena_seal(intptr_t cycle) {
    arena_cycle *self = (arena_cycle *)cycle;
    for (tfp__arena_chunk *chunk = self->arena->chunks; chunk && !self->sealed;
         chunk = chunk->older) {
        tfp_block_pin(chunk->block);
        tfp_block_release(chunk->block);
    }
    self->sealed = true;
}

void tfp_py_arena_free(intptr_t cycle) {
    arena_cycle *self = (arena_cycle *)cycle;
    tfp_py_arena_seal(cycle);
    while (self->arena->chunks) {
        tfp_block *block = self->arena->chunks->block;
        self->arena->chunks = self->arena->chunks->older;
        if (self->arena->allocator) /* it may use the bytes again without telling the checkers */
            tfp__allow(tfp_block_data(block), tfp_block_size(block), true);
        tfp_block_unpin(block);
    }
    tfp_arena_free(self->arena);
    tfp_py_untrack(cycle);
    tfp__record_free(self, sizeof *self);
}
