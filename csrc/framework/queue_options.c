/* A queue's life: checking and copying its options, sharing it by name, and freeing it. */
#include "queue.h"

static tfp__object_lock named_queues_lock;
/* A digital search tree: each step down takes the next bit of the name's hash. It stays shallow
 * with no balancing, and needs no memory of its own. */
static tfp_queue *named_queues;

/* A child that was forked just as this ended runs it again, and must not list the lock twice. */
static void named_queues_start(void) {
    if (!named_queues_lock.link.next)
        tfp__object_lock_init(&named_queues_lock, NULL);
}

/* ---- Checking ---- */

static bool is_container_name(tfp_text name) {
    for (size_t i = 0; i < name.length; i++) {
        char character = name.data[i];
        bool is_letter = (character | 0x20) >= 'a' && (character | 0x20) <= 'z';
        if (!is_letter && !(character >= '0' && character <= '9') && character != '.' &&
            !(i && (character == '-' || character == '/')))
            return false;
    }
    return true;
}

static const char *component_problem(const tfp_queue_component *component) {
    if (component->rank < 0 || component->rank > TFP_QUEUE_MAX_RANK)
        return "a component's rank must be known, and at most 63";
    if (component->item_size > INT32_MAX)
        return "an item must be smaller than 2 GiB";
    for (int axis = 0; axis < component->rank; axis++) {
        if (component->dims[axis] < -1)
            return "a dimension is a size, or -1 if unknown";
    }
    return NULL;
}

static bool lengths_rise(tfp_lengths lengths) {
    for (size_t i = 0; i < lengths.count; i++) {
        if (lengths.values[i] <= (i ? lengths.values[i - 1] : 0))
            return false;
    }
    return true;
}

static const char *shaping_problem(const tfp_queue_shaping *shaping) {
    if (!lengths_rise(shaping->pad_to))
        return "pad_to must be positive lengths, in rising order";
    if (!lengths_rise(shaping->buckets))
        return "buckets must be positive lengths, in rising order";
    if (shaping->pad_to_multiple < 0 || shaping->pad_to_multiple > INT32_MAX)
        return "pad_to_multiple must be positive, and below 2**31";
    return NULL;
}

static const char *options_problem(const tfp_queue_options *options) {
    if (!options->component_count)
        return "a queue needs at least one component";
    if (options->capacity > INT32_MAX)
        return "the capacity must be below 2**31, or negative for no bound";
    if (!is_container_name(options->container))
        return "a container's name has letters, digits and '.', and after the first also '-' and "
               "'/'";
    if (options->shared_name.length && *options->shared_name.data == '_')
        return "a shared name may not start with '_'";
    const char *problem = shaping_problem(&options->shaping);
    for (size_t i = 0; i < options->component_count && !problem; i++)
        problem = component_problem(&options->components[i]);
    return problem;
}

static bool texts_equal(tfp_text first, tfp_text second) {
    return first.length == second.length &&
           (!first.length || !memcmp(first.data, second.data, first.length));
}

/* The padding's bytes; none if they are the default. */
static tfp_text padding_bytes(const tfp_queue_component *component) {
    if (component->padding && !component->item_size)
        return *(const tfp_text *)component->padding;
    const char *item = component->padding;
    for (size_t i = 0; item && i < component->item_size; i++) {
        if (item[i])
            return (tfp_text){component->item_size, item};
    }
    return (tfp_text){0};
}

static const char *component_mismatch(const tfp_queue_component *held,
                                      const tfp_queue_component *wanted) {
    if (held->type != wanted->type || held->item_size != wanted->item_size)
        return "the queue with this shared name has other component types";
    bool compatible = held->rank == wanted->rank;
    for (int axis = 0; compatible && axis < held->rank; axis++) {
        int64_t first = held->dims[axis], second = wanted->dims[axis];
        compatible = first == second || first < 0 || second < 0;
    }
    if (!compatible)
        return "the queue with this shared name has other shapes";
    if (wanted->padding && !texts_equal(padding_bytes(held), padding_bytes(wanted)))
        return "the queue with this shared name has other padding values";
    return NULL;
}

