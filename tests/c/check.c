/* Link with -Wl,--wrap=pthread_create, or on Windows with -Wl,--wrap=__imp_CreateThread. */
#include "check.h"

#include "memory/internal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#ifdef _WIN32
#include <windows.h>

#include <tlhelp32.h>
#else
#include <sys/wait.h>
#endif

void check_fail(const char *file, int line, const char *text) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
    abort();
}

void check_equal(int64_t left, int64_t right, const char *file, int line, const char *text) {
    if (left == right)
        return;
    fprintf(stderr, "%" PRId64 " != %" PRId64 "\n", left, right);
    check_fail(file, line, text);
}

/* ---- Failures on request ---- */

atomic_llong hook_allocations, hook_refusals, hook_bytes;
static atomic_llong refusals_begin, refusals_end;

void hook_refuse(long allowed, long refused) {
    refusals_end = 0;
    refusals_begin = hook_allocations + allowed;
    refusals_end = refusals_begin + refused;
}

/* Relaxed, so that the counting hides no race from ThreadSanitizer. */
static long long count_up(atomic_llong *counter, long long amount) {
    return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static void *hook_allocate(void *context, size_t size, bool zeroed) {
    (void)context;
    long long number = count_up(&hook_allocations, 1);
    if ((number >= refusals_begin && number < refusals_end) || size > 4096 * MIB) {
        count_up(&hook_refusals, 1);
        return NULL;
    }
    count_up(&hook_bytes, (long long)size);
    return zeroed ? calloc(1, size) : malloc(size);
}

static void hook_release(void *context, void *memory, size_t size) {
    (void)context;
    count_up(&hook_bytes, -(long long)size);
    free(memory);
}

static tfp_stats before_attempt;
static atomic_llong requests_left;

static bool refuse_when_none_are_left(void) {
    return count_up(&requests_left, -1) <= 0;
}

/* With its cache claimed, the thread asks a heap for each cell. */
void starve_begin(long allowed) {
    tfp_drain();
    tfp__thread *thread = tfp__thread_get();
    before_attempt = stats_now();
    requests_left = allowed;
    tfp__heaps_refuse = refuse_when_none_are_left;
    if (thread)
        thread->detours |= TFP__CLAIMED;
}

bool starve_end(tfp_status status, const char *file, int line) {
    tfp__heaps_refuse = (bool (*)(void))NULL;
    if (tfp__is_attached())
        tfp__attached.thread->detours &= (uint8_t)~TFP__CLAIMED;
    if (!status)
        return true;
    tfp_stats after = stats_now();
    check_equal(status, TFP_NO_MEMORY, file, line, "the status is TFP_NO_MEMORY");
    check_equal(requests_left < 0, true, file, line, "a request was refused");
    check_equal(after.live_bytes, before_attempt.live_bytes, file, line, "live_bytes is kept");
    check_equal(after.live_count, before_attempt.live_count, file, line, "live_count is kept");
    check_equal(after.pinned_bytes, before_attempt.pinned_bytes, file, line, "pins are kept");
    return false;
}

atomic_bool threads_refused;

/* ---- Threads and processes ---- */

#ifdef _WIN32
typedef __typeof__(CreateThread) thread_creator;
extern thread_creator *__real___imp_CreateThread;

static HANDLE WINAPI create_unless_refused(SECURITY_ATTRIBUTES *attributes, SIZE_T stack,
                                           LPTHREAD_START_ROUTINE run, void *argument, DWORD flags,
                                           DWORD *id) {
    return threads_refused ? NULL
                           : __real___imp_CreateThread(attributes, stack, run, argument, flags, id);
}

thread_creator *__wrap___imp_CreateThread = create_unless_refused;
#define __real_pthread_create pthread_create

int process_threads(void) {
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    THREADENTRY32 entry = {.dwSize = sizeof entry};
    int count = 0;
    for (BOOL found = Thread32First(snapshot, &entry); found;
         found = Thread32Next(snapshot, &entry))
        count += entry.th32OwnerProcessID == GetCurrentProcessId();
    CloseHandle(snapshot);
    return count;
}
#else
typedef int thread_creator(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
thread_creator __real_pthread_create, __wrap_pthread_create;

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    return threads_refused ? EAGAIN : __real_pthread_create(thread, attributes, run, argument);
}

int process_threads(void) {
    char line[256];
    int count = 0;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status);
    while (fgets(line, sizeof line, status) && sscanf(line, "Threads: %d", &count) != 1) {
    }
    fclose(status);
    return count;
}

