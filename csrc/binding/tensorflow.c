#include "tensorflow.h"

#include "interpreter.h"

#include <stdlib.h>
#include <string.h>

tfp_py_tf_api tfp_py_tf;
bool tfp_py_tf_forked, tfp_py_tf_exiting;

enum { TF_MAX_RANK = 64 /* NumPy's */, TF_STRING_TYPE = 7, TF_STRING_BYTES = 24, TF_FEW = 16 };

/* ---- Inputs ---- */

static const char *tf_skip(const char **next, size_t size) {
    const char *start = *next;
    *next += size;
    return start;
}

static size_t tf_read_length(const char **next) {
    int64_t length;
    memcpy(&length, tf_skip(next, sizeof length), sizeof length);
    return (size_t)length;
}

void tfp__tf_read_head(tfp__tf_reader *reader) {
    memcpy(&reader->head, tf_skip(&reader->next, sizeof reader->head), sizeof reader->head);
    size_t size = (size_t)reader->head.rank * sizeof *reader->dims;
    memcpy(reader->dims, tf_skip(&reader->next, size), size);
}

static void tf_release_block(void *data, size_t size, void *block) {
    (void)data, (void)size;
    tfp_block_release(block);
}

/* TensorFlow never frees the strings of a tensor whose memory it was given. */
static void tf_release_strings(void *data, size_t size, void *block) {
    for (size_t offset = 0; offset < size; offset += TF_STRING_BYTES)
        tfp_py_tf.TF_StringDealloc((char *)data + offset);
    tfp_block_release(block);
}

static void tf_copy_strings(const char **next, size_t count, char *strings) {
    memset(strings, 0, count * TF_STRING_BYTES);
    for (size_t i = 0; i < count; i++) {
        tfp_text text;
        memcpy(&text, tf_skip(next, sizeof text), sizeof text);
        tfp_py_tf.TF_StringCopy(strings + i * TF_STRING_BYTES, text.data, text.length);
    }
}

tfp_status tfp__tf_copy_input(tfp__tf_reader *reader, tfp_allocator *allocator, void **tensor,
                              tfp_block **block) {
    const tfp_py_tf_input *head = &reader->head;
    bool strings = head->source == TFP_PY_TF_STRINGS;
    size_t size = (size_t)head->size * (strings ? TF_STRING_BYTES : 1);
    tfp_status status =
        tfp_block_new_from(allocator, size, TFP_ALIGNED | TFP_UNCOUNTED | TFP_NO_RECLAIM, block);
    if (status)
        return status;
    char *data = tfp_block_data(*block);
    if (strings)
        tf_copy_strings(&reader->next, (size_t)head->size, data);
    else if (size)
        memcpy(data, (const void *)head->address, size);
    *tensor = tfp_py_tf.TF_NewTensor((int)head->type, reader->dims, (int)head->rank, data, size,
                                     strings ? tf_release_strings : tf_release_block, *block);
    return *tensor ? TFP_OK : TFP_INVALID;
}

/* ---- Calls ---- */

intptr_t tfp__tf_outcome(tfp_status refusal, void *status) {
    if (!refusal && tfp_py_tf.TF_GetCode(status))
        return (intptr_t)status;
    tfp_py_tf.TF_DeleteStatus(status);
    return -(intptr_t)refusal;
}

intptr_t tfp__tf_perform(uintptr_t call, size_t count,
                         tfp_status (*work)(const tfp_py_tf_call *, void **, void *)) {
    if (tfp_py_tf_forked)
        return -TFP_CLOSED;
    void *few[TF_FEW] = {0};
    void **scratch = count <= TF_FEW ? few : calloc(count, sizeof *scratch);
    if (!scratch)
        return -TFP_NO_MEMORY;
    void *dropped = tfp_py_gil_drop(true), *status = tfp_py_tf.TF_NewStatus();
    intptr_t outcome = tfp__tf_outcome(work((const tfp_py_tf_call *)call, scratch, status), status);
    tfp_py_gil_take(dropped);
    if (scratch != few)
        free(scratch);
    return outcome;
}

void tfp__tf_set_attrs(void *target, tfp__tf_attr_setter set, const char *attrs, int count,
                       void *status) {
    for (int i = 0; i < count && !tfp_py_tf.TF_GetCode(status); i++) {
        const char *name = tf_skip(&attrs, strlen(attrs) + 1);
        size_t length = tf_read_length(&attrs);
        set(target, name, tf_skip(&attrs, length), length, status);
    }
}

void tfp_py_tf_delete_status(uintptr_t status) {
    if (status)
        tfp_py_tf.TF_DeleteStatus((void *)status);
}

