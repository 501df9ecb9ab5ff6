/* What shared pointers, producers and event loops need of the operating system.
 *
 * A call that can fail returns a negated errno. No handle survives an exec. */
#ifndef TFP_IPC_H
#define TFP_IPC_H

#include "platform.h"

#pragma GCC visibility push(hidden)

typedef int tfp__handle;
enum { TFP__NO_HANDLE = -1 };

void tfp__handle_close(tfp__handle handle);
int64_t tfp__process_id(void);
/* A number that no other process has drawn or can guess. */
uint64_t tfp__unique_id(void);

/* ---- Memory ----
 * Its size is fixed, and it starts as zeros that are not resident. The system frees it
 * when its last handle and mapping have gone. */

/* The system would promise any amount, and end a process that came to use it. The machine's size
 * reads as 0 when there is no descriptor to find it with. */
static inline bool tfp__exceeds_machine(size_t size) {
    size_t total = tfp_total_physical_bytes();
    return total && size > total;
}

tfp__handle tfp__memory_new(uint64_t id, size_t size);
/* Lets other processes of this user fetch it, until the handle is closed. Returns a ticket for
 * them. Two threads must not call this at once. */
int tfp__memory_offer(tfp__handle memory, uint64_t id);
/* -ENOENT if the memory has gone, and perhaps already if that process no longer offers it. */
tfp__handle tfp__memory_fetch(int64_t process, int ticket, uint64_t id);

/* Whether a living process still has a handle that it fetched. */
bool tfp__memory_is_fetched(tfp__handle memory);

typedef struct tfp__mapping {
    char *start;
    size_t size;
} tfp__mapping;

int tfp__memory_map(tfp__handle memory, tfp__mapping *out);
/* Empties the mapping, which may be empty already. */
void tfp__memory_unmap(tfp__mapping *mapping);
/* Frees the whole pages among these bytes, for every process. It may do nothing. */
void tfp__memory_discard(char *start, size_t size);

/* ---- Channels ----
 * A channel is a stream of bytes and handles between two processes of one user. It ends when either
 * side closes it or dies, after what was sent. No call waits, except the last: they give -EAGAIN.
 */

/* The id is its name, which goes with the listener. */
tfp__handle tfp__channel_listen(uint64_t id);
/* -ECONNREFUSED if no process of this user listens. It waits only for a listener that is thousands
 * of connections behind. */
tfp__handle tfp__channel_connect(uint64_t id);
tfp__handle tfp__channel_accept(tfp__handle listener, int64_t *process);
int tfp__channel_pair(tfp__handle ends[2]);
/* A few bytes, with a handle unless that is TFP__NO_HANDLE. -EPIPE if the channel has ended. */
int tfp__channel_send(tfp__handle channel, const char *bytes, size_t size, tfp__handle handle);
/* Returns the number of bytes, or 0 at the end. */
ptrdiff_t tfp__channel_receive(tfp__handle channel, char *bytes, size_t size, tfp__handle *handle);
/* Ends it for both sides, and keeps the handle. On Windows it waits for the other side to notice.
 */
void tfp__channel_end(tfp__handle channel);

typedef struct tfp__watch { /* as struct pollfd */
    tfp__handle channel;    /* or a listener, or TFP__NO_HANDLE */
    short wanted, is_ready;
} tfp__watch;

/* Until some have something to receive or accept, or `pause` nanoseconds have passed. That is
 * below a second, or negative for no end. It may return for no reason. */
void tfp__channels_wait(tfp__watch *watches, size_t count, long pause);

/* ---- Signals ----
 * `ends[0]` can be read from a raise until the next lower. The two calls must alternate. */

/* Close both ends when it is done with. */
int tfp__signal_new(tfp__handle ends[2]);
void tfp__signal_raise(const tfp__handle ends[2]);
void tfp__signal_lower(const tfp__handle ends[2]);

#pragma GCC visibility pop
#endif
