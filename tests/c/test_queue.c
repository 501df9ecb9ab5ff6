#include "check.h"

#define MILLISECOND INT64_C(1000000)
#define TEXT(literal) ((tfp_text){sizeof(literal) - 1, literal})

static const int64_t unknown[] = {-1, -1, -1};
static const tfp_queue_component rows = {.item_size = sizeof(int), .rank = 1, .dims = unknown};
static tfp_queue *queue;

static void open_queue(const tfp_queue_component *components, size_t count, int64_t capacity) {
    tfp_queue_options options = {
        .components = components, .component_count = count, .capacity = capacity};
    CHECK_OK(tfp_queue_new(&options, &queue, NULL));
}

/* Enqueues `length` copies of `value`. */
static tfp_status put(int value, int64_t length, int64_t timeout) {
    int *row = malloc((size_t)length * sizeof *row + 1);
    for (int64_t i = 0; i < length; i++)
        row[i] = value;
    tfp_status status = tfp_queue_enqueue(queue, &(tfp_tensor){row, 1, &length}, timeout);
    free(row);
    return status;
}

static tfp_status take(tfp_dequeue_kind kind, size_t count, int64_t timeout,
                       tfp_queue_column *columns) {
    tfp_dequeue_request request = {
        .kind = kind, .count = count, .max_wait = 2 * MILLISECOND, .with_lengths = true};
    return tfp_queue_dequeue(queue, &request, timeout, columns);
}

static void release(tfp_queue_column *column) {
    CHECK_EQ((uintptr_t)column->data % 64, 0);
    tfp_block_release(column->block);
    tfp_block_release(column->lengths);
}

static void expect(tfp_queue_column *column, const int *items, size_t size) {
    CHECK(column->size == size && !memcmp(column->data, items, size));
    release(column);
}

#define EXPECT(column, ...) expect(column, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}))

TEST(rows_are_padded_to_the_longest) {
    tfp_queue_column column;
    open_queue(&rows, 1, -5);
    CHECK(!put(1, 1, 0) && !put(2, 3, 0) && !put(3, 0, 0) && !put(4, 2, 0));
    CHECK_OK(take(TFP_DEQUEUE_MANY, 3, 0, &column));
    CHECK(column.rank == 2 && column.dims[0] == 3 && column.dims[1] == 3);
    CHECK(!memcmp(tfp_block_data(column.lengths), (int64_t[]){1, 3, 0}, 24));
    EXPECT(&column, 1, 0, 0, 2, 2, 2, 0, 0, 0);
    CHECK_OK(take(TFP_DEQUEUE_MANY, 0, 0, &column));
    CHECK(column.dims[0] == 0 && column.dims[1] == 0);
    release(&column);
    CHECK_OK(take(TFP_DEQUEUE_ONE, 0, 0, &column));
    CHECK_EQ(column.rank, 1);
    EXPECT(&column, 4, 4);
    CHECK_OK(put(5, 9, 0)); /* the queue frees it */
    tfp_queue_retain(queue);
    tfp_queue_release(queue);
    tfp_queue_release(queue);
}

TEST(every_dimension_is_padded_with_the_value) {
    static const int padding = -7;
    enum { SIDE = 12, COUNT = 4 };
    static int items[SIDE * SIDE * SIDE];
    for (int i = 0; i < (int)COUNT_OF(items); i++)
        items[i] = i;
    open_queue(&(tfp_queue_component){0, sizeof(int), 3, unknown, &padding}, 1, -1);
    uint64_t seed = 1;
    for (int round = 0; round < 60; round++) {
        int64_t dims[COUNT][3];
        for (int i = 0; i < COUNT; i++) {
            for (int axis = 0; axis < 3; axis++)
                dims[i][axis] = random_below(&seed, 2) ? SIDE : (int64_t)random_below(&seed, SIDE);
            CHECK_OK(tfp_queue_enqueue(queue, &(tfp_tensor){items, 3, dims[i]}, 0));
        }
        tfp_queue_column column;
        CHECK_OK(take(TFP_DEQUEUE_MANY, COUNT, 0, &column));
        for (int64_t at = 0; at < (int64_t)(column.size / sizeof(int)); at++) {
            int64_t *most = column.dims + 1, *own = dims[at / most[2] / most[1] / most[0]];
            int64_t z = at % most[2], y = at / most[2] % most[1];
            int64_t x = at / most[2] / most[1] % most[0];
            bool inside = x < own[0] && y < own[1] && z < own[2];
            CHECK_EQ(((int *)column.data)[at], inside ? (x * own[1] + y) * own[2] + z : padding);
        }
        release(&column);
    }
    tfp_queue_release(queue);
}

