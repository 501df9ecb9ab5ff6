/* The one door to the operating system. platform.c chooses the files that implement it.
 *
 * -DTFP_PLAIN_POSIX does without Linux's extras, so that Linux can test the code that macOS runs.
 */
#ifndef TFP_PLATFORM_H
#define TFP_PLATFORM_H

#include "../tfptr.h"

#include <stdatomic.h>

_Static_assert(sizeof(void *) == 8, "tfptr needs a 64-bit system");

#if defined(__linux__) && !defined(TFP_PLAIN_POSIX)
#define TFP__LINUX
#endif

#ifdef _WIN32
typedef struct tfp__windows_word {
    void *word;
} tfp__mutex, tfp__condition, tfp__once_flag;
typedef void *tfp__thread_handle;
#define TFP__MUTEX_INIT {0}
#define TFP__CONDITION_INIT {0}
#define TFP__ONCE_INIT {0}
#else
#include <pthread.h>

typedef pthread_mutex_t tfp__mutex;
typedef struct tfp__condition {
    pthread_cond_t handle;
    atomic_bool is_set_up; /* by the first wait, since no initialiser can choose the clock */
} tfp__condition;
typedef pthread_once_t tfp__once_flag;
typedef pthread_t tfp__thread_handle;
#define TFP__MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#define TFP__CONDITION_INIT {.is_set_up = false}
#define TFP__ONCE_INIT PTHREAD_ONCE_INIT
#endif

/* What a store needs, to be ordered by tfp__barrier_all_threads. Plain POSIX has no such barrier,
 * so there each store must order itself. */
#if defined(TFP__LINUX) || defined(_WIN32)
#define TFP__ORDER_BEFORE_BARRIER memory_order_relaxed
#else
#define TFP__ORDER_BEFORE_BARRIER memory_order_seq_cst
#endif

/* glibc keeps room for a few such variables in libraries loaded later; they cost no call. */
#ifdef __GLIBC__
#define TFP__THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#else
#define TFP__THREAD_LOCAL _Thread_local
#endif

/* The address of `free` that other libraries see. On Windows the name is only a local stub's. */
#ifdef _WIN32
extern void (*__imp_free)(void *);
#define TFP__LIBC_FREE ((uintptr_t)__imp_free)
#else
#define TFP__LIBC_FREE ((uintptr_t)free)
#endif

#pragma GCC visibility push(hidden)

#define TFP__FOREVER INT64_MAX
#define TFP__SECOND INT64_C(1000000000)

void tfp__lock(tfp__mutex *mutex);
bool tfp__try_lock(tfp__mutex *mutex);
void tfp__unlock(tfp__mutex *mutex);
void tfp__wake_one(tfp__condition *condition);
void tfp__wake_all(tfp__condition *condition);
/* Returns false once `deadline`, in tfp__now's time, has passed. May wake for no reason. */
bool tfp__wait(tfp__condition *condition, tfp__mutex *mutex, int64_t deadline);
void tfp__yield(void);
void tfp__once(tfp__once_flag *flag, void (*run)(void));

int64_t tfp__now(void);         /* monotonic nanoseconds */
int64_t tfp__now_roughly(void); /* quicker, and up to a scheduler tick behind */
int64_t tfp__wall_micros(void); /* since the Unix epoch */

/* No two living threads have the same. */
uintptr_t tfp__thread_id(void);

/* Sets these for the calling thread's stack, or leaves them if that is unknown. It may be slow. */
void tfp__stack_bounds(void **lowest, size_t *size);

typedef struct tfp__os_thread {
    tfp__thread_handle handle;
    long kernel_id;
    void (*run)(void);
} tfp__os_thread;

bool tfp__os_thread_start(tfp__os_thread *thread, void (*run)(void));
/* Returns only when the kernel no longer lists the thread. */
void tfp__os_thread_join(tfp__os_thread *thread);

/* Runs `run(job)` here and, if one can start, also on a thread that lasts for this call. */
void tfp__run_on_two_threads(void *(*run)(void *), void *job);

/* Runs `run(job)` on a thread that nobody waits for. False if none can start. */
bool tfp__run_detached(void *(*run)(void *), void *job);

/* As memcpy, for bytes that will have left the cache before they are read. It does not fetch the
 * target first, which saves a third of the traffic. */
void tfp__copy_past_cache(char *target, const char *source, size_t size);

/* One per-thread exit handler for the whole runtime. It runs on each thread that has armed it, by
 * which time macOS may have reset that thread's thread-local variables. */
bool tfp__thread_exit_install(void (*on_exit)(void));
bool tfp__thread_exit_arm(void);
void tfp__thread_exit_remove(void);
/* Does nothing where there is no fork. */
void tfp__on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
/* Whether other threads still run while this code's destructors do. Not so in a Windows DLL. */
bool tfp__threads_outlive_destructors(void);

/* Acts as a full memory barrier on every thread; false if the system refuses. */
bool tfp__barrier_all_threads(void);

size_t tfp__page_size(void);
/* Zeroed pages, or NULL. */
void *tfp__pages_map(size_t size);
void tfp__pages_unmap(void *pages, size_t size);
/* Two hints: that huge pages suit, and that all of these are about to be written. */
void tfp__pages_want_huge(void *pages, size_t size);
void tfp__pages_populate(void *pages, size_t size);
/* Lets the system have the pages until their next use. Returns whether they now hold zeros. */
bool tfp__pages_discard(void *pages, size_t size);
/* Makes written pages read-only and executable. */
bool tfp__pages_make_code(void *pages, size_t size);
bool tfp__malloc_trim(void);
size_t tfp__anonymous_resident_bytes(void);

typedef struct tfp__machine_memory {
    size_t total, available;
} tfp__machine_memory;

/* As far as this process's container lets it have. */
tfp__machine_memory tfp__machine_memory_read(void);
/* The same on Linux, for tests, which lay out a file system of their own under `root`. */
tfp__machine_memory tfp__machine_memory_under(const char *root);

/* Keeps the library that holds `code` loaded for good. False if no library holds it. */
bool tfp__library_keep(void *code);

/* `count` functions, TFP__THUNK_SIZE bytes apart, that last for ever. Each takes two words, and
 * calls `target` with them and its own number, from `first`. NULL if the system or the processor
 * does not allow it. */
enum { TFP__THUNK_SIZE = 32 };
void *tfp__thunks_new(void (*target)(void *, size_t, uint32_t), uint32_t first, uint32_t count);

#pragma GCC visibility pop
#endif
