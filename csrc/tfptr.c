/* The whole runtime as one translation unit: cc -std=c11 -pthread -c tfptr.c */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#ifndef _DARWIN_C_SOURCE
#define _DARWIN_C_SOURCE
#endif

#include "memory/accounting.c"
#include "memory/allocator.c"
#include "memory/arena.c"
#include "memory/block.c"
#include "memory/cells.c"
#include "memory/eviction.c"
#include "memory/heaps.c"
#include "memory/lifecycle.c"
#include "memory/runs.c"
#include "memory/system.c"
#include "memory/text.c"
#include "memory/worker.c"

#include "framework/buffer.c"
#include "framework/queue_buckets.c"
#include "framework/queue_elements.c"
#include "framework/queue_options.c"
#include "framework/queue_padding.c"
#include "framework/queue_waiting.c"
#include "framework/tracker.c"
#include "framework/vector.c"

#include "platform/platform.c"
