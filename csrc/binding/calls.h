/* Calls of a library's functions with no cdata made and no trip through libffi.
 *
 * Every 64-bit calling convention passes an integer or a pointer in a word, and lets the caller
 * pass too many, so one call serves all such functions. The usual conventions also have a separate
 * bank of registers for floats, and pass or return a small struct in two registers of one bank. */
#ifndef TFP_PY_CALLS_H
#define TFP_PY_CALLS_H

#include <stdbool.h>
#include <stdint.h>

enum { TFP_PY_MAX_ARGUMENTS = 127 };

typedef struct tfp_py_call_frame {
    int64_t function, count;
    int64_t floats;    /* bit i for argument i, and bit TFP_PY_MAX_WORDS for the result */
    int64_t result[2]; /* only the bytes of the declared type have meaning */
    int64_t words[TFP_PY_MAX_ARGUMENTS];
} tfp_py_call_frame;

/* cdef: begin */

/* The most arguments that a function may take, and the most that a bank of registers holds. */
enum { TFP_PY_MAX_WORDS = 16, TFP_PY_BANK_SIZE = 8 };

/* Whether floats and results of two words are allowed. */
bool tfp_py_has_two_banks(void);

/* `frame` is the address of one. As cffi's own calls do, this gives up the GIL and saves errno. */
void tfp_py_call(intptr_t frame);

/* cdef: end */

#endif
