/* tfptr: counted, accounted native memory, and TensorFlow's containers on top of it.
 *
 * Compile tfptr.c (C11, pthreads) or link the library. Nothing needs initialising. The runtime
 * never prints and never aborts. A call that fails returns a status and changes nothing. No call
 * is a cancellation point, and none may be made from a signal handler.
 *
 * Each contract uses the same labels:
 *   Owns:      who holds what afterwards, and which call lets it go.
 *   Fails:     the statuses other than TFP_OK.
 *   Threads:   given only where it differs from the rule at the head of the group.
 *   Callbacks: the call may run deallocators. They run with no runtime lock held, and may
 *              themselves allocate and release.
 * Pointer arguments are borrowed for the call and must not be NULL, unless a contract says so.
 */
#ifndef TFPTR_H
#define TFPTR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define TFP_VERSION "0.1.0"

/* cdef: begin */

/* ---- Statuses ------------------------------------------------------------------------------ */

typedef enum tfp_status {
    TFP_OK = 0,
    TFP_NO_MEMORY,      /* the system refused, or the size cannot be represented */
    TFP_LIMIT,          /* the request would pass max_bytes */
    TFP_PHYSICAL_LIMIT, /* the request would pass max_physical_bytes */
    TFP_INVALID,        /* a bad argument */
    TFP_OUT_OF_RANGE,   /* a bad index, or nothing left to take */
    TFP_OVERFLOW,       /* a number or a count is too large */
    TFP_CLOSED,         /* the object has been closed */
    TFP_BUSY,           /* the runtime still holds memory */
    TFP_TIMEOUT         /* the deadline passed */
} tfp_status;

/* A static sentence that describes the status. */
const char *tfp_status_text(tfp_status status);

/* ---- Blocks ----------------------------------------------------------------------------------
 * A block is a run of bytes with a reference count. It is *open* while it has references. When the
 * last one goes it is *closed*; its memory is released at once, or when its last pin goes.
 * Any thread may call these, as long as it holds a reference or a pin.
 */

typedef struct tfp_block tfp_block;

/* Runs exactly once, on the thread that lets go last (see TFP_BACKGROUND). The signature is that
 * of TF_NewTensor's deallocator. Deallocators may release other blocks to any depth: past a few
 * dozen levels the inner ones run after the outer ones return, so the stack stays small. */
typedef void (*tfp_deallocator)(void *data, size_t size, void *context);

enum {
    TFP_ZEROED = 1,     /* fill with zeros; fresh large blocks are not touched to do it */
    TFP_ALIGNED = 2,    /* align to 64 bytes, as TensorFlow wants, and not to 16 */
    TFP_BACKGROUND = 4, /* run the deallocator on the deallocator thread if it can take it */
    TFP_UNCOUNTED = 8,  /* part of another object: add to the bytes but not to the count */
    TFP_NO_RECLAIM = 16 /* run no callback before refusing: for callers that hold a lock */
};

/* Allocates `size` bytes; 0 is allowed. Before refusing, it drains and trims once.
 * Owns: one reference, for tfp_block_release.
 * Fails: TFP_NO_MEMORY, TFP_LIMIT, TFP_PHYSICAL_LIMIT. Callbacks: pending background ones. */
tfp_status tfp_block_new(size_t size, unsigned flags, tfp_block **out);

/* As tfp_block_new, with an alignment (a power of two, else TFP_INVALID) and a finalizer, which
 * may be NULL and otherwise sees the bytes just before they are released. */
tfp_status tfp_block_new_with(size_t size, size_t alignment, unsigned flags,
                              tfp_deallocator finalizer, void *context, tfp_block **out);

/* Takes over foreign memory, whose `size` then counts against max_bytes. `deallocator` may be NULL.
 * Owns: one reference. On failure the memory is still the caller's and no deallocator has run.
 * Fails: as tfp_block_new. */
tfp_status tfp_block_adopt(void *data, size_t size, unsigned flags, tfp_deallocator deallocator,
                           void *context, tfp_block **out);

