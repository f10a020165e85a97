/* Registering the caller's memory with each card of a link: for the peer, and for local use. */
#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "ofi.h"

/* Remote and local access have a registration each, so that no copy keeps a withdrawn key alive. */
struct exposure {
    struct weft_exposure handle;
    struct registrations remote, local;
};

/* Little-endian. It ends after the last card that has the memory. Fabrics that copy have keys of 32
 * bits. */
struct remote_key {
    uint64_t base;
    uint64_t extent; /* the length, above ACCESS_BITS of access */
    uint32_t keys[RAILS_MAX];
};
enum { ACCESS_BITS = 2 };
_Static_assert(sizeof(struct remote_key) <= WEFT_NATIVE_KEY_MAX, "a key fits");
_Static_assert((WEFT_ACCESS_GET | WEFT_ACCESS_PUT) >> ACCESS_BITS == 0, "the access fits");

struct memory {
    uint8_t *base;
    size_t length;
    int dmabuf; /* -1 for the host's memory */
    uint64_t offset;
};

/* ---- One registration ---- */

static int register_dmabuf(struct ofi_endpoint *endpoint, const struct memory *memory,
                           struct registration *made)
{
#ifdef FI_MR_DMABUF
    const struct fi_mr_dmabuf dmabuf = {memory->dmabuf, memory->offset, memory->length,
                                        memory->base - memory->offset};
    const struct fi_mr_attr wish = {
        .dmabuf = &dmabuf, .iov_count = 1, .access = made->access, .iface = FI_HMEM_CUDA};
    return fi_mr_regattr(endpoint->domain, &wish, FI_MR_DMABUF, &made->region);
#else
    (void)endpoint, (void)memory, (void)made;
    return -FI_EOPNOTSUPP;
#endif
}

static int register_memory(struct ofi_endpoint *endpoint, const struct memory *memory,
                           struct registration *made)
{
    return made->on_gpu
               ? register_dmabuf(endpoint, memory, made)
               : endpoint_register(endpoint, made->base, made->length, made->access, &made->region);
}

static int keep_dmabuf(const struct memory *memory, struct registration *made)
{
    made->offset = memory->offset;
    made->dmabuf = NEW_DESCRIPTOR(fcntl(memory->dmabuf, F_DUPFD_CLOEXEC, 0));
    return made->dmabuf < 0 ? -errno : 0;
}

/* A `deferred` one only notes a dma-buf. Returns 0 or an errno. */
static int registration_create(struct ofi_endpoint *endpoint, const struct memory *memory,
                               uint64_t access, bool deferred, struct registration **created)
{
    const struct weft_core *const core = endpoint->ofi->core;
    struct registration *const made = core->allocate(core, sizeof *made);
    if (!made)
        return ENOMEM;
    *made = (struct registration){.base = memory->base,
                                  .length = memory->length,
                                  .access = access,
                                  .on_gpu = memory->dmabuf >= 0,
                                  .dmabuf = -1};
    list_init(&made->node);
    const int result =
        deferred ? keep_dmabuf(memory, made) : register_memory(endpoint, memory, made);
    if (result != 0) {
        core->release(core, made, sizeof *made);
        return errno_of(-result);
    }
    *created = made;
    return 0;
}

static void registration_destroy(const struct weft_core *core, struct registration *registration)
{
    list_remove(&registration->node);
    if (registration->region)
        fi_close(&registration->region->fid);
    if (registration->dmabuf >= 0)
        close(registration->dmabuf);
    core->release(core, registration, sizeof *registration);
}

static bool is_usable(const struct registration *registration)
{
    return registration->region || registration->dmabuf >= 0;
}

static bool encloses(const struct registration *registration, const void *base, size_t length)
{
    const uintptr_t offset = (uintptr_t)base - (uintptr_t)registration->base;
    return offset <= registration->length && length <= registration->length - offset;
}

void registrations_release(struct ofi *ofi, struct registrations *held)
{
    for (struct registration **at = held->on; at < held->on + RAILS_MAX; at++) {
        if (*at && (*at)->entry)
            cache_release(&ofi->cache, (*at)->entry);
        else if (*at && --(*at)->users == 0)
            registration_destroy(ofi->core, *at);
        *at = NULL;
    }
}

void registrations_revoke(struct ofi *ofi, const struct registrations *held)
{
    for (size_t i = 0; i < RAILS_MAX; i++) {
        struct registration *const at = held->on[i];
        if (!at || !at->region)
            continue;
        if (at->entry)
            cache_retire(&ofi->cache, at->entry);
        fi_close(&at->region->fid);
        at->region = NULL;
    }
}

/* A card with no fragment to copy would cost a registration for nothing. */
static uint32_t rails_for(const struct ofi_link *link, size_t length)
{
    return (uint32_t)MIN(link->rail_count, howmany(length, FRAGMENT_SIZE));
}

/* ---- Exposures ---- */

