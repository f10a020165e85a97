#include "proxy.h"

#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/socket.h>

enum { PAIRS_MAX = 32, CAPTURE_MAX = 32 << 20 };

static struct {
    pthread_t thread;
    pthread_mutex_t lock;
    uint16_t target;
    struct pollfd sockets[2 + 2 * PAIRS_MAX]; /* the listener, a spare, then client and server */
    size_t count;
    bool stopping, armed;
    enum alteration alteration;
    size_t skip, captured, first_read;
    uint8_t capture[CAPTURE_MAX];
} proxy = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

static void add_pair(void)
{
    const struct sockaddr_in target = loopback(proxy.target);
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(proxy.count < COUNT(proxy.sockets));
    CHECK_EQ(connect(server, (const struct sockaddr *)&target, sizeof target), 0);
    proxy.sockets[proxy.count++] = (struct pollfd){accept(proxy.sockets[0].fd, NULL, NULL), POLLIN};
    proxy.sockets[proxy.count++] = (struct pollfd){server, POLLIN};
}

/* Returns the new length. `bytes` has room for twice the old. */
static size_t alter(uint8_t *bytes, size_t length, size_t at)
{
    switch (proxy.alteration) {
    case FLIP_A_BIT:
        bytes[at] ^= 4;
        return length;
    case DROP_A_BYTE:
        memmove(bytes + at, bytes + at + 1, length - at - 1);
        return length - 1;
    case DROP_A_READ:
        return 0;
    case REPLAY_A_READ:
        memcpy(bytes + length, bytes, length);
        return 2 * length;
    default:
        bytes[3] |= 0x80;
        return length;
    }
}

static size_t inspect(uint8_t *bytes, size_t length, bool from_client)
{
    pthread_mutex_lock(&proxy.lock);
    const size_t kept = MIN(length, CAPTURE_MAX - proxy.captured);
    memcpy(proxy.capture + proxy.captured, bytes, kept);
    proxy.first_read = proxy.captured ? proxy.first_read : kept;
    proxy.captured += kept;
    if (proxy.armed && from_client && proxy.skip < length) {
        proxy.armed = false;
        length = alter(bytes, length, proxy.skip);
    } else if (from_client) {
        proxy.skip -= length;
    }
    pthread_mutex_unlock(&proxy.lock);
    return length;
}

/* An error on one side becomes a reset on the other. */
static void carry(size_t from)
{
    static uint8_t bytes[2 << 16];
    const int other_side = proxy.sockets[from ^ 1].fd;
    const ssize_t length = recv(proxy.sockets[from].fd, bytes, sizeof bytes / 2, 0);
    if (length > 0) {
        send(other_side, bytes, inspect(bytes, (size_t)length, from % 2 == 0), MSG_NOSIGNAL);
        return;
    }
    setsockopt(other_side, SOL_SOCKET, SO_LINGER, &(struct linger){length < 0, 0},
               sizeof(struct linger));
    close(other_side);
    close(proxy.sockets[from].fd);
    proxy.sockets[from] = proxy.sockets[from ^ 1] = (struct pollfd){-1};
}

static bool read_flag(const bool *flag)
{
    pthread_mutex_lock(&proxy.lock);
    const bool value = *flag;
    pthread_mutex_unlock(&proxy.lock);
    return value;
}

static void *run(void *unused)
{
    while (!read_flag(&proxy.stopping)) {
        poll(proxy.sockets, proxy.count, 10);
        for (size_t i = 2; i < proxy.count; i++)
            if (proxy.sockets[i].revents)
                carry(i);
        if (proxy.sockets[0].revents)
            add_pair();
    }
    return unused;
}

uint16_t proxy_start(uint16_t target)
{
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 8) == 0 &&
          getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    proxy.target = target;
    proxy.sockets[0] = (struct pollfd){listener, POLLIN};
    proxy.sockets[1] = (struct pollfd){-1};
    proxy.count = 2;
    proxy.captured = 0;
    proxy.stopping = proxy.armed = false;
    CHECK_EQ(pthread_create(&proxy.thread, NULL, run, NULL), 0);
    return ntohs(address.sin_port);
}

void proxy_stop(void)
{
    pthread_mutex_lock(&proxy.lock);
    proxy.stopping = true;
    pthread_mutex_unlock(&proxy.lock);
    pthread_join(proxy.thread, NULL);
    for (size_t i = 0; i < proxy.count; i++)
        close(proxy.sockets[i].fd);
}

void proxy_alter(enum alteration alteration, size_t skip)
{
    pthread_mutex_lock(&proxy.lock);
    proxy.alteration = alteration;
    proxy.skip = skip;
    proxy.armed = true;
    pthread_mutex_unlock(&proxy.lock);
}

bool proxy_has_altered(void)
{
    return !read_flag(&proxy.armed);
}

bool proxy_saw(const void *bytes, size_t length)
{
    pthread_mutex_lock(&proxy.lock);
    CHECK(proxy.captured < CAPTURE_MAX);
    const bool found = memmem(proxy.capture, proxy.captured, bytes, length);
    pthread_mutex_unlock(&proxy.lock);
    return found;
}

size_t proxy_first_read(uint8_t *bytes, size_t capacity)
{
    pthread_mutex_lock(&proxy.lock);
    const size_t length = MIN(capacity, proxy.first_read);
    memcpy(bytes, proxy.capture, length);
    pthread_mutex_unlock(&proxy.lock);
    return length;
}
