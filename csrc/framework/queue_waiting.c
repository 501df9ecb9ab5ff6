/* Who gets a queue's elements, and when.
 *
 * Elements stay in the queue until a consumer can have all that it asked for, so a call that gives
 * up has nothing to lose. The first consumer in line only *claims* them, which makes room for more.
 * Whoever changes the queue then serves the waiting calls, and wakes only those that have ended. */
#include "queue.h"

static tfp__call *first_in_line(const tfp__link *line) {
    return tfp__list_empty(line) ? NULL : TFP__CONTAINER(line->previous, tfp__call, link);
}

static size_t unclaimed_count(const tfp_queue *queue) {
    const tfp__call *consumer = first_in_line(&queue->consumers);
    size_t claim = consumer ? consumer->request.count : 0;
    return queue->elements.count > claim ? queue->elements.count - claim : 0;
}

static size_t queue_room(const tfp_queue *queue) {
    if (queue->options.capacity < 0)
        return SIZE_MAX;
    size_t capacity = (size_t)queue->options.capacity, size = unclaimed_count(queue);
    return size < capacity ? capacity - size : 0;
}

/* Cuts off the first `count` elements, or all if there are no more; `count` is not 0. */
static tfp__chain chain_take(tfp__chain *chain, size_t count) {
    tfp__chain taken = *chain;
    if (count >= chain->count) {
        *chain = (tfp__chain){0};
        return taken;
    }
    taken.last = taken.first;
    for (taken.count = 1; taken.count < count; taken.count++)
        taken.last = taken.last->next;
    chain->first = taken.last->next;
    chain->count -= count;
    taken.last->next = NULL;
    return taken;
}

static int64_t time_after(int64_t duration) {
    int64_t now = tfp__now();
    return duration < 0 || duration > TFP__FOREVER - now ? TFP__FOREVER : now + duration;
}

static void call_wake(tfp__call *call) {
    if (call->sleeper)
        tfp__wake_one(call->sleeper);
    else if (call->on_wake)
        call->on_wake(call);
}

static void call_end(tfp__call *call, tfp_status status) {
    tfp__list_remove(&call->link);
    call->status = status;
    call_wake(call);
}

static void hand_over(tfp__call *consumer) {
    consumer->elements = chain_take(&consumer->queue->elements, consumer->request.count);
    call_end(consumer, TFP_OK);
}

/* Each of these two returns whether it changed anything that could help another call. */
static bool serve_producer(tfp_queue *queue) {
    tfp__call *producer = first_in_line(&queue->producers);
    size_t room = producer ? queue_room(queue) : 0;
    if (!room)
        return false;
    tfp__chain_append(&queue->elements, chain_take(&producer->elements, room));
    if (!producer->elements.count)
        call_end(producer, TFP_OK);
    return true;
}

static bool serve_consumer(tfp_queue *queue) {
    tfp__call *consumer = first_in_line(&queue->consumers);
    if (!consumer)
        return false;
    const tfp_dequeue_request *request = &consumer->request;
    size_t count = queue->elements.count;
    bool no_more = queue->closed && tfp__list_empty(&queue->producers);
    bool batches = count && request->kind == TFP_DEQUEUE_BATCH;
    if (count >= request->count || (batches && !request->max_wait) ||
        (no_more && count && request->kind != TFP_DEQUEUE_MANY)) {
        hand_over(consumer);
    } else if (no_more) {
        call_end(consumer, TFP_OUT_OF_RANGE);
    } else {
        if (batches && !consumer->batch_deadline) {
            consumer->batch_deadline = time_after(request->max_wait);
            call_wake(consumer);
        }
        return false;
    }
    return true;
}

static void serve_and_unlock(tfp_queue *queue) {
    while (serve_producer(queue) || serve_consumer(queue)) {
    }
    tfp__unlock(&queue->lock.mutex);
}

static void call_give_up(tfp__call *call) {
    if (call->batch_deadline)
        hand_over(call);
    else
        call_end(call, TFP_TIMEOUT);
}

/* Producers wait only while there is no room, so this overtakes none. */
bool tfp__queue_offer(tfp_queue *queue, tfp__element *element) {
    tfp__chain offered = {element, element, 1};
    tfp__lock(&queue->lock.mutex);
    bool accepted = !queue->closed && queue_room(queue);
    if (accepted)
        tfp__chain_append(&queue->elements, offered);
    while (serve_consumer(queue)) {
    }
    tfp__unlock(&queue->lock.mutex);
    if (!accepted)
        tfp__chain_free(&offered);
    return accepted;
}

/* ---- The steps of a call ---- */

