/* Blocks: making them, and the state machine that ends them. */
#include "block.h"

enum { MAX_DEALLOCATOR_DEPTH = 32 };

static TFP__THREAD_LOCAL unsigned deallocator_depth;
static TFP__THREAD_LOCAL tfp__job *postponed_jobs;

/* ---- Making ---- */

static bool storage_take(tfp_block *block, size_t alignment) {
    tfp__extension *extension = tfp__extension_of(block);
    size_t size = extension->size, slack = alignment > 64 ? alignment : 0;
    bool zeroed = extension->flags & TFP_ZEROED;
    extension->in_span = !tfp__fits_cell(size + slack);
    extension->storage = extension->in_span
                             ? tfp__span_take(64 + size + slack + tfp__redzone(), zeroed)
                             : tfp__cell_take(size + slack, alignment > 16);
    if (!extension->storage)
        return false;
    uintptr_t data = tfp__round_up((uintptr_t)extension->storage + TFP__HEADER, alignment);
    extension->data = (void *)data;
    tfp__allow(extension->data, size, zeroed);
    if (zeroed && !extension->in_span)
        memset(extension->data, 0, size);
    tfp_block *forwarder = (tfp_block *)data - 1;
    tfp__allow(forwarder, sizeof *forwarder, true);
    forwarder->forwards = true;
    TFP__SET(forwarder->state, (uintptr_t)block);
    return true;
}

static tfp_block *block_assemble(const tfp__extension *plan, size_t alignment) {
    size_t size = plan->size;
    unsigned flags = plan->flags;
    bool extended =
        !tfp__fits_cell(size) || alignment > 64 || plan->deallocator || (flags & TFP__FOREIGN);
    size_t payload = extended ? sizeof *plan : size;
    tfp_block *block = tfp__cell_take(payload, !extended && alignment > 16);
    if (!block)
        return NULL;
    tfp__allow(block + 1, payload, false);
    TFP__SET(block->state,
             TFP__REFERENCE | (flags & TFP_UNCOUNTED) | (extended ? TFP__EXTENDED : 0));
    block->size = (uint32_t)payload;
    if (!extended) {
        if (flags & TFP_ZEROED)
            memset(block + 1, 0, size);
        return block;
    }
    *tfp__extension_of(block) = *plan;
    if ((flags & TFP__FOREIGN) || storage_take(block, alignment))
        return block;
    tfp__cell_give(block);
    return NULL;
}

/* Nothing stays charged after a failure, and a size that the system refuses never reaches the peak
 * unless a limit had to be asked first. */
static tfp_status block_try(const tfp__extension *plan, size_t alignment, tfp_block **out) {
    size_t bytes = plan->flags & TFP__PREPAID ? 0 : plan->size;
    int count = !(plan->flags & TFP_UNCOUNTED);
    bool limited = TFP__GET(tfp__limited);
    tfp_status status = limited ? tfp__charge(bytes, count) : TFP_OK;
    if (status)
        return status;
    tfp_block *block = block_assemble(plan, alignment);
    if (!block) {
        if (limited)
            tfp__account(-(int64_t)bytes, -count, 0, 0);
        return TFP_NO_MEMORY;
    }
    if (!limited && (status = tfp__charge(bytes, count))) {
        /* A limit arrived meanwhile. */
        if (TFP__GET(block->state) & TFP__EXTENDED)
            tfp__extension_of(block)->deallocator = NULL;
        TFP__SET(block->state, TFP__GET(block->state) | TFP__DISOWNED | TFP__UNCOUNTED);
        tfp_block_close(block);
        return status;
    }
    *out = block;
    return TFP_OK;
}

static tfp_status block_make(const tfp__extension *plan, size_t alignment, tfp_block **out) {
    if (plan->size > TFP__MAX_SIZE || alignment > TFP__MAX_SIZE)
        return TFP_NO_MEMORY;
    tfp_status status = block_try(plan, alignment, out);
    if (!status || (plan->flags & TFP_NO_RECLAIM))
        return status;
    tfp__reclaim(status);
    return block_try(plan, alignment, out);
}

