/* TensorFlow's sessions: their lives, and whole runs made in one call. */
#ifndef TFP_PY_TENSORFLOW_SESSIONS_H
#define TFP_PY_TENSORFLOW_SESSIONS_H

#include "tensorflow.h"
#include "tensorflow_scheduling.h"

/* cdef: begin */

/* A session, deleted by whichever leaves it last: its owner or a call in progress. Start `state`
 * at TFP_PY_TF_USER, for the owner, plus TFP_PY_TF_REMOTE if it is on a server. */
typedef struct tfp_py_tf_session {
    void *session;
    int64_t state;
} tfp_py_tf_session;

enum { TFP_PY_TF_CLOSED = 1, TFP_PY_TF_DELETED = 2, TFP_PY_TF_REMOTE = 4, TFP_PY_TF_USER = 8 };

typedef struct tfp_py_tf_plan {
    tfp_py_tf_session *session;
    tfp_output *feeds;
    tfp_output *fetches;
    void **targets;
    int feed_count, fetch_count, target_count;
    tfp_py_tf_schedule schedule;
} tfp_py_tf_plan;

/* Takes a tfp_py_tf_call, whose subject is a plan. */
intptr_t tfp_py_tf_run(uintptr_t call);

/* Returns as that does. Call it without the GIL. */
intptr_t tfp_py_tf_list_devices(tfp_py_tf_session *session, void **out);

/* Refuses further calls, perhaps cancels those in progress, and gives up the owner's place. Any
 * thread may call it, any number of times, without the GIL. */
void tfp_py_tf_close(tfp_py_tf_session *session, bool cancel);
int64_t tfp_py_tf_state(const tfp_py_tf_session *session);

/* For an owner that goes. It cancels the local runs that were abandoned, and never waits for a
 * server. `session->session` may still be NULL. Call it without the GIL. */
void tfp_py_tf_drop_session(tfp_py_tf_session *session);

/* cdef: end */

#endif
