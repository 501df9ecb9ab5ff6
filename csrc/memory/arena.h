/* An arena's layout, for the files that build on arenas. */
#ifndef TFP_ARENA_H
#define TFP_ARENA_H

#include "internal.h"

/* Lies at the start of its block. */
typedef struct tfp__arena_chunk {
    struct tfp__arena_chunk *older;
    tfp_block *block;
} tfp__arena_chunk;

typedef struct tfp__arena_cleanup {
    struct tfp__arena_cleanup *older;
    void (*run)(void *context);
    void *context;
} tfp__arena_cleanup;

struct tfp_arena {
    tfp_arena_cursor cursor; /* both multiples of 16; under a checker, always equal */
    uintptr_t chunk_end;
    tfp__arena_chunk *chunks;
    tfp__arena_cleanup *cleanups;
    tfp_allocator *allocator;
    size_t next_chunk_size, chunk_bytes;
    unsigned flags;
};

#endif
