/* Runs the workload that its argument names, and prints seconds per operation and peak resident
 * bytes. Each allocation is written to. Unless a workload says otherwise, sizes are from 16 to 256
 * bytes, and 1,000 are live. */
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

/* Where a script would repeat too soon. It costs every contender the same multiplication. */
static inline size_t random_below(uint64_t *seed, size_t bound) {
    *seed = *seed * UINT64_C(6364136223846793005) + 1;
    return (*seed >> 32) * bound >> 32;
}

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
    void *object = checked(object_new_small(script[step % SCRIPT].size));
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

/* Every page is written to, so that resident memory means the same for each contender. */
static inline void *object_filled(size_t size) {
    void *object = checked(object_new(size));
    char *bytes = object_bytes(object);
    for (size_t at = 0; at < size; at += 4096)
        touch(bytes + at);
    return object;
}

/* Larson and Krishnan's server: a thread replaces random ones of its objects, of 8 to 1,000 bytes,
 * and then leaves them to a new thread. */
enum { LARSON_LIVE = 5000, LARSON_STEPS = 100 * LARSON_LIVE, LARSON_THREADS = 8 };

typedef struct {
    uint64_t seed;
    void *live[LARSON_LIVE];
} connections;

static void *serve(void *inherited) {
    connections *own = inherited;
    uint64_t seed = own->seed;
    for (size_t step = 0; step < LARSON_STEPS; step++) {
        void **slot = &own->live[random_below(&seed, LARSON_LIVE)];
        object_release(*slot);
        *slot = object_filled(8 + random_below(&seed, 993));
    }
    own->seed = seed;
    return NULL;
}

static void *larson(void *unused) {
    static atomic_uint servers;
    connections own = {.seed = ++servers};
    for (size_t i = 0; i < LARSON_LIVE; i++)
        own.live[i] = object_filled(8 + random_below(&own.seed, 993));
    for (size_t i = 0; i < LARSON_THREADS; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, serve, &own))
            abort();
        pthread_join(thread, NULL);
    }
    for (size_t i = 0; i < LARSON_LIVE; i++)
        object_release(own.live[i]);
    return unused;
}

/* As churn, with 10,000 live. Each doubling from 16 bytes to 32 KiB is as likely as the next, and
 * one object in a hundred is larger, up to 512 KiB. */
enum { MIXED_LIVE = 10000, MIXED_STEPS = 1000000 };

static void *mixed(void *unused) {
    static void *live[MIXED_LIVE];
    uint64_t seed = 1;
    for (size_t step = 0; step < MIXED_STEPS; step++) {
        size_t least = random_below(&seed, 100) ? (size_t)16 << random_below(&seed, 11)
                                                : (size_t)32768 << random_below(&seed, 4);
        void **slot = &live[step < MIXED_LIVE ? step : random_below(&seed, MIXED_LIVE)];
        if (step >= MIXED_LIVE)
            object_release(*slot);
        *slot = object_filled(least + random_below(&seed, least));
    }
    for (size_t i = 0; i < MIXED_LIVE; i++)
        object_release(live[i]);
    return unused;
}

/* In each phase 128 MiB of objects are made, three times as large as before, from about 100 bytes
 * to about 200 kB. One in a hundred survives its phase. */
enum { PHASES = 8, PHASE_BYTES = 128 << 20, FIRST_SIZE = 96 };
enum { SHIFTING_OBJECTS = PHASE_BYTES / FIRST_SIZE * 3 / 2 };

static void *shifting(void *unused) {
    static void *made[PHASE_BYTES / FIRST_SIZE], *survivors[SHIFTING_OBJECTS / 50];
    size_t surviving = 0;
    uint64_t seed = 1;
    for (size_t phase = 0, size = FIRST_SIZE; phase < PHASES; phase++, size *= 3) {
        for (size_t i = 0; i < PHASE_BYTES / size; i++)
            made[i] = object_filled(size - size / 4 + random_below(&seed, size / 2));
        for (size_t i = 0; i < PHASE_BYTES / size; i++) {
            if (random_below(&seed, 100))
                object_release(made[i]);
            else
                survivors[surviving++] = made[i];
        }
    }
    while (surviving)
        object_release(survivors[--surviving]);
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
    _Bool is_cold; /* it is timed with no run to warm up */
} workload;

static const workload workloads[] = {
#ifdef object_bytes
    {"churn", churn, NULL, OPERATIONS},
    {"churn-twice", churn, churn, 2.0 * OPERATIONS},
    {"hand-over", produce, consume, OPERATIONS},
    {"larson", larson, larson, 2.0 * LARSON_THREADS * LARSON_STEPS},
    {"mixed", mixed, NULL, MIXED_STEPS},
    {"shifting", shifting, NULL, SHIFTING_OBJECTS, .is_cold = 1},
    {"shifting-again", shifting, NULL, SHIFTING_OBJECTS},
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
        if (!workloads[i].is_cold)
            seconds_for(&workloads[i]);
        double seconds = seconds_for(&workloads[i]) / workloads[i].operations;
        printf("%g %ld\n", seconds, peak_resident_bytes());
        return 0;
    }
    fputs(
        "usage: workloads churn|churn-twice|hand-over|larson|mixed|shifting|shifting-again|arena\n",
        stderr);
    return 2;
}
