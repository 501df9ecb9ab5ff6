/* What the core cannot say in Python, and what differs between versions of CPython. */
#include <Python.h>
#include <frameobject.h>
#include <stdint.h>

#include "numpy_api.h"
#include "platform/mapped.h"

/* Sums and products stop at the ends of the range, where no memory is, instead of wrapping. */
static inline int64_t plus(int64_t first, int64_t second) {
    int64_t sum;
    return __builtin_add_overflow(first, second, &sum) ? (first < 0 ? -INT64_MAX : INT64_MAX) : sum;
}

static inline int64_t times(int64_t count, int64_t size) {
    int64_t product;
    return __builtin_mul_overflow(count, size, &product) ? (count < 0 ? -INT64_MAX : INT64_MAX)
                                                         : product;
}

#define atomic_add(counter, step) __atomic_add_fetch(counter, step, __ATOMIC_RELAXED)
#define fence() (FREE_THREADED ? __atomic_thread_fence(__ATOMIC_SEQ_CST) : (void)0)

/* An unsigned number of 1, 2, 4 or 8 bytes, at any alignment. */
typedef union __attribute__((packed, may_alias)) {
    uint8_t one;
    uint16_t two;
    uint32_t four;
    uint64_t eight;
} unaligned;

static inline uint64_t load_bits(int64_t address, int64_t size) {
    const unaligned *at = (const unaligned *)address;
    return size == 4 ? at->four : size == 8 ? at->eight : size == 1 ? at->one : at->two;
}

static inline void store_bits(int64_t address, int64_t size, uint64_t bits) {
    unaligned *at = (unaligned *)address;
    if (size == 4)
        at->four = (uint32_t)bits;
    else if (size == 8)
        at->eight = bits;
    else if (size == 1)
        at->one = (uint8_t)bits;
    else
        at->two = (uint16_t)bits;
}

/* An int, or the nearest 64-bit number to it. */
static inline int64_t nearest_i64(PyObject *number) {
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact((PyLongObject *)number))
        return PyUnstable_Long_CompactValue((PyLongObject *)number);
#else
    if ((size_t)(Py_SIZE(number) + 1) < 3)
        return Py_SIZE(number) ? Py_SIZE(number) * ((PyLongObject *)number)->ob_digit[0] : 0;
    if (Py_SIZE(number) == 2) { /* an address */
        const digit *digits = ((PyLongObject *)number)->ob_digit;
        return (int64_t)digits[1] << PyLong_SHIFT | digits[0];
    }
#endif
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
    return overflow ? overflow * INT64_MAX : value;
}

/* An int, or a scalar such as NumPy's that stands for one. An array of one has a length. */
static inline int is_index(PyObject *value) {
    PyTypeObject *type = Py_TYPE(value);
    return type == &PyLong_Type ||
           (type->tp_as_number && type->tp_as_number->nb_index && type != &PyBool_Type &&
            !(type->tp_as_sequence && type->tp_as_sequence->sq_length));
}

/* Calls a function of cffi's that takes one argument, with none of the general call's checks. */
#define call_one(function, argument)                                                               \
    PyCFunction_GET_FUNCTION(function)(PyCFunction_GET_SELF(function), argument)

#define set_item(tuple, index, item) PyTuple_SET_ITEM(tuple, index, Py_NewRef(item))

/* For a list that no other thread is using. Returns the old item. */
static inline PyObject *swap_item(PyObject *list, Py_ssize_t index, PyObject *item) {
    PyObject *old = PyList_GET_ITEM(list, index);
    PyList_SET_ITEM(list, index, Py_NewRef(item));
    return old;
}

static inline PyObject *referent(PyObject *reference) {
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *found;
    return PyWeakref_GetRef(reference, &found) > 0 ? found : Py_NewRef(Py_None);
#else
    return Py_NewRef(PyWeakref_GET_OBJECT(reference));
#endif
}

#ifdef Py_GIL_DISABLED
#define FREE_THREADED 1
#else
#define FREE_THREADED 0
#endif

#define NO_TRACEBACK(...) ((void)0) /* see build_ffi.py */

/* Cython brackets every __dealloc__ with these two, and there is seldom an error to put aside. */
#define PyErr_Fetch(type, value, traceback)                                                        \
    (PyErr_Occurred() ? (PyErr_Fetch)(type, value, traceback)                                      \
                      : (void)(*(type) = *(value) = *(traceback) = NULL))
