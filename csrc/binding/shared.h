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
    int64_t process;
    int ticket;
    size_t offset, size;
} tfp_py_loan;

/* Keeps the bytes until some process has made a region of the loan. Returns 0, -ENOENT if they are
 * not shared, or another negated errno. */
int tfp_py_lend(uintptr_t address, size_t size, tfp_py_loan *out);
/* -ENOENT if the bytes have gone. */
intptr_t tfp_py_region_borrow(const tfp_py_loan *loan);
/* A number that falls as loans are taken, and is 0 when all have been. */
size_t tfp_py_open_loans(void);

/* cdef: end */

#endif
