/* A queue's end of its producers' rings.
 *
 * Elements stay in the rings until someone needs them. A call of the queue pulls them in itself, so
 * a busy consumer costs its producers no system call. The inlet's thread sleeps on the channels. It
 * greets producers, notices their ends, and pulls for a consumer that waits or a ring that fills.
 *
 * With buckets, a budget or a max_wait, almost any element could be the one that a consumer needs.
 * So after a pull that served nobody, the thread *naps* and pulls again, and is not woken for each.
 */
#ifndef TFP_PY_INLET_H
#define TFP_PY_INLET_H

#include "rings.h"

#pragma GCC visibility push(hidden)

enum { TFP__PROCESSES_REMEMBERED = 1024 };

/* One producer. */
typedef struct {
    tfp__link link;
    int64_t process;
    tfp__ring ring;
    size_t watch; /* its index among the thread's, or 0 */
    bool has_ended, is_damaged;
    size_t word_count;
    char last_words[TFP__LAST_WORDS];
} tfp__source;

typedef struct {
    /* The queue's lock guards these two. */
    tfp__feed feed;
    size_t unserved; /* after a pull that can nap, the queue's count if nobody is served */

    tfp_queue *queue;
    uint64_t id;
    tfp__mapping hub;
    tfp__handle bell[2];    /* wakes the thread */
    _Atomic uint64_t taken; /* elements; it changes under the queue's lock */
    atomic_bool is_closing, is_over;
    atomic_size_t later_rings; /* which have large elements */

    tfp__object_lock lock; /* guards the rest, and is taken before the queue's */
    tfp__link sources;     /* changed under both locks */
    size_t source_count;
    tfp__handle listener, hub_memory;
    tfp__record_reader reader;
    bool has_thread, naps;
    tfp__condition thread_ended;
    size_t processes_met;
    int64_t processes[TFP__PROCESSES_REMEMBERED];
    char failure[TFP__LAST_WORDS + 64];
} tfp__inlet;

#define TFP__EACH_SOURCE(source, self)                                                             \
    for (tfp__link *at = (self)->sources.previous, *next; at && at != &(self)->sources; at = next) \
        for (tfp__source *source = (next = at->previous, (void *)at); source; source = NULL)

/* ---- inlet_pulling.c: the inlet's lock is held, except in the first two ---- */

/* Tells the producers what the queue has room for, and what it waits for. */
void tfp__inlet_publish(tfp__feed *feed, size_t room, size_t needed);
/* A call in this process takes its places at the hub, as a producer does. */
size_t tfp__inlet_reserve(tfp__feed *feed, size_t room, size_t wanted);
/* Moves what the rings hold into the queue. If that is closed, it seals them first. Only the thread
 * `can_nap`. */
void tfp__inlet_pull(tfp__inlet *self, bool can_nap);
/* Closes the queue, unless it is closed, because "process N <what><detail>". */
void tfp__inlet_fail(tfp__inlet *self, int64_t process, const char *what, const char *detail);
/* After this, no producer can come. */
void tfp__inlet_close_doors(tfp__inlet *self);

void tfp__source_wake(tfp__source *source);
/* For one that has broken the rules of rings.h. */
void tfp__source_reject(tfp__inlet *self, tfp__source *source);
void tfp__source_close(tfp__source *source);
void tfp__source_remove(tfp__inlet *self, tfp__source *source);

#pragma GCC visibility pop
#endif
