/* The C API as a sequence of operations, checked against plain models while the system refuses
 * memory and threads at the input's whim. Each operation reads its arguments from the input. */
#include "check.h"

enum { SLOTS = 4, MODEL_ROOM = 1024, MAX_STEPS = 200 };

static const uint8_t *input, *input_end;

static size_t draw(size_t bound) {
    return input < input_end ? *input++ % bound : 0;
}

/* Mostly small, sometimes large, and now and then absurd. */
static size_t draw_size(void) {
    size_t scale = draw(32), size = draw(256);
    if (scale == 31)
        return SIZE_MAX >> size % 24;
    return (size << scale % 12) + draw(3);
}

static size_t draw_alignment(void) {
    return ((size_t)1 << draw(14)) % 8192; /* sometimes 0 */
}

static int64_t held_bytes(void) {
    tfp_stats stats = stats_now();
    return stats.live_bytes + stats.pinned_bytes;
}

static int64_t held_before;

/* Whether an allocating call succeeded. Either way, it must have kept to the rules. */
static bool granted(tfp_status status) {
    int64_t held = held_bytes(), limit = (int64_t)tfp_max_bytes();
    CHECK(status <= TFP_INVALID && (status != TFP_LIMIT || limit));
    CHECK(status ? held == held_before : held <= held_before || !limit || held <= limit);
    return !status;
}

/* ---- Trackers ---- */

static tfp_tracker *tracker;

static tfp_allocator *draw_allocator(void) {
    tfp_allocator *choices[] = {NULL, tfp_cpu_allocator(),
                                tracker ? tfp_tracker_allocator(tracker) : NULL};
    return choices[draw(COUNT_OF(choices))];
}

static void tracker_drop(void) {
    tfp_tracker_release(tracker);
    tracker = NULL;
}

static void tracker_replace(void) {
    tfp_allocator *base = draw_allocator();
    tfp_tracker *made;
    if (granted(tfp_tracker_new(base ? base : tfp_cpu_allocator(), draw(2), &made))) {
        tracker_drop();
        tracker = made;
    }
}

static void tracker_audit(void) {
    static tfp_alloc_record records[16 * MAX_STEPS];
    if (!tracker)
        return;
    size_t count = tfp_tracker_read_records(tracker, records, COUNT_OF(records));
    tfp_tracker_sizes sizes = tfp_tracker_read_sizes(tracker);
    int64_t live = 0;
    for (size_t i = 0; i < count && i < COUNT_OF(records); i++)
        CHECK((live += records[i].alloc_bytes) >= 0);
    CHECK(sizes.live_bytes <= sizes.high_watermark && sizes.high_watermark <= sizes.total_bytes);
    if (!draw(4) && tfp_tracker_stop_recording(tracker) && count <= COUNT_OF(records) &&
        tfp_tracker_allocator(tracker)->tracks_sizes)
        CHECK_EQ(live, sizes.live_bytes);
}

/* ---- Blocks ---- */

typedef struct {
    tfp_block *block;
    size_t size;
    int references, pins, fill;
    bool finalized;
} block_model;

static block_model blocks[SLOTS];
static atomic_int finalizers_run;
static int finalizers_due;

static void block_create(void) {
    block_model *model = &blocks[draw(SLOTS)];
    if (model->block)
        return;
    size_t size = draw_size(), kind = draw(3), alignment = kind ? 16 : draw_alignment();
    unsigned flags = (unsigned)draw(32) & (kind ? ~(unsigned)TFP_BACKGROUND : ~0u);
    tfp_block *block;
    if (!granted(
            kind ? tfp_block_new_from(kind == 1 ? NULL : draw_allocator(), size, flags, &block)
                 : tfp_block_new_with(size, alignment, flags, count_call, &finalizers_run, &block)))
        return;
    *model = (block_model){block, size, 1, 0, (int)draw(256), !kind};
    void *data = tfp_block_data(block);
    CHECK(!((uintptr_t)data % alignment) && !((flags & TFP_ALIGNED) && (uintptr_t)data % 64));
    CHECK(!(flags & TFP_ZEROED) || all_bytes_are(data, size, 0));
    CHECK_EQ(held_bytes() - held_before, size);
    memset(data, model->fill, size);
}