tfp_status tfp__call_start(tfp__call *call, int64_t timeout) {
    tfp_queue *queue = call->queue;
    if (call->consumes && call->request.kind == TFP_DEQUEUE_ONE)
        call->request.count = 1;
    if (!(call->consumes ? call->request.count : call->elements.count))
        return TFP_OK;
    tfp__lock(&queue->lock.mutex);
    if (queue->closed && !call->consumes) {
        tfp__unlock(&queue->lock.mutex);
        return TFP_CLOSED;
    }
    call->status = TFP_BUSY;
    call->batch_deadline = 0;
    tfp__list_push(call->consumes ? &queue->consumers : &queue->producers, &call->link);
    while (serve_producer(queue) || serve_consumer(queue)) {
    }
    if (call->status == TFP_BUSY && timeout)
        call->deadline = time_after(timeout);
    else if (call->status == TFP_BUSY)
        call_give_up(call);
    tfp_status status = call->status;
    serve_and_unlock(queue);
    return status;
}

tfp_status tfp__call_wait(tfp__call *call, int64_t pause) {
    tfp_queue *queue = call->queue;
    tfp__condition sleeper = TFP__CONDITION_INIT;
    tfp__lock(&queue->lock.mutex);
    call->sleeper = &sleeper;
    while (call->status == TFP_BUSY) {
        int64_t now = tfp__now(), end = call->deadline;
        if (call->batch_deadline && call->batch_deadline < end)
            end = call->batch_deadline;
        call->next_look = end;
        if (now >= end)
            call_give_up(call);
        else if (now >= pause)
            break;
        else
            tfp__wait(&sleeper, &queue->lock.mutex, end < pause ? end : pause);
    }
    call->sleeper = NULL;
    tfp_status status = call->status;
    serve_and_unlock(queue);
    return status;
}

void tfp__call_cancel(tfp__call *call) {
    tfp_queue *queue = call->queue;
    tfp__lock(&queue->lock.mutex);
    if (call->status == TFP_BUSY)
        call_end(call, TFP_CLOSED);
    if (call->consumes) {
        tfp__chain_append(&call->elements, queue->elements);
        queue->elements = call->elements;
        call->elements = (tfp__chain){0};
    }
    serve_and_unlock(queue);
}

void tfp__queue_forget_waiters(tfp__object_lock *lock) {
    tfp_queue *queue = TFP__CONTAINER(lock, tfp_queue, lock);
    for (tfp__call *call;
         (call = first_in_line(&queue->producers)) || (call = first_in_line(&queue->consumers));) {
        call->sleeper = NULL;
        call->on_wake = NULL;
        call_end(call, TFP_CLOSED);
    }
}

/* ---- Whole calls ---- */

static tfp_status call_run(tfp__call *call, int64_t timeout) {
    tfp_status status = tfp__call_start(call, timeout);
    return status == TFP_BUSY ? tfp__call_wait(call, TFP__FOREVER) : status;
}

static tfp_status enqueue_tensors(tfp_queue *queue, const tfp_tensor *tensors, bool many,
                                  int64_t timeout, size_t *accepted) {
    tfp__call call = {.queue = queue};
    tfp_status status = tfp__call_pack(&call, tensors, many);
    size_t offered = call.elements.count;
    if (!status)
        status = call_run(&call, timeout);
    *accepted = offered - call.elements.count;
    tfp__chain_free(&call.elements);
    return status;
}

tfp_status tfp_queue_enqueue(tfp_queue *queue, const tfp_tensor *components, int64_t timeout) {
    tfp__element *element = tfp__element_new_small(queue, components);
    if (element && tfp__queue_offer(queue, element))
        return TFP_OK;
    size_t accepted;
    return enqueue_tensors(queue, components, false, timeout, &accepted);
}

tfp_status tfp_queue_enqueue_many(tfp_queue *queue, const tfp_tensor *components, int64_t timeout,
                                  size_t *accepted) {
    return enqueue_tensors(queue, components, true, timeout, accepted);
}

tfp_status tfp_queue_dequeue(tfp_queue *queue, const tfp_dequeue_request *request, int64_t timeout,
                             tfp_queue_column *columns) {
    if ((unsigned)request->kind > TFP_DEQUEUE_BATCH)
        return TFP_INVALID;
    tfp__call call = {.queue = queue, .consumes = true, .request = *request};
    tfp_status status = call_run(&call, timeout);
    if (!status && (status = tfp__call_pad(&call, columns)))
        tfp__call_cancel(&call);
    tfp__chain_free(&call.elements);
    return status;
}

bool tfp_queue_close(tfp_queue *queue, bool cancel_pending_enqueues) {
    tfp__lock(&queue->lock.mutex);
    bool was_open = !queue->closed;
    queue->closed = true;
    for (tfp__call *call; cancel_pending_enqueues && (call = first_in_line(&queue->producers));)
        call_end(call, TFP_CLOSED);
    serve_and_unlock(queue);
    return was_open;
}

bool tfp_queue_is_closed(tfp_queue *queue) {
    tfp__lock(&queue->lock.mutex);
    bool closed = queue->closed;
    tfp__unlock(&queue->lock.mutex);
    return closed;
}

size_t tfp_queue_size(tfp_queue *queue) {
    tfp__lock(&queue->lock.mutex);
    size_t size = unclaimed_count(queue);
    tfp__unlock(&queue->lock.mutex);
    return size;
}
