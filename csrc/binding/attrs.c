#include "attrs.h"

#include "../memory/block.h"
#include "handles.h"

enum { MAX_ATTRS_TEXT = 256 };

/* Python code can overwrite the fields, so they are trusted only as far as the cell reaches. */
static bool attrs_read(intptr_t handle, tfp_queue_attrs *out) {
    const tfp_queue_attrs *attrs = (void *)tfp_py_inline_data(handle);
    tfp_block *block = (tfp_block *)handle;
    if (!attrs || block->size != sizeof *attrs)
        return false;
    *out = *attrs;
    const char *text = (const char *)(attrs + 1);
    size_t room = class_cell_size(block->size_class) - TFP__HEADER - sizeof *attrs;
    size_t first = out->container_.length, second = out->shared_name_.length;
    return !out->shapes_.data && first <= room && second <= room - first &&
           (!first || out->container_.data == text) &&
           (!second || out->shared_name_.data == text + first);
}

static char *attrs_place_text(tfp_text *text, char *place) {
    text->data = text->length ? memcpy(place, text->data, text->length) : NULL;
    return place + text->length;
}

static intptr_t attrs_handle_new(tfp_queue_attrs attrs) {
    size_t text_bytes = attrs.container_.length + attrs.shared_name_.length;
    intptr_t handle = text_bytes <= MAX_ATTRS_TEXT
                          ? tfp_py_uninitialized((int64_t)(sizeof attrs + text_bytes))
                          : 0;
    if (!handle)
        return 0;
    tfp_block *block = (tfp_block *)handle;
    block->size = sizeof attrs;
    tfp__account(-(int64_t)text_bytes, 0, 0, 0);
    tfp_queue_attrs *copy = tfp_block_data(block);
    *copy = attrs;
    attrs_place_text(&copy->shared_name_, attrs_place_text(&copy->container_, (char *)(copy + 1)));
    return handle;
}

intptr_t tfp_py_attrs_with_capacity(intptr_t source, int64_t capacity) {
    tfp_queue_attrs attrs;
    if (!attrs_read(source, &attrs))
        return 0;
    attrs.capacity_ = capacity;
    return attrs_handle_new(attrs);
}

intptr_t tfp_py_attrs_with_container(intptr_t source, const char *text, size_t length) {
    tfp_queue_attrs attrs;
    if (!attrs_read(source, &attrs))
        return 0;
    attrs.container_ = (tfp_text){length, text};
    return attrs_handle_new(attrs);
}

intptr_t tfp_py_attrs_with_shared_name(intptr_t source, const char *text, size_t length) {
    tfp_queue_attrs attrs;
    if (!attrs_read(source, &attrs))
        return 0;
    attrs.shared_name_ = (tfp_text){length, text};
    return attrs_handle_new(attrs);
}

size_t tfp_py_attrs_text_bytes(intptr_t handle) {
    tfp_queue_attrs attrs;
    return attrs_read(handle, &attrs) ? attrs.container_.length + attrs.shared_name_.length : 0;
}
