/* Registering the caller's memory. A registration lives only while it is exposed or a copy uses it.
 * A cached one could name pages that have since been unmapped. */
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
    list_append(device->registrations.next, &made->node);
    return made;
}

static struct registration *find_exposed(const struct device *device, const void *base,
                                         size_t length, uint32_t access)
{
    LIST_EACH (node, &device->registrations) {
        struct registration *const at = CONTAINER_OF(node, struct registration, node);
        if (at->region->addr == base && at->region->length == length && at->access == access)
            return at;
    }
    return NULL;
}

int verbs_expose(void *self, struct weft_link *handle, void *base, size_t length, uint32_t access,
                 struct weft_exposure **exposure)
{
    struct device *const device = ((struct verbs_link *)handle)->device;
    (void)self;
    if (length == 0)
        return -EINVAL;
    access &= WEFT_ACCESS_GET | WEFT_ACCESS_PUT;
    struct registration *at = find_exposed(device, base, length, access);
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
        list_remove(&registration->node);
    destroy_if_unused(registration);
}

/* A copy keeps its registration alive, so it must not share one with remote access: that key would
 * outlive its withdrawal. */
static bool serves(const struct registration *registration, const struct transfer *transfer)
{
    const size_t length = registration->region->length;
    const uintptr_t offset = (uintptr_t)transfer->local - (uintptr_t)registration->region->addr;
    return registration->access == 0 && offset < length && transfer->left <= length - offset &&
           (transfer->write || registration->writable);
}

/* The list has the most recently used first. */
bool registration_borrow(struct device *device, struct transfer *transfer)
{
    LIST_EACH (node, &device->registrations) {
        struct registration *const at = CONTAINER_OF(node, struct registration, node);
        if (!serves(at, transfer))
            continue;
        list_remove(node);
        list_append(device->registrations.next, node);
        at->copies++;
        transfer->registration = at;
        return true;
    }
    return false;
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
