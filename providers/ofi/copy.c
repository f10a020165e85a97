/* Reads and writes of a peer's memory by the hardware, and the registrations that they need. */
#include <rdma/fi_rma.h>

#include "ofi.h"

enum { PIECE_SIZE = 1 << 20 };

/* One serves all the links of a rail, but no longer than somebody holds it: nothing is cached. */
struct registration {
    struct weft_exposure exposure;
    LIST_ENTRY(registration) place;
    struct fid_mr *region;
    uint8_t *base;
    size_t length;
    uint32_t access; /* of peers */
    uint64_t use;    /* as libfabric was told */
    size_t users;
};

struct copy {
    TAILQ_ENTRY(copy) place;
    struct registration *registration; /* NULL if it goes by way of a packet */
    uint8_t *local;
    size_t length, posted;
    uint64_t address, key, token;
    uint32_t pieces; /* in flight */
    int error;
    bool write;
};

/* Peers get exactly what was exposed. For local use, any registration around the memory will do
 * that no peer can reach, since a copy must not keep a withdrawn key alive. A read shares none:
 * only closing its registration can stop it. */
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

static int hold(struct rail *rail, uint8_t *base, size_t length, uint32_t access, uint64_t use,
                struct registration **held)
{
    const struct weft_core *const core = rail->ofi->core;
    struct registration *at = LIST_FIRST(&rail->registrations);
    while (at && !serves(at, base, length, access, use))
        at = LIST_NEXT(at, place);
    if (!at) {
        if (!(at = core->allocate(core, sizeof *at)))
            return -ENOMEM;
        *at = (struct registration){.base = base, .length = length, .access = access, .use = use};
        const int result = rail_register(rail, base, length, use, &at->region);
        if (result != 0) {
            core->release(core, at, sizeof *at);
            return explain_registration(rail, length, -result);
        }
        LIST_INSERT_HEAD(&rail->registrations, at, place);
    }
    at->users++;
    *held = at;
    return 0;
}

static void let_go(const struct ofi *ofi, struct registration *registration)
{
    if (!registration || --registration->users > 0)
        return;
    LIST_REMOVE(registration, place);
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
    const int result = hold(((struct ofi_link *)link)->rail, base, length, access, use, &held);
    if (result != 0)
        return result;
    key_write(&held->exposure, held->base, held->length, fi_mr_key(held->region), access);
    *exposure = &held->exposure;
    return 0;
}

void ofi_withdraw(void *self, struct weft_exposure *exposure)
{
    let_go(self, (struct registration *)exposure);
}

static bool post_piece(struct ofi_link *link, struct copy *copy)
{
    const struct rail *const rail = link->rail;
    struct packet *const packet = next_packet(link);
    const size_t longest = MIN(rail->way->info->ep_attr->max_msg_size, PIECE_SIZE);
    struct iovec local = {packet->bytes, MIN(copy->length - copy->posted, longest)};
    void *descriptor = rail->pool_descriptor;
    if (copy->registration) {
        local.iov_base = copy->local + copy->posted;
        descriptor = fi_mr_desc(copy->registration->region);
    } else if (copy->write) {
        memcpy(packet->bytes, copy->local, copy->length);
    }
    const struct fi_rma_iov remote = {copy->address + copy->posted, local.iov_len, copy->key};
    const struct fi_msg_rma message = {&local, &descriptor, 1, link->address, &remote, 1, packet};
    const ssize_t result =
        copy->write ? fi_writemsg(rail->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                    : fi_readmsg(rail->ep, &message, FI_COMPLETION);
    if (!link_posted(link, result, copy))
        return false;
    copy->posted += local.iov_len;
    copy->pieces++;
    return true;
}

void copies_start(struct ofi_link *link)
{
    while (link->unstarted && link->state == LINK_OPEN && link_may_post(link) &&
           post_piece(link, link->unstarted))
        if (link->unstarted->posted == link->unstarted->length)
            link->unstarted = TAILQ_NEXT(link->unstarted, place);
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
        result = hold(link->rail, request->local, request->length, 0,
                      request->write ? FI_WRITE : FI_READ, &registration);
    if (result != 0)
        return result;
    struct copy *const copy = ofi->core->allocate(ofi->core, sizeof *copy);
    if (!copy) {
        let_go(ofi, registration);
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
    TAILQ_INSERT_TAIL(&link->copies, copy, place);
    if (!link->unstarted) {
        link->unstarted = copy;
        copies_start(link);
    }
    ofi_stir(ofi);
    return 0;
}

static void copy_free(struct ofi_link *link, struct copy *copy)
{
    const struct ofi *const ofi = link->rail->ofi;
    TAILQ_REMOVE(&link->copies, copy, place);
    let_go(ofi, copy->registration);
    ofi->core->release(ofi->core, copy, sizeof *copy);
}

void copy_piece_ended(struct ofi_link *link, struct copy *copy, const uint8_t *staged, int error)
{
    /* EFA's endpoint outlives a refusal by the target. Any other error leaves the outcome unknown,
     * or has broken a connection that packets were on too. */
    if (error && (link->rail->way->family != FAMILY_EFA || (error != EINVAL && error != EACCES)))
        link_fail(link, error, "a copy failed");
    copy->pieces--;
    if (link->state != LINK_OPEN)
        return;
    if (error) {
        copy->error = error;
        copy->posted = copy->length;
        if (link->unstarted == copy)
            link->unstarted = TAILQ_NEXT(copy, place);
    }
    if (copy->pieces > 0 || copy->posted < copy->length)
        return;
    if (!copy->registration && !copy->write && !copy->error)
        memcpy(copy->local, staged, copy->length);
    const uint64_t token = copy->token;
    error = copy->error;
    copy_free(link, copy);
    link->rail->ofi->core->copied(&link->link, token, error);
}

/* A posted copy cannot be canceled, but it fails once its local memory is not registered. */
void copies_abandon(struct ofi_link *link)
{
    link->unstarted = NULL;
    for (struct copy *at = TAILQ_FIRST(&link->copies); at; at = TAILQ_NEXT(at, place)) {
        let_go(link->rail->ofi, at->registration);
        at->registration = NULL;
    }
}

void copies_free(struct ofi_link *link)
{
    for (struct copy *at = TAILQ_FIRST(&link->copies), *next; at; at = next) {
        next = TAILQ_NEXT(at, place);
        copy_free(link, at);
    }
}
