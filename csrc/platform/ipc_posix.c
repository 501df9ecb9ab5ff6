/* What Linux and macOS do alike. */
#include "ipc.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#ifdef __APPLE__ /* ipc_plain.c does the work of these */
enum { SEND_FLAGS = 0, RECEIVE_FLAGS = 0 };
#else
enum { SEND_FLAGS = MSG_NOSIGNAL, RECEIVE_FLAGS = MSG_CMSG_CLOEXEC };
#endif

/* ipc_linux.c or ipc_plain.c defines these. */
static int socket_new(void);            /* it waits; -1 and errno on failure */
static int socket_accept(int listener); /* it never waits; the same */
static int handle_received(int handle);
static socklen_t channel_address(uint64_t id, struct sockaddr_un *address);
static int listener_made(int listener, uint64_t id);
static void poll_for(struct pollfd *handles, nfds_t count, long pause);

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
#ifdef MADV_REMOVE
    uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
    uintptr_t first = ((uintptr_t)start + mask) & ~mask, end = ((uintptr_t)start + size) & ~mask;
    if (first < end)
        madvise((void *)first, end - first, MADV_REMOVE);
#else
    (void)start, (void)size;
#endif
}

/* ---- Channels ---- */

/* Anyone can reach a listener's name. Returns the peer's process, or -1 if it is another user's. */
static int64_t trusted_peer(tfp__handle channel) {
#ifdef __APPLE__
    uid_t user;
    pid_t process = 0; /* of a peer that has gone, only the user is known */
    getsockopt(channel, SOL_LOCAL, LOCAL_PEERPID, &process, &(socklen_t){sizeof process});
    return !getpeereid(channel, &user, &(gid_t){0}) && user == geteuid() ? process : -1;
#else
    struct ucred peer;
    socklen_t size = sizeof peer;
    bool is_known = !getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return is_known && peer.uid == geteuid() ? peer.pid : -1;
#endif
}

static int stop_waiting(tfp__handle handle) {
    return fcntl(handle, F_SETFL, O_NONBLOCK);
}

tfp__handle tfp__channel_listen(uint64_t id) {
    struct sockaddr_un address;
    socklen_t size = channel_address(id, &address);
    int listener = socket_new();
    if (listener < 0 || bind(listener, (void *)&address, size) || listen(listener, SOMAXCONN) ||
        stop_waiting(listener))
        return close_after_failure(listener);
    return listener_made(listener, id);
}

tfp__handle tfp__channel_connect(uint64_t id) {
    struct sockaddr_un address;
    socklen_t size = channel_address(id, &address);
    int channel = socket_new(), result = -1;
    while (channel >= 0 && (result = connect(channel, (void *)&address, size)) && errno == EINTR) {
    }
    if (!result && trusted_peer(channel) >= 0 && !stop_waiting(channel))
        return channel;
    errno = result && errno != ENOENT && errno != EACCES ? errno : ECONNREFUSED;
    return close_after_failure(channel);
}

tfp__handle tfp__channel_accept(tfp__handle listener, int64_t *process) {
    int channel = socket_accept(listener);
    if (channel < 0)
        return errno == ECONNABORTED ? -EAGAIN : -errno;
    if ((*process = trusted_peer(channel)) >= 0)
        return channel;
    close(channel);
    return -EAGAIN;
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
    if (sendmsg(channel, &message, SEND_FLAGS) >= 0)
        return 0;
    return errno == ECONNRESET || errno == ENOTCONN ? -EPIPE : -errno;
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
    ptrdiff_t count = recvmsg(channel, &message, RECEIVE_FLAGS);
    if (count < 0)
        return errno == ECONNRESET ? 0 : -errno;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS) {
        memcpy(handle, CMSG_DATA(header), sizeof *handle);
        *handle = handle_received(*handle);
    }
    return message.msg_flags & MSG_CTRUNC && *handle < 0 ? -EMFILE : count;
}

void tfp__channel_end(tfp__handle channel) {
    shutdown(channel, SHUT_RDWR);
}

void tfp__channels_wait(tfp__watch *watches, size_t count, long pause) {
    _Static_assert(sizeof *watches == sizeof(struct pollfd), "a watch is a pollfd");
    for (size_t i = 0; i < count; i++)
        watches[i].wanted = POLLIN;
    poll_for((void *)watches, (nfds_t)count, pause);
}

/* ---- Signals ---- */

void tfp__signal_raise(const tfp__handle ends[2]) {
    if (write(ends[1], "", 1) < 0) {
        /* It cannot fail: the pipe is open and empty. */
    }
}

void tfp__signal_lower(const tfp__handle ends[2]) {
    if (read(ends[0], &(char){0}, 1) < 0) {
        /* It cannot fail: the pipe has its byte. */
    }
}
