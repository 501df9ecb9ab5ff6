/* A producer's end of its ring. */
#include "producers.h"

#include "interpreter.h"
#include "rings.h"

#include <errno.h>

/* Nanoseconds for which a producer that has room may go on without noticing a death. */
enum { LISTEN_EVERY = 1000000 };

typedef struct {
    tfp__object_lock lock;
    const tfp_queue *model;
    bool is_inherited;
    int64_t ending; /* 0 while it is open; then what every put returns */
    tfp__mapping hub;
    tfp__ring ring;
    uint64_t head, tail; /* as last written, and as last read */
    uint64_t rung_at;    /* the head when it last rang */
    uint32_t rings_sent;
    int64_t listened_at;
} producer;

typedef struct {
    producer *self;
    tfp_tensor tensors[];
} producer_offer;

static _Atomic int64_t exiting_process;

static int64_t outcome(int kind, int64_t detail) {
    return -(kind + TFP_PY_OUTCOMES * detail);
}

static tfp__hub *hub_of(const producer *self) {
    return (void *)self->hub.start;
}

static int64_t producer_end(producer *self, int64_t ending) {
    tfp__memory_unmap(&self->hub);
    tfp__ring_unmap(&self->ring);
    return self->ending = ending;
}

/* Empties the channel, which first brings the hub and then the ring. */
static int64_t producer_listen(producer *self) {
    char bytes[64];
    tfp__handle handle;
    ptrdiff_t result;
    while ((result = tfp__channel_receive(self->ring.channel, bytes, sizeof bytes, &handle)) > 0) {
        if (handle < 0)
            continue;
        result = tfp__memory_map(handle, self->hub.start ? &self->ring.first : &self->hub);
        tfp__handle_close(handle);
        if (result)
            break;
        if (self->ring.first.start)
            tfp__ring_open(&self->ring);
    }
    if (result == -EAGAIN)
        return 0;
    if (result)
        return producer_end(self, outcome(TFP_PY_SYSTEM_ERROR, -result));
    if (!self->hub.start)
        return producer_end(self, -TFP_PY_QUEUE_GONE);
    return producer_end(self,
                        hub_of(self)->is_closed ? -TFP_PY_QUEUE_CLOSED : -TFP_PY_CONSUMER_DIED);
}

static void producer_ring(producer *self) {
    self->rung_at = self->head;
    if (!atomic_exchange(&self->ring.control->has_rung, true))
        tfp__channel_ring(self->ring.channel);
}

/* ---- Making room in the ring ---- */

static bool ring_has_space(producer *self, size_t size) {
    if (self->ring.position - self->tail + size > self->ring.size)
        self->tail = self->ring.control->tail;
    return self->ring.position - self->tail + size <= self->ring.size;
}

/* Four records keep both sides busy. */
static size_t ring_size_for(size_t record) {
    size_t size = TFP__FIRST_RING;
    while (size < record || (size < 4 * record && size < TFP__LARGEST_KEPT_RING))
        size *= 2;
    return size;
}

/* Nothing is written to the new ring until the other side has mapped it too. */
static int64_t ring_resize(producer *self, size_t size) {
    if (!ring_has_space(self, self->ring.size))
        return -TFP_PY_IN_TRANSIT;
    tfp__mapping later = {0};
    tfp__handle memory = tfp__memory_new(0, size);
    int error = memory < 0 ? memory : tfp__memory_map(memory, &later);
    if (!error)
        error = tfp__channel_send(self->ring.channel, "", 1, memory);
    tfp__handle_close(memory);
    if (error) {
        tfp__memory_unmap(&later);
        return error == -EPIPE ? -TFP_PY_IN_TRANSIT : outcome(TFP_PY_SYSTEM_ERROR, -error);
    }
    tfp__ring_replace(&self->ring, later);
    self->rings_sent++;
    return -TFP_PY_IN_TRANSIT;
}

