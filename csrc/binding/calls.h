/* Calls of a library's functions whose arguments and result are all integers or pointers, as most
 * are. Every 64-bit calling convention passes each of those in a word, and lets the caller pass too
 * many. So one call serves them all, with no cdata made and no trip through libffi. */
#ifndef TFP_PY_CALLS_H
#define TFP_PY_CALLS_H

#include <stdint.h>

enum { TFP_PY_MAX_ARGUMENTS = 127 };

typedef struct tfp_py_call_frame {
    int64_t function, count;
    int64_t result; /* only the bytes of the declared type have meaning */
    int64_t words[TFP_PY_MAX_ARGUMENTS];
} tfp_py_call_frame;

/* cdef: begin */

/* The most that a function may take; past the first few, each must fill its word. */
enum { TFP_PY_MAX_WORDS = 16, TFP_PY_REGISTER_WORDS = 8 };

/* `frame` is the address of one. As cffi's own calls do, this gives up the GIL and saves errno. */
void tfp_py_call(intptr_t frame);

/* cdef: end */

#endif
