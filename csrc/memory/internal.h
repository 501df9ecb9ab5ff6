/* What the runtime's files share.
 *
 * Memory flows: the system -> regions of a heap -> runs -> cells (size classes, cached by each
 * thread) or spans (32 KiB and up) -> blocks.
 *
 * Locks: the registry, the size classes, the heaps and the worker have their own. None is taken
 * while another is held, and no hook or callback runs under any. An object's tfp__object_lock may
 * be held around them, and around an older object's: fork takes them newest first. */
#ifndef TFP_INTERNAL_H
#define TFP_INTERNAL_H

#include "../platform/platform.h"
#include "checkers.h"

#include <stdatomic.h>
#include <string.h>

#pragma GCC visibility push(hidden)

#define TFP__LIKELY(condition) __builtin_expect(!!(condition), 1)
#define TFP__COLD __attribute__((noinline))
#define TFP__INLINE inline __attribute__((always_inline))
/* Kept in one piece, and fetched in as few cache lines as can be. */
#define TFP__HOT __attribute__((aligned(64), noinline))
#define TFP__GET(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define TFP__SET(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)
#define TFP__MIN(a, b) ((a) < (b) ? (a) : (b))
#define TFP__MAX(a, b) ((a) > (b) ? (a) : (b))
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

static inline uintptr_t tfp__round_down(uintptr_t value, size_t alignment) {
    return value & ~(uintptr_t)(alignment - 1);
}

