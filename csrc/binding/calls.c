#include "calls.h"

#include "interpreter.h"

#define FOUR_TYPES int64_t, int64_t, int64_t, int64_t
#define FOUR_WORDS(first) words[first], words[first + 1], words[first + 2], words[first + 3]

typedef int64_t word_function(FOUR_TYPES, FOUR_TYPES, FOUR_TYPES, FOUR_TYPES);

void tfp_py_call(intptr_t address) {
    tfp_py_call_frame *frame = (tfp_py_call_frame *)address;
    word_function *function = (word_function *)(intptr_t)frame->function;
    int64_t words[TFP_PY_MAX_WORDS];
    for (int i = 0; i < TFP_PY_MAX_WORDS; i++)
        words[i] = i < frame->count ? frame->words[i] : 0;
    void *gil = tfp_py_gil_drop(true);
    tfp_py_errno_restore();
    frame->result = function(FOUR_WORDS(0), FOUR_WORDS(4), FOUR_WORDS(8), FOUR_WORDS(12));
    tfp_py_errno_save();
    tfp_py_gil_take(gil);
}
