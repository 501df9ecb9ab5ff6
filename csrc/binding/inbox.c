#include "inbox.h"

#include "../memory/internal.h"
#include "interpreter.h"

enum { INBOX_IDLE_SECONDS = 2, GATES_PER_TABLE = 1024 };

typedef struct envelope {
    struct envelope *next;
    tfp_py_message message;
} envelope;

typedef struct gate {
    uintptr_t callback;
    int64_t recipient;
    struct gate *next_free;
} gate;

typedef struct gate_table {
    struct gate_table *older;
    uintptr_t code;
    uint32_t first;
    gate gates[GATES_PER_TABLE];
} gate_table;

typedef enum { THREAD_ABSENT, THREAD_RUNNING, THREAD_ENDED, THREAD_BEING_JOINED } thread_phase;

static struct {
    tfp__object_lock lock; /* guards the rest */
    tfp__condition has_work, made_progress;
    void (*serve)(void);
    tfp__os_thread thread;
    thread_phase phase;
    unsigned pauses;
    bool closed;
    int64_t requests, served;
    envelope *_Atomic first, *last;
    gate_table *tables;
    gate *first_free, *last_free;
} inbox = {.has_work = TFP__CONDITION_INIT, .made_progress = TFP__CONDITION_INIT};

static TFP__THREAD_LOCAL bool is_inbox_thread;

/* ---- The thread ---- */

static void inbox_main(void) {
    is_inbox_thread = true;
    tfp__lock(&inbox.lock.mutex);
    for (bool idle = false; inbox.served < inbox.requests || !(idle || inbox.pauses);) {
        int64_t requests = inbox.requests;
        if (inbox.served == requests) {
            idle = !tfp__wait(&inbox.has_work, &inbox.lock.mutex,
                              tfp__now() + INBOX_IDLE_SECONDS * TFP__SECOND);
            continue;
        }
        tfp__unlock(&inbox.lock.mutex);
        tfp_py_call_in_python(inbox.serve);
        tfp__lock(&inbox.lock.mutex);
        inbox.served = requests;
        idle = false;
        tfp__wake_all(&inbox.made_progress);
    }
    inbox.phase = THREAD_ENDED;
    tfp__wake_all(&inbox.made_progress);
    tfp__unlock(&inbox.lock.mutex);
}

/* Needs the lock, and drops it meanwhile. A thread that has left inbox_main needs no GIL to end. */
static void join_ended_thread(void) {
    while (inbox.phase == THREAD_BEING_JOINED)
        tfp__wait(&inbox.made_progress, &inbox.lock.mutex, TFP__FOREVER);
    if (inbox.phase != THREAD_ENDED)
        return;
    inbox.phase = THREAD_BEING_JOINED;
    tfp__unlock(&inbox.lock.mutex);
    tfp__os_thread_join(&inbox.thread);
    tfp__lock(&inbox.lock.mutex);
    inbox.phase = THREAD_ABSENT;
    tfp__wake_all(&inbox.made_progress);
}

/* Needs the lock. */
static bool request_service(void) {
    join_ended_thread();
    if (inbox.pauses)
        return false;
    if (inbox.phase == THREAD_ABSENT && !tfp__os_thread_start(&inbox.thread, inbox_main))
        return false;
    inbox.phase = THREAD_RUNNING;
    inbox.requests++;
    tfp__wake_one(&inbox.has_work);
    return true;
}

/* The messages were for the parent, which will see to them. */
static void inbox_in_child(tfp__object_lock *lock) {
    (void)lock;
    inbox.has_work = inbox.made_progress = (tfp__condition)TFP__CONDITION_INIT;
    inbox.phase = is_inbox_thread ? THREAD_RUNNING : THREAD_ABSENT;
    inbox.pauses = inbox.closed;
    inbox.served = inbox.requests;
    inbox.first = NULL;
}

void tfp_py_inbox_open(void (*serve)(void)) {
    inbox.serve = serve;
    tfp__object_lock_init(&inbox.lock, inbox_in_child);
}

bool tfp_py_inbox_wake(void) {
    if (is_inbox_thread || !tfp_background())
        return false;
    tfp__lock(&inbox.lock.mutex);
    bool will_serve = request_service();
    tfp__unlock(&inbox.lock.mutex);
    return will_serve;
}

void tfp_py_threads_drain(void) {
    void *gil = tfp_py_gil_drop(true);
    tfp__lock(&inbox.lock.mutex);
    for (int64_t requests = inbox.requests; !is_inbox_thread && inbox.served < requests;)
        tfp__wait(&inbox.made_progress, &inbox.lock.mutex, TFP__FOREVER);
    tfp__unlock(&inbox.lock.mutex);
    tfp_drain();
    tfp_py_gil_take(gil);
}

void tfp_py_threads_help(void) {
    void *gil = tfp_py_gil_drop(true);
    tfp__worker_help();
    tfp_py_gil_take(gil);
}

static void pause_threads(int64_t deadline) {
    void *gil = tfp_py_gil_drop(true);
    tfp__lock(&inbox.lock.mutex);
    inbox.pauses++;
    tfp__wake_one(&inbox.has_work);
    while (!is_inbox_thread && inbox.phase == THREAD_RUNNING &&
           tfp__wait(&inbox.made_progress, &inbox.lock.mutex, deadline))
        continue;
    join_ended_thread();
    tfp__unlock(&inbox.lock.mutex);
    tfp__worker_pause();
    tfp_py_gil_take(gil);
}

