/* What `calls` needs of NumPy, beside the core's numpy_api.h, which is included before this. */

/* NumPy's ABI fixes these next fields of a dtype from NumPy 2 on. */
typedef struct sized_dtype {
    numpy_dtype start;
    uint64_t flags;
    int64_t item_size;
} sized_dtype;

#define item_size(array) (((sized_dtype *)((numpy_array *)(array))->dtype)->item_size)

/* `api` is NumPy's table of C functions. */
static inline PyObject *new_empty_array(PyObject *api, PyObject *dtype, int rank, int64_t *dims) {
    typedef PyObject *new_from_descr(void *, PyObject *, int, int64_t *, void *, void *, int,
                                     void *);
    void **table = PyCapsule_GetPointer(api, NULL);
    return ((new_from_descr *)table[NEW_FROM_DESCR])(table[ARRAY_TYPE], Py_NewRef(dtype), rank,
                                                     dims, NULL, NULL, 0, NULL);
}
