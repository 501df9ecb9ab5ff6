/* How elements travel from another process into a queue.
 *
 * Each producer has a *ring* that only it writes, and a channel to the queue's process. It writes
 * whole records, then moves the ring's head with one atomic step. So a death at any moment leaves
 * no lock and no half-written record, and ends the channel, which is how the other side notices.
 *
 * The channel carries handles of memory, and wakes the other side with a zero byte. The only other
 * bytes are a producer's last words: TFP__FAREWELL, and the text of its error if it has one.
 *
 * Each side asks to be woken, and then looks again. All these atomics are sequentially consistent,
 * so either it sees the change, or the other side sees the request. */
#ifndef TFP_PY_RINGS_H
#define TFP_PY_RINGS_H

#include "../framework/queue.h"
#include "../platform/ipc.h"

/* What all the producers of a queue share with it. The numbers count elements from the start. */
typedef struct tfp__hub {
    _Alignas(64) _Atomic uint64_t reserved; /* a producer takes its place before it writes */
    _Atomic uint64_t committed;
    _Alignas(64) _Atomic uint64_t limit; /* of `reserved`, which keeps the queue's capacity */
    _Atomic uint64_t wake_at;            /* of `committed`, when a consumer can go on */
    atomic_bool has_waiters, is_closed;
} tfp__hub;

/* The first ring follows this, at TFP__RING_START. The head and the tail count bytes. */
typedef struct tfp__ring_control {
    _Alignas(64) _Atomic uint64_t head;
    _Alignas(64) _Atomic uint64_t tail;
    _Atomic uint32_t rings_taken; /* of those that the producer has sent to replace the first */
    atomic_bool is_waiting;       /* the producer wants a byte when the tail or the limit moves */
    atomic_bool has_rung;         /* the producer's byte has not been read */
} tfp__ring_control;

/* A closed queue sets this in each head, which no producer can then move. */
#define TFP__SEALED (UINT64_C(1) << 63)

/* For each component, this is followed by its dimensions and its items, each padded to 8 bytes.
 * Byte strings are a length for each, and then all their characters. */
typedef struct tfp__ring_record {
    uint64_t size;   /* with this header; a multiple of its size */
    int64_t arrival; /* TFP__FILLER if it only fills the end of the ring */
} tfp__ring_record;

enum {
    TFP__FILLER = -1,
    TFP__FAREWELL = '.',
    TFP__LAST_WORDS = 512,
    TFP__RING_START = 4096,
    TFP__FIRST_RING = 1 << 20,
    TFP__LARGEST_KEPT_RING = 64 << 20, /* a larger one holds memory only while it is in use */
    TFP__RING_STRETCH = 256 << 10      /* so many bytes are worth waking the other side for */
};

/* One side's view of a ring. */
typedef struct tfp__ring {
    tfp__handle channel;
    tfp__mapping first, later; /* `first` has the control */
    tfp__ring_control *control;
    char *bytes;
    size_t size, offset; /* of the next record */
    uint64_t position;   /* the producer's head, or the consumer's tail */
} tfp__ring;

static inline void tfp__ring_open(tfp__ring *ring) {
    ring->control = (void *)ring->first.start;
    ring->bytes = ring->first.start + TFP__RING_START;
    ring->size = TFP__FIRST_RING;
}

/* The ring must be empty. */
static inline void tfp__ring_replace(tfp__ring *ring, tfp__mapping later) {
    tfp__memory_unmap(&ring->later);
    ring->later = later;
    ring->bytes = later.start;
    ring->size = later.size;
    ring->offset = 0;
}

static inline void tfp__ring_advance(tfp__ring *ring, size_t size) {
    ring->position += size;
    ring->offset = ring->offset + size < ring->size ? ring->offset + size : 0;
}

static inline void tfp__ring_unmap(tfp__ring *ring) {
    tfp__memory_unmap(&ring->first);
    tfp__memory_unmap(&ring->later);
    ring->control = NULL;
}

static inline void tfp__channel_ring(tfp__handle channel) {
    tfp__channel_send(channel, "", 1, TFP__NO_HANDLE);
}

/* Reads and clears a flag, without taking its cache line if it is clear. */
static inline bool tfp__flag_take(atomic_bool *flag) {
    return atomic_load(flag) && atomic_exchange(flag, false);
}

/* Whether the caller is the one to wake the queue's process for a waiting consumer. */
static inline bool tfp__hub_is_due(tfp__hub *hub) {
    return hub->committed >= hub->wake_at &&
           atomic_exchange(&hub->wake_at, UINT64_MAX) != UINT64_MAX;
}

#pragma GCC visibility push(hidden)

/* ---- records.c ---- */

/* Of the element at `index` of the tensors, which fit the queue. It saturates. */
size_t tfp__ring_record_size(const tfp_queue *queue, const tfp_tensor *tensors, size_t index);
void tfp__ring_record_write(char *place, const tfp_queue *queue, const tfp_tensor *tensors,
                            size_t index);

/* Room to take records apart in, since the producer could change them meanwhile. */
typedef struct tfp__record_reader {
    tfp_queue *queue;
    tfp_tensor *tensors;
    size_t size;
    size_t refused_size; /* after an allocation has failed */
} tfp__record_reader;

bool tfp__record_reader_open(tfp__record_reader *reader, tfp_queue *queue);
void tfp__record_reader_close(tfp__record_reader *reader);
/* Copies the `size` bytes after a record's header into a new element.
 * Fails: TFP_INVALID unless they are an element of this queue; and as tfp_block_new. */
tfp_status tfp__ring_record_read(tfp__record_reader *reader, const char *bytes, size_t size,
                                 tfp__element **out);

#pragma GCC visibility pop
#endif
