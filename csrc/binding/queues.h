/* Queues as tfptr/batching/transfer.py drives them. Objects are passed as integers, which cffi
 * converts fastest. A call that may take long gives up the GIL meanwhile. */
#ifndef TFP_PY_QUEUES_H
#define TFP_PY_QUEUES_H

#include "../tfptr.h"

/* cdef: begin */

/* The queue's address, or a negated status. */
intptr_t tfp_py_queue_new(const tfp_queue_options *options, const char **problem);
void tfp_py_queue_release(intptr_t queue);

/* `offer` is the address of a `tfp_queue *` that is followed by a tensor for each component. False,
 * with nothing changed, unless the element is small and right, and there is room. */
bool tfp_py_queue_offer(intptr_t offer);

/* A call that Python takes step by step, so that it can answer signals and undo a dequeue. It is
 * known by the address of its columns, one for each component. 0 if there is no memory. */
intptr_t tfp_py_call_new(intptr_t queue);

/* Each step returns a status. After TFP_BUSY, wait. */
int tfp_py_call_enqueue(intptr_t call, intptr_t offer, bool many, int64_t timeout);
int tfp_py_call_dequeue(intptr_t call, int kind, size_t count, int64_t max_wait, size_t max_tokens,
                        bool with_lengths, bool with_mask, int64_t timeout);
/* Waits for at most `pause`, which is 0 only to look, and negative for no end. */
int tfp_py_call_wait(intptr_t call, int64_t pause);
/* Fills the columns. Python takes over a block by putting NULL in its place. */
int tfp_py_call_pad(intptr_t call);

/* After TFP_INVALID, the component at fault; after a refusal of memory, the size. */
size_t tfp_py_call_detail(intptr_t call, int status);
/* How long a waiting call can be left alone, unless its bell rings; negative for ever. */
int64_t tfp_py_call_patience(intptr_t call);

/* Frees a call, and returns how many elements it enqueued. Unless it `succeeded`, it leaves the
 * line, and a dequeue's elements go back. */
size_t tfp_py_call_end(intptr_t call, bool succeeded);

/* For a block that Python has taken from a column. The first returns the address of its bytes. */
uintptr_t tfp_py_result_open(intptr_t block);
void tfp_py_result_release(intptr_t block);

/* A bell lets an event loop wait for any number of calls: its file descriptor is readable while one
 * of them needs a look. It must outlive them. The first returns a bell, or a negated errno. */
intptr_t tfp_py_bell_new(void);
void tfp_py_bell_free(intptr_t bell);
int tfp_py_bell_descriptor(intptr_t bell);
void tfp_py_bell_attach(intptr_t bell, intptr_t call);
/* The next call that has rung, or 0. */
intptr_t tfp_py_bell_take(intptr_t bell);

/* cdef: end */

#endif