#define PyErr_Restore(type, value, traceback)                                                      \
    ((type) || PyErr_Occurred() ? (PyErr_Restore)(type, value, traceback) : (void)0)

#define track(object) (PyObject_GC_IsTracked(object) ? (void)0 : PyObject_GC_Track(object))
#define untrack(object) PyObject_GC_UnTrack(object)

/* Before 3.12, making any object can start a collection, and so run any code. */
#define pause_collector() (PY_VERSION_HEX < 0x030C0000 && PyGC_Disable())
#define resume_collector(was_running) ((was_running) ? (void)PyGC_Enable() : (void)0)

/* With no GIL, an object's count belongs to the thread that made it, and only that thread can end
 * it. This gives up that ownership for a new object, so that it ends at once on any thread. */
static inline void disown_reference_count(PyObject *made) {
#ifdef Py_GIL_DISABLED
    made->ob_ref_shared = _Py_REF_SHARED(Py_REFCNT(made), _Py_REF_MERGED);
    made->ob_ref_local = 0;
    made->ob_tid = 0;
#else
    (void)made;
#endif
}

static inline int64_t add_to_release_depth(int64_t step) {
    static _Thread_local int64_t depth;
    return depth += step;
}

/* Replaces this thread's value, which starts as None, and returns the old one. See callbacks.py. */
static inline PyObject *swap_call_state(PyObject *state) {
    static _Thread_local PyObject *current;
    PyObject *old = current;
    current = state == Py_None ? NULL : Py_NewRef(state);
    return old ? old : Py_NewRef(Py_None);
}

/* Unlike a thread's ident, this is never reused. */
#define thread_serial() PyThreadState_GetID(PyThreadState_Get())

/* The generator or coroutine that a frame belongs to, or None. */
static inline PyObject *generator_of(PyObject *frame) {
#if PY_VERSION_HEX >= 0x030B0000
    PyObject *generator = PyFrame_GetGenerator((PyFrameObject *)frame);
#else
    PyObject *generator = Py_XNewRef(((PyFrameObject *)frame)->f_gen);
#endif
    return generator ? generator : Py_NewRef(Py_None);
}

static inline PyObject *context_value(PyObject *variable) {
    PyObject *value;
    return PyContextVar_Get(variable, Py_None, &value) ? NULL : value;
}

static int has_pending_interrupt;

#define interrupt_is_pending() __atomic_load_n(&has_pending_interrupt, __ATOMIC_RELAXED)

static int raise_now(void *error) {
    __atomic_store_n(&has_pending_interrupt, 0, __ATOMIC_RELAXED);
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

/* Has the main thread raise `error` where it would next run a signal handler. As with a signal, a
 * second that comes before then is merged with the first, or it would strike the first's handler.
 */
static inline void raise_soon(PyObject *error) {
    if (__atomic_exchange_n(&has_pending_interrupt, 1, __ATOMIC_RELAXED))
        return;
    if (Py_AddPendingCall(raise_now, Py_NewRef(error))) {
        __atomic_store_n(&has_pending_interrupt, 0, __ATOMIC_RELAXED);
        Py_DECREF(error);
    }
}

/* A buffer whose exporter is returned, and not kept in it, so that the collector can see that. */
static inline PyObject *take_buffer(PyObject *source, Py_buffer *buffer) {
    if (array_buffer(source, buffer))
        return Py_NewRef(source);
    if (PyObject_GetBuffer(source, buffer, PyBUF_FULL_RO))
        return NULL;
    PyObject *exporter = buffer->obj ? buffer->obj : Py_NewRef(source);
    buffer->obj = NULL;
    return exporter;
}

static inline void release_buffer(PyObject *exporter, Py_buffer *buffer) {
    buffer->obj = Py_NewRef(exporter);
    PyBuffer_Release(buffer);
}

static inline void copy_buffer(PyObject *view, Py_buffer *buffer) {
    *buffer = *PyMemoryView_GET_BUFFER(view);
    buffer->obj = NULL;
}

/* For __getbuffer__, where Cython has put None in `obj`. */
static inline int export_as(PyObject *exporter, Py_buffer *buffer, int flags) {
    Py_CLEAR(buffer->obj);
    return PyObject_GetBuffer(exporter, buffer, flags);
}

#include "binding/calls.h"
#include "classes.h"
