/* The two ends of a queue's way in from other processes, as tfptr/batching/producer.py drives them.
 * rings.h says how they work. */
#ifndef TFP_PY_PRODUCERS_H
#define TFP_PY_PRODUCERS_H

#include "../tfptr.h"

/* cdef: begin */

/* ---- inlets.c: the queue's end ---- */

/* A queue has at most one inlet. It holds the queue, and has a thread until that is closed. The
 * first returns it, or a negated errno. */
intptr_t tfp_py_inlet_new(intptr_t queue);
void tfp_py_inlet_free(intptr_t inlet);
/* What producers find it by; 0 in the child of a fork, where it does nothing. */
uint64_t tfp_py_inlet_id(intptr_t inlet);

/* Brings in the elements that are on their way, as any call must that looks at the queue. */
void tfp_py_inlet_pull(intptr_t inlet);
/* Notices at once the producers that have come, closed or died. */
void tfp_py_inlet_listen(intptr_t inlet);
/* Whether one of the latest producers was in this process. */
bool tfp_py_inlet_has_met(intptr_t inlet, int64_t process);
/* Closes the queue, as if a producer in this process had died. */
void tfp_py_inlet_report_death(intptr_t inlet, int64_t process);
/* Why it closed the queue, or NULL. */
const char *tfp_py_inlet_failure(intptr_t inlet);

/* ---- producers.c: a producer's end ---- */

/* `model` is a queue with the real one's components, and must outlive the producer. The first
 * returns it, or a negated errno. It does not wait for the inlet, nor fail if that has gone. */
intptr_t tfp_py_producer_new(uint64_t inlet_id, intptr_t model);
/* It also closes it, unless tfp_py_producers_stay_open has been called in this process. */
void tfp_py_producer_free(intptr_t producer);
void tfp_py_producers_stay_open(void);
/* An error, unless it is empty, closes the queue. */
void tfp_py_producer_close(intptr_t producer, const char *error);

enum {
    /* After the first two, try again when tfp_py_producer_channel is readable. */
    TFP_PY_NO_ROOM = 1,
    TFP_PY_IN_TRANSIT, /* the queue's process has something to do first */
    TFP_PY_QUEUE_CLOSED,
    TFP_PY_CONSUMER_DIED,
    TFP_PY_QUEUE_GONE, /* either of those two */
    TFP_PY_PRODUCER_CLOSED,
    TFP_PY_INHERITED,    /* it belongs to the parent of this process */
    TFP_PY_MISFIT,       /* the detail is the component */
    TFP_PY_SYSTEM_ERROR, /* the detail is an errno */
    TFP_PY_OUTCOMES
};

/* `offer` is the address of a producer that is followed by a tensor for each component. These never
 * wait. They return how many elements got in, or -(outcome + TFP_PY_OUTCOMES * detail). The second
 * has one element for each first index, and starts at `first`. */
int64_t tfp_py_producer_put(intptr_t offer);
int64_t tfp_py_producer_put_many(intptr_t offer, size_t first);
int tfp_py_producer_channel(intptr_t producer);
bool tfp_py_producer_is_inherited(intptr_t producer);

/* cdef: end */

#endif
