/* TrackingAllocator. The base is never called under the lock, so trackers nest.
 *
 * Room for an allocation's table entry and for both of its records is reserved before the base is
 * asked. So a failure leaves no trace in any tracker of a chain, and deallocating cannot fail. */
#include "../memory/internal.h"

enum { MAX_TRACKER_DEPTH = 256, LEAST_TRACKER_ROOM = 16 };

typedef struct {
    const void *data; /* NULL in a free slot */
    size_t size;
    int64_t id;
} tracked_chunk;

struct tfp_tracker {
    tfp_allocator allocator;
    tfp_allocator *base;
    atomic_size_t references;
    unsigned depth;
    bool tracks_locally;

    tfp__object_lock lock; /* guards the rest */
    bool recording;
    tfp_tracker_sizes sizes;
    size_t reserved; /* allocations that are live or under way */
    int64_t last_id;
    tracked_chunk *chunks; /* linear probing, at most half full */
    size_t chunk_room;     /* 0 or a power of two */
    tfp_alloc_record *records;
    size_t record_count, record_room;
};

static tfp_tracker *as_tracker(tfp_allocator *allocator) {
    return TFP__CONTAINER(allocator, tfp_tracker, allocator);
}

static size_t allocated_size_in(tfp_allocator *allocator, const void *data) {
    return allocator->ops->allocated_size ? allocator->ops->allocated_size(allocator, data)
                                          : tfp_allocator_describe(allocator, data).allocated_size;
}

/* ---- The table of live allocations ---- */

static size_t chunk_home(const tfp_tracker *tracker, const void *data) {
    return (size_t)((uintptr_t)data * UINT64_C(0x9E3779B97F4A7C15) >> 32) &
           (tracker->chunk_room - 1);
}

/* The slot that holds `data`, or else the free one where it belongs. */
static tracked_chunk *chunk_slot(const tfp_tracker *tracker, const void *data) {
    size_t slot = chunk_home(tracker, data);
    while (tracker->chunks[slot].data && tracker->chunks[slot].data != data)
        slot = (slot + 1) & (tracker->chunk_room - 1);
    return &tracker->chunks[slot];
}

/* Moves later entries back over the hole, so that no search stops short of them. */
static void chunk_remove(tfp_tracker *tracker, tracked_chunk *chunk) {
    size_t mask = tracker->chunk_room - 1, hole = (size_t)(chunk - tracker->chunks);
    for (size_t slot = (hole + 1) & mask; tracker->chunks[slot].data; slot = (slot + 1) & mask) {
        size_t from_home = (slot - chunk_home(tracker, tracker->chunks[slot].data)) & mask;
        if (from_home >= ((slot - hole) & mask)) {
            tracker->chunks[hole] = tracker->chunks[slot];
            hole = slot;
        }
    }
    tracker->chunks[hole] = (tracked_chunk){0};
}

static bool chunks_reserve(tfp_tracker *tracker, size_t count) {
    size_t old_room = tracker->chunk_room, room = old_room ? 2 * old_room : LEAST_TRACKER_ROOM;
    if (!tracker->tracks_locally || 2 * count <= old_room)
        return true;
    tracked_chunk *old = tracker->chunks, *chunks = tfp__record_new(room * sizeof *chunks);
    if (!chunks)
        return false;
    tracker->chunks = chunks;
    tracker->chunk_room = room;
    for (size_t i = 0; i < old_room; i++) {
        if (old[i].data)
            *chunk_slot(tracker, old[i].data) = old[i];
    }
    tfp__record_free(old, old_room * sizeof *old);
    return true;
}

static tracked_chunk tracker_look_up(tfp_tracker *tracker, const void *data) {
    tfp__lock(&tracker->lock.mutex);
    tracked_chunk chunk = tracker->chunk_room ? *chunk_slot(tracker, data) : (tracked_chunk){0};
    tfp__unlock(&tracker->lock.mutex);
    return chunk;
}

/* ---- Records ---- */

