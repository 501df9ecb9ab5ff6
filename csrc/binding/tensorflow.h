/* TensorFlow's C API as a table of function pointers, and whole runs made through it in one call.
 * Python fills the table at run time, so nothing of TensorFlow is needed to build this. */
#ifndef TFP_PY_TENSORFLOW_H
#define TFP_PY_TENSORFLOW_H

#include "../tfptr.h"

/* cdef: begin */

/* Each field is named for its symbol. TensorFlow's opaque types are all `void *` here. */
typedef struct tfp_py_tf_api {
    const char *(*TF_Version)(void);
    void *(*TF_NewStatus)(void);
    void (*TF_DeleteStatus)(void *);
    int (*TF_GetCode)(void *);
    const char *(*TF_Message)(void *);

    void *(*TF_NewTensor)(int, const int64_t *, int, void *, size_t, tfp_deallocator, void *);
    void (*TF_DeleteTensor)(void *);
    void *(*TF_TensorMaybeMove)(void *);
    int (*TF_TensorType)(void *);
    int (*TF_NumDims)(void *);
    int64_t (*TF_Dim)(void *, int);
    size_t (*TF_TensorByteSize)(void *);
    void *(*TF_TensorData)(void *);
    void (*TF_StringCopy)(void *, const char *, size_t);
    const char *(*TF_StringGetDataPointer)(const void *);
    size_t (*TF_StringGetSize)(const void *);
    void (*TF_StringDealloc)(void *);

    void *(*TF_NewGraph)(void);
    void (*TF_DeleteGraph)(void *);
    void (*TF_GraphToGraphDef)(void *, tfp_buffer *, void *);
    void (*TF_GraphImportGraphDef)(void *, const tfp_buffer *, void *, void *);
    void *(*TF_NewImportGraphDefOptions)(void);
    void (*TF_DeleteImportGraphDefOptions)(void *);
    void (*TF_ImportGraphDefOptionsSetPrefix)(void *, const char *);
    void (*TF_GraphGetOpDef)(void *, const char *, tfp_buffer *, void *);
    tfp_buffer *(*TF_GetAllOpList)(void);
    tfp_buffer *(*TF_NewBuffer)(void);
    void (*TF_DeleteBuffer)(tfp_buffer *);
    void *(*TF_GraphOperationByName)(void *, const char *);
    void *(*TF_GraphNextOperation)(void *, size_t *);
    int (*TF_GraphGetTensorNumDims)(void *, tfp_output, void *);
    void (*TF_GraphGetTensorShape)(void *, tfp_output, int64_t *, int, void *);
    const char *(*TF_OperationName)(void *);
    const char *(*TF_OperationOpType)(void *);
    int (*TF_OperationNumOutputs)(void *);
    int (*TF_OperationOutputType)(tfp_output);
    void *(*TF_NewOperation)(void *, const char *, const char *);
    void (*TF_SetDevice)(void *, const char *);
    void (*TF_AddInput)(void *, tfp_output);
    void (*TF_AddInputList)(void *, const tfp_output *, int);
    void (*TF_AddControlInput)(void *, void *);
    void (*TF_SetAttrValueProto)(void *, const char *, const char *, size_t, void *);
    void *(*TF_FinishOperation)(void *, void *);

    void *(*TF_NewSessionOptions)(void);
    void (*TF_DeleteSessionOptions)(void *);
    void (*TF_SetTarget)(void *, const char *);
    void (*TF_SetConfig)(void *, const char *, size_t, void *);
    void *(*TF_NewSession)(void *, void *, void *);
    void *(*TF_LoadSessionFromSavedModel)(void *, const tfp_buffer *, const char *, char **, int,
                                          void *, tfp_buffer *, void *);
    void (*TF_SessionRun)(void *, const tfp_buffer *, const tfp_output *, void **, int,
                          const tfp_output *, void **, int, void **, int, tfp_buffer *, void *);
    void (*TF_CloseSession)(void *, void *);
    void (*TF_DeleteSession)(void *, void *);
    void *(*TF_SessionListDevices)(void *, void *);
    void (*TF_DeleteDeviceList)(void *);
    int (*TF_DeviceListCount)(void *);
    const char *(*TF_DeviceListName)(void *, int, void *);
    const char *(*TF_DeviceListType)(void *, int, void *);
    int64_t (*TF_DeviceListMemoryBytes)(void *, int, void *);

    void *(*TFE_NewContextOptions)(void);
    void (*TFE_DeleteContextOptions)(void *);
    void *(*TFE_NewContext)(void *, void *);
    void *(*TFE_NewTensorHandle)(void *, void *);
    void (*TFE_DeleteTensorHandle)(void *);
    void *(*TFE_TensorHandleResolve)(void *, void *);
    int (*TFE_TensorHandleDataType)(void *);
    int (*TFE_TensorHandleNumDims)(void *, void *);
    int64_t (*TFE_TensorHandleDim)(void *, int, void *);
    const char *(*TFE_TensorHandleDeviceName)(void *, void *);
    void *(*TFE_NewOp)(void *, const char *, void *);
    void (*TFE_DeleteOp)(void *);
    void (*TFE_OpAddInput)(void *, void *, void *);
    void (*TFE_OpSetAttrValueProto)(void *, const char *, const void *, size_t, void *);
    void (*TFE_OpSetCancellationManager)(void *, void *, void *);
    void (*TFE_Execute)(void *, void **, int *, void *);
    void *(*TFE_NewCancellationManager)(void);
    void (*TFE_CancellationManagerStartCancel)(void *);
    void (*TFE_DeleteCancellationManager)(void *);
} tfp_py_tf_api;

extern tfp_py_tf_api tfp_py_tf;

