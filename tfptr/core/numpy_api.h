/* NumPy's C functions, with no need of its headers. `api` is its table of them, whose slots are
 * fixed. */
#include <Python.h>

enum { ARRAY_TYPE = 2, NEW_FROM_DESCR = 94, SET_BASE_OBJECT = 282, SET_HANDLER = 304 };

/* An array of one dimension, over bytes that `base` keeps valid. */
static inline PyObject *new_array(PyObject *api, PyObject *dtype, Py_ssize_t count, int64_t address,
                                  int is_readonly, PyObject *base) {
    typedef PyObject *new_from_descr(void *, PyObject *, int, Py_ssize_t *, void *, void *, int,
                                     void *);
    enum { WRITEABLE = 0x400 };
    void **table = PyCapsule_GetPointer(api, NULL);
    PyObject *array = ((new_from_descr *)table[NEW_FROM_DESCR])(table[ARRAY_TYPE], Py_NewRef(dtype),
                                                                1, &count, NULL, (void *)address,
                                                                is_readonly ? 0 : WRITEABLE, NULL);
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
