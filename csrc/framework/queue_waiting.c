/* Who gets a queue's elements, and when.
 *
 * Elements stay in the queue until a consumer can have all that it asked for, so a call that gives
 * up has nothing to lose. The first consumer in line only *claims* them, which makes room for more.
 * It claims in every bucket, or a full queue could have no bucket that is ready.
 * Whoever changes the queue then serves the waiting calls, and wakes only those that have ended. */
#include "queue.h"

typedef struct {
    tfp__link link;
    uintptr_t thread;
} sleeping_thread;

static tfp__call *first_in_line(const tfp__link *line) {
    return tfp__list_empty(line) ? NULL : TFP__CONTAINER(line->previous, tfp__call, link);
}

static size_t unclaimed_count(const tfp_queue *queue) {
    const tfp__call *consumer = first_in_line(&queue->consumers);
    if (!consumer)
        return queue->count;
    size_t claim = consumer->request.count, unclaimed = 0;
    TFP__EACH_BUCKET(bucket, queue) {
        unclaimed += bucket->elements.count > claim ? bucket->elements.count - claim : 0;
    }
    return unclaimed;
}

static size_t queue_room(const tfp_queue *queue) {
    if (queue->options.capacity < 0)
        return SIZE_MAX;
    size_t capacity = (size_t)queue->options.capacity, size = unclaimed_count(queue);
    return size < capacity ? capacity - size : 0;
}

/* Returns how many of `wanted` fit. The caller must add that many. */
static size_t queue_take_room(tfp_queue *queue, size_t wanted) {
    size_t room = queue_room(queue);
    if (queue->feed && !queue->feed->has_ended && room != SIZE_MAX)
        return queue->feed->reserve(queue->feed, room, wanted);
    return wanted < room ? wanted : room;
}

static int64_t time_after(int64_t start, int64_t duration) {
    return duration < 0 || duration > TFP__FOREVER - start ? TFP__FOREVER : start + duration;
}

static void call_wake(tfp__call *call) {
    if (call->sleeper)
        tfp__wake_one(call->sleeper);
    else if (call->on_wake)
        call->on_wake(call);
}

static void call_unlink(tfp__call *call) {
    if (call->link.next)
        tfp__list_remove(&call->link);
    call->link = (tfp__link){0};
}

static void call_end(tfp__call *call, tfp_status status) {
    call_unlink(call);
    call->status = status;
    call_wake(call);
}

static void hand_over(tfp__call *consumer, tfp__bucket *bucket) {
    consumer->elements = tfp__bucket_take(consumer->queue, bucket, &consumer->request);
    call_end(consumer, TFP_OK);
    tfp__list_push(&consumer->queue->served, &consumer->link);
}

/* A task cannot go on while its thread sleeps in another dequeue, so nobody waits for that one. */
static bool elements_may_return(const tfp_queue *queue) {
    TFP__EACH(link, &queue->served) {
        const tfp__call *served = TFP__CONTAINER(link, tfp__call, link);
        bool is_held_up = false;
        if (served->sleeper)
            return true;
        TFP__EACH(other, &queue->sleepers) {
            is_held_up |= TFP__CONTAINER(other, sleeping_thread, link)->thread == served->thread;
        }
        if (!is_held_up)
            return true;
    }
    return false;
}

/* Each of these two returns whether it changed anything that could help another call. */
static bool serve_producer(tfp_queue *queue) {
    tfp__call *producer = first_in_line(&queue->producers);
    size_t room = producer ? queue_take_room(queue, producer->elements.count) : 0;
    if (!room)
        return false;
    tfp__buckets_add(queue, tfp__chain_take(&producer->elements, room));
    if (!producer->elements.count)
        call_end(producer, TFP_OK);
    return true;
}

static bool serve_consumer(tfp_queue *queue) {
    tfp__call *consumer = first_in_line(&queue->consumers);
    if (!consumer)
        return false;
    const tfp_dequeue_request *request = &consumer->request;
    tfp__bucket *oldest = tfp__buckets_oldest(queue, NULL);
    tfp__bucket *ready = tfp__buckets_oldest(queue, request);
    const tfp__feed *feed = queue->feed;
    bool no_more =
        queue->closed && tfp__list_empty(&queue->producers) && (!feed || feed->has_ended);
    int64_t due = 0;
    if (oldest && request->kind == TFP_DEQUEUE_BATCH)
        due = time_after(oldest->elements.first->arrival, request->max_wait);
    /* What is overdue goes before what is full, or a busy bucket would starve the others. */
    if (ready != oldest && ((no_more && !ready && request->kind != TFP_DEQUEUE_MANY) ||
                            (due && (!request->max_wait || due <= tfp__now()))))
        ready = oldest;
    if (ready) {
        hand_over(consumer, ready);
    } else if (no_more && !elements_may_return(queue)) {
        call_end(consumer, TFP_OUT_OF_RANGE);
    } else if (feed && feed->refusal && due) {
        hand_over(consumer, oldest);
    } else if (feed && feed->refusal) {
        consumer->refused_size = feed->refused_size;
        call_end(consumer, feed->refusal);
    } else {
        if (due != consumer->batch_deadline) {
            consumer->batch_deadline = due;
            call_wake(consumer);
        }
        return false;
    }
    return true;
}

