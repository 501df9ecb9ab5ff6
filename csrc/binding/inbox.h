/* Work for Python that another thread must do: background deallocators, and the calls of threads
 * that Python does not know, which leave a message here instead of entering the interpreter.
 *
 * The inbox has a thread of its own. It starts on need and ends when idle. The runtime's
 * deallocator thread cannot serve, since a fork waits for that one while it may hold the GIL. */
#ifndef TFP_PY_INBOX_H
#define TFP_PY_INBOX_H

#include "../tfptr.h"

/* cdef: begin */

/* A recipient is the address of an object, plus this if the message holds a reference to it. */
enum { TFP_PY_LENT = 1 };

typedef struct tfp_py_message {
    int64_t recipient; /* 0 if there is no message */
    uintptr_t data;
    size_t length;
} tfp_py_message;

/* `serve` enters Python and does all that waits. */
void tfp_py_inbox_open(void (*serve)(void));

/* Has the thread serve soon. False if it may not run, or if this is that thread. */
bool tfp_py_inbox_wake(void);

/* The oldest message. */
tfp_py_message tfp_py_inbox_take(void);
bool tfp_py_inbox_has_messages(void);

/* The context for one call of tfp_py_post; NULL on failure. */
void *tfp_py_envelope_new(int64_t recipient);
/* A tfp_deallocator that any thread may call at any time. */
void tfp_py_post(void *data, size_t length, void *envelope);

/* A gate is a `void (*)(void *, size_t)` with an address of its own, which this returns; or 0. On a
 * Python thread it calls `callback`, and on any other it posts a message to `recipient`. */
uintptr_t tfp_py_gate_open(uintptr_t callback, int64_t recipient);
/* The gate posts nothing from now on, until it is opened for another. */
void tfp_py_gate_close(uintptr_t gate);

/* These cover the runtime's thread too, and give up the GIL. */

/* Waits for all that the threads have been given. */
void tfp_py_threads_drain(void);
/* Does the runtime thread's backlog here. */
void tfp_py_threads_help(void);
/* Lets them finish, and keeps them stopped until the matching resume. Python's gets a second. */
void tfp_py_threads_pause(void);
void tfp_py_threads_resume(void);
/* tfp_set_background. */
void tfp_py_set_background(bool enabled);
/* After this no thread is sent into Python. */
void tfp_py_threads_close(void);

/* cdef: end */

/* For the envelope of an object that Python has lent. A thread that has the GIL needs no message.
 */
void tfp_py_give_back(void *envelope);

#endif
