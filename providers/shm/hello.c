/* The hello: the first packet each way on a link's socket. It passes the sender's segment. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shm.h"

/* Both ends share a kernel, and so a byte order. */
struct hello {
    uint16_t version, pointer_size;
    uint32_t slot;
    struct cookie cookie;
};

struct packet {
    struct msghdr header;
    struct iovec part;
    struct hello hello;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void packet_init(struct packet *packet)
{
    memset(packet, 0, sizeof *packet);
    packet->part = (struct iovec){&packet->hello, sizeof packet->hello};
    packet->header.msg_iov = &packet->part;
    packet->header.msg_iovlen = 1;
    packet->header.msg_control = packet->control;
    /* With no padding, the kernel has no room to install a second descriptor. */
    packet->header.msg_controllen = CMSG_LEN(sizeof(int));
}

int hello_send(struct shm *shm, struct shm_link *link)
{
    struct packet packet;
    const int error = shm->segment ? 0 : segment_create(shm);
    if (error)
        return error;
    memset(local_slot(shm, link), 0, sizeof(struct slot));
    packet_init(&packet);
    packet.hello = (struct hello){SEGMENT_VERSION, sizeof(void *), link->number, shm->cookie};
    struct cmsghdr *const rights = (struct cmsghdr *)packet.control;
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

static int map_peer_segment(struct shm_link *link, const struct hello *hello, int memory)
{
    if (hello->pointer_size != sizeof(void *) || hello->slot == 0 || hello->slot > SLOTS)
        return EPROTO;
    const int error = segment_map(memory, &link->segment);
    if (error)
        return error;
    link->slot_number = hello->slot;
    link->slot = &link->segment->slots[hello->slot - 1];
    link->cookie = hello->cookie;
    return 0;
}

/* The hello of every version starts with its version number. */
static bool is_of_this_version(const struct shm *shm, const struct shm_link *link,
                               const struct hello *hello)
{
    if (hello->version == SEGMENT_VERSION)
        return true;
    shm->core->log(shm->core, WEFT_LOG_WARN,
                   "process %d shares memory by version %u, and this weft by version %u, so they "
                   "use another provider. Give both the same release.",
                   (int)link->pid, hello->version, SEGMENT_VERSION);
    return false;
}

int hello_receive(const struct shm *shm, struct shm_link *link)
{
    struct packet packet;
    int memory;
    packet_init(&packet);
    const ssize_t length =
        WITH_STDIO_HELD(recvmsg(link->socket, &packet.header, MSG_CMSG_CLOEXEC | MSG_TRUNC));
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return EAGAIN;
    const struct cmsghdr *const rights = length < 0 ? NULL : CMSG_FIRSTHDR(&packet.header);
    if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int))) {
        if (length <= 0)
            return ECONNRESET;
        return packet.header.msg_flags & MSG_CTRUNC ? EMFILE : EPROTO;
    }
    memcpy(&memory, CMSG_DATA(rights), sizeof memory);
    const int error = is_of_this_version(shm, link, &packet.hello) && length == sizeof packet.hello
                          ? map_peer_segment(link, &packet.hello, memory)
                          : EPROTO;
    close(memory);
    return error;
}
