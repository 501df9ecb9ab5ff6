/* Copying tensors into a queue's elements. */
#include "queue.h"

/* A batch of parts this large does not fit a core's cache. */
enum { LARGE_PART = 256 * 1024 };

tfp_status tfp__call_allocate(tfp__call *call, size_t size, tfp_block **out) {
    call->refused_size = size;
    return tfp_block_new_from(call->queue->options.allocator, size,
                              TFP_ALIGNED | call->block_flags | TFP_UNCOUNTED, out);
}

size_t tfp__characters_in(const void *items, size_t size) {
    const tfp_text *texts = items;
    size_t characters = 0;
    for (size_t i = 0; i < size / sizeof *texts; i++)
        characters = tfp__add(characters, texts[i].length);
    return characters;
}

char *tfp__text_move(tfp_text *text, char *place) {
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

static bool tensor_fits(const tfp_queue *queue, const tfp_tensor *tensor,
                        const tfp_queue_component *component, bool many) {
    if (tensor->rank != component->rank + many)
        return false;
    for (int axis = 0; axis < component->rank; axis++) {
        int64_t size = tensor->dims[axis + many], wanted = component->dims[axis];
        if (size < 0 || (wanted < 0 ? size > queue->longest_allowed : size != wanted))
            return false;
    }
    return true;
}

size_t tfp__first_misfit(const tfp_queue *queue, const tfp_tensor *tensors, bool many) {
    size_t i = 0;
    while (i < queue->options.component_count &&
           tensor_fits(queue, &tensors[i], &queue->options.components[i], many) &&
           (!many ||
            (tensors[i].dims[0] == tensors->dims[0] && (uint64_t)tensors->dims[0] <= INT32_MAX)))
        i++;
    return i;
}

static size_t part_start(size_t end_of_previous, size_t size) {
    return tfp__round_up(end_of_previous, size >= TFP__SHARED_PART ? 64 : sizeof(int64_t));
}

static inline size_t element_size(const tfp_queue *queue, const tfp_tensor *tensors, size_t index) {
    size_t end = queue->header_size;
    for (size_t i = 0; i < queue->options.component_count; i++) {
        const tfp_queue_component *component = &queue->options.components[i];
        tfp__slice slice = tfp__slice_of(&tensors[i], component, index);
        end = tfp__add(part_start(end, slice.size), slice.size);
        if (!component->item_size && end <= TFP__MAX_SIZE)
            end = tfp__add(end, tfp__characters_in(slice.items, slice.size));
        if (end > TFP__MAX_SIZE)
            break;
    }
    return end;
}

static inline void element_fill(tfp__element *element, const tfp_queue *queue,
                                const tfp_tensor *tensors, size_t index) {
    char *start = (char *)element, *next_part = (char *)(element + 1);
    char *end = start + queue->header_size;
    int64_t length = -1;
    for (size_t i = 0; i < queue->options.component_count; i++) {
        const tfp_queue_component *component = &queue->options.components[i];
        tfp__slice slice = tfp__slice_of(&tensors[i], component, index);
        tfp__part *part = (void *)next_part;
        next_part += tfp__part_size(component);
        part->data = start + part_start((size_t)(end - start), slice.size);
        part->size = slice.size;
        int64_t first_varying = -1;
        for (int axis = component->rank; axis--;) {
            part->dims[axis] = slice.dims[axis];
            first_varying = component->dims[axis] < 0 ? slice.dims[axis] : first_varying;
        }
        length = first_varying > length ? first_varying : length;
        if (slice.size >= LARGE_PART)
            tfp__copy_past_cache(part->data, slice.items, slice.size);
        else if (slice.size)
            memcpy(part->data, slice.items, slice.size);
        end = part->data + slice.size;
        for (size_t at = 0; !component->item_size && at < slice.size; at += sizeof(tfp_text))
            end = tfp__text_move((void *)(part->data + at), end);
    }
    element->length = length < 0 ? 1 : length;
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
    tfp_status status = tfp__call_allocate(call, size, &block);
    if (!status)
        *(*out = tfp_block_data(block)) = (tfp__element){.block = block};
    return status;
}

tfp__element *tfp__element_new_small(const tfp_queue *queue, const tfp_tensor *tensors) {
    if (tfp__first_misfit(queue, tensors, false) < queue->options.component_count)
        return NULL;
    tfp__element *element = element_in_cell(queue, element_size(queue, tensors, 0));
    if (element)
        element_fill(element, queue, tensors, 0);
    return element;
}

tfp_status tfp__call_pack(tfp__call *call, const tfp_tensor *tensors, bool many) {
    const tfp_queue *queue = call->queue;
    call->wrong_component = tfp__first_misfit(queue, tensors, many);
    if (call->wrong_component < queue->options.component_count)
        return TFP_INVALID;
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
