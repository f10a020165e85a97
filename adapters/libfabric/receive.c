/* Receiving: plainly, into multi-receive buffers, and by peek and claim. weft does the matching. */
#include "adapter.h"

static struct iovec *parts_of(struct operation *receive)
{
    return (struct iovec *)receive->data;
}

/* ---- Multi-receive: the rest of the buffer is posted again after each message ---- */

static int post_untagged(struct endpoint *endpoint, struct operation *receive)
{
    const int status = weft_irecvv(endpoint->weft, receive->peer, CHANNEL_UNTAGGED, WEFT_ANY_TAG,
                                   parts_of(receive), receive->count, NULL, receive);
    if (status == WEFT_OK && (receive->flags & FI_MULTI_RECV))
        endpoint->multi_receive = receive;
    return status;
}

static void fail(struct endpoint *endpoint, struct operation *receive, int status)
{
    operation_report(endpoint, receive, &(weft_event){.status = status, .peer = receive->peer},
                     NULL);
    operation_free(endpoint, receive);
}

static void undefer(struct endpoint *endpoint, struct operation *receive)
{
    TAILQ_REMOVE(&endpoint->deferred_receives, receive, list_node);
    TAILQ_INSERT_TAIL(&endpoint->receives, receive, list_node);
}

static void post_deferred(struct endpoint *endpoint)
{
    endpoint->multi_receive = NULL;
    while (!endpoint->multi_receive && !TAILQ_EMPTY(&endpoint->deferred_receives)) {
        struct operation *const receive = TAILQ_FIRST(&endpoint->deferred_receives);
        undefer(endpoint, receive);
        const int status = post_untagged(endpoint, receive);
        if (status != WEFT_OK)
            fail(endpoint, receive, status);
    }
}

/* FI_MULTI_RECV in an entry says that the buffer is released. */
static void finish_multi_receive(struct endpoint *endpoint, struct operation *receive,
                                 const weft_event *event)
{
    struct iovec *const rest = parts_of(receive);
    uint8_t *const message = rest->iov_base;
    *rest = (struct iovec){message + event->length, rest->iov_len - event->length};
    if (event->status == WEFT_OK && rest->iov_len >= MAX(endpoint->min_multi_receive, 1) &&
        !receive->canceled && post_untagged(endpoint, receive) == WEFT_OK) {
        receive->flags &= ~FI_MULTI_RECV;
        operation_report(endpoint, receive, event, message);
        receive->flags |= FI_MULTI_RECV;
        return;
    }
    operation_report(endpoint, receive, event, message);
    operation_free(endpoint, receive);
    post_deferred(endpoint);
}

/* ---- Creating and finishing ---- */

static void receive_finish(struct endpoint *endpoint, struct operation *receive,
                           const weft_event *event)
{
    if (receive == endpoint->multi_receive) {
        finish_multi_receive(endpoint, receive, event);
    } else if (event->status == WEFT_ERR_PEER_LEFT && event->full_length == 0) {
        /* A peer's close is no error in libfabric, so the receive stays until it is canceled. */
        receive->peer_closed = true;
        if (receive->canceled)
            fail(endpoint, receive, WEFT_ERR_CANCELED);
    } else if (receive->discards && event->status == WEFT_ERR_TRUNCATED) {
        weft_event whole = *event;
        whole.status = WEFT_OK;
        whole.length = whole.full_length;
        operation_report(endpoint, receive, &whole, NULL);
        operation_free(endpoint, receive);
    } else {
        operation_report(endpoint, receive, event, NULL);
        operation_free(endpoint, receive);
    }
}

static void finish_accept(struct endpoint *endpoint, struct operation *receive,
                          const weft_event *event)
{
    admission_end_invitation(endpoint);
    receive_finish(endpoint, receive, event);
}

static struct operation *receive_create(struct endpoint *endpoint, uint64_t kind, uint64_t flags,
                                        size_t capacity, void *context)
{
    struct operation *const receive =
        operation_create(endpoint, RECEIVING, kind | FI_RECV, flags, capacity, context);
    if (receive)
        receive->finish =
            endpoint->serves_btl_ofi && kind == FI_MSG ? reorder_finish : receive_finish;
    return receive;
}

