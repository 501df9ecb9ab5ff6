#include "calls.h"

#include "interpreter.h"

#include <string.h>

#if defined(__aarch64__) || (defined(__x86_64__) && !defined(_WIN32))
#define TWO_BANKS true
#else
#define TWO_BANKS false
#endif

#define EIGHT_OF(type) type, type, type, type, type, type, type, type
#define EIGHT(at) (at)[0], (at)[1], (at)[2], (at)[3], (at)[4], (at)[5], (at)[6], (at)[7]
#define WORD_TYPES EIGHT_OF(int64_t), EIGHT_OF(int64_t)

typedef struct word_pair {
    int64_t first, second;
} word_pair;

typedef struct float_pair {
    double first, second;
} float_pair;

bool tfp_py_has_two_banks(void) {
    return TWO_BANKS;
}

static inline void call_with(tfp_py_call_frame *frame, const int64_t *words, const double *floats) {
    intptr_t function = (intptr_t)frame->function;
    if (!TWO_BANKS) {
        frame->result[0] = ((int64_t (*)(WORD_TYPES))function)(EIGHT(words), EIGHT(words + 8));
    } else if (frame->floats >> TFP_PY_MAX_WORDS) {
        float_pair result = ((float_pair (*)(WORD_TYPES, EIGHT_OF(double)))function)(
            EIGHT(words), EIGHT(words + 8), EIGHT(floats));
        memcpy(frame->result, &result, sizeof result);
    } else {
        word_pair result = ((word_pair (*)(WORD_TYPES, EIGHT_OF(double)))function)(
            EIGHT(words), EIGHT(words + 8), EIGHT(floats));
        frame->result[0] = result.first;
        frame->result[1] = result.second;
    }
}

void tfp_py_call(intptr_t address) {
    tfp_py_call_frame *frame = (tfp_py_call_frame *)address;
    double floats[TFP_PY_BANK_SIZE] = {0};
    /* The words close up. Those past the last are left as they are, and the function ignores them.
     */
    for (int i = 0, word = 0, bank = 0; frame->floats && i < frame->count; i++) {
        if (frame->floats >> i & 1)
            memcpy(&floats[bank++], &frame->words[i], sizeof(double));
        else
            frame->words[word++] = frame->words[i];
    }
    void *gil = tfp_py_gil_drop(true);
    tfp_py_errno_restore();
    call_with(frame, frame->words, floats);
    tfp_py_errno_save();
    tfp_py_gil_take(gil);
}
