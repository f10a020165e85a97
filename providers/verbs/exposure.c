/* Giving a peer access to memory. A message's buffer gets a window on a local registration that
 * outlasts it. A region, and any memory that cannot have a window, is registered for the peer. */
#include <errno.h>

#include "verbs.h"

struct exposure {
    struct weft_exposure exposure;
    struct registration *local, *remote; /* either may be NULL */
    bool lists_local;                    /* copies find it by address for as long as this lasts */
    struct window *windows[RAILS_MAX];
};

/* What is being exposed. */
struct request {
    struct verbs_link *link;
    uint8_t *base;
    size_t length;
    uint32_t access;
    const struct dmabuf *dmabuf; /* NULL for host memory */
};

/* The core does not say, but it exposes a message in one direction, and copies no short one. A
 * region that passes for a message costs its puts a flush. */
static bool may_be_message(const struct request *request)
{
    return (request->access == WEFT_ACCESS_GET || request->access == WEFT_ACCESS_PUT) &&
           request->length >= COPY_FROM;
}

/* Relaxed ordering lets writes overtake each other on the way to memory, which some processors need
 * for full speed. A region does without, since a program may watch it for a flag. */
static bool is_relaxed(const struct request *request)
{
    return may_be_message(request) && !request->dmabuf;
}

static bool may_have_window(const struct request *request)
{
    return may_be_message(request) && !request->dmabuf &&
           windows_are_offered(request->link->device);
}

static struct registration *share(const struct request *request, uint32_t access)
{
    const struct registration wanted = {
        .base = request->base,
        .length = request->length,
        .access = access,
        .writable = access != WEFT_ACCESS_GET,
        .on_gpu = request->dmabuf,
        .relaxed = access ? is_relaxed(request) : !request->dmabuf,
    };
    return registration_share(request->link->device, &wanted, request->dmabuf);
}

/* A copy may name GPU memory that is exposed with any access, so that is always listed as local. */
static bool hold_local(struct exposure *exposure, const struct request *request)
{
    struct device *const device = request->link->device;
    const bool windowed = may_have_window(request);
    exposure->lists_local = request->access == 0 || request->dmabuf;
    if (windowed || (request->dmabuf && may_be_message(request)))
        exposure->local = registration_find(device, request->base, request->length, true);
    if (exposure->local && exposure->lists_local)
        registration_list(exposure->local);
    else if (exposure->lists_local)
        exposure->local = share(request, 0);
    else if (windowed && !exposure->local)
        exposure->local = registration_keep(device, request->base, request->length);
    return exposure->local || !exposure->lists_local;
}

static bool add_key(struct exposure *exposure, const struct request *request, size_t rail,
                    struct verbs_key *key)
{
    const struct route *const route = &request->link->paths[rail].route;
    struct ibv_mr *const region = registration_extend(
        exposure->remote ? exposure->remote : exposure->local, route->port->device);
    if (!region)
        return false;
    uint32_t rkey = region->rkey;
    if (!exposure->remote &&
        !(exposure->windows[rail] =
              window_open(route, region, request->base, request->length, request->access, &rkey)))
        return false;
    key->keys[rail] = htole32(rkey);
    key->rails |= (uint8_t)(1U << rail);
    return true;
}

static bool write_key(struct exposure *exposure, const struct request *request)
{
    struct verbs_key key = {htole64((uintptr_t)request->base), htole32((uint32_t)request->length),
                            htole16((uint16_t)((uint64_t)request->length >> 32)),
                            (uint8_t)request->access};
    if (!exposure->local || !exposure->local->writable || !may_have_window(request) ||
        !add_key(exposure, request, 0, &key)) {
        if (!(exposure->remote = share(request, request->access)))
            return false;
        add_key(exposure, request, 0, &key);
    }
    const struct registration *const used = exposure->remote ? exposure->remote : exposure->local;
    const bool for_one_message = exposure->remote && may_be_message(request);
    if (request->length >= STRIPE_FROM && !for_one_message && registration_is_worth_striping(used))
        for (size_t rail = 1; rail < RAILS_MAX; rail++)
            if (rail_device(request->link, rail))
                add_key(exposure, request, rail, &key);
    key.access |= used->relaxed ? KEY_RELAXED : 0;
    memcpy(exposure->exposure.key, &key, sizeof key);
    exposure->exposure.key_length = sizeof key;
    return true;
}

void verbs_withdraw(void *self, struct weft_exposure *handle)
{
    const struct weft_core *const core = ((const struct verbs *)self)->core;
    struct exposure *const exposure = (struct exposure *)handle;
    for (size_t rail = 0; rail < RAILS_MAX; rail++)
        if (exposure->windows[rail])
            window_close(exposure->windows[rail]);
    if (exposure->remote) {
        registration_unlist(exposure->remote);
        registration_release(exposure->remote);
    }
    if (exposure->local && exposure->lists_local)
        registration_unlist(exposure->local);
    if (exposure->local)
        registration_release(exposure->local);
    core->release(core, exposure, sizeof *exposure);
}

static int expose(struct verbs *verbs, struct request request, struct weft_exposure **handle)
{
    if (request.length == 0)
        return -EINVAL;
    request.access &= WEFT_ACCESS_GET | WEFT_ACCESS_PUT;
    struct exposure *const exposure = verbs->core->allocate(verbs->core, sizeof *exposure);
    if (!exposure)
        return -ENOMEM;
    if (!hold_local(exposure, &request) || (request.access && !write_key(exposure, &request))) {
        const int error = errno;
        verbs_withdraw(verbs, &exposure->exposure);
        return -error;
    }
    *handle = &exposure->exposure;
    return 0;
}

int verbs_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
                 struct weft_exposure **exposure)
{
    return expose(self, (struct request){(struct verbs_link *)handle, base, length, access},
                  exposure);
}

int verbs_expose_dmabuf(void *self, struct weft_link *handle, void *base, size_t length,
                        uint32_t access, int descriptor, uint64_t offset,
                        struct weft_exposure **exposure)
{
    const struct dmabuf dmabuf = {descriptor, offset};
    return expose(self,
                  (struct request){(struct verbs_link *)handle, base, length, access, &dmabuf},
                  exposure);
}
