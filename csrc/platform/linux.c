/* What Linux adds to posix.c. Nothing here needs more than glibc 2.28, or musl. */
#include "platform.h"

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void thread_enter_background(void) {
    pthread_setname_np(pthread_self(), "tfptr-dealloc");
    /* A batch thread does not take the core from the caller that wakes it. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
}

int64_t tfp__now_roughly(void) {
    return clock_nanoseconds(CLOCK_MONOTONIC_COARSE);
}

bool tfp__barrier_all_threads(void) {
    enum { BARRIER = 8, REGISTER = 16 }; /* MEMBARRIER_CMD_PRIVATE_EXPEDITED, from Linux 4.14 */
    return !syscall(SYS_membarrier, BARRIER, 0, 0) ||
           (!syscall(SYS_membarrier, REGISTER, 0, 0) && !syscall(SYS_membarrier, BARRIER, 0, 0));
}

void tfp__pages_want_huge(void *pages, size_t size) {
    madvise(pages, size, MADV_HUGEPAGE);
}

void tfp__pages_populate(void *pages, size_t size) {
    enum { POPULATE_WRITE = 23 }; /* from Linux 5.14 */
    madvise(pages, size, POPULATE_WRITE);
}

bool tfp__pages_discard(void *pages, size_t size) {
    return madvise(pages, size, MADV_DONTNEED) == 0;
}

bool tfp__malloc_trim(void) {
#ifdef __GLIBC__
    return malloc_trim(0) != 0;
#else
    return false;
#endif
}
