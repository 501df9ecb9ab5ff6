/* The C tests' harness. check.c has main(), which runs each TEST, or those named as arguments.
 *
 * A test starts on a cold runtime with default settings and a counting memory hook. It fails unless
 * the runtime can then shut down with every byte returned. */
#ifndef CHECK_H
#define CHECK_H

#include "tfptr.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define TEST(name)                                                                                 \
    static void test_##name(void);                                                                 \
    __attribute__((constructor)) static void register_##name(void) {                               \
        check_register(#name, test_##name, __LINE__);                                              \
    }                                                                                              \
    static void test_##name(void)

/* A failed check, on any thread, prints its place and aborts. */
#define CHECK(condition) ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, #condition))
#define CHECK_EQ(left, right)                                                                      \
    check_equal((int64_t)(left), (int64_t)(right), __FILE__, __LINE__, #left " == " #right)
#define CHECK_OK(call) CHECK_EQ(call, TFP_OK)

/* Waits for another thread to make the condition true. */
#define CHECK_SOON(condition)                                                                      \
    do {                                                                                           \
        double check_deadline = seconds_now() + 60;                                                \
        while (!(condition)) {                                                                     \
            CHECK(seconds_now() < check_deadline);                                                 \
            sleep_ms(1);                                                                           \
        }                                                                                          \
    } while (0)

/* Fails each allocation of `call` in turn, until it succeeds. Each attempt must return
 * TFP_NO_MEMORY, keep the figures and leave `unchanged` true. */
#define CHECK_EACH_FAILURE(call, unchanged)                                                        \
    for (long check_allowed = 0;; check_allowed++) {                                               \
        starve_begin(check_allowed);                                                               \
        if (starve_end(call, __FILE__, __LINE__))                                                  \
            break;                                                                                 \
        CHECK(unchanged);                                                                          \
    }

/* Lets the hook grant `allowed` more requests, then refuse `refused` of them. */
#define FOREVER (1L << 30)
void hook_refuse(long allowed, long refused);
extern atomic_llong hook_allocations, hook_refusals, hook_bytes;

/* While set, the runtime cannot start a thread. */
extern atomic_bool threads_refused;

pthread_t thread_start(void *(*run)(void *argument), void *argument);
void thread_join(pthread_t thread);
/* Runs `count` threads to their end; each is passed its index. */
void run_threads(size_t count, void *(*run)(void *index));
/* How many threads the kernel lists for this process. */
int process_threads(void);

/* Runs `body` in a forked child, which must end with status 0 and within a minute. Not on Windows.
 */
void check_in_child(void (*body)(void));

/* ThreadSanitizer cannot start a thread in the child of a threaded process. */
extern const bool under_tsan;
/* A sanitizer or Valgrind is slowing the program down and has replaced malloc. */
bool under_checker(void);
/* Neither a checker nor an emulator adds to tfp_physical_bytes, or hides it. */
bool resident_memory_is_ours(void);

/* These must succeed. An adopted block has no bytes: it is there for its deallocator. */
tfp_block *block_made(size_t size, unsigned flags);
tfp_block *block_adopted(size_t size, unsigned flags, tfp_deallocator deallocator, void *context);
/* A deallocator whose context is an atomic_int. */
void count_call(void *data, size_t size, void *counter);

tfp_stats stats_now(void);
double seconds_now(void);
void sleep_ms(long milliseconds);
bool all_bytes_are(const void *data, size_t size, int byte);

/* A number below `bound` (SplitMix64). */
static inline size_t random_below(uint64_t *seed, size_t bound) {
    uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return (bits ^ (bits >> 31)) % bound;
}

/* For the macros above, and for programs with a main() of their own. */
void check_register(const char *name, void (*run)(void), int line);
void check_begin(void);
void check_end(void);
_Noreturn void check_fail(const char *file, int line, const char *text);
void check_equal(int64_t left, int64_t right, const char *file, int line, const char *text);
void starve_begin(long allowed);
bool starve_end(tfp_status status, const char *file, int line);

#endif
