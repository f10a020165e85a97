/* Address vectors. An address becomes a weft peer when an endpoint first uses it, so a large job
 * pays only for the ranks that talk. */
#include <limits.h>
#include <stdio.h>

#include "adapter.h"

static struct addresses *addresses_of(struct fid_av *fid)
{
    return container_of(fid, struct addresses, fid);
}

static bool holds(const struct addresses *addresses, fi_addr_t address)
{
    return address < addresses->count && addresses->entries[address].used;
}

int peer_add(struct endpoint *endpoint, fi_addr_t address, weft_peer *peer)
{
    const struct addresses *const addresses = endpoint->addresses;
    if (!holds(addresses, address))
        return -FI_EINVAL;
    union name name = addresses->entries[address].name;
    if (name_format(&name) != FI_FORMAT_UNSPEC) {
        unlock(endpoint->domain, 0);
        const int result = name_look_up(&name);
        lock(endpoint->domain);
        if (result != 0)
            return result;
    }
    if (address >= endpoint->peer_count) {
        weft_peer *const peers = reallocarray(endpoint->peers, addresses->capacity, sizeof *peers);
        if (!peers)
            return -FI_ENOMEM;
        endpoint->peers = peers;
        while (endpoint->peer_count < addresses->capacity)
            peers[endpoint->peer_count++] = WEFT_ANY_PEER;
    }
    const int status = weft_peer_add_packed(endpoint->weft, name.packed, peer);
    if (status == WEFT_OK)
        endpoint->peers[address] = *peer;
    else
        explain();
    return -error_of(status);
}

static bool reserve(struct addresses *addresses, size_t more)
{
    if (addresses->count + more <= addresses->capacity)
        return true;
    const size_t capacity = MAX(addresses->count + more, 2 * addresses->capacity);
    struct address *const entries = reallocarray(addresses->entries, capacity, sizeof *entries);
    if (!entries)
        return false;
    addresses->entries = entries;
    addresses->capacity = capacity;
    return true;
}

static fi_addr_t store(struct addresses *addresses, const union name *name)
{
    while (holds(addresses, addresses->first_free))
        addresses->first_free++;
    addresses->entries[addresses->first_free] = (struct address){*name, true};
    addresses->count = MAX(addresses->count, addresses->first_free + 1);
    return addresses->first_free;
}

/* A packed address is checked at first use. */
static int insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *inserted,
                  uint64_t flags, void *context)
{
    struct addresses *const addresses = addresses_of(fid);
    const uint32_t format = addresses->domain->format;
    int stored = 0;
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    if (count > INT_MAX || (count > 0 && (!names || ((flags & FI_SYNC_ERR) && !context))))
        return -FI_EINVAL;
    lock(addresses->domain);
    if (!reserve(addresses, count))
        return (int)unlock(addresses->domain, -FI_ENOMEM);
    for (size_t i = 0; i < count; i++) {
        const union name name = name_read(format, (const uint8_t *)names + i * name_size(format));
        const bool valid = format == FI_FORMAT_UNSPEC || name_format(&name) == format;
        const fi_addr_t address = valid ? store(addresses, &name) : FI_ADDR_NOTAVAIL;
        stored += valid;
        if (inserted)
            inserted[i] = address;
        if (flags & FI_SYNC_ERR)
            ((int *)context)[i] = valid ? 0 : FI_EADDRNOTAVAIL;
    }
    return (int)unlock(addresses->domain, stored);
}

static int insert_service(struct fid_av *fid, const char *node, const char *service,
                          fi_addr_t *inserted, uint64_t flags, void *context)
{
    const uint32_t format = addresses_of(fid)->domain->format;
    uint8_t bytes[ADDRESS_SIZE];
    union name name;
    if (!name_resolve(format, node, service, 0, &name))
        return -FI_EADDRNOTAVAIL;
    name_write(format, &name, bytes, &(size_t){sizeof bytes});
    return insert(fid, bytes, 1, inserted, flags, context);
}

/* The weft peer stays: a goodbye would be final for the other side, which may insert us again. */
static int erase(struct fid_av *fid, fi_addr_t *removed, size_t count, uint64_t flags)
{
    struct addresses *const addresses = addresses_of(fid);
    if (flags)
        return -FI_EBADFLAGS;
    lock(addresses->domain);
    for (size_t i = 0; i < count; i++) {
        if (!holds(addresses, removed[i]))
            return (int)unlock(addresses->domain, -FI_EINVAL);
        addresses->entries[removed[i]].used = false;
        addresses->first_free = MIN(addresses->first_free, removed[i]);
        struct endpoint *at = LIST_FIRST(&addresses->domain->endpoints);
        for (; at; at = LIST_NEXT(at, place))
            if (at->addresses == addresses && removed[i] < at->peer_count)
                at->peers[removed[i]] = WEFT_ANY_PEER;
    }
    return (int)unlock(addresses->domain, 0);
}

static int look_up(struct fid_av *fid, fi_addr_t address, void *bytes, size_t *length)
{
    struct addresses *const addresses = addresses_of(fid);
    lock(addresses->domain);
    if (!holds(addresses, address))
        return (int)unlock(addresses->domain, -FI_EINVAL);
    name_write(addresses->domain->format, &addresses->entries[address].name, bytes, length);
    return (int)unlock(addresses->domain, 0);
}

/* Of a packed address, only the start, which tells endpoints apart: the secret comes later, and
 * this goes into logs. */
static const char *print(struct fid_av *fid, const void *bytes, char *text, size_t *length)
{
    const union name name = name_read(addresses_of(fid)->domain->format, bytes);
    const uint8_t *const guid = name.packed + 1;
    const int needed = name_format(&name) != FI_FORMAT_UNSPEC
                           ? snprintf(text, *length, "weft://%s", name_text(&name).both)
                           : snprintf(text, *length, "weft://%02x%02x%02x%02x%02x%02x", guid[0],
                                      guid[1], guid[2], guid[3], guid[4], guid[5]);
    *length = (size_t)needed + 1;
    return text;
}

static int addresses_close(struct fid *fid)
{
    struct addresses *const addresses = container_of(fid, struct addresses, fid.fid);
    const int result = domain_release(addresses->domain, addresses);
    if (result == 0) {
        free(addresses->entries);
        free(addresses);
    }
    return result;
}

int addresses_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
                   void *context)
{
    static struct fi_ops fid_ops = FID_OPS(addresses_close, REFUSED, REFUSED);
    static struct fi_ops_av ops = {.size = sizeof ops,
                                   .insert = insert,
                                   .insertsvc = insert_service,
                                   .insertsym = REFUSED,
                                   .remove = erase,
                                   .lookup = look_up,
                                   .straddr = print,
                                   .av_set = REFUSED};
    if (attr->name || (attr->flags & ~FI_SYMMETRIC))
        return -FI_ENOSYS;
    struct addresses *const addresses = calloc(1, sizeof *addresses);
    if (!addresses)
        return -FI_ENOMEM;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    addresses->fid = (struct fid_av){{FI_CLASS_AV, context, &fid_ops}, &ops};
    addresses->domain = domain_of(domain);
    addresses->domain->users++;
    *opened = &addresses->fid;
    return 0;
}
