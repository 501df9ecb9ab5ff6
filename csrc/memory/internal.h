/* What the runtime's files share.
 *
 * Memory flows: hook -> spans (32 KiB and up, cached) -> cells (size classes) -> blocks.
 *
 * Locks: the registry, the size classes, the span cache and the worker have their own. None is
 * taken while another is held, and no hook or callback runs under any. An object's tfp__object_lock
 * may be held around them, and around an older object's: fork takes them newest first. */
#ifndef TFP_INTERNAL_H
#define TFP_INTERNAL_H

#include "checkers.h"
#include "platform.h"

#include <stdatomic.h>
#include <string.h>

#pragma GCC visibility push(hidden)

#define TFP__LIKELY(condition) __builtin_expect(!!(condition), 1)
#define TFP__COLD __attribute__((noinline))
#define TFP__HOT __attribute__((aligned(64))) /* fetched in as few cache lines as can be */
#define TFP__GET(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define TFP__SET(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)
#define TFP__CONTAINER(pointer, type, member)                                                      \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

/* ---- Sizes ---- */

/* No machine maps this much, and sums of a few such sizes cannot overflow. */
#define TFP__MAX_SIZE ((size_t)1 << 56)

/* Saturates, so that an overflow becomes a size that every allocation refuses. */
static inline size_t tfp__multiply(size_t count, size_t size) {
    size_t product;
    return __builtin_mul_overflow(count, size, &product) ? SIZE_MAX : product;
}

static inline uintptr_t tfp__round_up(uintptr_t value, size_t alignment) {
    return (value + alignment - 1) & ~(uintptr_t)(alignment - 1);
}

static inline bool tfp__is_alignment(size_t alignment) {
    return alignment && !(alignment & (alignment - 1));
}

/* ---- Circular lists; a zeroed head is empty ---- */

typedef struct tfp__link {
    struct tfp__link *next, *previous;
} tfp__link;

static inline bool tfp__list_empty(const tfp__link *head) {
    return !head->next || head->next == head;
}

static inline void tfp__list_push(tfp__link *head, tfp__link *link) {
    *link = (tfp__link){head->next ? head->next : head, head};
    link->next->previous = link;
    head->next = link;
}

