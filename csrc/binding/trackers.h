/* Trackers by their address, so that one call can make a tracker and give it an owner. */
#ifndef TFP_PY_TRACKERS_H
#define TFP_PY_TRACKERS_H

#include "../tfptr.h"

/* cdef: begin */

/* The tracker, or a negated status. */
intptr_t tfp_py_tracker_new(tfp_allocator *base, bool track_sizes);
void tfp_py_tracker_release(intptr_t tracker);

/* cdef: end */

#endif
