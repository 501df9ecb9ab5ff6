/* An allocator that does nothing, for blocks of up to 256 bytes. It shows what the workload and its
 * calls into a shared library cost by themselves. */
#include <stddef.h>

void *object_new(size_t size) {
    static char bytes[256];
    return (void)size, bytes;
}

void object_release(void *object) {
    (void)object;
}
