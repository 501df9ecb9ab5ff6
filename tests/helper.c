/* A foreign library for the tests: deallocators that count or wait, and threads that call back. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int freed, waiting, proceed;

int freed_count(void) {
    return freed;
}

void counting_free(void *data) {
    free(data);
    freed++;
}

int is_waiting(void) {
    return waiting;
}

void let_proceed(void) {
    proceed = 1;
}

/* Counts only if another thread calls let_proceed within ten seconds. */
void waiting_free(void *data) {
    (void)data;
    waiting = 1;
    for (int i = 0; i < 10000 && !proceed; i++)
        usleep(1000);
    freed += atomic_exchange(&proceed, 0);
    waiting = 0;
}

typedef void (*deallocator)(void *data, size_t length);

static void *call_once(void *function) {
    ((deallocator)function)(NULL, 7);
    return NULL;
}

static void *call_for_ever(void *function) {
    for (;; usleep(200))
        call_once(function);
    return NULL;
}

void call_on_thread(void *function) {
    pthread_t thread;
    pthread_create(&thread, NULL, call_once, function);
    pthread_join(thread, NULL);
}

void keep_calling_on_thread(void *function) {
    pthread_t thread;
    pthread_create(&thread, NULL, call_for_ever, function);
    pthread_detach(thread);
}

static void *called_at_exit;

static void after_python(void) {
    call_once(called_at_exit);
    call_on_thread(called_at_exit);
}

void call_after_python_has_exited(void *function) {
    called_at_exit = function;
    atexit(after_python);
}
