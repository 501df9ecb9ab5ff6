#include "queues.h"

#include "../framework/queue.h"
#include "../platform/ipc.h"
#include "interpreter.h"

#include <errno.h>

/* Making an element takes about as long as copying this many bytes. */
enum { ELEMENT_WORK = 256 };

typedef struct {
    tfp_queue *queue;
    tfp_tensor tensors[];
} python_offer;

typedef struct {
    tfp__mutex mutex; /* taken under a queue's lock */
    tfp__link rung;   /* the signal is raised while this is not empty */
    tfp__handle signal[2];
    int64_t process; /* the child of a fork shares the signal, and must leave it alone */
} python_bell;

typedef struct {
    tfp__call call;
    size_t offered;
    python_bell *bell;
    tfp__link bell_link; /* zeroed unless the call has rung */
    tfp_queue_column columns[];
} python_call;

static python_call *call_at(intptr_t call) {
    return TFP__CONTAINER(call, python_call, columns);
}

static size_t python_call_size(const tfp_queue *queue) {
    return sizeof(python_call) + queue->options.component_count * sizeof(tfp_queue_column);
}

intptr_t tfp_py_queue_new(const tfp_queue_options *options, const char **problem) {
    tfp_queue *queue;
    tfp_status status = tfp_queue_new(options, &queue, problem);
    return status ? -(intptr_t)status : (intptr_t)queue;
}

void tfp_py_queue_release(intptr_t queue) {
    tfp_queue_release((tfp_queue *)queue);
}

__attribute__((flatten)) bool tfp_py_queue_offer(intptr_t offer) {
    const python_offer *given = (python_offer *)offer;
    tfp__element *element = tfp__element_new_small(given->queue, given->tensors);
    return element && tfp__queue_offer(given->queue, element);
}

/* ---- Bells ---- */

intptr_t tfp_py_bell_new(void) {
    python_bell *bell = tfp__record_new(sizeof *bell);
    if (!bell)
        return -ENOMEM;
    bell->mutex = (tfp__mutex)TFP__MUTEX_INIT;
    bell->process = tfp__process_id();
    int error = tfp__signal_new(bell->signal);
    if (!error)
        return (intptr_t)bell;
    tfp__record_free(bell, sizeof *bell);
    return error;
}

void tfp_py_bell_free(intptr_t address) {
    python_bell *bell = (python_bell *)address;
    tfp__handle_close(bell->signal[0]);
    tfp__handle_close(bell->signal[1]);
    tfp__record_free(bell, sizeof *bell);
}

int tfp_py_bell_descriptor(intptr_t bell) {
    return ((python_bell *)bell)->signal[0];
}

static void bell_ring(tfp__call *call) {
    python_call *self = TFP__CONTAINER(call, python_call, call);
    python_bell *bell = self->bell;
    tfp__lock(&bell->mutex);
    if (tfp__list_empty(&bell->rung))
        tfp__signal_raise(bell->signal);
    if (!self->bell_link.next)
        tfp__list_push(&bell->rung, &self->bell_link);
    tfp__unlock(&bell->mutex);
}

/* The bell's mutex is held. */
static void bell_forget(python_call *self) {
    if (!self->bell_link.next)
        return;
    tfp__list_remove(&self->bell_link);
    self->bell_link = (tfp__link){0};
    if (tfp__list_empty(&self->bell->rung))
        tfp__signal_lower(self->bell->signal);
}

void tfp_py_bell_attach(intptr_t bell, intptr_t call) {
    python_call *self = call_at(call);
    tfp__lock(&self->call.queue->lock.mutex);
    self->bell = (python_bell *)bell;
    self->call.on_wake = bell_ring;
    tfp__unlock(&self->call.queue->lock.mutex);
}

intptr_t tfp_py_bell_take(intptr_t address) {
    python_bell *bell = (python_bell *)address;
    python_call *first = NULL;
    if (bell->process != tfp__process_id())
        return 0;
    tfp__lock(&bell->mutex);
    if (!tfp__list_empty(&bell->rung))
        bell_forget(first = TFP__CONTAINER(bell->rung.previous, python_call, bell_link));
    tfp__unlock(&bell->mutex);
    return first ? (intptr_t)first->columns : 0;
}

/* ---- Calls ---- */

