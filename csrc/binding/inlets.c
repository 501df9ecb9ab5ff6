/* An inlet's life, and its thread. */
#include "producers.h"

#include "inlet.h"
#include "interpreter.h"

#include <errno.h>

enum { OWN_WATCHES = 2, NAP = 250000 /* nanoseconds */ };

static void inlet_report_death(tfp__inlet *self, int64_t process) {
    tfp__inlet_fail(self, process, "ended without closing its producer", "");
}

static void inlet_report_error(tfp__inlet *self, int error) {
    tfp__inlet_fail(self, tfp__process_id(), "cannot serve a producer: ", strerror(-error));
}

/* ---- Listening ---- */

/* Takes the channel. One that has already ended is kept too, for its last words. */
static int inlet_greet(tfp__inlet *self, tfp__handle channel, int64_t process) {
    tfp__source *source = tfp__record_new(sizeof *source);
    tfp__handle memory = source ? tfp__memory_new(0, TFP__RING_START + TFP__FIRST_RING) : -ENOMEM;
    int error = memory < 0 ? memory : tfp__memory_map(memory, &source->ring.first);
    if (error) {
        tfp__handle_close(memory);
        tfp__handle_close(channel);
        if (source)
            tfp__record_free(source, sizeof *source);
        return error;
    }
    source->process = self->processes[self->processes_met++ % TFP__PROCESSES_REMEMBERED] = process;
    source->ring.channel = channel;
    tfp__ring_open(&source->ring);
    tfp__lock(&self->queue->lock.mutex);
    tfp__list_push(&self->sources, &source->link);
    tfp__unlock(&self->queue->lock.mutex);
    self->source_count++;
    if (!(error = tfp__channel_send(channel, "", 1, self->hub_memory)))
        error = tfp__channel_send(channel, "", 1, memory);
    tfp__handle_close(memory);
    return error == -EPIPE ? 0 : error;
}

static void source_take_ring(tfp__inlet *self, tfp__source *source, tfp__handle memory) {
    tfp__mapping later = {0};
    int error = tfp__memory_map(memory, &later);
    tfp__handle_close(memory);
    if (error) {
        inlet_report_error(self, error);
    } else if (later.size % TFP__FIRST_RING ||
               (source->ring.control->head & ~TFP__SEALED) != source->ring.position) {
        tfp__memory_unmap(&later);
        tfp__source_reject(self, source);
    } else {
        self->later_rings += !source->ring.later.start;
        tfp__ring_replace(&source->ring, later);
        source->ring.control->rings_taken++;
        tfp__source_wake(source);
    }
}

static void source_listen(tfp__inlet *self, tfp__source *source) {
    char bytes[TFP__LAST_WORDS];
    tfp__handle handle;
    ptrdiff_t count;
    while ((count = tfp__channel_receive(source->ring.channel, bytes, sizeof bytes, &handle)) > 0) {
        if (handle >= 0)
            source_take_ring(self, source, handle);
        for (ptrdiff_t at = 0; at < count; at++) {
            if (bytes[at] && source->word_count < TFP__LAST_WORDS - 1)
                source->last_words[source->word_count++] = bytes[at];
        }
    }
    source->ring.control->has_rung = false;
    if (count == -EAGAIN)
        return;
    source->has_ended = true;
    if (count)
        inlet_report_error(self, (int)count);
    else if (!source->word_count)
        inlet_report_death(self, source->process);
    else if (source->word_count > 1)
        tfp__inlet_fail(self, source->process, "closed its producer after ",
                        source->last_words + 1);
}

/* With `watches`, only to the channels that they found ready. */
static void inlet_listen(tfp__inlet *self, const tfp__watch *watches) {
    int64_t process;
    while (!self->is_closing && (!watches || watches[1].is_ready)) {
        tfp__handle channel = tfp__channel_accept(self->listener, &process);
        int error = channel < 0 ? channel : inlet_greet(self, channel, process);
        if (error == -EAGAIN)
            break;
        if (error)
            inlet_report_error(self, error);
    }
    TFP__EACH_SOURCE(source, self) {
        if (!source->has_ended && (!watches || !source->watch || watches[source->watch].is_ready))
            source_listen(self, source);
    }
}

