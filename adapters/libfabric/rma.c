/* Reads and writes of remote memory. A remote address is an offset into the region. */
#include "adapter.h"

/* weft moves one buffer, so a list of them passes through a copy, as an inject does. */
static int transfer_locked(struct endpoint *endpoint, const struct fi_msg_rma *message,
                           enum direction direction, uint64_t flags)
{
    const struct fi_rma_iov *const remote = message->rma_iov;
    const size_t count = message->iov_count;
    const bool reads = direction == READING, copies = count != 1 || (!reads && (flags & FI_INJECT));
    weft_peer peer;
    if (count > IOV_LIMIT || message->rma_iov_count != 1 ||
        total_length(message->msg_iov, count) != remote->len || remote->len > INT64_MAX)
        return -FI_EINVAL;
    if (!reads && (flags & FI_INJECT) && remote->len > INJECT_SIZE)
        return -FI_EMSGSIZE;
    const int result = transmit_prepare(endpoint, message->addr, flags, &peer);
    if (result != 0)
        return result;
    const size_t list = reads ? count * sizeof(struct iovec) : 0;
    struct operation *const operation =
        operation_create(endpoint, direction, FI_RMA | (reads ? FI_READ : FI_WRITE), flags,
                         copies ? list + remote->len : 0, message->context);
    if (!operation)
        return -FI_ENOMEM;
    void *const buffer = copies ? operation->data + list : message->msg_iov->iov_base;
    if (reads) {
        for (; copies && operation->count < count; operation->count++)
            ((struct iovec *)operation->data)[operation->count] =
                message->msg_iov[operation->count];
        return operation_started(endpoint, operation,
                                 weft_get(endpoint->weft, peer, remote->key, remote->addr, buffer,
                                          remote->len, NULL, operation));
    }
    if (copies)
        gather(buffer, message->msg_iov, count);
    const weft_options options = {.struct_size = sizeof options,
                                  .flags = flags & FI_REMOTE_CQ_DATA ? WEFT_NOTIFY : 0,
                                  .immediate = message->data};
    return operation_started(endpoint, operation,
                             weft_put(endpoint->weft, peer, remote->key, remote->addr, buffer,
                                      remote->len, &options, operation));
}

static ssize_t transfer(struct fid_ep *fid, const struct fi_msg_rma *message,
                        enum direction direction, uint64_t flags)
{
    struct endpoint *const endpoint = endpoint_of(fid);
    lock(endpoint->domain);
    return unlock(endpoint->domain, transfer_locked(endpoint, message, direction, flags));
}

static ssize_t readmsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return transfer(fid, message, READING, flags);
}

static ssize_t read_parts(struct fid_ep *fid, const struct iovec *parts, void **desc, size_t count,
                          fi_addr_t from, uint64_t offset, uint64_t key, void *context)
{
    const struct fi_rma_iov remote = {offset, total_length(parts, count), key};
    const struct fi_msg_rma message = {parts, desc, count, from, &remote, 1, context, 0};
    return readmsg(fid, &message, endpoint_of(fid)->transmit_flags);
}

static ssize_t read_buffer(struct fid_ep *fid, void *buffer, size_t length, void *desc,
                           fi_addr_t from, uint64_t offset, uint64_t key, void *context)
{
    return read_parts(fid, &(struct iovec){buffer, length}, NULL, 1, from, offset, key, context);
}

static ssize_t writemsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return transfer(fid, message, WRITING, flags);
}

static ssize_t write_parts(struct fid_ep *fid, const struct iovec *parts, void **desc, size_t count,
                           fi_addr_t to, uint64_t offset, uint64_t key, void *context)
{
    const struct fi_rma_iov remote = {offset, total_length(parts, count), key};
    const struct fi_msg_rma message = {parts, desc, count, to, &remote, 1, context, 0};
    return writemsg(fid, &message, endpoint_of(fid)->transmit_flags);
}

static ssize_t write_one(struct fid_ep *fid, const void *buffer, fi_addr_t to,
                         struct fi_rma_iov remote, uint64_t data, void *context, uint64_t flags)
{
    const struct iovec part = {(void *)buffer, remote.len};
    const struct fi_msg_rma message = {&part, NULL, 1, to, &remote, 1, context, data};
    return writemsg(fid, &message, flags | endpoint_of(fid)->transmit_flags);
}

static ssize_t write_buffer(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
                            fi_addr_t to, uint64_t offset, uint64_t key, void *context)
{
    return write_one(fid, buffer, to, (struct fi_rma_iov){offset, length, key}, 0, context, 0);
}

static ssize_t writedata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
                         uint64_t data, fi_addr_t to, uint64_t offset, uint64_t key, void *context)
{
    return write_one(fid, buffer, to, (struct fi_rma_iov){offset, length, key}, data, context,
                     FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
                      uint64_t offset, uint64_t key)
{
    return write_one(fid, buffer, to, (struct fi_rma_iov){offset, length, key}, 0, NULL, INJECTED);
}

static ssize_t injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
                          fi_addr_t to, uint64_t offset, uint64_t key)
{
    return write_one(fid, buffer, to, (struct fi_rma_iov){offset, length, key}, data, NULL,
                     INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma rma_ops = {sizeof rma_ops, read_buffer, read_parts, readmsg,   write_buffer,
                             write_parts,    writemsg,    inject,     writedata, injectdata};
