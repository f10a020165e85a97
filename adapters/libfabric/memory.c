/* Memory regions. One becomes a weft region, and gets its key, once it is bound to an endpoint and
 * enabled. Local buffers need no registration. */
#include "adapter.h"

#define ACCESS_FLAGS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct region *region_of(struct fid *fid)
{
    return container_of(fid, struct region, fid.fid);
}

void region_detach(struct region *region)
{
    if (region->fid.key != FI_KEY_NOTAVAIL)
        weft_deregister(region->endpoint->weft, region->fid.key);
    LIST_REMOVE(region, place);
    region->endpoint = NULL;
    region->fid.key = FI_KEY_NOTAVAIL;
}

static int region_close(struct fid *fid)
{
    struct region *const region = region_of(fid);
    lock(region->domain);
    if (region->endpoint)
        region_detach(region);
    unlock(region->domain, 0);
    region->domain->users--;
    free(region);
    return 0;
}

static int region_bind(struct fid *fid, struct fid *target, uint64_t flags)
{
    struct region *const region = region_of(fid);
    if (target->fclass != FI_CLASS_EP)
        return -FI_ENOSYS;
    struct endpoint *const endpoint = container_of(target, struct endpoint, fid.fid);
    if (flags)
        return -FI_EBADFLAGS;
    if (region->endpoint || endpoint->domain != region->domain)
        return -FI_EINVAL;
    lock(region->domain);
    region->endpoint = endpoint;
    LIST_INSERT_HEAD(&endpoint->regions, region, place);
    return (int)unlock(region->domain, 0);
}

static int region_control(struct fid *fid, int command, void *argument)
{
    struct region *const region = region_of(fid);
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    if (region->access == 0 || region->fid.key != FI_KEY_NOTAVAIL)
        return 0;
    if (!region->endpoint)
        return -FI_EOPBADSTATE;
    weft_key key;
    lock(region->domain);
    const int status = weft_register(region->endpoint->weft, region->memory.iov_base,
                                     region->memory.iov_len, region->access, NULL, &key);
    if (status == WEFT_OK)
        region->fid.key = key;
    return (int)unlock(region->domain, -error_of(status));
}

static uint32_t rights_of(uint64_t access)
{
    if ((access & FI_REMOTE_READ) && (access & FI_REMOTE_WRITE))
        return WEFT_ACCESS_ALL;
    return access & FI_REMOTE_READ    ? WEFT_ACCESS_GET
           : access & FI_REMOTE_WRITE ? WEFT_ACCESS_PUT
                                      : 0;
}

static int register_parts(struct fid *domain, const struct iovec *parts, size_t count,
                          uint64_t access, uint64_t offset, uint64_t requested_key, uint64_t flags,
                          struct fid_mr **registered, void *context)
{
    static struct fi_ops fid_ops = FID_OPS(region_close, region_bind, region_control);
    if (flags)
        return -FI_EBADFLAGS;
    if (count != 1 || offset != 0 || (access & ~ACCESS_FLAGS) ||
        (!parts->iov_base && parts->iov_len > 0))
        return -FI_EINVAL;
    struct region *const region = calloc(1, sizeof *region);
    if (!region)
        return -FI_ENOMEM;
    region->fid = (struct fid_mr){{FI_CLASS_MR, context, &fid_ops}, NULL, FI_KEY_NOTAVAIL};
    region->memory = *parts;
    region->access = rights_of(access);
    region->domain = container_of(domain, struct domain, fid.fid);
    region->domain->users++;
    *registered = &region->fid;
    return 0;
}

static int register_buffer(struct fid *domain, const void *buffer, size_t length, uint64_t access,
                           uint64_t offset, uint64_t requested_key, uint64_t flags,
                           struct fid_mr **registered, void *context)
{
    return register_parts(domain, &(struct iovec){(void *)buffer, length}, 1, access, offset,
                          requested_key, flags, registered, context);
}

static int register_described(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                              struct fid_mr **registered)
{
    return register_parts(domain, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
                          attr->requested_key, flags, registered, attr->context);
}

struct fi_ops_mr memory_ops = {sizeof memory_ops, register_buffer, register_parts,
                               register_described};
