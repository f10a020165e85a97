/* Reads and writes of a peer's memory by the hardware, and the registrations that they need. */
#include <rdma/fi_rma.h>

#include "ofi.h"

enum { FRAGMENT_SIZE = 1 << 20 };

/* An endpoint's links share a registration, but only while it has users: none is cached. */
struct registration {
    struct weft_exposure exposure;
    struct list node;
    struct fid_mr *region;
    uint8_t *base;
    size_t length;
    uint32_t access; /* of peers */
    uint64_t use;    /* as libfabric was told */
    size_t users;
};

struct copy {
    struct list node;
    struct registration *registration; /* NULL if the data is staged in a packet */
    uint8_t *local;
    size_t length, posted;
    uint64_t address, key, token;
    uint32_t fragments; /* in flight */
    int error;
    bool write;
};

/* Remote access needs an exact match. Local use may share any enclosing registration without remote
 * access, since a copy must not keep a withdrawn key alive. A read shares none, because closing its
 * registration is the only way to stop it. */
static bool serves(const struct registration *known, const uint8_t *base, size_t length,
                   uint32_t access, uint64_t use)
{
    const uintptr_t offset = (uintptr_t)base - (uintptr_t)known->base;
    if (known->access != access || known->use != use || use == FI_READ)
        return false;
    if (access)
        return offset == 0 && known->length == length;
    return offset <= known->length && length <= known->length - offset;
}

static struct registration *find(const struct ofi_endpoint *endpoint, const uint8_t *base,
                                 size_t length, uint32_t access, uint64_t use)
{
    LIST_EACH (node, &endpoint->registrations) {
        struct registration *const at = CONTAINER_OF(node, struct registration, node);
        if (serves(at, base, length, access, use))
            return at;
    }
    return NULL;
}

static int acquire_registration(struct ofi_endpoint *endpoint, uint8_t *base, size_t length,
                                uint32_t access, uint64_t use, struct registration **held)
{
    const struct weft_core *const core = endpoint->ofi->core;
    struct registration *at = find(endpoint, base, length, access, use);
    if (!at) {
        if (!(at = core->allocate(core, sizeof *at)))
            return -ENOMEM;
        *at = (struct registration){.base = base, .length = length, .access = access, .use = use};
        const int result = endpoint_register(endpoint, base, length, use, &at->region);
        if (result != 0) {
            core->release(core, at, sizeof *at);
            return explain_registration(endpoint, length, -result);
        }
        list_append(endpoint->registrations.next, &at->node); /* the newest first */
    }
    at->users++;
    *held = at;
    return 0;
}

static void release_registration(const struct ofi *ofi, struct registration *registration)
{
    if (!registration || --registration->users > 0)
        return;
    list_remove(&registration->node);
    fi_close(&registration->region->fid);
    ofi->core->release(ofi->core, registration, sizeof *registration);
}

int ofi_expose(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
               struct weft_exposure **exposure)
{
    (void)self;
    struct registration *held;
    access &= WEFT_ACCESS_GET | WEFT_ACCESS_PUT;
    if (!link->abilities || length == 0)
        return -EOPNOTSUPP;
    /* A card that cannot write refuses to register memory for it. */
    const bool put = (access & WEFT_ACCESS_PUT) && (link->abilities & WEFT_CAN_WRITE);
    const bool get = (access & WEFT_ACCESS_GET) && (link->abilities & WEFT_CAN_READ);
    if (access ? !put && !get : !(link->abilities & WEFT_CAN_WRITE))
        return -EOPNOTSUPP;
    access = (put ? WEFT_ACCESS_PUT : 0) | (get ? WEFT_ACCESS_GET : 0);
    const uint64_t use =
        access ? (put ? FI_REMOTE_WRITE : 0) | (get ? FI_REMOTE_READ : 0) : FI_WRITE;
    const int result =
        acquire_registration(((struct ofi_link *)link)->endpoint, base, length, access, use, &held);
    if (result != 0)
        return result;
    key_write(&held->exposure, held->base, held->length, fi_mr_key(held->region), access);
    *exposure = &held->exposure;
    return 0;
}

void ofi_withdraw(void *self, struct weft_exposure *exposure)
{
    release_registration(self, (struct registration *)exposure);
}

