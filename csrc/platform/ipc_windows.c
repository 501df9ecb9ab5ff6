/* On Windows, memory is a named section, which goes with its last handle.
 *
 * A channel is a TCP connection on the loopback, because Python can wait only for sockets. Its
 * listener has a section too, which only this user can open. That gives the port, and a process
 * proves who it is by signing in there before it connects. Each byte travels as a 32-bit word, with
 * room for a handle that has already been duplicated into the receiver. */
#include "ipc.h"

#include "../memory/internal.h"

#include <errno.h>
#include <stdio.h>
#include <winsock2.h>

#include <bcrypt.h>
#include <winternl.h>

enum { WORDS_AT_ONCE = 512, LINGER_MS = 2000 };

typedef struct {
    _Atomic uint32_t port, process;
    _Atomic uint32_t process_by_port[65536];
} guest_list;

typedef struct {
    tfp__link link;
    tfp__handle handle;
    HANDLE peer;             /* of a channel; NULL if that process had gone */
    tfp__handle list_memory; /* of a listener */
    tfp__mapping list;
} known_socket;

static tfp__mutex sockets_mutex = TFP__MUTEX_INIT;
static tfp__link sockets;

/* Only the low 32 bits of a handle mean anything. */
#define AS_HANDLE(handle) ((HANDLE)(intptr_t)(handle))

static int last_error(void) {
    switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
        return -ENOENT;
    case ERROR_ACCESS_DENIED:
        return -EACCES;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT:
    case WSAENOBUFS:
        return -ENOMEM;
    case WSAEMFILE:
        return -EMFILE;
    case WSAEWOULDBLOCK:
        return -EAGAIN;
    case WSAECONNREFUSED:
        return -ECONNREFUSED;
    case WSAECONNRESET:
    case WSAECONNABORTED:
    case WSAESHUTDOWN:
        return -EPIPE;
    default:
        return -EIO;
    }
}

static known_socket *socket_find(tfp__handle handle, bool removes) {
    known_socket *found = NULL;
    tfp__lock(&sockets_mutex);
    TFP__EACH(link, &sockets) {
        if (TFP__CONTAINER(link, known_socket, link)->handle == handle)
            found = TFP__CONTAINER(link, known_socket, link);
    }
    if (found && removes)
        tfp__list_remove(&found->link);
    tfp__unlock(&sockets_mutex);
    return found;
}

/* Closes the handles that have been sent and not received. Returns how the last read ended. */
static ptrdiff_t channel_drain(tfp__handle channel) {
    char bytes[WORDS_AT_ONCE];
    tfp__handle unwanted;
    ptrdiff_t count;
    while ((count = tfp__channel_receive(channel, bytes, sizeof bytes, &unwanted)) > 0)
        tfp__handle_close(unwanted);
    return count;
}

void tfp__handle_close(tfp__handle handle) {
    if (handle < 0)
        return;
    known_socket *known = socket_find(handle, true);
    if (!known) {
        CloseHandle(AS_HANDLE(handle));
        return;
    }
    if (known->peer) {
        channel_drain(handle);
        CloseHandle(known->peer);
    }
    if (known->list.start)
        ((guest_list *)(void *)known->list.start)->port = 0;
    closesocket((SOCKET)handle);
    tfp__memory_unmap(&known->list);
    tfp__handle_close(known->list_memory);
    tfp__record_free(known, sizeof *known);
}

static int close_after_failure(tfp__handle handle) {
    int error = handle < 0 ? handle : last_error();
    tfp__handle_close(handle);
    return error;
}

int64_t tfp__process_id(void) {
    return GetCurrentProcessId();
}

uint64_t tfp__unique_id(void) {
    uint64_t id = 0;
    BCryptGenRandom(NULL, (UCHAR *)&id, sizeof id, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
    return id;
}

/* ---- Memory ---- */

tfp__handle tfp__memory_new(uint64_t id, size_t size) {
    char name[32];
    snprintf(name, sizeof name, NAME_FORMAT, id);
    HANDLE memory = CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE,
                                       (DWORD)(size >> 32), (DWORD)size, id ? name : NULL);
    return memory ? (int)(intptr_t)memory : last_error();
}