/* The block's bytes and their number. Both are constant for its whole life. */
void *tfp_block_data(const tfp_block *block);
size_t tfp_block_size(const tfp_block *block);

/* The block whose tfp_block_data is `data`. Not for adopted memory or that of an allocator. */
tfp_block *tfp_block_of(const void *data);

/* Adds a reference. Fails: TFP_CLOSED; TFP_OVERFLOW past 67,108,863 references. */
tfp_status tfp_block_retain(tfp_block *block);

/* Drops a reference and returns whether that closed the block. NULL is ignored. Callbacks. */
bool tfp_block_release(tfp_block *block);

/* Drops every reference at once, and returns whether the block was open. Callbacks. */
bool tfp_block_close(tfp_block *block);

/* The number of references, or -1 if the block is closed. */
int64_t tfp_block_references(const tfp_block *block);

/* Keeps the memory valid, even past closing, until tfp_block_unpin. Pinned bytes of closed blocks
 * leave live_bytes and still count against max_bytes.
 * Fails: TFP_CLOSED; TFP_OVERFLOW past 4,194,303 pins. */
tfp_status tfp_block_pin(tfp_block *block);

/* Drops a pin. Callbacks. */
void tfp_block_unpin(tfp_block *block);

/* ---- Allocators ------------------------------------------------------------------------------
 * TensorFlow's Allocator interface. To supply your own, put a tfp_allocator first in a struct and
 * point it at your operations, which must be safe to call from any thread.
 */

typedef struct tfp_allocator tfp_allocator;

typedef struct tfp_allocator_stats {
    int64_t num_allocs;
    int64_t bytes_in_use;
    int64_t peak_bytes_in_use;
    int64_t largest_alloc_size;
    int64_t bytes_limit; /* 0 is no limit */
} tfp_allocator_stats;

/* The first three are required; any of the others may be NULL. */
typedef struct tfp_allocator_ops {
    const char *(*name)(tfp_allocator *self);
    tfp_status (*allocate)(tfp_allocator *self, size_t alignment, size_t size, void **out);
    void (*deallocate)(tfp_allocator *self, void *data);
    size_t (*requested_size)(tfp_allocator *self, const void *data);
    size_t (*allocated_size)(tfp_allocator *self, const void *data);
    int64_t (*allocation_id)(tfp_allocator *self, const void *data);
    bool (*stats)(tfp_allocator *self, tfp_allocator_stats *out);
    bool (*clear_stats)(tfp_allocator *self);
    void (*retain)(tfp_allocator *self); /* arenas, queues and trackers hold their allocator */
    void (*release)(tfp_allocator *self);
} tfp_allocator_ops;

struct tfp_allocator {
    const tfp_allocator_ops *ops;
    bool tracks_sizes; /* requested_size and allocated_size know every live allocation */
    bool accounted;    /* its memory comes from this runtime, so it already counts in tfp_stats */
};

/* The runtime's own allocator, named "cpu". It lives for ever and runs no callbacks. */
tfp_allocator *tfp_cpu_allocator(void);

/* Owns: the memory, for tfp_allocator_deallocate.
 * Fails: TFP_INVALID unless `alignment` is a power of two; whatever the allocator returns. */
tfp_status tfp_allocator_allocate(tfp_allocator *allocator, size_t alignment, size_t size,
                                  void **out);

/* NULL `data` is ignored. */
void tfp_allocator_deallocate(tfp_allocator *allocator, void *data);

/* Hold and let go of an allocator that has a count. A NULL allocator is ignored. */
void tfp_allocator_retain(tfp_allocator *allocator);
void tfp_allocator_release(tfp_allocator *allocator);

/* As tfp_block_new, with memory that comes from `allocator` and goes back to it. The block holds
 * the allocator. A NULL allocator means tfp_block_new itself. */
tfp_status tfp_block_new_from(tfp_allocator *allocator, size_t size, unsigned flags,
                              tfp_block **out);

