/* A *segment* is one piece of the system's shared memory, and costs each holder a handle. A large
 * allocation has its own, so the system alone knows when to free it.
 *
 * Others are cut from a *pool*, whose bytes are never reused. A table at its start counts the
 * regions on each page, in all processes, and the last to leave a page discards it. A process that
 * is killed or forked leaves counts too high, so those pages go only with the pool. */
#include "shared.h"

#include "../memory/internal.h"
#include "interpreter.h"
#include "../platform/ipc.h"

#include <errno.h>

enum {
    SHARED_PAGE = 4096,
    POOL_SIZE = 64 << 20,
    ALWAYS_POOLED = 64 << 10, /* below this */
    NEVER_POOLED = 8 << 20,   /* above this */
    FEW_SEGMENTS = 64,        /* between the two, it is pooled while this many are open, */
    FEW_SENT = 16,            /* or once this many have been lent, which a receiver may keep */
    POOL_BIT = 1              /* of an id */
};

typedef struct {
    _Atomic uint32_t regions;
    _Atomic uint32_t loans; /* that start here, and have not been taken */
} shared_page;

typedef struct {
    tfp__link link;
    uint64_t id;
    tfp__handle handle;
    tfp__mapping mapping;
    bool is_ours; /* this process made it */
    bool was_sent;
    size_t regions; /* loans included */
    size_t loan_count;
    tfp__link loans; /* newest first */
} shared_segment;

typedef struct {
    shared_segment *segment;
    size_t offset, size;
    uint64_t forks; /* after another, some child has it too */
    tfp__link loan_link;
} shared_region;

static struct {
    tfp__mutex mutex; /* outside the runtime's locks */
    tfp__link segments;
    size_t segment_count, segments_sent;
    uint64_t forks;
    shared_segment *pool;
    size_t pool_used; /* the page that this points into has a count for it */
    bool has_watcher;
} sharing = {.mutex = TFP__MUTEX_INIT};

#define EACH_SEGMENT(segment)                                                                      \
    for (tfp__link *at = sharing.segments.next, *next; at && at != &sharing.segments; at = next)   \
        for (shared_segment *segment = (next = at->next, (void *)at); segment; segment = NULL)

/* ---- Pages ---- */

static size_t table_size(uint64_t id) {
    return id & POOL_BIT ? POOL_SIZE / SHARED_PAGE * sizeof(shared_page) : SHARED_PAGE;
}

static shared_page *page_at(const shared_segment *segment, size_t offset) {
    shared_page *table = (void *)segment->mapping.start;
    return table + (segment->id & POOL_BIT ? offset / SHARED_PAGE : 0);
}

static bool add_unless_zero(_Atomic uint32_t *count, int change) {
    uint32_t seen = atomic_load(count);
    while (seen && !atomic_compare_exchange_weak(count, &seen, seen + (uint32_t)change)) {
    }
    return seen;
}

static void pages_leave(const shared_segment *segment, size_t offset, size_t end) {
    size_t run = 0;
    for (size_t at = offset - offset % SHARED_PAGE; segment->id & POOL_BIT; at += SHARED_PAGE) {
        if (at < end && atomic_fetch_sub(&page_at(segment, at)->regions, 1) == 1) {
            run += SHARED_PAGE;
            continue;
        }
        tfp__memory_discard(segment->mapping.start + at - run, run);
        run = 0;
        if (at >= end)
            break;
    }
}

/* False if one has been discarded. */
static bool pages_join(const shared_segment *segment, size_t offset, size_t end) {
    size_t first = offset - offset % SHARED_PAGE;
    for (size_t at = first; segment->id & POOL_BIT && at < end; at += SHARED_PAGE) {
        if (!add_unless_zero(&page_at(segment, at)->regions, 1)) {
            pages_leave(segment, first, at);
            return false;
        }
    }
    return true;
}

/* ---- Segments ---- */

/* Takes the handle, which may be an error. */
static int segment_open(uint64_t id, tfp__handle handle, shared_segment **out) {
    if (handle < 0)
        return handle;
    shared_segment *segment = tfp__record_new(sizeof *segment);
    int error = segment ? tfp__memory_map(handle, &segment->mapping) : -ENOMEM;
    if (error) {
        tfp__handle_close(handle);
        if (segment)
            tfp__record_free(segment, sizeof *segment);
        return error;
    }
    segment->id = id;
    segment->handle = handle;
    tfp__list_push(&sharing.segments, &segment->link);
    sharing.segment_count++;
    *out = segment;
    return 0;
}

static int segment_new(bool is_pool, size_t size, shared_segment **out) {
    uint64_t id = (tfp__unique_id() & ~(uint64_t)POOL_BIT) | is_pool;
    int error = segment_open(id, tfp__memory_new(id, is_pool ? size : table_size(id) + size), out);
    if (!error)
        (*out)->is_ours = true;
    return error;
}

static void pool_retire(void) {
    if (sharing.pool)
        pages_leave(sharing.pool, sharing.pool_used, sharing.pool_used + 1);
    sharing.pool = NULL;
}

