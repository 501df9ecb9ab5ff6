/* NumPy's C functions, with no need of its headers. `api` is its table of them, whose slots are
 * fixed. */
#include <Python.h>

enum { ARRAY_TYPE = 2, NEW_FROM_DESCR = 94, SET_BASE_OBJECT = 282, SET_HANDLER = 304 };

enum { MAX_DIMENSIONS = 64 };

typedef struct array_shape {
    int rank, is_fortran, has_strides;
    Py_ssize_t sizes[MAX_DIMENSIONS], strides[MAX_DIMENSIONS];
} array_shape;

/* The first fields of an array and of its dtype, which NumPy's ABI fixes. */
typedef struct numpy_dtype {
    PyObject head;
    PyTypeObject *scalar_type;
    char kind, code, byte_order, unused;
    int number;
} numpy_dtype;

typedef struct numpy_array {
    PyObject head;
    char *data;
    int rank;
    Py_ssize_t *sizes, *strides;
    PyObject *base;
    numpy_dtype *dtype;
    int flags;
    PyObject *weak_references;
} numpy_array;

enum { C_CONTIGUOUS = 0x1, FORTRAN = 0x2, WRITEABLE = 0x400 };

static inline int is_array_type(PyTypeObject *type) {
    static PyTypeObject *_Atomic array_type;
    PyTypeObject *known = array_type;
    if (known || type->tp_flags & Py_TPFLAGS_HEAPTYPE || strcmp(type->tp_name, "numpy.ndarray"))
        return type == known;
    array_type = type;
    return 1;
}

/* None for anything but an array with a base, and for one that a weak reference could revive. */
static inline PyObject *array_base(PyObject *value) {
    const numpy_array *array = (const numpy_array *)value;
    PyTypeObject *type = Py_TYPE(value);
    while (type && !is_array_type(type))
        type = type->tp_base;
    return Py_NewRef(type && array->base && !array->weak_references ? array->base : Py_None);
}

/* The buffer of a contiguous array of real numbers; false for anything else. NumPy would write out
 * the format and compare it with the last one, which takes longer than a small copy. */
static inline int array_buffer(PyObject *value, Py_buffer *buffer) {
    /* By the number of the dtype. */
    static char formats[][2] = {"?", "b", "B", "h", "H", "i", "I", "l", "L", "q", "Q", "f", "d"};
    static const char sizes[] = {1, 1, 1, 2, 2, 4, 4, sizeof(long), sizeof(long), 8, 8, 4, 8};
    const numpy_array *array = (const numpy_array *)value;
    /* The sign of the flags marks an array that warns when it is written to. */
    if (!is_array_type(Py_TYPE(value)) || !(array->flags & C_CONTIGUOUS) || array->flags < 0 ||
        (size_t)array->dtype->number >= sizeof sizes || array->dtype->byte_order == '>')
        return 0;
    *buffer = (Py_buffer){.buf = array->data,
                          .len = sizes[array->dtype->number],
                          .itemsize = sizes[array->dtype->number],
                          .readonly = !(array->flags & WRITEABLE),
                          .ndim = array->rank,
                          .format = formats[array->dtype->number],
                          .shape = array->sizes};
    for (int i = 0; i < array->rank; i++)
        buffer->len *= array->sizes[i];
    return 1;
}

/* An array over bytes that `base` keeps valid. */
static inline PyObject *new_array(PyObject *api, PyObject *dtype, array_shape *shape,
                                  int64_t address, int is_readonly, PyObject *base) {
    typedef PyObject *new_from_descr(void *, PyObject *, int, Py_ssize_t *, void *, void *, int,
                                     void *);
    void **table = PyCapsule_GetPointer(api, NULL);
    int flags = (is_readonly ? 0 : WRITEABLE) | (shape->is_fortran ? FORTRAN : 0);
    PyObject *array = ((new_from_descr *)table[NEW_FROM_DESCR])(
        table[ARRAY_TYPE], Py_NewRef(dtype), shape->rank, shape->sizes,
        shape->has_strides ? shape->strides : NULL, (void *)address, flags, NULL);
    if (array && ((int (*)(PyObject *, PyObject *))table[SET_BASE_OBJECT])(array, Py_NewRef(base)))
        Py_CLEAR(array);
    return array;
}

#define new_numpy_handler(address) PyCapsule_New((void *)(address), "mem_handler", NULL)

/* Returns the one that it replaces. */
static inline PyObject *set_numpy_handler(PyObject *api, PyObject *handler) {
    void **table = PyCapsule_GetPointer(api, NULL);
    return ((PyObject * (*)(PyObject *)) table[SET_HANDLER])(handler);
}
