/* What arrives on a link's socket: its first packets, doorbells, and the end of the link. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "shm.h"

static void on_end(struct shm *shm, struct shm_link *link)
{
    link->ended = true;
    epoll_ctl(shm->epoll, EPOLL_CTL_DEL, link->socket, NULL);
    if (link->hello_sent)
        segment_release_link(shm, link);
    const bool aborted = link->hello_sent && atomic_load(&local_slot(shm, link)->aborted);
    if (link->state == LINK_LINGERING)
        shm_link_destroy(shm, link);
    else
        shm_link_fail(shm, link, aborted ? ECONNRESET : 0);
}

bool shm_link_serve(struct shm *shm, struct shm_link *link)
{
    char doorbell;
    if (link->state < LINK_OPEN) {
        shm_link_set_up(shm, link);
        return false;
    }
    const ssize_t length = recv(link->socket, &doorbell, sizeof doorbell, 0);
    if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR)) {
        on_end(shm, link);
    } else if (link->state == LINK_OPEN) {
        sender_update_ring(link);
        fastbox_check_recall(shm, link);
    }
    return length > 0;
}
