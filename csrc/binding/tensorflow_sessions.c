#include "tensorflow_sessions.h"

#include "../platform/platform.h"

int64_t tfp_py_tf_state(const tfp_py_tf_session *session) {
    return __atomic_load_n(&session->state, __ATOMIC_ACQUIRE);
}

static bool tf_change_state(tfp_py_tf_session *session, int64_t *seen, int64_t desired) {
    return __atomic_compare_exchange_n(&session->state, seen, desired, true, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}

static bool tf_enter(tfp_py_tf_session *session) {
    int64_t state = tfp_py_tf_state(session);
    while (!tfp_py_tf_forked && !(state & TFP_PY_TF_CLOSED)) {
        if (tf_change_state(session, &state, state + TFP_PY_TF_USER))
            return true;
    }
    return false;
}

static void *tf_delete_session(void *session) {
    void *status = tfp_py_tf.TF_NewStatus();
    tfp_py_tf.TF_CloseSession(session, status);
    tfp_py_tf.TF_DeleteSession(session, status);
    tfp_py_tf.TF_DeleteStatus(status);
    return NULL;
}

static void tf_leave(tfp_py_tf_session *session) {
    if (__atomic_sub_fetch(&session->state, TFP_PY_TF_USER, __ATOMIC_ACQ_REL) >= TFP_PY_TF_USER)
        return;
    tf_delete_session(session->session);
    __atomic_fetch_or(&session->state, TFP_PY_TF_DELETED, __ATOMIC_RELEASE);
}

void tfp_py_tf_close(tfp_py_tf_session *session, bool cancel) {
    /* The first closer takes over the owner's place; a later one needs a place of its own. */
    int64_t state = tfp_py_tf_state(session);
    do {
        if (tfp_py_tf_forked || state < TFP_PY_TF_USER)
            return;
    } while (!tf_change_state(
        session, &state, state + (state & TFP_PY_TF_CLOSED ? TFP_PY_TF_USER : TFP_PY_TF_CLOSED)));
    if (cancel) {
        void *status = tfp_py_tf.TF_NewStatus();
        tfp_py_tf.TF_CloseSession(session->session, status);
        tfp_py_tf.TF_DeleteStatus(status);
    }
    tf_leave(session);
}

/* TensorFlow waits for ever for a server that is down, so this leaves the waiting to a run that is
 * still in progress, or else to a thread of its own. */
static void tf_drop_remote(tfp_py_tf_session *session) {
    int64_t state = tfp_py_tf_state(session);
    do {
        if (state & TFP_PY_TF_CLOSED)
            return;
    } while (!tf_change_state(session, &state, state + TFP_PY_TF_CLOSED - TFP_PY_TF_USER));
    if (state < 2 * TFP_PY_TF_USER)
        tfp__run_detached(tf_delete_session, session->session);
}

void tfp_py_tf_drop_session(tfp_py_tf_session *session) {
    if (!session->session || tfp_py_tf_forked || tfp_py_tf_exiting)
        return;
    if (tfp_py_tf_state(session) & TFP_PY_TF_REMOTE)
        tf_drop_remote(session);
    else
        tfp_py_tf_close(session, true);
}

intptr_t tfp_py_tf_list_devices(tfp_py_tf_session *session, void **out) {
    if (!tf_enter(session))
        return -TFP_CLOSED;
    void *status = tfp_py_tf.TF_NewStatus();
    *out = tfp_py_tf.TF_SessionListDevices(session->session, status);
    tf_leave(session);
    return tfp__tf_outcome(TFP_OK, status);
}

/* Fills `tensors`, and `copies` with a reference to each block that a large result could lie in. */
static tfp_status tf_make_feeds(const tfp_py_tf_call *call, size_t count, void **tensors,
                                void **copies, void *status) {
    tfp__tf_reader reader;
    reader.next = call->inputs;
    for (size_t i = 0; i < count && !tfp_py_tf.TF_GetCode(status); i++) {
        tfp__tf_read_head(&reader);
        if (reader.head.source == TFP_PY_TF_HANDLE) {
            tensors[i] = tfp_py_tf.TFE_TensorHandleResolve((void *)reader.head.address, status);
            continue;
        }
        tfp_block *block;
        tfp_status refusal = tfp__tf_copy_input(&reader, call->allocator, &tensors[i], &block);
        if (refusal)
            return refusal;
        if (reader.head.source == TFP_PY_TF_ARRAY && !tfp_block_retain(block))
            copies[i] = block;
    }
    return TFP_OK;
}

static void tf_run_scheduled(const tfp_py_tf_call *call, void **feeds, void **fetched,
                             void *status) {
    tfp_py_tf_plan *plan = (tfp_py_tf_plan *)call->subject;
    tfp__tf_turn turn = {0};
    if (call->options_here)
        tfp__tf_begin_turn(&plan->schedule, call->size, &turn);
    tfp_py_tf.TF_SessionRun(plan->session->session,
                            turn.is_here ? call->options_here : call->options, plan->feeds, feeds,
                            plan->feed_count, plan->fetches, fetched, plan->fetch_count,
                            plan->targets, plan->target_count, call->metadata, status);
    tfp__tf_end_turn(&turn, !tfp_py_tf.TF_GetCode(status));
}

static tfp_status tf_run(const tfp_py_tf_call *call, void **scratch, void *status) {
    const tfp_py_tf_plan *plan = (const tfp_py_tf_plan *)call->subject;
    if (!tf_enter(plan->session))
        return TFP_CLOSED;
    size_t feed_count = (size_t)plan->feed_count, fetch_count = (size_t)plan->fetch_count;
    void **feeds = scratch, **copies = feeds + feed_count, **fetched = copies + feed_count;
    tfp_py_tf_result *results = call->results;
    tfp_status refusal = tf_make_feeds(call, feed_count, feeds, copies, status);
    if (!refusal && !tfp_py_tf.TF_GetCode(status))
        tf_run_scheduled(call, feeds, fetched, status);
    for (size_t i = 0; i < feed_count; i++)
        tfp_py_tf_delete_tensor((uintptr_t)feeds[i]);
    for (size_t i = 0; i < fetch_count && fetched[i]; i++)
        tfp__tf_describe(fetched[i], &results[i]);
    for (size_t i = 0; i < feed_count; i++) {
        for (size_t j = 0; copies[i] && j < fetch_count; j++) {
            if (results[j].tensor && !results[j].unshared)
                tfp__tf_take_back(&results[j], copies[i]);
        }
        tfp_block_release(copies[i]);
    }
    tf_leave(plan->session);
    return refusal;
}

intptr_t tfp_py_tf_run(uintptr_t call) {
    const tfp_py_tf_plan *plan = (const tfp_py_tf_plan *)((const tfp_py_tf_call *)call)->subject;
    return tfp__tf_perform(call, 2 * (size_t)plan->feed_count + (size_t)plan->fetch_count, tf_run);
}
