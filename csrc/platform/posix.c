/* Linux and macOS. */
#include "platform.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* Defined at the end of this file, or else by linux.c. */
static void thread_enter_background(void);

/* procfs.c or apple.c defines these. */
static long thread_kernel_id(void);
static bool kernel_lists_thread(long kernel_id);
static void condition_set_up(pthread_cond_t *condition);
static int condition_wait_until(pthread_cond_t *condition, tfp__mutex *mutex, int64_t deadline);

void tfp__lock(tfp__mutex *mutex) {
    pthread_mutex_lock(mutex);
}

bool tfp__try_lock(tfp__mutex *mutex) {
    return pthread_mutex_trylock(mutex) == 0;
}

void tfp__unlock(tfp__mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void tfp__wake_one(tfp__condition *condition) {
    if (condition->is_set_up)
        pthread_cond_signal(&condition->handle);
}

void tfp__wake_all(tfp__condition *condition) {
    if (condition->is_set_up)
        pthread_cond_broadcast(&condition->handle);
}

/* A thread cancelled inside the runtime would leave a lock held, so no call here acts on that. */
static int cancellation_off(void) {
    int previous;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous);
    return previous;
}

static void cancellation_restore(int previous) {
    pthread_setcancelstate(previous, &previous);
}

static struct timespec timespec_of(int64_t nanoseconds) {
    return (struct timespec){nanoseconds / TFP__SECOND, nanoseconds % TFP__SECOND};
}

bool tfp__wait(tfp__condition *condition, tfp__mutex *mutex, int64_t deadline) {
    if (!condition->is_set_up) {
        condition_set_up(&condition->handle);
        condition->is_set_up = true;
    }
    int cancellation = cancellation_off();
    int error = deadline == TFP__FOREVER
                    ? pthread_cond_wait(&condition->handle, mutex)
                    : condition_wait_until(&condition->handle, mutex, deadline);
    cancellation_restore(cancellation);
    return error == 0;
}

void tfp__once(tfp__once_flag *flag, void (*run)(void)) {
    pthread_once(flag, run);
}

void tfp__yield(void) {
    sched_yield();
}

static int64_t clock_nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * TFP__SECOND + now.tv_nsec;
}

int64_t tfp__now(void) {
    return clock_nanoseconds(CLOCK_MONOTONIC);
}

int64_t tfp__wall_micros(void) {
    return clock_nanoseconds(CLOCK_REALTIME) / 1000;
}

/* ---- Threads ---- */

uintptr_t tfp__thread_id(void) {
    return (uintptr_t)pthread_self();
}

static void *os_thread_main(void *argument) {
    tfp__os_thread *thread = argument;
    thread->kernel_id = thread_kernel_id();
    thread_enter_background();
    thread->run();
    return NULL;
}

static bool start_without_signals(pthread_t *handle, void *(*run)(void *), void *argument) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(handle, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error == 0;
}

bool tfp__os_thread_start(tfp__os_thread *thread, void (*run)(void)) {
    thread->run = run;
    return start_without_signals(&thread->handle, os_thread_main, thread);
}

void tfp__os_thread_join(tfp__os_thread *thread) {
    int cancellation = cancellation_off();
    pthread_join(thread->handle, NULL);
    cancellation_restore(cancellation);
    /* The join returns a moment before /proc stops counting the thread. A debugger can hold it
     * there for longer, so the wait is bounded. */
    int64_t deadline = tfp__now() + TFP__SECOND / 10;
    while (kernel_lists_thread(thread->kernel_id) && tfp__now() < deadline)
        sched_yield();
}

void tfp__run_on_two_threads(void *(*run)(void *), void *job) {
    pthread_t helper;
    int cancellation = cancellation_off();
    bool has_helper = start_without_signals(&helper, run, job);
    run(job);
    if (has_helper)
        pthread_join(helper, NULL);
    cancellation_restore(cancellation);
}

bool tfp__run_detached(void *(*run)(void *), void *job) {
    pthread_t thread;
    return start_without_signals(&thread, run, job) && !pthread_detach(thread);
}

static pthread_key_t thread_exit_key;
static void (*thread_exit_handler)(void);

static void thread_exits(void *unused) {
    (void)unused;
    thread_exit_handler();
}

bool tfp__thread_exit_install(void (*on_exit)(void)) {
    thread_exit_handler = on_exit;
    return pthread_key_create(&thread_exit_key, thread_exits) == 0;
}

bool tfp__thread_exit_arm(void) {
    return pthread_setspecific(thread_exit_key, &thread_exit_key) == 0;
}

void tfp__thread_exit_remove(void) {
    pthread_key_delete(thread_exit_key);
}

void tfp__on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}

bool tfp__threads_outlive_destructors(void) {
    return true;
}

/* ---- Pages and libraries ---- */

size_t tfp__page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

void *tfp__pages_map(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void tfp__pages_unmap(void *pages, size_t size) {
    munmap(pages, size);
}

bool tfp__pages_make_code(void *pages, size_t size) {
    __builtin___clear_cache((char *)pages, (char *)pages + size);
    return mprotect(pages, size, PROT_READ | PROT_EXEC) == 0;
}

bool tfp__library_keep(void *code) {
    Dl_info library;
    if (!dladdr(code, &library))
        return false;
    /* This fails only for the main program, which stays anyway. */
    void *handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    if (handle)
        dlclose(handle);
    return true;
}

/* ---- What linux.c does better ---- */

#ifndef TFP__LINUX
static void thread_enter_background(void) {
}

int64_t tfp__now_roughly(void) {
    return tfp__now();
}

bool tfp__barrier_all_threads(void) {
    return true; /* see TFP__ORDER_BEFORE_BARRIER */
}

void tfp__pages_want_huge(void *pages, size_t size) {
    (void)pages, (void)size;
}

void tfp__pages_populate(void *pages, size_t size) {
    (void)pages, (void)size;
}

/* Unlike advice, a new mapping frees the pages at once, and is sure to hold zeros. */
bool tfp__pages_discard(void *pages, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return mmap(pages, size, PROT_READ | PROT_WRITE, flags, -1, 0) == pages;
}

bool tfp__malloc_trim(void) {
    return false;
}
#endif