void check_in_child(void (*body)(void)) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child) {
        alarm(60);
        body();
        _exit(0);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}
#endif

pthread_t thread_start(void *(*run)(void *argument), void *argument) {
    pthread_t thread;
    CHECK_EQ(__real_pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

void thread_join(pthread_t thread) {
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

void run_threads(size_t count, void *(*run)(void *index)) {
    pthread_t threads[256];
    CHECK(count <= COUNT_OF(threads));
    for (size_t i = 0; i < count; i++)
        threads[i] = thread_start(run, (void *)i);
    for (size_t i = 0; i < count; i++)
        thread_join(threads[i]);
}

#ifdef CHECK_UNDER_TSAN
const bool under_tsan = true;
#else
const bool under_tsan = false;
#endif

bool under_checker(void) {
    return under_tsan || tfp__redzone();
}

bool resident_memory_is_ours(void) {
    return !under_checker() && !getenv("CHECK_EMULATED");
}

/* ---- Small helpers ---- */

tfp_block *block_made(size_t size, unsigned flags) {
    tfp_block *block;
    CHECK_OK(tfp_block_new(size, flags, &block));
    return block;
}

tfp_block *block_adopted(size_t size, unsigned flags, tfp_deallocator deallocator, void *context) {
    tfp_block *block;
    CHECK_OK(tfp_block_adopt(NULL, size, flags, deallocator, context, &block));
    return block;
}

void count_call(void *data, size_t size, void *counter) {
    (void)data, (void)size;
    atomic_fetch_add((atomic_int *)counter, 1);
}

tfp_stats stats_now(void) {
    tfp_stats stats;
    tfp_stats_read(&stats);
    return stats;
}

double seconds_now(void) {
    return (double)tfp__now() / 1e9;
}

void sleep_ms(long milliseconds) {
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

bool all_bytes_are(const void *data, size_t size, int byte) {
    const unsigned char *bytes = data;
    return !size || (bytes[0] == (unsigned char)byte && !memcmp(bytes, bytes + 1, size - 1));
}

/* ---- Running ---- */

void check_begin(void) {
    CHECK_OK(tfp_set_memory_hook(&(tfp_memory_hook){hook_allocate, hook_release, NULL}));
    tfp_stats_reset_peak();
}

void check_end(void) {
    hook_refuse(0, 0);
    threads_refused = false;
    tfp_set_max_bytes(0);
    tfp_set_max_physical_bytes(0);
    tfp_set_cache_bytes(256 * MIB);
    tfp_set_background(true);
    tfp_status shutdown = tfp_shutdown();
    tfp_stats left = stats_now();
    CHECK_EQ(left.live_count, 0);
    CHECK_EQ(left.live_bytes, 0);
    CHECK_EQ(left.pinned_count, 0);
    CHECK_EQ(left.pinned_bytes, 0);
    CHECK_EQ(left.pending_count, 0);
    CHECK_EQ(left.system_bytes, 0);
    CHECK_EQ(hook_bytes, 0);
    CHECK_OK(shutdown);
}

static struct {
    const char *name;
    void (*run)(void);
    int line;
} tests[256];
static size_t test_count;

/* In the order of the file, whichever way the system runs constructors. */
void check_register(const char *name, void (*run)(void), int line) {
    CHECK(test_count < COUNT_OF(tests));
    size_t at = test_count++;
    for (; at && tests[at - 1].line > line; at--)
        tests[at] = tests[at - 1];
    tests[at].name = name;
    tests[at].run = run;
    tests[at].line = line;
}

#ifndef _WIN32 /* whose start-up code finds no weak one */
__attribute__((weak))
#endif
int main(int argc, char **argv) {
    int ran = 0;
    for (size_t i = 0; i < test_count; i++) {
        bool wanted = argc == 1;
        for (int j = 1; j < argc; j++)
            wanted |= !strcmp(argv[j], tests[i].name);
        if (!wanted)
            continue;
        double start = seconds_now();
        printf("%s", tests[i].name);
        fflush(stdout);
        check_begin();
        tests[i].run();
        check_end();
        printf(": ok, %.2f s\n", seconds_now() - start);
        fflush(stdout);
        ran++;
    }
    CHECK(ran && ran >= argc - 1);
    return 0;
}
