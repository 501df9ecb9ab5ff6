#include "tensorflow.h"

#include "inbox.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

tfp_py_tf_api tfp_py_tf;
bool tfp_py_tf_forked, tfp_py_tf_exiting;

enum { TF_MAX_RANK = 64 /* NumPy's */, TF_STRING_TYPE = 7, TF_STRING_BYTES = 24, TF_FEW = 16 };

/* ---- Tensors from a request ---- */

typedef struct tf_reader {
    const char *next;
    tfp_py_tf_input head;
    int64_t dims[TF_MAX_RANK];
} tf_reader;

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

static void tf_read_head(tf_reader *reader) {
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
    const char *lengths = tf_skip(next, count * sizeof(int64_t));
    memset(strings, 0, count * TF_STRING_BYTES);
    for (size_t i = 0; i < count; i++) {
        size_t length = tf_read_length(&lengths);
        tfp_py_tf.TF_StringCopy(strings + i * TF_STRING_BYTES, tf_skip(next, length), length);
    }
}

/* Copies the input whose head has just been read. The tensor owns the block's one reference. */
static tfp_status tf_copy_input(tf_reader *reader, tfp_allocator *allocator, void **tensor,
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
    else if (head->source == TFP_PY_TF_INLINE)
        memcpy(data, tf_skip(&reader->next, size), size);
    else
        memcpy(data, (const void *)head->address, size);
    *tensor = tfp_py_tf.TF_NewTensor((int)head->type, reader->dims, (int)head->rank, data, size,
                                     strings ? tf_release_strings : tf_release_block, *block);
    return *tensor ? TFP_OK : TFP_INVALID;
}

/* The result of a call that used `status`, which this takes. */
static intptr_t tf_outcome(tfp_status refusal, void *status) {
    if (!refusal && tfp_py_tf.TF_GetCode(status))
        return (intptr_t)status;
    tfp_py_tf.TF_DeleteStatus(status);
    return -(intptr_t)refusal;
}

void tfp_py_tf_delete_status(uintptr_t status) {
    if (status)
        tfp_py_tf.TF_DeleteStatus((void *)status);
}

/* ---- Results ---- */

