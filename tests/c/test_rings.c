/* Producers and inlets, with threads in the place of processes. */
#include "check.h"

#ifdef _WIN32
#include "binding/ipc.c"
#else
/* ThreadSanitizer compares addresses, so here each piece of shared memory has only one. */
#define tfp__memory_map map_anew
#define tfp__memory_unmap unmap_at_once
#include "binding/ipc.c"
#undef tfp__memory_map
#undef tfp__memory_unmap

static struct {
    ino_t inode;
    size_t users;
    tfp__mapping mapping;
} mapped[256];
static pthread_mutex_t mapped_mutex = PTHREAD_MUTEX_INITIALIZER;

static int tfp__memory_map(tfp__handle memory, tfp__mapping *out) {
    struct stat status;
    CHECK(!fstat(memory, &status));
    pthread_mutex_lock(&mapped_mutex);
    size_t slot = 0;
    while (slot < COUNT_OF(mapped) && !(mapped[slot].users && mapped[slot].inode == status.st_ino))
        slot++;
    if (slot == COUNT_OF(mapped)) {
        for (slot = 0; mapped[slot].users;)
            CHECK(++slot < COUNT_OF(mapped));
        CHECK(!map_anew(memory, &mapped[slot].mapping));
        mapped[slot].inode = status.st_ino;
    }
    mapped[slot].users++;
    *out = mapped[slot].mapping;
    pthread_mutex_unlock(&mapped_mutex);
    return 0;
}

static void tfp__memory_unmap(tfp__mapping *mapping) {
    pthread_mutex_lock(&mapped_mutex);
    for (size_t slot = 0; mapping->start && slot < COUNT_OF(mapped); slot++) {
        if (mapped[slot].mapping.start == mapping->start && !--mapped[slot].users)
            unmap_at_once(&mapped[slot].mapping);
    }
    *mapping = (tfp__mapping){0};
    pthread_mutex_unlock(&mapped_mutex);
}
#endif

#include "binding/inlet_pulling.c"
#include "binding/inlets.c"
#include "binding/producers.c"
#include "binding/records.c"

void *tfp_py_gil_drop(bool wanted) {
    (void)wanted;
    return NULL;
}

void tfp_py_gil_take(void *dropped) {
    (void)dropped;
}

enum { PRODUCERS = 3, LONGEST = 400000 };

static tfp_queue *queue;
static intptr_t inlet;
static size_t wanted, sent[PRODUCERS];

/* An element is its producer's number, a row of bytes and a text. */
static void open_queue(int64_t capacity) {
    tfp_queue_component components[] = {{.item_size = sizeof(size_t)},
                                        {.item_size = 1, .rank = 1, .dims = (int64_t[]){-1}},
                                        {.rank = 1, .dims = (int64_t[]){-1}}};
    tfp_queue_options options = {components, .component_count = 3, .capacity = capacity};
    CHECK_OK(tfp_queue_new(&options, &queue, NULL));
    CHECK((inlet = tfp_py_inlet_new((intptr_t)queue)) > 0);
}

static void release_queue(void) {
    tfp_py_inlet_free(inlet);
    tfp_queue_release(queue);
#ifndef _WIN32
    for (size_t slot = 0; slot < COUNT_OF(mapped); slot++)
        CHECK(!mapped[slot].users);
#endif
}

static intptr_t new_producer(void) {
    intptr_t made = tfp_py_producer_new(tfp_py_inlet_id(inlet), (intptr_t)queue);
    CHECK(made > 0);
    return made;
}

static int64_t length_of(size_t number) {
    return number % 400 == 399 ? LONGEST : (int64_t)(number * 37 % 3000);
}

/* With no timeout, so a lost wake-up hangs the test. */
static bool put(intptr_t target, size_t owner, size_t number) {
    int64_t length = length_of(number);
    char *row = malloc((size_t)length + 1);
    memset(row, (int)number, (size_t)length);
    tfp_text texts[] = {{number % 5, "words"}, {0}};
    struct {
        intptr_t target;
        tfp_tensor tensors[3];
    } offer = {target, {{&owner, 0, NULL}, {row, 1, &length}, {texts, 1, (int64_t[]){2}}}};
    int64_t result;
    while ((result = tfp_py_producer_put((intptr_t)&offer)) == -TFP_PY_NO_ROOM ||
           result == -TFP_PY_IN_TRANSIT)
        tfp__channels_wait(&(tfp__watch){.channel = tfp_py_producer_channel(target)}, 1, -1);
    CHECK(result == 1 || result == -TFP_PY_QUEUE_CLOSED || result == -TFP_PY_QUEUE_GONE);
    free(row);
    return result == 1;
}

static void *produce(void *index) {
    size_t owner = (size_t)index;
    intptr_t target = new_producer();
    for (sent[owner] = 0; sent[owner] < wanted && put(target, owner, sent[owner]);)
        sent[owner]++;
    tfp_py_producer_free(target);
    return NULL;
}