/* The links of an endpoint share the registration of the same memory. Returns 0 or an errno. */
static int share(struct ofi_endpoint *endpoint, const struct memory *memory, uint64_t access,
                 struct registration **held)
{
    struct ofi *const ofi = endpoint->ofi;
    const bool local = access & (FI_READ | FI_WRITE);
    const bool deferred = local && !endpoint->may_keep_registrations;
    struct list *const list = local ? &endpoint->local : &endpoint->remote;
    if (deferred && memory->dmabuf < 0)
        return 0; /* a copy needs nothing but the address */
    LIST_EACH (node, list) {
        struct registration *const at = CONTAINER_OF(node, struct registration, node);
        if (is_usable(at) && at->base == memory->base && at->length == memory->length &&
            at->access == access) {
            at->users++;
            *held = at;
            return 0;
        }
    }
    int error = registration_create(endpoint, memory, access, deferred, held);
    if (error == ENOMEM && ofi->cache.core && cache_flush(&ofi->cache))
        error = registration_create(endpoint, memory, access, deferred, held);
    if (error)
        return error;
    *ofi->core->registrations += !deferred;
    (*held)->users = 1;
    list_append(list->next, &(*held)->node);
    return 0;
}

/* Only the first card is needed. Returns a negative errno. */
static int share_on_rails(const struct ofi_link *link, const struct memory *memory, uint64_t access,
                          struct registrations *held)
{
    const uint32_t count = access ? rails_for(link, memory->length) : 0;
    for (uint32_t i = 0; i < count; i++) {
        struct ofi_endpoint *const endpoint = link->rails[i].endpoint;
        const int error = memory->dmabuf >= 0 && !endpoint->reaches_gpus
                              ? EOPNOTSUPP
                              : share(endpoint, memory, access, &held->on[i]);
        if (error)
            return i > 0 ? 0 : explain_registration(endpoint, memory->length, error);
    }
    return 0;
}

static void write_key(struct exposure *exposure, const struct memory *memory, uint32_t access)
{
    struct remote_key key = {htole64((uintptr_t)memory->base),
                             htole64((uint64_t)memory->length << ACCESS_BITS | access)};
    size_t count = 0;
    for (; count < RAILS_MAX && exposure->remote.on[count]; count++)
        key.keys[count] = htole32((uint32_t)fi_mr_key(exposure->remote.on[count]->region));
    memcpy(exposure->handle.key, &key, sizeof key);
    exposure->handle.key_length = offsetof(struct remote_key, keys) + count * sizeof *key.keys;
}

static int expose(const struct ofi_link *link, const struct memory *memory, uint32_t wanted,
                  struct weft_exposure **made)
{
    const struct weft_core *const core = link->ofi->core;
    const uint32_t abilities = link->link.abilities;
    /* A card that cannot write refuses to register memory for it. */
    const bool put = (wanted & WEFT_ACCESS_PUT) && (abilities & WEFT_CAN_WRITE);
    const bool get = (wanted & WEFT_ACCESS_GET) && (abilities & WEFT_CAN_READ);
    const bool local = memory->dmabuf >= 0 || !(wanted & (WEFT_ACCESS_GET | WEFT_ACCESS_PUT));
    if (!abilities || memory->length == 0 || (!put && !get && !local))
        return -EOPNOTSUPP;
    struct exposure *const exposure = core->allocate(core, sizeof *exposure);
    if (!exposure)
        return -ENOMEM;
    int result = share_on_rails(
        link, memory, (put ? FI_REMOTE_WRITE : 0) | (get ? FI_REMOTE_READ : 0), &exposure->remote);
    if (result == 0 && local)
        result = share_on_rails(link, memory, local_use(abilities), &exposure->local);
    if (result != 0) {
        ofi_withdraw(link->ofi, &exposure->handle);
        return result;
    }
    write_key(exposure, memory, (put ? WEFT_ACCESS_PUT : 0) | (get ? WEFT_ACCESS_GET : 0));
    *made = &exposure->handle;
    return 0;
}

int ofi_expose(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
               struct weft_exposure **exposure)
{
    return ofi_expose_dmabuf(self, link, base, length, access, -1, 0, exposure);
}

int ofi_expose_dmabuf(void *self, struct weft_link *link, void *base, size_t length,
                      uint32_t access, int descriptor, uint64_t offset,
                      struct weft_exposure **exposure)
{
    (void)self;
    const struct memory memory = {base, length, descriptor, offset};
    return expose((const struct ofi_link *)link, &memory, access, exposure);
}

void ofi_withdraw(void *self, struct weft_exposure *handle)
{
    struct ofi *const ofi = self;
    struct exposure *const exposure = (struct exposure *)handle;
    registrations_release(ofi, &exposure->remote);
    registrations_release(ofi, &exposure->local);
    ofi->core->release(ofi->core, exposure, sizeof *exposure);
}

/* ---- For copies ---- */