/* `watches` must have room for every source. Returns how many it has filled. */
static size_t inlet_list_watches(tfp__inlet *self, tfp__watch *watches) {
    size_t count = OWN_WATCHES;
    watches[0].channel = self->bell[0];
    watches[1].channel = self->is_closing ? TFP__NO_HANDLE : self->listener;
    TFP__EACH_SOURCE(source, self) {
        source->watch = source->has_ended ? 0 : count++;
        if (source->watch)
            watches[source->watch].channel = source->ring.channel;
    }
    return count;
}

static void *inlet_run(void *argument) {
    tfp__inlet *self = argument;
    tfp__lock(&self->lock.mutex);
    while (!self->is_over) {
        size_t size = (OWN_WATCHES + self->source_count) * sizeof(tfp__watch);
        tfp__watch *watches = tfp__record_new(size);
        if (!watches) {
            inlet_report_error(self, -ENOMEM);
            tfp__inlet_pull(self, false);
            break;
        }
        size_t count = inlet_list_watches(self, watches);
        tfp__unlock(&self->lock.mutex);
        tfp__channels_wait(watches, count, self->naps ? NAP : -1);
        char bytes[256];
        tfp__handle none;
        if (watches[0].is_ready)
            tfp__channel_receive(self->bell[0], bytes, sizeof bytes, &none);
        tfp__lock(&self->lock.mutex);
        if (!self->is_over)
            inlet_listen(self, watches);
        self->naps = false;
        tfp__inlet_pull(self, true);
        tfp__record_free(watches, size);
    }
    self->has_thread = false;
    tfp__wake_all(&self->thread_ended);
    tfp__unlock(&self->lock.mutex);
    return NULL;
}

/* ---- Python's calls ---- */

static void inlet_close_handles(tfp__inlet *self) {
    tfp__inlet_close_doors(self);
    TFP__EACH_SOURCE(source, self) {
        tfp__source_close(source);
    }
    for (int end = 0; end < 2; end++) {
        tfp__handle_close(self->bell[end]);
        self->bell[end] = TFP__NO_HANDLE;
    }
    tfp__memory_unmap(&self->hub);
}

/* If the child kept the channels, the parent's death would not end them. */
static void inlet_in_child(tfp__object_lock *lock) {
    tfp__inlet *self = TFP__CONTAINER(lock, tfp__inlet, lock);
    if (self->queue->feed == &self->feed)
        self->queue->feed = NULL;
    self->id = 0;
    self->has_thread = false;
    inlet_close_handles(self);
}

static int inlet_open(tfp__inlet *self) {
    int error;
    self->id = tfp__unique_id() | 1;
    if (!tfp__record_reader_open(&self->reader, self->queue))
        return -ENOMEM;
    if ((error = self->hub_memory = tfp__memory_new(0, sizeof(tfp__hub))) < 0 ||
        (error = tfp__memory_map(self->hub_memory, &self->hub)) ||
        (error = tfp__channel_pair(self->bell)) ||
        (error = self->listener = tfp__channel_listen(self->id)) < 0)
        return error;
    self->feed.publish = tfp__inlet_publish;
    self->feed.reserve = tfp__inlet_reserve;
    tfp__lock(&self->queue->lock.mutex);
    if (!(error = self->queue->feed ? -EBUSY : 0))
        self->queue->feed = &self->feed;
    tfp__queue_serve_and_unlock(self->queue);
    if (error)
        return error;
    self->has_thread = tfp__run_detached(inlet_run, self);
    return self->has_thread ? 0 : -EAGAIN;
}

