/* The declarations of shop.c, for both C and cffi. */
#define SHOP_VERSION 3

typedef struct shop shop;
typedef struct order order;
typedef int (*listener)(shop *, int, void *);

enum size { SMALL, LARGE };

struct box {
    double width, height;
};

struct shelf {
    const char *label;
    uint32_t count;
    shop *owner;
    float *weights;
    int (*visit)(struct shelf *);
    void *data;
};

extern int shop_live;
const char *shop_history(void);

shop *shop_new(const char *name);
int shop_open(const char *name, shop **out);
int shop_close(shop *closed);
char *shop_name(shop *asked);
struct shelf *shop_shelf(shop *asked);
void shop_listen(shop *heard, listener on_close, void *data);
void *shop_data(shop *asked);
int shop_each(shop *visited, int count, listener visit, void *data);
int shop_each_on_thread(listener visit, void *data);

int order_new(shop *seller, int number, order **out);
void order_free(order **freed);
int order_change(order **changed, int number);
shop *order_shop(order *asked);

struct shelf *shelf_new(void);
int shelf_end(struct shelf *ended);
int shelf_visit(struct shelf *visited);

double box_volume(struct box measured);
struct box box_resize(struct box (*resize)(struct box), struct box given);
double sum_doubles(const double *values, size_t count);
void fill_counts(uint32_t *counts, size_t count);
size_t total_length(char **texts);
size_t wide_length(const wchar_t *text);
char *skip(char *text, int count, char **rest);
int read_from(size_t (*read)(void *, const void **), void *data);
size_t length_of_result(const char *(*give)(void));
double add_extras(const char *kinds, ...);
int mix(char letter, unsigned char small, float single, _Bool flag, enum size chosen);
intptr_t marker_of(void (*function)(void *));