/* What an allocator knows of a live allocation. */
typedef struct tfp_allocation {
    size_t requested_size;
    size_t allocated_size; /* at least requested_size */
    int64_t id;            /* from 1; 0 is none */
} tfp_allocation;

/* All zeros if the allocator does not track sizes, or is a tracker that does not know `data`. */
tfp_allocation tfp_allocator_describe(tfp_allocator *allocator, const void *data);

/* ---- Trackers --------------------------------------------------------------------------------
 * TensorFlow's TrackingAllocator: an allocator that records what passes through it to its base.
 * Its name and stats are the base's. Each live allocation holds it, so it may be released first.
 * Its own tables are not accounted. Any thread may call these.
 */

typedef struct tfp_tracker tfp_tracker;

typedef struct tfp_alloc_record { /* AllocRecord */
    int64_t alloc_bytes;          /* negative for a deallocation */
    int64_t alloc_micros;         /* since the Unix epoch */
} tfp_alloc_record;

typedef struct tfp_tracker_sizes {
    size_t total_bytes;
    size_t high_watermark; /* this and live_bytes stay 0 unless sizes are tracked */
    size_t live_bytes;
} tfp_tracker_sizes;

/* Sizes are tracked if `track_sizes` is set or the base tracks them; if not, deallocations leave no
 * record. Owns: one reference, for tfp_tracker_release. The tracker holds `base`.
 * Fails: TFP_NO_MEMORY; TFP_OVERFLOW past 256 nested trackers. */
tfp_status tfp_tracker_new(tfp_allocator *base, bool track_sizes, tfp_tracker **out);

/* The tracker as an allocator; the two share one count. */
tfp_allocator *tfp_tracker_allocator(tfp_tracker *tracker);

tfp_tracker_sizes tfp_tracker_read_sizes(tfp_tracker *tracker);

/* Copies the oldest `capacity` records, and returns how many there are in all. `out` may be NULL
 * if `capacity` is 0. */
size_t tfp_tracker_read_records(tfp_tracker *tracker, tfp_alloc_record *out, size_t capacity);

/* Adds no more records, which otherwise grow with every call; the sizes stay up to date. Returns
 * whether it was still recording. This, a read and a release make GetRecordsAndUnRef. */
bool tfp_tracker_stop_recording(tfp_tracker *tracker);

/* NULL is ignored. */
void tfp_tracker_release(tfp_tracker *tracker);

/* ---- Arenas ----------------------------------------------------------------------------------
 * Bump allocation, released all at once. Whole chunks are accounted, not single allocations.
 * One thread at a time may use an arena.
 */

typedef struct tfp_arena tfp_arena;

/* `allocator` supplies the chunks; NULL is the runtime. `flags` may be 0 or TFP_NO_RECLAIM.
 * Owns: the arena, for tfp_arena_free. Fails: TFP_NO_MEMORY. */
tfp_status tfp_arena_new(tfp_allocator *allocator, unsigned flags, tfp_arena **out);

/* `size` uninitialised bytes at a power-of-two `alignment`. See also tfp_arena_bump below.
 * Owns: the arena does, until it is reset or freed.
 * Fails: TFP_INVALID, and as tfp_block_new. */
tfp_status tfp_arena_allocate(tfp_arena *arena, size_t size, size_t alignment, void **out);

/* Has the next reset call `cleanup(context)`. Cleanups run newest first, while the memory is still
 * valid. They may allocate from the arena and add cleanups, but not reset or free it.
 * Fails: as tfp_block_new, and then `cleanup` will not run. */
tfp_status tfp_arena_defer(tfp_arena *arena, void (*cleanup)(void *context), void *context);

/* Runs the cleanups, then releases every chunk. The arena can be used again. Callbacks. */
void tfp_arena_reset(tfp_arena *arena);

/* Resets the arena and frees it. NULL is ignored. Callbacks. */
void tfp_arena_free(tfp_arena *arena);

/* ---- Vectors ---------------------------------------------------------------------------------
 * libstdc++'s std::vector layout, for elements that memcpy can move. All zeros is an empty vector.
 * C++ may read one as the real type, but not grow or destroy it. Every call takes the same non-zero
 * element size, and none runs a callback. One thread at a time may use a vector.
 */

