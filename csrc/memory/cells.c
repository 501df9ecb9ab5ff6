/* Small blocks. Each size class cuts chunks into cells. A thread keeps a bin and a spare batch of
 * free cells per class, and trades whole batches with the class, which is the only step that locks.
 */
#include "internal.h"

enum { CHUNK_BYTES = 64 << 10, BATCH_BYTES = 16 << 10, MAX_BATCH = 128, SHARED_BATCHES = 8 };

typedef struct {
    tfp__link with_room;
    tfp_block *free;
    size_t cells_out;
} chunk_header;

enum { FIRST_CELL = 64 - TFP__HEADER };
_Static_assert(sizeof(chunk_header) <= FIRST_CELL, "the chunk's header fits before its cells");

typedef struct {
    _Alignas(64) tfp__link chunks_with_room;
    size_t batch_count;
    tfp_block *batches[SHARED_BATCHES];
} size_class;

static size_class size_classes[TFP__CLASSES];

/* Classes share locks: a fork holds them all, and ThreadSanitizer stops at 64 held at once. */
enum { CLASS_LOCKS = 16 };
__extension__ static struct {
    _Alignas(64) tfp__mutex mutex;
} class_locks[CLASS_LOCKS] = {[0 ... CLASS_LOCKS - 1] = {TFP__MUTEX_INIT}};

static tfp__mutex *class_mutex(unsigned index) {
    return &class_locks[index % CLASS_LOCKS].mutex;
}

enum { LAST_LINEAR_CLASS = TFP__LINEAR_CELL / 16 };

static unsigned class_for(size_t cell_size) {
    if (cell_size <= TFP__LINEAR_CELL)
        return (unsigned)(cell_size + 15) / 16;
    unsigned quarter_shift = 61 - (unsigned)__builtin_clzll(cell_size - 1);
    unsigned quarters = (unsigned)((cell_size - 1) >> quarter_shift) - 3;
    return LAST_LINEAR_CLASS + (quarter_shift - 7) * 4 + quarters;
}

static size_t class_cell_size(unsigned index) {
    if (index <= LAST_LINEAR_CLASS)
        return index * 16;
    unsigned step = index - LAST_LINEAR_CLASS - 1;
    return (size_t)(5 + step % 4) << (7 + step / 4);
}

static size_t class_batch(unsigned index) {
    size_t cells = BATCH_BYTES / class_cell_size(index);
    return cells > MAX_BATCH ? MAX_BATCH : cells ? cells : 1;
}

/* A bin has room for this many beyond a batch, and keeps as many when it gives a batch up. So a
 * thread that hovers around either edge does not trade at every step. */
static size_t class_leeway(unsigned index) {
    return class_batch(index) / 2;
}

static chunk_header *chunk_new(unsigned index) {
    size_t cell_size = class_cell_size(index);
    size_t size = cell_size * 8 < CHUNK_BYTES ? CHUNK_BYTES : FIRST_CELL + cell_size * 8;
    chunk_header *chunk = tfp__span_take(size, false);
    if (!chunk)
        return NULL;
    tfp__allow(chunk, sizeof *chunk, false);
    *chunk = (chunk_header){0};
    for (size_t i = (size - FIRST_CELL) / cell_size; i-- > 0;) {
        size_t offset = FIRST_CELL + i * cell_size;
        tfp_block *cell = (void *)((char *)chunk + offset);
        tfp__allow(cell, sizeof *cell, false);
        cell->chunk_offset = (uint16_t)(offset / 16);
        cell->size_class = (uint8_t)index;
        cell->forwards = false;
        tfp__cell_push(&chunk->free, cell);
    }
    return chunk;
}

/* Cuts up to `wanted` cells off the class's chunks, keeping their order. Needs the class's lock. */
static size_t chunks_take(size_class *shared, size_t wanted, tfp_block **list) {
    size_t taken = 0;
    while (taken < wanted && !tfp__list_empty(&shared->chunks_with_room)) {
        chunk_header *chunk =
            TFP__CONTAINER(shared->chunks_with_room.next, chunk_header, with_room);
        tfp_block *first = chunk->free, *last;
        do {
            last = chunk->free;
            chunk->free = tfp__cell_next(last);
            chunk->cells_out++;
        } while (++taken < wanted && chunk->free);
        tfp__cell_push(list, last);
        *list = first;
        if (!chunk->free)
            tfp__list_remove(&chunk->with_room);
    }
    return taken;
}

/* Fills the empty `list` with one cell or up to a batch, and returns how many: 0 on failure. */
static size_t class_take(unsigned index, size_t wanted, tfp_block **list) {
    size_class *shared = &size_classes[index];
    tfp__start();
    tfp__lock(class_mutex(index));
    size_t taken = wanted;
    if (shared->batch_count && wanted == class_batch(index))
        *list = shared->batches[--shared->batch_count];
    else
        taken = chunks_take(shared, wanted, list);
    tfp__unlock(class_mutex(index));
    chunk_header *chunk = taken ? NULL : chunk_new(index);
    if (chunk) {
        tfp__lock(class_mutex(index));
        tfp__list_push(&shared->chunks_with_room, &chunk->with_room);
        taken = chunks_take(shared, wanted, list);
        tfp__unlock(class_mutex(index));
    }
    return taken;
}