/* ---- Peek and claim ---- */

static int take_claimed(struct endpoint *endpoint, const struct fi_msg_tagged *message,
                        uint64_t claim, uint64_t flags)
{
    struct operation *const receive =
        receive_create(endpoint, FI_TAGGED, flags, 0, message->context);
    if (!receive)
        return -FI_ENOMEM;
    const weft_options options = {.struct_size = sizeof options, .claim = claim};
    receive->discards = flags & FI_DISCARD;
    return operation_started(
        endpoint, receive,
        weft_irecvv(endpoint->weft, WEFT_ANY_PEER, CHANNEL_TAGGED, 0, message->msg_iov,
                    receive->discards ? 0 : message->iov_count, &options, receive));
}

/* A claim is kept in the program's fi_context, which libfabric sets aside for that. */
static int claim(struct endpoint *endpoint, const struct fi_msg_tagged *message, uint64_t flags)
{
    uint64_t claimed;
    memcpy(&claimed, message->context, sizeof claimed);
    return claimed ? take_claimed(endpoint, message, claimed, flags) : -FI_EINVAL;
}

static int peek(struct endpoint *endpoint, const struct fi_msg_tagged *message, weft_peer peer,
                uint64_t flags)
{
    const weft_options options = {.struct_size = sizeof options,
                                  .flags = WEFT_MASKED |
                                           (flags & (FI_CLAIM | FI_DISCARD) ? WEFT_CLAIM : 0),
                                  .mask = ~message->ignore};
    weft_event found = {.peer = peer};
    /* Nothing tells when an accept stops peeking, so each peek invites those that wait by then. */
    const bool invites = admission_is_invitation(endpoint, peer, message->tag);
    if (invites)
        admission_invite(endpoint);
    /* Reading a queue makes progress only when it is empty, and each peek adds an entry. */
    endpoint_progress(endpoint);
    const int result =
        weft_probe(endpoint->weft, peer, CHANNEL_TAGGED, message->tag, &options, 0, &found);
    if (invites)
        admission_end_invitation(endpoint);
    if (result > 0 && (flags & FI_DISCARD))
        return take_claimed(endpoint, message, found.claim, flags);
    if (flags & FI_CLAIM)
        memcpy(message->context, &found.claim, sizeof found.claim);
    found.length = found.full_length;
    if (result <= 0)
        found.status = result == 0 || result == WEFT_ERR_PEER_LEFT ? WEFT_ERR_NOT_FOUND : result;
    const struct operation peek_operation = {.context = message->context,
                                             .flags = FI_TAGGED | FI_RECV | FI_PEEK,
                                             .direction = RECEIVING,
                                             .reported = true};
    operation_report(endpoint, &peek_operation, &found, NULL);
    return 0;
}

/* ---- Starting and canceling ---- */

static int receive_tagged(struct endpoint *endpoint, const struct fi_msg_tagged *message,
                          weft_peer peer, uint64_t flags)
{
    struct operation *const receive =
        receive_create(endpoint, FI_TAGGED, flags, 0, message->context);
    if (!receive)
        return -FI_ENOMEM;
    const weft_options options = {
        .struct_size = sizeof options, .flags = WEFT_MASKED, .mask = ~message->ignore};
    const int status = weft_irecvv(endpoint->weft, peer, CHANNEL_TAGGED, message->tag,
                                   message->msg_iov, message->iov_count, &options, receive);
    if (status == WEFT_OK && admission_is_invitation(endpoint, peer, message->tag)) {
        receive->finish = finish_accept;
        admission_invite(endpoint);
    }
    return operation_started(endpoint, receive, status);
}

