/* The life of a link, as its socket tells it. An end that shuts its socket for writing, or dies,
 * will not touch the other's inbox again; only then may its seat, cells and ring go to another. */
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
    while (index < SEATS && shm->links[index])
        index++;
    if (index == SEATS)
        return ENOSPC;
    if (epoll_ctl(shm->epoll, EPOLL_CTL_ADD, link->socket, &event) < 0)
        return errno;
    shm->links[index] = link;
    link->number = index + 1;
    if (link->number > shm->seats_used)
        shm->seats_used = link->number;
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
    *link = (struct shm_link){.state = state, .socket = socket, .pid = pid};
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
    sender_unblock(link);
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
    if (abrupt && link->seat)
        atomic_store(&link->seat->aborted, true);
    stop(self, link, LINK_LINGERING);
    inbox_unmap(link->inbox);
    shutdown(link->socket, SHUT_WR);
    if (link->ended || !link->greeted)
        shm_link_destroy(self, link);
}

bool shm_link_poke(const struct shm_link *link)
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

int shm_link_greet(struct shm *shm, struct shm_link *link)
{
    const int error = greeting_send(shm, link);
    if (error != EAGAIN)
        return error;
    retry_later(shm);
    return 0;
}

void retry_if_due(struct shm *shm)
{
    if (shm->now < shm->retry_at) {
        retry_later(shm);
        return;
    }
    shm->retry_at = 0;
    shm_listener_watch(shm, true);
    for (uint32_t i = 0; i < shm->seats_used; i++) {
        struct shm_link *const link = shm->links[i];
        if (!link || link->greeted || (link->state != LINK_DIALLED && link->state != LINK_OPEN))
            continue;
        const int error = shm_link_greet(shm, link);
        if (error)
            shm_link_fail(shm, link, error);
    }
}

static void hear_greeting(struct shm *shm, struct shm_link *link)
{
    const bool dialled = link->state == LINK_DIALLED;
    int error = greeting_receive(shm, link);
    if (error == EAGAIN)
        return;
    if (!error && !dialled)
        error = shm_link_greet(shm, link);
    if (error) {
        shm_link_fail(shm, link, error);
        return;
    }
    link->state = LINK_OPEN;
    copies_enable(shm, link);
    if (dialled)
        shm->core->link_up(&link->link);
}

static void end(struct shm *shm, struct shm_link *link)
{
    link->ended = true;
    epoll_ctl(shm->epoll, EPOLL_CTL_DEL, link->socket, NULL);
    if (link->greeted)
        inbox_vacate(shm, link);
    const bool aborted = link->greeted && atomic_load(&seat_here(shm, link)->aborted);
    if (link->state == LINK_LINGERING)
        shm_link_destroy(shm, link);
    else
        shm_link_fail(shm, link, aborted ? ECONNRESET : 0);
}

void shm_link_serve(struct shm *shm, struct shm_link *link)
{
    char poke;
    if (link->state < LINK_OPEN) {
        hear_greeting(shm, link);
        return;
    }
    const ssize_t length = recv(link->socket, &poke, sizeof poke, 0);
    if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR)) {
        end(shm, link);
    } else if (link->state == LINK_OPEN) {
        sender_follow_seat(link);
        loan_review(shm, link);
    }
}
