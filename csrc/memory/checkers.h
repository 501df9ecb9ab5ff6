/* Tells AddressSanitizer and Valgrind which pooled bytes are in use.
 *
 * Under Valgrind no thread gets a cache, so the fast paths need only the TFP__ASAN_ marks, which
 * compile to nothing in an ordinary build. */
#ifndef TFP_CHECKERS_H
#define TFP_CHECKERS_H

#include <stdbool.h>
#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__)
#define TFP__ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TFP__ASAN 1
#endif
#endif

#ifdef TFP__ASAN
#include <sanitizer/asan_interface.h>
#define TFP__ASAN_FORBID(memory, size) ASAN_POISON_MEMORY_REGION(memory, size)
#define TFP__ASAN_ALLOW(memory, size) ASAN_UNPOISON_MEMORY_REGION(memory, size)
#else
#define TFP__ASAN 0
#define TFP__ASAN_FORBID(memory, size) ((void)(memory), (void)(size))
#define TFP__ASAN_ALLOW(memory, size) ((void)(memory), (void)(size))
#endif

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_MAKE_MEM_NOACCESS(memory, size) 0
#define VALGRIND_MAKE_MEM_UNDEFINED(memory, size) 0
#define VALGRIND_MAKE_MEM_DEFINED(memory, size) 0
#endif

enum { TFP__REDZONE = 16 };

/* Set by tfp__start. Asking Valgrind each time would slow every run down. */
#pragma GCC visibility push(hidden)
extern bool tfp__under_valgrind;
#pragma GCC visibility pop

/* Forbidden bytes to leave after each allocation, so that an overrun meets no valid header. */
static inline size_t tfp__redzone(void) {
    return TFP__ASAN || tfp__under_valgrind ? TFP__REDZONE : 0;
}

static inline void tfp__forbid(void *memory, size_t size) {
    TFP__ASAN_FORBID(memory, size);
    if (tfp__under_valgrind)
        (void)VALGRIND_MAKE_MEM_NOACCESS(memory, size);
}

static inline void tfp__allow(void *memory, size_t size, bool initialised) {
    TFP__ASAN_ALLOW(memory, size);
    if (!tfp__under_valgrind)
        return;
    if (initialised)
        (void)VALGRIND_MAKE_MEM_DEFINED(memory, size);
    else
        (void)VALGRIND_MAKE_MEM_UNDEFINED(memory, size);
}

#endif
