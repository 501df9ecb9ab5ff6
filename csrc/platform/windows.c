/* Windows 8 and later, for MinGW-w64 or Clang. */
#include "platform.h"

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

#include <psapi.h>

_Static_assert(sizeof(tfp__mutex) == sizeof(SRWLOCK) &&
                   sizeof(tfp__condition) == sizeof(CONDITION_VARIABLE) &&
                   sizeof(tfp__once_flag) == sizeof(INIT_ONCE),
               "platform.h stands in for these, to keep windows.h's macros out of other files");

void tfp__lock(tfp__mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

bool tfp__try_lock(tfp__mutex *mutex) {
    return TryAcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void tfp__unlock(tfp__mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

void tfp__wake_one(tfp__condition *condition) {
    WakeConditionVariable((CONDITION_VARIABLE *)condition);
}

void tfp__wake_all(tfp__condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

/* Windows counts a timeout in ticks, and may end it early, so the clock has the last word. */
bool tfp__wait(tfp__condition *condition, tfp__mutex *mutex, int64_t deadline) {
    int64_t left = deadline - tfp__now();
    if (left <= 0)
        return false;
    int64_t milliseconds = left / 1000000 + 1;
    DWORD timeout = milliseconds < INFINITE ? (DWORD)milliseconds : INFINITE - 1;
    return SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, timeout,
                                     0) ||
           tfp__now() < deadline;
}

void tfp__once(tfp__once_flag *flag, void (*run)(void)) {
    BOOL is_first = FALSE;
    InitOnceBeginInitialize((INIT_ONCE *)flag, 0, &is_first, NULL);
    if (is_first) {
        run();
        InitOnceComplete((INIT_ONCE *)flag, 0, NULL);
    }
}

void tfp__yield(void) {
    SwitchToThread();
}

int64_t tfp__now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return ticks.QuadPart / per_second.QuadPart * TFP__SECOND +
           ticks.QuadPart % per_second.QuadPart * TFP__SECOND / per_second.QuadPart;
}

int64_t tfp__now_roughly(void) {
    return tfp__now();
}

int64_t tfp__wall_micros(void) {
    const int64_t seconds_from_1601_to_1970 = INT64_C(11644473600);
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    int64_t tenths = (int64_t)now.dwHighDateTime << 32 | now.dwLowDateTime;
    return tenths / 10 - seconds_from_1601_to_1970 * 1000000;
}

/* ---- Threads ---- */

uintptr_t tfp__thread_id(void) {
    return GetCurrentThreadId();
}

void tfp__stack_bounds(void **lowest, size_t *size) {
    ULONG_PTR low, high;
    GetCurrentThreadStackLimits(&low, &high);
    *lowest = (void *)low;
    *size = high - low;
}

static DWORD WINAPI os_thread_main(void *thread) {
    ((tfp__os_thread *)thread)->run();
    return 0;
}

static void join_and_close(HANDLE thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

bool tfp__os_thread_start(tfp__os_thread *thread, void (*run)(void)) {
    thread->run = run;
    return (thread->handle = CreateThread(NULL, 0, os_thread_main, thread, 0, NULL));
}

void tfp__os_thread_join(tfp__os_thread *thread) {
    join_and_close(thread->handle);
}

/* The two kinds of function differ only in the width of a result that nobody reads. */
static HANDLE start_job(void *(*run)(void *), void *job) {
    return CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))run, job, 0, NULL);
}

void tfp__run_on_two_threads(void *(*run)(void *), void *job) {
    HANDLE helper = start_job(run, job);
    run(job);
    if (helper)
        join_and_close(helper);
}

bool tfp__run_detached(void *(*run)(void *), void *job) {
    HANDLE thread = start_job(run, job);
    return thread && CloseHandle(thread);
}

static DWORD thread_exit_slot;
static void (*_Atomic thread_exit_handler)(void);

static void NTAPI on_loader_event(void *module, DWORD event, void *reserved) {
    (void)module, (void)reserved;
    void (*handler)(void) = thread_exit_handler;
    if (event == DLL_THREAD_DETACH && handler && TlsGetValue(thread_exit_slot))
        handler();
}

/* The loader calls what is in these sections, in the order of their names, so this comes before the
 * C library frees the thread's variables. FlsAlloc's callback would mark the end of a fiber, on
 * whichever thread deletes it. */
__attribute__((section(".CRT$XLB"), used)) static const PIMAGE_TLS_CALLBACK loader_callback =
    on_loader_event;

bool tfp__thread_exit_install(void (*on_exit)(void)) {
    /* A DLL cannot wait for its threads while it is being unloaded, so this one never is. */
    tfp__library_keep(&thread_exit_slot);
    if ((thread_exit_slot = TlsAlloc()) == TLS_OUT_OF_INDEXES)
        return false;
    thread_exit_handler = on_exit;
    return true;
}

bool tfp__thread_exit_arm(void) {
    return TlsSetValue(thread_exit_slot, &thread_exit_slot);
}

void tfp__thread_exit_remove(void) {
    thread_exit_handler = NULL;
}

void tfp__on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
}

/* Once the process is ending, its other threads have been killed, perhaps with a lock held. */
bool tfp__threads_outlive_destructors(void) {
    FARPROC found = GetProcAddress(GetModuleHandleW(L"ntdll"), "RtlDllShutdownInProgress");
    BOOLEAN(WINAPI * process_is_ending)(void) = (BOOLEAN(WINAPI *)(void))(void (*)(void))found;
    return process_is_ending && !process_is_ending();
}

bool tfp__barrier_all_threads(void) {
    FlushProcessWriteBuffers();
    return true;
}

/* ---- Pages and libraries ---- */

size_t tfp__page_size(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

void *tfp__pages_map(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void tfp__pages_unmap(void *pages, size_t size) {
    (void)size;
    VirtualFree(pages, 0, MEM_RELEASE);
}

void tfp__pages_want_huge(void *pages, size_t size) {
    (void)pages, (void)size;
}

void tfp__pages_populate(void *pages, size_t size) {
    (void)pages, (void)size;
}

/* The pages stay committed, since committing them again could fail. Unlocking pages that are not
 * locked takes them out of the working set. */
bool tfp__pages_discard(void *pages, size_t size) {
    VirtualAlloc(pages, size, MEM_RESET, PAGE_READWRITE);
    VirtualUnlock(pages, size);
    return false;
}

bool tfp__pages_make_code(void *pages, size_t size) {
    return VirtualProtect(pages, size, PAGE_EXECUTE_READ, &(DWORD){0}) &&
           FlushInstructionCache(GetCurrentProcess(), pages, size);
}

bool tfp__malloc_trim(void) {
    return false;
}

bool tfp__library_keep(void *code) {
    DWORD flags = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    return GetModuleHandleExW(flags, code, &(HMODULE){0});
}

/* The working set includes mapped files, and the private bytes include pages that are not resident,
 * so the smaller is the nearer. */
size_t tfp__anonymous_resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters;
    if (!K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters))
        return 0;
    return counters.WorkingSetSize < counters.PagefileUsage ? counters.WorkingSetSize
                                                            : counters.PagefileUsage;
}

tfp__machine_memory tfp__machine_memory_read(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return (tfp__machine_memory){status.ullTotalPhys, status.ullAvailPhys};
}