static bool is_text(tfp_text text, const char *expected) {
    return text.length == strlen(expected) && !memcmp(text.data, expected, text.length);
}

TEST(byte_strings_outlive_the_queue) {
    tfp_text padding = TEXT("<pad>"), words[] = {TEXT("one"), {0}, TEXT("three")};
    tfp_queue_component components[] = {{0, 0, 1, unknown, &padding}, {0, 0, 1, unknown, NULL}};
    open_queue(components, 2, -1);
    for (int64_t count = 1; count <= 3; count += 2) {
        tfp_tensor tensor = {words, 1, &count};
        CHECK_OK(tfp_queue_enqueue(queue, (tfp_tensor[]){tensor, tensor}, 0));
    }
    tfp_queue_column columns[2];
    CHECK_OK(take(TFP_DEQUEUE_MANY, 2, 0, columns));
    tfp_queue_release(queue);
    for (int i = 0; i < 2; i++) {
        const tfp_text *texts = columns[i].data;
        CHECK(is_text(texts[0], "one") && is_text(texts[2], i ? "" : "<pad>"));
        CHECK(is_text(texts[4], "") && is_text(texts[5], "three"));
        release(&columns[i]);
    }
}

TEST(a_large_element_leaves_alone_without_a_copy) {
    tfp_queue_column column;
    open_queue(&rows, 1, -1);
    CHECK_OK(put(3, 100000, 0));
    tfp_set_max_bytes(500000);
    CHECK_EQ(take(TFP_DEQUEUE_MANY, 1, 0, &column), TFP_LIMIT);
    CHECK_EQ(put(3, 100000, 0), TFP_LIMIT);
    CHECK_OK(take(TFP_DEQUEUE_ONE, 1, 0, &column));
    tfp_set_max_bytes(1);
    CHECK_EQ(put(3, 1, 0), TFP_LIMIT);
    tfp_queue_release(queue);
    CHECK_EQ(((int *)column.data)[99999], 3);
    release(&column);
}

TEST(bad_arguments_change_nothing) {
    tfp_queue_component components[] = {rows, {0, 1, 1, (int64_t[]){2}, NULL}};
    open_queue(components, 2, -1);
    int item[8] = {0};
    size_t accepted;
    tfp_tensor tensors[] = {{item, 1, (int64_t[]){1}}, {item, 1, (int64_t[]){3}}};
    CHECK_EQ(tfp_queue_enqueue(queue, tensors, 0), TFP_INVALID);
    CHECK_EQ(tfp_queue_enqueue_many(queue, tensors, 0, &accepted), TFP_INVALID);
    tensors[1].dims = (int64_t[]){2};
    tensors[0].dims = (int64_t[]){-1};
    CHECK_EQ(tfp_queue_enqueue(queue, tensors, 0), TFP_INVALID);
    tensors[0].dims = (int64_t[]){INT64_MAX};
    CHECK_EQ(tfp_queue_enqueue(queue, tensors, 0), TFP_NO_MEMORY);
    tfp_tensor uneven[] = {{item, 2, (int64_t[]){2, 1}}, {item, 2, (int64_t[]){3, 2}}};
    CHECK_EQ(tfp_queue_enqueue_many(queue, uneven, 0, &accepted), TFP_INVALID);
    CHECK_EQ(take((tfp_dequeue_kind)9, 1, 0, NULL), TFP_INVALID);
    CHECK_EQ(tfp_queue_size(queue) + accepted, 0);
    tfp_queue_release(queue);
}

