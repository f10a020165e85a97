/* Sending, and libfabric's message calls, which all reduce to send_start() and receive_start(). */
#include "adapter.h"

int transmit_prepare(struct endpoint *endpoint, fi_addr_t address, uint64_t flags, weft_peer *peer)
{
    if (!endpoint->enabled || !endpoint->tx_cq)
        return -FI_EOPBADSTATE;
    if (flags & ~(TRANSMIT_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE | UNREPORTED))
        return -FI_EBADFLAGS;
    if (flags & UNREPORTED) {
        if (++endpoint->injects_since_progress > INJECTS_PER_PROGRESS ||
            endpoint->pending_injects >= QUEUE_SIZE)
            endpoint_progress(endpoint);
        if (endpoint->pending_injects >= QUEUE_SIZE)
            return -FI_EAGAIN;
    }
    return peer_find(endpoint, address, peer);
}

/* weft's flag for a completion level. Only FI_MATCH_COMPLETE waits for a receive. */
static uint32_t level_of(uint64_t flags)
{
    if (flags & FI_MATCH_COMPLETE)
        return WEFT_SYNC;
    return flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) ? WEFT_DELIVERED : WEFT_EARLY;
}

static int send_locked(struct endpoint *endpoint, const struct fi_msg_tagged *message,
                       uint64_t kind, uint64_t flags)
{
    const struct iovec *parts = message->msg_iov;
    size_t count = message->iov_count;
    weft_peer peer;
    if (count > IOV_LIMIT)
        return -FI_EINVAL;
    const size_t copied = flags & FI_INJECT ? total_length(parts, count) : 0;
    const int result = copied > INJECT_SIZE
                           ? -FI_EMSGSIZE
                           : transmit_prepare(endpoint, message->addr, flags, &peer);
    if (result != 0)
        return result;
    struct operation *const send =
        operation_create(endpoint, SENDING, kind | FI_SEND, flags, copied, message->context);
    if (!send)
        return -FI_ENOMEM;
    const struct iovec copy = {send->data, copied};
    if (flags & FI_INJECT) {
        gather(send->data, parts, count);
        parts = &copy;
        count = 1;
    }
    const weft_options options = {.struct_size = sizeof options,
                                  .flags = (flags & FI_REMOTE_CQ_DATA ? WEFT_IMMEDIATE : 0) |
                                           level_of(flags),
                                  .immediate = message->data};
    const uint32_t channel = kind == FI_TAGGED ? CHANNEL_TAGGED : CHANNEL_UNTAGGED;
    const uint64_t tag = endpoint->serves_btl_ofi && kind == FI_MSG
                             ? reorder_next_tag(endpoint, peer)
                             : message->tag;
    return operation_started(
        endpoint, send,
        weft_isendv(endpoint->weft, peer, channel, tag, parts, count, &options, send));
}

static ssize_t send_start(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t kind,
                          uint64_t flags)
{
    struct endpoint *const endpoint = endpoint_of(fid);
    lock(endpoint->domain);
    return unlock(endpoint->domain, send_locked(endpoint, message, kind, flags));
}

static ssize_t send_buffer(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
                           uint64_t tag, uint64_t data, void *context, uint64_t kind,
                           uint64_t flags)
{
    const struct iovec part = {(void *)buffer, length};
    const struct fi_msg_tagged message = {&part, NULL, 1, to, tag, 0, context, data};
    return send_start(fid, &message, kind,
                      flags & UNREPORTED ? flags : flags | endpoint_of(fid)->transmit_flags);
}

/* ---- Tagged ---- */

static ssize_t trecvmsg(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags)
{
    return receive_start(fid, message, FI_TAGGED, flags);
}

static ssize_t trecvv(struct fid_ep *fid, const struct iovec *parts, void **desc, size_t count,
                      fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    const struct fi_msg_tagged message = {parts, desc, count, from, tag, ignore, context, 0};
    return trecvmsg(fid, &message, endpoint_of(fid)->receive_flags & ~FI_MULTI_RECV);
}

static ssize_t trecv(struct fid_ep *fid, void *buffer, size_t length, void *desc, fi_addr_t from,
                     uint64_t tag, uint64_t ignore, void *context)
{
    return trecvv(fid, &(struct iovec){buffer, length}, NULL, 1, from, tag, ignore, context);
}

static ssize_t tsendmsg(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags)
{
    return send_start(fid, message, FI_TAGGED, flags);
}