TFP__COLD tfp_status tfp_block_new_with(size_t size, size_t alignment, unsigned flags,
                                        tfp_deallocator finalizer, void *context, tfp_block **out) {
    if (!tfp__is_alignment(alignment))
        return TFP_INVALID;
    size_t least = flags & TFP_ALIGNED ? 64 : 16;
    tfp__extension plan = {
        .size = size, .deallocator = finalizer, .context = context, .flags = flags};
    return block_make(&plan, TFP__MAX(alignment, least), out);
}

static TFP__COLD tfp_status block_new_flagged(size_t size, unsigned flags, tfp_block **out) {
    tfp_block *block =
        flags & TFP_UNCOUNTED ? NULL : tfp__block_new_cached(size, flags & TFP_ALIGNED);
    if (!TFP__LIKELY(block))
        return tfp_block_new_with(size, 16, flags, NULL, NULL, out);
    *out = block;
    if (flags & TFP_ZEROED)
        memset(block + 1, 0, size);
    return TFP_OK;
}

TFP__HOT tfp_status tfp_block_new(size_t size, unsigned flags, tfp_block **out) {
    tfp_block *block = TFP__LIKELY(!flags) ? tfp__block_new_cached(size, false) : NULL;
    if (!TFP__LIKELY(block))
        return block_new_flagged(size, flags, out);
    *out = block;
    return TFP_OK;
}

tfp_status tfp_block_adopt(void *data, size_t size, unsigned flags, tfp_deallocator deallocator,
                           void *context, tfp_block **out) {
    tfp__extension plan = {.data = data,
                           .size = size,
                           .deallocator = deallocator,
                           .context = context,
                           .flags = flags | TFP__FOREIGN};
    return block_make(&plan, 16, out);
}

/* ---- Asking ---- */

_Static_assert(TFP__EXTENDED == 4 && TFP__HEADER == 16 && !offsetof(tfp_block, state) &&
                   !offsetof(tfp__extension, data),
               "tfptr.h has an inline copy of this function");
void *tfp_block_data(const tfp_block *block) {
    void *after_header = (void *)(uintptr_t)(block + 1);
    return TFP__GET(block->state) & TFP__EXTENDED ? ((tfp__extension *)after_header)->data
                                                  : after_header;
}

size_t tfp_block_size(const tfp_block *block) {
    return TFP__GET(block->state) & TFP__EXTENDED ? tfp__extension_of(block)->size : block->size;
}

tfp_block *tfp_block_of(const void *data) {
    tfp_block *header = (tfp_block *)(uintptr_t)data - 1;
    return header->forwards ? (tfp_block *)(uintptr_t)TFP__GET(header->state) : header;
}

int64_t tfp_block_references(const tfp_block *block) {
    uint64_t state = atomic_load(&block->state);
    return state & TFP__CLOSED ? -1 : (int64_t)(state / TFP__REFERENCE);
}

/* ---- Ending ---- */

static void extension_release(tfp__job *job) {
    tfp__extension *extension = TFP__CONTAINER(job, tfp__extension, job);
    if (extension->deallocator)
        extension->deallocator(extension->data, extension->size, extension->context);
    if (extension->in_span)
        tfp__span_give(extension->storage);
    else if (extension->storage)
        tfp__cell_give(extension->storage);
    tfp__cell_give((tfp_block *)(void *)extension - 1);
}

/* Bounds the recursion of deallocators that release further blocks. If one switches to another
 * fiber, that may run the jobs that were below its own. */
static void run_unnested(tfp__job *job) {
    job->next = postponed_jobs;
    postponed_jobs = job;
    if (deallocator_depth == MAX_DEALLOCATOR_DEPTH)
        return;
    deallocator_depth++;
    for (tfp__job *outer = job->next; postponed_jobs && postponed_jobs != outer;) {
        job = postponed_jobs;
        postponed_jobs = job->next;
        job->run(job);
    }
    deallocator_depth--;
}

