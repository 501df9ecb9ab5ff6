/* Chooses the system's files, and has what depends only on the processor. */
#include "platform.h"

#ifdef _WIN32
#include "windows.c"
#else
#include "posix.c"
#endif

#ifdef TFP__LINUX
#include "linux.c"
#endif

#if defined(__APPLE__)
#include "apple.c"
#elif !defined(_WIN32)
#include "procfs.c"
#endif

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

size_t tfp_total_physical_bytes(void) {
    return tfp__machine_memory_read().total;
}

size_t tfp_available_physical_bytes(void) {
    return tfp__machine_memory_read().available;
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

/* Machine code that puts `number` in the third argument's register, and jumps to `target`. */
static bool thunk_write(char *code, uint64_t target, uint32_t number) {
#if defined(__x86_64__) && defined(_WIN32)
    /* mov r8d, number; movabs rax, target; jmp rax */
    memcpy(code, "\x41\xb8....\x48\xb8........\xff\xe0", 18);
    memcpy(code + 2, &number, sizeof number);
    memcpy(code + 8, &target, sizeof target);
    return true;
#elif defined(__x86_64__)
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
    char *code = tfp__pages_map(size);
    if (!code)
        return NULL;
    bool written = true;
    for (uint32_t i = 0; i < count && written; i++)
        written = thunk_write(code + i * TFP__THUNK_SIZE, (uintptr_t)target, first + i);
    if (written && tfp__pages_make_code(code, size))
        return code;
    tfp__pages_unmap(code, size);
    return NULL;
}
