/* On Linux, nothing that processes share has a name in any file system. */
#include "ipc.h"

void tfp__handle_close(tfp__handle handle) {
    if (handle >= 0)
        close(handle);
}

/* ---- Memory ---- */

tfp__handle tfp__memory_new(uint64_t id, size_t size) {
    char name[32];
    snprintf(name, sizeof name, NAME_FORMAT, id);
    int memory = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    /* If one process could shrink it, the others would crash. */
    if (memory < 0 || fchmod(memory, 0600) || ftruncate(memory, (off_t)size) ||
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return close_after_failure(memory);
    return memory;
}

int tfp__memory_offer(tfp__handle memory, uint64_t id) {
    (void)id;
    return memory;
}

/* Writes the descriptor's path, and returns 0 if that leads to the memory with this id. */
static int find_memory(char path[64], int64_t process, int descriptor, uint64_t id) {
    char wanted[64], found[64] = {0};
    snprintf(path, 64, "/proc/%" PRId64 "/fd/%d", process, descriptor);
    int length = snprintf(wanted, sizeof wanted, "/memfd:" NAME_FORMAT, id);
    if (readlink(path, found, sizeof found) < 0)
        return errno == ESRCH ? -ENOENT : -errno;
    return memcmp(found, wanted, (size_t)length) ? -ENOENT : 0;
}

/* The descriptor may have been reused, so it is checked before it is opened, and again after. */
tfp__handle tfp__memory_fetch(int64_t process, int ticket, uint64_t id) {
    char path[64];
    int error = find_memory(path, process, ticket, id);
    if (error)
        return error;
    int memory = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (memory < 0)
        return -errno;
    if ((error = find_memory(path, getpid(), memory, id)))
        close(memory);
    else /* this lock is only a mark, which goes with the descriptor */
        fcntl(memory, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
    return error ? error : memory;
}

bool tfp__memory_is_fetched(tfp__handle memory) {
    struct flock probe = {.l_type = F_WRLCK};
    return !fcntl(memory, F_OFD_GETLK, &probe) && probe.l_type != F_UNLCK;
}

/* ---- Channels ---- */

/* A name that starts with a zero byte is in no file system. */
static socklen_t channel_address(uint64_t id, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, NAME_FORMAT, id);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int socket_new(void) {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static int socket_accept(int listener) {
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

static int handle_received(int handle) {
    return handle;
}

static int listener_made(int listener, uint64_t id) {
    (void)id;
    return listener;
}

static void poll_for(struct pollfd *handles, nfds_t count, long pause) {
    ppoll(handles, count, pause < 0 ? NULL : &(struct timespec){0, pause}, NULL);
}

int tfp__channel_pair(tfp__handle ends[2]) {
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) ? -errno : 0;
}

int tfp__signal_new(tfp__handle ends[2]) {
    return pipe2(ends, O_CLOEXEC | O_NONBLOCK) ? -errno : 0;
}