static inline unsigned tfp__log2(size_t value) {
    return 63 - (unsigned)__builtin_clzll(value);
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

/* ---- system.c ---- */

void *tfp__system_allocate(size_t size, bool zeroed);
void tfp__system_release(void *memory, size_t size);
/* These three do nothing to the memory of an embedder's hook. */
void tfp__system_discard(void *pages, size_t size);
void tfp__system_want_huge(void *memory, size_t size);
void tfp__system_populate(void *pages, size_t size);
/* Whether pages that are fresh, or have been discarded, are sure to hold zeros. */
bool tfp__system_clean_is_zero(void);
size_t tfp__system_bytes(void);

/* ---- heaps.c and eviction.c ---- */

/* Every cell, span and free run starts with this. Where a cell's size is a multiple of 64, its
 * payload is 64-byte aligned. */
struct tfp_block {
    /* See block.h. In a cached cell, a tfp__bin; in a span or a free run, its length. */
    _Atomic uint64_t state;
    uint32_t size;
    uint8_t size_class;
    bool forwards;             /* `state` is the address of the block that owns this payload */
    uint8_t heap, free_before; /* see runs.h; written under the heap's lock */
};

static inline tfp_block *tfp__block_at(void *start, size_t offset) {
    return (tfp_block *)(void *)((char *)start + offset);
}

/* Lists of runs are linked through `state`. */
static inline tfp_block *tfp__run_next(tfp_block *run) {
    return (tfp_block *)(uintptr_t)TFP__GET(run->state);
}

static inline void tfp__run_push(tfp_block **list, tfp_block *run) {
    TFP__SET(run->state, (uintptr_t)*list);
    *list = run;
}

enum { TFP__CELL_HEAPS = 8 };

/* Room for up to `count` cells, as a list of runs that have their number of cells in `size`. NULL
 * if the system refuses. */
tfp_block *tfp__heaps_take(size_t cell_size, size_t count);
/* Takes a list of runs that have their length in `size`. */
void tfp__heaps_give(tfp_block *runs);

/* 64-byte aligned and forbidden to the checkers; NULL if the system refuses. */
void *tfp__span_take(size_t size, bool zeroed);
void tfp__span_give(void *span);

/* Lets a test fail any one request, where a memory hook sees only those that need a new region. */
extern bool (*_Atomic tfp__heaps_refuse)(void);

/* Returns the free pages to the system, and says whether there were any. */
bool tfp__heaps_trim(void);
/* The same for those that have lain unused for too many sweeps. Says whether any are left. */
bool tfp__heaps_sweep(void);
size_t tfp__heaps_cached(void);
/* The size of the regions that cells come from. */
extern atomic_size_t tfp__cell_region_bytes;

/* ---- cells.c ---- */

enum {
    TFP__HEADER = sizeof(tfp_block),
    TFP__LINEAR_CELL = 512, /* classes step by 16 up to here, then by quarters of a doubling */
    TFP__MAX_CELL = 32768,
    TFP__CLASSES = 57 /* the first is unused */
};

extern uint8_t tfp__class_by_units[TFP__MAX_CELL / 16 + 1];

static inline size_t tfp__class_for(size_t cell_size, bool aligned) {
    return tfp__class_by_units[aligned ? (cell_size + 63) / 64 * 4 : (cell_size + 15) / 16];
}

/* A list of cached cells, in one word so that a step costs one store: the address of the first
 * cell, and in the low byte how many more the list may take. Each cell's `state` is the list that
 * it was pushed on. Zero is a list that has never been used. */
typedef uint64_t tfp__bin;

static inline tfp__bin tfp__bin_of(tfp_block *first, size_t room) {
    return ((uintptr_t)first << 8) + room;
}

static inline tfp_block *tfp__bin_first(tfp__bin bin) {
    return (tfp_block *)(uintptr_t)(bin >> 8);
}

static inline size_t tfp__bin_room(tfp__bin bin) {
    return (uint8_t)bin;
}

static inline tfp__bin tfp__bin_pushed(tfp__bin bin, tfp_block *cell) {
    TFP__SET(cell->state, bin);
    return tfp__bin_of(cell, tfp__bin_room(bin) - 1);
}

enum { TFP__CACHE_BUSY, TFP__CACHE_USED };

/* Why a thread must leave the fast path. */
enum {
    TFP__CLAIMED = 1, /* another thread is emptying its cache */
    TFP__LIMITED = 2  /* tfp__limited is set */
};

typedef struct tfp__thread {
    /* Only the thread itself writes these. The low half of `tally` is the bytes that it has not yet
     * reported, and the rest, in units of TFP__TALLY_BLOCK, is still to be added to `count`. */
    _Atomic int64_t tally, count, pinned_bytes, pinned_count;
    _Atomic int32_t highest_bytes;
    _Atomic uint8_t use; /* TFP__CACHE_BUSY, or TFP__CACHE_USED plus the sweeps since */
    _Atomic uint8_t detours;
    /* The cache: written between tfp__cache_enter and tfp__cache_leave, or under a claim. */
    _Atomic tfp__bin bins[TFP__CLASSES], spare_batches[TFP__CLASSES];
    uint8_t last_taken[TFP__CLASSES];
    _Atomic uint8_t home_heap; /* below TFP__CELL_HEAPS */
    uintptr_t id;
    tfp__link link;
    char keeps_neighbours_off_our_cache_lines[64];
} tfp__thread;

#define TFP__TALLY_BLOCK (INT64_C(1) << 38)

static inline void tfp__cache_leave(tfp__thread *thread) {
    atomic_store_explicit(&thread->use, TFP__CACHE_USED, memory_order_release);
}

/* A lock that costs its owner two plain stores, because whoever else wants it pays for a barrier on
 * every thread. It fails if any of `detours` is set; then do without the cache. */
static inline bool tfp__cache_enter(tfp__thread *thread, uint8_t detours) {
    atomic_store_explicit(&thread->use, TFP__CACHE_BUSY, TFP__ORDER_BEFORE_BARRIER);
    atomic_signal_fence(memory_order_seq_cst);
    if (TFP__LIKELY(!(atomic_load(&thread->detours) & detours)))
        return true;
    tfp__cache_leave(thread);
    return false;
}

void tfp__cells_start(void);
/* A cell with room for `size` bytes, which must fit TFP__MAX_CELL. Its payload is forbidden. */
tfp_block *tfp__cell_take(size_t size, bool aligned);
void tfp__cell_give(tfp_block *cell);
/* For a cache that nobody else can be using. */
void tfp__cache_empty(tfp__thread *thread);
/* Gives this thread's cells, and the batches between threads, back to the heaps. */
void tfp__cells_flush(void);
/* The same, and other threads' cells too. With `only_idle` it counts as a sweep, and says whether a
 * later one could find more. Not under an object lock. */
bool tfp__cells_reclaim(bool only_idle);
size_t tfp__cache_bytes(tfp__thread *thread);
size_t tfp__shared_batch_bytes(void);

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
/* The registered thread after `thread`, the first for NULL, and NULL at the end. Hold
 * tfp__thread_exit_mutex, so that none leaves meanwhile. */
tfp__thread *tfp__registry_next(tfp__thread *thread);

/* ---- lifecycle.c ---- */

extern size_t tfp__page_bytes; /* set by tfp__start */

/* A shutdown frees every thread's record. It cannot clear the variables that point to them, since
 * the system may have freed those of an exiting thread. It begins a new epoch instead. */
typedef struct tfp__attachment {
    tfp__thread *thread;
    uint64_t epoch;
} tfp__attachment;

extern TFP__THREAD_LOCAL tfp__attachment tfp__attached;
extern _Atomic uint64_t tfp__epoch; /* from 1 */

static inline bool tfp__is_attached(void) {
    return tfp__attached.epoch == TFP__GET(tfp__epoch);
}

/* This thread's record, or NULL if it has none yet. */
static inline tfp__thread *tfp__thread_current(void) {
    return tfp__is_attached() ? tfp__attached.thread : NULL;
}

/* NULL if the thread cannot have a cache; every caller then uses the shared structures. */
tfp__thread *tfp__thread_attach(void);

static inline tfp__thread *tfp__thread_get(void) {
    return TFP__LIKELY(tfp__is_attached()) ? tfp__attached.thread : tfp__thread_attach();
}

/* Frees what could turn this refusal into a success. Runs deallocators. */
void tfp__reclaim(tfp_status refusal);

/* Makes the tables, and installs the fork handlers. Call it before taking any lock. */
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

extern tfp__mutex tfp__thread_exit_mutex, tfp__registry_mutex, tfp__worker_mutex;
void tfp__heaps_each_mutex(void (*apply)(tfp__mutex *mutex));
void tfp__cells_each_mutex(void (*apply)(tfp__mutex *mutex));
void tfp__worker_in_child(void);

#pragma GCC visibility pop
#endif