static bool records_reserve(tfp_tracker *tracker, size_t more) {
    size_t needed = tracker->record_count + more, room = 2 * needed + LEAST_TRACKER_ROOM;
    if (!tracker->recording || needed <= tracker->record_room)
        return true;
    tfp_alloc_record *records = tfp__record_new(room * sizeof *records);
    if (!records)
        return false;
    if (tracker->record_count)
        memcpy(records, tracker->records, tracker->record_count * sizeof *records);
    tfp__record_free(tracker->records, tracker->record_room * sizeof *records);
    tracker->records = records;
    tracker->record_room = room;
    return true;
}

static void records_add(tfp_tracker *tracker, int64_t bytes) {
    if (tracker->recording)
        tracker->records[tracker->record_count++] = (tfp_alloc_record){bytes, tfp__wall_micros()};
}

/* ---- The allocator's operations ---- */

static void tracker_retain(tfp_allocator *self) {
    as_tracker(self)->references++;
}

static void tracker_release(tfp_allocator *self) {
    tfp_tracker_release(as_tracker(self));
}

static bool tracker_reserve(tfp_tracker *tracker) {
    tfp__lock(&tracker->lock.mutex);
    size_t count = tracker->reserved + 1;
    bool reserved = chunks_reserve(tracker, count) && records_reserve(tracker, 2 * count);
    tracker->reserved += reserved;
    tfp__unlock(&tracker->lock.mutex);
    return reserved;
}

static void tracker_note(tfp_tracker *tracker, const void *data, size_t size) {
    tfp_tracker_sizes *sizes = &tracker->sizes;
    if (tracker->tracks_locally)
        *chunk_slot(tracker, data) = (tracked_chunk){data, size, ++tracker->last_id};
    if (tracker->allocator.tracks_sizes && (sizes->live_bytes += size) > sizes->high_watermark)
        sizes->high_watermark = sizes->live_bytes;
    sizes->total_bytes += size;
    records_add(tracker, (int64_t)size);
    tracker->references++;
}

static tfp_status tracker_allocate(tfp_allocator *self, size_t alignment, size_t size, void **out) {
    tfp_tracker *tracker = as_tracker(self);
    if (!tracker_reserve(tracker))
        return TFP_NO_MEMORY;
    tfp_status status = tfp_allocator_allocate(tracker->base, alignment, size, out);
    bool allocated = !status && *out; /* a base may answer 0 bytes with NULL */
    if (allocated && tracker->base->tracks_sizes)
        size = allocated_size_in(tracker->base, *out);
    tfp__lock(&tracker->lock.mutex);
    if (allocated)
        tracker_note(tracker, *out, size);
    else
        tracker->reserved--;
    tfp__unlock(&tracker->lock.mutex);
    return status;
}

static void tracker_deallocate(tfp_allocator *self, void *data) {
    tfp_tracker *tracker = as_tracker(self);
    size_t size = tracker->base->tracks_sizes ? allocated_size_in(tracker->base, data) : 0;
    tfp__lock(&tracker->lock.mutex);
    if (tracker->tracks_locally) {
        tracked_chunk *chunk = chunk_slot(tracker, data);
        size = chunk->size;
        chunk_remove(tracker, chunk);
    }
    if (self->tracks_sizes) {
        tracker->sizes.live_bytes -= size;
        records_add(tracker, -(int64_t)size);
    }
    tracker->reserved--;
    tfp__unlock(&tracker->lock.mutex);
    tfp_allocator_deallocate(tracker->base, data);
    tfp_tracker_release(tracker);
}

static const tfp_allocator_ops tracker_ops;

/* One step down the chain for each level, however many of the three figures the caller wants. */
static tfp_allocation tracker_describe(tfp_allocator *self, const void *data) {
    while (self->ops == &tracker_ops && !as_tracker(self)->tracks_locally)
        self = as_tracker(self)->base;
    if (self->ops != &tracker_ops)
        return tfp_allocator_describe(self, data);
    tracked_chunk chunk = tracker_look_up(as_tracker(self), data);
    return (tfp_allocation){chunk.size, chunk.size, chunk.id};
}

