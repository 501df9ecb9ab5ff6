#include "mailbox.h"

#include "../memory/internal.h"

typedef int (*pending_call)(void *argument);

static struct {
    int (*add_pending_call)(pending_call call, void *argument);
    void *(*this_thread_state)(void);
    pending_call collect;
    atomic_bool open, collection_requested;
    atomic_int visitors; /* threads that are calling the interpreter's functions right now */
    tfp_py_letter *_Atomic letters;
} mailbox;

static void mailbox_forget_visitors(void) {
    mailbox.visitors = 0;
    mailbox.collection_requested = false;
}

void tfp_py_mailbox_open(void *add_pending_call, void *this_thread_state, void *collect) {
    mailbox.add_pending_call = (int (*)(pending_call, void *))(uintptr_t)add_pending_call;
    mailbox.this_thread_state = (void *(*)(void))(uintptr_t)this_thread_state;
    mailbox.collect = (pending_call)(uintptr_t)collect;
    tfp__on_fork(NULL, NULL, mailbox_forget_visitors);
    mailbox.open = true;
}

void tfp_py_mailbox_close(void) {
    mailbox.open = false;
    while (mailbox.visitors)
        tfp__yield();
}

tfp_py_letter *tfp_py_letter_new(int64_t recipient) {
    tfp_py_letter *letter = tfp__record_new(sizeof *letter);
    if (letter)
        letter->recipient = recipient;
    return letter;
}

static int mailbox_collect(void *argument) {
    mailbox.collection_requested = false;
    return mailbox.open && mailbox.letters ? mailbox.collect(argument) : 0;
}

void tfp_py_letter_post(void *data, size_t length, void *context) {
    tfp_py_letter *letter = context;
    letter->data = (uintptr_t)data;
    letter->length = length;
    letter->next = mailbox.letters;
    while (!atomic_compare_exchange_weak(&mailbox.letters, &letter->next, letter)) {
    }
    mailbox.visitors++;
    if (mailbox.open && !atomic_exchange(&mailbox.collection_requested, true) &&
        mailbox.add_pending_call(mailbox_collect, NULL))
        mailbox.collection_requested = false;
    mailbox.visitors--;
}

tfp_py_letter *tfp_py_letters_take(void) {
    return atomic_exchange(&mailbox.letters, NULL);
}

void tfp_py_letter_free(tfp_py_letter *letter) {
    tfp__record_free(letter, sizeof *letter);
}

typedef void (*gate_function)(void *data, size_t length);

static struct {
    _Atomic uintptr_t callback;
    _Atomic int64_t recipient;
} gates[TFP_PY_GATES];

static TFP__COLD void gate_enter(void *data, size_t length, int index) {
    uintptr_t callback = gates[index].callback;
    mailbox.visitors++;
    bool may_enter = mailbox.open && mailbox.this_thread_state();
    mailbox.visitors--;
    if (callback && may_enter) {
        ((gate_function)callback)(data, length);
    } else if (callback) {
        tfp_py_letter *letter = tfp_py_letter_new(gates[index].recipient);
        if (letter)
            tfp_py_letter_post(data, length, letter);
    }
}

/* The signature has no room for a context, so each gate is a function: gate_00000 and so on, named
 * by its index in base four. */
/* clang-format off */
#define GATES_4(X, n, i) X(n##0, (i) * 4) X(n##1, (i) * 4 + 1) X(n##2, (i) * 4 + 2) X(n##3, (i) * 4 + 3)
#define GATES_16(X, n, i) GATES_4(X, n##0, (i) * 4) GATES_4(X, n##1, (i) * 4 + 1) GATES_4(X, n##2, (i) * 4 + 2) GATES_4(X, n##3, (i) * 4 + 3)
#define GATES_64(X, n, i) GATES_16(X, n##0, (i) * 4) GATES_16(X, n##1, (i) * 4 + 1) GATES_16(X, n##2, (i) * 4 + 2) GATES_16(X, n##3, (i) * 4 + 3)
#define GATES_256(X, n, i) GATES_64(X, n##0, (i) * 4) GATES_64(X, n##1, (i) * 4 + 1) GATES_64(X, n##2, (i) * 4 + 2) GATES_64(X, n##3, (i) * 4 + 3)
#define EACH_GATE(X) GATES_256(X, gate_0, 0) GATES_256(X, gate_1, 1) GATES_256(X, gate_2, 2) GATES_256(X, gate_3, 3)
#define DEFINE_GATE(name, index) static void name(void *data, size_t length) { gate_enter(data, length, index); }
#define LIST_GATE(name, index) name,
EACH_GATE(DEFINE_GATE)
static const gate_function gate_functions[TFP_PY_GATES] = {EACH_GATE(LIST_GATE)};
/* clang-format on */

uintptr_t tfp_py_gate_set(int index, uintptr_t callback, int64_t recipient) {
    gates[index].recipient = recipient;
    gates[index].callback = callback;
    return (uintptr_t)gate_functions[index];
}
