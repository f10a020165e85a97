/* Address vectors. An address becomes a weft peer when an endpoint first uses it, so a large job
 * pays only for the ranks that talk. But a broker, and an MPI's endpoint (admission.c), add
 * each address as it is inserted. */
#include <limits.h>
#include <stdio.h>

#include "adapter.h"

static struct av *av_of(struct fid_av *fid)
{
    return container_of(fid, struct av, fid);
}

static bool holds(const struct av *av, fi_addr_t address)
{
    return address < av->count && av->entries[address].used;
}

int peer_add(struct endpoint *endpoint, fi_addr_t address, weft_peer *peer)
{
    const struct av *const av = endpoint->av;
    if (!holds(av, address))
        return -FI_EINVAL;
    union name name = av->entries[address].name;
    if (name_format(&name) != FI_FORMAT_UNSPEC) {
        unlock(endpoint->domain, 0);
        const int result = name_look_up(&name);
        lock(endpoint->domain);
        if (result != 0)
            return result;
    }
    if (address >= endpoint->peer_count) {
        weft_peer *const peers = reallocarray(endpoint->peers, av->capacity, sizeof *peers);
        if (!peers)
            return -FI_ENOMEM;
        endpoint->peers = peers;
        while (endpoint->peer_count < av->capacity)
            peers[endpoint->peer_count++] = WEFT_ANY_PEER;
    }
    const int status = weft_peer_add_packed(endpoint->weft, name.packed, peer);
    if (status == WEFT_OK)
        endpoint->peers[address] = *peer;
    else
        print_last_error();
    return -error_of(status);
}

static bool reserve(struct av *av, size_t more)
{
    if (av->count + more <= av->capacity)
        return true;
    const size_t capacity = MAX(av->count + more, 2 * av->capacity);
    struct address *const entries = reallocarray(av->entries, capacity, sizeof *entries);
    if (!entries)
        return false;
    av->entries = entries;
    av->capacity = capacity;
    return true;
}

static fi_addr_t store(struct av *av, const union name *name)
{
    while (holds(av, av->first_free))
        av->first_free++;
    av->entries[av->first_free] = (struct address){*name, true};
    av->count = MAX(av->count, av->first_free + 1);
    return av->first_free;
}

/* MPICH and Intel MPI insert every rank, with rank 0 first. That one passes on requests to connect
 * back through a one-way firewall. Open MPI's btl/ofi gets no such broker. */
static void choose_broker(struct endpoint *endpoint)
{
    const struct av *const av = endpoint->av;
    const char *const size = secure_getenv("PMI_SIZE");
    const char *const local = secure_getenv("MPI_LOCALNRANKS");
    weft_peer peer;
    if (!size || (local && strcmp(size, local) == 0) || endpoint->serves_btl_ofi ||
        av->domain->format != FI_FORMAT_UNSPEC || !holds(av, 0))
        return;
    const bool is_broker = memcmp(av->entries[0].name.packed, endpoint->packed, ADDRESS_SIZE) == 0;
    for (; is_broker && endpoint->introduced < av->count; endpoint->introduced++)
        if (holds(av, endpoint->introduced))
            weft_peer_add_packed(endpoint->weft, av->entries[endpoint->introduced].name.packed,
                                 &peer);
    if (weft_peer_add_packed(endpoint->weft, av->entries[0].name.packed, &peer) == WEFT_OK)
        weft_set_broker(endpoint->weft, peer, (uint32_t)strtoul(size, NULL, 10));
}

static bool admit(const struct av *av, const union name *name)
{
    const struct endpoint *at = LIST_FIRST(&av->domain->endpoints);
    while (at && (at->av != av || admission_add(at, name) == 0))
        at = LIST_NEXT(at, list_node);
    return !at;
}