typedef enum { RETAIN, PIN, RELEASE, CLOSE, UNPIN, BLOCK_ACTIONS } block_action;

static void block_act(block_model *model, block_action action) {
    tfp_block *block = model->block;
    if (!block)
        return;
    bool open = model->references;
    CHECK_EQ(tfp_block_references(block), open ? model->references : -1);
    CHECK(all_bytes_are(tfp_block_data(block), tfp_block_size(block), model->fill));
    if (action == RETAIN || action == PIN) {
        CHECK_EQ(action == PIN ? tfp_block_pin(block) : tfp_block_retain(block),
                 open ? TFP_OK : TFP_CLOSED);
        *(action == PIN ? &model->pins : &model->references) += open;
    } else if (action != UNPIN) {
        model->references = open && action == RELEASE ? model->references - 1 : 0;
        CHECK_EQ(action == CLOSE ? tfp_block_close(block) : tfp_block_release(block),
                 open && !model->references);
    } else if (model->pins) {
        model->pins--;
        tfp_block_unpin(block);
    }
    if (!model->references && !model->pins) {
        finalizers_due += model->finalized;
        model->block = NULL;
    }
}

static void block_change(void) {
    block_model *model = &blocks[draw(SLOTS)];
    bool existed = model->block;
    block_act(model, (block_action)draw(BLOCK_ACTIONS));
    CHECK_EQ(held_before - held_bytes(), existed && !model->block ? model->size : 0);
    size_t pinned = 0;
    for (size_t i = 0; i < SLOTS; i++)
        pinned += blocks[i].block && !blocks[i].references ? blocks[i].size : 0;
    CHECK_EQ(stats_now().pinned_bytes, pinned);
}

static void buffer_round_trip(void) {
    size_t length = (size_t)(input_end - input);
    tfp_block *block;
    if (granted(tfp_buffer_from_bytes(input, length, 0, &block))) {
        CHECK(!memcmp(((tfp_buffer *)tfp_block_data(block))->data, input, length));
        tfp_block_release(block);
    }
}

/* ---- An arena, whose cleanups check what was allocated just before each ---- */

static tfp_arena *arena;
static int cleanups_due;

static void check_filled(void *memory) {
    size_t *size = memory;
    CHECK(all_bytes_are(size + 1, *size - sizeof *size, (int)*size));
    cleanups_due--;
}

static void arena_allocate(void) {
    if (!arena && !granted(tfp_arena_new(draw_allocator(), 0, &arena)))
        return;
    size_t size = draw_size() | sizeof size, alignment = draw_alignment();
    void *data = draw(2) ? tfp_arena_bump(arena, size) : NULL;
    if (data)
        alignment = 16;
    else if (!granted(tfp_arena_allocate(arena, size, alignment, &data)))
        return;
    CHECK_EQ((uintptr_t)data % alignment, 0);
    *(size_t *)memset(data, (int)size, size) = size;
    held_before = held_bytes();
    cleanups_due += granted(tfp_arena_defer(arena, check_filled, data));
}

static void arena_drop(void) {
    tfp_arena_free(arena);
    arena = NULL;
    CHECK_EQ(cleanups_due, 0);
}

static void arena_reset(void) {
    if (arena)
        tfp_arena_reset(arena);
    CHECK_EQ(cleanups_due, 0);
}

/* ---- A vector of three-byte elements ---- */

typedef char triple[3];
static tfp_vector vector;
static triple vector_model[MODEL_ROOM];
static size_t vector_length;