typedef struct tfp_vector {
    char *begin;
    char *end;
    char *storage_end;
} tfp_vector;

size_t tfp_vector_size(const tfp_vector *vector, size_t element_size);

/* Replaces the `removed` elements at `index` with `added` ones, copied from `elements` or, if that
 * is NULL, zeroed. This is insert, erase, push_back and assign. `elements` may lie in the vector.
 * Fails: TFP_OUT_OF_RANGE, and as tfp_block_new. */
tfp_status tfp_vector_splice(tfp_vector *vector, size_t element_size, size_t index, size_t removed,
                             const void *elements, size_t added);

/* Truncates, or appends zeroed elements. Fails: as tfp_block_new. */
tfp_status tfp_vector_resize(tfp_vector *vector, size_t element_size, size_t size);

/* Releases the storage and leaves an empty vector. */
void tfp_vector_destroy(tfp_vector *vector);

/* ---- Buffers ---------------------------------------------------------------------------------
 * TensorFlow's TF_Buffer layout. TensorFlow may read one or fill an empty one; never pass one to
 * TF_DeleteBuffer. Threads: as for blocks.
 */

typedef struct tfp_buffer {
    const void *data;
    size_t length;
    void (*data_deallocator)(void *data, size_t length);
} tfp_buffer;

/* A block of `count` empty buffers. When its memory is released, each element's data_deallocator,
 * if set, runs once, first element first. Owns, fails: as tfp_block_new. */
tfp_status tfp_buffer_new(size_t count, unsigned flags, tfp_block **out);

/* A block of one buffer that owns a copy of the bytes. Owns, fails: as tfp_block_new. */
tfp_status tfp_buffer_from_bytes(const void *bytes, size_t length, unsigned flags, tfp_block **out);

/* The data_deallocator of such a copy: it closes tfp_block_of(data). NULL is ignored. */
void tfp_buffer_free_data(void *data, size_t length);

/* ---- TensorFlow's other layouts --------------------------------------------------------------
 * Plain data, byte for byte as libstdc++ lays out the C++ types. None owns what it points to.
 */

typedef struct tfp_output { /* TF_Output */
    void *oper;
    int index;
} tfp_output;

typedef struct tfp_feed { /* std::pair<TensorHandle *, TF_Output> */
    void *first;
    tfp_output second;
} tfp_feed;

typedef struct tfp_wrapped_allocator { /* std::pair<Allocator *, TrackingAllocator *> */
    tfp_allocator *first;
    tfp_tracker *second;
} tfp_wrapped_allocator;

typedef struct tfp_shape { /* PartialTensorShape */
    uint8_t packed_dims[14];
    uint8_t rank; /* 255 is unknown */
    uint8_t encoding;
    int64_t num_elements;
} tfp_shape;

typedef struct tfp_shape_span { /* absl::Span<const PartialTensorShape> */
    const tfp_shape *data;
    size_t length;
} tfp_shape_span;

typedef struct tfp_text { /* std::string_view */
    size_t length;
    const char *data;
} tfp_text;

typedef struct tfp_queue_attrs { /* ops::PaddingFIFOQueue::Attrs */
    tfp_shape_span shapes_;
    int64_t capacity_;
    tfp_text container_;
    tfp_text shared_name_;
} tfp_queue_attrs;

/* ---- Padding queues --------------------------------------------------------------------------
 * TensorFlow's PaddingFIFOQueue: bounded and blocking, with elements of one or more arrays
 * ("components") that leave padded into batches. Any thread that holds a reference may call these.
 * Waiting producers, and waiting consumers, are served in the order in which they came. The child
 * of a fork has a copy of the elements and no waiters.
 *
 * Times are nanoseconds: 0 does not wait, and a negative time has no end. Arrays are in C order.
 */

typedef struct tfp_queue tfp_queue;

enum { TFP_QUEUE_MAX_RANK = 63, TFP_NO_TIMEOUT = -1 };