/* A new pool would cost another handle to a receiver that keeps what it is sent. */
static void segment_close_if_unused(shared_segment *segment) {
    if (segment->regions || (segment == sharing.pool && tfp__memory_is_fetched(segment->handle)))
        return;
    if (segment == sharing.pool)
        pool_retire();
    tfp__list_remove(&segment->link);
    sharing.segment_count--;
    tfp__memory_unmap(&segment->mapping);
    tfp__handle_close(segment->handle);
    tfp__record_free(segment, sizeof *segment);
}

/* ---- Regions ---- */

static void region_fill(shared_region *region, shared_segment *segment, size_t offset,
                        size_t size) {
    *region = (shared_region){segment, offset, size, sharing.forks, {0}};
    segment->regions++;
}

static int region_cut(shared_region *region, size_t size) {
    shared_segment *segment = sharing.pool;
    if (!segment || size >= POOL_SIZE - sharing.pool_used) {
        int error = segment_new(true, POOL_SIZE, &segment);
        if (error)
            return error;
        pool_retire();
        sharing.pool = segment;
        sharing.pool_used = table_size(segment->id);
        page_at(segment, sharing.pool_used)->regions++;
    }
    size_t offset = sharing.pool_used;
    sharing.pool_used += size;
    for (size_t at = offset - offset % SHARED_PAGE; at < offset + size; at += SHARED_PAGE)
        page_at(segment, at)->regions++;
    page_at(segment, sharing.pool_used)->regions++;
    page_at(segment, offset)->regions--;
    region_fill(region, segment, offset, size);
    return 0;
}

static int region_join(shared_region **out, shared_segment *segment, size_t offset, size_t size) {
    size_t end = segment->mapping.size;
    if (!size || offset < table_size(segment->id) || offset > end || size > end - offset)
        return -EINVAL;
    if (!(*out = tfp__record_new(sizeof **out)))
        return -ENOMEM;
    if (!pages_join(segment, offset, offset + size)) {
        tfp__record_free(*out, sizeof **out);
        return -ENOENT;
    }
    region_fill(*out, segment, offset, size);
    return 0;
}

/* The segment stays, even if nothing uses it now. */
static void region_end(shared_region *region) {
    if (region->forks == sharing.forks)
        pages_leave(region->segment, region->offset, region->offset + region->size);
    region->segment->regions--;
    tfp__record_free(region, sizeof *region);
}

/* ---- Loans ---- */

static shared_region *oldest_loan(shared_segment *segment) {
    shared_region *loan = TFP__CONTAINER(segment->loans.previous, shared_region, loan_link);
    tfp__list_remove(&loan->loan_link);
    return loan;
}

/* Ends the loans that have been taken, until it has passed `patience` that have not. */
static void loans_sweep(shared_segment *segment, size_t patience) {
    for (size_t left = segment->loan_count; left && patience; left--) {
        shared_region *loan = oldest_loan(segment);
        if (page_at(segment, loan->offset)->loans) {
            tfp__list_push(&segment->loans, &loan->loan_link);
            patience--;
        } else {
            segment->loan_count--;
            region_end(loan);
        }
    }
}

/* A pointer that is sent again and again shares one of the recent loans. */
static int loan_add(shared_segment *segment, size_t offset, size_t size) {
    loans_sweep(segment, 2);
    shared_region *loan = NULL;
    tfp__link *link = segment->loans.next;
    for (size_t i = 0; i < segment->loan_count && i < 16 && !loan; i++, link = link->next) {
        loan = TFP__CONTAINER(link, shared_region, loan_link);
        if (segment->id & POOL_BIT && (loan->offset != offset || loan->size < size))
            loan = NULL;
    }
    if (!loan) {
        int error = region_join(&loan, segment, offset, size);
        if (error)
            return error;
        tfp__list_push(&segment->loans, &loan->loan_link);
        segment->loan_count++;
    }
    page_at(segment, offset)->loans++;
    sharing.segments_sent += segment->is_ours && !segment->was_sent;
    segment->was_sent = true;
    return 0;
}

static bool pool_is_idle(void) {
    return sharing.pool && !sharing.pool->regions;
}

/* Returns whether anything is still kept for another process. */
static bool segments_sweep(void) {
    bool is_kept = false;
    EACH_SEGMENT(segment) {
        loans_sweep(segment, SIZE_MAX);
        is_kept |= segment->loan_count > 0;
        segment_close_if_unused(segment);
    }
    return is_kept || pool_is_idle();
}

/* Runs while something may be kept only for another process, since no other call need come. A loan
 * is usually taken within a moment. */
static void *watch_loans(void *unused) {
    tfp__condition never = TFP__CONDITION_INIT;
    int64_t start = tfp__now();
    tfp__lock(&sharing.mutex);
    while (segments_sweep()) {
        int64_t now = tfp__now(), pause = (now - start) / 4 + TFP__SECOND / 1000;
        tfp__wait(&never, &sharing.mutex, now + (pause < TFP__SECOND ? pause : TFP__SECOND));
    }
    sharing.has_watcher = false;
    tfp__unlock(&sharing.mutex);
    return unused;
}

