/* NumPy's C functions, with no need of its headers. `api` is its table of them, whose slots are
 * fixed. */
#include <Python.h>

enum { ARRAY_TYPE = 2, NEW_FROM_DESCR = 94, SET_BASE_OBJECT = 282, SET_HANDLER = 304 };

enum { MAX_DIMENSIONS = 64 };

typedef struct array_shape {
    int rank, is_fortran, has_strides;
    Py_ssize_t sizes[MAX_DIMENSIONS], strides[MAX_DIMENSIONS];
} array_shape;

/* An array over bytes that `base` keeps valid. */
static inline PyObject *new_array(PyObject *api, PyObject *dtype, array_shape *shape,
                                  int64_t address, int is_readonly, PyObject *base) {
    typedef PyObject *new_from_descr(void *, PyObject *, int, Py_ssize_t *, void *, void *, int,
                                     void *);
    enum { FORTRAN = 0x2, WRITEABLE = 0x400 };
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
