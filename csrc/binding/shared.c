/* The segments, regions and loans of this process. See segments.h. */
#include "shared.h"

#include "interpreter.h"
#include "segments.h"

#include <errno.h>

enum {
    ALWAYS_POOLED = 64 << 10, /* below this */
    NEVER_POOLED = 8 << 20,   /* above this */
    FEW_SEGMENTS = 64,        /* between the two, it is pooled while this many are open, */
    FEW_SENT = 16,            /* or once this many have been lent, which a receiver may keep */
    MOST_LINGERING = 8,
    MILLISECOND = TFP__SECOND / 1000,
    LINGER_TIME = 100 * MILLISECOND,
};

static struct {
    tfp__mutex mutex; /* outside the runtime's locks */
    tfp__link segments;
    size_t segment_count, segments_sent, segments_lingering;
    tfp__segment *pool; /* that regions are being cut from */
    int64_t next_sweep; /* 0 unless the sweeping thread runs */
    tfp__condition sweep_moved;
} sharing = {.mutex = TFP__MUTEX_INIT, .sweep_moved = TFP__CONDITION_INIT};

#define EACH_SEGMENT(segment)                                                                      \
    for (tfp__link *at = sharing.segments.next, *next; at && at != &sharing.segments; at = next)   \
        for (tfp__segment *segment = (next = at->next, (void *)at); segment; segment = NULL)

/* ---- Segments ---- */

/* Takes the handle, which may be an error. */
static int segment_open(uint64_t id, tfp__handle handle, tfp__segment **out) {
    if (handle < 0)
        return handle;
    tfp__segment *segment = tfp__record_new(sizeof *segment);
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
    tfp__pool_arrive(segment);
    *out = segment;
    return 0;
}

static int segment_new(bool is_pool, size_t size, tfp__segment **out) {
    uint64_t id = (tfp__unique_id() & ~(uint64_t)TFP__POOL_BIT) | is_pool;
    int error =
        segment_open(id, tfp__memory_new(id, is_pool ? size : tfp__table_size(false) + size), out);
    if (!error)
        (*out)->is_ours = true;
    return error;
}

static void pool_retire(void) {
    if (sharing.pool)
        tfp__pool_stop_cutting(sharing.pool);
    sharing.pool = NULL;
}

static void segment_set_lingering(tfp__segment *segment, bool lingers) {
    sharing.segments_lingering += (size_t)lingers - segment->lingers;
    segment->lingers = lingers;
}

/* Frees what no process needs. A pool that is being cut stays while another process has it, since
 * a new one would cost another handle to a receiver that keeps what it is sent. Returns whether
 * the segment is still there. */
static bool segment_trim(tfp__segment *segment) {
    if (!tfp__list_empty(&segment->regions)) {
        segment_set_lingering(segment, false);
        tfp__pool_recount(segment);
        return true;
    }
    if (segment->lingers && tfp__now() < segment->dropped_at + LINGER_TIME &&
        (tfp__is_pool(segment) || tfp__page_at(segment, 0)->regions))
        return true;
    segment_set_lingering(segment, false);
    if (segment == sharing.pool && tfp__memory_is_fetched(segment->handle))
        return true;
    if (segment == sharing.pool)
        pool_retire();
    tfp__list_remove(&segment->link);
    sharing.segment_count--;
    tfp__pool_depart(segment);
    tfp__memory_unmap(&segment->mapping);
    tfp__handle_close(segment->handle);
    tfp__record_free(segment, sizeof *segment);
    return false;
}

/* ---- Regions ---- */

static void region_fill(tfp__shared_region *region, tfp__segment *segment, size_t offset,
                        size_t size) {
    *region = (tfp__shared_region){{0}, segment, offset, size, segment->forks, {0}};
    tfp__list_push(&segment->regions, &region->link);
}

static int region_cut(tfp__shared_region *region, size_t size) {
    tfp__segment *segment = sharing.pool;
    if (!segment || size >= TFP__POOL_SIZE - segment->used) {
        int error = segment_new(true, TFP__POOL_SIZE, &segment);
        if (error)
            return error;
        pool_retire();
        EACH_SEGMENT(older) {
            tfp__pool_recount(older);
        }
        tfp__pool_start(sharing.pool = segment);
    }
    region_fill(region, segment, tfp__pool_cut(segment, size), size);
    return 0;
}