static int receive_untagged(struct endpoint *endpoint, const struct fi_msg_tagged *message,
                            weft_peer peer, uint64_t flags)
{
    if ((flags & FI_MULTI_RECV) && message->iov_count != 1)
        return -FI_EINVAL;
    /* A directed multi-receive would block the receives behind it, which other peers may need. */
    if ((flags & FI_MULTI_RECV) && peer != WEFT_ANY_PEER)
        return -FI_EOPNOTSUPP;
    const size_t capacity = message->iov_count * sizeof(struct iovec);
    struct operation *const receive = receive_create(endpoint, FI_MSG | (flags & FI_MULTI_RECV),
                                                     flags, capacity, message->context);
    if (!receive)
        return -FI_ENOMEM;
    receive->peer = peer;
    for (; receive->count < message->iov_count; receive->count++)
        parts_of(receive)[receive->count] = message->msg_iov[receive->count];
    if (!endpoint->multi_receive)
        return operation_started(endpoint, receive, post_untagged(endpoint, receive));
    TAILQ_REMOVE(&endpoint->receives, receive, list_node);
    TAILQ_INSERT_TAIL(&endpoint->deferred_receives, receive, list_node);
    return 0;
}

static int receive_locked(struct endpoint *endpoint, const struct fi_msg_tagged *message,
                          uint64_t kind, uint64_t flags)
{
    const uint64_t known = kind == FI_TAGGED ? FI_PEEK | FI_CLAIM | FI_DISCARD : FI_MULTI_RECV;
    weft_peer peer = WEFT_ANY_PEER;
    if (!endpoint->enabled || !endpoint->rx_cq)
        return -FI_EOPBADSTATE;
    if ((flags & ~(known | FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA)) ||
        (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD)
        return -FI_EBADFLAGS;
    if (message->iov_count > IOV_LIMIT || ((flags & FI_CLAIM) && !message->context))
        return -FI_EINVAL;
    if ((flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
        return claim(endpoint, message, flags);
    if ((endpoint->caps & FI_DIRECTED_RECV) && message->addr != FI_ADDR_UNSPEC) {
        const int result = peer_find(endpoint, message->addr, &peer);
        if (result != 0)
            return result;
    }
    if (flags & FI_PEEK)
        return peek(endpoint, message, peer, flags);
    return kind == FI_TAGGED ? receive_tagged(endpoint, message, peer, flags)
                             : receive_untagged(endpoint, message, peer, flags);
}

ssize_t receive_start(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t kind,
                      uint64_t flags)
{
    struct endpoint *const endpoint = endpoint_of(fid);
    lock(endpoint->domain);
    return unlock(endpoint->domain, receive_locked(endpoint, message, kind, flags));
}

static struct operation *find_receive(const struct operations *operations, const void *context)
{
    struct operation *at = TAILQ_FIRST(operations);
    while (at && at->context != context)
        at = TAILQ_NEXT(at, list_node);
    return at;
}

static int cancel_locked(struct endpoint *endpoint, const void *context)
{
    struct operation *receive = find_receive(&endpoint->deferred_receives, context);
    if (receive) {
        undefer(endpoint, receive);
        fail(endpoint, receive, WEFT_ERR_CANCELED);
        return 0;
    }
    receive = find_receive(&endpoint->receives, context);
    if (!receive)
        return -FI_ENOENT;
    if (receive->peer_closed) {
        fail(endpoint, receive, WEFT_ERR_CANCELED);
        return 0;
    }
    receive->canceled = true;
    const bool tagged = receive->flags & FI_TAGGED;
    if (!receive->held && (weft_cancel(endpoint->weft, receive) != WEFT_OK || tagged))
        endpoint_await(endpoint, receive);
    return 0;
}

/* MPICH reads its queue only once after it cancels a receive from any source, and then frees the
 * request. So the receive must have ended by then, with or without a message, and be read first. */
ssize_t receive_cancel(fid_t fid, void *context)
{
    struct endpoint *const endpoint = container_of(fid, struct endpoint, fid.fid);
    lock(endpoint->domain);
    const int result = cancel_locked(endpoint, context);
    if (endpoint->rx_cq)
        cq_put_first(endpoint->rx_cq, context, FI_TAGGED | FI_RECV);
    return unlock(endpoint->domain, result);
}