static size_t tracker_requested_size(tfp_allocator *self, const void *data) {
    return tracker_describe(self, data).requested_size;
}

static size_t tracker_allocated_size(tfp_allocator *self, const void *data) {
    return tracker_describe(self, data).allocated_size;
}

static int64_t tracker_allocation_id(tfp_allocator *self, const void *data) {
    return tracker_describe(self, data).id;
}

static const char *tracker_name(tfp_allocator *self) {
    tfp_allocator *base = as_tracker(self)->base;
    return base->ops->name(base);
}

static bool tracker_read_stats(tfp_allocator *self, tfp_allocator_stats *out) {
    tfp_allocator *base = as_tracker(self)->base;
    return base->ops->stats && base->ops->stats(base, out);
}

static bool tracker_clear_stats(tfp_allocator *self) {
    tfp_allocator *base = as_tracker(self)->base;
    return base->ops->clear_stats && base->ops->clear_stats(base);
}

static const tfp_allocator_ops tracker_ops = {.name = tracker_name,
                                              .allocate = tracker_allocate,
                                              .deallocate = tracker_deallocate,
                                              .requested_size = tracker_requested_size,
                                              .allocated_size = tracker_allocated_size,
                                              .allocation_id = tracker_allocation_id,
                                              .stats = tracker_read_stats,
                                              .clear_stats = tracker_clear_stats,
                                              .retain = tracker_retain,
                                              .release = tracker_release};

/* ---- The tracker's own calls ---- */

tfp_status tfp_tracker_new(tfp_allocator *base, bool track_sizes, tfp_tracker **out) {
    unsigned depth = base->ops == &tracker_ops ? as_tracker(base)->depth + 1 : 1;
    if (depth > MAX_TRACKER_DEPTH)
        return TFP_OVERFLOW;
    tfp_tracker *tracker = tfp__record_new(sizeof *tracker);
    if (!tracker)
        return TFP_NO_MEMORY;
    tracker->allocator =
        (tfp_allocator){&tracker_ops, track_sizes || base->tracks_sizes, base->accounted};
    tracker->base = base;
    tracker->references = 1;
    tracker->depth = depth;
    tracker->tracks_locally = track_sizes && !base->tracks_sizes;
    tracker->recording = true;
    tfp__object_lock_init(&tracker->lock, NULL);
    tfp_allocator_retain(base);
    *out = tracker;
    return TFP_OK;
}

tfp_allocator *tfp_tracker_allocator(tfp_tracker *tracker) {
    return &tracker->allocator;
}

tfp_tracker_sizes tfp_tracker_read_sizes(tfp_tracker *tracker) {
    tfp__lock(&tracker->lock.mutex);
    tfp_tracker_sizes sizes = tracker->sizes;
    tfp__unlock(&tracker->lock.mutex);
    return sizes;
}

size_t tfp_tracker_read_records(tfp_tracker *tracker, tfp_alloc_record *out, size_t capacity) {
    tfp__lock(&tracker->lock.mutex);
    size_t count = tracker->record_count;
    if (count && capacity)
        memcpy(out, tracker->records, TFP__MIN(count, capacity) * sizeof *out);
    tfp__unlock(&tracker->lock.mutex);
    return count;
}

bool tfp_tracker_stop_recording(tfp_tracker *tracker) {
    tfp__lock(&tracker->lock.mutex);
    bool was_recording = tracker->recording;
    tracker->recording = false;
    tfp__unlock(&tracker->lock.mutex);
    return was_recording;
}

void tfp_tracker_release(tfp_tracker *tracker) {
    if (!tracker || --tracker->references)
        return;
    tfp_allocator *base = tracker->base;
    tfp__object_lock_destroy(&tracker->lock);
    tfp__record_free(tracker->chunks, tracker->chunk_room * sizeof *tracker->chunks);
    tfp__record_free(tracker->records, tracker->record_room * sizeof *tracker->records);
    tfp__record_free(tracker, sizeof *tracker);
    tfp_allocator_release(base);
}
