/* A link's state: creating, failing and closing it. A peer that has shut its socket for writing, or
 * died, will not touch our segment again. Only then may its slot, cells and ring be reused. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shm.h"

#define RETRY_PAUSE (10 * MILLISECOND)

static int attach(struct shm *shm, struct shm_link *link)
{
    uint32_t index = 0;
    struct epoll_event event = {EPOLLIN, {.ptr = link}};
    while (index < SLOTS && shm->links[index])
        index++;
    if (index == SLOTS)
        return ENOSPC;
    const int error = shm->segment ? 0 : segment_create(shm);
    if (error)
        return error;
    if (epoll_ctl(shm->epoll, EPOLL_CTL_ADD, link->socket, &event) < 0)
        return errno;
    shm->links[index] = link;
    link->number = index + 1;
    if (link->number > shm->slots_used)
        shm->slots_used = link->number;
    return 0;
}

int shm_link_create(struct shm *shm, int socket, pid_t pid, enum link_state state,
                    struct shm_link **created)
{
    struct shm_link *const link = shm->core->allocate(shm->core, sizeof *link);
    if (!link) {
        close(socket);
        return ENOMEM;
    }
    *link = (struct shm_link){.state = state,
                              .socket = descriptor_move_high(socket),
                              .outgoing = state == LINK_CONNECTING,
                              .pid = pid};
    list_init(&link->blocked_node);
    const int error = attach(shm, link);
    if (error)
        shm_link_destroy(shm, link);
    else
        *created = link;
    return error;
}

void shm_link_destroy(struct shm *shm, struct shm_link *link)
{
    epoll_ctl(shm->epoll, EPOLL_CTL_DEL, link->socket, NULL);
    close(link->socket);
    if (link->number)
        shm->links[link->number - 1] = NULL;
    shm->core->release(shm->core, link, sizeof *link);
}

static void stop(struct shm *shm, struct shm_link *link, enum link_state state)
{
    link->state = state;
    link->link.abilities = 0;
    link->writer = (struct ring_end){0};
    if (link->fastbox)
        link->fastbox->reader.limit = 0;
    list_remove(&link->blocked_node);
    copies_drop(shm, link);
}

void shm_link_fail(struct shm *shm, struct shm_link *link, int error)
{
    if (link->state >= LINK_DOWN)
        return;
    stop(shm, link, LINK_DOWN);
    shm->core->link_down(&link->link, error);
}

void shm_link_corrupt(struct shm *shm, struct shm_link *link)
{
    if (link->state >= LINK_DOWN)
        return;
    shm->core->log(shm->core, WEFT_LOG_WARN,
                   "the memory shared with process %d is corrupt, so its link is dropped. Look for "
                   "a stray write in this process or one of its local peers.",
                   (int)link->pid);
    shm_link_fail(shm, link, EPROTO);
}

void shm_disconnect(void *self, struct weft_link *handle, bool abrupt)
{
    struct shm_link *const link = (struct shm_link *)handle;
    if (abrupt && link->slot)
        atomic_store(&link->slot->aborted, true);
    stop(self, link, LINK_LINGERING);
    segment_unmap(link->segment);
    shutdown(link->socket, SHUT_WR);
    if (link->ended || !link->hello_sent)
        shm_link_destroy(self, link);
}

bool send_doorbell(const struct shm_link *link)
{
    ssize_t sent;
    do
        sent = send(link->socket, "", 1, MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    return sent > 0;
}

void retry_later(struct shm *shm)
{
    if (!shm->retry_at)
        shm->retry_at = shm->now + RETRY_PAUSE;
    shm->core->progress_by(shm->core, shm->retry_at);
}

int shm_link_send_hello(struct shm *shm, struct shm_link *link)
{
    const bool is_due = link->state == LINK_AUTHENTICATED && !link->hello_sent &&
                        (link->segment || !link->outgoing);
    const int error = is_due ? hello_send(shm, link) : 0;
    if (error != EAGAIN)
        return error;
    retry_later(shm);
    return 0;
}

/* A segment holds other peers' data, so only now may this one have it. */
int shm_authenticated(void *self, struct weft_link *handle)
{
    struct shm_link *const link = (struct shm_link *)handle;
    link->state = LINK_AUTHENTICATED;
    return -shm_link_send_hello(self, link);
}

static int take_packet(struct shm *shm, struct shm_link *link, size_t length)
{
    if (link->state == LINK_HANDSHAKE) {
        shm->core->received(&link->link, shm->staging, length);
        return 0;
    }
    if (link->state == LINK_CONNECTING) {
        link->state = LINK_HANDSHAKE;
    } else if (!link->hello_sent) {
        return shm_link_send_hello(shm, link);
    } else if (link->outgoing || packet_send(link, NULL, 0)) {
        link->state = LINK_OPEN;
        copies_enable(shm, link);
    } else {
        return ECONNRESET;
    }
    shm->core->link_up(&link->link);
    return 0;
}

void shm_link_set_up(struct shm *shm, struct shm_link *link)
{
    size_t length;
    int error = packet_receive(shm, link, &length);
    if (!error)
        error = take_packet(shm, link, length);
    if (error && error != EAGAIN)
        shm_link_fail(shm, link, error);
}