static bool post_fragment(struct ofi_link *link, struct copy *copy)
{
    const struct ofi_endpoint *const endpoint = link->endpoint;
    struct packet *const packet = next_packet(link);
    const size_t longest = MIN(endpoint->route->info->ep_attr->max_msg_size, FRAGMENT_SIZE);
    struct iovec local = {packet->bytes, MIN(copy->length - copy->posted, longest)};
    void *descriptor = endpoint->pool_descriptor;
    if (copy->registration) {
        local.iov_base = copy->local + copy->posted;
        descriptor = fi_mr_desc(copy->registration->region);
    } else if (copy->write) {
        memcpy(packet->bytes, copy->local, copy->length);
    }
    const struct fi_rma_iov remote = {copy->address + copy->posted, local.iov_len, copy->key};
    const struct fi_msg_rma message = {&local, &descriptor, 1, link->address, &remote, 1, packet};
    const ssize_t result =
        copy->write ? fi_writemsg(endpoint->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                    : fi_readmsg(endpoint->ep, &message, FI_COMPLETION);
    if (!link_posted(link, result, copy))
        return false;
    copy->posted += local.iov_len;
    copy->fragments++;
    return true;
}

static struct copy *copy_after(const struct ofi_link *link, const struct copy *copy)
{
    return copy->node.next == &link->copies ? NULL
                                            : CONTAINER_OF(copy->node.next, struct copy, node);
}

void copies_start(struct ofi_link *link)
{
    while (link->unstarted && link->state == LINK_OPEN && link_may_post(link) &&
           post_fragment(link, link->unstarted))
        if (link->unstarted->posted == link->unstarted->length)
            link->unstarted = copy_after(link, link->unstarted);
    if (link->unstarted)
        link_wait(link);
}

int ofi_copy(void *self, struct weft_link *handle, const struct weft_copy *request)
{
    struct ofi *const ofi = self;
    struct ofi_link *const link = (struct ofi_link *)handle;
    struct registration *registration = NULL;
    uint64_t address, key;
    if (!(handle->abilities & (request->write ? WEFT_CAN_WRITE : WEFT_CAN_READ)))
        return -EOPNOTSUPP;
    int result = -key_resolve(request, &address, &key);
    if (result == 0 && request->length > PACKET_SIZE)
        result = acquire_registration(link->endpoint, request->local, request->length, 0,
                                      request->write ? FI_WRITE : FI_READ, &registration);
    if (result != 0)
        return result;
    struct copy *const copy = ofi->core->allocate(ofi->core, sizeof *copy);
    if (!copy) {
        release_registration(ofi, registration);
        return -ENOMEM;
    }
    *copy = (struct copy){
        .registration = registration,
        .local = request->local,
        .length = request->length,
        .address = address,
        .key = key,
        .token = request->token,
        .write = request->write,
    };
    list_append(&link->copies, &copy->node);
    if (!link->unstarted) {
        link->unstarted = copy;
        copies_start(link);
    }
    request_progress(ofi);
    return 0;
}

static void copy_free(struct ofi_link *link, struct copy *copy)
{
    const struct ofi *const ofi = link->endpoint->ofi;
    list_remove(&copy->node);
    release_registration(ofi, copy->registration);
    ofi->core->release(ofi->core, copy, sizeof *copy);
}

void copy_fragment_ended(struct ofi_link *link, struct copy *copy, const uint8_t *staged, int error)
{
    /* On EFA, a copy that the target refuses harms nothing else. Any other error leaves the outcome
     * unknown, or has broken a connection that also carried packets. */
    if (error &&
        (link->endpoint->route->family != FAMILY_EFA || (error != EINVAL && error != EACCES)))
        link_fail(link, error, "a copy failed");
    copy->fragments--;
    if (link->state != LINK_OPEN)
        return;
    if (error) {
        copy->error = error;
        copy->posted = copy->length;
        if (link->unstarted == copy)
            link->unstarted = copy_after(link, copy);
    }
    if (copy->fragments > 0 || copy->posted < copy->length)
        return;
    if (!copy->registration && !copy->write && !copy->error)
        memcpy(copy->local, staged, copy->length);
    const uint64_t token = copy->token;
    error = copy->error;
    copy_free(link, copy);
    link->endpoint->ofi->core->copied(&link->link, token, error);
}

/* A posted copy cannot be canceled, but it fails once its local memory is not registered. */
void copies_abandon(struct ofi_link *link)
{
    link->unstarted = NULL;
    LIST_EACH (node, &link->copies) {
        struct copy *const at = CONTAINER_OF(node, struct copy, node);
        release_registration(link->endpoint->ofi, at->registration);
        at->registration = NULL;
    }
}

void copies_free(struct ofi_link *link)
{
    LIST_EACH (node, &link->copies)
        copy_free(link, CONTAINER_OF(node, struct copy, node));
}
