/* How a thread that Python does not know asks for Python code to be run: it posts a letter, and
 * the interpreter's main thread is asked to collect it. */
#ifndef TFP_PY_MAILBOX_H
#define TFP_PY_MAILBOX_H

#include "../tfptr.h"

/* cdef: begin */

typedef struct tfp_py_letter {
    struct tfp_py_letter *next;
    int64_t recipient;
    uintptr_t data;
    size_t length;
} tfp_py_letter;

/* The three functions come from the interpreter, so that nothing here includes Python.h. */
void tfp_py_mailbox_open(void *add_pending_call, void *this_thread_state, void *collect);
/* After this no thread is sent into Python. */
void tfp_py_mailbox_close(void);

/* NULL on failure. */
tfp_py_letter *tfp_py_letter_new(int64_t recipient);
/* A tfp_deallocator, whose context is a letter. It neither allocates nor blocks. */
void tfp_py_letter_post(void *data, size_t length, void *letter);
/* Every posted letter, newest first. */
tfp_py_letter *tfp_py_letters_take(void);
void tfp_py_letter_free(tfp_py_letter *letter);

/* A gate is a `void (*)(void *, size_t)` of its own address. On a Python thread it calls
 * `callback`; on any other it posts a letter to `recipient`. With no callback it does nothing. */
enum { TFP_PY_GATES = 1024 };
uintptr_t tfp_py_gate_set(int index, uintptr_t callback, int64_t recipient);

/* cdef: end */

#endif