/* The peer's card would refuse the same copies, but some by breaking the link. */
int remote_memory_of(const struct weft_copy *request, struct remote_memory *remote)
{
    const size_t head = offsetof(struct remote_key, keys);
    struct remote_key key = {0};
    if (request->key_length < head || request->key_length > sizeof key)
        return -EPROTO;
    memcpy(&key, request->key, request->key_length);
    const uint64_t extent = le64toh(key.extent), length = extent >> ACCESS_BITS;
    remote->key_count = (uint32_t)((request->key_length - head) / sizeof *key.keys);
    if (request->offset > length || request->length > length - request->offset)
        return -ERANGE;
    if (remote->key_count == 0 || !(extent & (request->write ? WEFT_ACCESS_PUT : WEFT_ACCESS_GET)))
        return -EACCES;
    remote->address = le64toh(key.base) + request->offset;
    for (size_t i = 0; i < RAILS_MAX; i++)
        remote->keys[i] = le32toh(key.keys[i]);
    return 0;
}

static int register_for_cache(void *device, void *base, size_t length, bool writable, void **handle)
{
    struct ofi_endpoint *const endpoint = device;
    const uint64_t access = local_use(endpoint->abilities) & (writable ? UINT64_MAX : FI_WRITE);
    struct registration *made = NULL;
    const int error =
        registration_create(endpoint, &(struct memory){base, length, -1}, access, false, &made);
    *handle = made;
    return error;
}

static void deregister_for_cache(void *device, void *handle)
{
    registration_destroy(((const struct ofi_endpoint *)device)->ofi->core, handle);
}

static void open_cache(struct ofi *ofi)
{
    static const struct cache_calls calls = {register_for_cache, deregister_for_cache};
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    cache_open(&ofi->cache, ofi->core, &calls);
    if (forks_lose_pages())
        cache_close(&ofi->cache); /* it then keeps nothing */
    if (cache_descriptor(&ofi->cache) >= 0)
        epoll_ctl(ofi->epoll, EPOLL_CTL_ADD, cache_descriptor(&ofi->cache), &edge);
}

static int take_from_cache(struct ofi_endpoint *endpoint, const struct weft_copy *request,
                           struct registration **held)
{
    struct ofi *const ofi = endpoint->ofi;
    struct cache_entry *entry;
    if (!ofi->cache.core)
        open_cache(ofi);
    const int error = cache_acquire(&ofi->cache, endpoint, request->local, request->length,
                                    !request->write, &entry);
    if (error)
        return error;
    *held = entry->handle;
    (*held)->entry = entry;
    return 0;
}

/* `gpu` is the deferred registration that holds the buffer, or NULL for the host's memory. */
static int register_for_one_copy(struct ofi_endpoint *endpoint, const struct weft_copy *request,
                                 const struct registration *gpu, struct registration **held)
{
    struct memory memory = {request->local, request->length, -1};
    if (gpu) {
        memory.dmabuf = gpu->dmabuf;
        memory.offset = gpu->offset + (uint64_t)(memory.base - gpu->base);
    }
    const int error =
        registration_create(endpoint, &memory, request->write ? FI_WRITE : FI_READ, false, held);
    if (error)
        return error;
    ++*endpoint->ofi->core->registrations;
    (*held)->users = 1;
    return 0;
}

/* Prefers one that is not revoked. A revoked one still tells that the memory is a GPU's. */
static struct registration *find_exposed(const struct ofi_endpoint *endpoint,
                                         const struct weft_copy *request)
{
    struct registration *found = NULL;
    LIST_EACH (node, &endpoint->local) {
        struct registration *const at = CONTAINER_OF(node, struct registration, node);
        if (encloses(at, request->local, request->length) && (!found || !is_usable(found)))
            found = at;
    }
    return found;
}

int registrations_for_copy(const struct ofi_link *link, const struct weft_copy *request,
                           uint32_t key_count, struct registrations *held)
{
    const struct registration *const first = find_exposed(link->rails->endpoint, request);
    const bool on_gpu = first && first->on_gpu;
    if (!on_gpu && request->length <= PACKET_SIZE)
        return 0;
    for (uint32_t i = 0; i < MIN(key_count, rails_for(link, request->length)); i++) {
        struct ofi_endpoint *const endpoint = link->rails[i].endpoint;
        struct registration *const exposed = find_exposed(endpoint, request);
        int error = 0;
        if (link->rails[i].state == RAIL_DOWN)
            continue;
        if (exposed && exposed->region) {
            exposed->users++;
            held->on[i] = exposed;
        } else if (on_gpu && !(exposed && is_usable(exposed))) {
            error = ESTALE;
        } else if (!endpoint->may_keep_registrations) {
            error = register_for_one_copy(endpoint, request, exposed, &held->on[i]);
        } else {
            error = take_from_cache(endpoint, request, &held->on[i]);
        }
        if (error)
            return i > 0 ? 0 : explain_registration(endpoint, request->length, error);
    }
    return 0;
}
