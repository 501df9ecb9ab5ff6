#include "tensorflow_eager.h"

#include "inbox.h"

void tfp_py_tf_delete_handle(uintptr_t handle) {
    if (handle && !tfp_py_tf_forked)
        tfp_py_tf.TFE_DeleteTensorHandle((void *)handle);
}

/* Takes `tensor`. */
static void *tf_handle_on(void *tensor, void *status) {
    void *handle = tfp_py_tf.TFE_NewTensorHandle(tensor, status);
    tfp_py_tf.TF_DeleteTensor(tensor);
    return handle;
}

static void tf_give_handle(void *handle, tfp_py_tf_result *result) {
    result->handle = (uintptr_t)handle;
    if (handle)
        result->type = tfp_py_tf.TFE_TensorHandleDataType(handle);
}

static tfp_status tf_copy_to_handle(tfp__tf_reader *reader, tfp_allocator *allocator, void **handle,
                                    void *status) {
    void *tensor;
    tfp_block *block;
    tfp_status refusal = tfp__tf_copy_input(reader, allocator, &tensor, &block);
    *handle = refusal ? NULL : tf_handle_on(tensor, status);
    return refusal;
}

static tfp_status tf_new_handle(const tfp_py_tf_call *call, void **handle, void *status) {
    tfp__tf_reader reader = {.next = call->inputs};
    tfp__tf_read_head(&reader);
    tfp_status refusal = tf_copy_to_handle(&reader, call->allocator, handle, status);
    tf_give_handle(*handle, call->results);
    return refusal;
}

intptr_t tfp_py_tf_new_handle(uintptr_t call) {
    return tfp__tf_perform(call, 1, tf_new_handle);
}

intptr_t tfp_py_tf_share(void *message, uintptr_t address) {
    const tfp_py_tf_call *call = (const tfp_py_tf_call *)address;
    tfp__tf_reader reader = {.next = call->inputs};
    tfp__tf_read_head(&reader);
    const tfp_py_tf_input *head = &reader.head;
    void *tensor =
        tfp_py_tf.TF_NewTensor((int)head->type, reader.dims, (int)head->rank, (void *)head->address,
                               (size_t)head->size, tfp_py_post, message);
    void *status = tfp_py_tf.TF_NewStatus();
    tf_give_handle(tensor ? tf_handle_on(tensor, status) : NULL, call->results);
    return tfp__tf_outcome(tensor ? TFP_OK : TFP_INVALID, status);
}

static tfp_status tf_read(const tfp_py_tf_call *call, void **tensor, void *status) {
    if ((*tensor = tfp_py_tf.TFE_TensorHandleResolve((void *)call->subject, status)))
        tfp__tf_describe(*tensor, call->results);
    return TFP_OK;
}

intptr_t tfp_py_tf_read(uintptr_t call) {
    return tfp__tf_perform(call, 1, tf_read);
}

/* Keeps in `made` each handle that it makes. If the op held the only reference to one, TensorFlow
 * could write an output over it. */
static tfp_status tf_add_inputs(void *op, const tfp_py_tf_call *call, int count, void **made,
                                void *status) {
    tfp__tf_reader reader;
    reader.next = call->inputs;
    for (int i = 0; i < count && !tfp_py_tf.TF_GetCode(status); i++) {
        tfp__tf_read_head(&reader);
        void *handle = (void *)reader.head.address;
        if (reader.head.source != TFP_PY_TF_HANDLE) {
            tfp_status refusal = tf_copy_to_handle(&reader, call->allocator, &handle, status);
            if (!handle)
                return refusal;
            made[i] = handle;
        }
        tfp_py_tf.TFE_OpAddInput(op, handle, status);
    }
    return TFP_OK;
}

static tfp_status tf_execute(const tfp_py_tf_call *call, void **scratch, void *status) {
    const tfp_py_tf_op *wanted = (const tfp_py_tf_op *)call->subject;
    void **made = scratch, **handles = made + wanted->input_count;
    void *op = tfp_py_tf.TFE_NewOp(wanted->context, wanted->name, status);
    if (!op)
        return TFP_OK;
    if (call->cancellation)
        tfp_py_tf.TFE_OpSetCancellationManager(op, call->cancellation, status);
    tfp__tf_set_attrs(op, tfp_py_tf.TFE_OpSetAttrValueProto, wanted->attrs, wanted->attr_count,
                      status);
    tfp_status refusal = tf_add_inputs(op, call, wanted->input_count, made, status);
    int count = wanted->output_count;
    if (!refusal && !tfp_py_tf.TF_GetCode(status))
        tfp_py_tf.TFE_Execute(op, handles, &count, status);
    tfp_py_tf.TFE_DeleteOp(op);
    for (int i = 0; i < wanted->input_count; i++)
        tfp_py_tf_delete_handle((uintptr_t)made[i]);
    for (int i = 0; i < count && !tfp_py_tf.TF_GetCode(status); i++)
        tf_give_handle(handles[i], &call->results[i]);
    return refusal;
}

intptr_t tfp_py_tf_execute(uintptr_t call) {
    const tfp_py_tf_op *op = (const tfp_py_tf_op *)((const tfp_py_tf_call *)call)->subject;
    return tfp__tf_perform(call, (size_t)op->input_count + (size_t)op->output_count, tf_execute);
}
