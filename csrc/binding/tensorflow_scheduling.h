/* Chooses where each run of a session goes: here, in the calling thread, or to TensorFlow's pool.
 *
 * Handing a small run to the pool costs more than making it, but only the pool runs branches side
 * by side. Between the two extremes, the quicker place depends on the graph, the inputs, the
 * machine and its load, so both are timed, on the runs that the program makes anyway. The results
 * are the same in either place. */
#ifndef TFP_PY_TENSORFLOW_SCHEDULING_H
#define TFP_PY_TENSORFLOW_SCHEDULING_H

#include "../tfptr.h"

/* cdef: begin */

/* Times are in nanoseconds. Threads that race can lose an update, which does no harm. */
typedef struct tfp_py_tf_timing {
    int64_t runs[2], cost[2]; /* on the pool, and here */
    int64_t since_probe;      /* the time spent in the quicker place since the other had a run */
} tfp_py_tf_timing;

/* Zero it, and then set the first two fields. */
typedef struct tfp_py_tf_schedule {
    int64_t depth;                /* the ops on the longest path that a run takes */
    bool prefers_here;            /* whenever the stack allows, however slow that is */
    tfp_py_tf_timing timings[32]; /* by the power of two of the inputs' size */
} tfp_py_tf_schedule;

/* cdef: end */

/* One run. A zeroed one is on the pool, and is not timed. */
typedef struct tfp__tf_turn {
    bool is_here, is_probe;
    tfp_py_tf_timing *timing;
    int64_t start;
    uint64_t float_mode; /* the caller's */
} tfp__tf_turn;

/* Chooses the place of a zeroed turn. For a run here, this thread then does its arithmetic as
 * TensorFlow's own threads do, until the turn ends. */
void tfp__tf_begin_turn(tfp_py_tf_schedule *schedule, size_t input_size, tfp__tf_turn *turn);
void tfp__tf_end_turn(const tfp__tf_turn *turn, bool succeeded);

#endif