static bool is_refused(tfp_queue_options options, const char *reason) {
    tfp_queue *made = NULL;
    const char *problem;
    return tfp_queue_new(&options, &made, &problem) == TFP_INVALID && !made &&
           strstr(problem, reason);
}

TEST(a_name_is_one_queue_while_it_lives) {
    tfp_queue_component component = rows, both[] = {rows, rows};
    tfp_queue_options options = {&component, 1, -1, TEXT("a-b/c.d"), TEXT("q"), NULL, {0}}, other;
    tfp_queue *joined;
    CHECK_OK(tfp_queue_new(&options, &queue, NULL));
    CHECK_OK(put(1, 1, 0));
#define REFUSED(change, reason)                                                                    \
    (other = options, change, CHECK(is_refused(other, reason)), component = rows)
    REFUSED(other.capacity = 3, "another capacity");
    REFUSED(other.capacity = INT64_C(1) << 31, "2**31");
    REFUSED(other.container = TEXT("a_b"), "container");
    REFUSED(other.container = TEXT("-a"), "container");
    REFUSED(other.shared_name = TEXT("_q"), "'_'");
    REFUSED(other.component_count = 0, "at least one");
    REFUSED((other.components = both, other.component_count = 2), "number of components");
    REFUSED(other.allocator = tfp_cpu_allocator(), "allocator");
    REFUSED(component.type = 1, "types");
    REFUSED(component.rank = 2, "shapes");
    REFUSED(component.rank = 64, "rank");
    REFUSED(component.item_size = SIZE_MAX, "item");
    REFUSED(component.dims = (int64_t[]){-2}, "dimension");
    REFUSED(component.padding = &(int){1}, "padding");

    component.dims = (int64_t[]){3};
    component.padding = &(int){0};
    options.capacity = -9;
    CHECK(!tfp_queue_new(&options, &joined, NULL) && joined == queue);
    CHECK_EQ(tfp_queue_describe(joined)->components->dims[0], -1);
    tfp_queue_release(joined);
    other = options;
    other.container = TEXT("");
    CHECK(!tfp_queue_new(&other, &joined, NULL) && joined != queue);
    tfp_queue_release(joined);
    tfp_queue_release(queue);
    CHECK(!tfp_queue_new(&options, &queue, NULL) && !tfp_queue_size(queue));
    tfp_queue_release(queue);
}

static void *join_and_leave(void *index) {
    tfp_queue_options options = {&rows, 1, -1, {0}, TEXT("busy"), NULL, {0}};
    for (int i = 0; i < 1000; i++) {
        tfp_queue *first, *second;
        CHECK(!tfp_queue_new(&options, &first, NULL) && !tfp_queue_new(&options, &second, NULL));
        CHECK(first == second);
        tfp_queue_release(first);
        tfp_queue_release(second);
    }
    return index;
}

TEST(joining_races_with_the_last_release) {
    run_threads(4, join_and_leave);
}