static bool lengths_differ(tfp_lengths held, tfp_lengths wanted) {
    return wanted.count && (held.count != wanted.count ||
                            memcmp(held.values, wanted.values, held.count * sizeof *held.values));
}

static bool shapings_differ(const tfp_queue_shaping *held, const tfp_queue_shaping *wanted) {
    return (wanted->pad_left && !held->pad_left) ||
           (wanted->pad_to_multiple && wanted->pad_to_multiple != held->pad_to_multiple) ||
           lengths_differ(held->pad_to, wanted->pad_to) ||
           lengths_differ(held->buckets, wanted->buckets);
}

static const char *options_mismatch(const tfp_queue_options *held,
                                    const tfp_queue_options *wanted) {
    if (held->capacity != (wanted->capacity < 0 ? -1 : wanted->capacity))
        return "the queue with this shared name has another capacity";
    if (held->component_count != wanted->component_count)
        return "the queue with this shared name has another number of components";
    if (wanted->allocator && wanted->allocator != held->allocator)
        return "the queue with this shared name has another allocator";
    if (shapings_differ(&held->shaping, &wanted->shaping))
        return "the queue with this shared name shapes its batches in another way";
    const char *problem = NULL;
    for (size_t i = 0; i < held->component_count && !problem; i++)
        problem = component_mismatch(&held->components[i], &wanted->components[i]);
    return problem;
}

/* ---- Copying ---- */

/* Lays out the queue's one record. With no `start` it only measures. */
typedef struct {
    char *start;
    size_t size;
} record_writer;

static void *record_put(record_writer *writer, const void *bytes, size_t size) {
    char *place = writer->start ? writer->start + writer->size : NULL;
    if (place && size)
        memcpy(place, bytes, size);
    writer->size = tfp__add(writer->size, tfp__add(size, -size % sizeof(int64_t)));
    return place;
}

static void lengths_copy(record_writer *writer, tfp_lengths *lengths) {
    lengths->values = record_put(writer, lengths->values, lengths->count * sizeof(int64_t));
}

static tfp_queue_options options_copy(record_writer *writer, tfp_queue_options options) {
    tfp_queue_component *copies = record_put(
        writer, options.components, tfp__multiply(options.component_count, sizeof *copies));
    for (size_t i = 0; i < options.component_count; i++) {
        tfp_queue_component copy = options.components[i];
        tfp_text padding = padding_bytes(&copy);
        copy.dims = record_put(writer, copy.dims, (size_t)copy.rank * sizeof *copy.dims);
        padding.data = record_put(writer, padding.data, padding.length);
        copy.padding = !padding.length  ? NULL
                       : copy.item_size ? (const void *)padding.data
                                        : record_put(writer, &padding, sizeof padding);
        if (copies)
            copies[i] = copy;
    }
    options.components = copies;
    lengths_copy(writer, &options.shaping.pad_to);
    lengths_copy(writer, &options.shaping.buckets);
    options.capacity = options.capacity < 0 ? -1 : options.capacity;
    options.container.data = record_put(writer, options.container.data, options.container.length);
    options.shared_name.data =
        record_put(writer, options.shared_name.data, options.shared_name.length);
    return options;
}

static tfp_queue *queue_create(const tfp_queue_options *options) {
    const tfp_queue_shaping *shaping = &options->shaping;
    size_t fixed_size = sizeof(tfp_queue) + (shaping->buckets.count + 1) * sizeof(tfp__bucket);
    record_writer writer = {NULL, fixed_size};
    options_copy(&writer, *options);
    tfp_queue *queue = tfp__record_new(writer.size);
    if (!queue)
        return NULL;
    queue->record_size = writer.size;
    queue->options = options_copy(&(record_writer){(char *)queue, fixed_size}, *options);
    queue->buckets = (void *)(queue + 1);
    queue->longest_allowed = shaping->pad_to.count && !shaping->pad_to_multiple
                                 ? shaping->pad_to.values[shaping->pad_to.count - 1]
                                 : INT64_MAX;
    queue->header_size = sizeof(tfp__element);
    for (size_t i = 0; i < options->component_count; i++) {
        queue->header_size += tfp__part_size(&options->components[i]);
        for (int axis = 0; axis < options->components[i].rank; axis++)
            queue->varies |= options->components[i].dims[axis] < 0;
    }
    queue->references = 1;
    tfp__object_lock_init(&queue->lock, tfp__queue_forget_waiters);
    tfp_allocator_retain(options->allocator);
    return queue;
}

