/* Registering the caller's memory, and its keys. A registration lives only as long as an exposure
 * or a copy needs it: one that was kept for later could name pages that have since been unmapped.
 */
#include <errno.h>

#include "verbs.h"

static void warn_once(struct device *device, int error, size_t length)
{
    struct verbs *const verbs = device->verbs;
    char why[REASON_SIZE];
    if (verbs->warned || (error != ENOMEM && error != EPERM))
        return;
    verbs->warned = true;
    explain_refusal(device, "register the program's memory", error, length, why);
    verbs->core->log(verbs->core, WEFT_LOG_WARN, "verbs copies data through its buffers, as %s",
                     why);
}

/* Sets errno if it fails. */
static struct registration *create(struct device *device, void *base, size_t length,
                                   uint32_t access, bool writable)
{
    const struct weft_core *const core = device->verbs->core;
    const unsigned rights = (writable ? IBV_ACCESS_LOCAL_WRITE : 0) |
                            (access & WEFT_ACCESS_GET ? IBV_ACCESS_REMOTE_READ : 0) |
                            (access & WEFT_ACCESS_PUT ? IBV_ACCESS_REMOTE_WRITE : 0);
    struct ibv_mr *const region = ibv_reg_mr(device->domain, base, length, rights);
    struct registration *const made = region ? core->allocate(core, sizeof *made) : NULL;
    if (made) {
        *made = (struct registration){
            .device = device, .region = region, .access = access, .writable = writable};
        return made;
    }
    const int error = region || !errno ? ENOMEM : errno;
    if (region)
        ibv_dereg_mr(region);
    else
        warn_once(device, error, length);
    errno = error;
    return NULL;
}

static void destroy_if_unused(struct registration *registration)
{
    const struct weft_core *const core = registration->device->verbs->core;
    if (registration->exposures > 0 || registration->copies > 0)
        return;
    ibv_dereg_mr(registration->region);
    core->release(core, registration, sizeof *registration);
}

static struct registration *create_exposed(struct device *device, void *base, size_t length,
                                           uint32_t access)
{
    struct registration *made = create(device, base, length, access, access != WEFT_ACCESS_GET);
    if (!made && errno == EFAULT && access == 0)
        made = create(device, base, length, access, false); /* it may be read-only */
    if (!made)
        return NULL;
    key_write(&made->exposure, base, length, made->region->rkey, access);
    LIST_INSERT_HEAD(&device->registrations, made, place);
    return made;
}

int verbs_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
                 struct weft_exposure **exposure)
{
    struct device *const device = ((struct verbs_link *)handle)->device;
    struct registration *at = LIST_FIRST(&device->registrations);
    (void)self;
    if (length == 0)
        return -EINVAL;
    access &= WEFT_ACCESS_GET | WEFT_ACCESS_PUT;
    while (at && (at->region->addr != base || at->region->length != length || at->access != access))
        at = LIST_NEXT(at, place);
    if (!at && !(at = create_exposed(device, base, length, access)))
        return -errno;
    at->exposures++;
    *exposure = &at->exposure;
    return 0;
}

void verbs_withdraw(void *self, struct weft_exposure *exposure)
{
    struct registration *const registration = (struct registration *)exposure;
    (void)self;
    if (--registration->exposures == 0)
        LIST_REMOVE(registration, place);
    destroy_if_unused(registration);
}

/* A copy keeps what it borrows alive, so it borrows nothing that a peer could reach. */
static bool serves(const struct registration *registration, const struct transfer *transfer)
{
    const size_t length = registration->region->length;
    const uintptr_t offset = (uintptr_t)transfer->local - (uintptr_t)registration->region->addr;
    return registration->access == 0 && offset < length && transfer->left <= length - offset &&
           (transfer->write || registration->writable);
}

bool registration_borrow(struct device *device, struct transfer *transfer)
{
    struct registration *at = LIST_FIRST(&device->registrations);
    while (at && !serves(at, transfer))
        at = LIST_NEXT(at, place);
    if (!at)
        return false;
    LIST_REMOVE(at, place);
    LIST_INSERT_HEAD(&device->registrations, at, place);
    at->copies++;
    transfer->registration = at;
    return true;
}

bool registration_make(struct device *device, struct transfer *transfer)
{
    transfer->registration = create(device, transfer->local, transfer->left, 0, !transfer->write);
    if (transfer->registration)
        transfer->registration->copies = 1;
    else
        transfer->error = errno;
    return transfer->registration;
}

void registration_return(struct registration *registration)
{
    registration->copies--;
    destroy_if_unused(registration);
}
