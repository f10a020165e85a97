/* The first packet each way on a link's socket, which carries the sender's inbox. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shm.h"

/* Both ends share a kernel, and so a byte order. */
struct greeting {
    uint16_t version, pointer_size;
    uint32_t seat;
    struct token token;
};

struct packet {
    struct msghdr header;
    struct iovec part;
    struct greeting greeting;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void packet_init(struct packet *packet)
{
    memset(packet, 0, sizeof *packet);
    packet->part = (struct iovec){&packet->greeting, sizeof packet->greeting};
    packet->header.msg_iov = &packet->part;
    packet->header.msg_iovlen = 1;
    packet->header.msg_control = packet->control;
    /* With no padding, the kernel has no room to install a second descriptor. */
    packet->header.msg_controllen = CMSG_LEN(sizeof(int));
}

int greeting_send(struct shm *shm, struct shm_link *link)
{
    struct packet packet;
    const int error = shm->inbox ? 0 : inbox_create(shm);
    if (error)
        return error;
    memset(seat_here(shm, link), 0, sizeof(struct seat));
    packet_init(&packet);
    packet.greeting = (struct greeting){INBOX_VERSION, sizeof(void *), link->number, shm->token};
    struct cmsghdr *const rights = (struct cmsghdr *)packet.control;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &shm->memory, sizeof(int));
    link->greeted = sendmsg(link->socket, &packet.header, MSG_NOSIGNAL) >= 0;
    if (link->greeted)
        return 0;
    /* A user may have only so many descriptors in flight, and a large job's start has more. */
    return errno == ETOOMANYREFS || errno == EINTR ? EAGAIN : errno;
}

static int take_seat(struct shm_link *link, const struct greeting *greeting, int memory)
{
    if (greeting->pointer_size != sizeof(void *) || greeting->seat == 0 || greeting->seat > SEATS)
        return EPROTO;
    const int error = inbox_map(memory, &link->inbox);
    if (error)
        return error;
    link->seat_number = greeting->seat;
    link->seat = &link->inbox->seats[greeting->seat - 1];
    link->token = greeting->token;
    return 0;
}

/* Every version's greeting starts with its number, whatever follows. */
static bool is_of_this_version(const struct shm *shm, const struct shm_link *link,
                               const struct greeting *greeting)
{
    if (greeting->version == INBOX_VERSION)
        return true;
    shm->core->log(shm->core, WEFT_LOG_WARN,
                   "process %d shares memory by version %u, and this weft by version %u, so they "
                   "use another provider. Give both the same release.",
                   (int)link->pid, greeting->version, INBOX_VERSION);
    return false;
}

int greeting_receive(const struct shm *shm, struct shm_link *link)
{
    struct packet packet;
    int memory;
    packet_init(&packet);
    const ssize_t length = recvmsg(link->socket, &packet.header, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return EAGAIN;
    const struct cmsghdr *const rights = length < 0 ? NULL : CMSG_FIRSTHDR(&packet.header);
    if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int))) {
        if (length <= 0)
            return ECONNRESET;
        return packet.header.msg_flags & MSG_CTRUNC ? EMFILE : EPROTO;
    }
    memcpy(&memory, CMSG_DATA(rights), sizeof memory);
    const int error =
        is_of_this_version(shm, link, &packet.greeting) && length == sizeof packet.greeting
            ? take_seat(link, &packet.greeting, memory)
            : EPROTO;
    close(memory);
    return error;
}
