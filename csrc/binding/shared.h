/* Memory that several processes hold, as tfptr/pointers/shared.py drives it.
 *
 * A *region* is this process's hold on some shared bytes. A call that makes one returns its
 * address, or a negated errno. */
#ifndef TFP_PY_SHARED_H
#define TFP_PY_SHARED_H

#include "../tfptr.h"

/* cdef: begin */

/* Call it once, before the others. */
void tfp_py_shared_start(void);

/* Zeroed, and 64-byte aligned. */
intptr_t tfp_py_region_new(size_t size);
uintptr_t tfp_py_region_data(intptr_t region);
void tfp_py_region_free(intptr_t region);

/* Where another process finds some bytes. */
typedef struct tfp_py_loan {
    uint64_t id;
    int64_t process, ticket;
    size_t offset, size;
} tfp_py_loan;

/* Keeps the bytes until some process has made a region of the loan. Returns 0, -ENOENT if they are
 * not shared, or another negated errno. */
int tfp_py_lend(uintptr_t address, size_t size, tfp_py_loan *out);
/* -ENOENT if the bytes have gone. */
intptr_t tfp_py_region_borrow(const tfp_py_loan *loan);

typedef struct tfp_py_open_loan {
    int descriptor; /* -1 unless a borrower could fetch it from any process that inherits it */
    size_t counter; /* where in that file `count` is, as a uint32_t */
    uint32_t count; /* it falls as loans are taken */
} tfp_py_open_loan;

/* Returns how many loans have not been taken, and describes those that there is room for. */
size_t tfp_py_open_loans(tfp_py_open_loan *out, size_t room);

/* cdef: end */

#endif
