#include "vectors.h"

#include "../memory/block.h"
#include "handles.h"
#include "tracemalloc.h"

void tfp_py_vector_account(uintptr_t vector) {
    tfp_vector *self = (tfp_vector *)vector;
    if (!(atomic_load(&tfp_block_of(self)->state) & TFP__DISOWNED)) {
        tfp_py_track((intptr_t)vector, (size_t)(self->storage_end - self->begin));
    } else if (self->begin) {
        tfp_py_untrack((intptr_t)vector);
        tfp_py_disown((intptr_t)tfp_block_of(self->begin));
    }
}

intptr_t tfp_py_vector_splice(uintptr_t vector, size_t element_size, size_t index, size_t removed,
                              const char *elements, size_t added) {
    tfp_vector *self = (tfp_vector *)vector;
    char *begin_before = self->begin;
    tfp_status status = tfp_vector_splice(self, element_size, index, removed, elements, added);
    if (self->begin != begin_before)
        tfp_py_vector_account(vector);
    return status ? -(intptr_t)status : (intptr_t)self->begin;
}

intptr_t tfp_py_vector_push(uintptr_t vector, uintptr_t word) {
    size_t size = tfp_vector_size((tfp_vector *)vector, sizeof word);
    return tfp_py_vector_splice(vector, sizeof word, size, 0, (const char *)&word, 1);
}

void tfp_py_vector_destroy(uintptr_t vector) {
    tfp_py_untrack((intptr_t)vector);
    tfp_vector_destroy((tfp_vector *)vector);
}