/* A deallocator may be waiting for a lock that the forking thread holds, such as logging's. */
void tfp_py_threads_pause(void) {
    pause_threads(tfp__now() + TFP__SECOND);
}

void tfp_py_threads_resume(void) {
    tfp__worker_resume();
    tfp__lock(&inbox.lock.mutex);
    inbox.pauses--;
    if (inbox.first)
        request_service();
    tfp__unlock(&inbox.lock.mutex);
}

void tfp_py_set_background(bool enabled) {
    void *gil = tfp_py_gil_drop(!enabled);
    tfp_set_background(enabled);
    tfp_py_gil_take(gil);
    if (!enabled) {
        pause_threads(TFP__FOREVER);
        tfp_py_threads_resume();
    }
}

void tfp_py_threads_close(void) {
    tfp__lock(&inbox.lock.mutex);
    inbox.closed = true;
    tfp__unlock(&inbox.lock.mutex);
    pause_threads(TFP__FOREVER);
}

/* ---- Messages ---- */

void *tfp_py_envelope_new(int64_t recipient) {
    envelope *made = tfp__record_new(sizeof *made);
    if (made)
        made->message.recipient = recipient;
    return made;
}

/* Needs the lock. */
static void inbox_add(envelope *posted, void *data, size_t length) {
    posted->message.data = (uintptr_t)data;
    posted->message.length = length;
    if (inbox.first)
        inbox.last->next = posted;
    else
        inbox.first = posted;
    inbox.last = posted;
    request_service();
}

void tfp_py_post(void *data, size_t length, void *context) {
    tfp__lock(&inbox.lock.mutex);
    inbox_add(context, data, length);
    tfp__unlock(&inbox.lock.mutex);
}

void tfp_py_give_back(void *context) {
    envelope *given = context;
    if (tfp_py_decref_here((uintptr_t)(given->message.recipient - TFP_PY_LENT)))
        tfp__record_free(given, sizeof *given);
    else
        tfp_py_post(NULL, 0, given);
}

tfp_py_message tfp_py_inbox_take(void) {
    tfp__lock(&inbox.lock.mutex);
    envelope *taken = inbox.first;
    inbox.first = taken ? taken->next : NULL;
    tfp__unlock(&inbox.lock.mutex);
    tfp_py_message message = taken ? taken->message : (tfp_py_message){0};
    tfp__record_free(taken, sizeof *taken);
    return message;
}

bool tfp_py_inbox_has_messages(void) {
    return inbox.first;
}

/* ---- Gates. Their signature has no room for a context, so each is a function of its own. ---- */

/* False if there is no memory for a message. */
static bool gate_try(void *data, size_t length, uint32_t number) {
    tfp__lock(&inbox.lock.mutex);
    gate_table *table = inbox.tables;
    while (number < table->first)
        table = table->older;
    gate entered = inbox.closed ? (gate){0} : table->gates[number - table->first];
    bool posts = entered.callback && !tfp_py_is_python_thread();
    envelope *posted = posts ? tfp_py_envelope_new(entered.recipient) : NULL;
    if (posted)
        inbox_add(posted, data, length);
    tfp__unlock(&inbox.lock.mutex);
    if (entered.callback && !posts)
        ((void (*)(void *, size_t))entered.callback)(data, length);
    return posted || !posts;
}

static void gate_enter(void *data, size_t length, uint32_t number) {
    while (!gate_try(data, length, number)) /* a deallocator has no way to fail */
        tfp__yield();
}

/* The oldest is reused first, so that a late call of a closed gate most likely finds it closed. */
static void gate_free(gate *freed) {
    *freed = (gate){0};
    *(inbox.first_free ? &inbox.last_free->next_free : &inbox.first_free) = freed;
    inbox.last_free = freed;
}

static void gates_add(void) {
    uint32_t first = inbox.tables ? inbox.tables->first + GATES_PER_TABLE : 0;
    gate_table *table = tfp__record_new(sizeof *table);
    void *code = table ? tfp__thunks_new(gate_enter, first, GATES_PER_TABLE) : NULL;
    if (!code) {
        tfp__record_free(table, sizeof *table);
        return;
    }
    table->older = inbox.tables;
    table->code = (uintptr_t)code;
    table->first = first;
    inbox.tables = table;
    for (size_t i = 0; i < GATES_PER_TABLE; i++)
        gate_free(&table->gates[i]);
}

uintptr_t tfp_py_gate_open(uintptr_t callback, int64_t recipient) {
    tfp__lock(&inbox.lock.mutex);
    if (!inbox.first_free)
        gates_add();
    gate *opened = inbox.first_free;
    uintptr_t code = 0;
    if (opened) {
        gate_table *table = inbox.tables;
        while ((uintptr_t)opened - (uintptr_t)table->gates >= sizeof table->gates)
            table = table->older;
        inbox.first_free = opened->next_free;
        *opened = (gate){callback, recipient, NULL};
        code = table->code + (uintptr_t)(opened - table->gates) * TFP__THUNK_SIZE;
    }
    tfp__unlock(&inbox.lock.mutex);
    return code;
}

void tfp_py_gate_close(uintptr_t code) {
    tfp__lock(&inbox.lock.mutex);
    gate_table *table = inbox.tables;
    while (code - table->code >= GATES_PER_TABLE * TFP__THUNK_SIZE)
        table = table->older;
    gate_free(&table->gates[(code - table->code) / TFP__THUNK_SIZE]);
    tfp__unlock(&inbox.lock.mutex);
}
