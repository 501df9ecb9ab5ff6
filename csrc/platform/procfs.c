/* Linux's counterpart of apple.c: what POSIX has no call for, or macOS lacks. */
#include "platform.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long thread_kernel_id(void) {
    return syscall(SYS_gettid);
}

static bool kernel_lists_thread(long kernel_id) {
    return syscall(SYS_tgkill, getpid(), kernel_id, 0) == 0;
}

void tfp__stack_bounds(void **lowest, size_t *size) {
    pthread_attr_t attributes;
    if (!pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, lowest, size);
        pthread_attr_destroy(&attributes);
    }
}

static void condition_set_up(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static int condition_wait_until(pthread_cond_t *condition, tfp__mutex *mutex, int64_t deadline) {
    struct timespec until = timespec_of(deadline);
    return pthread_cond_timedwait(condition, mutex, &until);
}

/* Avoids stdio, which would allocate outside the memory hook. */
static bool read_text_file(const char *path, char *text, size_t capacity) {
    int cancellation = cancellation_off();
    int file = open(path, O_RDONLY | O_CLOEXEC);
    size_t length = 0;
    if (file >= 0) {
        for (ssize_t more; (more = read(file, text + length, capacity - 1 - length)) > 0;)
            length += (size_t)more;
        close(file);
    }
    cancellation_restore(cancellation);
    text[length] = '\0';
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
    const char *limit, *usage, *reclaimable;
} cgroup_files;

static const cgroup_files cgroup_v1 = {"memory.limit_in_bytes", "memory.usage_in_bytes",
                                       "\ntotal_inactive_file "};
static const cgroup_files cgroup_v2 = {"memory.max", "memory.current", "\ninactive_file "};

static void apply_cgroup(const char *folder, const cgroup_files *files,
                         tfp__machine_memory *memory) {
    size_t limit = read_number(folder, files->limit, "", SIZE_MAX);
    /* Only version 1 tells of the limits of ancestors that a container cannot see. */
    size_t inherited = read_number(folder, "memory.stat", "hierarchical_memory_limit ", SIZE_MAX);
    if (inherited < limit)
        limit = inherited;
    if (limit < memory->total)
        memory->total = limit;
    if (limit == SIZE_MAX)
        return;
    size_t used = read_number(folder, files->usage, "", 0);
    size_t reclaimable = read_number(folder, "memory.stat", files->reclaimable, 0);
    used -= reclaimable < used ? reclaimable : used;
    size_t left = used < limit ? limit - used : 0;
    if (left < memory->available)
        memory->available = left;
}

/* Every ancestor's limit binds too, so this walks from the process's group up to the mount. */
static void apply_cgroups(const char *root, const char *mount, const char *group,
                          const cgroup_files *files, tfp__machine_memory *memory) {
    char folder[4096];
    int length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, mount, group);
    if ((size_t)length >= sizeof folder)
        return;
    for (char *below_mount = folder + length - strlen(group), *slash;; *slash = '\0') {
        apply_cgroup(folder, files, memory);
        if (!(slash = strrchr(below_mount, '/')))
            return;
    }
}

static bool lists_memory(const char *controllers) {
    char padded[256];
    snprintf(padded, sizeof padded, ",%.250s,", controllers);
    return strstr(padded, ",memory,");
}

tfp__machine_memory tfp__machine_memory_under(const char *root) {
    tfp__machine_memory memory = {read_number(root, "proc/meminfo", "MemTotal:", 0) * 1024,
                                  read_number(root, "proc/meminfo", "MemAvailable:", 0) * 1024};
    char path[256], lines[8192], *rest;
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    read_text_file(path, lines, sizeof lines);
    /* Each line is "number:controllers:group", and version 2 names no controllers. */
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        if (!*controllers)
            apply_cgroups(root, "", group, &cgroup_v2, &memory);
        if (!lists_memory(controllers))
            continue;
        apply_cgroups(root, "memory", group, &cgroup_v1, &memory);
        if (strchr(controllers, ',')) /* a joint mount may have only its joint name */
            apply_cgroups(root, controllers, group, &cgroup_v1, &memory);
    }
    return memory;
}

tfp__machine_memory tfp__machine_memory_read(void) {
    return tfp__machine_memory_under("");
}
