/* The one door to the operating system. platform.c implements it for Linux. */
#ifndef TFP_PLATFORM_H
#define TFP_PLATFORM_H

#include "../tfptr.h"

#include <pthread.h>

/* glibc keeps room for a few such variables in libraries loaded later; they cost no call. */
#ifdef __GLIBC__
#define TFP__THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#else
#define TFP__THREAD_LOCAL _Thread_local
#endif

#pragma GCC visibility push(hidden)

typedef pthread_mutex_t tfp__mutex;
typedef pthread_cond_t tfp__condition;
#define TFP__MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#define TFP__CONDITION_INIT PTHREAD_COND_INITIALIZER
#define TFP__FOREVER INT64_MAX
#define TFP__SECOND INT64_C(1000000000)

void tfp__lock(tfp__mutex *mutex);
void tfp__unlock(tfp__mutex *mutex);
void tfp__wake_one(tfp__condition *condition);
void tfp__wake_all(tfp__condition *condition);
/* Returns false once `deadline`, in tfp__now's time, has passed. May wake for no reason. */
bool tfp__wait(tfp__condition *condition, tfp__mutex *mutex, int64_t deadline);
void tfp__yield(void);

int64_t tfp__now(void);         /* monotonic nanoseconds */
int64_t tfp__now_roughly(void); /* quicker, and up to a scheduler tick behind */
int64_t tfp__wall_micros(void); /* since the Unix epoch */

typedef struct tfp__os_thread {
    pthread_t handle;
    long kernel_id;
    void (*run)(void);
} tfp__os_thread;

bool tfp__os_thread_start(tfp__os_thread *thread, void (*run)(void));
/* Returns only when the kernel no longer lists the thread. */
void tfp__os_thread_join(tfp__os_thread *thread);

/* Runs `run(job)` here and, if one can start, also on a thread that lasts for this call. */
void tfp__run_on_two_threads(void *(*run)(void *), void *job);

/* As memcpy, for bytes that will have left the cache before they are read. It does not fetch the
 * target first, which saves a third of the traffic. */
void tfp__copy_past_cache(char *target, const char *source, size_t size);

/* One per-thread exit handler for the whole runtime. */
bool tfp__thread_exit_install(void (*on_exit)(void *value));
bool tfp__thread_exit_arm(void *value);
void tfp__thread_exit_remove(void);
bool tfp__on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

void tfp__pages_want_huge(void *memory, size_t size);
void tfp__pages_discard(void *memory, size_t size);
bool tfp__malloc_trim(void);
size_t tfp__anonymous_resident_bytes(void);

typedef struct tfp__machine_memory {
    size_t total, available;
} tfp__machine_memory;

/* `root` is "" except in tests, which lay out a file system of their own. */
tfp__machine_memory tfp__machine_memory_read(const char *root);

/* Keeps the library that holds `code` loaded for good. False if no library holds it. */
bool tfp__library_keep(void *code);

/* `count` functions, TFP__THUNK_SIZE bytes apart, that last for ever. Each takes two words, and
 * calls `target` with them and its own number, from `first`. NULL if the system or the processor
 * does not allow it. */
enum { TFP__THUNK_SIZE = 32 };
void *tfp__thunks_new(void (*target)(void *, size_t, uint32_t), uint32_t first, uint32_t count);

#pragma GCC visibility pop
#endif