/* ---- Forks ---- */

static void sharing_before_fork(void) {
    tfp__lock(&sharing.mutex);
}

static void sharing_in_parent(void) {
    sharing.forks++;
    tfp__unlock(&sharing.mutex);
}

static void sharing_in_child(void) {
    sharing.forks++;
    sharing.pool = NULL;
    sharing.has_watcher = false;
    EACH_SEGMENT(segment) {
        segment->is_ours = false;
        for (; segment->loan_count; segment->loan_count--)
            region_end(oldest_loan(segment));
        segment_close_if_unused(segment);
    }
    tfp__unlock(&sharing.mutex);
}

/* ---- Python's calls ---- */

void tfp_py_shared_start(void) {
    static atomic_bool has_started;
    tfp__start(); /* so that a fork takes the runtime's locks after ours */
    if (!atomic_exchange(&has_started, true))
        tfp__on_fork(sharing_before_fork, sharing_in_parent, sharing_in_child);
}

intptr_t tfp_py_region_new(size_t size) {
    /* The system would promise any amount, and end a process that came to use it. */
    if (size > NEVER_POOLED && size > tfp_total_physical_bytes())
        return -ENOMEM;
    size = tfp__round_up(size ? size : 1, 64);
    shared_region *region = tfp__record_new(sizeof *region);
    if (!region)
        return -ENOMEM;
    shared_segment *segment;
    int error;
    tfp__lock(&sharing.mutex);
    bool has_many = sharing.segment_count >= FEW_SEGMENTS || sharing.segments_sent >= FEW_SENT;
    if (size < ALWAYS_POOLED || (size <= NEVER_POOLED && has_many))
        error = region_cut(region, size);
    else if (!(error = segment_new(false, size, &segment)))
        region_fill(region, segment, table_size(segment->id), size);
    tfp__unlock(&sharing.mutex);
    if (error)
        tfp__record_free(region, sizeof *region);
    return error ? error : (intptr_t)region;
}

uintptr_t tfp_py_region_data(intptr_t address) {
    const shared_region *region = (shared_region *)address;
    return (uintptr_t)region->segment->mapping.start + region->offset;
}

void tfp_py_region_free(intptr_t address) {
    shared_region *region = (shared_region *)address;
    shared_segment *segment = region->segment;
    void *gil = tfp_py_gil_drop(region->size >= TFP_PY_LONG_JOB);
    tfp__lock(&sharing.mutex);
    region_end(region);
    loans_sweep(segment, 2);
    bool has_loans = segment->loan_count;
    segment_close_if_unused(segment);
    if ((has_loans || pool_is_idle()) && !sharing.has_watcher)
        sharing.has_watcher = tfp__run_detached(watch_loans, NULL);
    tfp__unlock(&sharing.mutex);
    tfp_py_gil_take(gil);
}

int tfp_py_lend(uintptr_t address, size_t size, tfp_py_loan *out) {
    int error = -ENOENT;
    tfp__lock(&sharing.mutex);
    EACH_SEGMENT(segment) {
        size_t offset = address - (uintptr_t)segment->mapping.start;
        if (offset >= segment->mapping.size)
            continue;
        int ticket = tfp__memory_offer(segment->handle, segment->id);
        if ((error = ticket < 0 ? ticket : loan_add(segment, offset, size)))
            continue;
        *out = (tfp_py_loan){segment->id, tfp__process_id(), ticket, offset, size};
    }
    tfp__unlock(&sharing.mutex);
    return error;
}

intptr_t tfp_py_region_borrow(const tfp_py_loan *loan) {
    shared_segment *found = NULL;
    shared_region *region = NULL;
    int error = 0;
    tfp__lock(&sharing.mutex);
    EACH_SEGMENT(segment) {
        found = segment->id == loan->id ? segment : found;
    }
    if (!found) {
        tfp__handle handle = tfp__memory_fetch(loan->process, loan->ticket, loan->id);
        error = segment_open(loan->id, handle, &found);
    }
    if (!error && !(error = region_join(&region, found, loan->offset, loan->size)))
        add_unless_zero(&page_at(found, loan->offset)->loans, -1);
    if (found)
        segment_close_if_unused(found);
    tfp__unlock(&sharing.mutex);
    return error ? error : (intptr_t)region;
}

size_t tfp_py_open_loans(bool only_own_memory) {
    size_t count = 0;
    tfp__lock(&sharing.mutex);
    segments_sweep();
    EACH_SEGMENT(segment) {
        TFP__EACH(link, &segment->loans) {
            size_t offset = TFP__CONTAINER(link, shared_region, loan_link)->offset;
            count += segment->is_ours || !only_own_memory ? page_at(segment, offset)->loans : 0;
        }
    }
    tfp__unlock(&sharing.mutex);
    return count;
}
