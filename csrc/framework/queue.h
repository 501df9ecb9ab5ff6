/* What the queue's files share, and the steps of a call, which a language binding takes one by one.
 *
 * Bytes are copied outside the queue's lock: a producer packs its elements before it asks for room,
 * and a consumer pads its batch after it has been handed them. The lock only moves list links. */
#ifndef TFP_QUEUE_H
#define TFP_QUEUE_H

#include "../memory/internal.h"

#pragma GCC visibility push(hidden)

/* A component this large is aligned in its element, so that it can leave alone without a copy. */
enum { TFP__SHARED_PART = 16384 };

/* One allocation: this header, a part for each component, then the components' bytes. */
typedef struct tfp__element {
    struct tfp__element *next;
    tfp_block *block; /* NULL for a small one, which is a bare cell: it needs no count */
    int64_t length;   /* see tfp_queue_shaping */
    int64_t arrival;  /* no two of a queue have the same */
} tfp__element;

typedef struct tfp__part {
    char *data;
    size_t size; /* of the items; the characters of byte strings follow them */
    int64_t dims[];
} tfp__part;

typedef struct tfp__chain {
    tfp__element *first, *last; /* the last one's `next` is NULL */
    size_t count;
} tfp__chain;

typedef struct tfp__bucket {
    tfp__chain elements;
    int64_t longest; /* of their lengths; TFP__UNMEASURED after some have left or come back */
} tfp__bucket;

#define TFP__UNMEASURED INT64_MAX

/* An enqueue or a dequeue in progress. Zero it, then set `queue`. */
typedef struct tfp__call {
    tfp_queue *queue;
    unsigned block_flags;
    size_t longest_copy;    /* unless 0, a larger column fails with TFP_OVERFLOW */
    size_t refused_size;    /* after an allocation has failed */
    size_t wrong_component; /* after TFP_INVALID */
    bool consumes;
    int64_t next_look; /* after tfp__call_wait gave TFP_BUSY: when the call may end by itself */

    /* While the call is in line, the queue's lock guards the rest. */
    tfp_dequeue_request request;
    int64_t deadline;
    int64_t batch_deadline; /* when a waiting TFP_DEQUEUE_BATCH is due; 0 with no element */
    tfp__chain elements;    /* a producer's that are not yet in; a consumer's, once it is served */
    tfp_status status;      /* TFP_BUSY while it waits */
    tfp__condition *sleeper;
    void (*on_wake)(struct tfp__call *call); /* for a caller that does not sleep; under the lock */
    tfp__link link; /* in a line, or then among the served; zeroed if in neither */
    uintptr_t thread;
} tfp__call;

/* Elements that arrive without a call, as from another process. Its owner adds them to the buckets,
 * whatever the capacity, and sets these under the queue's lock. */
typedef struct tfp__feed {
    /* Runs under the lock after each change. Fewer than `needed` more elements cannot help the
     * first consumer; it is 0 if none waits. */
    void (*publish)(struct tfp__feed *feed, size_t room, size_t needed);
    /* Runs under the lock before a call adds elements. Part of `room` may be promised to those on
     * their way, so this returns how many of `wanted` the call must add. */
    size_t (*reserve)(struct tfp__feed *feed, size_t room, size_t wanted);
    bool has_ended;     /* until then, a closed queue may get more */
    tfp_status refusal; /* of the memory for its next element, which waiting consumers are told */
    size_t refused_size;
} tfp__feed;

struct tfp_queue {
    tfp_queue_options options;
    size_t record_size;
    size_t header_size;      /* of an element, with its parts */
    int64_t longest_allowed; /* of a dimension that may vary */
    bool varies;             /* some dimension may */
    atomic_size_t references;
    bool named;
    uint64_t name_hash;
    tfp_queue *name_branches[2];

    tfp__object_lock lock; /* guards the rest */
    tfp__bucket *buckets;  /* one more than the options have bounds */
    size_t count;          /* of the elements in all of them */
    int64_t last_arrival;
    bool is_timed;                  /* some request has had a max_wait */
    tfp__link producers, consumers; /* waiting calls, newest first */
    tfp__link served;               /* consumers that may yet put their elements back */
    tfp__link sleepers;             /* the consumers' threads that sleep */
    tfp__feed *feed;
    bool closed;
};

static inline size_t tfp__item_size(const tfp_queue_component *component) {
    return component->item_size ? component->item_size : sizeof(tfp_text);
}

static inline size_t tfp__part_size(const tfp_queue_component *component) {
    return sizeof(tfp__part) + (size_t)component->rank * sizeof(int64_t);
}

/* Saturates, as tfp__multiply does. */
static inline size_t tfp__add(size_t first, size_t second) {
    return first > SIZE_MAX - second ? SIZE_MAX : first + second;
}