/* Returns 0 if the record can be written at the ring's offset. */
static int64_t ring_make_room(producer *self, size_t record) {
    tfp__ring *ring = &self->ring;
    if (record > TFP__LARGEST_KEPT_RING && tfp__exceeds_machine(record))
        return outcome(TFP_PY_SYSTEM_ERROR, ENOMEM);
    if (self->rings_sent && self->rings_sent != ring->control->rings_taken)
        return -TFP_PY_IN_TRANSIT;
    size_t wanted = ring_size_for(record), rest = ring->size - ring->offset;
    if (wanted > ring->size ||
        (ring->size > TFP__LARGEST_KEPT_RING && wanted <= TFP__LARGEST_KEPT_RING))
        return ring_resize(self, wanted);
    if (record > rest) {
        if (!ring_has_space(self, rest))
            return -TFP_PY_IN_TRANSIT;
        *(tfp__ring_record *)(void *)(ring->bytes + ring->offset) =
            (tfp__ring_record){rest, TFP__FILLER};
        tfp__ring_advance(ring, rest);
    }
    return ring_has_space(self, record) ? 0 : -TFP_PY_IN_TRANSIT;
}

/* ---- Enqueueing ---- */

static int64_t write_record(producer *self, const tfp_tensor *tensors, size_t index, int64_t now) {
    tfp__hub *hub = hub_of(self);
    uint64_t reserved = hub->reserved;
    if (reserved >= hub->limit)
        return -TFP_PY_NO_ROOM;
    size_t size = tfp__ring_record_size(self->model, tensors, index);
    int64_t obstacle = ring_make_room(self, size);
    if (obstacle)
        return obstacle;
    while (!atomic_compare_exchange_weak(&hub->reserved, &reserved, reserved + 1)) {
        if (reserved >= hub->limit)
            return -TFP_PY_NO_ROOM;
    }
    tfp__ring_record *record = (void *)(self->ring.bytes + self->ring.offset);
    *record = (tfp__ring_record){size, now};
    tfp__ring_record_write((char *)(record + 1), self->model, tensors, index);
    tfp__ring_advance(&self->ring, size);
    return 0;
}

/* Writes as many as it can, and commits them together. */
static int64_t put_some(producer *self, const tfp_tensor *tensors, size_t first, size_t end,
                        int64_t now) {
    if (!self->ring.control)
        return -TFP_PY_IN_TRANSIT;
    tfp__hub *hub = hub_of(self);
    if (hub->is_closed)
        return producer_end(self, -TFP_PY_QUEUE_CLOSED);
    int64_t obstacle = 0;
    size_t count = 0;
    while (first + count < end && !(obstacle = write_record(self, tensors, first + count, now)))
        count++;
    if (self->head != self->ring.position &&
        !atomic_compare_exchange_strong(&self->ring.control->head, &self->head,
                                        self->ring.position))
        return producer_end(self, -TFP_PY_QUEUE_CLOSED);
    self->head = self->ring.position;
    if (!count)
        return obstacle;
    hub->committed += count;
    if (tfp__hub_is_due(hub) || self->head - self->rung_at >= TFP__RING_STRETCH)
        producer_ring(self);
    return (int64_t)count;
}

static int64_t put_or_ask_to_be_woken(producer *self, const tfp_tensor *tensors, size_t first,
                                      size_t end) {
    int64_t now = tfp__now(), result = self->ending;
    if (!result && now - self->listened_at > LISTEN_EVERY) {
        self->listened_at = now;
        result = producer_listen(self);
    }
    if (!result)
        result = put_some(self, tensors, first, end, now);
    if (result != -TFP_PY_NO_ROOM && result != -TFP_PY_IN_TRANSIT)
        return result;
    if (producer_listen(self) || !self->ring.control)
        return self->ending ? self->ending : result;
    self->ring.control->is_waiting = true;
    hub_of(self)->has_waiters = true;
    result = put_some(self, tensors, first, end, now);
    if (result == -TFP_PY_IN_TRANSIT)
        producer_ring(self);
    return result;
}

