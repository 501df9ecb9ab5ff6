/* One interface over each allocator; -DWITH_<name> chooses. An object is what is kept to release
 * the bytes later. */
#include <stdlib.h>

#if defined(WITH_tfptr)
#include "tfptr.h"

static inline void *object_new(size_t size) {
    tfp_block *block;
    return tfp_block_new(size, 0, &block) ? NULL : block;
}
#define object_bytes(object) tfp_block_data(object)
#define object_release(object) tfp_block_release(object)

typedef tfp_arena pool;
static inline pool *pool_new(void) {
    pool *made;
    return tfp_arena_new(NULL, 0, &made) ? NULL : made;
}
#define pool_allocate tfp_arena_bump
#define pool_reset tfp_arena_reset

#elif defined(WITH_glibc) || defined(WITH_jemalloc)
#define object_new malloc
#define object_bytes(object) (object)
#define object_release free

#elif defined(WITH_empty)
void *object_new(size_t size);
void object_release(void *object);
#define object_bytes(object) (object)

#elif defined(WITH_mimalloc)
#include <mimalloc.h>

#define object_new mi_malloc
#define object_new_small mi_malloc_small
#define object_bytes(object) (object)
#define object_release mi_free

#elif defined(WITH_talloc)
#include <talloc.h>

#define object_new(size) talloc_size(NULL, size)
#define object_bytes(object) (object)
#define object_release talloc_free

typedef void pool;
#define pool_new() talloc_pool(NULL, 1 << 20)
#define pool_allocate talloc_size
#define pool_reset talloc_free_children

#elif defined(WITH_apr)
#include <apr_general.h>
#include <apr_pools.h>

/* An allocator of its own spares the pool the global one's mutex. */
typedef apr_pool_t pool;
static inline pool *pool_new(void) {
    pool *made;
    apr_allocator_t *allocator;
    return apr_initialize() || apr_allocator_create(&allocator) ||
                   apr_pool_create_ex(&made, NULL, NULL, allocator)
               ? NULL
               : made;
}
#define pool_allocate apr_palloc
#define pool_reset apr_pool_clear
#endif

#ifndef object_new_small
#define object_new_small object_new
#endif
