/* Listening and connecting at sockets named after GUIDs, and keeping other users out. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/secret.h"
#include "shm.h"

#define PREFIX "weft-"
enum {
    NAME_LENGTH = sizeof PREFIX - 1 + 2 * (size_t)WEFT_GUID_SIZE,
    DIRECTORY_MAX = sizeof((struct sockaddr_un *)0)->sun_path - NAME_LENGTH - 2,
    SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC,
    ACCEPTS_AT_ONCE = 16,
    UNMAPPED_USER = 65534,
    SECONDS_TO_BIND = 5,
};

struct name {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
    };
    socklen_t size;
};

/* Without a directory the name is abstract, and belongs to the network namespace. */
static struct name name_in(const char *directory, const char *file)
{
    struct name name = {.local.sun_family = AF_UNIX};
    const int length = snprintf(name.local.sun_path, sizeof name.local.sun_path, "%.*s/%.*s",
                                DIRECTORY_MAX, directory, NAME_LENGTH, file);
    if (!*directory)
        name.local.sun_path[0] = '\0';
    name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length);
    return name;
}

static struct name name_of(const struct shm *shm, const uint8_t guid[WEFT_GUID_SIZE])
{
    char file[NAME_LENGTH + 1] = PREFIX;
    for (size_t i = 0; i < WEFT_GUID_SIZE; i++)
        snprintf(file + strlen(PREFIX) + 2 * i, 3, "%02x", guid[i]);
    return name_in(shm->directory, file);
}

int directory_check(const struct shm *shm)
{
    const char *const directory = shm->directory;
    if (!*directory)
        return WEFT_OK;
    if (*directory != '/' || strlen(directory) > DIRECTORY_MAX)
        return shm->core->fail(
            shm->core, WEFT_ERR_SETTING,
            "shm_directory=\"%.200s\" cannot be part of a socket's name. Write an "
            "absolute path of at most %d characters.",
            shown_name(directory).text, DIRECTORY_MAX);
    if (eaccess(name_in(directory, ".").local.sun_path, W_OK | X_OK) < 0)
        return shm->core->fail(shm->core, WEFT_ERR_SETTING,
                               "shm_directory=\"%s\" cannot hold a socket: %m. Name a directory "
                               "that this user can write to.",
                               shown_name(directory).text);
    return WEFT_OK;
}

/* A probe of the wrong type does not disturb a live socket, and is refused only by a dead one. */
static bool is_abandoned(const struct name *name, int probe)
{
    struct stat status;
    return lstat(name->local.sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
           status.st_uid == geteuid() && status.st_mtime + SECONDS_TO_BIND < time(NULL) &&
           connect(probe, &name->any, name->size) < 0 && errno == ECONNREFUSED;
}

/* Removes the sockets of endpoints that were killed. */
static void sweep(const char *directory)
{
    DIR *const files = opendir(directory);
    if (!files)
        return;
    const int probe = NEW_DESCRIPTOR(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    for (const struct dirent *file; probe >= 0 && (file = readdir(files));) {
        const struct name name = name_in(directory, file->d_name);
        if (strlen(file->d_name) == NAME_LENGTH && fnmatch(PREFIX "*", file->d_name, 0) == 0 &&
            is_abandoned(&name, probe))
            unlink(name.local.sun_path);
    }
    if (probe >= 0)
        close(probe);
    closedir(files);
}

void shm_listener_remove(const struct shm *shm)
{
    if (*shm->directory && shm->listener >= 0)
        unlink(name_of(shm, shm->core->guid).local.sun_path);
}

int shm_listen(void *self, const union weft_socket_address *addresses, size_t count, uint16_t port)
{
    (void)addresses, (void)count, (void)port;
    struct shm *const shm = self;
    const struct name name = name_of(shm, shm->core->guid);
    struct epoll_event event = {.events = EPOLLIN};
    if (*shm->directory)
        sweep(shm->directory);
    shm->listener = NEW_DESCRIPTOR(socket(AF_UNIX, SOCKET_TYPE, 0));
    if (shm->listener < 0 || bind(shm->listener, &name.any, name.size) < 0 ||
        listen(shm->listener, INT_MAX) < 0 ||
        epoll_ctl(shm->epoll, EPOLL_CTL_ADD, shm->listener, &event) < 0)
        return -errno;
    return 0;
}

static void listener_watch(struct shm *shm, bool watch)
{
    struct epoll_event event = {.events = watch ? EPOLLIN : 0};
    epoll_ctl(shm->epoll, EPOLL_CTL_MOD, shm->listener, &event);
}

/* A segment holds other peers' data, so even a peer must be of our user. Every user from outside
 * our user namespace appears as `nobody`, so for that uid check that we may signal the process. */
static bool is_same_user(int socket, pid_t *pid)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.uid != geteuid())
        return false;
    *pid = peer.pid;
    return peer.uid != UNMAPPED_USER || (peer.pid > 0 && kill(peer.pid, 0) == 0);
}

static int adopt(struct shm *shm, int socket, enum link_state state, struct shm_link **link)
{
    pid_t pid;
    if (is_same_user(socket, &pid))
        return shm_link_create(shm, socket, pid, state, link);
    close(socket);
    return EACCES;
}

int shm_connect(void *self, const struct weft_route *route, struct weft_link **handle)
{
    struct shm *const shm = self;
    struct shm_link *link;
    const struct name name = name_of(shm, route->guid);
    const int descriptor = NEW_DESCRIPTOR(socket(AF_UNIX, SOCKET_TYPE, 0));
    if (descriptor < 0)
        return -errno;
    if (connect(descriptor, &name.any, name.size) < 0) {
        const int error = errno == ENOENT ? ECONNREFUSED : errno;
        close(descriptor);
        return -error;
    }
    const int error = adopt(shm, descriptor, LINK_CONNECTING, &link);
    if (!error)
        *handle = &link->link;
    return -error;
}

static void adopt_accepted(struct shm *shm, int socket)
{
    struct shm_link *link;
    if (adopt(shm, socket, LINK_HANDSHAKE, &link) != 0)
        return;
    if (shm->core->link_accepted(shm->core, &link->link, &(struct weft_route){0}))
        packet_send(link, NULL, 0);
    else
        shm_link_destroy(shm, link);
}

void shm_listener_accept(struct shm *shm)
{
    for (size_t i = 0; i < ACCEPTS_AT_ONCE; i++) {
        const int socket =
            NEW_DESCRIPTOR(accept4(shm->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (socket >= 0) {
            adopt_accepted(shm, socket);
            continue;
        }
        const int error = errno;
        if (error == EMFILE || error == ENFILE)
            shm->core->out_of_descriptors(shm->core);
        /* A listener that cannot accept stays readable, and watching it would spin. */
        if (error != EAGAIN) {
            listener_watch(shm, false);
            retry_later(shm);
        }
        return;
    }
}

void retry_if_due(struct shm *shm)
{
    if (shm->now < shm->retry_at) {
        retry_later(shm);
        return;
    }
    shm->retry_at = 0;
    listener_watch(shm, true);
    for (uint32_t i = 0; i < shm->slots_used; i++) {
        struct shm_link *const link = shm->links[i];
        const int error = link ? shm_link_send_hello(shm, link) : 0;
        if (error)
            shm_link_fail(shm, link, error);
    }
}