TEST(each_allocation_failure_changes_nothing) {
    static int items[3 * 10000];
    tfp_tracker *tracker;
    CHECK_OK(tfp_tracker_new(tfp_cpu_allocator(), true, &tracker));
    for (int round = 0; round < 4; round++) {
        tfp_queue_component components[] = {rows, rows};
        tfp_allocator *allocator = round % 2 ? tfp_tracker_allocator(tracker) : NULL;
        tfp_queue_options options = {components, 2, -1, {0}, TEXT("q"), allocator, {0}};
        queue = NULL;
        CHECK_EACH_FAILURE(tfp_queue_new(&options, &queue, NULL), !queue);
        int64_t dims[] = {3, round < 2 ? 10 : 10000};
        tfp_tensor one = {items, 1, dims + 1}, three = {items, 2, dims};
        size_t accepted;
        items[0] = 1;
        CHECK_EACH_FAILURE(tfp_queue_enqueue(queue, ((tfp_tensor[]){one, one}), 0),
                           !tfp_queue_size(queue));
        items[0] = 2;
        CHECK_EACH_FAILURE(
            tfp_queue_enqueue_many(queue, ((tfp_tensor[]){three, three}), 0, &accepted),
            tfp_queue_size(queue) == 1 && !accepted);
        tfp_queue_column columns[2];
        for (int first = 1; first <= 2; first++) {
            CHECK_EACH_FAILURE(take(first == 1 ? TFP_DEQUEUE_ONE : TFP_DEQUEUE_MANY, 2, 0, columns),
                               (int)tfp_queue_size(queue) == 5 - first);
            CHECK_EQ(*(int *)columns[1].data, first);
            release(&columns[0]);
            release(&columns[1]);
        }
        tfp_queue_release(queue);
        CHECK_EQ(tfp_tracker_read_sizes(tracker).live_bytes, 0);
    }
    tfp_tracker_release(tracker);
}

/* ---- Waiting ---- */

static tfp_status waiter_status;

static void *put_three(void *unused) {
    size_t accepted;
    tfp_tensor tensor = {(int[]){1, 2, 3}, 2, (int64_t[]){3, 1}};
    waiter_status = tfp_queue_enqueue_many(queue, &tensor, TFP_NO_TIMEOUT, &accepted);
    CHECK_EQ(accepted == 3, !waiter_status);
    return unused;
}

static pthread_t start_blocked_producer(void) {
    open_queue(&rows, 1, 1);
    pthread_t producer = thread_start(put_three, NULL);
    CHECK_SOON(tfp_queue_size(queue) == 1);
    return producer;
}

TEST(a_timeout_keeps_what_was_claimed) {
    tfp_queue_column column;
    pthread_t producer = start_blocked_producer();
    CHECK_EQ(put(9, 1, MILLISECOND), TFP_TIMEOUT);
    CHECK_EQ(take(TFP_DEQUEUE_UP_TO, 4, MILLISECOND, &column), TFP_TIMEOUT);
    thread_join(producer);
    CHECK_EQ(tfp_queue_size(queue), 3);
    CHECK_OK(take(TFP_DEQUEUE_BATCH, 4, TFP_NO_TIMEOUT, &column));
    EXPECT(&column, 1, 2, 3);
    CHECK_EQ(take(TFP_DEQUEUE_BATCH, 4, MILLISECOND, &column), TFP_TIMEOUT);
    tfp_queue_release(queue);
}

TEST(close_lets_a_waiting_enqueue_finish) {
    tfp_queue_column column;
    pthread_t producer = start_blocked_producer();
    CHECK(tfp_queue_close(queue, false) && tfp_queue_is_closed(queue));
    CHECK_EQ(put(9, 1, TFP_NO_TIMEOUT), TFP_CLOSED);
    CHECK_EQ(take(TFP_DEQUEUE_MANY, 4, TFP_NO_TIMEOUT, &column), TFP_OUT_OF_RANGE);
    CHECK_OK(take(TFP_DEQUEUE_UP_TO, 4, TFP_NO_TIMEOUT, &column));
    EXPECT(&column, 1, 2, 3);
    thread_join(producer);
    CHECK_OK(waiter_status);
    tfp_queue_release(queue);
}

#ifndef _WIN32
static void use_queue_in_child(void) {
    tfp_queue_column column;
    CHECK_OK(take(TFP_DEQUEUE_BATCH, 3, TFP_NO_TIMEOUT, &column));
    EXPECT(&column, 1);
    CHECK_OK(put(5, 1, 0));
}
#endif

