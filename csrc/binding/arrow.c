#include "arrow.h"

#include "inbox.h"

#include <stdlib.h>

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

static void arrow_schema_release(arrow_schema *schema) {
    free(schema->private_data);
    schema->release = NULL;
}

static void arrow_array_release(arrow_array *array) {
    arrow_parts *parts = array->private_data;
    if (parts->envelope)
        tfp_py_post(NULL, 0, parts->envelope);
    free(parts);
    array->release = NULL;
}

uintptr_t tfp_py_arrow_schema(char format) {
    enum { NULLABLE = 2 };
    arrow_schema *schema = malloc(sizeof *schema);
    char *text = schema ? calloc(2, 1) : NULL;
    if (!text) {
        free(schema);
        return 0;
    }
    text[0] = format;
    *schema = (arrow_schema){.format = text,
                             .name = "",
                             .flags = NULLABLE,
                             .release = arrow_schema_release,
                             .private_data = text};
    return (uintptr_t)schema;
}

uintptr_t tfp_py_arrow_array(uintptr_t data, int64_t length) {
    arrow_array *array = malloc(sizeof *array);
    arrow_parts *parts = array ? calloc(1, sizeof *parts) : NULL;
    if (!parts) {
        free(array);
        return 0;
    }
    parts->buffers[1] = (void *)data;
    *array = (arrow_array){.length = length,
                           .buffer_count = 2,
                           .buffers = parts->buffers,
                           .release = arrow_array_release,
                           .private_data = parts};
    return (uintptr_t)array;
}

void tfp_py_arrow_array_hold(void *envelope, uintptr_t array) {
    ((arrow_parts *)((arrow_array *)array)->private_data)->envelope = envelope;
}

void tfp_py_arrow_schema_free(uintptr_t address) {
    arrow_schema *schema = (arrow_schema *)address;
    if (schema->release)
        schema->release(schema);
    free(schema);
}

void tfp_py_arrow_array_free(uintptr_t address) {
    arrow_array *array = (arrow_array *)address;
    if (array->release)
        array->release(array);
    free(array);
}