typedef struct tfp_queue_component {
    int type;            /* any tag; it only has to match between those who share a queue */
    size_t item_size;    /* 0 for byte strings, whose items are tfp_text */
    int rank;            /* up to TFP_QUEUE_MAX_RANK */
    const int64_t *dims; /* -1 where the size may vary */
    const void *padding; /* one item; NULL is zeros, or the empty string */
} tfp_queue_component;

/* Positive lengths, in rising order. */
typedef struct tfp_lengths {
    size_t count;
    const int64_t *values;
} tfp_lengths;

/* How batches are shaped. All zeros pads each dimension at its end, to the largest size in it.
 *
 * A dimension that may vary is padded to the smallest of `pad_to` that fits, or else to a multiple
 * of `pad_to_multiple`. With only `pad_to`, an element that none fits is refused.
 *
 * An element's *length* is the size of its first dimension that may vary: the largest, if several
 * components have one, and 1 if none has. It joins the first bucket whose bound is at least that,
 * or one more bucket for the rest. A batch comes from one bucket, in order. */
typedef struct tfp_queue_shaping {
    bool pad_left;
    tfp_lengths pad_to;
    int64_t pad_to_multiple; /* below 2^31 */
    tfp_lengths buckets;
} tfp_queue_shaping;

typedef struct tfp_queue_options {
    const tfp_queue_component *components;
    size_t component_count;
    int64_t capacity;         /* below 2^31; negative is no bound, and 0 admits nothing */
    tfp_text container;       /* empty, or [A-Za-z0-9.][A-Za-z0-9./-]* */
    tfp_text shared_name;     /* empty for a private queue; it may not start with '_' */
    tfp_allocator *allocator; /* for elements and batches; NULL is the runtime */
    tfp_queue_shaping shaping;
} tfp_queue_options;

/* Makes a queue, or joins the living one that has this container and shared name. To join, the
 * types, ranks and capacity must be equal, the sizes compatible, and any padding, shaping or
 * allocator that is given the same. `problem`, unless NULL, gets a static sentence that explains
 * TFP_INVALID.
 * Owns: one reference, for tfp_queue_release. The options are copied and the allocator is held.
 * Fails: TFP_INVALID, TFP_NO_MEMORY. */
tfp_status tfp_queue_new(const tfp_queue_options *options, tfp_queue **out, const char **problem);

/* The options that the queue was first made with. They last as long as it does. */
const tfp_queue_options *tfp_queue_describe(const tfp_queue *queue);

/* The last release frees the elements and the shared name. NULL is ignored by both. */
void tfp_queue_retain(tfp_queue *queue);
void tfp_queue_release(tfp_queue *queue);

typedef struct tfp_tensor {
    const void *data;
    int rank;
    const int64_t *dims;
} tfp_tensor;

/* Copies one element, given as a tensor for each component, and waits for room.
 * Fails: TFP_INVALID for a wrong shape, or one that is too long for `pad_to`; TFP_CLOSED;
 * TFP_TIMEOUT; and as tfp_block_new. */
tfp_status tfp_queue_enqueue(tfp_queue *queue, const tfp_tensor *components, int64_t timeout);

/* The same for one element at each index of the tensors' first dimension, with no other element
 * between them. After TFP_TIMEOUT or TFP_CLOSED, the first `*accepted` are in the queue. */
tfp_status tfp_queue_enqueue_many(tfp_queue *queue, const tfp_tensor *components, int64_t timeout,
                                  size_t *accepted);

typedef enum tfp_dequeue_kind {
    TFP_DEQUEUE_ONE,   /* the oldest element, with no batch dimension; `count` is ignored */
    TFP_DEQUEUE_MANY,  /* exactly `count` */
    TFP_DEQUEUE_UP_TO, /* `count`, or what is left once the queue is closed */
    TFP_DEQUEUE_BATCH  /* the same, or what there is `max_wait` after the oldest arrived */
} tfp_dequeue_kind;

