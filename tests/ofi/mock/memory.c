/* The mock's registered memory. Any file that can be mapped passes for a dma-buf. */
#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "mock.h"

static atomic_size_t locked;

bool memory_lock(struct domain *domain, size_t length)
{
    struct rlimit limit;
    if (mock_is("memlock") && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        locked + length > limit.rlim_cur)
        return false;
    locked += length;
    domain->registered += length;
    domain->counts.most_registered = MAX(domain->counts.most_registered, domain->registered);
    return true;
}

void memory_unlock(struct domain *domain, size_t length)
{
    locked -= length;
    domain->registered -= length;
}

uint8_t *region_admits(const struct domain *domain, uint64_t key, uintptr_t address, size_t length,
                       uint64_t access)
{
    for (const struct region *at = LIST_FIRST(&domain->regions); at; at = LIST_NEXT(at, place))
        if (at->fid.key == key && (at->access & access) && address >= at->base &&
            length <= at->length && address - at->base <= at->length - length)
            return at->mapping ? at->mapping + at->offset + (address - at->base)
                               : (uint8_t *)address; /* NOLINT(performance-no-int-to-ptr) */
    return NULL;
}

static int region_close(struct fid *fid)
{
    struct region *const region = (struct region *)fid;
    struct domain *const domain = region->domain;
    pthread_mutex_lock(&domain->lock);
    for (struct work *at = TAILQ_FIRST(&domain->receives); at; at = TAILQ_NEXT(at, place))
        RULE(at->local_key != region->fid.key, "a posted receive keeps its region open");
    for (struct work *at = TAILQ_FIRST(&domain->sends); at; at = TAILQ_NEXT(at, place))
        RULE(at->local_key != region->fid.key || !at->queued,
             "a copy that waits for the handshake keeps its region open");
    LIST_REMOVE(region, place);
    memory_unlock(domain, region->length);
    pthread_mutex_unlock(&domain->lock);
    if (region->mapping)
        munmap(region->mapping, region->offset + region->length);
    free(region);
    return 0;
}

static int region_add(struct domain *domain, struct region wish, int dmabuf, struct fid_mr **mr)
{
    static struct fi_ops basics = {sizeof basics, .close = region_close};
    RULE(wish.length > 0, "a region has a length");
    if (domain->direct && !mock_is("write") && (wish.access & (FI_WRITE | FI_REMOTE_WRITE)))
        return -FI_EOPNOTSUPP;
    if (!memory_lock(domain, wish.length))
        return -FI_ENOMEM;
    if (dmabuf >= 0)
        wish.mapping =
            mmap(NULL, wish.offset + wish.length, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0);
    struct region *const region = malloc(sizeof *region);
    RULE(region && wish.mapping != MAP_FAILED, "there is memory");
    pthread_mutex_lock(&domain->lock);
    /* No two cards have the same keys, so that one card's is found out on another. */
    const uintptr_t key = mock_is("cache") ? (uint32_t)wish.base | 1
                                           : ++domain->numbers << 4 | (domain->card_name[4] & 0xf);
    /* The descriptor is the key too, so that a stale one is found out and not followed. */
    void *const descriptor = (void *)key; /* NOLINT(performance-no-int-to-ptr) */
    *region = wish;
    if (mock_is("lavish"))
        region->access |= FI_REMOTE_READ | FI_REMOTE_WRITE;
    region->fid = (struct fid_mr){{FI_CLASS_MR, NULL, &basics}, descriptor, key};
    region->domain = domain;
    LIST_INSERT_HEAD(&domain->regions, region, place);
    pthread_mutex_unlock(&domain->lock);
    *mr = &region->fid;
    return 0;
}

/* A card pins each page as it registers it, which fails for one that lies past the end of its file.
 */
static bool can_pin(const void *base, size_t length)
{
    const size_t offset = (uintptr_t)base % (size_t)getpagesize();
    return madvise((char *)base - offset, offset + length, MADV_POPULATE_READ) == 0 ||
           errno != EFAULT;
}

static int region_open(struct fid *fid, const void *base, size_t length, uint64_t access,
                       uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr,
                       void *context)
{
    (void)requested_key, (void)context;
    RULE(offset == 0 && flags == 0, "a region has no offset or flags");
    if (!can_pin(base, length))
        return -FI_EFAULT;
    const struct region wish = {.base = (uintptr_t)base, .length = length, .access = access};
    return region_add((struct domain *)fid, wish, -1, mr);
}

#ifdef FI_MR_DMABUF
static int region_open_dmabuf(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                              struct fid_mr **mr)
{
    struct domain *const domain = (struct domain *)fid;
    if (flags != FI_MR_DMABUF || FI_VERSION_LT(domain->version, FI_VERSION(1, 20)))
        return -FI_EBADFLAGS;
    /* Otherwise EFA takes it for the host's, and may copy it with the CPU. */
    RULE(domain->hmem && attr->iface == FI_HMEM_CUDA, "a GPU's memory is declared as such");
    const struct region wish = {.base = (uintptr_t)attr->dmabuf->base_addr + attr->dmabuf->offset,
                                .length = attr->dmabuf->len,
                                .access = attr->access,
                                .offset = attr->dmabuf->offset};
    return region_add(domain, wish, attr->dmabuf->fd, mr);
}
#else
#define region_open_dmabuf NULL
#endif

struct fi_ops_mr memory_calls = {sizeof memory_calls, .reg = region_open,
                                 .regattr = region_open_dmabuf};
