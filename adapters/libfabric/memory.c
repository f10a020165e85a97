/* Memory regions. One with remote access is registered with each endpoint of its domain, under
 * one key. Local buffers need no registration. */
#include <sys/random.h>

#include "adapter.h"

#define ACCESS_FLAGS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct region *region_of(struct fid *fid)
{
    return container_of(fid, struct region, fid.fid);
}

static int register_with(const struct region *region, weft_endpoint *weft)
{
    const weft_memory memory = {.struct_size = sizeof memory, .requested_key = region->fid.key};
    weft_key key;
    return weft_register(weft, region->memory.iov_base, region->memory.iov_len, region->access,
                         &memory, &key);
}

int regions_register(struct domain *domain, weft_endpoint *weft)
{
    int status = WEFT_OK;
    const struct region *at = LIST_FIRST(&domain->regions);
    for (; at && status == WEFT_OK; at = LIST_NEXT(at, list_node))
        status = register_with(at, weft);
    return status;
}

void regions_deregister(struct domain *domain, weft_endpoint *weft)
{
    for (struct region *at = LIST_FIRST(&domain->regions); at; at = LIST_NEXT(at, list_node))
        weft_deregister(weft, at->fid.key);
}

/* Deregisters it from the endpoints before `end`, or from all if that is NULL. */
static void deregister(const struct region *region, const struct endpoint *end)
{
    const struct endpoint *at = LIST_FIRST(&region->domain->endpoints);
    for (; at != end; at = LIST_NEXT(at, list_node))
        weft_deregister(at->weft, region->fid.key);
}

static int register_everywhere(struct region *region)
{
    struct domain *const domain = region->domain;
    weft_key random;
    if (getentropy(&random, sizeof random) != 0)
        return -errno;
    /* The top bits keep it apart from OWN_ADDRESS_KEY and FI_KEY_NOTAVAIL. */
    region->fid.key = random >> 2 | UINT64_C(1) << 62;
    if (region->access == 0)
        return 0;
    for (struct endpoint *at = LIST_FIRST(&domain->endpoints); at; at = LIST_NEXT(at, list_node)) {
        const int status = register_with(region, at->weft);
        if (status != WEFT_OK) {
            deregister(region, at);
            return -error_of(status);
        }
    }
    LIST_INSERT_HEAD(&domain->regions, region, list_node);
    return 0;
}

static int region_close(struct fid *fid)
{
    struct region *const region = region_of(fid);
    if (region->access != 0) {
        lock(region->domain);
        deregister(region, NULL);
        LIST_REMOVE(region, list_node);
        unlock(region->domain, 0);
    }
    region->domain->references--;
    free(region);
    return 0;
}

/* Binding to an endpoint and enabling change nothing, but libfabric allows both. */
static int region_bind(struct fid *fid, struct fid *target, uint64_t flags)
{
    if (target->fclass != FI_CLASS_EP)
        return -FI_ENOSYS;
    if (flags)
        return -FI_EBADFLAGS;
    const struct endpoint *const endpoint = container_of(target, struct endpoint, fid.fid);
    return endpoint->domain == region_of(fid)->domain ? 0 : -FI_EINVAL;
}

static int region_control(struct fid *fid, int command, void *argument)
{
    return command == FI_ENABLE ? 0 : -FI_ENOSYS;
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
    lock(region->domain);
    const int result = (int)unlock(region->domain, register_everywhere(region));
    if (result != 0) {
        free(region);
        return result;
    }
    region->domain->references++;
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