int tfp__memory_offer(tfp__handle memory, uint64_t id) {
    (void)memory, (void)id;
    return 0;
}

tfp__handle tfp__memory_fetch(int64_t process, int ticket, uint64_t id) {
    (void)process, (void)ticket;
    char name[32];
    snprintf(name, sizeof name, NAME_FORMAT, id);
    HANDLE memory = OpenFileMappingA(FILE_MAP_READ | FILE_MAP_WRITE, FALSE, name);
    return memory ? (int)(intptr_t)memory : last_error();
}

bool tfp__memory_is_fetched(tfp__handle memory) {
    PUBLIC_OBJECT_BASIC_INFORMATION object;
    return !NtQueryObject(AS_HANDLE(memory), ObjectBasicInformation, &object, sizeof object,
                          NULL) &&
           object.HandleCount > 1;
}

int tfp__memory_map(tfp__handle memory, tfp__mapping *out) {
    MEMORY_BASIC_INFORMATION view;
    void *start = MapViewOfFile(AS_HANDLE(memory), FILE_MAP_READ | FILE_MAP_WRITE, 0, 0, 0);
    if (!start || !VirtualQuery(start, &view, sizeof view))
        return last_error();
    *out = (tfp__mapping){start, view.RegionSize};
    return 0;
}

void tfp__memory_unmap(tfp__mapping *mapping) {
    if (mapping->start)
        UnmapViewOfFile(mapping->start);
    *mapping = (tfp__mapping){0};
}

void tfp__memory_discard(char *start, size_t size) {
    (void)start, (void)size; /* a section's pages stay committed for as long as it lasts */
}

/* ---- Sockets ---- */

static void winsock_start(void) {
    WSAStartup(MAKEWORD(2, 2), &(WSADATA){0});
}

static tfp__handle socket_adopt(SOCKET made) {
    if (made == INVALID_SOCKET)
        return last_error();
    known_socket *known = tfp__record_new(sizeof *known);
    if (!known) {
        closesocket(made);
        return -ENOMEM;
    }
    known->handle = (int)made;
    known->list_memory = TFP__NO_HANDLE;
    tfp__lock(&sockets_mutex);
    tfp__list_push(&sockets, &known->link);
    tfp__unlock(&sockets_mutex);
    return known->handle;
}

static struct sockaddr_in loopback_address(uint32_t port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = (u_short)port};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
}

/* Bound to a port of its own on the loopback. Ports stay in the network's byte order. */
static tfp__handle socket_new(int type, uint32_t *port) {
    static tfp__once_flag once = TFP__ONCE_INIT;
    tfp__once(&once, winsock_start);
    DWORD flags = WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT;
    tfp__handle made = socket_adopt(WSASocketW(AF_INET, type, 0, NULL, 0, flags));
    struct sockaddr_in address = loopback_address(0);
    if (made < 0 ||
        setsockopt((SOCKET)made, SOL_SOCKET, SO_EXCLUSIVEADDRUSE, (char *)&(int){1}, sizeof(int)) ||
        bind((SOCKET)made, (void *)&address, sizeof address) ||
        getsockname((SOCKET)made, (void *)&address, &(int){sizeof address}))
        return close_after_failure(made);
    *port = address.sin_port;
    return made;
}

static int socket_connect(tfp__handle handle, uint32_t port) {
    struct sockaddr_in address = loopback_address(port);
    return connect((SOCKET)handle, (void *)&address, sizeof address);
}

static int stop_waiting(tfp__handle handle) {
    return ioctlsocket((SOCKET)handle, (long)FIONBIO, &(u_long){1});
}

static bool becomes_ready(tfp__handle handle) {
    return WSAPoll(&(WSAPOLLFD){(SOCKET)handle, POLLRDNORM, 0}, 1, LINGER_MS) > 0;
}

/* ---- Channels ---- */