typedef struct tfp_dequeue_request {
    tfp_dequeue_kind kind;
    size_t count; /* it may exceed the capacity */
    int64_t max_wait;
    bool with_lengths;
    bool with_mask;
    /* Unless 0, ends a TFP_DEQUEUE_UP_TO or _BATCH before its elements times their padded length
     * would pass this. An element that passes it alone leaves alone. */
    size_t max_tokens;
} tfp_dequeue_request;

/* One component of a result. Byte strings point into the same block as their items. */
typedef struct tfp_queue_column {
    tfp_block *block;
    void *data;         /* in `block`, and 64-byte aligned */
    size_t size;        /* of the items, in bytes */
    tfp_block *lengths; /* int64_t[elements][rank]: the sizes before padding; or NULL */
    int rank;
    int64_t dims[64];
    /* bool[dims[0]]...[dims[mask_rank - 1]], false where there is padding; or NULL. It has the
     * batch's dimension, and the component's up to the last that may vary. */
    tfp_block *mask;
    int mask_rank;
} tfp_queue_column;

/* Waits for elements, and fills one column for each component, padded as the queue's shaping says.
 * Of the buckets that are ready, the one with the oldest element leaves. A TFP_DEQUEUE_BATCH that
 * has some at the timeout returns those. A second thread helps to pad a column of 8 MiB or more,
 * unless tfp_set_background has turned threads off.
 * A closed queue has not ended while another dequeue could still fail and put its elements back.
 * Owns: each column's `block`, `lengths` and `mask`, for tfp_block_release.
 * Fails: TFP_OUT_OF_RANGE if the queue is closed and has too few; TFP_TIMEOUT; TFP_INVALID; and as
 * tfp_block_new. No failure loses an element, so the size may then exceed the capacity. */
tfp_status tfp_queue_dequeue(tfp_queue *queue, const tfp_dequeue_request *request, int64_t timeout,
                             tfp_queue_column *columns);

/* Refuses later enqueues, without waiting. Those that already wait for room go on doing so, unless
 * they are cancelled. Returns whether the queue was open. */
bool tfp_queue_close(tfp_queue *queue, bool cancel_pending_enqueues);
bool tfp_queue_is_closed(tfp_queue *queue);

/* The number of elements, leaving out those that a waiting consumer has claimed: up to its `count`
 * in each bucket. */
size_t tfp_queue_size(tfp_queue *queue);

/* ---- Accounting and limits -------------------------------------------------------------------
 * Process-wide; any thread may call these. Limits are exact. Figures are exact while no other
 * thread allocates, except that with several threads peak_bytes can be off by 256 KiB for each.
 */

typedef struct tfp_stats {
    int64_t live_bytes; /* requested bytes of open blocks */
    int64_t live_count;
    int64_t peak_bytes;   /* the most that live and pinned bytes have added up to */
    int64_t pinned_bytes; /* closed, but held by pins */
    int64_t pinned_count;
    int64_t pending_bytes; /* handed to the deallocator thread */
    int64_t pending_count;
    int64_t cached_bytes;        /* free pages, kept for reuse */
    int64_t system_bytes;        /* everything taken from the system or the hook, resident or not */
    int64_t physical_samples;    /* how often the process's memory use has been read */
    int64_t thread_cached_bytes; /* free small blocks that threads keep, beside cached_bytes */
} tfp_stats;

void tfp_stats_read(tfp_stats *out);

/* Sets peak_bytes to what is held now. */
void tfp_stats_reset_peak(void);

/* The limit on live plus pinned bytes, from the next allocation on. 0, the default, is none. */
void tfp_set_max_bytes(size_t bytes);
size_t tfp_max_bytes(void);

/* The limit on tfp_physical_bytes plus the request. It is sampled as the runtime grows, not read on
 * each allocation. 0, the default, is none. */
void tfp_set_max_physical_bytes(size_t bytes);
size_t tfp_max_physical_bytes(void);

/* The limit on cached_bytes: 256 MiB by default. 0 keeps none. */
void tfp_set_cache_bytes(size_t bytes);
size_t tfp_cache_bytes(void);

