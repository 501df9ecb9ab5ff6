#include "ipc.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define NAME_FORMAT "tfptr-%016" PRIx64

void tfp__handle_close(tfp__handle handle) {
    if (handle >= 0)
        close(handle);
}

static int close_after_failure(tfp__handle handle) {
    int error = errno;
    tfp__handle_close(handle);
    return -error;
}

int64_t tfp__process_id(void) {
    return getpid();
}

uint64_t tfp__unique_id(void) {
    uint64_t id;
    while (getentropy(&id, sizeof id) && errno == EINTR) {
    }
    return id;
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
tfp__handle tfp__memory_fetch(int64_t process, tfp__handle handle, uint64_t id) {
    char path[64];
    int error = find_memory(path, process, handle, id);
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

int tfp__memory_map(tfp__handle memory, tfp__mapping *out) {
    struct stat status;
    if (fstat(memory, &status))
        return -errno;
    size_t size = (size_t)status.st_size;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (start == MAP_FAILED)
        return -errno;
    *out = (tfp__mapping){start, size};
    return 0;
}

void tfp__memory_unmap(tfp__mapping *mapping) {
    if (mapping->start)
        munmap(mapping->start, mapping->size);
    *mapping = (tfp__mapping){0};
}

void tfp__memory_discard(char *start, size_t size) {
    uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
    uintptr_t first = ((uintptr_t)start + mask) & ~mask, end = ((uintptr_t)start + size) & ~mask;
    if (first < end)
        madvise((void *)first, end - first, MADV_REMOVE);
}

/* ---- Channels ---- */

/* A name that starts with a zero byte is in no file system. */
static socklen_t channel_address(uint64_t id, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, NAME_FORMAT, id);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

/* Anyone can reach such a name. Returns the peer's process, or -1 if it is another user's. */
static int64_t trusted_peer(tfp__handle channel) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    bool is_known = !getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return is_known && peer.uid == geteuid() ? peer.pid : -1;
}

tfp__handle tfp__channel_listen(uint64_t id) {
    struct sockaddr_un address;
    socklen_t size = channel_address(id, &address);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, (void *)&address, size) || listen(listener, SOMAXCONN))
        return close_after_failure(listener);
    return listener;
}

tfp__handle tfp__channel_connect(uint64_t id) {
    struct sockaddr_un address;
    socklen_t size = channel_address(id, &address);
    int channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), result = -1;
    while (channel >= 0 && (result = connect(channel, (void *)&address, size)) && errno == EINTR) {
    }
    if (!result && trusted_peer(channel) >= 0)
        return channel;
    errno = result ? errno : ECONNREFUSED;
    return close_after_failure(channel);
}

tfp__handle tfp__channel_accept(tfp__handle listener, int64_t *process) {
    int channel = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (channel < 0)
        return errno == ECONNABORTED ? -EAGAIN : -errno;
    if ((*process = trusted_peer(channel)) >= 0)
        return channel;
    close(channel);
    return -EAGAIN;
}

int tfp__channel_pair(tfp__handle ends[2]) {
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -errno : 0;
}

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
} handle_note;

int tfp__channel_send(tfp__handle channel, const char *bytes, size_t size, tfp__handle handle) {
    handle_note note = {{0}};
    struct iovec part = {(void *)(uintptr_t)bytes, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (handle >= 0) {
        message.msg_control = &note;
        message.msg_controllen = sizeof note;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(sizeof handle);
        memcpy(CMSG_DATA(header), &handle, sizeof handle);
    }
    if (sendmsg(channel, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        return 0;
    return errno == ECONNRESET ? -EPIPE : -errno;
}

ptrdiff_t tfp__channel_receive(tfp__handle channel, char *bytes, size_t size, tfp__handle *handle) {
    handle_note note;
    struct iovec part = {bytes, size};
    /* With room for one handle only, the system closes any others. */
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &note,
                             .msg_controllen = CMSG_LEN(sizeof *handle)};
    *handle = TFP__NO_HANDLE;
    ptrdiff_t count = recvmsg(channel, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count < 0)
        return errno == ECONNRESET ? 0 : -errno;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(handle, CMSG_DATA(header), sizeof *handle);
    return message.msg_flags & MSG_CTRUNC && *handle < 0 ? -EMFILE : count;
}

void tfp__channel_end(tfp__handle channel) {
    shutdown(channel, SHUT_RDWR);
}

void tfp__channels_wait(tfp__watch *watches, size_t count, long pause) {
    _Static_assert(sizeof *watches == sizeof(struct pollfd), "a watch is a pollfd");
    for (size_t i = 0; i < count; i++)
        watches[i].wanted = POLLIN;
    ppoll((void *)watches, count, pause < 0 ? NULL : &(struct timespec){0, pause}, NULL);
}