static ssize_t tsendv(struct fid_ep *fid, const struct iovec *parts, void **desc, size_t count,
                      fi_addr_t to, uint64_t tag, void *context)
{
    const struct fi_msg_tagged message = {parts, desc, count, to, tag, 0, context, 0};
    return tsendmsg(fid, &message, endpoint_of(fid)->transmit_flags);
}

static ssize_t tsend(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
                     fi_addr_t to, uint64_t tag, void *context)
{
    return send_buffer(fid, buffer, length, to, tag, 0, context, FI_TAGGED, 0);
}

static ssize_t tsenddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
                         uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
    return send_buffer(fid, buffer, length, to, tag, data, context, FI_TAGGED, FI_REMOTE_CQ_DATA);
}

static ssize_t tinject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
                       uint64_t tag)
{
    return send_buffer(fid, buffer, length, to, tag, 0, NULL, FI_TAGGED, INJECTED);
}

static ssize_t tinjectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
                           fi_addr_t to, uint64_t tag)
{
    return send_buffer(fid, buffer, length, to, tag, data, NULL, FI_TAGGED,
                       INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged tagged_ops = {sizeof tagged_ops, trecv,   trecvv,    trecvmsg,   tsend, tsendv,
                                   tsendmsg,          tinject, tsenddata, tinjectdata};

/* ---- Untagged: on a channel of their own, where any tag matches ---- */

static struct fi_msg_tagged tagged(const struct fi_msg *message)
{
    return (struct fi_msg_tagged){.msg_iov = message->msg_iov,
                                  .iov_count = message->iov_count,
                                  .addr = message->addr,
                                  .context = message->context,
                                  .data = message->data};
}

static ssize_t urecvmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    const struct fi_msg_tagged same = tagged(message);
    return receive_start(fid, &same, FI_MSG, flags);
}

static ssize_t urecvv(struct fid_ep *fid, const struct iovec *parts, void **desc, size_t count,
                      fi_addr_t from, void *context)
{
    const struct fi_msg message = {parts, desc, count, from, context, 0};
    return urecvmsg(fid, &message, endpoint_of(fid)->receive_flags);
}

static ssize_t urecv(struct fid_ep *fid, void *buffer, size_t length, void *desc, fi_addr_t from,
                     void *context)
{
    struct endpoint *const endpoint = endpoint_of(fid);
    if (endpoint->fragment_capacity > 0) {
        length = endpoint->fragment_capacity;
    } else if (endpoint->serves_btl_ofi && !atomic_exchange(&endpoint->has_posted_receive, true)) {
        const ssize_t capacity = open_mpi_adjust(buffer, length);
        if (capacity < 0)
            return capacity;
        endpoint->fragment_capacity = (size_t)capacity;
        /* This buffer was allocated before, and is too small. Completing it would put it back into
         * btl/ofi's pool, so it is never posted. */
        if (endpoint->fragment_capacity > 0)
            return 0;
    }
    return urecvv(fid, &(struct iovec){buffer, length}, NULL, 1, from, context);
}

static ssize_t usendmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    const struct fi_msg_tagged same = tagged(message);
    return send_start(fid, &same, FI_MSG, flags);
}

static ssize_t usendv(struct fid_ep *fid, const struct iovec *parts, void **desc, size_t count,
                      fi_addr_t to, void *context)
{
    const struct fi_msg message = {parts, desc, count, to, context, 0};
    return usendmsg(fid, &message, endpoint_of(fid)->transmit_flags);
}

static ssize_t usend(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
                     fi_addr_t to, void *context)
{
    if (endpoint_of(fid)->fragment_capacity > 0)
        length = open_mpi_trim(buffer);
    return send_buffer(fid, buffer, length, to, 0, 0, context, FI_MSG, 0);
}

static ssize_t usenddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
                         uint64_t data, fi_addr_t to, void *context)
{
    return send_buffer(fid, buffer, length, to, 0, data, context, FI_MSG, FI_REMOTE_CQ_DATA);
}

static ssize_t uinject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to)
{
    return send_buffer(fid, buffer, length, to, 0, 0, NULL, FI_MSG, INJECTED);
}

static ssize_t uinjectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
                           fi_addr_t to)
{
    return send_buffer(fid, buffer, length, to, 0, data, NULL, FI_MSG,
                       INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg message_ops = {sizeof message_ops, urecv,   urecvv,    urecvmsg,   usend, usendv,
                                 usendmsg,           uinject, usenddata, uinjectdata};
