/* Making and ending instances of Python subclasses of the core's Pointer. CPython's general way
 * takes longer than all the rest of a small allocation. */
#include <Python.h>

static PyTypeObject *pointer_base;

/* An instance for which no subclass's __new__ or __init__ has run. So no compiled subclass may add
 * a field. */
static inline PyObject *new_instance(PyObject *cls) {
    static PyObject *no_arguments;
    if (!no_arguments)
        no_arguments = PyTuple_New(0);
    return pointer_base->tp_new((PyTypeObject *)cls, no_arguments, NULL);
}

/* A class is plain if its instances have only the base's fields. Its dead instances are kept for
 * reuse, and there is nothing for CPython's general dealloc to clear. */
enum { MAX_SPARES = FREE_THREADED ? 0 : 64 };
static PyObject *spares[64];
static int spare_count;

static PyObject *plain_alloc(PyTypeObject *cls, Py_ssize_t items) {
    if (!spare_count)
        return PyType_GenericAlloc(cls, items);
    PyObject *made = spares[--spare_count];
    memset(made, 0, (size_t)cls->tp_basicsize);
    PyObject_GC_Track(PyObject_Init(made, cls));
    return made;
}

static void plain_free(void *dead) {
    if (spare_count < MAX_SPARES && !Py_TYPE((PyObject *)dead)->tp_finalize)
        spares[spare_count++] = dead;
    else
        PyObject_GC_Del(dead);
}

static void plain_dealloc(PyObject *dead) {
    PyTypeObject *cls = Py_TYPE(dead);
    int is_plain = cls->tp_dealloc == plain_dealloc; /* or a subclass's dealloc has called this */
    if (is_plain && cls->tp_finalize && PyObject_CallFinalizerFromDealloc(dead))
        return;
    pointer_base->tp_dealloc(dead);
    if (!(pointer_base->tp_flags & Py_TPFLAGS_HEAPTYPE))
        Py_DECREF(cls);
}

#define is_plain(pointer) (Py_TYPE(pointer)->tp_dealloc == plain_dealloc)

/* `call` takes the place of packing the arguments for __new__ and __init__. The layout goes in a
 * slot that CPython keeps but does not use. None of these slots is inherited. */
static void tune_class(PyObject *cls, PyObject *base, PyObject *layout,
                       PyObject *(*call)(PyObject *, PyObject **, size_t, PyObject *)) {
    PyTypeObject *type = (PyTypeObject *)cls;
    pointer_base = (PyTypeObject *)base;
    type->tp_vectorcall = (vectorcallfunc)call;
    Py_XSETREF(type->tp_cache, Py_NewRef(layout));
    if (type->tp_basicsize == pointer_base->tp_basicsize && !type->tp_dictoffset) {
        type->tp_alloc = plain_alloc;
        type->tp_free = plain_free;
        type->tp_dealloc = plain_dealloc;
    }
}

static inline PyObject *layout_in(PyObject *cls) {
    PyObject *layout = ((PyTypeObject *)cls)->tp_cache;
    return layout ? Py_NewRef(layout) : PyObject_GetAttrString(cls, "_class_layout");
}

/* A compiled method as the class's own. CPython has a quicker call for that. */
#define exact_method(cls, function)                                                                \
    PyDescr_NewMethod((PyTypeObject *)(cls), ((PyMethodDescrObject *)(function))->d_method)

/* Has calls of the object go to `call`, with no tuple made. `field` is its place for that. */
static inline void use_vectorcall(PyObject *object, PyObject **field,
                                  PyObject *(*call)(PyObject *, PyObject **, size_t, PyObject *)) {
    PyTypeObject *type = Py_TYPE(object);
    *(vectorcallfunc *)field = (vectorcallfunc)call;
    if (!type->tp_vectorcall_offset) {
        type->tp_vectorcall_offset = (char *)field - (char *)object;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
}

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