static tfp__handle channel_made(tfp__handle channel, uint32_t process) {
    socket_find(channel, false)->peer = OpenProcess(PROCESS_DUP_HANDLE, FALSE, process);
    setsockopt((SOCKET)channel, IPPROTO_TCP, TCP_NODELAY, (char *)&(int){1}, sizeof(int));
    return stop_waiting(channel) ? close_after_failure(channel) : channel;
}

tfp__handle tfp__channel_listen(uint64_t id) {
    uint32_t port;
    tfp__handle listener = socket_new(SOCK_STREAM, &port);
    if (listener < 0 || listen((SOCKET)listener, SOMAXCONN) || stop_waiting(listener))
        return close_after_failure(listener);
    known_socket *known = socket_find(listener, false);
    tfp__handle memory = known->list_memory = tfp__memory_new(id, sizeof(guest_list));
    int error = memory < 0 ? memory : tfp__memory_map(memory, &known->list);
    if (error) {
        tfp__handle_close(listener);
        return error;
    }
    guest_list *list = (void *)known->list.start;
    list->process = GetCurrentProcessId();
    list->port = port;
    return listener;
}

tfp__handle tfp__channel_connect(uint64_t id) {
    tfp__mapping mapping = {0};
    tfp__handle memory = tfp__memory_fetch(0, 0, id);
    int error = memory < 0 ? memory : tfp__memory_map(memory, &mapping);
    tfp__handle_close(memory);
    if (error)
        return error == -ENOENT || error == -EACCES ? -ECONNREFUSED : error;
    guest_list *list = (void *)mapping.start;
    uint32_t own_port, port = list->port;
    tfp__handle channel = port ? socket_new(SOCK_STREAM, &own_port) : -ECONNREFUSED;
    if (channel >= 0) {
        list->process_by_port[own_port] = GetCurrentProcessId();
        channel = socket_connect(channel, port) ? close_after_failure(channel)
                                                : channel_made(channel, list->process);
        if (channel < 0)
            list->process_by_port[own_port] = 0;
    }
    tfp__memory_unmap(&mapping);
    return channel == -EPIPE ? -ECONNREFUSED : channel; /* reset by a listener that is closing */
}

tfp__handle tfp__channel_accept(tfp__handle listener, int64_t *process) {
    guest_list *list = (void *)socket_find(listener, false)->list.start;
    for (;;) {
        struct sockaddr_in peer;
        tfp__handle channel =
            socket_adopt(accept((SOCKET)listener, (void *)&peer, &(int){sizeof peer}));
        if (channel < 0)
            return channel == -EPIPE ? -EAGAIN : channel;
        SetHandleInformation(AS_HANDLE(channel), HANDLE_FLAG_INHERIT, 0);
        bool is_local = peer.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
        if (is_local && (*process = atomic_exchange(&list->process_by_port[peer.sin_port], 0)))
            return channel_made(channel, (uint32_t)*process);
        tfp__handle_close(channel);
    }
}

int tfp__channel_pair(tfp__handle ends[2]) {
    uint64_t id = tfp__unique_id() | 1;
    tfp__handle listener = tfp__channel_listen(id);
    tfp__handle first = listener < 0 ? listener : tfp__channel_connect(id);
    tfp__handle second = first < 0 ? first : -EAGAIN;
    while (first >= 0 && second == -EAGAIN && becomes_ready(listener))
        second = tfp__channel_accept(listener, &(int64_t){0});
    tfp__handle_close(listener);
    if (second < 0) {
        tfp__handle_close(first);
        return second;
    }
    ends[0] = first, ends[1] = second;
    return 0;
}

