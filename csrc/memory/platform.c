#include "platform.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

void tfp__lock(tfp__mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void tfp__unlock(tfp__mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void tfp__wake_one(tfp__condition *condition) {
    pthread_cond_signal(condition);
}

void tfp__wake_all(tfp__condition *condition) {
    pthread_cond_broadcast(condition);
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

bool tfp__wait(tfp__condition *condition, tfp__mutex *mutex, int64_t deadline) {
    struct timespec until = {deadline / TFP__SECOND, deadline % TFP__SECOND};
    int cancellation = cancellation_off();
    int error = deadline == TFP__FOREVER
                    ? pthread_cond_wait(condition, mutex)
                    : pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until);
    cancellation_restore(cancellation);
    return error == 0;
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

int64_t tfp__now_roughly(void) {
    return clock_nanoseconds(CLOCK_MONOTONIC_COARSE);
}

int64_t tfp__wall_micros(void) {
    return clock_nanoseconds(CLOCK_REALTIME) / 1000;
}

static void *os_thread_main(void *argument) {
    tfp__os_thread *thread = argument;
    thread->kernel_id = syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "tfptr-dealloc");
    /* A batch thread does not take the core from the caller that wakes it. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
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
    while (syscall(SYS_tgkill, getpid(), thread->kernel_id, 0) == 0 && tfp__now() < deadline)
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

void tfp__copy_past_cache(char *target, const char *source, size_t size) {
    size_t done = 0;
#ifdef __SSE2__
    done = -(uintptr_t)target % 64 < size ? -(uintptr_t)target % 64 : size;
    memcpy(target, source, done);
    for (; size - done >= 64; done += 64) {
        __builtin_prefetch((const void *)((uintptr_t)source + done + 2048), 0, 2);
        for (size_t at = done; at < done + 64; at += 16)
            _mm_stream_si128((void *)(target + at), _mm_loadu_si128((const void *)(source + at)));
    }
    _mm_sfence();
#endif
    memcpy(target + done, source + done, size - done);
}

static pthread_key_t thread_exit_key;

bool tfp__thread_exit_install(void (*on_exit)(void *value)) {
    return pthread_key_create(&thread_exit_key, on_exit) == 0;
}

bool tfp__thread_exit_arm(void *value) {
    return pthread_setspecific(thread_exit_key, value) == 0;
}

void tfp__thread_exit_remove(void) {
    pthread_key_delete(thread_exit_key);
}

bool tfp__on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return pthread_atfork(before, in_parent, in_child) == 0;
}

static void advise_whole_pages(void *memory, size_t size, int advice) {
    uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
    uintptr_t first = ((uintptr_t)memory + mask) & ~mask;
    uintptr_t end = ((uintptr_t)memory + size) & ~mask;
    if (first < end)
        madvise((void *)first, end - first, advice);
}

void tfp__pages_want_huge(void *memory, size_t size) {
    advise_whole_pages(memory, size, MADV_HUGEPAGE);
}

void tfp__pages_discard(void *memory, size_t size) {
    advise_whole_pages(memory, size, MADV_DONTNEED);
}

bool tfp__malloc_trim(void) {
#ifdef __GLIBC__
    return malloc_trim(0) != 0;
#else
    return false;
#endif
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

/* Machine code that puts `number` in the third argument's register, and jumps to `target`. */
static bool thunk_write(char *code, uint64_t target, uint32_t number) {
#if defined(__x86_64__)
    /* endbr64; mov edx, number; movabs rax, target; jmp rax */
    memcpy(code, "\xf3\x0f\x1e\xfa\xba....\x48\xb8........\xff\xe0", 21);
    memcpy(code + 5, &number, sizeof number);
    memcpy(code + 11, &target, sizeof target);
    return true;
#elif defined(__aarch64__)
    /* ldr w2, number; ldr x16, target; br x16 */
    memcpy(code, (uint32_t[]){0x18000062, 0x58000070, 0xd61f0200, number}, 16);
    memcpy(code + 16, &target, sizeof target);
    return true;
#else
    return (void)code, (void)target, (void)number, false;
#endif
}

void *tfp__thunks_new(void (*target)(void *, size_t, uint32_t), uint32_t first, uint32_t count) {
    size_t size = (size_t)count * TFP__THUNK_SIZE;
    char *code = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return NULL;
    bool written = true;
    for (uint32_t i = 0; i < count && written; i++)
        written = thunk_write(code + i * TFP__THUNK_SIZE, (uintptr_t)target, first + i);
    if (!written || mprotect(code, size, PROT_READ | PROT_EXEC)) {
        munmap(code, size);
        return NULL;
    }
    __builtin___clear_cache(code, code + size);
    return code;
}

/* Avoids stdio, which would allocate outside the memory hook. */
static bool read_text_file(const char *path, char *text, size_t capacity) {
    int cancellation = cancellation_off();
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = 0;
    if (file >= 0) {
        length = read(file, text, capacity - 1);
        close(file);
    }
    cancellation_restore(cancellation);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* The number that follows `label` in a file, or `missing`. */
static size_t read_number(const char *folder, const char *name, const char *label, size_t missing) {
    char path[4200], text[8192], *end;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    const char *found = read_text_file(path, text, sizeof text) ? strstr(text, label) : NULL;
    if (!found)
        return missing;
    found += strlen(label);
    size_t number = strtoull(found, &end, 10);
    return end == found ? missing : number;
}

size_t tfp__anonymous_resident_bytes(void) {
    char text[256];
    size_t resident, shared;
    if (!read_text_file("/proc/self/statm", text, sizeof text) ||
        sscanf(text, "%*u %zu %zu", &resident, &shared) != 2 || shared > resident)
        return 0;
    return (resident - shared) * (size_t)sysconf(_SC_PAGESIZE);
}

typedef struct {
    const char *marker, *mount, *limit, *usage, *reclaimable;
} cgroup_layout;

static const cgroup_layout cgroup_layouts[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "\ninactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "\ntotal_inactive_file "},
};

/* Every ancestor's limit binds too, so this walks from the process's group up to the mount. */
static void apply_cgroups(const char *root, const cgroup_layout *layout, const char *group,
                          tfp__machine_memory *memory) {
    char folder[4096];
    snprintf(folder, sizeof folder, "%s%s%.*s", root, layout->mount, (int)strcspn(group, "\n"),
             group);
    char *below_mount = folder + strlen(root) + strlen(layout->mount);
    for (;;) {
        size_t limit = read_number(folder, layout->limit, "", SIZE_MAX);
        if (limit < memory->total)
            memory->total = limit;
        if (limit != SIZE_MAX) {
            size_t used = read_number(folder, layout->usage, "", 0);
            size_t reclaimable = read_number(folder, "memory.stat", layout->reclaimable, 0);
            used -= reclaimable < used ? reclaimable : used;
            size_t left = used < limit ? limit - used : 0;
            if (left < memory->available)
                memory->available = left;
        }
        char *last_slash = strrchr(below_mount, '/');
        if (!last_slash)
            return;
        *last_slash = '\0';
    }
}

tfp__machine_memory tfp__machine_memory_read(const char *root) {
    tfp__machine_memory memory = {read_number(root, "proc/meminfo", "MemTotal:", 0) * 1024,
                                  read_number(root, "proc/meminfo", "MemAvailable:", 0) * 1024};
    char path[4096], groups[4096];
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    if (!read_text_file(path, groups, sizeof groups))
        return memory;
    for (size_t i = 0; i < sizeof cgroup_layouts / sizeof *cgroup_layouts; i++) {
        const char *group = strstr(groups, cgroup_layouts[i].marker);
        if (group)
            apply_cgroups(root, &cgroup_layouts[i], group + strlen(cgroup_layouts[i].marker),
                          &memory);
    }
    return memory;
}

size_t tfp_total_physical_bytes(void) {
    return tfp__machine_memory_read("").total;
}

size_t tfp_available_physical_bytes(void) {
    return tfp__machine_memory_read("").available;
}
