/* NumPy's arrays, with no need of its headers. It is included after the core's c_api.h. */

enum { C_CONTIGUOUS = 1 };

/* The start of an ndarray, which NumPy's ABI fixes. */
typedef struct Array {
    PyObject object;
    char *data;
    int rank;
    int64_t *dims, *strides;
    PyObject *base, *dtype;
    int flags;
} Array;

/* The start of a dtype, likewise, from NumPy 2 on. */
typedef struct Descriptor {
    PyObject object;
    PyObject *scalar_type;
    char letters[4];
    int number;
    uint64_t flags;
    int64_t item_size;
} Descriptor;

#define item_size(array) (((Descriptor *)((Array *)(array))->dtype)->item_size)

/* `api` is NumPy's table of C functions. */
static inline PyObject *new_empty_array(PyObject *api, PyObject *dtype, int rank, int64_t *dims) {
    typedef PyObject *new_from_descr(void *, PyObject *, int, int64_t *, void *, void *, int,
                                     void *);
    void **table = PyCapsule_GetPointer(api, NULL);
    return ((new_from_descr *)table[NEW_FROM_DESCR])(table[ARRAY_TYPE], Py_NewRef(dtype), rank,
                                                     dims, NULL, NULL, 0, NULL);
}