static int64_t producer_put(const producer_offer *offer, bool many, size_t first) {
    producer *self = offer->self;
    const tfp_queue_options *options = &self->model->options;
    size_t misfit = tfp__first_misfit(self->model, offer->tensors, many), bytes = 0;
    if (misfit < options->component_count)
        return outcome(TFP_PY_MISFIT, (int64_t)misfit);
    size_t end = many ? (size_t)offer->tensors->dims[0] : 1;
    if (first == end)
        return 0;
    for (size_t i = 0; i < options->component_count; i++) {
        const tfp_tensor *tensor = &offer->tensors[i];
        bytes += tfp__array_bytes(&options->components[i], tensor->dims, tensor->rank);
    }
    void *gil = tfp_py_gil_drop(bytes >= TFP_PY_LONG_JOB);
    tfp__lock(&self->lock.mutex);
    int64_t result = put_or_ask_to_be_woken(self, offer->tensors, first, end);
    tfp__unlock(&self->lock.mutex);
    tfp_py_gil_take(gil);
    return result;
}

int64_t tfp_py_producer_put(intptr_t offer) {
    return producer_put((producer_offer *)offer, false, 0);
}

int64_t tfp_py_producer_put_many(intptr_t offer, size_t first) {
    return producer_put((producer_offer *)offer, true, first);
}

int tfp_py_producer_channel(intptr_t address) {
    return ((producer *)address)->ring.channel;
}

bool tfp_py_producer_is_inherited(intptr_t address) {
    return ((producer *)address)->is_inherited;
}

/* ---- Opening and closing ---- */

static void producer_disconnect(producer *self) {
    tfp__handle_close(self->ring.channel);
    self->ring.channel = TFP__NO_HANDLE;
    producer_end(self, -TFP_PY_INHERITED);
}

/* If the child kept the channel, the parent's death would not end it. */
static void producer_in_child(tfp__object_lock *lock) {
    producer *self = TFP__CONTAINER(lock, producer, lock);
    self->is_inherited = true;
    producer_disconnect(self);
}

intptr_t tfp_py_producer_new(uint64_t inlet_id, intptr_t model) {
    producer *self = tfp__record_new(sizeof *self);
    if (!self)
        return -ENOMEM;
    self->model = (tfp_queue *)model;
    self->ring.channel = TFP__NO_HANDLE;
    tfp__object_lock_init(&self->lock, producer_in_child);
    void *gil = tfp_py_gil_drop(true);
    tfp__lock(&self->lock.mutex);
    tfp__handle channel = tfp__channel_connect(inlet_id);
    self->ring.channel = channel < 0 ? TFP__NO_HANDLE : channel;
    self->ending = channel < 0 ? -TFP_PY_QUEUE_GONE : 0;
    tfp__unlock(&self->lock.mutex);
    tfp_py_gil_take(gil);
    if (channel >= 0 || channel == -ECONNREFUSED)
        return (intptr_t)self;
    tfp_py_producer_free((intptr_t)self);
    return channel;
}

/* The handle stays until it is freed, since another thread may be waiting on it. */
void tfp_py_producer_close(intptr_t address, const char *error) {
    producer *self = (producer *)address;
    char words[TFP__LAST_WORDS] = {TFP__FAREWELL};
    size_t length = 1;
    for (; length < sizeof words - 1 && *error; length++)
        words[length] = *error++;
    tfp__lock(&self->lock.mutex);
    if (self->ring.channel >= 0 && self->ending != -TFP_PY_PRODUCER_CLOSED) {
        tfp__channel_send(self->ring.channel, words, length, TFP__NO_HANDLE);
        tfp__channel_end(self->ring.channel);
        producer_end(self, -TFP_PY_PRODUCER_CLOSED);
    }
    tfp__unlock(&self->lock.mutex);
}

void tfp_py_producers_stay_open(void) {
    exiting_process = tfp__process_id();
}

void tfp_py_producer_free(intptr_t address) {
    producer *self = (producer *)address;
    if (exiting_process != tfp__process_id())
        tfp_py_producer_close(address, "");
    tfp__lock(&self->lock.mutex);
    producer_disconnect(self);
    tfp__unlock(&self->lock.mutex);
    tfp__object_lock_destroy(&self->lock);
    tfp__record_free(self, sizeof *self);
}
