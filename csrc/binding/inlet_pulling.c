/* From the producers' rings into the queue. */
#include "inlet.h"

#include <inttypes.h>
#include <stdio.h>

void tfp__source_wake(tfp__source *source) {
    if (tfp__flag_take(&source->ring.control->is_waiting))
        tfp__channel_ring(source->ring.channel);
}

void tfp__inlet_publish(tfp__feed *feed, size_t room, size_t needed) {
    tfp__inlet *self = TFP__CONTAINER(feed, tfp__inlet, feed);
    tfp__hub *hub = (void *)self->hub.start;
    uint64_t limit = tfp__add(self->taken, room);
    if (needed && self->unserved && self->unserved == self->queue->count) {
        needed = SIZE_MAX;
        self->naps = true;
    }
    self->unserved = 0;
    uint64_t wake_at =
        needed ? tfp__add(self->taken, room && room < needed ? room : needed) : UINT64_MAX;
    bool closes = self->queue->closed && !atomic_exchange(&self->is_closing, true);
    if (closes)
        hub->is_closed = true;
    if (hub->limit != limit)
        hub->limit = limit;
    if (hub->wake_at != wake_at)
        hub->wake_at = wake_at;
    if (closes ||
        (hub->has_waiters && limit > hub->reserved && tfp__flag_take(&hub->has_waiters))) {
        TFP__EACH_SOURCE(source, self) {
            tfp__source_wake(source);
        }
    }
    if (closes || (needed && tfp__hub_is_due(hub)))
        tfp__channel_ring(self->bell[1]);
}

size_t tfp__inlet_reserve(tfp__feed *feed, size_t room, size_t wanted) {
    tfp__inlet *self = TFP__CONTAINER(feed, tfp__inlet, feed);
    tfp__hub *hub = (void *)self->hub.start;
    uint64_t limit = tfp__add(self->taken, room), reserved = hub->reserved, count;
    do {
        if (reserved >= limit)
            return 0;
        count = wanted < limit - reserved ? wanted : limit - reserved;
    } while (!atomic_compare_exchange_weak(&hub->reserved, &reserved, reserved + count));
    hub->committed += count;
    self->taken += count;
    return count;
}

void tfp__inlet_fail(tfp__inlet *self, int64_t process, const char *what, const char *detail) {
    if (tfp_queue_is_closed(self->queue))
        return;
    snprintf(self->failure, sizeof self->failure, "process %" PRId64 " %s%s", process, what,
             detail);
    tfp_queue_close(self->queue, false);
}

void tfp__source_reject(tfp__inlet *self, tfp__source *source) {
    source->is_damaged = source->has_ended = true;
    tfp__inlet_fail(self, source->process, "sent something that is not an element of this queue",
                    "");
}

void tfp__source_close(tfp__source *source) {
    tfp__handle_close(source->ring.channel);
    source->ring.channel = TFP__NO_HANDLE;
    tfp__ring_unmap(&source->ring);
}

void tfp__source_remove(tfp__inlet *self, tfp__source *source) {
    tfp__lock(&self->queue->lock.mutex);
    tfp__list_remove(&source->link);
    tfp__unlock(&self->queue->lock.mutex);
    self->source_count--;
    self->later_rings -= !!source->ring.later.start;
    tfp__source_close(source);
    tfp__record_free(source, sizeof *source);
}

/* ---- Pulling ---- */

static void source_release_space(tfp__source *source) {
    if (source->ring.control->tail != source->ring.position) {
        source->ring.control->tail = source->ring.position;
        tfp__source_wake(source);
    }
}

/* Reads up to `head`. A record whose memory is refused stays in the ring. */
static tfp_status source_read(tfp__inlet *self, tfp__source *source, uint64_t head,
                              tfp__chain *out) {
    tfp__ring *ring = &source->ring;
    if (head - ring->position > ring->size)
        return TFP_INVALID;
    while (ring->position != head) {
        char *start = ring->bytes + ring->offset;
        tfp__ring_record record = *(volatile tfp__ring_record *)(void *)start;
        if (!record.size || record.size % sizeof record || record.size > head - ring->position ||
            record.size > ring->size - ring->offset || record.arrival < TFP__FILLER)
            return TFP_INVALID;
        if (record.arrival != TFP__FILLER) {
            tfp__element *element;
            tfp_status status = tfp__ring_record_read(&self->reader, start + sizeof record,
                                                      record.size - sizeof record, &element);
            if (status)
                return status;
            element->arrival = record.arrival;
            tfp__chain_append(out, (tfp__chain){element, element, 1});
        }
        if (ring->size > TFP__LARGEST_KEPT_RING)
            tfp__memory_discard(start, record.size);
        tfp__ring_advance(ring, record.size);
        if (record.size >= TFP__RING_STRETCH)
            source_release_space(source);
    }
    return TFP_OK;
}

void tfp__inlet_close_doors(tfp__inlet *self) {
    tfp__handle_close(self->listener);
    tfp__handle_close(self->hub_memory);
    self->listener = self->hub_memory = TFP__NO_HANDLE;
    self->is_over = true;
}

void tfp__inlet_pull(tfp__inlet *self, bool can_nap) {
    if (self->is_over)
        return;
    bool is_closing = self->is_closing;
    tfp__chain arrived = {0};
    tfp_status refusal = TFP_OK;
    size_t refused_size = 0;
    TFP__EACH_SOURCE(source, self) {
        _Atomic uint64_t *head = &source->ring.control->head;
        uint64_t end = (is_closing ? atomic_fetch_or(head, TFP__SEALED) : *head) & ~TFP__SEALED;
        tfp__chain elements = {0};
        tfp_status status = source->is_damaged ? TFP_OK : source_read(self, source, end, &elements);
        arrived = tfp__chain_merge(arrived, elements);
        source_release_space(source);
        if (status == TFP_INVALID)
            tfp__source_reject(self, source);
        else if (status)
            refusal = status, refused_size = self->reader.refused_size;
        else if (is_closing || source->has_ended)
            tfp__source_remove(self, source);
    }
    bool is_over = is_closing && !refusal;
    if (is_over) {
        tfp__inlet_close_doors(self);
        tfp__channel_ring(self->bell[1]);
    }
    tfp__lock(&self->queue->lock.mutex);
    self->taken += arrived.count;
    self->feed =
        (tfp__feed){tfp__inlet_publish, tfp__inlet_reserve, is_over, refusal, refused_size};
    tfp__buckets_add(self->queue, arrived);
    self->unserved = can_nap && arrived.count ? self->queue->count : 0;
    tfp__queue_serve_and_unlock(self->queue);
}
