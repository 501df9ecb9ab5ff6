/* Where every byte comes from: the embedder's hook, or else the system's pages. */
#include "internal.h"

#include <stdlib.h>

static tfp_memory_hook custom_hook;
static atomic_size_t system_bytes;
static atomic_bool discard_kept_contents;

tfp_status tfp_set_memory_hook(const tfp_memory_hook *hook) {
    if (hook && (!hook->allocate || !hook->release))
        return TFP_INVALID;
    if (system_bytes)
        return TFP_BUSY;
    custom_hook = hook ? *hook : (tfp_memory_hook){0};
    return TFP_OK;
}

/* A checker looks for pointers only in what malloc made, and would report false leaks. */
static bool comes_from_malloc(size_t size) {
    return size < TFP__MAX_CELL || tfp__redzone();
}

void *tfp__system_allocate(size_t size, bool zeroed) {
    void *memory = custom_hook.allocate ? custom_hook.allocate(custom_hook.context, size, zeroed)
                   : comes_from_malloc(size) ? calloc(1, size)
                                             : tfp__pages_map(size);
    if (!memory)
        return NULL;
    system_bytes += size;
    if ((uintptr_t)memory + size <= TFP__MAX_SIZE) /* a tfp__bin has no room for a tagged address */
        return memory;
    tfp__system_release(memory, size);
    return NULL;
}

void tfp__system_release(void *memory, size_t size) {
    tfp__allow(memory, size, false);
    if (custom_hook.release)
        custom_hook.release(custom_hook.context, memory, size);
    else if (comes_from_malloc(size))
        free(memory);
    else
        tfp__pages_unmap(memory, size);
    system_bytes -= size;
}

void tfp__system_discard(void *pages, size_t size) {
    if (!custom_hook.allocate && !tfp__pages_discard(pages, size))
        discard_kept_contents = true;
}

bool tfp__system_clean_is_zero(void) {
    return !custom_hook.allocate && !discard_kept_contents;
}

void tfp__system_want_huge(void *memory, size_t size) {
    uintptr_t first = tfp__round_up((uintptr_t)memory, tfp__page_bytes);
    uintptr_t end = tfp__round_down((uintptr_t)memory + size, tfp__page_bytes);
    if (!custom_hook.allocate)
        tfp__pages_want_huge((void *)first, end - first);
}

void tfp__system_populate(void *pages, size_t size) {
    if (!custom_hook.allocate)
        tfp__pages_populate(pages, size);
}

size_t tfp__system_bytes(void) {
    return system_bytes;
}
