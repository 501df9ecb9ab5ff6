/* std::vector's layout. The storage is a block, so a view of the elements can pin it. */
#include "../memory/internal.h"

static size_t vector_bytes_until(const tfp_vector *vector, const char *end) {
    return (uintptr_t)end - (uintptr_t)vector->begin;
}

size_t tfp_vector_size(const tfp_vector *vector, size_t element_size) {
    return vector_bytes_until(vector, vector->end) / element_size;
}

static void vector_fill(char *target, const void *elements, size_t bytes) {
    if (elements)
        memmove(target, elements, bytes);
    else
        memset(target, 0, bytes);
}

static tfp_status vector_storage_new(size_t least, size_t preferred, tfp_block **out) {
    enum { FLAGS = TFP_UNCOUNTED | TFP_NO_RECLAIM };
    if (preferred > least && !tfp_block_new(preferred, FLAGS, out))
        return TFP_OK;
    return tfp_block_new(least, FLAGS, out);
}

tfp_status tfp_vector_splice(tfp_vector *vector, size_t element_size, size_t index, size_t removed,
                             const void *elements, size_t added) {
    size_t size = tfp_vector_size(vector, element_size);
    if (index > size || removed > size - index)
        return TFP_OUT_OF_RANGE;
    size_t head = index * element_size, tail = (size - index - removed) * element_size;
    size_t middle = tfp__multiply(added, element_size);
    if (middle > TFP__MAX_SIZE)
        return TFP_NO_MEMORY;
    if (!removed && !added)
        return TFP_OK;

    size_t total = head + middle + tail;
    size_t capacity = vector_bytes_until(vector, vector->storage_end);
    bool shifts_own_source = elements && tail && vector_bytes_until(vector, elements) < capacity;
    if (total <= capacity && !shifts_own_source) {
        memmove(vector->begin + head + middle, vector->end - tail, tail);
        vector_fill(vector->begin + head, elements, middle);
        vector->end = vector->begin + total;
        return TFP_OK;
    }

    tfp_block *storage;
    tfp_status status = vector_storage_new(total, 2 * size * element_size, &storage);
    if (status)
        return status;
    char *begin = tfp_block_data(storage);
    if (size) {
        memcpy(begin, vector->begin, head);
        memcpy(begin + head + middle, vector->end - tail, tail);
    }
    vector_fill(begin + head, elements, middle);
    tfp_vector_destroy(vector);
    *vector = (tfp_vector){begin, begin + total, begin + tfp_block_size(storage)};
    return TFP_OK;
}

tfp_status tfp_vector_resize(tfp_vector *vector, size_t element_size, size_t size) {
    size_t old = tfp_vector_size(vector, element_size), kept = TFP__MIN(size, old);
    return tfp_vector_splice(vector, element_size, kept, old - kept, NULL, size - kept);
}

void tfp_vector_destroy(tfp_vector *vector) {
    if (vector->begin)
        tfp_block_release(tfp_block_of(vector->begin));
    *vector = (tfp_vector){0};
}
