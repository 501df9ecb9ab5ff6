/* A queue's copying: tensors into elements, and elements into padded batches. */
#include "queue.h"

static tfp_status call_allocate(tfp__call *call, size_t size, unsigned flags, tfp_block **out) {
    call->refused_size = size;
    return tfp_block_new_from(call->queue->options.allocator, size,
                              flags | call->block_flags | TFP_UNCOUNTED, out);
}

static size_t characters_in(const void *items, size_t size) {
    const tfp_text *texts = items;
    size_t characters = 0;
    for (size_t i = 0; i < size / sizeof *texts; i++)
        characters = tfp__add(characters, texts[i].length);
    return characters;
}

/* Copies a text's characters to `place`, points it there, and returns where they end. */
static char *text_move(tfp_text *text, char *place) {
    if (text->length)
        memcpy(place, text->data, text->length);
    text->data = place;
    return place + text->length;
}

void tfp__chain_free(tfp__chain *chain) {
    int64_t cell_bytes = 0;
    for (tfp__element *element = chain->first, *next; element; element = next) {
        next = element->next;
        if (element->block) {
            tfp_block_release(element->block);
        } else {
            tfp_block *cell = (tfp_block *)(void *)element - 1;
            cell_bytes += cell->size;
            tfp__cell_give(cell);
        }
    }
    if (cell_bytes)
        tfp__account(-cell_bytes, 0, 0, 0);
    *chain = (tfp__chain){0};
}

/* ---- Packing ---- */

static bool tensor_fits(const tfp_tensor *tensor, const tfp_queue_component *component, bool many) {
    if (tensor->rank != component->rank + many)
        return false;
    for (int axis = 0; axis < component->rank; axis++) {
        int64_t size = tensor->dims[axis + many], wanted = component->dims[axis];
        if (size < 0 || (wanted >= 0 && size != wanted))
            return false;
    }
    return true;
}

/* One element's share of a tensor. */
typedef struct {
    const char *items;
    const int64_t *dims;
    size_t size;
} tensor_slice;

static inline tensor_slice slice_of(const tfp_tensor *tensor, const tfp_queue_component *component,
                                    size_t index) {
    const int64_t *dims = tensor->rank > component->rank ? tensor->dims + 1 : tensor->dims;
    size_t size = tfp__array_bytes(component, dims, component->rank);
    return (tensor_slice){size ? (const char *)tensor->data + index * size : NULL, dims, size};
}

static size_t part_start(size_t end_of_previous, size_t size) {
    return tfp__round_up(end_of_previous, size >= TFP__SHARED_PART ? 64 : sizeof(int64_t));
}

static inline size_t element_size(const tfp_queue *queue, const tfp_tensor *tensors, size_t index) {
    size_t end = queue->header_size;
    for (size_t i = 0; i < queue->options.component_count; i++) {
        const tfp_queue_component *component = &queue->options.components[i];
        tensor_slice slice = slice_of(&tensors[i], component, index);
        end = tfp__add(part_start(end, slice.size), slice.size);
        if (!component->item_size && end <= TFP__MAX_SIZE)
            end = tfp__add(end, characters_in(slice.items, slice.size));
        if (end > TFP__MAX_SIZE)
            break;
    }
    return end;
}

static inline void element_fill(tfp__element *element, const tfp_queue *queue,
                                const tfp_tensor *tensors, size_t index) {
    char *start = (char *)element, *next_part = (char *)(element + 1);
    char *end = start + queue->header_size;
    for (size_t i = 0; i < queue->options.component_count; i++) {
        const tfp_queue_component *component = &queue->options.components[i];
        tensor_slice slice = slice_of(&tensors[i], component, index);
        tfp__part *part = (void *)next_part;
        next_part += tfp__part_size(component);
        part->data = start + part_start((size_t)(end - start), slice.size);
        part->size = slice.size;
        for (int axis = 0; axis < component->rank; axis++)
            part->dims[axis] = slice.dims[axis];
        if (slice.size)
            memcpy(part->data, slice.items, slice.size);
        end = part->data + slice.size;
        for (size_t at = 0; !component->item_size && at < slice.size; at += sizeof(tfp_text))
            end = text_move((void *)(part->data + at), end);
    }
}

static inline tfp__element *element_in_cell(const tfp_queue *queue, size_t size) {
    if (size >= TFP__SHARED_PART || queue->options.allocator)
        return NULL;
    tfp_block *cell = tfp__cell_take(size, false);
    if (!cell)
        return NULL;
    if (tfp__charge(size, 0)) {
        tfp__cell_give(cell);
        return NULL;
    }
    cell->size = (uint32_t)size;
    tfp__element *element = (void *)(cell + 1);
    tfp__allow(element, size, false);
    *element = (tfp__element){0};
    return element;
}

static tfp_status element_allocate(tfp__call *call, size_t size, tfp__element **out) {
    if ((*out = element_in_cell(call->queue, size)))
        return TFP_OK;
    tfp_block *block;
    tfp_status status = call_allocate(call, size, TFP_ALIGNED, &block);
    if (!status)
        *(*out = tfp_block_data(block)) = (tfp__element){NULL, block};
    return status;
}

tfp__element *tfp__element_new_small(const tfp_queue *queue, const tfp_tensor *tensors) {
    for (size_t i = 0; i < queue->options.component_count; i++) {
        if (!tensor_fits(&tensors[i], &queue->options.components[i], false))
            return NULL;
    }
    tfp__element *element = element_in_cell(queue, element_size(queue, tensors, 0));
    if (element)
        element_fill(element, queue, tensors, 0);
    return element;
}

