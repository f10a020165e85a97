/* Reading completion queues, and giving each waiting link a turn. */
#include "ofi.h"

enum { COMPLETIONS_AT_ONCE = 32 };

static bool take_error(struct ofi_endpoint *endpoint)
{
    struct fi_cq_err_entry entry = {0};
    char text[256] = "";
    if (fi_cq_readerr(endpoint->cq, &entry, 0) != 1)
        return false;
    const char *const detail =
        fi_cq_strerror(endpoint->cq, entry.prov_errno, entry.err_data, text, sizeof text);
    endpoint->ofi->core->log(endpoint->ofi->core, WEFT_LOG_INFO,
                             "ofi: an operation failed: %s (%s)", fi_strerror(entry.err),
                             detail ? detail : "");
    struct packet *const packet = entry.op_context;
    /* Layered providers also report failures of their own operations. */
    if ((uintptr_t)packet - (uintptr_t)endpoint->packets >= sizeof endpoint->packets)
        return true;
    /* This is how EFA says that a peer has stopped answering. */
    const bool silent = endpoint->route->family == FAMILY_EFA && entry.err == FI_ECONNABORTED;
    if (packet->rail)
        packet_completed(packet, silent ? ETIMEDOUT : errno_of(entry.err));
    else
        endpoint->unposted[endpoint->unposted_count++] = packet;
    return true;
}

bool endpoint_poll(struct ofi_endpoint *endpoint)
{
    struct fi_cq_msg_entry entries[COMPLETIONS_AT_ONCE];
    /* Receive buffers are reposted one poll late, so that a reply does not wait for that. */
    endpoint_post_receives(endpoint);
    const ssize_t count = fi_cq_read(endpoint->cq, entries, COMPLETIONS_AT_ONCE);
    if (count == -FI_EAVAIL)
        return take_error(endpoint);
    for (ssize_t i = 0; i < count; i++) {
        struct packet *const packet = entries[i].op_context;
        if (packet->rail) {
            packet_completed(packet, 0);
        } else {
            packet_arrived(endpoint, packet->bytes, entries[i].len);
            endpoint->unposted[endpoint->unposted_count++] = packet;
        }
    }
    return count > 0;
}

/* An event names no peer. If one peer is the cause, its link's own packets fail too. Anything else
 * may have cost any link a packet. */
bool endpoint_check_events(struct ofi_endpoint *endpoint)
{
    const struct ofi *const ofi = endpoint->ofi;
    const int error = endpoint_take_event(endpoint);
    if (error == 0 || error == ECONNABORTED || error == EHOSTUNREACH || error == ENOTCONN)
        return error != 0;
    for (uint32_t slot = 0; slot < ofi->slot_count; slot++)
        if (ofi->links[slot] && ofi->links[slot]->rails->endpoint == endpoint)
            link_fail(ofi->links[slot], error, "libfabric failed");
    return true;
}

bool links_serve(struct ofi *ofi, uint64_t now)
{
    const struct list *const last = ofi->waiting.prev;
    bool worked = false, more = true;
    for (struct list *node = ofi->waiting.next, *next; more; node = next) {
        struct ofi_link *const link = CONTAINER_OF(node, struct ofi_link, waiting_node);
        const bool moved = link_serve(link, now), stays = link_has_work(link);
        worked |= moved;
        more = node != last;
        next = node->next;
        if (stays && !moved)
            continue;
        /* A link that has had its turn goes to the back. */
        list_remove(node);
        if (stays)
            link_wait(link);
        else if (link->state == LINK_ENDED && link->in_flight == 0)
            link_free(link);
    }
    return worked;
}
