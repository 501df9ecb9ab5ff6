/* What the core cannot say in Python, and what differs between versions of CPython. */
#include <Python.h>
#include <frameobject.h>
#include <stdint.h>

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

static int raise_now(void *error) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

/* Has the main thread raise `error` where it would next run a signal handler. */
static inline void raise_soon(PyObject *error) {
    if (Py_AddPendingCall(raise_now, Py_NewRef(error)))
        Py_DECREF(error);
}

/* A buffer whose exporter is returned, and not kept in it, so that the collector can see that. */
static inline PyObject *take_buffer(PyObject *source, Py_buffer *buffer) {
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

/* An instance whose __init__ has not run. */
static inline PyObject *new_instance(PyObject *cls) {
    static PyObject *no_arguments;
    if (!no_arguments)
        no_arguments = PyTuple_New(0);
    return ((PyTypeObject *)cls)->tp_new((PyTypeObject *)cls, no_arguments, NULL);
}

/* Calling a class packs the arguments and goes through __new__ and __init__, which takes longer
 * than a small allocation. A class's tp_vectorcall replaces all that, but is not inherited. */
#define set_class_call(cls, call) (((PyTypeObject *)(cls))->tp_vectorcall = (vectorcallfunc)(call))

static inline int constructs_like(PyObject *cls, PyObject *base) {
    PyTypeObject *one = (PyTypeObject *)cls, *other = (PyTypeObject *)base;
    return one->tp_new == other->tp_new && one->tp_init == other->tp_init;
}

static PyObject *call_class_as_usual(PyObject *cls, PyObject **arguments, size_t count,
                                     PyObject *names) {
    Py_ssize_t positional = PyVectorcall_NARGS(count);
    PyObject *tuple = PyTuple_New(positional), *keywords = names ? PyDict_New() : NULL;
    int failed = !tuple || (names && !keywords);
    for (Py_ssize_t i = 0; !failed && i < positional; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(arguments[i]));
    for (Py_ssize_t i = 0; !failed && names && i < PyTuple_GET_SIZE(names); i++)
        failed = PyDict_SetItem(keywords, PyTuple_GET_ITEM(names, i), arguments[positional + i]);
    PyObject *result = failed ? NULL : PyType_Type.tp_call(cls, tuple, keywords);
    Py_XDECREF(tuple);
    Py_XDECREF(keywords);
    return result;
}