/* Checks each element, and returns how many there were. */
static size_t take(size_t count, size_t got[PRODUCERS], bool pulls) {
    tfp_queue_column columns[3];
    tfp_dequeue_request request = {
        TFP_DEQUEUE_UP_TO, count, .with_lengths = true,
        .max_tokens = count % 2 ? 0 : SIZE_MAX - 1}; /* which may need any element */
    if (pulls)
        tfp_py_inlet_pull(inlet);
    tfp_status status = tfp_queue_dequeue(queue, &request, 60 * TFP__SECOND, columns);
    if (status == TFP_OUT_OF_RANGE)
        return 0;
    CHECK_OK(status);
    for (int64_t i = 0; i < columns[0].dims[0]; i++) {
        size_t number = got[((size_t *)columns[0].data)[i]]++;
        const tfp_text *text = (tfp_text *)columns[2].data + 2 * i;
        CHECK_EQ(((int64_t *)tfp_block_data(columns[1].lengths))[i], length_of(number));
        CHECK(all_bytes_are((char *)columns[1].data + i * columns[1].dims[1],
                            (size_t)length_of(number), (unsigned char)number));
        CHECK(text->length == number % 5 && !memcmp(text->data, "words", text->length));
    }
    tfp__columns_release(columns, 3);
    return (size_t)columns[0].dims[0];
}

/* Closes the queue after `before_closing` elements, whatever the producers are doing. */
static void run_traffic(int64_t capacity, size_t each, size_t before_closing, uint64_t seed) {
    pthread_t threads[PRODUCERS];
    size_t got[PRODUCERS] = {0};
    open_queue(capacity);
    wanted = each;
    for (size_t i = 0; i < PRODUCERS; i++)
        threads[i] = thread_start(produce, (void *)i);
    for (size_t left = before_closing; left;) {
        size_t count = 1 + random_below(&seed, left < 12 ? left : 12);
        CHECK_EQ(take(count, got, random_below(&seed, 2)), count);
        left -= count;
    }
    tfp_queue_close(queue, false);
    while (take(5, got, random_below(&seed, 2))) {
    }
    for (size_t i = 0; i < PRODUCERS; i++) {
        thread_join(threads[i]);
        CHECK_EQ(got[i], sent[i]);
    }
    CHECK(!tfp_py_inlet_failure(inlet));
    release_queue();
}

TEST(everything_arrives_in_order) {
    int64_t capacities[] = {1, 7, 500, -1};
    for (size_t i = 0; i < COUNT_OF(capacities); i++)
        run_traffic(capacities[i], 1500, 1500 * PRODUCERS, i);
}

TEST(a_close_delivers_exactly_what_was_accepted) {
    for (uint64_t seed = 0; seed < 60; seed++)
        run_traffic(seed % 2 ? 4 : 200, SIZE_MAX, seed * 3, seed);
}

TEST(a_death_closes_the_queue_after_what_was_accepted) {
    size_t got[PRODUCERS] = {0};
    open_queue(-1);
    intptr_t target = new_producer();
    CHECK(put(target, 0, 0) && put(target, 0, 1));
    tfp__channel_end(tfp_py_producer_channel(target));
    CHECK(take(9, got, false) == 2 && !take(9, got, false));
    CHECK(strstr(tfp_py_inlet_failure(inlet), "without closing"));
    tfp_py_producer_free(target);
    release_queue();
}

/* Overwrites each word of a record in turn, and the head, before the queue has read them. */
TEST(damaged_records_are_refused_or_read_within_their_bounds) {
    uint64_t spoilers[] = {0,         1, 48, 4096, UINT64_C(1) << 40, INT64_MAX, UINT64_C(1) << 63,
                           UINT64_MAX};
    size_t refusals = 0;
    for (size_t trial = 0; trial < 16 * COUNT_OF(spoilers); trial++) {
        open_queue(-1);
        intptr_t target = new_producer();
        CHECK(put(target, 0, 0));
        tfp_py_inlet_pull(inlet);
        tfp__ring *ring = &((producer *)target)->ring;
        uint64_t *words = (void *)(ring->bytes + ring->offset), spoiler = spoilers[trial / 16];
        tfp__lock(&((tfp__inlet *)inlet)->lock.mutex);
        tfp__ring_record_write((char *)(words + 2), queue,
                               (tfp_tensor[]){{&trial, 0, NULL},
                                              {"bytes", 1, (int64_t[]){5}},
                                              {(tfp_text[]){{2, "ab"}}, 1, (int64_t[]){1}}},
                               0);
        words[0] = 64;
        words[trial % 16] = spoiler;
        ring->control->head += trial % 16 == 15 ? spoiler : 64;
        tfp__inlet_pull((tfp__inlet *)inlet, false);
        tfp__unlock(&((tfp__inlet *)inlet)->lock.mutex);
        const char *failure = tfp_py_inlet_failure(inlet);
        CHECK(!failure || (strstr(failure, "not an element") && tfp_queue_is_closed(queue)));
        CHECK(failure || trial % 16 != 1 || spoiler != UINT64_C(1) << 63); /* a negative arrival */
        CHECK(tfp_queue_size(queue) <= (failure && trial % 16 != 15 ? 1 : 2));
        refusals += !!failure;
        tfp_py_producer_free(target);
        release_queue();
    }
    CHECK(refusals > 20);
}
