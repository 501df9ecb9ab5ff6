#include "arrow.h"

#include "inbox.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef struct arrow_schema {
    const char *format, *name, *metadata;
    int64_t flags, child_count;
    struct arrow_schema **children, *dictionary;
    void (*release)(struct arrow_schema *);
    void *private_data;
} arrow_schema;

typedef struct arrow_array {
    int64_t length, null_count, offset, buffer_count, child_count;
    const void **buffers;
    struct arrow_array **children, *dictionary;
    void (*release)(struct arrow_array *);
    void *private_data;
} arrow_array;

/* What must stay in place when an array's struct is moved. */
typedef struct arrow_parts {
    const void *buffers[2]; /* the bitmap of nulls, which there is no need for, and the numbers */
    void *envelope;
} arrow_parts;

typedef struct arrow_structs {
    arrow_array array;
    arrow_schema schema;
} arrow_structs;

_Static_assert(offsetof(arrow_structs, schema) == TFP_PY_ARROW_SCHEMA_OFFSET, "see arrow.h");

/* Each letter that can be a format, as a text that needs no freeing. */
static const char arrow_formats[] = "b\0c\0C\0s\0S\0i\0I\0l\0L\0e\0f\0g";

static void arrow_schema_release(arrow_schema *schema) {
    schema->release = NULL;
}

static void arrow_array_release(arrow_array *array) {
    arrow_parts *parts = array->private_data;
    array->release = NULL;
    if (parts->envelope)
        tfp_py_give_back(parts->envelope);
    free(parts);
}

uintptr_t tfp_py_arrow_new(char format, uintptr_t data, int64_t length) {
    enum { NULLABLE = 2 };
    arrow_structs *made = malloc(sizeof *made);
    arrow_parts *parts = made ? malloc(sizeof *parts) : NULL;
    if (!parts) {
        free(made);
        return 0;
    }
    *parts = (arrow_parts){.buffers = {NULL, (void *)data}};
    made->array = (arrow_array){.length = length,
                                .buffer_count = 2,
                                .buffers = parts->buffers,
                                .release = arrow_array_release,
                                .private_data = parts};
    made->schema = (arrow_schema){.format = memchr(arrow_formats, format, sizeof arrow_formats),
                                  .name = "",
                                  .flags = NULLABLE,
                                  .release = arrow_schema_release};
    return (uintptr_t)made;
}

void tfp_py_arrow_hold(void *envelope, uintptr_t structs) {
    ((arrow_parts *)((arrow_array *)structs)->private_data)->envelope = envelope;
}

void tfp_py_arrow_free(uintptr_t structs) {
    arrow_array *array = (arrow_array *)structs;
    if (array->release)
        array->release(array);
    free(array);
}
