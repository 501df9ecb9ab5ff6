/* Turns lines of text into padded batches, as the front of an inference server would.
 *
 *     printf 'to be or not\nto be\nthat is the question\n' | batch_words
 *
 * One thread reads lines and enqueues the length of each word. The other takes two lines at a time.
 */
#define _POSIX_C_SOURCE 200809L

#include <tfptr.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(tfp_status status) {
    if (status) {
        fprintf(stderr, "batch_words: %s\n", tfp_status_text(status));
        exit(1);
    }
}

static atomic_int lines_freed;

static void free_line(void *line, size_t size, void *context) {
    (void)size, (void)context;
    free(line);
    lines_freed++;
}

static void release_block(void *block) {
    tfp_block_release(block);
}

/* All that one line needs belongs to the arena, so no path out of here has anything to free. */
static tfp_status enqueue_words(tfp_queue *queue, tfp_arena *arena, char *line) {
    int32_t *lengths = tfp_arena_bump(arena, strlen(line) * sizeof *lengths);
    if (!lengths)
        return TFP_NO_MEMORY;
    int64_t count = 0;
    for (char *rest, *word = strtok_r(line, " \r\n", &rest); word;
         word = strtok_r(NULL, " \r\n", &rest))
        lengths[count++] = (int32_t)strlen(word);
    return tfp_queue_enqueue(queue, &(tfp_tensor){lengths, 1, &count}, TFP_NO_TIMEOUT);
}

static void *read_lines(void *queue) {
    tfp_arena *arena;
    check(tfp_arena_new(NULL, 0, &arena));
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) >= 0; line = NULL, size = 0) {
        /* The line counts against the limit from here on, and the deallocator thread frees it. */
        tfp_block *block;
        check(tfp_block_adopt(line, size, TFP_BACKGROUND, free_line, NULL, &block));
        check(tfp_arena_defer(arena, release_block, block));
        check(enqueue_words(queue, arena, line));
        tfp_arena_reset(arena);
    }
    free(line);
    tfp_arena_free(arena);
    tfp_queue_close(queue, false);
    return NULL;
}

static void print_batches(tfp_queue *queue) {
    tfp_dequeue_request request = {.kind = TFP_DEQUEUE_UP_TO, .count = 2};
    tfp_queue_column batch;
    tfp_status status;
    while (!(status = tfp_queue_dequeue(queue, &request, TFP_NO_TIMEOUT, &batch))) {
        const int32_t *lengths = batch.data;
        printf("batch:");
        for (int64_t row = 0; row < batch.dims[0]; row++) {
            printf(" [");
            for (int64_t column = 0; column < batch.dims[1]; column++)
                printf(column ? " %d" : "%d", *lengths++);
            printf("]");
        }
        printf("\n");
        tfp_block_release(batch.block);
    }
    if (status != TFP_OUT_OF_RANGE) /* which means closed and empty */
        check(status);
}

int main(void) {
    tfp_set_max_bytes(64 << 20);

    /* The tracker sees everything that the queue allocates for elements and batches. */
    tfp_tracker *tracker;
    check(tfp_tracker_new(tfp_cpu_allocator(), true, &tracker));
    tfp_tracker_stop_recording(tracker); /* the totals are enough, and they take no memory */

    tfp_queue_component words = {.item_size = sizeof(int32_t), .rank = 1, .dims = (int64_t[]){-1}};
    tfp_queue_options options = {.components = &words,
                                 .component_count = 1,
                                 .capacity = 16,
                                 .allocator = tfp_tracker_allocator(tracker)};
    tfp_queue *queue;
    check(tfp_queue_new(&options, &queue, NULL));

    pthread_t reader;
    check(pthread_create(&reader, NULL, read_lines, queue) ? TFP_NO_MEMORY : TFP_OK);
    print_batches(queue);
    pthread_join(reader, NULL);
    tfp_queue_release(queue);

    tfp_tracker_sizes sizes = tfp_tracker_read_sizes(tracker);
    printf("the queue used %zu bytes and holds %zu\n", sizes.total_bytes, sizes.live_bytes);
    tfp_tracker_release(tracker);

    check(tfp_shutdown()); /* finishes the backlog, and fails if anything has leaked */
    printf("%d lines freed, nothing left\n", lines_freed);
    return 0;
}