static size_t elements_needed(const tfp_queue *queue) {
    const tfp__call *consumer = first_in_line(&queue->consumers);
    if (!consumer)
        return 0;
    const tfp_dequeue_request *request = &consumer->request;
    if (request->max_tokens ||
        (request->kind == TFP_DEQUEUE_BATCH && (request->max_wait >= 0 || !queue->count)))
        return 1;
    size_t most = 0;
    TFP__EACH_BUCKET(bucket, queue) {
        most = bucket->elements.count > most ? bucket->elements.count : most;
    }
    return request->count - most;
}

void tfp__queue_serve_and_unlock(tfp_queue *queue) {
    while (serve_producer(queue) || serve_consumer(queue)) {
    }
    if (queue->feed)
        queue->feed->publish(queue->feed, queue_room(queue), elements_needed(queue));
    tfp__unlock(&queue->lock.mutex);
}

static void call_give_up(tfp__call *call) {
    if (call->batch_deadline)
        hand_over(call, tfp__buckets_oldest(call->queue, NULL));
    else
        call_end(call, TFP_TIMEOUT);
}

/* Producers wait only while there is no room, so this overtakes none. */
bool tfp__queue_offer(tfp_queue *queue, tfp__element *element) {
    tfp__chain offered = {element, element, 1};
    tfp__lock(&queue->lock.mutex);
    bool accepted = !queue->closed && queue_take_room(queue, 1);
    if (accepted)
        tfp__buckets_add(queue, offered);
    tfp__queue_serve_and_unlock(queue);
    if (!accepted)
        tfp__chain_free(&offered);
    return accepted;
}

/* ---- The steps of a call ---- */

tfp_status tfp__call_start(tfp__call *call, int64_t timeout) {
    tfp_queue *queue = call->queue;
    if (call->consumes && call->request.kind == TFP_DEQUEUE_ONE)
        call->request.count = 1;
    if (call->request.kind == TFP_DEQUEUE_ONE || call->request.kind == TFP_DEQUEUE_MANY)
        call->request.max_tokens = 0;
    if (!(call->consumes ? call->request.count : call->elements.count))
        return TFP_OK;
    tfp__lock(&queue->lock.mutex);
    if (queue->closed && !call->consumes) {
        tfp__unlock(&queue->lock.mutex);
        return TFP_CLOSED;
    }
    queue->is_timed |= call->request.max_wait > 0;
    call->status = TFP_BUSY;
    call->thread = tfp__thread_id();
    call->batch_deadline = 0;
    tfp__list_push(call->consumes ? &queue->consumers : &queue->producers, &call->link);
    while (serve_producer(queue) || serve_consumer(queue)) {
    }
    if (call->status == TFP_BUSY && timeout)
        call->deadline = time_after(tfp__now(), timeout);
    else if (call->status == TFP_BUSY)
        call_give_up(call);
    tfp_status status = call->status;
    tfp__queue_serve_and_unlock(queue);
    return status;
}

tfp_status tfp__call_wait(tfp__call *call, int64_t pause) {
    tfp_queue *queue = call->queue;
    tfp__condition sleeper = TFP__CONDITION_INIT;
    tfp__lock(&queue->lock.mutex);
    call->sleeper = &sleeper;
    sleeping_thread self = {.thread = tfp__thread_id()};
    bool is_listed = call->consumes && pause > tfp__now();
    if (is_listed)
        tfp__list_push(&queue->sleepers, &self.link);
    while (is_listed && serve_consumer(queue)) {
    }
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
    if (is_listed)
        tfp__list_remove(&self.link);
    call->sleeper = NULL;
    tfp_status status = call->status;
    tfp__queue_serve_and_unlock(queue);
    return status;
}

void tfp__call_finish(tfp__call *call) {
    tfp__lock(&call->queue->lock.mutex);
    call_unlink(call);
    tfp__queue_serve_and_unlock(call->queue);
}

void tfp__call_cancel(tfp__call *call) {
    tfp_queue *queue = call->queue;
    tfp__lock(&queue->lock.mutex);
    if (call->status == TFP_BUSY)
        call_end(call, TFP_CLOSED);
    call_unlink(call);
    if (call->consumes)
        tfp__buckets_put_back(queue, &call->elements);
    tfp__queue_serve_and_unlock(queue);
}

void tfp__queue_forget_waiters(tfp__object_lock *lock) {
    tfp_queue *queue = TFP__CONTAINER(lock, tfp_queue, lock);
    for (tfp__call *call;
         (call = first_in_line(&queue->producers)) || (call = first_in_line(&queue->consumers));) {
        call->sleeper = NULL;
        call->on_wake = NULL;
        call_end(call, TFP_CLOSED);
    }
    for (tfp__call *call; (call = first_in_line(&queue->served));)
        call_unlink(call);
    queue->sleepers = (tfp__link){0};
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
    else if (!status)
        tfp__call_finish(&call);
    tfp__chain_free(&call.elements);
    return status;
}

bool tfp_queue_close(tfp_queue *queue, bool cancel_pending_enqueues) {
    tfp__lock(&queue->lock.mutex);
    bool was_open = !queue->closed;
    queue->closed = true;
    for (tfp__call *call; cancel_pending_enqueues && (call = first_in_line(&queue->producers));)
        call_end(call, TFP_CLOSED);
    tfp__queue_serve_and_unlock(queue);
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
