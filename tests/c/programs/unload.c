/* Loads, uses and unloads the shared library many times, beside a thread that outlives it. */
#include "tfptr.h"

#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *library;
#define CALL(name) ((__typeof__(&name))(uintptr_t)dlsym(library, #name))

static atomic_long bytes_out;

static void *allocate(void *context, size_t size, bool zeroed) {
    (void)context, (void)zeroed;
    bytes_out += (long)size;
    return calloc(1, size);
}

static void release(void *context, void *memory, size_t size) {
    (void)context;
    bytes_out -= (long)size;
    free(memory);
}

static int thread_count(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static void use_the_library(void) {
    for (size_t size = 1; size < 2000000; size *= 32) {
        tfp_block *block;
        assert(CALL(tfp_block_new)(size, 0, &block) == TFP_OK);
        assert(CALL(tfp_block_release)(block));
    }
}

static pthread_barrier_t barrier;
enum { LOADS = 1100 }; /* more than there are thread keys */

static void *outlive_each_load(void *unused) {
    for (int i = 0; i < LOADS; i++) {
        pthread_barrier_wait(&barrier);
        use_the_library();
        pthread_barrier_wait(&barrier);
    }
    pthread_barrier_wait(&barrier);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    assert(argc == 2 && !pthread_create(&thread, NULL, outlive_each_load, NULL));
    for (int i = 1; i <= LOADS; i++) {
        assert((library = dlopen(argv[1], RTLD_NOW)));
        assert(CALL(tfp_set_memory_hook)(&(tfp_memory_hook){allocate, release, NULL}) == TFP_OK);
        pthread_barrier_wait(&barrier);
        use_the_library();
        pthread_barrier_wait(&barrier);
        assert(thread_count() == 3 && bytes_out);
        if (i < LOADS) /* forgetting this costs the cached bytes, and nothing worse */
            assert(CALL(tfp_shutdown)() == TFP_OK && !bytes_out);
        assert(!dlclose(library) && !dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
        assert(thread_count() == 2);
    }
    /* No exit handler or fork handler may point into the library any more. */
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
    pthread_key_t key;
    assert(!pthread_key_create(&key, NULL));
    int status;
    if (!fork())
        _exit(0);
    assert(wait(&status) > 0 && !status);
    return 0;
}