static inline size_t tfp__array_bytes(const tfp_queue_component *component, const int64_t *dims,
                                      int rank) {
    size_t bytes = tfp__item_size(component);
    for (int axis = 0; axis < rank; axis++)
        bytes = tfp__multiply(bytes, (size_t)dims[axis]);
    return bytes;
}

/* One element's share of a tensor. */
typedef struct tfp__slice {
    const char *items;
    const int64_t *dims;
    size_t size;
} tfp__slice;

static inline tfp__slice tfp__slice_of(const tfp_tensor *tensor,
                                       const tfp_queue_component *component, size_t index) {
    const int64_t *dims = tensor->rank > component->rank ? tensor->dims + 1 : tensor->dims;
    size_t size = tfp__array_bytes(component, dims, component->rank);
    return (tfp__slice){size ? (const char *)tensor->data + index * size : NULL, dims, size};
}

static inline void tfp__chain_append(tfp__chain *chain, tfp__chain added) {
    if (!added.count)
        return;
    *(chain->count ? &chain->last->next : &chain->first) = added.first;
    chain->last = added.last;
    chain->count += added.count;
}

#define TFP__EACH_BUCKET(bucket, queue)                                                            \
    for (tfp__bucket *bucket = (queue)->buckets;                                                   \
         bucket <= (queue)->buckets + (queue)->options.shaping.buckets.count; bucket++)

/* The index of the first that is at least `length`; their count if none is. */
static inline size_t tfp__lengths_find(tfp_lengths lengths, int64_t length) {
    size_t index = 0;
    while (index < lengths.count && lengths.values[index] < length)
        index++;
    return index;
}

/* ---- queue_buckets.c: the queue's lock is held ---- */

/* Adds new elements. One whose arrival is not 0 has been on its way since then. */
void tfp__buckets_add(tfp_queue *queue, tfp__chain elements);
/* The bucket with the oldest element; with a request, of those that can fill it. NULL if none. */
tfp__bucket *tfp__buckets_oldest(tfp_queue *queue, const tfp_dequeue_request *filling);
/* Takes as many as the request allows, and at least one. */
tfp__chain tfp__bucket_take(tfp_queue *queue, tfp__bucket *bucket,
                            const tfp_dequeue_request *request);
/* Undoes that, and empties `taken`. */
void tfp__buckets_put_back(tfp_queue *queue, tfp__chain *taken);
/* Cuts off the first `count` elements, or all if there are no more; `count` is not 0. */
tfp__chain tfp__chain_take(tfp__chain *chain, size_t count);
/* By arrival. Of equal ones, all those of `first` come first. */
tfp__chain tfp__chain_merge(tfp__chain first, tfp__chain second);

/* ---- queue_padding.c ---- */

int64_t tfp__padded_length(const tfp_queue_shaping *shaping, int64_t length);
/* Pads the call's elements into columns. The call keeps the elements. */
tfp_status tfp__call_pad(tfp__call *call, tfp_queue_column *columns);
void tfp__columns_release(tfp_queue_column *columns, size_t count);

/* ---- queue_elements.c ---- */

tfp_status tfp__call_allocate(tfp__call *call, size_t size, tfp_block **out);
/* The characters that `size` bytes of tfp_text items point to. */
size_t tfp__characters_in(const void *items, size_t size);
/* Copies a text's characters to `place`, points it there, and returns where they end. */
char *tfp__text_move(tfp_text *text, char *place);

/* The first component whose tensor has a wrong shape; their count if none has. */
size_t tfp__first_misfit(const tfp_queue *queue, const tfp_tensor *tensors, bool many);
/* Copies the tensors into the call's elements; with `many`, one for each first index. */
tfp_status tfp__call_pack(tfp__call *call, const tfp_tensor *tensors, bool many);
/* The same for one small element, with no call; NULL wherever a call would say more. */
tfp__element *tfp__element_new_small(const tfp_queue *queue, const tfp_tensor *tensors);
void tfp__chain_free(tfp__chain *chain);

/* ---- queue_waiting.c ---- */

/* Serves the waiting calls, after any change. */
void tfp__queue_serve_and_unlock(tfp_queue *queue);
/* Takes the element if the queue is open and has room; otherwise frees it. */
bool tfp__queue_offer(tfp_queue *queue, tfp__element *element);
/* Offers the packed elements or, if the call `consumes`, makes its request. TFP_BUSY means that the
 * call is in line, and must be waited for or cancelled. */
tfp_status tfp__call_start(tfp__call *call, int64_t timeout);
/* Returns TFP_BUSY, with the call's place kept, if it has not ended by `pause`. */
tfp_status tfp__call_wait(tfp__call *call, int64_t pause);
/* A consumer that has been served keeps its elements for good. */
void tfp__call_finish(tfp__call *call);
/* Leaves the line. A consumer's elements go back to the front of the queue. */
void tfp__call_cancel(tfp__call *call);
void tfp__queue_forget_waiters(tfp__object_lock *lock);

#pragma GCC visibility pop
#endif
