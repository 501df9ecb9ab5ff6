#include "vectors.h"

intptr_t tfp_py_vector_splice(uintptr_t vector, size_t element_size, size_t index, size_t removed,
                              uintptr_t elements, size_t added) {
    return -(intptr_t)tfp_vector_splice((tfp_vector *)vector, element_size, index, removed,
                                        (const void *)elements, added);
}
