/* Where a queue keeps its elements, and which of them make the next batch. */
#include "queue.h"

tfp__chain tfp__chain_take(tfp__chain *chain, size_t count) {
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

tfp__chain tfp__chain_merge(tfp__chain first, tfp__chain second) {
    tfp__chain merged = {0};
    while (first.count && second.count) {
        bool is_older = second.first->arrival < first.first->arrival;
        tfp__chain_append(&merged, tfp__chain_take(is_older ? &second : &first, 1));
    }
    tfp__chain_append(&merged, first.count ? first : second);
    return merged;
}

static tfp__bucket *bucket_of(const tfp_queue *queue, const tfp__element *element) {
    return queue->buckets + tfp__lengths_find(queue->options.shaping.buckets, element->length);
}

void tfp__buckets_add(tfp_queue *queue, tfp__chain elements) {
    /* The exact time costs a tenth of an enqueue, and most queues never ask for it. */
    int64_t now = queue->is_timed || !queue->count ? tfp__now() : tfp__now_roughly();
    for (tfp__element *element = elements.first, *next; element; element = next) {
        tfp__bucket *bucket = bucket_of(queue, element);
        next = element->next;
        element->next = NULL;
        int64_t arrival = element->arrival && element->arrival < now ? element->arrival : now;
        element->arrival = arrival > queue->last_arrival ? arrival : queue->last_arrival + 1;
        queue->last_arrival = element->arrival;
        bucket->longest = element->length > bucket->longest ? element->length : bucket->longest;
        tfp__chain_append(&bucket->elements, (tfp__chain){element, element, 1});
    }
    queue->count += elements.count;
}

static bool is_over_budget(const tfp_queue *queue, const tfp_dequeue_request *request, size_t count,
                           int64_t longest) {
    int64_t padded = queue->varies ? tfp__padded_length(&queue->options.shaping, longest) : 1;
    return tfp__multiply(count, (size_t)padded) > request->max_tokens;
}

/* How many of the first elements the request allows. If all, this also measures the bucket. */
static size_t count_in_budget(const tfp_queue *queue, tfp__bucket *bucket,
                              const tfp_dequeue_request *request) {
    size_t count = 0;
    int64_t longest = 0;
    for (tfp__element *element = bucket->elements.first; element; element = element->next) {
        longest = element->length > longest ? element->length : longest;
        if (count == request->count ||
            (count && is_over_budget(queue, request, count + 1, longest)))
            return count;
        count++;
    }
    bucket->longest = longest;
    return count;
}

/* Whether no element that may still come could join the bucket's next batch. */
static bool bucket_fills(const tfp_queue *queue, tfp__bucket *bucket,
                         const tfp_dequeue_request *request) {
    size_t count = bucket->elements.count;
    if (count >= request->count || !request->max_tokens)
        return count >= request->count;
    if (bucket->longest == TFP__UNMEASURED && count_in_budget(queue, bucket, request) < count)
        return true;
    return is_over_budget(queue, request, count + 1, bucket->longest);
}

tfp__bucket *tfp__buckets_oldest(tfp_queue *queue, const tfp_dequeue_request *filling) {
    tfp__bucket *oldest = NULL;
    TFP__EACH_BUCKET(bucket, queue) {
        const tfp__element *first = bucket->elements.first;
        if (first && (!oldest || first->arrival < oldest->elements.first->arrival) &&
            (!filling || bucket_fills(queue, bucket, filling)))
            oldest = bucket;
    }
    return oldest;
}

tfp__chain tfp__bucket_take(tfp_queue *queue, tfp__bucket *bucket,
                            const tfp_dequeue_request *request) {
    size_t count = request->max_tokens ? count_in_budget(queue, bucket, request) : request->count;
    tfp__chain taken = tfp__chain_take(&bucket->elements, count);
    bucket->longest = TFP__UNMEASURED;
    queue->count -= taken.count;
    return taken;
}

/* Calls are undone in any order, so this merges by arrival. */
void tfp__buckets_put_back(tfp_queue *queue, tfp__chain *taken) {
    if (!taken->count)
        return;
    tfp__bucket *bucket = bucket_of(queue, taken->first);
    queue->count += taken->count;
    *bucket = (tfp__bucket){tfp__chain_merge(*taken, bucket->elements), TFP__UNMEASURED};
    *taken = (tfp__chain){0};
}
