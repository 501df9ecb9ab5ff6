/* With only POSIX's calls, as on macOS.
 *
 * Memory that kept its name would outlive a process that is killed, so it loses it at once. To
 * fetch some, a process asks a thread of the one that offered it, and keeps that channel for as
 * long as it keeps the memory. A listener is a socket in /tmp. */
#include "ipc.h"

#include "../memory/internal.h"

#include <stdlib.h>

enum { FETCH_PATIENCE_MS = 30000 };

/* What must go with a handle: its offer, its file, or either end of the channel of a fetch. */
typedef enum { OFFER, LISTENER, FETCHED_BY_US, FETCHED_FROM_US } known_kind;

typedef struct {
    tfp__link link;
    known_kind kind;
    tfp__handle handle, channel;
    uint64_t id;
} known_handle;

static struct {
    tfp__mutex mutex; /* nothing else is taken under it */
    _Atomic int64_t process;
    tfp__link handles;
    size_t offers;
    /* While there are offers. Closing `stop` ends the thread. */
    tfp__handle listener, stop;
    int ticket;
} known = {.mutex = TFP__MUTEX_INIT};

/* The child of a fork starts afresh. Other fork handlers may close handles before this one runs. */
static void known_forget_parent(void) {
    if (known.process == getpid())
        return;
    if (tfp__try_lock(&known.mutex)) { /* or else the list may be halfway through a change */
        TFP__EACH(link, &known.handles) {
            known_handle *each = TFP__CONTAINER(link, known_handle, link);
            if (each->channel >= 0)
                close(each->channel);
        }
    }
    if (known.offers) {
        close(known.listener);
        close(known.stop);
    }
    known.mutex = (tfp__mutex)TFP__MUTEX_INIT;
    known.handles = (tfp__link){0};
    known.offers = 0;
    known.process = getpid();
}

static void known_start(void) {
    known.process = getpid();
    tfp__on_fork(NULL, NULL, known_forget_parent);
}

static void known_lock(void) {
    static tfp__once_flag once = TFP__ONCE_INIT;
    tfp__once(&once, known_start);
    known_forget_parent();
    tfp__lock(&known.mutex);
}

static known_handle *offer_of(uint64_t id) {
    TFP__EACH(link, &known.handles) {
        known_handle *each = TFP__CONTAINER(link, known_handle, link);
        if (each->kind == OFFER && each->id == id)
            return each;
    }
    return NULL;
}

/* malloc, since the runtime's own allocations may not be made from a fork handler. */
static bool known_add(known_kind kind, tfp__handle handle, uint64_t id, tfp__handle channel) {
    known_handle *added = malloc(sizeof *added);
    if (added) {
        *added = (known_handle){.kind = kind, .handle = handle, .channel = channel, .id = id};
        tfp__list_push(&known.handles, &added->link);
    }
    return added;
}

static void unlink_listener(uint64_t id) {
    struct sockaddr_un address;
    channel_address(id, &address);
    unlink(address.sun_path);
}

static void known_remove(known_handle *gone) {
    tfp__list_remove(&gone->link);
    if (gone->kind == LISTENER)
        unlink_listener(gone->id);
    else if (gone->kind != OFFER)
        close(gone->channel);
    else if (!--known.offers)
        close(known.stop);
    free(gone);
}

/* Removes all that goes with `closed`, and the channels that their fetchers have ended. */
static void known_prune(tfp__handle closed, bool fetches_too) {
    for (tfp__link *link = known.handles.next; link && link != &known.handles;) {
        known_handle *each = TFP__CONTAINER(link, known_handle, link);
        link = link->next;
        if (each->handle == closed || (fetches_too && each->kind == FETCHED_FROM_US &&
                                       poll(&(struct pollfd){each->channel, POLLIN, 0}, 1, 0) > 0))
            known_remove(each);
    }
}

void tfp__handle_close(tfp__handle handle) {
    if (handle < 0)
        return;
    known_lock();
    known_prune(handle, false);
    close(handle);
    tfp__unlock(&known.mutex);
}

__attribute__((destructor)) static void unlink_listeners(void) {
    known_lock();
    TFP__EACH(link, &known.handles) {
        known_handle *each = TFP__CONTAINER(link, known_handle, link);
        if (each->kind == LISTENER)
            unlink_listener(each->id);
    }
    tfp__unlock(&known.mutex);
}

/* ---- Channels ---- */

static socklen_t channel_address(uint64_t id, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path, sizeof address->sun_path, "/tmp/" NAME_FORMAT, id);
    return sizeof *address;
}

static int handle_received(int handle) {
    if (handle >= 0)
        fcntl(handle, F_SETFD, FD_CLOEXEC);
#ifdef SO_NOSIGPIPE
    if (handle >= 0)
        setsockopt(handle, SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int));
#endif
    return handle;
}

static int never_waiting(int handle) {
    if (handle_received(handle) >= 0)
        stop_waiting(handle);
    return handle;
}

static int socket_new(void) {
    return handle_received(socket(AF_UNIX, SOCK_STREAM, 0));
}

static int socket_accept(int listener) {
    return never_waiting(accept(listener, NULL, NULL));
}

static int listener_made(int listener, uint64_t id) {
    known_lock();
    bool is_known = known_add(LISTENER, listener, id, TFP__NO_HANDLE);
    tfp__unlock(&known.mutex);
    if (is_known)
        return listener;
    unlink_listener(id);
    close(listener);
    return -ENOMEM;
}

static void poll_for(struct pollfd *handles, nfds_t count, long pause) {
    poll(handles, count, pause < 0 ? -1 : (int)((pause + 999999) / 1000000));
}

