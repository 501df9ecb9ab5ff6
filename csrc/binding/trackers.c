#include "trackers.h"

intptr_t tfp_py_tracker_new(tfp_allocator *base, bool track_sizes) {
    tfp_tracker *tracker;
    tfp_status status = tfp_tracker_new(base, track_sizes, &tracker);
    return status ? -(intptr_t)status : (intptr_t)tracker;
}

void tfp_py_tracker_release(intptr_t tracker) {
    tfp_tracker_release((tfp_tracker *)tracker);
}