static void vector_splice(void) {
    size_t index = draw(vector_length + 2), removed = draw(8), added = draw(64);
    triple elements[64] = {{0}};
    const void *source = NULL;
    if (draw(2) && added && added <= vector_length)
        source = vector.begin + draw(vector_length - added + 1) * sizeof(triple);
    else if (draw(4))
        source = memset(elements, (int)draw(256), sizeof elements);
    if (source)
        memmove(elements, source, added * sizeof(triple));
    if (vector_length + added > MODEL_ROOM)
        return;
    tfp_status status = tfp_vector_splice(&vector, sizeof(triple), index, removed, source, added);
    if (index + removed > vector_length) {
        CHECK_EQ(status, TFP_OUT_OF_RANGE);
    } else if (granted(status)) {
        memmove(vector_model + index + added, vector_model + index + removed,
                (vector_length - index - removed) * sizeof(triple));
        memcpy(vector_model + index, elements, added * sizeof(triple));
        vector_length += added - removed;
    }
    CHECK_EQ(tfp_vector_size(&vector, sizeof(triple)), vector_length);
    CHECK(!vector_length || !memcmp(vector.begin, vector_model, vector_length * sizeof(triple)));
}

/* ---- A queue of pairs: a matrix of bytes, and one string ---- */

enum { PADDING = 0xFF, MAX_SIDE = 160, MAX_MANY = 3 };

typedef struct {
    int64_t rows, columns;
    int fill;
} element_model;

static const char letters[] = "abcdefghijklmnopqrstuvwxyz";
static tfp_queue *queue;
static element_model queued[MAX_STEPS * MAX_MANY];
static size_t queue_head, queue_tail, queue_capacity;

static void queue_drop(void) {
    tfp_queue_release(queue);
    queue = NULL;
    queue_head = queue_tail = 0;
}

static void queue_replace(void) {
    const tfp_queue_component components[] = {
        {.item_size = 1, .rank = 2, .dims = (int64_t[]){-1, -1}, .padding = &(uint8_t){PADDING}},
        {.type = 1}};
    queue_drop();
    held_before = held_bytes();
    tfp_queue_options options = {.components = components,
                                 .component_count = COUNT_OF(components),
                                 .capacity = (int64_t)draw(10) - 1,
                                 .shared_name = {draw(2), letters},
                                 .allocator = draw_allocator()};
    queue_capacity = (size_t)options.capacity;
    granted(tfp_queue_new(&options, &queue, NULL));
}

static void queue_enqueue(void) {
    static uint8_t bytes[MAX_MANY * MAX_SIDE * MAX_SIDE];
    if (!queue)
        return;
    size_t many = draw(2), count = many ? draw(MAX_MANY + 1) : 1, side = draw(4) ? 5 : MAX_SIDE;
    element_model element = {(int64_t)draw(side), (int64_t)draw(side), (int)draw(sizeof letters)};
    int64_t dims[] = {(int64_t)count, element.rows, element.columns};
    tfp_text text = {(size_t)element.fill, letters}, texts[MAX_MANY] = {text, text, text};
    memset(bytes, element.fill, count * (size_t)(element.rows * element.columns));
    tfp_tensor tensors[] = {{bytes, 2 + (int)many, dims + !many}, {texts, (int)many, dims}};
    size_t accepted = 0, room = queue_capacity - (queue_tail - queue_head);
    tfp_status status = many ? tfp_queue_enqueue_many(queue, tensors, 0, &accepted)
                             : tfp_queue_enqueue(queue, tensors, 0);
    accepted += !many && !status;
    if (status == TFP_TIMEOUT)
        CHECK(accepted == room && room < count);
    else if (status == TFP_CLOSED)
        CHECK(!accepted && tfp_queue_is_closed(queue));
    else
        CHECK_EQ(accepted, granted(status) ? count : 0);
    while (accepted--)
        queued[queue_tail++] = element;
    CHECK_EQ(tfp_queue_size(queue), queue_tail - queue_head);
}

