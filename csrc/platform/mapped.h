/* The one system call of Python's compiled core, which is a library apart from the runtime. */
#ifndef TFP_MAPPED_H
#define TFP_MAPPED_H

#include <stdint.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#define NOMINMAX
#define NOGDI
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

/* 0 if the address is in no mapping. */
static inline int64_t tfp__end_of_mapped_page(int64_t address) {
#ifdef _WIN32
    MEMORY_BASIC_INFORMATION pages;
    if (!VirtualQuery((void *)address, &pages, sizeof pages) || pages.State != MEM_COMMIT ||
        pages.Protect & (PAGE_NOACCESS | PAGE_GUARD))
        return 0;
    return (int64_t)pages.BaseAddress + (int64_t)pages.RegionSize;
#else
    int64_t size = sysconf(_SC_PAGESIZE), page = address & -size;
    return msync((void *)page, 1, MS_ASYNC) ? 0 : page + size;
#endif
}

#endif
