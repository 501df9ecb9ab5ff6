/* macOS's counterpart of procfs.c: what POSIX has no call for, or macOS lacks. */
#include "platform.h"

#include <errno.h>
#include <mach/mach.h>
#include <sys/sysctl.h>

static long thread_kernel_id(void) {
    return 0;
}

static bool kernel_lists_thread(long kernel_id) {
    return (void)kernel_id, false;
}

void tfp__stack_bounds(void **lowest, size_t *size) {
    *size = pthread_get_stacksize_np(pthread_self());
    *lowest = (char *)pthread_get_stackaddr_np(pthread_self()) - *size;
}

static void condition_set_up(pthread_cond_t *condition) {
    pthread_cond_init(condition, NULL);
}

/* A condition cannot be given the monotonic clock, but it can wait for a length of time. */
static int condition_wait_until(pthread_cond_t *condition, tfp__mutex *mutex, int64_t deadline) {
    int64_t left = deadline - tfp__now();
    if (left <= 0)
        return ETIMEDOUT;
    struct timespec length = timespec_of(left);
    pthread_cond_timedwait_relative_np(condition, mutex, &length);
    return tfp__now() < deadline ? 0 : ETIMEDOUT;
}

size_t tfp__anonymous_resident_bytes(void) {
    task_vm_info_data_t task;
    mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
    return task_info(mach_task_self(), TASK_VM_INFO, (task_info_t)&task, &count) ? 0
                                                                                 : task.internal;
}

tfp__machine_memory tfp__machine_memory_read(void) {
    tfp__machine_memory memory = {0};
    sysctlbyname("hw.memsize", &memory.total, &(size_t){sizeof memory.total}, NULL, 0);
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    mach_port_t host = mach_host_self();
    if (!host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count))
        memory.available = ((size_t)pages.free_count + pages.inactive_count) * vm_kernel_page_size;
    mach_port_deallocate(mach_task_self(), host);
    return memory;
}