/* The process's anonymous resident memory; mapped files do not count. 0 if it cannot be read. */
size_t tfp_physical_bytes(void);

/* The machine's memory and the part that is available, capped by the process's cgroups. */
size_t tfp_total_physical_bytes(void);
size_t tfp_available_physical_bytes(void);

/* Reads "512M", "512Mi", "1.5 GiB", "1e9", "10b" or "50%" (of `whole`), in any case. Units are
 * powers of 1024.
 * Fails: TFP_INVALID; TFP_OVERFLOW past INT64_MAX. */
tfp_status tfp_parse_size(const char *text, size_t whole, size_t *out);

/* ---- The deallocator thread ------------------------------------------------------------------
 * It starts on first need, with signals blocked. It returns large blocks to the system, frees what
 * has lain in the cache for two seconds, empties the caches of idle threads, and runs
 * TFP_BACKGROUND deallocators. What such a job releases is done as part of it. When the thread is
 * off, cannot start, or is 256 MiB or 1024 jobs behind, the releasing thread does the work. It
 * finishes its backlog and stops before fork and at exit; after a fork it restarts on need, in
 * parent and child.
 */

/* Turning it off waits for its backlog and its exit, unless called on that thread. Callbacks. */
void tfp_set_background(bool enabled);
bool tfp_background(void);

/* Whether the thread exists now. */
bool tfp_background_running(void);

/* Waits until every job handed to the thread before this call is done. Called from such a job, it
 * runs the queued ones itself, and waits for no other deallocator. */
void tfp_drain(void);

/* Empties every thread's cache, and returns all free pages to the system. Returns whether there
 * were any. */
bool tfp_trim(void);

/* ---- Embedding -------------------------------------------------------------------------------
 * Threads: no other thread may be inside the runtime during these two calls. One that is merely
 * exiting does not count.
 */

/* Where every byte comes from. `allocate` returns 16-byte aligned memory at an address below
 * 2^56, or NULL. Both may be called from any thread, and must not call the runtime. */
typedef struct tfp_memory_hook {
    void *(*allocate)(void *context, size_t size, bool zeroed);
    void (*release)(void *context, void *memory, size_t size);
    void *context;
} tfp_memory_hook;

/* Copies `hook`; NULL restores the system's own pages.
 * Fails: TFP_INVALID for a missing function; TFP_BUSY unless the runtime is unused or shut down. */
tfp_status tfp_set_memory_hook(const tfp_memory_hook *hook);

/* Stops the deallocator thread and frees all that the runtime holds; call it before dlclose. The
 * next call starts the runtime again, with the same settings.
 * Fails: TFP_BUSY if anything is still allocated, which stays valid. Callbacks. */
tfp_status tfp_shutdown(void);

/* cdef: end */

/* The same function, for the compiler to inline. The layout that it reads is not for other use. */
extern inline __attribute__((gnu_inline)) void *tfp_block_data(const tfp_block *block) {
    uint64_t state = __atomic_load_n((const uint64_t *)(const void *)block, __ATOMIC_RELAXED);
    void *after_header = (void *)((uintptr_t)block + 16);
    return __builtin_expect(state & 4, 0) ? *(void **)after_header : after_header;
}

/* The head of every arena. It is here only so that tfp_arena_bump can be inlined. */
typedef struct tfp_arena_cursor {
    uintptr_t next;
    uintptr_t end;
} tfp_arena_cursor;

/* The fast form of tfp_arena_allocate: 16-byte aligned, and NULL on failure. */
static inline void *tfp_arena_bump(tfp_arena *arena, size_t size) {
    tfp_arena_cursor *cursor = (tfp_arena_cursor *)(void *)arena;
    uintptr_t start = cursor->next;
    if (__builtin_expect(size < cursor->end - start, 1)) {
        cursor->next = start + ((size + 15) & ~(size_t)15);
        return (void *)start;
    }
    void *data = NULL;
    return tfp_arena_allocate(arena, size, 16, &data) == TFP_OK ? data : NULL;
}

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
