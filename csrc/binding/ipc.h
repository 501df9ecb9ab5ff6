/* What shared pointers and producers need of the operating system. ipc.c implements it for Linux.
 *
 * A call that can fail returns a negated errno. No handle survives an exec. */
#ifndef TFP_PY_IPC_H
#define TFP_PY_IPC_H

#include "../tfptr.h"

#pragma GCC visibility push(hidden)

typedef int tfp__handle;
enum { TFP__NO_HANDLE = -1 };

void tfp__handle_close(tfp__handle handle);
int64_t tfp__process_id(void);
/* A number that no other process has drawn or can guess. */
uint64_t tfp__unique_id(void);

/* ---- Memory ----
 * It has no name, its size is fixed, and it starts as zeros that take no room. The system frees it
 * when its last handle and mapping have gone. */

tfp__handle tfp__memory_new(uint64_t id, size_t size);
/* A handle of our own for one that another process of this user has. -ENOENT if that process or
 * handle has gone, or is no longer the memory with this id. */
tfp__handle tfp__memory_fetch(int64_t process, tfp__handle handle, uint64_t id);

typedef struct tfp__mapping {
    char *start;
    size_t size;
} tfp__mapping;

int tfp__memory_map(tfp__handle memory, tfp__mapping *out);
/* Empties the mapping, which may be empty already. */
void tfp__memory_unmap(tfp__mapping *mapping);
/* Frees the whole pages among these bytes, for every process. It may do nothing. */
void tfp__memory_discard(char *start, size_t size);

/* ---- Threads ---- */

/* The thread takes no signals, and nobody joins it. */
int tfp__thread_start_detached(void *(*run)(void *), void *argument);

#pragma GCC visibility pop
#endif