static void tf_describe(void *tensor, tfp_py_tf_result *result) {
    const int room = sizeof result->dims / sizeof *result->dims;
    result->type = tfp_py_tf.TF_TensorType(tensor);
    result->rank = tfp_py_tf.TF_NumDims(tensor);
    for (int i = 0; i < result->rank && i < room; i++)
        result->dims[i] = tfp_py_tf.TF_Dim(tensor, i);
    size_t size = tfp_py_tf.TF_TensorByteSize(tensor);
    void *data = tfp_py_tf.TF_TensorData(tensor);
    if (result->type == TF_STRING_TYPE || result->rank > room || size > sizeof result->data) {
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
static void tf_take_back(tfp_py_tf_result *result, tfp_block *block) {
    void *tensor = (void *)result->tensor;
    size_t size = tfp_py_tf.TF_TensorByteSize(tensor);
    uintptr_t offset = result->address - (uintptr_t)tfp_block_data(block);
    if (offset >= tfp_block_size(block) || offset % 64 || result->rank > TF_MAX_RANK)
        return;
    int64_t dims[TF_MAX_RANK];
    for (int i = 0; i < result->rank; i++)
        dims[i] = tfp_py_tf.TF_Dim(tensor, i);
    tfp_py_tf.TF_DeleteTensor(tensor);
    result->unshared = tfp_block_references(block) == 1;
    tfp_block_retain(block);
    result->tensor = (uintptr_t)tfp_py_tf.TF_NewTensor(
        result->type, dims, result->rank, (void *)result->address, size, tf_release_block, block);
}

intptr_t tfp_py_tf_read(uintptr_t handle, tfp_py_tf_result *result) {
    if (tfp_py_tf_forked)
        return -TFP_CLOSED;
    void *status = tfp_py_tf.TF_NewStatus();
    void *tensor = tfp_py_tf.TFE_TensorHandleResolve((void *)handle, status);
    if (tensor)
        tf_describe(tensor, result);
    return tf_outcome(TFP_OK, status);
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

uintptr_t tfp_py_tf_take_tensor(tfp_py_tf_result *results, int index) {
    uintptr_t tensor = results[index].tensor;
    results[index].tensor = 0;
    return tensor;
}

void tfp_py_tf_discard_results(tfp_py_tf_result *results, int count) {
    for (int i = 0; i < count; i++)
        tfp_py_tf_delete_tensor(tfp_py_tf_take_tensor(results, i));
}

/* ---- Graphs ---- */

void tfp_py_tf_delete_graph(void *graph) {
    if (graph && !tfp_py_tf_forked)
        tfp_py_tf.TF_DeleteGraph(graph);
}

void *tfp_py_tf_add_node(void *graph, const char *op, const char *name, const char *device,
                         const tfp_output *tensors, const int *sizes, int input_count,
                         void **controls, int control_count, const char *attrs, int attr_count,
                         void *status) {
    void *description = tfp_py_tf.TF_NewOperation(graph, op, name);
    tfp_py_tf.TF_SetDevice(description, device);
    for (int i = 0; i < input_count; i++) {
        if (sizes[i] < 0) {
            tfp_py_tf.TF_AddInput(description, *tensors++);
        } else {
            tfp_py_tf.TF_AddInputList(description, tensors, sizes[i]);
            tensors += sizes[i];
        }
    }
    for (int i = 0; i < control_count; i++)
        tfp_py_tf.TF_AddControlInput(description, controls[i]);
    for (int i = 0; i < attr_count && !tfp_py_tf.TF_GetCode(status); i++) {
        const char *key = tf_skip(&attrs, strlen(attrs) + 1);
        size_t length = tf_read_length(&attrs);
        tfp_py_tf.TF_SetAttrValueProto(description, key, tf_skip(&attrs, length), length, status);
    }
    return tfp_py_tf.TF_GetCode(status) ? NULL : tfp_py_tf.TF_FinishOperation(description, status);
}

/* ---- Sessions ---- */

int64_t tfp_py_tf_state(const tfp_py_tf_session *session) {
    return __atomic_load_n(&session->state, __ATOMIC_ACQUIRE);
}

static bool tf_change_state(tfp_py_tf_session *session, int64_t *seen, int64_t desired) {
    return __atomic_compare_exchange_n(&session->state, seen, desired, true, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}

static bool tf_enter(tfp_py_tf_session *session) {
    int64_t state = tfp_py_tf_state(session);
    while (!tfp_py_tf_forked && !(state & TFP_PY_TF_CLOSED)) {
        if (tf_change_state(session, &state, state + TFP_PY_TF_USER))
            return true;
    }
    return false;
}

static void *tf_delete_session(void *session) {
    void *status = tfp_py_tf.TF_NewStatus();
    tfp_py_tf.TF_CloseSession(session, status);
    tfp_py_tf.TF_DeleteSession(session, status);
    tfp_py_tf.TF_DeleteStatus(status);
    return NULL;
}

static void tf_leave(tfp_py_tf_session *session) {
    if (__atomic_sub_fetch(&session->state, TFP_PY_TF_USER, __ATOMIC_ACQ_REL) >= TFP_PY_TF_USER)
        return;
    tf_delete_session(session->session);
    __atomic_fetch_or(&session->state, TFP_PY_TF_DELETED, __ATOMIC_RELEASE);
}

void tfp_py_tf_drop_session(tfp_py_tf_session *session) {
    int64_t state = tfp_py_tf_state(session);
    if (!session->session || state & TFP_PY_TF_CLOSED || tfp_py_tf_forked || tfp_py_tf_exiting)
        return;
    pthread_t thread; /* TensorFlow waits for ever for a server that is down */
    if (!(state & TFP_PY_TF_REMOTE))
        tf_delete_session(session->session);
    else if (!pthread_create(&thread, NULL, tf_delete_session, session->session))
        pthread_detach(thread);
}

void tfp_py_tf_close(tfp_py_tf_session *session, bool cancel) {
    /* The first closer takes over the owner's place; a later one needs a place of its own. */
    int64_t state = tfp_py_tf_state(session);
    do {
        if (tfp_py_tf_forked || state < TFP_PY_TF_USER)
            return;
    } while (!tf_change_state(
        session, &state, state + (state & TFP_PY_TF_CLOSED ? TFP_PY_TF_USER : TFP_PY_TF_CLOSED)));
    if (cancel) {
        void *status = tfp_py_tf.TF_NewStatus();
        tfp_py_tf.TF_CloseSession(session->session, status);
        tfp_py_tf.TF_DeleteStatus(status);
    }
    tf_leave(session);
}

intptr_t tfp_py_tf_list_devices(tfp_py_tf_session *session, void **out) {
    if (!tf_enter(session))
        return -TFP_CLOSED;
    void *status = tfp_py_tf.TF_NewStatus();
    *out = tfp_py_tf.TF_SessionListDevices(session->session, status);
    tf_leave(session);
    return tf_outcome(TFP_OK, status);
}

/* Fills `tensors`, and `copies` with a reference to each block that a large result could lie in. */
static tfp_status tf_make_feeds(const char *request, size_t count, tfp_allocator *allocator,
                                void **tensors, void **copies, void *status) {
    tf_reader reader;
    reader.next = request;
    for (size_t i = 0; i < count && !tfp_py_tf.TF_GetCode(status); i++) {
        tf_read_head(&reader);
        if (reader.head.source == TFP_PY_TF_HANDLE) {
            tensors[i] = tfp_py_tf.TFE_TensorHandleResolve((void *)reader.head.address, status);
            continue;
        }
        tfp_block *block;
        tfp_status refusal = tf_copy_input(&reader, allocator, &tensors[i], &block);
        if (refusal)
            return refusal;
        if (reader.head.source == TFP_PY_TF_COPY && !tfp_block_retain(block))
            copies[i] = block;
    }
    return TFP_OK;
}

static intptr_t tf_run(const tfp_py_tf_plan *plan, const char *request, tfp_allocator *allocator,
                       const tfp_buffer *options, tfp_buffer *metadata, tfp_py_tf_result *results,
                       void **scratch) {
    size_t feed_count = (size_t)plan->feed_count, fetch_count = (size_t)plan->fetch_count;
    void **feeds = scratch, **copies = feeds + feed_count, **fetched = copies + feed_count;
    void *status = tfp_py_tf.TF_NewStatus();
    tfp_status refusal = tf_make_feeds(request, feed_count, allocator, feeds, copies, status);
    if (!refusal && !tfp_py_tf.TF_GetCode(status))
        tfp_py_tf.TF_SessionRun(plan->session->session, options, plan->feeds, feeds,
                                plan->feed_count, plan->fetches, fetched, plan->fetch_count,
                                plan->targets, plan->target_count, metadata, status);
    for (size_t i = 0; i < feed_count; i++)
        tfp_py_tf_delete_tensor((uintptr_t)feeds[i]);
    for (size_t i = 0; i < fetch_count && fetched[i]; i++)
        tf_describe(fetched[i], &results[i]);
    for (size_t i = 0; i < feed_count; i++) {
        for (size_t j = 0; copies[i] && j < fetch_count; j++) {
            if (results[j].tensor && !results[j].unshared)
                tf_take_back(&results[j], copies[i]);
        }
        tfp_block_release(copies[i]);
    }
    return tf_outcome(refusal, status);
}

intptr_t tfp_py_tf_run(const tfp_py_tf_plan *plan, const char *request, tfp_allocator *allocator,
                       const tfp_buffer *options, tfp_buffer *metadata, tfp_py_tf_result *results) {
    if (!tf_enter(plan->session))
        return -TFP_CLOSED;
    size_t count = 2 * (size_t)plan->feed_count + (size_t)plan->fetch_count;
    void *few[TF_FEW] = {0};
    void **scratch = count <= TF_FEW ? few : calloc(count, sizeof *scratch);
    intptr_t outcome = scratch
                           ? tf_run(plan, request, allocator, options, metadata, results, scratch)
                           : -TFP_NO_MEMORY;
    if (scratch != few)
        free(scratch);
    tf_leave(plan->session);
    return outcome;
}

intptr_t tfp_py_tf_run_plain(const tfp_py_tf_plan *plan, const char *request,
                             tfp_py_tf_result *results) {
    return tfp_py_tf_run(plan, request, NULL, plan->plain_options, NULL, results);
}

/* ---- Eager ---- */

void tfp_py_tf_delete_handle(uintptr_t handle) {
    if (handle && !tfp_py_tf_forked)
        tfp_py_tf.TFE_DeleteTensorHandle((void *)handle);
}

uintptr_t tfp_py_tf_take_handle(tfp_py_tf_handle *handles, int index) {
    uintptr_t handle = handles[index].handle;
    handles[index].handle = 0;
    return handle;
}

void tfp_py_tf_discard_handles(tfp_py_tf_handle *handles, int count) {
    for (int i = 0; i < count; i++)
        tfp_py_tf_delete_handle(tfp_py_tf_take_handle(handles, i));
}

/* Takes `tensor`. */
static void *tf_handle_on(void *tensor, void *status) {
    void *handle = tfp_py_tf.TFE_NewTensorHandle(tensor, status);
    tfp_py_tf.TF_DeleteTensor(tensor);
    return handle;
}

static tfp_status tf_copy_to_handle(tf_reader *reader, tfp_allocator *allocator, void **handle,
                                    void *status) {
    void *tensor;
    tfp_block *block;
    tfp_status refusal = tf_copy_input(reader, allocator, &tensor, &block);
    *handle = refusal ? NULL : tf_handle_on(tensor, status);
    return refusal;
}

intptr_t tfp_py_tf_new_handle(const char *request, tfp_allocator *allocator,
                              tfp_py_tf_handle *out) {
    tf_reader reader = {.next = request};
    tf_read_head(&reader);
    void *status = tfp_py_tf.TF_NewStatus(), *handle;
    tfp_status refusal = tf_copy_to_handle(&reader, allocator, &handle, status);
    *out = (tfp_py_tf_handle){(uintptr_t)handle, reader.head.type};
    return tf_outcome(refusal, status);
}

intptr_t tfp_py_tf_share(void *message, const char *request, tfp_py_tf_handle *out) {
    tf_reader reader = {.next = request};
    tf_read_head(&reader);
    const tfp_py_tf_input *head = &reader.head;
    void *tensor =
        tfp_py_tf.TF_NewTensor((int)head->type, reader.dims, (int)head->rank, (void *)head->address,
                               (size_t)head->size, tfp_py_post, message);
    void *status = tfp_py_tf.TF_NewStatus();
    *out = (tfp_py_tf_handle){tensor ? (uintptr_t)tf_handle_on(tensor, status) : 0, head->type};
    return tf_outcome(tensor ? TFP_OK : TFP_INVALID, status);
}

static void tf_set_attrs(void *call, const tfp_py_tf_op *op, void *status) {
    const char *next = op->attrs;
    for (int i = 0; i < op->attr_count && !tfp_py_tf.TF_GetCode(status); i++) {
        const char *name = tf_skip(&next, strlen(next) + 1);
        size_t length = tf_read_length(&next);
        tfp_py_tf.TFE_OpSetAttrValueProto(call, name, tf_skip(&next, length), length, status);
    }
}

/* Keeps in `made` each handle that it makes. If the call held the only reference to one, TensorFlow
 * could write an output over it. */
static tfp_status tf_add_inputs(void *call, const char *request, int count,
                                tfp_allocator *allocator, void **made, void *status) {
    tf_reader reader;
    reader.next = request;
    for (int i = 0; i < count && !tfp_py_tf.TF_GetCode(status); i++) {
        tf_read_head(&reader);
        void *handle = (void *)reader.head.address;
        if (reader.head.source != TFP_PY_TF_HANDLE) {
            tfp_status refusal = tf_copy_to_handle(&reader, allocator, &handle, status);
            if (!handle)
                return refusal;
            made[i] = handle;
        }
        tfp_py_tf.TFE_OpAddInput(call, handle, status);
    }
    return TFP_OK;
}

static intptr_t tf_execute(const tfp_py_tf_op *op, const char *request, tfp_allocator *allocator,
                           void *cancellation, tfp_py_tf_handle *outputs, void **scratch) {
    void *status = tfp_py_tf.TF_NewStatus(), **made = scratch, **handles = made + op->input_count;
    void *call = tfp_py_tf.TFE_NewOp(op->context, op->name, status);
    if (!call)
        return tf_outcome(TFP_OK, status);
    if (cancellation)
        tfp_py_tf.TFE_OpSetCancellationManager(call, cancellation, status);
    tf_set_attrs(call, op, status);
    tfp_status refusal = tf_add_inputs(call, request, op->input_count, allocator, made, status);
    int count = op->output_count;
    if (!refusal && !tfp_py_tf.TF_GetCode(status))
        tfp_py_tf.TFE_Execute(call, handles, &count, status);
    tfp_py_tf.TFE_DeleteOp(call);
    for (int i = 0; i < op->input_count; i++)
        tfp_py_tf_delete_handle((uintptr_t)made[i]);
    for (int i = 0; i < count && handles[i] && !tfp_py_tf.TF_GetCode(status); i++)
        outputs[i] = (tfp_py_tf_handle){(uintptr_t)handles[i],
                                        tfp_py_tf.TFE_TensorHandleDataType(handles[i])};
    return tf_outcome(refusal, status);
}

intptr_t tfp_py_tf_execute(const tfp_py_tf_op *op, const char *request, tfp_allocator *allocator,
                           void *cancellation, tfp_py_tf_handle *outputs) {
    if (tfp_py_tf_forked)
        return -TFP_CLOSED;
    size_t count = (size_t)op->input_count + (size_t)op->output_count;
    void *few[TF_FEW] = {0};
    void **scratch = count <= TF_FEW ? few : calloc(count, sizeof *scratch);
    intptr_t outcome = scratch ? tf_execute(op, request, allocator, cancellation, outputs, scratch)
                               : -TFP_NO_MEMORY;
    if (scratch != few)
        free(scratch);
    return outcome;
}