intptr_t tfp_py_call_new(intptr_t queue) {
    python_call *self = tfp__record_new(python_call_size((tfp_queue *)queue));
    if (!self)
        return 0;
    self->call.queue = (tfp_queue *)queue;
    self->call.block_flags = TFP_NO_RECLAIM;
    return (intptr_t)self->columns;
}

static bool packs_slowly(const python_offer *offer, bool many) {
    const tfp_tensor *tensors = offer->tensors;
    size_t work = many && tensors->rank ? tfp__multiply((size_t)*tensors->dims, ELEMENT_WORK) : 0;
    for (size_t i = 0; i < offer->queue->options.component_count; i++) {
        const tfp_queue_component *component = &offer->queue->options.components[i];
        work = tfp__add(work, tfp__array_bytes(component, tensors[i].dims, tensors[i].rank));
    }
    return work >= TFP_PY_LONG_JOB;
}

int tfp_py_call_enqueue(intptr_t call, intptr_t offer, bool many, int64_t timeout) {
    python_call *self = call_at(call);
    void *gil = tfp_py_gil_drop(packs_slowly((python_offer *)offer, many));
    tfp_status status = tfp__call_pack(&self->call, ((python_offer *)offer)->tensors, many);
    tfp_py_gil_take(gil);
    self->offered = self->call.elements.count;
    return (int)(status ? status : tfp__call_start(&self->call, timeout));
}

int tfp_py_call_dequeue(intptr_t call, int kind, size_t count, int64_t max_wait, size_t max_tokens,
                        bool with_lengths, bool with_mask, int64_t timeout) {
    tfp__call *dequeue = &call_at(call)->call;
    dequeue->consumes = true;
    dequeue->request = (tfp_dequeue_request){(tfp_dequeue_kind)kind, count,     max_wait,
                                             with_lengths,           with_mask, max_tokens};
    return (int)tfp__call_start(dequeue, timeout);
}

int tfp_py_call_wait(intptr_t call, int64_t pause) {
    void *gil = tfp_py_gil_drop(pause);
    tfp_status status =
        tfp__call_wait(&call_at(call)->call, pause < 0 ? TFP__FOREVER : tfp__now() + pause);
    tfp_py_gil_take(gil);
    return (int)status;
}

int tfp_py_call_pad(intptr_t call) {
    python_call *self = call_at(call);
    self->call.longest_copy = TFP_PY_LONG_JOB;
    tfp_status status = tfp__call_pad(&self->call, self->columns);
    if (status == TFP_OVERFLOW) {
        self->call.longest_copy = 0;
        void *gil = tfp_py_gil_drop(true);
        status = tfp__call_pad(&self->call, self->columns);
        tfp_py_gil_take(gil);
    }
    return (int)status;
}

size_t tfp_py_call_detail(intptr_t call, int status) {
    const tfp__call *failed = &call_at(call)->call;
    return status == TFP_INVALID ? failed->wrong_component : failed->refused_size;
}

int64_t tfp_py_call_patience(intptr_t call) {
    int64_t next = call_at(call)->call.next_look, now = tfp__now();
    return next == TFP__FOREVER ? -1 : next > now ? next - now : 0;
}

size_t tfp_py_call_end(intptr_t call, bool succeeded) {
    python_call *self = call_at(call);
    const tfp_queue *queue = self->call.queue;
    if (!succeeded)
        tfp__call_cancel(&self->call);
    else if (self->call.consumes)
        tfp__call_finish(&self->call);
    if (self->bell && self->bell->process == tfp__process_id()) {
        tfp__lock(&self->bell->mutex);
        bell_forget(self);
        tfp__unlock(&self->bell->mutex);
    }
    size_t accepted = self->offered ? self->offered - self->call.elements.count : 0;
    tfp__chain_free(&self->call.elements);
    tfp__columns_release(self->columns, queue->options.component_count);
    tfp__record_free(self, python_call_size(queue));
    return accepted;
}

uintptr_t tfp_py_result_open(intptr_t block) {
    tfp_py_track(block, tfp_block_size((tfp_block *)block));
    return (uintptr_t)tfp_block_data((tfp_block *)block);
}

void tfp_py_result_release(intptr_t block) {
    tfp_py_untrack(block);
    tfp_block_release((tfp_block *)block);
}