static void block_release_bytes(tfp_block *block, uint64_t state) {
    if (!(state & TFP__EXTENDED)) {
        tfp__cell_give(block);
        return;
    }
    tfp__extension *extension = tfp__extension_of(block);
    extension->job =
        (tfp__job){.run = extension_release, .bytes = extension->size, .calls_back = true};
    if (!extension->deallocator)
        extension_release(&extension->job);
    else if (!(extension->flags & TFP_BACKGROUND) || !tfp__worker_submit(&extension->job))
        run_unnested(&extension->job);
}

static bool state_holds_bytes(uint64_t state) {
    return !(state & TFP__CLOSED) || (state & TFP__PINS);
}

/* What a block in this state adds to each figure. */
typedef struct {
    int held, counted, pinned;
} block_share;

static block_share state_share(uint64_t state) {
    bool held = !(state & TFP__DISOWNED) && state_holds_bytes(state);
    return (block_share){held, !(state & (TFP__CLOSED | TFP__UNCOUNTED)),
                         held && (state & TFP__CLOSED)};
}

bool tfp__block_transition(tfp_block *block, uint64_t *expected, uint64_t desired) {
    /* Read first: after the swap, another thread may free the header. */
    uint64_t before = *expected;
    int64_t size = (int64_t)tfp_block_size(block);
    bool prepaid = (before & TFP__EXTENDED) && (tfp__extension_of(block)->flags & TFP__PREPAID);
    if (!atomic_compare_exchange_strong(&block->state, expected, desired))
        return false;
    block_share was = state_share(before), is = state_share(desired);
    int held = is.held - was.held, counted = is.counted - was.counted;
    int pinned = is.pinned - was.pinned;
    if (held || counted || pinned)
        tfp__account(prepaid ? 0 : held * size, counted, pinned * size, pinned);
    if (state_holds_bytes(before) && !state_holds_bytes(desired))
        block_release_bytes(block, desired);
    return true;
}

/* Adds one to the count that `unit` and `field` describe. */
static tfp_status block_acquire(tfp_block *block, uint64_t unit, uint64_t field) {
    uint64_t state = TFP__GET(block->state);
    do {
        if (state & TFP__CLOSED)
            return TFP_CLOSED;
        if ((state & field) == field)
            return TFP_OVERFLOW;
    } while (!atomic_compare_exchange_weak(&block->state, &state, state + unit));
    return TFP_OK;
}

tfp_status tfp_block_retain(tfp_block *block) {
    return block_acquire(block, TFP__REFERENCE, TFP__REFERENCES);
}

tfp_status tfp_block_pin(tfp_block *block) {
    return block_acquire(block, TFP__PIN, TFP__PINS);
}

void tfp_block_unpin(tfp_block *block) {
    uint64_t state = TFP__GET(block->state);
    while (!tfp__block_transition(block, &state, state - TFP__PIN)) {
    }
}

static TFP__COLD bool block_drop_references(tfp_block *block, bool all) {
    uint64_t state = TFP__GET(block->state), desired;
    do {
        if (state & TFP__CLOSED)
            return false;
        desired = all || state < 2 * TFP__REFERENCE ? tfp__closed(state) : state - TFP__REFERENCE;
    } while (!tfp__block_transition(block, &state, desired));
    return desired & TFP__CLOSED;
}

TFP__HOT bool tfp_block_release(tfp_block *block) {
    /* The only holder needs no atomic update: nobody else can be looking. */
    if (TFP__LIKELY(block &&
                    atomic_load_explicit(&block->state, memory_order_acquire) == TFP__REFERENCE &&
                    tfp__block_free_cached(block)))
        return true;
    return block && block_drop_references(block, false);
}

bool tfp_block_close(tfp_block *block) {
    return block_drop_references(block, true);
}