static void check_next_element(const tfp_queue_column *columns, size_t index) {
    element_model element = queued[queue_head++];
    const int64_t *dims = columns[0].dims + columns[0].rank - 2;
    const uint8_t *row = (uint8_t *)columns[0].data + (int64_t)index * dims[0] * dims[1];
    CHECK(element.rows <= dims[0] && element.columns <= dims[1]);
    for (int64_t i = 0; i < dims[0]; i++, row += dims[1]) {
        size_t filled = i < element.rows ? (size_t)element.columns : 0;
        CHECK(all_bytes_are(row, filled, element.fill));
        CHECK(all_bytes_are(row + filled, (size_t)dims[1] - filled, PADDING));
    }
    tfp_text text = ((tfp_text *)columns[1].data)[index];
    CHECK_EQ(text.length, element.fill);
    CHECK(!text.length || !memcmp(text.data, letters, text.length));
}

static void queue_dequeue(void) {
    if (!queue)
        return;
    tfp_dequeue_request request = {.kind = (tfp_dequeue_kind)draw(4)};
    request.count = request.kind == TFP_DEQUEUE_ONE ? 1 : 1 + draw(6);
    request.with_lengths = draw(2);
    size_t size = queue_tail - queue_head, count = size < request.count ? size : request.count;
    bool closed = tfp_queue_is_closed(queue);
    bool fewer_will_do =
        request.kind == TFP_DEQUEUE_BATCH || (request.kind == TFP_DEQUEUE_UP_TO && closed);
    tfp_queue_column columns[2];
    tfp_status status = tfp_queue_dequeue(queue, &request, 0, columns);
    if (count < (fewer_will_do ? 1 : request.count)) {
        CHECK_EQ(status, closed ? TFP_OUT_OF_RANGE : TFP_TIMEOUT);
    } else if (granted(status)) {
        CHECK(request.kind == TFP_DEQUEUE_ONE || columns[0].dims[0] == (int64_t)count);
        for (size_t i = 0; i < count; i++)
            check_next_element(columns, i);
        for (size_t i = 0; i < COUNT_OF(columns); i++) {
            tfp_block_release(columns[i].block);
            tfp_block_release(columns[i].lengths);
        }
    }
    CHECK_EQ(tfp_queue_size(queue), queue_tail - queue_head);
}

static void queue_close(void) {
    if (queue)
        tfp_queue_close(queue, draw(2));
}

/* ---- The runtime's surroundings ---- */

static void change_surroundings(void) {
    size_t amount = draw(4);
    switch (draw(7)) {
    case 0:
        tfp_set_max_bytes(amount ? draw_size() : 0);
        break;
    case 1:
        tfp_set_cache_bytes(amount * 256 * KIB);
        break;
    case 2:
        tfp_set_background(amount);
        break;
    case 3:
        threads_refused = amount;
        break;
    case 4:
        hook_refuse((long)amount, (long)draw(8));
        break;
    case 5:
        tfp_trim();
        break;
    default:
        CHECK(tfp_shutdown() == TFP_BUSY || !hook_bytes);
    }
}

static void (*const operations[])(void) = {
    block_create,  block_change,  buffer_round_trip, arena_allocate, arena_reset,
    arena_drop,    vector_splice, tracker_replace,   tracker_audit,  tracker_drop,
    queue_replace, queue_enqueue, queue_dequeue,     queue_close,    change_surroundings};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    input = bytes, input_end = bytes + length;
    check_begin();
    for (int step = 0; step < MAX_STEPS && input < input_end; step++) {
        held_before = held_bytes();
        operations[draw(COUNT_OF(operations))]();
    }
    for (size_t i = 0; i < SLOTS; i++) {
        block_act(&blocks[i], CLOSE);
        while (blocks[i].block)
            block_act(&blocks[i], UNPIN);
    }
    tracker_drop();
    arena_drop();
    queue_drop();
    tfp_vector_destroy(&vector);
    vector_length = 0;
    check_end();
    CHECK_EQ(finalizers_run, finalizers_due);
    return 0;
}
