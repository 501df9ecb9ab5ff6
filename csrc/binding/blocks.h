/* Blocks as Python holds them. Each has one pin, which is its Memory object's, and is known by an
 * integer key: an address for which tfp_block_of gives the block.
 *
 * Calls that make one return its key, or a negated status. None reclaims. A call that may take long
 * gives up the GIL meanwhile. */
#ifndef TFP_PY_BLOCKS_H
#define TFP_PY_BLOCKS_H

#include "../tfptr.h"

/* cdef: begin */

/* `request` is the size plus any of these: cffi passes one argument in half the time of two. The
 * key is the address of the bytes, 64-byte aligned. */
#define TFP_PY_UNINITIALIZED 0x1000000000000000
#define TFP_PY_UNCOUNTED 0x2000000000000000
intptr_t tfp_py_new(int64_t request);

intptr_t tfp_py_new_from(int64_t request, tfp_allocator *allocator, size_t alignment);

/* `free_function` is a `void (*)(void *)`, or 0. */
intptr_t tfp_py_adopt(uintptr_t address, size_t size, uintptr_t free_function);

/* TF_Buffers: `count` empty ones, or one with a copy of some bytes. The key is their address. */
intptr_t tfp_py_buffers(size_t count);
intptr_t tfp_py_buffer_copy(uintptr_t address, size_t length);

/* Takes a pin on the block that owns runtime memory; 0 if it is closed. */
intptr_t tfp_py_pin(uintptr_t address);

uintptr_t tfp_py_data(intptr_t key);
size_t tfp_py_size(intptr_t key);

/* Moves the block from the live bytes to the pinned ones. */
void tfp_py_close(intptr_t key);
/* Takes the block out of the figures. */
void tfp_py_disown(intptr_t key);

/* Each of these gives up the pin. The first frees the bytes, and the second leaves them to C. */
void tfp_py_drop(intptr_t key);
void tfp_py_abandon(intptr_t key);

/* The real address of the function that frees the block; cffi would give its own wrapper's. */
uintptr_t tfp_py_deallocator(intptr_t key);
/* Likewise of tfp_buffer_free_data. */
uintptr_t tfp_py_buffer_deallocator(void);

/* cdef: end */

#endif
