#include "queues.h"

#include "../framework/queue.h"
#include "interpreter.h"

enum { SIGNAL_CHECKS_PER_SECOND = 20, QUICK_OFFER_COMPONENTS = 16, NUMPY_C_CONTIGUOUS = 1 };

/* NumPy's PyArrayObject_fields, after the object header. */
typedef struct {
    const void *data;
    int rank;
    const int64_t *dims, *strides;
    const void *base;
    uintptr_t dtype;
    int flags;
} numpy_array;

_Static_assert(sizeof(intptr_t) == sizeof(int64_t), "NumPy's sizes are read as int64_t");

typedef struct {
    tfp_queue *queue;
    size_t object_size;
    uintptr_t dtypes[];
} python_queue;

typedef struct {
    tfp_py_call shown;
    tfp__call call;
    const python_queue *owner; /* valid during the steps, but not in tfp_py_call_free */
    size_t record_size, offered;
    bool holds_queue;
    /* Then a column for each component or, as they are smaller, a tensor. */
} python_call;

static size_t python_queue_size(const tfp_queue *queue) {
    return sizeof(python_queue) + queue->options.component_count * sizeof(uintptr_t);
}

intptr_t tfp_py_queue_new(tfp_queue *queue, const uintptr_t *dtypes, size_t object_size) {
    python_queue *owner = tfp__record_new(python_queue_size(queue));
    if (!owner) {
        tfp_queue_release(queue);
        return 0;
    }
    *owner = (python_queue){queue, object_size};
    memcpy(owner->dtypes, dtypes, queue->options.component_count * sizeof *dtypes);
    return (intptr_t)owner;
}

void tfp_py_queue_free(intptr_t handle) {
    tfp_queue *queue = ((python_queue *)handle)->queue;
    tfp__record_free((python_queue *)handle, python_queue_size(queue));
    tfp_queue_release(queue);
}

/* ---- Enqueueing ---- */

static inline bool tensors_read(const python_queue *owner, const intptr_t *arrays, size_t count,
                                tfp_tensor *tensors) {
    for (size_t i = 0; i < count; i++) {
        const numpy_array *array = (const void *)((const char *)arrays[i] + owner->object_size);
        if (array->dtype != owner->dtypes[i] || !(array->flags & NUMPY_C_CONTIGUOUS))
            return false;
        tensors[i] = (tfp_tensor){array->data, array->rank, array->dims};
    }
    return true;
}

/* An element that is too costly to make in vain: a large one, or one that an allocator sees. */
static TFP__COLD tfp__element *element_if_room(tfp_queue *queue, const tfp_tensor *tensors) {
    tfp__call call = {
        .queue = queue, .block_flags = TFP_NO_RECLAIM, .longest_copy = TFP_PY_LONG_JOB};
    bool has_room = tfp_queue_size(queue) < (size_t)queue->options.capacity;
    return has_room && !tfp__call_pack(&call, tensors, false) ? call.elements.first : NULL;
}

bool tfp_py_queue_offer_each(intptr_t handle, const intptr_t *arrays, size_t count) {
    const python_queue *owner = (python_queue *)handle;
    tfp_tensor tensors[QUICK_OFFER_COMPONENTS];
    if (!owner || count != owner->queue->options.component_count ||
        count > QUICK_OFFER_COMPONENTS || !tensors_read(owner, arrays, count, tensors))
        return false;
    tfp__element *element = tfp__element_new_small(owner->queue, tensors);
    if (!element)
        element = element_if_room(owner->queue, tensors);
    return element && tfp__queue_offer(owner->queue, element);
}

/* Flattened, since the count of 1 lets the compiler drop every loop over the components. */
__attribute__((flatten)) bool tfp_py_queue_offer(intptr_t handle, intptr_t array) {
    return tfp_py_queue_offer_each(handle, &array, 1);
}

/* ---- Calls ---- */

static python_call *as_python_call(tfp_py_call *shown) {
    return TFP__CONTAINER(shown, python_call, shown);
}

tfp_py_call *tfp_py_call_new(intptr_t handle) {
    const python_queue *owner = (python_queue *)handle;
    if (!owner)
        return NULL;
    size_t size =
        sizeof(python_call) + owner->queue->options.component_count * sizeof(tfp_queue_column);
    python_call *self = tfp__record_new(size);
    if (!self)
        return NULL;
    self->record_size = size;
    self->owner = owner;
    self->shown.columns = (void *)(self + 1);
    self->shown.dims = self->shown.columns->dims;
    self->call.queue = owner->queue;
    self->call.block_flags = TFP_NO_RECLAIM;
    return &self->shown;
}