/* Set in the child of a process that had started TensorFlow's threads. They are gone, and may have
 * held its locks, so from then on nothing here calls TensorFlow, not even to free. */
extern bool tfp_py_tf_forked;

/* Set as Python exits. A session that is dropped from then on is left to the system. */
extern bool tfp_py_tf_exiting;

/* A request is its inputs end to end, unaligned. Each is this head, `rank` dimensions, and then
 * what its source says. Python has checked that the dimensions match the size. */
typedef struct tfp_py_tf_input {
    int64_t source;
    int64_t type;
    int64_t rank;
    int64_t size;
    uintptr_t address;
} tfp_py_tf_input;

enum {
    TFP_PY_TF_INLINE,  /* `size` bytes follow */
    TFP_PY_TF_COPY,    /* `size` bytes are at `address` */
    TFP_PY_TF_STRINGS, /* `size` lengths follow, and then the strings */
    TFP_PY_TF_HANDLE   /* `address` is an eager handle, borrowed for the call */
};

/* A small tensor comes back by value, in `data`. Any other comes back as `tensor`, which the caller
 * owns; `unshared` says that nothing else can reach its bytes, which are at `address`. */
typedef struct tfp_py_tf_result {
    int32_t type;
    int32_t rank;
    uintptr_t tensor;
    uintptr_t address;
    int64_t unshared;
    int64_t dims[6];
    char data[304];
} tfp_py_tf_result;

typedef struct tfp_py_tf_handle {
    uintptr_t handle;
    int64_t type;
} tfp_py_tf_handle;

/* A session, deleted by whichever leaves it last: its owner or a call in progress. Start `state`
 * at TFP_PY_TF_USER, for the owner, plus TFP_PY_TF_REMOTE if it is on a server. */
typedef struct tfp_py_tf_session {
    void *session;
    int64_t state;
} tfp_py_tf_session;

enum { TFP_PY_TF_CLOSED = 1, TFP_PY_TF_DELETED = 2, TFP_PY_TF_REMOTE = 4, TFP_PY_TF_USER = 8 };

typedef struct tfp_py_tf_plan {
    tfp_py_tf_session *session;
    tfp_output *feeds;
    tfp_output *fetches;
    void **targets;
    int feed_count, fetch_count, target_count;
    const tfp_buffer *plain_options;
} tfp_py_tf_plan;

typedef struct tfp_py_tf_op {
    void *context;
    char *name;
    char *attrs; /* for each: its name, a zero, an int64 length, and a serialized AttrValue */
    int attr_count, input_count, output_count;
} tfp_py_tf_op;

/* These return 0, a TF_Status for the caller to delete, or a negated tfp_status, in which case
 * TensorFlow has run nothing. Call them without the GIL. Inputs are copied to memory from
 * `allocator`, which may be NULL, as may `options`, `metadata` and `cancellation`. */
intptr_t tfp_py_tf_run(const tfp_py_tf_plan *plan, const char *request, tfp_allocator *allocator,
                       const tfp_buffer *options, tfp_buffer *metadata, tfp_py_tf_result *results);
/* The usual run, with few arguments, since each one costs cffi time. */
intptr_t tfp_py_tf_run_plain(const tfp_py_tf_plan *plan, const char *request,
                             tfp_py_tf_result *results);
intptr_t tfp_py_tf_execute(const tfp_py_tf_op *op, const char *request, tfp_allocator *allocator,
                           void *cancellation, tfp_py_tf_handle *outputs);
intptr_t tfp_py_tf_new_handle(const char *request, tfp_allocator *allocator, tfp_py_tf_handle *out);
intptr_t tfp_py_tf_list_devices(tfp_py_tf_session *session, void **out);

/* A handle on the very bytes of one TFP_PY_TF_COPY input. It posts `message` when they are free.
 */
intptr_t tfp_py_tf_share(void *message, const char *request, tfp_py_tf_handle *out);
intptr_t tfp_py_tf_read(uintptr_t handle, tfp_py_tf_result *result);

/* Refuses further calls, perhaps cancels those in progress, and gives up the owner's place. Any
 * thread may call it, any number of times, without the GIL. */
void tfp_py_tf_close(tfp_py_tf_session *session, bool cancel);
int64_t tfp_py_tf_state(const tfp_py_tf_session *session);

/* For an owner that goes without closing, when no call is in progress. `session->session` may still
 * be NULL. It never waits for a server. Call it without the GIL. */
void tfp_py_tf_drop_session(tfp_py_tf_session *session);

/* Returns the new operation. It is one call because only finishing frees a description. An input
 * takes `sizes[i]` of `tensors` as a list, or one if that is -1. `attrs` is as in tfp_py_tf_op. */
void *tfp_py_tf_add_node(void *graph, const char *op, const char *name, const char *device,
                         const tfp_output *tensors, const int *sizes, int input_count,
                         void **controls, int control_count, const char *attrs, int attr_count,
                         void *status);

/* The caller owns what these return, and the array no longer does. */
uintptr_t tfp_py_tf_take_tensor(tfp_py_tf_result *results, int index);
uintptr_t tfp_py_tf_take_handle(tfp_py_tf_handle *handles, int index);

/* These delete all that has not been taken. */
void tfp_py_tf_discard_results(tfp_py_tf_result *results, int count);
void tfp_py_tf_discard_handles(tfp_py_tf_handle *handles, int count);

/* Where each element of a string tensor is. */
void tfp_py_tf_find_strings(uintptr_t address, size_t count, tfp_text *out);

/* These ignore 0. */
void tfp_py_tf_delete_graph(void *graph);
void tfp_py_tf_delete_status(uintptr_t status);
void tfp_py_tf_delete_tensor(uintptr_t tensor);
void tfp_py_tf_delete_handle(uintptr_t handle);

/* cdef: end */

#endif
