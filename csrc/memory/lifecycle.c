/* Threads coming and going, fork, trimming, shutdown and unloading. */
#include "internal.h"

size_t tfp__page_bytes;
bool tfp__under_valgrind;
TFP__THREAD_LOCAL tfp__attachment tfp__attached;
_Atomic uint64_t tfp__epoch = 1;
static TFP__THREAD_LOCAL bool thread_is_exiting;

static atomic_bool threads_can_attach;
/* The outermost lock. It keeps a thread's record from going while another thread is using it. */
tfp__mutex tfp__thread_exit_mutex = TFP__MUTEX_INIT;
static tfp__mutex object_locks_mutex = TFP__MUTEX_INIT;
static tfp__link object_locks;

static void thread_forget(tfp__thread *thread) {
    tfp__registry_remove(thread);
    tfp__system_release(thread, sizeof *thread);
}

static void thread_detach(tfp__thread *thread) {
    tfp__cache_empty(thread);
    thread_forget(thread);
}

/* Goes by the id: if the system has reset the thread's variables, it may have attached twice. */
static void on_thread_exit(void) {
    thread_is_exiting = true;
    tfp__attached = (tfp__attachment){0};
    tfp__lock(&tfp__thread_exit_mutex);
    for (tfp__thread *kept = NULL, *thread; (thread = tfp__registry_next(kept));) {
        if (thread->id == tfp__thread_id())
            thread_detach(thread);
        else
            kept = thread;
    }
    tfp__unlock(&tfp__thread_exit_mutex);
}

tfp__thread *tfp__thread_attach(void) {
    tfp__start();
    if (thread_is_exiting || !threads_can_attach || !tfp__thread_exit_arm())
        return NULL;
    tfp__thread *thread = tfp__system_allocate(sizeof *thread, true);
    if (!thread)
        return NULL;
    thread->use = TFP__CACHE_USED;
    thread->id = tfp__thread_id();
    tfp__registry_add(thread);
    tfp__attached = (tfp__attachment){thread, tfp__epoch};
    return thread;
}

void tfp__object_lock_init(tfp__object_lock *lock, void (*in_child)(tfp__object_lock *lock)) {
    tfp__start();
    *lock = (tfp__object_lock){.mutex = TFP__MUTEX_INIT, .in_child = in_child};
    tfp__lock(&object_locks_mutex);
    tfp__list_push(&object_locks, &lock->link);
    tfp__unlock(&object_locks_mutex);
}

void tfp__object_lock_destroy(tfp__object_lock *lock) {
    tfp__lock(&object_locks_mutex);
    tfp__list_remove(&lock->link);
    tfp__unlock(&object_locks_mutex);
}

static void each_object_mutex(void (*apply)(tfp__mutex *mutex)) {
    TFP__EACH(link, &object_locks) {
        apply(&TFP__CONTAINER(link, tfp__object_lock, link)->mutex);
    }
}

static void each_runtime_mutex(void (*apply)(tfp__mutex *mutex)) {
    apply(&tfp__registry_mutex);
    tfp__cells_each_mutex(apply);
    tfp__heaps_each_mutex(apply);
    apply(&tfp__worker_mutex);
}

static void before_fork(void) {
    tfp__start(); /* a child that found the start unfinished would install these handlers again */
    tfp__worker_pause();
    /* With the thread gone, nothing would empty the caches in either process. */
    tfp__cells_reclaim(false);
    tfp__heaps_trim();
    tfp__lock(&tfp__thread_exit_mutex);
    tfp__lock(&object_locks_mutex);
    each_object_mutex(tfp__lock);
    each_runtime_mutex(tfp__lock);
}

static void after_fork_in_parent(void) {
    each_runtime_mutex(tfp__unlock);
    each_object_mutex(tfp__unlock);
    tfp__unlock(&object_locks_mutex);
    tfp__unlock(&tfp__thread_exit_mutex);
    tfp__worker_resume();
}

static void after_fork_in_child(void) {
    tfp__worker_in_child();
    each_runtime_mutex(tfp__unlock);
    /* The lost threads may have been halfway through a free list, so their cells stay unused. */
    for (tfp__thread *kept = NULL, *thread; (thread = tfp__registry_next(kept));) {
        if (thread == tfp__thread_current())
            kept = thread;
        else
            thread_forget(thread);
    }
    TFP__EACH(link, &object_locks) {
        tfp__object_lock *lock = TFP__CONTAINER(link, tfp__object_lock, link);
        if (lock->in_child)
            lock->in_child(lock);
    }
    each_object_mutex(tfp__unlock);
    tfp__unlock(&object_locks_mutex);
    tfp__unlock(&tfp__thread_exit_mutex);
}

static void start_once(void) {
    tfp__page_bytes = tfp__page_size();
    tfp__under_valgrind = RUNNING_ON_VALGRIND;
    tfp__cells_start();
    tfp__on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
    threads_can_attach = !tfp__under_valgrind && tfp__thread_exit_install(on_thread_exit);
}

void tfp__start(void) {
    static tfp__once_flag once = TFP__ONCE_INIT;
    tfp__once(&once, start_once);
}

bool tfp_trim(void) {
    tfp__start();
    tfp__cells_reclaim(false);
    bool released = tfp__heaps_trim();
    return tfp__malloc_trim() || released;
}

void tfp__reclaim(tfp_status refusal) {
    tfp__worker_help();
    if (refusal != TFP_LIMIT) /* free memory does not count against max_bytes */
        tfp_trim();
}

tfp_status tfp_shutdown(void) {
    tfp__start();
    tfp__worker_pause();
    tfp__lock(&tfp__thread_exit_mutex);
    tfp__epoch++;
    for (tfp__thread *thread; (thread = tfp__registry_next(NULL));)
        thread_detach(thread);
    tfp__unlock(&tfp__thread_exit_mutex);
    tfp_trim();
    tfp__worker_resume();
    return tfp__system_bytes() ? TFP_BUSY : TFP_OK;
}

/* At exit or dlclose. Other threads may still be running, so this frees nothing: it only makes sure
 * that no thread is left to run code that is about to go. It comes after the embedder's
 * destructors. */
__attribute__((destructor(101))) static void on_unload(void) {
    if (!tfp__threads_outlive_destructors())
        return;
    tfp__worker_pause();
    if (atomic_exchange(&threads_can_attach, false))
        tfp__thread_exit_remove();
}
