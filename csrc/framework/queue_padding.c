/* Copying a queue's elements into padded batches. */
#include "queue.h"

/* One core cannot use all the memory's bandwidth, so two share a column this large. */
enum { LARGE_COLUMN = 8 << 20, STRETCH = 256 << 10 };

int64_t tfp__padded_length(const tfp_queue_shaping *shaping, int64_t length) {
    size_t index = tfp__lengths_find(shaping->pad_to, length);
    if (index < shaping->pad_to.count)
        return shaping->pad_to.values[index];
    int64_t multiple = shaping->pad_to_multiple;
    if (!multiple || length > INT64_MAX - multiple)
        return length;
    return (length + multiple - 1) / multiple * multiple;
}

/* One component of a call's elements. */
typedef struct {
    const tfp_queue_component *component;
    const tfp__chain *elements;
    size_t offset;                          /* of its part in each element */
    const int64_t *dims;                    /* of a padded element */
    size_t strides[TFP_QUEUE_MAX_RANK + 1]; /* the bytes in dims[axis:] */
    const void *padding;                    /* NULL is zeros */
    bool pads_left;
} column_plan;

#define EACH_PART(part, plan)                                                                      \
    for (tfp__element *element = (plan)->elements->first; element; element = element->next)        \
        for (const tfp__part *part = (void *)((char *)element + (plan)->offset); part; part = NULL)

static inline void pad_gap(const column_plan *plan, char *gap, size_t size) {
    if (!plan->padding || !size) {
        memset(gap, 0, size);
        return;
    }
    size_t run = tfp__item_size(plan->component);
    memcpy(gap, plan->padding, run);
    for (size_t done = run; done < size; done += run) {
        if (done <= 4096) /* doubles, for as long as the source stays in the nearest cache */
            run = done;
        memcpy(gap + done, gap, run < size - done ? run : size - done);
    }
}

/* Pads all but `filled` bytes of one dims[axis:], and returns where those go. */
static inline char *pad_around(const column_plan *plan, int axis, char *target, size_t filled) {
    size_t gap = plan->strides[axis] - filled;
    pad_gap(plan, plan->pads_left ? target : target + filled, gap);
    return plan->pads_left ? target + gap : target;
}

/* Writes dims[axis:] once, gaps included, and returns where the source continues. Past
 * `last_padded` the part's sizes are the batch's, so each row there is a single copy. With no
 * source it writes a mask. */
static const char *pad_rows(const column_plan *plan, const tfp__part *part, int axis,
                            int last_padded, char *target, const char *source) {
    size_t row = plan->strides[axis + 1], filled = (size_t)part->dims[axis] * row;
    target = pad_around(plan, axis, target, filled);
    if (axis < last_padded) {
        for (size_t at = 0; at < filled; at += row)
            source = pad_rows(plan, part, axis + 1, last_padded, target + at, source);
    } else if (source) {
        memcpy(target, source, filled);
        source += filled;
    } else {
        memset(target, true, filled);
    }
    return source;
}

static void pad_part(const column_plan *plan, const tfp__part *part, char *target) {
    int last_padded = plan->component->rank - 1;
    while (last_padded > 0 && part->dims[last_padded] == plan->dims[last_padded])
        last_padded--;
    if (last_padded > 0 && part->size)
        pad_rows(plan, part, 0, last_padded, target, part->data);
    else
        memcpy(pad_around(plan, 0, target, part->size), part->data, part->size);
}

static void pad_parts(const column_plan *plan, char *target) {
    EACH_PART(part, plan) {
        pad_part(plan, part, target);
        target += plan->strides[0];
    }
}

typedef struct {
    const column_plan *plan;
    char *target;
    atomic_size_t taken; /* bytes of the target */
} padding_job;

/* Each thread takes the next stretch as it is free, so one that starts late delays nothing. */
static void *pad_shared_parts(void *argument) {
    padding_job *job = argument;
    size_t offset = 0, start = 0, end = 0;
    EACH_PART(part, job->plan) {
        while (offset >= end)
            end = (start = atomic_fetch_add(&job->taken, STRETCH)) + STRETCH;
        if (offset >= start)
            pad_part(job->plan, part, job->target + offset);
        offset += job->plan->strides[0];
    }
    return NULL;
}

/* Sets the column's shape and size, and the plan's strides. */
static void column_measure(tfp_queue_column *column, column_plan *plan,
                           const tfp_queue_shaping *shaping, bool batched) {
    const tfp_queue_component *component = plan->component;
    int64_t *dims = column->dims + batched;
    column->rank = component->rank + batched;
    column->dims[0] = (int64_t)plan->elements->count;
    plan->dims = dims;
    plan->strides[component->rank] = tfp__item_size(component);
    for (int axis = component->rank; axis--;) {
        int64_t largest = component->dims[axis];
        if (largest < 0) {
            largest = 0;
            EACH_PART(part, plan) {
                largest = part->dims[axis] > largest ? part->dims[axis] : largest;
            }
            largest = batched ? tfp__padded_length(shaping, largest) : largest;
        }
        dims[axis] = largest;
        plan->strides[axis] = tfp__multiply(plan->strides[axis + 1], (size_t)largest);
    }
    column->size = tfp__multiply(plan->strides[0], plan->elements->count);
}

