/* TensorFlow's C API as a table of function pointers, and tensors on their way in and out of it.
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
    void (*TF_ImportGraphDefOptionsSetValidateColocationConstraints)(void *, unsigned char);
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
    int (*TF_OperationNumInputs)(void *);
    void (*TF_OperationAllInputs)(void *, tfp_output *, int);
    int (*TF_OperationNumControlInputs)(void *);
    int (*TF_OperationGetControlInputs)(void *, void **, int);
    void *(*TF_NewOperation)(void *, const char *, const char *);
    void (*TF_SetDevice)(void *, const char *);
    void (*TF_AddInput)(void *, tfp_output);
    void (*TF_AddInputList)(void *, const tfp_output *, int);
    void (*TF_AddControlInput)(void *, void *);
    void (*TF_SetAttrValueProto)(void *, const char *, const char *, size_t, void *);
    void *(*TF_FinishOperation)(void *, void *);
    void (*TF_SetAttr)(void *, void *, const char *, const tfp_buffer *, void *);

    void *(*TF_LoadLibrary)(const char *, void *);
    void (*TF_DeleteLibraryHandle)(void *);

    void *(*TF_NewCheckpointReader)(const char *, void *);
    void (*TF_DeleteCheckpointReader)(void *);
    int (*TF_CheckpointReaderSize)(void *);
    const char *(*TF_CheckpointReaderGetVariable)(void *, int);
    int (*TF_CheckpointReaderGetVariableNumDims)(void *, const char *);
    void (*TF_CheckpointReaderGetVariableShape)(void *, const char *, int64_t *, int, void *);

    void *(*TF_NewSessionOptions)(void);
    void (*TF_DeleteSessionOptions)(void *);
    void (*TF_SetTarget)(void *, const char *);
    void (*TF_SetConfig)(void *, const char *, size_t, void *);
    void *(*TF_NewSession)(void *, void *, void *);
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
    void (*TFE_OpSetAttrValueProto)(void *, const char *, const char *, size_t, void *);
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

/* A call's inputs lie end to end, unaligned. Each is this head, `rank` dimensions, and then what
 * its source says. Python has checked that the dimensions match the size. */
typedef struct tfp_py_tf_input {
    int64_t source;
    int64_t type;
    int64_t rank;
    int64_t size;
    uintptr_t address;
} tfp_py_tf_input;

enum {
    TFP_PY_TF_ARRAY,   /* `size` bytes are at `address` */
    TFP_PY_TF_STRINGS, /* a tfp_text follows for each of `size` strings */
    TFP_PY_TF_HANDLE   /* `address` is an eager handle, borrowed for the call */
};

/* An eager op's result is a `handle`. A small tensor comes back by value, in `data`, and any other
 * as `tensor`; `unshared` says that nothing else can reach its bytes, which are at `address`. The
 * caller owns `handle` and `tensor`, and zeroes them before the call. */
typedef struct tfp_py_tf_result {
    int32_t type;
    int32_t rank;
    uintptr_t handle;
    uintptr_t tensor;
    uintptr_t address;
    int64_t unshared;
    int64_t dims[64]; /* as many as NumPy allows */
    char data[448];
} tfp_py_tf_result;

/* The arguments of a run or an op. They are one struct because each argument costs cffi time.
 *
 * A function that takes the address of one gives up the GIL. It returns 0, a TF_Status for the
 * caller to delete, or a negated tfp_status, in which case TensorFlow has run nothing. */
typedef struct tfp_py_tf_call {
    uintptr_t subject; /* what the function says */
    char *inputs;
    size_t size;              /* of the inputs' values, in bytes */
    tfp_allocator *allocator; /* for the copies of the inputs; NULL is the runtime's */
    tfp_py_tf_result *results;
    /* For a run; each may be NULL. With no `options_here`, it is made on TensorFlow's pool. */
    const tfp_buffer *options, *options_here;
    tfp_buffer *metadata;
    void *cancellation; /* for an op; it may be NULL */
} tfp_py_tf_call;

/* An operation to add to a graph. An input takes `sizes[i]` of `tensors` as a list, or one if that
 * is -1. */
typedef struct tfp_py_tf_node {
    char *op, *name, *device;
    tfp_output *tensors;
    int *sizes;
    void **controls;
    char *attrs; /* for each: its name, a zero, an int64 length, and a serialized AttrValue */
    int input_count, control_count, attr_count;
    const tfp_buffer *empty_value; /* of a constant: an AttrValue with no elements of its type */
    void *added;                   /* the result; NULL if TensorFlow refused it */
} tfp_py_tf_node;

/* Adds `count` constants and then the operation. Those of its tensors that have no `oper` are the
 * constants, in order. TensorFlow cannot remove a node, so if it refuses one of these, the
 * constants that it has taken are emptied. It is one call so that nothing can come between those
 * steps, and because only finishing frees a description. */
void tfp_py_tf_add_node(void *graph, tfp_py_tf_node *node, tfp_py_tf_node *constants, int count,
                        void *status);

/* Where each element of a string tensor is. */
void tfp_py_tf_find_strings(uintptr_t address, size_t count, tfp_text *out);

/* These ignore 0. */
void tfp_py_tf_delete_graph(void *graph);
void tfp_py_tf_delete_status(uintptr_t status);
void tfp_py_tf_delete_tensor(uintptr_t tensor);

/* cdef: end */

/* ---- For the other tensorflow_*.c files ---- */

typedef struct tfp__tf_reader {
    const char *next;
    tfp_py_tf_input head;
    int64_t dims[64];
} tfp__tf_reader;

typedef void (*tfp__tf_attr_setter)(void *, const char *, const char *, size_t, void *);

void tfp__tf_read_head(tfp__tf_reader *reader);

/* Copies the input whose head has just been read. The tensor owns the block's one reference. */
tfp_status tfp__tf_copy_input(tfp__tf_reader *reader, tfp_allocator *allocator, void **tensor,
                              tfp_block **block);

/* `attrs` is as in tfp_py_tf_node. */
void tfp__tf_set_attrs(void *target, tfp__tf_attr_setter set, const char *attrs, int count,
                       void *status);

/* Takes `tensor`. */
void tfp__tf_describe(void *tensor, tfp_py_tf_result *result);

/* Finds out whether a result that lies in `block`, the copy of an input, is unshared after all. */
void tfp__tf_take_back(tfp_py_tf_result *result, tfp_block *block);

/* Does `work` for the tfp_py_tf_call at `call`, without the GIL, and with a new status and `count`
 * zeroed pointers. Returns what tfp_py_tf_call describes. */
intptr_t tfp__tf_perform(uintptr_t call, size_t count,
                         tfp_status (*work)(const tfp_py_tf_call *, void **scratch, void *status));

/* The result of a call that used `status`, which this takes. */
intptr_t tfp__tf_outcome(tfp_status refusal, void *status);

#endif
