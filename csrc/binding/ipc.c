#include "ipc.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NAME_FORMAT "tfptr-%016" PRIx64

void tfp__handle_close(tfp__handle handle) {
    if (handle >= 0)
        close(handle);
}

static int close_after_failure(tfp__handle handle) {
    int error = errno;
    tfp__handle_close(handle);
    return -error;
}

int64_t tfp__process_id(void) {
    return getpid();
}

uint64_t tfp__unique_id(void) {
    uint64_t id;
    while (getentropy(&id, sizeof id) && errno == EINTR) {
    }
    return id;
}

/* ---- Memory ---- */

tfp__handle tfp__memory_new(uint64_t id, size_t size) {
    char name[32];
    snprintf(name, sizeof name, NAME_FORMAT, id);
    int memory = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    /* If one process could shrink it, the others would crash. */
    if (memory < 0 || fchmod(memory, 0600) || ftruncate(memory, (off_t)size) ||
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return close_after_failure(memory);
    return memory;
}

/* Writes the descriptor's path, and returns 0 if that leads to the memory with this id. */
static int find_memory(char path[64], int64_t process, int descriptor, uint64_t id) {
    char wanted[64], found[64] = {0};
    snprintf(path, 64, "/proc/%" PRId64 "/fd/%d", process, descriptor);
    int length = snprintf(wanted, sizeof wanted, "/memfd:" NAME_FORMAT, id);
    if (readlink(path, found, sizeof found) < 0)
        return errno == ESRCH ? -ENOENT : -errno;
    return memcmp(found, wanted, (size_t)length) ? -ENOENT : 0;
}

/* The descriptor may have been reused, so it is checked before it is opened, and again after. */
tfp__handle tfp__memory_fetch(int64_t process, tfp__handle handle, uint64_t id) {
    char path[64];
    int error = find_memory(path, process, handle, id);
    if (error)
        return error;
    int memory = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (memory < 0)
        return -errno;
    if ((error = find_memory(path, getpid(), memory, id)))
        close(memory);
    return error ? error : memory;
}

int tfp__memory_map(tfp__handle memory, tfp__mapping *out) {
    struct stat status;
    if (fstat(memory, &status))
        return -errno;
    size_t size = (size_t)status.st_size;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (start == MAP_FAILED)
        return -errno;
    *out = (tfp__mapping){start, size};
    return 0;
}

void tfp__memory_unmap(tfp__mapping *mapping) {
    if (mapping->start)
        munmap(mapping->start, mapping->size);
    *mapping = (tfp__mapping){0};
}

void tfp__memory_discard(char *start, size_t size) {
    uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
    uintptr_t first = ((uintptr_t)start + mask) & ~mask, end = ((uintptr_t)start + size) & ~mask;
    if (first < end)
        madvise((void *)first, end - first, MADV_REMOVE);
}

/* ---- Threads ---- */

int tfp__thread_start_detached(void *(*run)(void *), void *argument) {
    sigset_t all, previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error)
        pthread_detach(thread);
    return -error;
}
