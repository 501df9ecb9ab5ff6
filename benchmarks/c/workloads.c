/* Runs the workload that its argument names, and prints seconds per operation and peak resident
 * bytes. Sizes are mixed, from 16 to 256 bytes; 1,000 are live; each allocation is written to. */
#include "contenders.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { LIVE = 1000, SCRIPT = 1 << 16, OPERATIONS = 4096000 };

/* Drawn beforehand, so that no time goes to random numbers. */
static struct {
    uint16_t size, slot;
} script[SCRIPT];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline void *checked(void *pointer) {
    if (!pointer)
        abort();
    return pointer;
}

static inline void touch(void *bytes) {
    *(volatile char *)bytes = 1;
}

#ifdef object_bytes
static inline void *object_written(size_t step) {
    void *object = checked(object_new(script[step % SCRIPT].size));
    touch(object_bytes(object));
    return object;
}

/* Each step replaces a random one of the live objects. */
static void *churn(void *unused) {
    void *live[LIVE];
    for (size_t i = 0; i < LIVE; i++)
        live[i] = object_written(i);
    for (size_t i = LIVE; i < OPERATIONS; i++) {
        void **slot = &live[script[i % SCRIPT].slot];
        object_release(*slot);
        *slot = object_written(i);
    }
    for (size_t i = 0; i < LIVE; i++)
        object_release(live[i]);
    return unused;
}

/* Objects change hands a tray at a time, so that the hand-over itself costs little. */
enum { TRAYS = 4, TRAY = LIVE / TRAYS };
static struct {
    _Alignas(64) atomic_bool full;
    _Alignas(64) void *objects[TRAY];
} trays[TRAYS];

static void await(atomic_bool *flag, _Bool value) {
    for (int spins = 0; atomic_load_explicit(flag, memory_order_acquire) != value; spins++) {
        if (spins > 20000)
            sched_yield();
    }
}

static void *produce(void *unused) {
    for (size_t round = 0; round < OPERATIONS / TRAY; round++) {
        await(&trays[round % TRAYS].full, 0);
        for (size_t i = 0; i < TRAY; i++)
            trays[round % TRAYS].objects[i] = object_written(round * TRAY + i);
        atomic_store_explicit(&trays[round % TRAYS].full, 1, memory_order_release);
    }
    return unused;
}

static void *consume(void *unused) {
    for (size_t round = 0; round < OPERATIONS / TRAY; round++) {
        await(&trays[round % TRAYS].full, 1);
        for (size_t i = 0; i < TRAY; i++)
            object_release(trays[round % TRAYS].objects[i]);
        atomic_store_explicit(&trays[round % TRAYS].full, 0, memory_order_release);
    }
    return unused;
}
#endif

#ifdef pool_reset
static void *fill_and_reset(void *unused) {
    pool *arena = checked(pool_new());
    for (size_t step = 0; step < OPERATIONS; pool_reset(arena)) {
        for (size_t end = step + LIVE; step < end; step++)
            touch(checked(pool_allocate(arena, script[step % SCRIPT].size)));
    }
    return unused;
}
#endif

typedef struct {
    const char *name;
    void *(*here)(void *), *(*on_a_second_thread)(void *);
    double operations;
} workload;

static const workload workloads[] = {
#ifdef object_bytes
    {"churn", churn, NULL, OPERATIONS},
    {"churn-twice", churn, churn, 2.0 * OPERATIONS},
    {"hand-over", produce, consume, OPERATIONS},
#endif
#ifdef pool_reset
    {"arena", fill_and_reset, NULL, OPERATIONS},
#endif
};

/* The nth core that this process may use: a new thread would otherwise start on its parent's. */
static cpu_set_t nth_core(int n) {
    cpu_set_t allowed, chosen;
    sched_getaffinity(0, sizeof allowed, &allowed);
    n %= CPU_COUNT(&allowed);
    CPU_ZERO(&chosen);
    for (size_t core = 0; !CPU_COUNT(&chosen); core++) {
        if (CPU_ISSET(core, &allowed) && n-- == 0)
            CPU_SET(core, &chosen);
    }
    return chosen;
}

static double seconds_for(const workload *work) {
    static cpu_set_t first, second;
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    if (work->on_a_second_thread && !CPU_COUNT(&first)) {
        first = nth_core(0), second = nth_core(1);
        sched_setaffinity(0, sizeof first, &first);
    }
    pthread_attr_setaffinity_np(&attributes, sizeof second, &second);
    double start = now();
    if (work->on_a_second_thread &&
        pthread_create(&thread, &attributes, work->on_a_second_thread, NULL))
        abort();
    work->here(NULL);
    if (work->on_a_second_thread)
        pthread_join(thread, NULL);
    return now() - start;
}

/* getrusage would also count the process that started this one. */
static long peak_resident_bytes(void) {
    char line[256];
    long kibibytes = 0;
    FILE *status = checked(fopen("/proc/self/status", "r"));
    while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %ld", &kibibytes) != 1) {
    }
    fclose(status);
    return kibibytes * 1024;
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < SCRIPT; i++) {
        script[i].size = (uint16_t)(16 + random() % 241);
        script[i].slot = (uint16_t)(random() % LIVE);
    }
    for (size_t i = 0; argc == 2 && i < sizeof workloads / sizeof *workloads; i++) {
        if (strcmp(argv[1], workloads[i].name))
            continue;
        seconds_for(&workloads[i]); /* warms up */
        double seconds = seconds_for(&workloads[i]) / workloads[i].operations;
        printf("%g %ld\n", seconds, peak_resident_bytes());
        return 0;
    }
    fputs("usage: workloads churn|churn-twice|hand-over|arena\n", stderr);
    return 2;
}