static inline void tfp__list_remove(tfp__link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

#define TFP__EACH(link, head)                                                                      \
    for (tfp__link *link = (head)->next; link && link != (head); link = link->next)

/* ---- worker.c ---- */

typedef struct tfp__job {
    struct tfp__job *next;
    void (*run)(struct tfp__job *job);
    size_t bytes;
    bool calls_back; /* it runs the user's code, which may wait for anything */
} tfp__job;

/* Runs the job on the deallocator thread if that can take it, and returns whether it did. */
bool tfp__worker_submit(tfp__job *job);
bool tfp__worker_has_room(void);
/* Makes sure that the thread will come to empty the cache. */
void tfp__worker_watch_cache(void);
/* Runs queued jobs here. Of those in progress, it waits only for ones that do not call back. */
void tfp__worker_help(void);
/* Stops the thread, and keeps it stopped until the matching resume. */
void tfp__worker_pause(void);
void tfp__worker_resume(void);
void tfp__worker_pending(int64_t *bytes, int64_t *count);

/* ---- spans.c ---- */

void *tfp__system_allocate(size_t size, bool zeroed);
void tfp__system_release(void *memory, size_t size);
void tfp__system_tidy(void);
size_t tfp__system_bytes(void);

/* 64-byte aligned and forbidden to the checkers; NULL if the system refuses. */
void *tfp__span_take(size_t size, bool zeroed);
void tfp__span_give(void *span);
bool tfp__spans_trim(void);
size_t tfp__spans_cached(void);
/* Releases the spans that have lain unused for too long. Returns when to call again: TFP__FOREVER
 * if the whole cache has been idle for that long. */
int64_t tfp__spans_expire(void);

/* ---- cells.c ---- */

/* A cell is this header and its payload. Cells start 16 bytes before a 64-byte boundary, so in the
 * classes whose size is a multiple of 64 every payload is 64-byte aligned. */
struct tfp_block {
    _Atomic uint64_t state; /* see block.h; in a free cell, the next free cell */
    uint32_t size;
    uint16_t chunk_offset; /* in 16-byte units */
    uint8_t size_class;
    bool forwards; /* `state` is the address of the block that owns this payload */
};

enum {
    TFP__HEADER = sizeof(tfp_block),
    TFP__LINEAR_CELL = 512, /* classes step by 16 up to here, then by quarters of a doubling */
    TFP__MAX_CELL = 32768,
    TFP__CLASSES = 57
};

typedef struct tfp__bin {
    tfp_block *free;
    size_t room; /* cells that `free` can take before it gives up a batch */
} tfp__bin;

typedef struct tfp__thread {
    /* Only the thread itself writes these. `bytes` is what it has not yet reported. */
    _Atomic int64_t bytes, highest_bytes, count, pinned_bytes, pinned_count;
    tfp__bin bins[TFP__CLASSES];
    tfp_block *spare_batches[TFP__CLASSES];
    struct tfp__thread **owner_slot;
    tfp__link link;
    char keeps_neighbours_off_our_cache_lines[64];
} tfp__thread;

static inline tfp_block *tfp__cell_next(tfp_block *cell) {
    return (tfp_block *)(uintptr_t)TFP__GET(cell->state);
}

static inline void tfp__cell_push(tfp_block **list, tfp_block *cell) {
    TFP__SET(cell->state, (uintptr_t)*list);
    *list = cell;
}

/* A cell with room for `size` bytes, which must fit TFP__MAX_CELL. Its payload is forbidden. */
tfp_block *tfp__cell_take(size_t size, bool aligned);
void tfp__cell_give(tfp_block *cell);
void tfp__cells_flush(tfp__thread *thread);
void tfp__cells_trim(void);

static inline bool tfp__fits_cell(size_t size) {
    return size <= TFP__MAX_CELL - TFP__HEADER - TFP__REDZONE;
}

/* Zeroed, 16-byte aligned and unaccounted memory for the runtime's own records; NULL on failure. */
void *tfp__record_new(size_t size);
void tfp__record_free(void *record, size_t size);

/* ---- accounting.c ---- */

/* A thread reports to the shared total when it is this far from it. */
enum { TFP__REPORT_BYTES = 256 * 1024 };

extern atomic_bool tfp__limited;

tfp_status tfp__charge(size_t bytes, int count);
/* Adds to the figures without a check: for releases and for bytes that change category. */
void tfp__account(int64_t bytes, int count, int64_t pinned_bytes, int pinned_count);
void tfp__registry_add(tfp__thread *thread);
void tfp__registry_remove(tfp__thread *thread);
/* Some registered thread other than `except`, or NULL. */
tfp__thread *tfp__registry_any(const tfp__thread *except);

/* ---- lifecycle.c ---- */

extern TFP__THREAD_LOCAL tfp__thread *tfp__current;
/* NULL if the thread cannot have a cache; every caller then uses the shared structures. */
tfp__thread *tfp__thread_attach(void);

static inline tfp__thread *tfp__thread_get(void) {
    return TFP__LIKELY(tfp__current) ? tfp__current : tfp__thread_attach();
}

/* Frees what could turn this refusal into a success. Runs deallocators. */
void tfp__reclaim(tfp_status refusal);

/* Installs the fork handlers. Call it before taking any lock. */
void tfp__start(void);

/* A mutex that is held across fork, so that the child finds its object whole. `in_child`, if set,
 * then runs with the mutex held, to forget the threads that are gone. */
typedef struct tfp__object_lock {
    tfp__mutex mutex;
    void (*in_child)(struct tfp__object_lock *lock);
    tfp__link link;
} tfp__object_lock;

/* Neither may be called while any object lock is held. */
void tfp__object_lock_init(tfp__object_lock *lock, void (*in_child)(tfp__object_lock *lock));
void tfp__object_lock_destroy(tfp__object_lock *lock);

extern tfp__mutex tfp__registry_mutex, tfp__spans_mutex, tfp__worker_mutex;
void tfp__cells_each_mutex(void (*apply)(tfp__mutex *mutex));
void tfp__worker_in_child(void);

#pragma GCC visibility pop
#endif