TEST(a_fork_forgets_waiters_and_close_cancels_them) {
    tfp_queue_column column;
    pthread_t producer = start_blocked_producer();
#ifndef _WIN32
    check_in_child(use_queue_in_child);
#endif
    CHECK(tfp_queue_close(queue, true) && !tfp_queue_close(queue, true));
    thread_join(producer);
    CHECK_EQ(waiter_status, TFP_CLOSED);
    CHECK_OK(take(TFP_DEQUEUE_UP_TO, 4, 0, &column));
    EXPECT(&column, 1);
    tfp_queue_release(queue);
}

enum { PRODUCERS = 8, CONSUMERS = 8, MOST_EACH = 4000, CLOSE_AFTER = 3000 };
static atomic_int deliveries[PRODUCERS][MOST_EACH + 3], accepted_from[PRODUCERS], delivered;
static bool cancels;

static void produce(int producer, uint64_t seed) {
    tfp_status status = TFP_OK;
    for (int next = 0; next < MOST_EACH && status != TFP_CLOSED; accepted_from[producer] = next) {
        int items[3 * 4];
        int64_t dims[] = {1 + (int64_t)random_below(&seed, 3), 1 + (int64_t)random_below(&seed, 4)};
        for (int i = 0; i < dims[0] * dims[1]; i++)
            items[i] = (next + i / (int)dims[1]) * PRODUCERS + producer;
        int64_t timeout = (int64_t)random_below(&seed, 3) * 50000 - 1;
        size_t accepted;
        if (dims[0] == 1)
            accepted =
                !(status = tfp_queue_enqueue(queue, &(tfp_tensor){items, 1, dims + 1}, timeout));
        else
            status =
                tfp_queue_enqueue_many(queue, &(tfp_tensor){items, 2, dims}, timeout, &accepted);
        CHECK(!status || status == TFP_TIMEOUT || status == TFP_CLOSED);
        next += (int)accepted;
    }
}

static void consume(uint64_t seed) {
    int least[PRODUCERS] = {0};
    for (;;) {
        tfp_queue_column column;
        tfp_dequeue_kind kind = (tfp_dequeue_kind)random_below(&seed, 4);
        int64_t timeout = (int64_t)random_below(&seed, 3) * 50000;
        tfp_status status = take(kind, 1 + random_below(&seed, 12), timeout, &column);
        if (status == TFP_OUT_OF_RANGE && kind != TFP_DEQUEUE_MANY)
            return;
        if (status) {
            CHECK(status == TFP_TIMEOUT || status == TFP_OUT_OF_RANGE);
            continue;
        }
        int64_t width = column.dims[column.rank - 1];
        for (int64_t at = 0; at < (int64_t)(column.size / sizeof(int)); at += width) {
            int item = ((int *)column.data)[at], producer = item % PRODUCERS;
            CHECK(item / PRODUCERS >= least[producer]);
            least[producer] = item / PRODUCERS + 1;
            deliveries[producer][item / PRODUCERS]++;
            if (++delivered == CLOSE_AFTER)
                tfp_queue_close(queue, cancels);
        }
        release(&column);
    }
}

static void *produce_or_consume(void *argument) {
    uintptr_t index = (uintptr_t)argument;
    if (index < PRODUCERS)
        produce((int)index, index);
    else
        consume(index);
    return NULL;
}

TEST(each_accepted_element_arrives_once_and_in_order) {
    for (int round = 0; round < 2; round++) {
        cancels = round;
        delivered = 0;
        open_queue(&rows, 1, 8);
        run_threads(PRODUCERS + CONSUMERS, produce_or_consume);
        CHECK(delivered >= CLOSE_AFTER && !tfp_queue_size(queue));
        for (int producer = 0; producer < PRODUCERS; producer++) {
            for (int i = 0; i < MOST_EACH + 3; i++)
                CHECK_EQ(atomic_exchange(&deliveries[producer][i], 0), i < accepted_from[producer]);
        }
        tfp_queue_release(queue);
    }
}
