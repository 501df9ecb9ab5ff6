/* A small library with each of C's customs for objects, callbacks and data. */
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "shop.h"

struct shop {
    int orders;
    char name[16];
    struct shelf shelf;
    listener on_close;
    void *data;
};

struct order {
    struct shop *shop;
    int number;
};

int shop_live;
static char history[256];

static void note(char event) {
    size_t length = strlen(history);
    if (length + 1 < sizeof history)
        history[length] = event, history[length + 1] = 0;
}

const char *shop_history(void) {
    static char taken[sizeof history];
    strcpy(taken, history);
    history[0] = 0;
    return taken;
}

shop *shop_new(const char *name) {
    shop *made = name ? calloc(1, sizeof *made) : NULL;
    if (made) {
        strncpy(made->name, name, sizeof made->name - 1);
        made->shelf.label = made->name;
        shop_live++;
    }
    return made;
}

int shop_open(const char *name, shop **out) {
    *out = shop_new(name);
    return name && *name ? 0 : -1;
}

/* 'S' in the history, or '!' if it still had orders. */
int shop_close(shop *closed) {
    int status = closed->on_close ? closed->on_close(closed, 0, closed->data) : 7;
    note(closed->orders ? '!' : 'S');
    shop_live--;
    free(memset(closed, 0xDD, sizeof *closed));
    return status;
}

char *shop_name(shop *asked) {
    return asked->name;
}

struct shelf *shop_shelf(shop *asked) {
    return &asked->shelf;
}

void shop_listen(shop *heard, listener on_close, void *data) {
    heard->on_close = on_close;
    heard->data = data;
}

void *shop_data(shop *asked) {
    return asked->data;
}

/* Ignores failures, as some libraries do. */
int shop_each(shop *visited, int count, listener visit, void *data) {
    int total = 0;
    for (int i = 0; i < count; i++)
        total += visit(visited, i, data);
    return visited->orders < 0 ? -1000 : total; /* a freed shop is all 0xDD */
}

typedef struct job {
    listener visit;
    void *data;
    int total;
} job;

static void *run_job(void *context) {
    job *work = context;
    for (int i = 0; i < 3; i++)
        work->total += work->visit(NULL, i, work->data);
    return NULL;
}

int shop_each_on_thread(listener visit, void *data) {
    job work = {visit, data, 0};
    pthread_t thread;
    pthread_create(&thread, NULL, run_job, &work);
    pthread_join(thread, NULL);
    return work.total;
}

int order_new(shop *seller, int number, order **out) {
    *out = malloc(sizeof **out);
    **out = (order){seller, number};
    seller->orders++;
    shop_live++;
    return 0;
}

void order_free(order **freed) {
    note((char)('0' + (*freed)->number));
    (*freed)->shop->orders--;
    shop_live--;
    free(*freed);
    *freed = NULL;
}

/* Moves the order, or with 0 frees it. */
int order_change(order **changed, int number) {
    order *old = *changed, *made = NULL;
    if (number)
        order_new(old->shop, number, &made);
    order_free(&old);
    *changed = made;
    return 0;
}

shop *order_shop(order *asked) {
    return asked->shop;
}

struct shelf *shelf_new(void) {
    struct shelf *made = calloc(1, sizeof *made);
    made->label = "new";
    return made;
}

int shelf_end(struct shelf *ended) {
    note(ended->label ? ended->label[0] : 'E');
    return 0;
}

int shelf_visit(struct shelf *visited) {
    return visited->visit(visited);
}

double box_volume(struct box measured) {
    return measured.width * measured.height;
}

struct box box_resize(struct box (*resize)(struct box), struct box given) {
    return resize(given);
}

double sum_doubles(const double *values, size_t count) {
    return count ? *values + sum_doubles(values + 1, count - 1) : 0;
}

void fill_counts(uint32_t *counts, size_t count) {
    for (size_t i = 0; i < count; i++)
        counts[i] = UINT32_MAX - (uint32_t)i;
}

size_t total_length(char **texts) {
    return *texts ? strlen(*texts) + total_length(texts + 1) : 0;
}

size_t wide_length(const wchar_t *text) {
    return wcslen(text);
}

char *skip(char *text, int count, char **rest) {
    if (rest)
        *rest = text + count;
    return text + count;
}

int read_from(size_t (*read)(void *, const void **), void *data) {
    const void *chunk;
    int total = 0;
    for (size_t size; (size = read(data, &chunk));)
        for (size_t i = 0; i < size; i++)
            total += ((const unsigned char *)chunk)[i];
    return total;
}

size_t length_of_result(const char *(*give)(void)) {
    const char *text = give();
    return text ? strlen(text) : 999;
}

double add_extras(const char *kinds, ...) {
    va_list extras;
    double total = 0;
    va_start(extras, kinds);
    for (; *kinds; kinds++)
        total += *kinds == 'i'   ? va_arg(extras, int)
                 : *kinds == 'd' ? va_arg(extras, double)
                                 : (double)strlen(va_arg(extras, char *));
    va_end(extras);
    return total;
}

int mix(char letter, unsigned char small, float single, _Bool flag, enum size chosen) {
    return letter + small + (int)single + flag + (int)chosen;
}

intptr_t marker_of(void (*function)(void *)) {
    return (intptr_t)function;
}