static int pair_made(int failed, tfp__handle ends[2]) {
    if (failed)
        return -errno;
    never_waiting(ends[0]);
    never_waiting(ends[1]);
    return 0;
}

int tfp__channel_pair(tfp__handle ends[2]) {
    return pair_made(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), ends);
}

int tfp__signal_new(tfp__handle ends[2]) {
    return pair_made(pipe(ends), ends);
}

/* ---- Memory ---- */

tfp__handle tfp__memory_new(uint64_t id, size_t size) {
    char name[32];
    snprintf(name, sizeof name, "/" NAME_FORMAT, id ? id : tfp__unique_id());
    int memory = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (memory < 0 || shm_unlink(name) || ftruncate(memory, (off_t)size))
        return close_after_failure(memory);
    return memory;
}

static uint64_t offers_listener_id(int64_t process, int ticket) {
    return (uint64_t)process << 32 | (uint32_t)ticket;
}

static ptrdiff_t receive_soon(tfp__handle channel, void *bytes, size_t size, tfp__handle *handle) {
    while (poll(&(struct pollfd){channel, POLLIN, 0}, 1, FETCH_PATIENCE_MS) < 0 && errno == EINTR) {
    }
    ptrdiff_t count = tfp__channel_receive(channel, bytes, size, handle);
    return count == -EAGAIN ? -ETIMEDOUT : count;
}

static void answer_fetch(tfp__handle channel) {
    uint64_t id;
    tfp__handle stray;
    if (receive_soon(channel, &id, sizeof id, &stray) == sizeof id) {
        known_lock();
        known_prune(TFP__NO_HANDLE, true);
        known_handle *found = offer_of(id);
        if (found && !tfp__channel_send(channel, "", 1, found->handle) &&
            known_add(FETCHED_FROM_US, found->handle, id, channel))
            channel = TFP__NO_HANDLE;
        tfp__unlock(&known.mutex);
    }
    tfp__handle_close(stray);
    tfp__handle_close(channel);
}

static void *serve_offers(void *handles) {
    tfp__watch watches[] = {{.channel = (int)((uintptr_t)handles >> 32)},
                            {.channel = (int)(uintptr_t)handles}};
    while (tfp__channels_wait(watches, 2, -1), !watches[1].is_ready) {
        tfp__handle channel = tfp__channel_accept(watches[0].channel, &(int64_t){0});
        if (channel >= 0)
            answer_fetch(channel);
        else if (channel != -EAGAIN) /* out of descriptors, and the listener stays ready */
            poll(NULL, 0, 10);
    }
    tfp__handle_close(watches[0].channel);
    tfp__handle_close(watches[1].channel);
    return NULL;
}

int tfp__memory_offer(tfp__handle memory, uint64_t id) {
    known_lock();
    bool is_served = known.offers, is_known = offer_of(id);
    if (is_served && !is_known && (is_known = known_add(OFFER, memory, id, TFP__NO_HANDLE)))
        known.offers++;
    int ticket = is_served ? known.ticket : (int)(tfp__unique_id() >> 33);
    tfp__unlock(&known.mutex);
    if (is_served)
        return is_known ? ticket : -ENOMEM;

    tfp__handle listener = tfp__channel_listen(offers_listener_id(getpid(), ticket)), stop[2];
    int error = listener < 0 ? listener : tfp__signal_new(stop);
    if (error) {
        tfp__handle_close(listener);
        return error;
    }
    if (!tfp__run_detached(serve_offers,
                           (void *)((uintptr_t)listener << 32 | (uintptr_t)stop[0]))) {
        error = -EAGAIN;
        tfp__handle_close(listener);
        close(stop[0]);
    }
    known_lock();
    if (error || !known_add(OFFER, memory, id, TFP__NO_HANDLE)) {
        close(stop[1]);
        ticket = error ? error : -ENOMEM;
    } else {
        known.offers = 1;
        known.listener = listener;
        known.stop = stop[1];
        known.ticket = ticket;
    }
    tfp__unlock(&known.mutex);
    return ticket;
}

/* Whether it refuses only because it is another user's. */
static bool listener_is_forbidden(uint64_t id) {
    struct sockaddr_un address;
    struct stat status;
    channel_address(id, &address);
    return !stat(address.sun_path, &status) && status.st_uid != geteuid();
}

tfp__handle tfp__memory_fetch(int64_t process, int ticket, uint64_t id) {
    uint64_t listener_id = offers_listener_id(process, ticket);
    tfp__handle channel = tfp__channel_connect(listener_id), memory = TFP__NO_HANDLE;
    if (channel == -ECONNREFUSED)
        return listener_is_forbidden(listener_id) ? -EACCES : -ENOENT;
    ptrdiff_t result =
        channel < 0 ? channel : tfp__channel_send(channel, (char *)&id, sizeof id, TFP__NO_HANDLE);
    if (!result)
        result = receive_soon(channel, &(char){0}, 1, &memory);
    known_lock();
    bool is_kept = memory >= 0 && known_add(FETCHED_BY_US, memory, id, channel);
    tfp__unlock(&known.mutex);
    if (!is_kept)
        tfp__handle_close(channel);
    if (memory >= 0)
        return memory;
    return result >= 0 || result == -EPIPE ? -ENOENT : (int)result;
}

bool tfp__memory_is_fetched(tfp__handle memory) {
    bool is_fetched = false;
    known_lock();
    known_prune(TFP__NO_HANDLE, true);
    TFP__EACH(link, &known.handles) {
        known_handle *each = TFP__CONTAINER(link, known_handle, link);
        is_fetched |= each->kind == FETCHED_FROM_US && each->handle == memory;
    }
    tfp__unlock(&known.mutex);
    return is_fetched;
}