static int region_in_own_segment(tfp__shared_region *region, size_t size) {
    tfp__segment *segment;
    int error = segment_new(false, size, &segment);
    if (error)
        return error;
    tfp__page_at(segment, 0)->regions = 1;
    region_fill(region, segment, tfp__table_size(false), size);
    return 0;
}

static int region_join(tfp__shared_region **out, tfp__segment *segment, size_t offset,
                       size_t size) {
    size_t end = segment->mapping.size;
    if (!size || offset < tfp__table_size(tfp__is_pool(segment)) || offset > end ||
        size > end - offset)
        return -EINVAL;
    if (!(*out = tfp__record_new(sizeof **out)))
        return -ENOMEM;
    if (!tfp__pages_join(segment, offset, offset + size)) {
        tfp__record_free(*out, sizeof **out);
        return -ENOENT;
    }
    region_fill(*out, segment, offset, size);
    return 0;
}

/* The segment stays, even if nothing uses it now. */
static void region_end(tfp__shared_region *region) {
    if (region->forks == region->segment->forks)
        tfp__pages_leave(region->segment, region->offset, region->offset + region->size);
    tfp__list_remove(&region->link);
    tfp__record_free(region, sizeof *region);
}

/* ---- Loans ---- */

static tfp__shared_region *oldest_loan(tfp__segment *segment) {
    tfp__shared_region *loan =
        TFP__CONTAINER(segment->loans.previous, tfp__shared_region, loan_link);
    tfp__list_remove(&loan->loan_link);
    return loan;
}

/* Ends the loans that have been taken, until it has passed `patience` that have not. */
static void loans_sweep(tfp__segment *segment, size_t patience) {
    for (size_t left = segment->loan_count; left && patience; left--) {
        tfp__shared_region *loan = oldest_loan(segment);
        if (tfp__page_at(segment, loan->offset)->loans) {
            tfp__list_push(&segment->loans, &loan->loan_link);
            patience--;
        } else {
            segment->loan_count--;
            region_end(loan);
        }
    }
}

/* A pointer that is sent again and again shares one of the recent loans. */
static int loan_add(tfp__segment *segment, size_t offset, size_t size) {
    loans_sweep(segment, 2);
    tfp__shared_region *loan = NULL;
    tfp__link *link = segment->loans.next;
    for (size_t i = 0; i < segment->loan_count && i < 16 && !loan; i++, link = link->next) {
        loan = TFP__CONTAINER(link, tfp__shared_region, loan_link);
        if (tfp__is_pool(segment) && (loan->offset != offset || loan->size < size))
            loan = NULL;
    }
    if (!loan) {
        int error = region_join(&loan, segment, offset, size);
        if (error)
            return error;
        tfp__list_push(&segment->loans, &loan->loan_link);
        segment->loan_count++;
    }
    tfp__page_at(segment, offset)->loans++;
    sharing.segments_sent += segment->is_ours && !segment->was_sent;
    segment->was_sent = true;
    return 0;
}

/* ---- Sweeping ---- */

/* When to look again at a segment that may be kept only for another process. A loan is usually
 * taken within a moment, so the looks start soon and then grow rarer. */
static int64_t segment_due(const tfp__segment *segment, int64_t now) {
    if (segment->lingers)
        return segment->dropped_at + LINGER_TIME;
    if (!segment->loan_count && !tfp__list_empty(&segment->regions))
        return TFP__FOREVER;
    int64_t pause = (now - segment->dropped_at) / 4 + MILLISECOND;
    return now + (pause < TFP__SECOND ? pause : TFP__SECOND);
}

/* Returns when to do it again, which leaves the lock free for most of the time. */
static int64_t segments_sweep(void) {
    int64_t start = tfp__now(), first_due = TFP__FOREVER;
    EACH_SEGMENT(segment) {
        loans_sweep(segment, SIZE_MAX);
        int64_t due = segment_trim(segment) ? segment_due(segment, start) : TFP__FOREVER;
        first_due = due < first_due ? due : first_due;
    }
    int64_t earliest = start + 4 * (tfp__now() - start);
    return first_due > earliest ? first_due : earliest;
}

/* A thread, since no other call need come. */
static void *keep_sweeping(void *unused) {
    tfp__lock(&sharing.mutex);
    while (sharing.next_sweep != TFP__FOREVER) {
        if (tfp__now() < sharing.next_sweep)
            tfp__wait(&sharing.sweep_moved, &sharing.mutex, sharing.next_sweep);
        else
            sharing.next_sweep = segments_sweep();
    }
    sharing.next_sweep = 0;
    tfp__unlock(&sharing.mutex);
    return unused;
}

