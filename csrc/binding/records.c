/* An element as the bytes of a record in a ring. */
#include "rings.h"

static size_t padded(size_t size) {
    return tfp__add(size, -size % sizeof(int64_t));
}

size_t tfp__ring_record_size(const tfp_queue *queue, const tfp_tensor *tensors, size_t index) {
    size_t size = sizeof(tfp__ring_record);
    for (size_t i = 0; i < queue->options.component_count; i++) {
        const tfp_queue_component *component = &queue->options.components[i];
        tfp__slice slice = tfp__slice_of(&tensors[i], component, index);
        size_t items = slice.size;
        if (!component->item_size)
            items = tfp__add(slice.size / sizeof(tfp_text) * sizeof(uint64_t),
                             tfp__characters_in(slice.items, slice.size));
        size = tfp__add(size + (size_t)component->rank * sizeof(int64_t), padded(items));
        if (size > TFP__MAX_SIZE)
            return SIZE_MAX;
    }
    return tfp__round_up(size, sizeof(tfp__ring_record));
}

static char *put_bytes(char *place, const void *bytes, size_t size) {
    if (size)
        memcpy(place, bytes, size);
    return place + size;
}

void tfp__ring_record_write(char *place, const tfp_queue *queue, const tfp_tensor *tensors,
                            size_t index) {
    for (size_t i = 0; i < queue->options.component_count; i++) {
        const tfp_queue_component *component = &queue->options.components[i];
        tfp__slice slice = tfp__slice_of(&tensors[i], component, index);
        for (int axis = 0; axis < component->rank; axis++)
            place = put_bytes(place, &slice.dims[axis], sizeof(int64_t));
        const tfp_text *texts = (const void *)slice.items;
        size_t text_count = component->item_size ? 0 : slice.size / sizeof *texts;
        for (size_t at = 0; at < text_count; at++)
            place = put_bytes(place, &(uint64_t){texts[at].length}, sizeof(uint64_t));
        for (size_t at = 0; at < text_count; at++)
            place = put_bytes(place, texts[at].data, texts[at].length);
        if (component->item_size)
            place = put_bytes(place, slice.items, slice.size);
        place += -(uintptr_t)place % sizeof(int64_t);
    }
}

/* ---- Reading ---- */

/* The tensors are followed by all their dimensions. */
bool tfp__record_reader_open(tfp__record_reader *reader, tfp_queue *queue) {
    size_t count = queue->options.component_count, size = count * sizeof(tfp_tensor);
    for (size_t i = 0; i < count; i++)
        size += (size_t)queue->options.components[i].rank * sizeof(int64_t);
    *reader = (tfp__record_reader){queue, tfp__record_new(size), size, 0};
    return reader->tensors;
}

void tfp__record_reader_close(tfp__record_reader *reader) {
    if (reader->tensors)
        tfp__record_free(reader->tensors, reader->size);
}

typedef struct {
    const char *next;
    size_t left;
} byte_source;

/* NULL if there are not so many. */
static const char *take_bytes(byte_source *source, size_t size) {
    if (size > source->left)
        return NULL;
    source->left -= size;
    return (source->next += size) - size;
}

/* Points the tensor at a new array of tfp_text. `size` is that array's, and is not 0. */
static tfp_status read_texts(byte_source *source, size_t size, tfp_tensor *tensor) {
    size_t count = size / sizeof(tfp_text);
    const char *lengths = take_bytes(source, count * sizeof(uint64_t));
    if (!lengths)
        return TFP_INVALID;
    tfp_text *texts = tfp__record_new(size);
    if (!(tensor->data = texts))
        return TFP_NO_MEMORY;
    for (size_t at = 0; at < count; at++) {
        memcpy(&texts[at].length, lengths + at * sizeof(uint64_t), sizeof(uint64_t));
        if (!(texts[at].data = take_bytes(source, texts[at].length)))
            return TFP_INVALID;
    }
    return TFP_OK;
}

static tfp_status read_tensor(byte_source *source, const tfp_queue_component *component,
                              tfp_tensor *tensor, int64_t *dims) {
    *tensor = (tfp_tensor){NULL, component->rank, dims};
    const char *given = take_bytes(source, (size_t)component->rank * sizeof *dims);
    if (!given)
        return TFP_INVALID;
    /* An array with no items could otherwise have sizes that no batch can be padded to. */
    size_t extent = 1;
    for (int axis = 0; axis < component->rank; axis++) {
        memcpy(&dims[axis], given + (size_t)axis * sizeof *dims, sizeof *dims);
        extent = tfp__multiply(extent, dims[axis] ? (size_t)dims[axis] : 1);
    }
    if (extent > INT64_MAX)
        return TFP_INVALID;
    size_t size = tfp__array_bytes(component, dims, component->rank);
    tfp_status status = TFP_OK;
    if (component->item_size)
        status = (tensor->data = take_bytes(source, size)) ? TFP_OK : TFP_INVALID;
    else if (size)
        status = read_texts(source, size, tensor);
    take_bytes(source, -(uintptr_t)source->next % sizeof(int64_t));
    return status;
}

tfp_status tfp__ring_record_read(tfp__record_reader *reader, const char *bytes, size_t size,
                                 tfp__element **out) {
    const tfp_queue_options *options = &reader->queue->options;
    tfp_tensor *tensors = reader->tensors;
    int64_t *dims = (void *)(tensors + options->component_count);
    byte_source source = {bytes, size};
    tfp_status status = TFP_OK;
    size_t count = 0;
    for (; count < options->component_count && !status; dims += tensors[count++].rank)
        status = read_tensor(&source, &options->components[count], &tensors[count], dims);
    reader->refused_size = size;
    if (!status && !(*out = tfp__element_new_small(reader->queue, tensors))) {
        tfp__call call = {.queue = reader->queue, .block_flags = TFP_NO_RECLAIM};
        status = tfp__call_pack(&call, tensors, false);
        *out = call.elements.first;
    }
    while (count--) {
        const tfp_queue_component *component = &options->components[count];
        if (!component->item_size && tensors[count].data)
            tfp__record_free((void *)(uintptr_t)tensors[count].data,
                             tfp__array_bytes(component, tensors[count].dims, component->rank));
    }
    return status;
}
