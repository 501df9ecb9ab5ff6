/* Bump arenas. Chunks double in size, and a new cycle starts with one as large as the last used. */
#include "arena.h"

enum { FIRST_ARENA_CHUNK = 4 << 10, MAX_ARENA_CHUNK = 1 << 20 };

static size_t arena_chunk_size(size_t wanted) {
    return tfp__round_up(TFP__MIN(wanted, MAX_ARENA_CHUNK), FIRST_ARENA_CHUNK);
}

tfp_status tfp_arena_new(tfp_allocator *allocator, unsigned flags, tfp_arena **out) {
    tfp_arena *arena = tfp__record_new(sizeof *arena);
    if (!arena)
        return TFP_NO_MEMORY;
    tfp_allocator_retain(allocator);
    arena->allocator = allocator;
    arena->next_chunk_size = FIRST_ARENA_CHUNK;
    arena->flags = (flags & TFP_NO_RECLAIM) | TFP_UNCOUNTED;
    *out = arena;
    return TFP_OK;
}

/* Adds a chunk with at least `needed` free bytes, and says where those start and end. */
static tfp_status arena_grow(tfp_arena *arena, size_t needed, tfp_arena_cursor *room) {
    size_t least = needed + sizeof(tfp__arena_chunk), size = arena->next_chunk_size;
    tfp_block *block;
    /* Near a limit, room for later allocations must not cost this one its place. */
    if (size > least &&
        !tfp_block_new_from(arena->allocator, size, arena->flags | TFP_NO_RECLAIM, &block)) {
        arena->next_chunk_size = arena_chunk_size(2 * size);
    } else {
        tfp_status status =
            tfp_block_new_from(arena->allocator, size = least, arena->flags, &block);
        if (status)
            return status;
    }
    tfp__arena_chunk *chunk = tfp_block_data(block);
    *chunk = (tfp__arena_chunk){arena->chunks, block};
    arena->chunks = chunk;
    arena->chunk_bytes += size;
    *room = (tfp_arena_cursor){(uintptr_t)(chunk + 1), (uintptr_t)chunk + size};
    tfp__forbid(chunk + 1, size - sizeof *chunk);
    return TFP_OK;
}

tfp_status tfp_arena_allocate(tfp_arena *arena, size_t size, size_t alignment, void **out) {
    if (!tfp__is_alignment(alignment))
        return TFP_INVALID;
    if (size > TFP__MAX_SIZE || alignment > TFP__MAX_SIZE)
        return TFP_NO_MEMORY;
    size_t redzone = tfp__redzone(), footprint = tfp__round_up(size ? size : 1, 16) + redzone;
    tfp_arena_cursor room = {arena->cursor.next, arena->chunk_end};
    uintptr_t start = tfp__round_up(room.next, alignment);
    bool keeps_old_chunk = false;
    if (start + footprint > room.end) {
        size_t old_room = room.end - room.next;
        tfp_status status = arena_grow(arena, footprint + ((alignment - 1) & ~(size_t)15), &room);
        if (status)
            return status;
        start = tfp__round_up(room.next, alignment);
        keeps_old_chunk = room.end - (start + footprint) < old_room;
    }
    if (!keeps_old_chunk) {
        arena->chunk_end = room.end;
        arena->cursor.next = start + footprint;
        arena->cursor.end = redzone ? arena->cursor.next : room.end;
    }
    *out = (void *)start;
    tfp__allow(*out, size, false);
    return TFP_OK;
}

tfp_status tfp_arena_defer(tfp_arena *arena, void (*cleanup)(void *context), void *context) {
    void *memory;
    tfp_status status = tfp_arena_allocate(arena, sizeof(tfp__arena_cleanup), 16, &memory);
    if (status)
        return status;
    *(tfp__arena_cleanup *)memory = (tfp__arena_cleanup){arena->cleanups, cleanup, context};
    arena->cleanups = memory;
    return TFP_OK;
}

static size_t arena_bytes_used(const tfp_arena *arena) {
    return arena->chunk_bytes - (arena->chunk_end - arena->cursor.next);
}

void tfp_arena_reset(tfp_arena *arena) {
    while (arena->cleanups) {
        tfp__arena_cleanup *cleanup = arena->cleanups;
        arena->cleanups = cleanup->older;
        cleanup->run(cleanup->context);
    }
    tfp__arena_chunk *chunk = arena->chunks;
    *arena = (tfp_arena){.allocator = arena->allocator,
                         .next_chunk_size = arena_chunk_size(arena_bytes_used(arena) + 16),
                         .flags = arena->flags};
    while (chunk) {
        tfp_block *block = chunk->block;
        if (arena->allocator) /* it may use the bytes again without telling the checkers */
            tfp__allow(chunk, tfp_block_size(block), true);
        chunk = chunk->older;
        tfp_block_release(block);
    }
}

void tfp_arena_free(tfp_arena *arena) {
    if (!arena)
        return;
    tfp_arena_reset(arena);
    tfp_allocator_release(arena->allocator);
    tfp__record_free(arena, sizeof *arena);
}