static void sweep_by(int64_t due) {
    if (due == TFP__FOREVER || (sharing.next_sweep && sharing.next_sweep <= due))
        return;
    if (sharing.next_sweep)
        tfp__wake_one(&sharing.sweep_moved);
    else if (!tfp__run_detached(keep_sweeping, NULL))
        return;
    sharing.next_sweep = due;
}

/* ---- Forks ---- */

static void sharing_before_fork(void) {
    tfp__lock(&sharing.mutex);
    EACH_SEGMENT(segment) {
        tfp__pool_before_fork(segment);
    }
}

static void sharing_in_parent(void) {
    EACH_SEGMENT(segment) {
        tfp__pool_after_fork(segment, false);
    }
    tfp__unlock(&sharing.mutex);
}

static void sharing_in_child(void) {
    sharing.pool = NULL;
    sharing.next_sweep = 0;
    sharing.sweep_moved = (tfp__condition)TFP__CONDITION_INIT;
    EACH_SEGMENT(segment) {
        tfp__pool_after_fork(segment, true);
        segment_set_lingering(segment, false);
        segment->is_ours = false;
        for (; segment->loan_count; segment->loan_count--)
            region_end(oldest_loan(segment));
        segment_trim(segment);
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
    if (size > NEVER_POOLED && tfp__exceeds_machine(size))
        return -ENOMEM;
    size = tfp__round_up(size ? size : 1, 64);
    tfp__shared_region *region = tfp__record_new(sizeof *region);
    if (!region)
        return -ENOMEM;
    tfp__lock(&sharing.mutex);
    bool has_many = sharing.segment_count >= FEW_SEGMENTS || sharing.segments_sent >= FEW_SENT;
    bool is_pooled = size < ALWAYS_POOLED || (size <= NEVER_POOLED && has_many);
    int error = is_pooled ? region_cut(region, size) : region_in_own_segment(region, size);
    tfp__unlock(&sharing.mutex);
    if (error)
        tfp__record_free(region, sizeof *region);
    return error ? error : (intptr_t)region;
}

uintptr_t tfp_py_region_data(intptr_t address) {
    const tfp__shared_region *region = (tfp__shared_region *)address;
    return (uintptr_t)region->segment->mapping.start + region->offset;
}

void tfp_py_region_free(intptr_t address) {
    tfp__shared_region *region = (tfp__shared_region *)address;
    tfp__segment *segment = region->segment;
    void *gil = tfp_py_gil_drop(region->size >= TFP_PY_LONG_JOB);
    tfp__lock(&sharing.mutex);
    region_end(region);
    loans_sweep(segment, 2);
    int64_t now = segment->dropped_at = tfp__now();
    segment_set_lingering(segment,
                          !segment->is_ours && sharing.segments_lingering < MOST_LINGERING);
    if (segment_trim(segment))
        sweep_by(segment_due(segment, now));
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
    tfp__segment *found = NULL;
    tfp__shared_region *region = NULL;
    int error = 0;
    tfp__lock(&sharing.mutex);
    EACH_SEGMENT(segment) {
        found = segment->id == loan->id ? segment : found;
    }
    if (!found) {
        tfp__handle handle = tfp__memory_fetch(loan->process, (int)loan->ticket, loan->id);
        error = segment_open(loan->id, handle, &found);
    }
    if (!error && !(error = region_join(&region, found, loan->offset, loan->size)))
        tfp__add_unless_zero(&tfp__page_at(found, loan->offset)->loans, -1);
    if (found)
        segment_trim(found);
    tfp__unlock(&sharing.mutex);
    return error ? error : (intptr_t)region;
}

static tfp_py_open_loan loan_describe(const tfp__shared_region *loan) {
    _Atomic uint32_t *count = &tfp__page_at(loan->segment, loan->offset)->loans;
    tfp_py_open_loan described = {-1, (size_t)((char *)count - loan->segment->mapping.start),
                                  *count};
#ifdef TFP__LINUX
    described.descriptor = loan->segment->handle;
#endif
    return described;
}

size_t tfp_py_open_loans(tfp_py_open_loan *out, size_t room) {
    size_t count = 0;
    tfp__lock(&sharing.mutex);
    segments_sweep();
    EACH_SEGMENT(segment) {
        TFP__EACH(link, &segment->loans) {
            if (count < room)
                out[count] = loan_describe(TFP__CONTAINER(link, tfp__shared_region, loan_link));
            count++;
        }
    }
    tfp__unlock(&sharing.mutex);
    return count;
}