/* ---- Sharing ---- */

/* False for a queue whose last release is on its way to giving up the name. */
static bool retain_if_alive(tfp_queue *queue) {
    size_t seen = TFP__GET(queue->references);
    while (seen && !atomic_compare_exchange_weak(&queue->references, &seen, seen + 1)) {
    }
    return seen;
}

static uint64_t text_hash(uint64_t hash, tfp_text text) {
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (unsigned char)text.data[i]) * UINT64_C(0x9E3779B97F4A7C15);
    return hash;
}

static tfp_queue **name_step(tfp_queue *from, uint64_t hash, unsigned depth) {
    return &from->name_branches[hash << depth % 64 >> 63];
}

/* A reference to the living queue with this one's name; or NULL, having given it the name. */
static tfp_queue *queue_claim_name(tfp_queue *queue) {
    static tfp__once_flag once = TFP__ONCE_INIT;
    tfp__once(&once, named_queues_start);
    const tfp_queue_options *options = &queue->options;
    queue->name_hash = text_hash(text_hash(1, options->container), options->shared_name);
    tfp__lock(&named_queues_lock.mutex);
    tfp_queue **place = &named_queues, *holder;
    for (unsigned depth = 0; (holder = *place); depth++) {
        if (texts_equal(holder->options.shared_name, options->shared_name) &&
            texts_equal(holder->options.container, options->container) && retain_if_alive(holder))
            break;
        place = name_step(holder, queue->name_hash, depth);
    }
    if (!holder) {
        *place = queue;
        queue->named = true;
    }
    tfp__unlock(&named_queues_lock.mutex);
    return holder;
}

/* Any leaf below a queue can take its place, since their hashes begin alike. */
static void queue_give_up_name(tfp_queue *queue) {
    tfp__lock(&named_queues_lock.mutex);
    tfp_queue **place = &named_queues;
    for (unsigned depth = 0; *place != queue; depth++)
        place = name_step(*place, queue->name_hash, depth);
    tfp_queue **end = place;
    while ((*end)->name_branches[0] || (*end)->name_branches[1])
        end = &(*end)->name_branches[!(*end)->name_branches[0]];
    tfp_queue *leaf = *end;
    *end = NULL;
    if (leaf != queue) {
        memcpy(leaf->name_branches, queue->name_branches, sizeof leaf->name_branches);
        *place = leaf;
    }
    tfp__unlock(&named_queues_lock.mutex);
}

tfp_status tfp_queue_new(const tfp_queue_options *options, tfp_queue **out, const char **problem) {
    const char *ignored;
    problem = problem ? problem : &ignored;
    if ((*problem = options_problem(options)))
        return TFP_INVALID;
    tfp_queue *queue = queue_create(options);
    if (!queue)
        return TFP_NO_MEMORY;
    tfp_queue *holder = options->shared_name.length ? queue_claim_name(queue) : NULL;
    if (holder) {
        tfp_queue_release(queue);
        if ((*problem = options_mismatch(&holder->options, options))) {
            tfp_queue_release(holder);
            return TFP_INVALID;
        }
    }
    *out = holder ? holder : queue;
    return TFP_OK;
}

const tfp_queue_options *tfp_queue_describe(const tfp_queue *queue) {
    return &queue->options;
}

void tfp_queue_retain(tfp_queue *queue) {
    if (queue)
        queue->references++;
}

void tfp_queue_release(tfp_queue *queue) {
    if (!queue || --queue->references)
        return;
    if (queue->named)
        queue_give_up_name(queue);
    tfp__object_lock_destroy(&queue->lock);
    TFP__EACH_BUCKET(bucket, queue) {
        tfp__chain_free(&bucket->elements);
    }
    tfp_allocator_release(queue->options.allocator);
    tfp__record_free(queue, queue->record_size);
}