/* Puts cells back in their chunks, and gives up the chunks that this leaves wholly free. */
static void chunks_give(unsigned index, tfp_block *list) {
    if (!list)
        return;
    size_class *shared = &size_classes[index];
    tfp__link emptied = {0};
    tfp__lock(class_mutex(index));
    for (tfp_block *cell = list; cell; cell = list) {
        list = tfp__cell_next(cell);
        chunk_header *chunk = (void *)((char *)cell - (size_t)cell->chunk_offset * 16);
        if (!chunk->free)
            tfp__list_push(&shared->chunks_with_room, &chunk->with_room);
        tfp__cell_push(&chunk->free, cell);
        if (--chunk->cells_out == 0) {
            tfp__list_remove(&chunk->with_room);
            tfp__list_push(&emptied, &chunk->with_room);
        }
    }
    tfp__unlock(class_mutex(index));
    while (!tfp__list_empty(&emptied)) {
        chunk_header *chunk = TFP__CONTAINER(emptied.next, chunk_header, with_room);
        tfp__list_remove(&chunk->with_room);
        tfp__span_give(chunk);
    }
}

static void class_give_batch(unsigned index, tfp_block *batch) {
    size_class *shared = &size_classes[index];
    tfp__lock(class_mutex(index));
    bool kept = shared->batch_count < SHARED_BATCHES;
    if (kept)
        shared->batches[shared->batch_count++] = batch;
    tfp__unlock(class_mutex(index));
    if (!kept)
        chunks_give(index, batch);
}

tfp_block *tfp__cell_take(size_t size, bool aligned) {
    unsigned index =
        class_for(tfp__round_up(size + TFP__HEADER + tfp__redzone(), aligned ? 64 : 16));
    tfp__thread *thread = tfp__thread_get();
    tfp_block *cell = NULL;
    if (!thread) {
        class_take(index, 1, &cell);
        return cell;
    }
    tfp__bin *bin = &thread->bins[index];
    if (!bin->free && thread->spare_batches[index]) {
        *bin = (tfp__bin){thread->spare_batches[index], class_leeway(index)};
        thread->spare_batches[index] = NULL;
    } else if (!bin->free) {
        size_t batch = class_batch(index), taken = class_take(index, batch, &cell);
        if (!taken)
            return NULL;
        *bin = (tfp__bin){cell, batch - taken + class_leeway(index)};
    }
    cell = bin->free;
    bin->free = tfp__cell_next(cell);
    bin->room++;
    return cell;
}

/* For a bin that is full, or has never been used. The oldest cells become the spare batch. */
static void bin_make_room(tfp__thread *thread, unsigned index) {
    tfp__bin *bin = &thread->bins[index];
    size_t kept = class_leeway(index);
    bin->room = class_batch(index) + (bin->free ? 0 : kept);
    if (!bin->free)
        return;
    tfp_block *last_kept = NULL, *batch = bin->free;
    while (kept--) {
        last_kept = batch;
        batch = tfp__cell_next(batch);
    }
    if (last_kept)
        TFP__SET(last_kept->state, 0);
    else
        bin->free = NULL;
    if (thread->spare_batches[index])
        class_give_batch(index, thread->spare_batches[index]);
    thread->spare_batches[index] = batch;
}

void tfp__cell_give(tfp_block *cell) {
    unsigned index = cell->size_class;
    tfp__forbid(cell + 1, class_cell_size(index) - TFP__HEADER);
    cell->forwards = false;
    tfp__thread *thread = tfp__thread_get();
    if (!thread) {
        TFP__SET(cell->state, 0);
        chunks_give(index, cell);
        return;
    }
    tfp__bin *bin = &thread->bins[index];
    if (!bin->room)
        bin_make_room(thread, index);
    tfp__cell_push(&bin->free, cell);
    bin->room--;
}

void tfp__cells_flush(tfp__thread *thread) {
    for (unsigned index = 0; index < TFP__CLASSES; index++) {
        chunks_give(index, thread->bins[index].free);
        chunks_give(index, thread->spare_batches[index]);
        thread->bins[index] = (tfp__bin){0};
        thread->spare_batches[index] = NULL;
    }
}

void tfp__cells_trim(void) {
    if (tfp__current)
        tfp__cells_flush(tfp__current);
    for (unsigned index = 0; index < TFP__CLASSES; index++) {
        size_class *shared = &size_classes[index];
        tfp_block *batches[SHARED_BATCHES];
        tfp__lock(class_mutex(index));
        size_t count = shared->batch_count;
        memcpy(batches, shared->batches, sizeof batches);
        shared->batch_count = 0;
        tfp__unlock(class_mutex(index));
        while (count)
            chunks_give(index, batches[--count]);
    }
}

void tfp__cells_each_mutex(void (*apply)(tfp__mutex *mutex)) {
    for (unsigned index = 0; index < CLASS_LOCKS; index++)
        apply(class_mutex(index));
}

void *tfp__record_new(size_t size) {
    if (!tfp__fits_cell(size)) {
        void *span = size <= TFP__MAX_SIZE ? tfp__span_take(size, true) : NULL;
        if (span)
            tfp__allow(span, size, true);
        return span;
    }
    tfp_block *cell = tfp__cell_take(size, false);
    if (!cell)
        return NULL;
    tfp__allow(cell + 1, size, false);
    return memset(cell + 1, 0, size);
}

void tfp__record_free(void *record, size_t size) {
    if (record && tfp__fits_cell(size))
        tfp__cell_give((tfp_block *)record - 1);
    else if (record)
        tfp__span_give(record);
}