/* ---- Results ---- */

void tfp__tf_describe(void *tensor, tfp_py_tf_result *result) {
    result->type = tfp_py_tf.TF_TensorType(tensor);
    result->rank = tfp_py_tf.TF_NumDims(tensor);
    for (int i = 0; i < result->rank && i < TF_MAX_RANK; i++)
        result->dims[i] = tfp_py_tf.TF_Dim(tensor, i);
    size_t size = tfp_py_tf.TF_TensorByteSize(tensor);
    void *data = tfp_py_tf.TF_TensorData(tensor);
    if (result->type == TF_STRING_TYPE || size > sizeof result->data) {
        result->tensor = (uintptr_t)tensor;
        result->address = (uintptr_t)data;
        result->unshared = data && tfp_py_tf.TF_TensorMaybeMove(tensor);
        return;
    }
    if (size)
        memcpy(result->data, data, size);
    tfp_py_tf.TF_DeleteTensor(tensor);
}

/* TensorFlow calls a result shared if it lies in memory that we gave it, as one that passed through
 * Identity or Reshape does. Our own count knows better: drop TensorFlow's tensor, see whether that
 * was its last use of the block, and make another over the same bytes. */
void tfp__tf_take_back(tfp_py_tf_result *result, tfp_block *block) {
    void *tensor = (void *)result->tensor;
    size_t size = tfp_py_tf.TF_TensorByteSize(tensor);
    uintptr_t offset = result->address - (uintptr_t)tfp_block_data(block);
    if (offset >= tfp_block_size(block) || offset % 64 || result->rank > TF_MAX_RANK)
        return;
    tfp_py_tf.TF_DeleteTensor(tensor);
    result->unshared = tfp_block_references(block) == 1;
    tfp_block_retain(block);
    result->tensor =
        (uintptr_t)tfp_py_tf.TF_NewTensor(result->type, result->dims, result->rank,
                                          (void *)result->address, size, tf_release_block, block);
}

void tfp_py_tf_find_strings(uintptr_t address, size_t count, tfp_text *out) {
    for (size_t i = 0; i < count; i++, address += TF_STRING_BYTES) {
        out[i].length = tfp_py_tf.TF_StringGetSize((const void *)address);
        out[i].data = tfp_py_tf.TF_StringGetDataPointer((const void *)address);
    }
}

void tfp_py_tf_delete_tensor(uintptr_t tensor) {
    if (tensor && !tfp_py_tf_forked)
        tfp_py_tf.TF_DeleteTensor((void *)tensor);
}

/* ---- Graphs ---- */

void tfp_py_tf_delete_graph(void *graph) {
    if (graph && !tfp_py_tf_forked)
        tfp_py_tf.TF_DeleteGraph(graph);
}

static void tf_add_one(void *graph, tfp_py_tf_node *node, void *status) {
    void *description = tfp_py_tf.TF_NewOperation(graph, node->op, node->name);
    tfp_py_tf.TF_SetDevice(description, node->device);
    const tfp_output *tensor = node->tensors;
    for (int i = 0; i < node->input_count; tensor += abs(node->sizes[i++])) {
        if (node->sizes[i] < 0)
            tfp_py_tf.TF_AddInput(description, *tensor);
        else
            tfp_py_tf.TF_AddInputList(description, tensor, node->sizes[i]);
    }
    for (int i = 0; i < node->control_count; i++)
        tfp_py_tf.TF_AddControlInput(description, node->controls[i]);
    tfp__tf_set_attrs(description, tfp_py_tf.TF_SetAttrValueProto, node->attrs, node->attr_count,
                      status);
    if (!tfp_py_tf.TF_GetCode(status))
        node->added = tfp_py_tf.TF_FinishOperation(description, status);
}

void tfp_py_tf_add_node(void *graph, tfp_py_tf_node *node, tfp_py_tf_node *constants, int count,
                        void *status) {
    tfp_output *tensor = node->tensors;
    for (int i = 0; i < count && !tfp_py_tf.TF_GetCode(status); i++) {
        tf_add_one(graph, &constants[i], status);
        while (tensor->oper)
            tensor++;
        tensor->oper = constants[i].added;
    }
    if (!tfp_py_tf.TF_GetCode(status))
        tf_add_one(graph, node, status);
    for (int i = 0; !node->added && i < count && constants[i].added; i++) {
        void *ignored = tfp_py_tf.TF_NewStatus();
        tfp_py_tf.TF_SetAttr(graph, constants[i].added, "value", constants[i].empty_value, ignored);
        tfp_py_tf.TF_DeleteStatus(ignored);
    }
}