static int64_t step_result(python_call *self, tfp_status status) {
    self->shown.refused_size = self->call.refused_size;
    self->shown.wrong_component = self->call.wrong_component;
    if (self->offered && !self->call.in_line)
        self->shown.accepted = self->offered - self->call.elements.count;
    return -(int64_t)status;
}

static tfp_status python_call_start(python_call *self, int64_t timeout) {
    tfp_status status = tfp__call_start(&self->call, timeout);
    if (status == TFP_BUSY) {
        tfp_queue_retain(self->call.queue);
        self->holds_queue = true;
    }
    return status;
}

int64_t tfp_py_call_enqueue(tfp_py_call *call, const intptr_t *arrays, bool many, int64_t timeout) {
    python_call *self = as_python_call(call);
    tfp_tensor *tensors = (void *)call->columns;
    if (!tensors_read(self->owner, arrays, self->call.queue->options.component_count, tensors))
        return -TFP_INVALID;
    tfp_status status = tfp__call_pack(&self->call, tensors, many);
    self->offered = self->call.elements.count;
    return step_result(self, status ? status : python_call_start(self, timeout));
}

void tfp_py_call_prepare(tfp_py_call *call, int64_t max_wait, bool with_lengths) {
    as_python_call(call)->call.request.max_wait = max_wait;
    as_python_call(call)->call.request.with_lengths = with_lengths;
}

int64_t tfp_py_call_dequeue(tfp_py_call *call, int kind, int64_t count, int64_t timeout) {
    if (!call)
        return -TFP_NO_MEMORY;
    python_call *self = as_python_call(call);
    const tfp_queue_options *options = &self->call.queue->options;
    self->call.consumes = true;
    self->call.request.kind = (tfp_dequeue_kind)kind;
    self->call.request.count = (size_t)count;
    tfp_status status = python_call_start(self, timeout);
    if (status)
        return -(int64_t)status;
    if (options->component_count > 1 || !options->components->item_size || options->allocator ||
        self->call.request.with_lengths)
        return -TFP_OVERFLOW;
    self->call.longest_copy = kind == TFP_DEQUEUE_ONE ? TFP__SHARED_PART - 1 : TFP_PY_LONG_JOB;
    if (tfp__call_pad(&self->call, call->columns))
        return -TFP_OVERFLOW;
    call->data = call->columns->data;
    tfp_py_track((intptr_t)call->data, call->columns->size);
    return (int64_t)call->columns->size;
}

int64_t tfp_py_call_wait(tfp_py_call *call) {
    python_call *self = as_python_call(call);
    int64_t pause = tfp__now() + TFP__SECOND / SIGNAL_CHECKS_PER_SECOND;
    return step_result(self, tfp__call_wait(&self->call, pause));
}

int64_t tfp_py_call_pad(tfp_py_call *call, bool quick) {
    python_call *self = as_python_call(call);
    self->call.longest_copy = quick ? TFP_PY_LONG_JOB : 0;
    return step_result(self, tfp__call_pad(&self->call, call->columns));
}

size_t tfp_py_call_cancel(tfp_py_call *call, size_t owned) {
    if (!call)
        return 0;
    python_call *self = as_python_call(call);
    size_t count = self->call.queue->options.component_count;
    tfp__call_cancel(&self->call);
    step_result(self, TFP_OK);
    tfp__chain_free(&self->call.elements);
    if (!self->call.consumes)
        return call->accepted;
    for (size_t i = 0; i < owned; i++)
        *(i < count ? &call->columns[i].block : &call->columns[i - count].lengths) = NULL;
    tfp__columns_release(call->columns, count);
    return 0;
}

void tfp_py_call_free(tfp_py_call *call) {
    if (!call)
        return;
    python_call *self = as_python_call(call);
    if (self->call.in_line)
        tfp__call_cancel(&self->call);
    tfp__chain_free(&self->call.elements);
    if (self->holds_queue)
        tfp_queue_release(self->call.queue);
    tfp__record_free(self, self->record_size);
}

void tfp_py_data_release(void *data) {
    tfp_py_untrack((intptr_t)data);
    tfp_block_release(tfp_block_of(data));
}

void tfp_py_block_release(tfp_block *block, void *data) {
    tfp_py_untrack((intptr_t)data);
    tfp_block_release(block);
}