/* A packed address is checked at first use. */
static int insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *inserted,
                  uint64_t flags, void *context)
{
    struct av *const av = av_of(fid);
    const uint32_t format = av->domain->format;
    int stored = 0;
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    if (count > INT_MAX || (count > 0 && (!names || ((flags & FI_SYNC_ERR) && !context))))
        return -FI_EINVAL;
    lock(av->domain);
    if (!reserve(av, count))
        return (int)unlock(av->domain, -FI_ENOMEM);
    for (size_t i = 0; i < count; i++) {
        const union name name = name_read(format, (const uint8_t *)names + i * name_size(format));
        const bool valid = format == FI_FORMAT_UNSPEC || name_format(&name) == format;
        if (valid && !admit(av, &name))
            return (int)unlock(av->domain, -FI_ENOMEM);
        const fi_addr_t address = valid ? store(av, &name) : FI_ADDR_NOTAVAIL;
        stored += valid;
        if (inserted)
            inserted[i] = address;
        if (flags & FI_SYNC_ERR)
            ((int *)context)[i] = valid ? 0 : FI_EADDRNOTAVAIL;
    }
    struct endpoint *at = LIST_FIRST(&av->domain->endpoints);
    for (; at; at = LIST_NEXT(at, list_node))
        if (at->av == av)
            choose_broker(at);
    return (int)unlock(av->domain, stored);
}

static int insert_service(struct fid_av *fid, const char *node, const char *service,
                          fi_addr_t *inserted, uint64_t flags, void *context)
{
    const uint32_t format = av_of(fid)->domain->format;
    uint8_t bytes[ADDRESS_SIZE];
    union name name;
    if (!name_resolve(format, node, service, 0, &name))
        return -FI_EADDRNOTAVAIL;
    name_write(format, &name, bytes, &(size_t){sizeof bytes});
    return insert(fid, bytes, 1, inserted, flags, context);
}

/* The weft peer stays, since removing it is final and the address may be inserted again. */
static int erase(struct fid_av *fid, fi_addr_t *removed, size_t count, uint64_t flags)
{
    struct av *const av = av_of(fid);
    if (flags)
        return -FI_EBADFLAGS;
    lock(av->domain);
    for (size_t i = 0; i < count; i++) {
        if (!holds(av, removed[i]))
            return (int)unlock(av->domain, -FI_EINVAL);
        av->entries[removed[i]].used = false;
        av->first_free = MIN(av->first_free, removed[i]);
        struct endpoint *at = LIST_FIRST(&av->domain->endpoints);
        for (; at; at = LIST_NEXT(at, list_node))
            if (at->av == av && removed[i] < at->peer_count)
                at->peers[removed[i]] = WEFT_ANY_PEER;
    }
    return (int)unlock(av->domain, 0);
}

static int look_up(struct fid_av *fid, fi_addr_t address, void *bytes, size_t *length)
{
    struct av *const av = av_of(fid);
    lock(av->domain);
    if (!holds(av, address))
        return (int)unlock(av->domain, -FI_EINVAL);
    name_write(av->domain->format, &av->entries[address].name, bytes, length);
    return (int)unlock(av->domain, 0);
}

/* This text goes into logs, so it shows only the start of a packed address's GUID, and never its
 * secret. */
static const char *print(struct fid_av *fid, const void *bytes, char *text, size_t *length)
{
    const union name name = name_read(av_of(fid)->domain->format, bytes);
    const uint8_t *const guid = name.packed + 1;
    const int needed = name_format(&name) != FI_FORMAT_UNSPEC
                           ? snprintf(text, *length, "weft://%s", name_text(&name).host_and_port)
                           : snprintf(text, *length, "weft://%02x%02x%02x%02x%02x%02x", guid[0],
                                      guid[1], guid[2], guid[3], guid[4], guid[5]);
    *length = (size_t)needed + 1;
    return text;
}

static int av_close(struct fid *fid)
{
    struct av *const av = container_of(fid, struct av, fid.fid);
    const int result = domain_release(av->domain, av);
    if (result == 0) {
        free(av->entries);
        free(av);
    }
    return result;
}

int av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
            void *context)
{
    static struct fi_ops fid_ops = FID_OPS(av_close, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_av ops = {.size = sizeof ops,
                                   .insert = insert,
                                   .insertsvc = insert_service,
                                   .insertsym = UNSUPPORTED,
                                   .remove = erase,
                                   .lookup = look_up,
                                   .straddr = print,
                                   .av_set = UNSUPPORTED};
    if (attr->name || (attr->flags & ~FI_SYMMETRIC))
        return -FI_ENOSYS;
    struct av *const av = calloc(1, sizeof *av);
    if (!av)
        return -FI_ENOMEM;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    av->fid = (struct fid_av){{FI_CLASS_AV, context, &fid_ops}, &ops};
    av->domain = domain_of(domain);
    av->domain->references++;
    *opened = &av->fid;
    return 0;
}