static size_t column_characters(const column_plan *plan) {
    const tfp_text *padding = plan->padding;
    size_t characters = padding ? padding->length : 0;
    EACH_PART(part, plan) {
        characters += tfp__characters_in(part->data, part->size);
    }
    return characters;
}

/* Puts the characters behind the items: the padding's once, and then each string's. */
static void column_move_texts(const tfp_queue_column *column, const tfp_text *padding) {
    tfp_text *texts = column->data, moved = padding ? *padding : (tfp_text){0};
    char *place = tfp__text_move(&moved, (char *)column->data + column->size);
    for (size_t i = 0; i < column->size / sizeof *texts; i++) {
        if (padding && texts[i].data == padding->data)
            texts[i] = moved;
        else
            place = tfp__text_move(&texts[i], place);
    }
}

static tfp_status column_fill(tfp__call *call, tfp_queue_column *column, const column_plan *plan) {
    bool has_texts = !plan->component->item_size;
    if (call->request.kind == TFP_DEQUEUE_ONE && !has_texts && column->size >= TFP__SHARED_PART) {
        column->block = call->elements.first->block;
        column->data = ((tfp__part *)(void *)((char *)call->elements.first + plan->offset))->data;
        return tfp_block_retain(column->block);
    }
    size_t size = tfp__add(column->size, has_texts ? column_characters(plan) : 0);
    tfp_status status = tfp__call_allocate(call, size, &column->block);
    if (status)
        return status;
    column->data = tfp_block_data(column->block);
    padding_job job = {plan, column->data, 0};
    if (column->size >= LARGE_COLUMN && plan->elements->count > 1 && tfp_background())
        tfp__run_on_two_threads(pad_shared_parts, &job);
    else if (column->size)
        pad_parts(plan, column->data);
    if (has_texts)
        column_move_texts(column, plan->padding);
    return TFP_OK;
}

static tfp_status column_fill_lengths(tfp__call *call, tfp_queue_column *column,
                                      const column_plan *plan) {
    size_t row = (size_t)plan->component->rank * sizeof(int64_t);
    tfp_status status = tfp__call_allocate(call, row * call->elements.count, &column->lengths);
    if (status)
        return status;
    char *target = tfp_block_data(column->lengths);
    EACH_PART(part, plan) {
        memcpy(target, part->dims, row);
        target += row;
    }
    return TFP_OK;
}

static tfp_status column_fill_mask(tfp__call *call, tfp_queue_column *column, column_plan plan) {
    int rank = plan.component->rank;
    while (rank && plan.component->dims[rank - 1] >= 0)
        rank--;
    column->mask_rank = column->rank - plan.component->rank + rank;
    plan.padding = NULL;
    plan.strides[rank] = sizeof(bool);
    for (int axis = rank; axis--;)
        plan.strides[axis] = tfp__multiply(plan.strides[axis + 1], (size_t)plan.dims[axis]);
    size_t size = tfp__multiply(plan.strides[0], call->elements.count);
    tfp_status status = tfp__call_allocate(call, size, &column->mask);
    if (status)
        return status;
    char *target = tfp_block_data(column->mask);
    EACH_PART(part, &plan) {
        if (rank)
            pad_rows(&plan, part, 0, rank - 1, target, NULL);
        else
            *target = true;
        target += plan.strides[0];
    }
    return TFP_OK;
}

void tfp__columns_release(tfp_queue_column *columns, size_t count) {
    for (size_t i = 0; i < count; i++) {
        tfp_block_release(columns[i].block);
        tfp_block_release(columns[i].lengths);
        tfp_block_release(columns[i].mask);
        columns[i].block = columns[i].lengths = columns[i].mask = NULL;
    }
}

tfp_status tfp__call_pad(tfp__call *call, tfp_queue_column *columns) {
    const tfp_queue_options *options = &call->queue->options;
    column_plan plan;
    plan.elements = &call->elements;
    plan.pads_left = options->shaping.pad_left;
    plan.offset = sizeof(tfp__element);
    for (size_t i = 0; i < options->component_count; i++) {
        tfp_queue_column *column = &columns[i];
        plan.component = &options->components[i];
        plan.padding = plan.component->padding;
        column->block = column->lengths = column->mask = NULL;
        column_measure(column, &plan, &options->shaping, call->request.kind != TFP_DEQUEUE_ONE);
        if (call->longest_copy && column->size > call->longest_copy) {
            tfp__columns_release(columns, i);
            return TFP_OVERFLOW;
        }
        tfp_status status = column_fill(call, column, &plan);
        if (!status && call->request.with_lengths)
            status = column_fill_lengths(call, column, &plan);
        if (!status && call->request.with_mask)
            status = column_fill_mask(call, column, plan);
        if (status) {
            tfp__columns_release(columns, i + 1);
            return status;
        }
        plan.offset += tfp__part_size(plan.component);
    }
    return TFP_OK;
}
