/* Reads and writes of a peer's memory by the hardware, in fragments that are striped over rails. */
#include <rdma/fi_rma.h>

#include "ofi.h"

struct copy {
    struct list node;
    struct registrations registrations; /* none if the data is staged in a packet */
    struct remote_memory remote;
    uint8_t *local;
    size_t length, posted;
    uint64_t token;
    uint32_t fragments; /* in flight */
    int error;
    bool write;
};

static bool is_staged(const struct copy *copy)
{
    return !copy->registrations.on[0];
}

static ssize_t post_rma(const struct rail *rail, bool write, struct iovec local, void *descriptor,
                        uint64_t address, uint32_t key)
{
    const struct fi_rma_iov remote = {address, local.iov_len, key};
    const struct fi_msg_rma message = {&local, &descriptor,      1, rail->address, &remote,
                                       1,      next_packet(rail)};
    return write ? fi_writemsg(rail->endpoint->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                 : fi_readmsg(rail->endpoint->ep, &message, FI_COMPLETION);
}

/* ---- Rails ---- */

static void probe(struct rail *rail)
{
    const struct ofi_endpoint *const endpoint = rail->endpoint;
    if (rail->state != RAIL_UNTESTED || !rail_may_post(rail))
        return;
    const struct iovec sink = {endpoint->probe_sink, sizeof *endpoint->probe_sink};
    const ssize_t result = post_rma(rail, false, sink, fi_mr_desc(endpoint->probe_region),
                                    rail->link->probe_address, rail->probe_key);
    /* The link does not pause or fail for a further card that refuses. */
    if ((result == 0 || rail == rail->link->rails) && rail_posted(rail, result, FOR_PROBE, NULL))
        rail->state = RAIL_PROBING;
}

static void rail_fail(struct rail *rail, int error)
{
    if (rail == rail->link->rails) {
        link_fail(rail->link, error, "a copy failed");
    } else if (rail->state != RAIL_DOWN && rail->link->state == LINK_OPEN) {
        rail->state = RAIL_DOWN;
        warn_of_rail(rail, error);
    }
}

void probe_ended(struct rail *rail, int error)
{
    if (error)
        rail_fail(rail, error);
    else
        rail->state = RAIL_UP;
}

/* The least busy of those that can take the copy's next fragment now, or NULL. */
static struct rail *choose_rail(struct ofi_link *link, const struct copy *copy)
{
    struct rail *best = NULL;
    for (uint32_t i = 0; i < link->rail_count; i++) {
        struct rail *const rail = &link->rails[i];
        if (i > 0 && !copy->registrations.on[i])
            continue;
        probe(rail);
        if (rail->state == RAIL_UP && rail_may_post(rail) &&
            (!best || rail->in_flight < best->in_flight))
            best = rail;
    }
    return best;
}

/* ---- Starting ---- */

static bool post_fragment(struct rail *rail, struct copy *copy)
{
    const struct ofi_endpoint *const endpoint = rail->endpoint;
    const size_t index = (size_t)(rail - rail->link->rails);
    const size_t longest = MIN(endpoint->route->info->ep_attr->max_msg_size, FRAGMENT_SIZE);
    struct iovec local = {next_packet(rail)->bytes, MIN(copy->length - copy->posted, longest)};
    void *descriptor = endpoint->pool_descriptor;
    if (!is_staged(copy)) {
        local.iov_base = copy->local + copy->posted;
        descriptor = fi_mr_desc(copy->registrations.on[index]->region);
    } else if (copy->write) {
        memcpy(local.iov_base, copy->local, copy->length);
    }
    const ssize_t result = post_rma(rail, copy->write, local, descriptor,
                                    copy->remote.address + copy->posted, copy->remote.keys[index]);
    if (!rail_posted(rail, result, FOR_COPY, copy))
        return false;
    copy->posted += local.iov_len;
    copy->fragments++;
    return true;
}

/* Posts no more of it. */
static void pass_over(struct ofi_link *link, struct copy *copy)
{
    copy->posted = copy->length;
    if (link->unstarted == copy)
        link->unstarted = copy->node.next == &link->copies
                              ? NULL
                              : CONTAINER_OF(copy->node.next, struct copy, node);
}

/* By another link, which has ended under a copy of the same memory. */
static bool is_revoked(const struct copy *copy)
{
    for (size_t i = 0; i < RAILS_MAX; i++)
        if (copy->registrations.on[i] && !copy->registrations.on[i]->region)
            return true;
    return false;
}

static void post_fragments(struct ofi_link *link)
{
    for (struct copy *copy; (copy = link->unstarted) && link->state == LINK_OPEN;) {
        struct rail *const rail = is_revoked(copy) ? NULL : choose_rail(link, copy);
        if (!rail || !post_fragment(rail, copy))
            break;
        if (copy->posted == copy->length)
            pass_over(link, copy);
    }
    if (link->unstarted)
        link_wait(link);
}

int ofi_copy(void *self, struct weft_link *handle, const struct weft_copy *request)
{
    struct ofi *const ofi = self;
    struct ofi_link *const link = (struct ofi_link *)handle;
    if (!(handle->abilities & (request->write ? WEFT_CAN_WRITE : WEFT_CAN_READ)))
        return -EOPNOTSUPP;
    struct copy *const copy = ofi->core->allocate(ofi->core, sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = (struct copy){.local = request->local,
                          .length = request->length,
                          .token = request->token,
                          .write = request->write};
    int result = remote_memory_of(request, &copy->remote);
    if (result == 0)
        result =
            registrations_for_copy(link, request, copy->remote.key_count, &copy->registrations);
    if (result != 0) {
        ofi->core->release(ofi->core, copy, sizeof *copy);
        return result;
    }
    list_append(&link->copies, &copy->node);
    if (!link->unstarted) {
        link->unstarted = copy;
        post_fragments(link);
    }
    request_progress(ofi);
    return 0;
}

/* ---- Ending ---- */

static void copy_free(struct ofi *ofi, struct copy *copy)
{
    list_remove(&copy->node);
    registrations_release(ofi, &copy->registrations);
    ofi->core->release(ofi->core, copy, sizeof *copy);
}

/* Takes the outcome of a part of the copy, and reports the whole if that was the last. */
static void settle(struct ofi_link *link, struct copy *copy, int error)
{
    if (error) {
        copy->error = error;
        pass_over(link, copy);
    }
    if (copy->fragments > 0 || copy->posted < copy->length)
        return;
    const uint64_t token = copy->token;
    error = copy->error;
    copy_free(link->ofi, copy);
    link->ofi->core->copied(&link->link, token, error);
}

void copies_continue(struct ofi_link *link)
{
    if (link->unstarted && is_revoked(link->unstarted))
        settle(link, link->unstarted, ECANCELED);
    post_fragments(link);
}

void copy_fragment_ended(const struct packet *packet, int error)
{
    struct rail *const rail = packet->rail;
    struct ofi_link *const link = rail->link;
    struct copy *const copy = packet->copy;
    /* On EFA, a copy that the target refuses harms nothing else. Any other error means that the
     * rail is broken, and that a write may yet land. */
    if (error &&
        (rail->endpoint->route->family != FAMILY_EFA || (error != EINVAL && error != EACCES))) {
        rail_fail(rail, error);
        if (copy->write)
            link_fail(link, ECONNRESET, "a write by a further card failed");
    }
    copy->fragments--;
    if (link->state != LINK_OPEN)
        return;
    if (!error && !copy->write && is_staged(copy))
        memcpy(copy->local, packet->bytes, copy->length);
    settle(link, copy, error);
}

/* A posted copy cannot be canceled, but it fails once its local memory is not registered. */
void copies_abandon(struct ofi_link *link)
{
    link->unstarted = NULL;
    LIST_EACH (node, &link->copies) {
        struct copy *const copy = CONTAINER_OF(node, struct copy, node);
        if (copy->fragments > 0)
            registrations_revoke(link->ofi, &copy->registrations);
        registrations_release(link->ofi, &copy->registrations);
    }
}

void copies_free(struct ofi_link *link)
{
    LIST_EACH (node, &link->copies)
        copy_free(link->ofi, CONTAINER_OF(node, struct copy, node));
}
