/* The runtime's housekeeping, for Python's fork and exit hooks and its limit handling. */
#ifndef TFP_PY_PROCESS_H
#define TFP_PY_PROCESS_H

#include "../tfptr.h"

/* cdef: begin */

/* Call these two without the GIL: they run or wait for deallocators, which may want it. */
void tfp_py_pause_worker(void);
void tfp_py_run_backlog(void);

void tfp_py_resume_worker(void);

/* cdef: end */

#endif