tfp_status tfp__call_pack(tfp__call *call, const tfp_tensor *tensors, bool many) {
    const tfp_queue *queue = call->queue;
    for (size_t i = 0; i < queue->options.component_count; i++) {
        if (!tensor_fits(&tensors[i], &queue->options.components[i], many) ||
            (many &&
             (tensors[i].dims[0] != tensors->dims[0] || (uint64_t)tensors->dims[0] > INT32_MAX))) {
            call->wrong_component = i;
            return TFP_INVALID;
        }
    }
    for (size_t index = 0, count = many ? (size_t)tensors->dims[0] : 1; index < count; index++) {
        tfp__element *element;
        tfp_status status = element_allocate(call, element_size(queue, tensors, index), &element);
        if (status) {
            tfp__chain_free(&call->elements);
            return status;
        }
        element_fill(element, queue, tensors, index);
        tfp__chain_append(&call->elements, (tfp__chain){element, element, 1});
    }
    return TFP_OK;
}

/* ---- Padding ---- */

/* One component of a call's elements. */
typedef struct {
    const tfp_queue_component *component;
    const tfp__chain *elements;
    size_t offset;                          /* of its part in each element */
    const int64_t *dims;                    /* of a padded element */
    size_t strides[TFP_QUEUE_MAX_RANK + 1]; /* the bytes in dims[axis:] */
    const void *padding;                    /* NULL is zeros */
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

/* Writes dims[axis:] once, gaps included, and returns where the source continues. Past
 * `last_padded` the part's sizes are the batch's, so each row there is a single copy. */
static const char *pad_rows(const column_plan *plan, const tfp__part *part, int axis,
                            int last_padded, char *target, const char *source) {
    size_t row = plan->strides[axis + 1], filled = (size_t)part->dims[axis] * row;
    if (axis == last_padded) {
        memcpy(target, source, filled);
        source += filled;
    } else {
        for (size_t at = 0; at < filled; at += row)
            source = pad_rows(plan, part, axis + 1, last_padded, target + at, source);
    }
    pad_gap(plan, target + filled, plan->strides[axis] - filled);
    return source;
}

static void pad_part(const column_plan *plan, const tfp__part *part, char *target) {
    int last_padded = plan->component->rank - 1;
    while (last_padded > 0 && part->dims[last_padded] == plan->dims[last_padded])
        last_padded--;
    if (last_padded > 0 && part->size) {
        pad_rows(plan, part, 0, last_padded, target, part->data);
    } else {
        memcpy(target, part->data, part->size);
        pad_gap(plan, target + part->size, plan->strides[0] - part->size);
    }
}

/* Sets the column's shape and size, and the plan's strides. */
static void column_measure(tfp_queue_column *column, column_plan *plan, bool batched) {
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
        characters += characters_in(part->data, part->size);
    }
    return characters;
}

/* Puts the characters behind the items: the padding's once, and then each string's. */
static void column_move_texts(const tfp_queue_column *column, const tfp_text *padding) {
    tfp_text *texts = column->data, moved = padding ? *padding : (tfp_text){0};
    char *place = text_move(&moved, (char *)column->data + column->size);
    for (size_t i = 0; i < column->size / sizeof *texts; i++) {
        if (padding && texts[i].data == padding->data)
            texts[i] = moved;
        else
            place = text_move(&texts[i], place);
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
    tfp_status status = call_allocate(call, size, TFP_ALIGNED, &column->block);
    if (status)
        return status;
    char *target = column->data = tfp_block_data(column->block);
    if (column->size) {
        EACH_PART(part, plan) {
            pad_part(plan, part, target);
            target += plan->strides[0];
        }
    }
    if (has_texts)
        column_move_texts(column, plan->padding);
    return TFP_OK;
}

static tfp_status column_fill_lengths(tfp__call *call, tfp_queue_column *column,
                                      const column_plan *plan) {
    size_t row = (size_t)plan->component->rank * sizeof(int64_t);
    tfp_status status =
        call_allocate(call, row * call->elements.count, TFP_ALIGNED, &column->lengths);
    if (status)
        return status;
    char *target = tfp_block_data(column->lengths);
    EACH_PART(part, plan) {
        memcpy(target, part->dims, row);
        target += row;
    }
    return TFP_OK;
}

void tfp__columns_release(tfp_queue_column *columns, size_t count) {
    for (size_t i = 0; i < count; i++) {
        tfp_block_release(columns[i].block);
        tfp_block_release(columns[i].lengths);
        columns[i].block = columns[i].lengths = NULL;
    }
}

tfp_status tfp__call_pad(tfp__call *call, tfp_queue_column *columns) {
    const tfp_queue_options *options = &call->queue->options;
    column_plan plan;
    plan.elements = &call->elements;
    plan.offset = sizeof(tfp__element);
    for (size_t i = 0; i < options->component_count; i++) {
        tfp_queue_column *column = &columns[i];
        plan.component = &options->components[i];
        plan.padding = plan.component->padding;
        column->block = column->lengths = NULL;
        column_measure(column, &plan, call->request.kind != TFP_DEQUEUE_ONE);
        if (call->longest_copy && column->size > call->longest_copy) {
            tfp__columns_release(columns, i);
            return TFP_OVERFLOW;
        }
        tfp_status status = column_fill(call, column, &plan);
        if (!status && call->request.with_lengths)
            status = column_fill_lengths(call, column, &plan);
        if (status) {
            tfp__columns_release(columns, i + 1);
            return status;
        }
        plan.offset += tfp__part_size(plan.component);
    }
    return TFP_OK;
}