intptr_t tfp_py_inlet_new(intptr_t queue) {
    tfp__inlet *self = tfp__record_new(sizeof *self);
    if (!self)
        return -ENOMEM;
    tfp_queue_retain(self->queue = (tfp_queue *)queue);
    self->listener = self->hub_memory = self->bell[0] = self->bell[1] = TFP__NO_HANDLE;
    self->thread_ended = (tfp__condition)TFP__CONDITION_INIT;
    tfp__object_lock_init(&self->lock, inlet_in_child);
    tfp__lock(&self->lock.mutex);
    int error = inlet_open(self);
    tfp__unlock(&self->lock.mutex);
    if (error)
        tfp_py_inlet_free((intptr_t)self);
    return error ? error : (intptr_t)self;
}

/* To its producers the queue is then closed. C code that shares it gets what they had sent. */
void tfp_py_inlet_free(intptr_t address) {
    tfp__inlet *self = (tfp__inlet *)address;
    tfp_queue *queue = self->queue;
    tfp__lock(&self->lock.mutex);
    if (self->has_thread) {
        self->is_closing = ((tfp__hub *)(void *)self->hub.start)->is_closed = true;
        tfp__inlet_pull(self, false);
        self->is_over = true;
        tfp__channel_ring(self->bell[1]);
    }
    while (self->has_thread)
        tfp__wait(&self->thread_ended, &self->lock.mutex, TFP__FOREVER);
    tfp__lock(&queue->lock.mutex);
    if (queue->feed == &self->feed)
        queue->feed = NULL;
    tfp__queue_serve_and_unlock(queue);
    inlet_close_handles(self);
    TFP__EACH_SOURCE(source, self) {
        tfp__source_remove(self, source);
    }
    tfp__unlock(&self->lock.mutex);
    tfp__object_lock_destroy(&self->lock);
    tfp__record_reader_close(&self->reader);
    tfp__record_free(self, sizeof *self);
    tfp_queue_release(queue);
}

uint64_t tfp_py_inlet_id(intptr_t address) {
    return ((tfp__inlet *)address)->id;
}

/* With large elements about, it could wait for a long copy, or make one. */
static void *inlet_enter(tfp__inlet *self) {
    void *gil = tfp_py_gil_drop(self->later_rings);
    tfp__lock(&self->lock.mutex);
    return gil;
}

static void inlet_leave(tfp__inlet *self, void *gil) {
    tfp__unlock(&self->lock.mutex);
    tfp_py_gil_take(gil);
}

void tfp_py_inlet_pull(intptr_t address) {
    tfp__inlet *self = (tfp__inlet *)address;
    tfp__hub *hub = (void *)self->hub.start;
    if (!hub || (hub->reserved == self->taken && !self->is_closing))
        return;
    void *gil = inlet_enter(self);
    tfp__inlet_pull(self, false);
    inlet_leave(self, gil);
}

void tfp_py_inlet_listen(intptr_t address) {
    tfp__inlet *self = (tfp__inlet *)address;
    void *gil = inlet_enter(self);
    if (!self->is_over) {
        inlet_listen(self, NULL);
        tfp__inlet_pull(self, false);
        tfp__channel_ring(self->bell[1]); /* the thread may have other channels to watch now */
    }
    inlet_leave(self, gil);
}

bool tfp_py_inlet_has_met(intptr_t address, int64_t process) {
    tfp__inlet *self = (tfp__inlet *)address;
    void *gil = inlet_enter(self);
    bool has_met = false;
    for (size_t i = 0; i < TFP__PROCESSES_REMEMBERED; i++)
        has_met |= self->processes[i] == process;
    inlet_leave(self, gil);
    return has_met;
}

void tfp_py_inlet_report_death(intptr_t address, int64_t process) {
    tfp__inlet *self = (tfp__inlet *)address;
    void *gil = inlet_enter(self);
    inlet_report_death(self, process);
    inlet_leave(self, gil);
}

const char *tfp_py_inlet_failure(intptr_t address) {
    tfp__inlet *self = (tfp__inlet *)address;
    void *gil = inlet_enter(self);
    const char *failure = *self->failure ? self->failure : NULL;
    inlet_leave(self, gil);
    return failure;
}
