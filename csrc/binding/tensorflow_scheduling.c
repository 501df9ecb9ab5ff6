#include "tensorflow_scheduling.h"

#include "../platform/platform.h"

/* ---- Arithmetic: TensorFlow's threads flush denormals to zero, and round to the nearest ---- */

#if defined(__x86_64__)

enum { TF_KNOWS_FLOAT_MODE = true };

static uint64_t tf_float_mode(void) {
    return __builtin_ia32_stmxcsr();
}
static void tf_set_float_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

static uint64_t tf_pool_float_mode(uint64_t mode) {
    enum { FLUSH_RESULTS = 0x8000, ROUNDING = 0x6000, FLUSH_INPUTS = 0x40 };
    return (mode & ~(uint64_t)ROUNDING) | FLUSH_RESULTS | FLUSH_INPUTS;
}

#elif defined(__aarch64__)

enum { TF_KNOWS_FLOAT_MODE = true };

static uint64_t tf_float_mode(void) {
    uint64_t mode;
    __asm__ __volatile__("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static void tf_set_float_mode(uint64_t mode) {
    __asm__ __volatile__("msr fpcr, %0" : : "r"(mode));
}

static uint64_t tf_pool_float_mode(uint64_t mode) {
    enum { FLUSH = 1 << 24, ROUNDING = 3 << 22 };
    return (mode & ~(uint64_t)ROUNDING) | FLUSH;
}

#else

enum { TF_KNOWS_FLOAT_MODE = false };

static uint64_t tf_float_mode(void) {
    return 0;
}
static void tf_set_float_mode(uint64_t mode) {
    (void)mode;
}
static uint64_t tf_pool_float_mode(uint64_t mode) {
    return mode;
}

#endif

/* ---- The stack: with no pool, an op can run nested inside the one before it ---- */

/* The reserve is for a kernel's own needs, which include compiling for XLA. A chain of function
 * calls, the worst case known, takes under 2 KiB for each op. */
enum { TF_STACK_RESERVE = 2 << 20, TF_STACK_PER_OP = 4 << 10 };

/* 0 if that is unknown, as it is on a coroutine's own stack. */
static int64_t tf_stack_left(void) {
    static _Thread_local struct {
        bool is_known;
        void *lowest;
        size_t size;
    } stack;
    if (!stack.is_known)
        tfp__stack_bounds(&stack.lowest, &stack.size);
    stack.is_known = true;
    uintptr_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack.lowest;
    return left < stack.size ? (int64_t)left : 0;
}

/* ---- Timing ---- */

enum {
    TF_POOL,
    TF_HERE,
    TF_QUICK = 50000,      /* waking the pool and being woken by it would eat any gain */
    TF_LONG = 3000000,     /* the pool can cost such a run little, and may save it much */
    TF_TRIALS = 4,         /* in each place. The least time counts, since first runs are slow. */
    TF_PROBE_SHARE = 100,  /* probes of the slower place lose one part of the time in this many */
    TF_PROBE_SPACING = 16, /* runs, at least */
    TF_WIDEST_GAP = 8      /* times the quicker cost; a wider one may be a first run's */
};

static int64_t tf_get(const int64_t *field) {
    return __atomic_load_n(field, __ATOMIC_RELAXED);
}
static void tf_put(int64_t *field, int64_t value) {
    __atomic_store_n(field, value, __ATOMIC_RELAXED);
}
static int64_t tf_least(int64_t first, int64_t second) {
    return first < second ? first : second;
}

static void tf_choose(tfp_py_tf_timing *timing, tfp__tf_turn *turn) {
    int64_t runs_here = tf_get(&timing->runs[TF_HERE]), here = tf_get(&timing->cost[TF_HERE]);
    int64_t runs_on_pool = tf_get(&timing->runs[TF_POOL]), pool = tf_get(&timing->cost[TF_POOL]);
    if (runs_here && here < TF_QUICK) {
        turn->is_here = true;
    } else if (pool >= TF_LONG && (!runs_here || here >= TF_LONG)) {
        turn->is_here = false;
    } else if (tf_least(runs_here, runs_on_pool) < TF_TRIALS) {
        turn->is_here = runs_here < runs_on_pool;
    } else {
        int64_t best = tf_least(here, pool), waited = tf_get(&timing->since_probe);
        int64_t gap = tf_least(here + pool - 2 * best, TF_WIDEST_GAP * best);
        turn->is_probe = waited > TF_PROBE_SHARE * gap && waited > TF_PROBE_SPACING * best;
        turn->is_here = (here < pool) != turn->is_probe;
        tf_put(&timing->since_probe, turn->is_probe ? 0 : waited + best);
    }
}

static void tf_record(const tfp__tf_turn *turn, int64_t time) {
    int64_t *runs = &turn->timing->runs[turn->is_here], *cost = &turn->timing->cost[turn->is_here];
    int64_t count = tf_get(runs), old = tf_get(cost);
    if (count < TF_TRIALS) {
        tf_put(cost, count ? tf_least(old, time) : time);
        tf_put(runs, count + 1);
    } else if (time < (turn->is_probe ? old : old / 2)) {
        tf_put(cost, time);
    } else {
        /* A moving average, in which one stall weighs little, and a rare probe much. */
        tf_put(cost, old + (tf_least(time, 2 * old) - old) / (turn->is_probe ? 2 : 8));
    }
}

void tfp__tf_begin_turn(tfp_py_tf_schedule *schedule, size_t input_size, tfp__tf_turn *turn) {
    if (!TF_KNOWS_FLOAT_MODE ||
        (tf_stack_left() - TF_STACK_RESERVE) / TF_STACK_PER_OP < schedule->depth)
        return;
    if (schedule->prefers_here) {
        turn->is_here = true;
    } else {
        const int64_t last = sizeof schedule->timings / sizeof *schedule->timings - 1;
        turn->timing = &schedule->timings[tf_least(63 - __builtin_clzll(input_size | 1), last)];
        tf_choose(turn->timing, turn);
        turn->start = tfp__now();
    }
    if (turn->is_here) {
        turn->float_mode = tf_float_mode();
        tf_set_float_mode(tf_pool_float_mode(turn->float_mode));
    }
}

void tfp__tf_end_turn(const tfp__tf_turn *turn, bool succeeded) {
    if (turn->is_here)
        tf_set_float_mode(turn->float_mode);
    if (turn->timing && succeeded)
        tf_record(turn, tfp__now() - turn->start);
}
