/* The packets on a link's socket until the link is open. Each starts with the version. The acceptor
 * greets with an empty one, and the next ones carry the core's handshake. Then each end passes its
 * segment in a hello, the acceptor first, and the acceptor confirms with another empty packet. So
 * neither end uses the link before both have mapped the other's segment. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shm.h"

/* Both ends share a kernel, and so a byte order. */
struct hello {
    uint32_t pointer_size, slot;
    struct cookie cookie;
};

struct packet {
    struct msghdr header;
    struct iovec parts[2];
    uint16_t version;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void packet_init(struct packet *packet, const void *body, size_t length)
{
    memset(packet, 0, sizeof *packet);
    packet->version = SEGMENT_VERSION;
    packet->parts[0] = (struct iovec){&packet->version, sizeof packet->version};
    packet->parts[1] = (struct iovec){(void *)body, length};
    packet->header.msg_iov = packet->parts;
    packet->header.msg_iovlen = 2;
}

static struct cmsghdr *packet_rights(struct packet *packet)
{
    packet->header.msg_control = packet->control;
    /* With no padding, the kernel has no room to install a second descriptor. */
    packet->header.msg_controllen = CMSG_LEN(sizeof(int));
    return (struct cmsghdr *)packet->control;
}

/* A handshake cannot fill a socket, so a failure is final. Both ends then read the link's end. */
bool packet_send(const struct shm_link *link, const void *bytes, size_t length)
{
    struct packet packet;
    packet_init(&packet, bytes, length);
    if (sendmsg(link->socket, &packet.header, MSG_NOSIGNAL) >= 0)
        return true;
    shutdown(link->socket, SHUT_RDWR);
    return false;
}

int hello_send(struct shm *shm, struct shm_link *link)
{
    const struct hello hello = {sizeof(void *), link->number, shm->cookie};
    struct packet packet;
    memset(local_slot(shm, link), 0, sizeof(struct slot));
    packet_init(&packet, &hello, sizeof hello);
    struct cmsghdr *const rights = packet_rights(&packet);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &shm->memory, sizeof(int));
    link->hello_sent = sendmsg(link->socket, &packet.header, MSG_NOSIGNAL) >= 0;
    if (link->hello_sent)
        return 0;
    /* A user may have only so many descriptors in flight, and a large job's start has more. */
    return errno == ETOOMANYREFS || errno == EINTR ? EAGAIN : errno;
}

static int take_hello(struct shm_link *link, const void *body, size_t length, int memory)
{
    struct hello hello;
    memcpy(&hello, body, sizeof hello);
    if (link->state != LINK_AUTHENTICATED || link->segment || link->hello_sent == link->outgoing ||
        length != sizeof hello || hello.pointer_size != sizeof(void *) || hello.slot == 0 ||
        hello.slot > SLOTS)
        return EPROTO;
    const int error = segment_map(memory, &link->segment);
    if (error)
        return error;
    link->slot_number = hello.slot;
    link->slot = &link->segment->slots[hello.slot - 1];
    link->cookie = hello.cookie;
    return 0;
}

static bool is_of_this_version(const struct shm *shm, const struct shm_link *link, uint16_t version)
{
    if (version == SEGMENT_VERSION)
        return true;
    shm->core->log(shm->core, WEFT_LOG_WARN,
                   "process %d shares memory by version %u, and this weft by version %u, so they "
                   "use another provider. Give both the same release.",
                   (int)link->pid, version, SEGMENT_VERSION);
    return false;
}

int packet_receive(struct shm *shm, struct shm_link *link, size_t *length)
{
    struct packet packet;
    int memory = -1, error = 0;
    packet_init(&packet, shm->staging, sizeof shm->staging);
    const struct cmsghdr *const rights = packet_rights(&packet);
    const ssize_t whole = WITH_STDIO_HELD(recvmsg(link->socket, &packet.header, MSG_CMSG_CLOEXEC));
    if (whole <= 0)
        return whole < 0 && (errno == EAGAIN || errno == EINTR) ? EAGAIN : ECONNRESET;
    if (rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&memory, CMSG_DATA(rights), sizeof memory);
    *length = (size_t)whole - sizeof packet.version;
    if ((size_t)whole < sizeof packet.version || !is_of_this_version(shm, link, packet.version) ||
        packet.header.msg_flags & MSG_TRUNC)
        error = EPROTO;
    else if (memory >= 0)
        error = take_hello(link, shm->staging, *length, memory);
    else if (link->state == LINK_AUTHENTICATED && !(link->outgoing && link->hello_sent))
        error = packet.header.msg_flags & MSG_CTRUNC ? EMFILE : EPROTO;
    if (memory >= 0)
        close(memory);
    return error;
}