int tfp__channel_send(tfp__handle channel, const char *bytes, size_t size, tfp__handle handle) {
    uint32_t words[WORDS_AT_ONCE] = {0};
    HANDLE peer = handle < 0 ? NULL : socket_find(channel, false)->peer, theirs = NULL;
    if (size > WORDS_AT_ONCE)
        return -EINVAL;
    if (handle >= 0 && !(peer && DuplicateHandle(GetCurrentProcess(), AS_HANDLE(handle), peer,
                                                 &theirs, 0, FALSE, DUPLICATE_SAME_ACCESS)))
        return !peer || last_error() == -EACCES ? -EPIPE : last_error(); /* it has died */
    for (size_t i = 0; i < size; i++)
        words[i] = (uint8_t)bytes[i];
    words[0] |= (uint32_t)((uintptr_t)theirs / 4) << 8; /* a process has under 2^24 handles */
    if (send((SOCKET)channel, (char *)words, (int)(size * sizeof *words), 0) >= 0)
        return 0;
    int error = last_error();
    if (theirs)
        DuplicateHandle(peer, theirs, NULL, NULL, 0, FALSE, DUPLICATE_CLOSE_SOURCE);
    return error;
}

/* It looks before it takes, so as to take whole words, and no more than one handle. */
ptrdiff_t tfp__channel_receive(tfp__handle channel, char *bytes, size_t size, tfp__handle *handle) {
    uint32_t words[WORDS_AT_ONCE];
    *handle = TFP__NO_HANDLE;
    int wanted = (int)(TFP__MIN(size, WORDS_AT_ONCE) * sizeof *words);
    int arrived = recv((SOCKET)channel, (char *)words, wanted, MSG_PEEK);
    int error = arrived < 0 ? last_error() : 0;
    if (!arrived) /* see tfp__channel_end */
        shutdown((SOCKET)channel, SD_SEND);
    if (arrived <= 0)
        return error == -EPIPE ? 0 : error;
    size_t count = 0;
    for (; count < (size_t)arrived / sizeof *words && *handle < 0; count++) {
        bytes[count] = (char)words[count];
        if (words[count] >> 8)
            *handle = (int)(words[count] >> 8) * 4;
    }
    if (!count)
        return -EAGAIN;
    recv((SOCKET)channel, (char *)words, (int)(count * sizeof *words), 0);
    return (ptrdiff_t)count;
}

/* A byte that reaches a closed socket makes Windows drop what that socket had sent. So this waits
 * until the other side has read to the end, and has ended its own direction in reply. */
void tfp__channel_end(tfp__handle channel) {
    shutdown((SOCKET)channel, SD_SEND);
    while (channel_drain(channel) == -EAGAIN && becomes_ready(channel)) {
    }
}

void tfp__channels_wait(tfp__watch *watches, size_t count, long pause) {
    WSAPOLLFD *polled = tfp__record_new(count * sizeof *polled);
    size_t used = 0;
    for (size_t i = 0; polled && i < count; i++) {
        if (watches[i].channel >= 0)
            polled[used++] = (WSAPOLLFD){(SOCKET)watches[i].channel, POLLRDNORM, 0};
    }
    int milliseconds = pause < 0 ? -1 : (int)((pause + 999999) / 1000000);
    bool is_known = polled && WSAPoll(polled, (ULONG)used, milliseconds) >= 0;
    if (!is_known)
        Sleep(1);
    for (size_t i = count; i-- > 0;)
        watches[i].is_ready = watches[i].channel >= 0 && (!is_known || polled[--used].revents);
    tfp__record_free(polled, count * sizeof *polled);
}

/* ---- Signals: a datagram socket that sends to itself, and so leaves no connection behind ---- */

int tfp__signal_new(tfp__handle ends[2]) {
    uint32_t port;
    tfp__handle made = socket_new(SOCK_DGRAM, &port);
    if (made < 0 || socket_connect(made, port) || stop_waiting(made))
        return close_after_failure(made);
    ends[0] = made, ends[1] = TFP__NO_HANDLE;
    return 0;
}

void tfp__signal_raise(const tfp__handle ends[2]) {
    send((SOCKET)ends[0], "", 1, 0);
}

void tfp__signal_lower(const tfp__handle ends[2]) {
    if (becomes_ready(ends[0])) /* it may still be on its way */
        recv((SOCKET)ends[0], &(char){0}, 1, 0);
}
