/* The peers' addresses in libfabric's address vectors, and when they are removed.
 *
 * The `efa` fabric numbers the packets between two addresses, and starts again from 0 when an
 * address is inserted anew. So both sides must start again together. Each side gives its record of
 * the other a generation, and names that in every offer and answer. A side that sees the generation
 * change knows that it was forgotten, and removes its addresses too. */
#include <search.h>

#include "ofi.h"

/* An EFA name starts with a GID and a queue pair's number, which a later process may get too. */
enum { EFA_QUEUE_PAIR_SIZE = 16 + 2 };

struct address {
    struct ofi_endpoint *endpoint;
    struct ofi_peer *peer; /* NULL once it only waits for the fabric to end its operations */
    struct list peer_node;
    struct list rails;
    fi_addr_t number;
    uint8_t name[NAME_SIZE];
};

/* ---- Addresses ---- */

/* An endpoint has one address for each remote queue pair. With two, removing the older makes EFA
 * lose the newer, in libfabric 1.17 to at least 2.1. */
static int compare_addresses(const void *first, const void *second)
{
    const struct address *const one = first, *const other = second;
    const bool efa = one->endpoint->route->family == FAMILY_EFA;
    return memcmp(one->name, other->name, efa ? EFA_QUEUE_PAIR_SIZE : NAME_SIZE);
}

static struct address *find_address(const struct address *wanted)
{
    struct address *const *const node =
        tfind(wanted, &wanted->endpoint->addresses, compare_addresses);
    return node ? *node : NULL;
}

static bool numbers_packets(const struct ofi_endpoint *endpoint)
{
    return strcmp(route_kind(endpoint->route), "efa") == 0;
}

static struct rail *rail_at(const struct list *address_node)
{
    return CONTAINER_OF(address_node, struct rail, address_node);
}

/* libfabric leaves undefined what becomes of the operations on an address that is removed. */
static void remove_if_unused(struct address *address)
{
    struct ofi_endpoint *const endpoint = address->endpoint;
    if (address->peer)
        return;
    LIST_EACH (node, &address->rails)
        if (rail_at(node)->in_flight > 0)
            return;
    while (!list_empty(&address->rails))
        rail_at(list_shift(&address->rails))->entry = NULL;
    /* libfabric's `shm` unmaps the peer's memory, and still uses it if that peer sends again. */
    if (endpoint->route->family != FAMILY_OTHER && !endpoint->ofi->closing)
        fi_av_remove(endpoint->av, &address->number, 1, 0);
    tdelete(address, &endpoint->addresses, compare_addresses);
    endpoint->ofi->core->release(endpoint->ofi->core, address, sizeof *address);
}

/* The other end of any link that still uses them is gone. */
static void drop_addresses(struct ofi_peer *peer)
{
    while (!list_empty(&peer->addresses)) {
        struct address *const address =
            CONTAINER_OF(list_shift(&peer->addresses), struct address, peer_node);
        address->peer = NULL;
        LIST_EACH (node, &address->rails) {
            struct ofi_link *const link = rail_at(node)->link;
            link->peer_gone = true;
            link->lingers = false;
            link->close_packet = 0;
            link_fail(link, ECONNRESET, "the peer no longer knows the link");
        }
        remove_if_unused(address);
    }
}

/* Packets that a peer has sent since it was forgotten may have made the `efa` fabric insert it
 * unasked. Inserting would keep their numbers, and only removing clears them. */
static bool insert(struct address *address, bool may_have_sent)
{
    struct fid_av *const av = address->endpoint->av;
    if (may_have_sent && numbers_packets(address->endpoint) &&
        fi_av_insert(av, address->name, 1, &address->number, 0, NULL) == 1)
        fi_av_remove(av, &address->number, 1, 0);
    return fi_av_insert(av, address->name, 1, &address->number, 0, NULL) == 1;
}

static int create_address(const struct address *wanted, bool may_have_sent, struct address **made)
{
    struct ofi_endpoint *const endpoint = wanted->endpoint;
    const struct weft_core *const core = endpoint->ofi->core;
    struct address *const address = core->allocate(core, sizeof *address);
    if (!address)
        return ENOMEM;
    *address = *wanted;
    list_init(&address->rails);
    const int error = !tsearch(address, &endpoint->addresses, compare_addresses) ? ENOMEM
                      : !insert(address, may_have_sent)                          ? EHOSTUNREACH
                                                                                 : 0;
    if (error) {
        tdelete(address, &endpoint->addresses, compare_addresses);
        core->release(core, address, sizeof *address);
        return error;
    }
    *made = address;
    return 0;
}

static void start_generation(struct ofi *ofi, struct ofi_peer *peer)
{
    ofi->generations += 1 + (ofi->generations == UINT32_MAX);
    peer->generation = ofi->generations;
}

/* A queue pair that a new peer has shows that its earlier owner has closed. */
static void make_room(const struct ofi_peer *peer, const struct address *wanted)
{
    struct address *const found = find_address(wanted);
    if (found && !found->peer) {
        remove_if_unused(found);
    } else if (found && found->peer != peer) {
        start_generation(wanted->endpoint->ofi, found->peer);
        drop_addresses(found->peer);
    }
}

int rail_connect(struct rail *rail, const uint8_t *name, size_t length)
{
    struct ofi_peer *const peer = rail->link->peer;
    struct address wanted = {rail->endpoint};
    memcpy(wanted.name, name, length);
    make_room(peer, &wanted);
    struct address *address = find_address(&wanted);
    if (address && (memcmp(address->name, wanted.name, NAME_SIZE) != 0 ||
                    (!address->peer && numbers_packets(rail->endpoint))))
        return EBUSY;
    const int error = address ? 0 : create_address(&wanted, peer->was_forgotten, &address);
    if (error)
        return error;
    if (!address->peer)
        list_append(&peer->addresses, &address->peer_node);
    address->peer = peer;
    list_append(&address->rails, &rail->address_node);
    rail->entry = address;
    rail->address = address->number;
    return 0;
}

void rail_disconnect(struct rail *rail)
{
    if (!rail->entry)
        return;
    list_remove(&rail->address_node);
    remove_if_unused(rail->entry);
}

/* ---- Peers ---- */

static int compare_peers(const void *first, const void *second)
{
    const struct ofi_peer *const one = first, *const other = second;
    return memcmp(one->guid, other->guid, WEFT_GUID_SIZE);
}

static struct ofi_peer *create_peer(struct ofi *ofi, const struct ofi_peer *wanted)
{
    struct ofi_peer *const peer = ofi->core->allocate(ofi->core, sizeof *peer);
    if (!peer)
        return NULL;
    *peer = *wanted;
    list_init(&peer->addresses);
    list_init(&peer->idle_node);
    start_generation(ofi, peer);
    if (tsearch(peer, &ofi->peers, compare_peers))
        return peer;
    ofi->core->release(ofi->core, peer, sizeof *peer);
    return NULL;
}

bool link_join_peer(struct ofi_link *link, const uint8_t guid[WEFT_GUID_SIZE])
{
    struct ofi_peer wanted = {0};
    memcpy(wanted.guid, guid, WEFT_GUID_SIZE);
    struct ofi_peer *const *const node = tfind(&wanted, &link->ofi->peers, compare_peers);
    link->peer = node ? *node : create_peer(link->ofi, &wanted);
    if (!link->peer)
        return false;
    link->peer->links++;
    list_remove(&link->peer->idle_node);
    return true;
}

void link_leave_peer(struct ofi_link *link)
{
    struct ofi_peer *const peer = link->peer;
    link->peer = NULL;
    if (!peer || --peer->links > 0)
        return;
    const uint64_t now = clock_now();
    peer->forget_at = now + MIN(link->ofi->peer_timeout, NEVER - now);
    list_append(&link->ofi->idle_peers, &peer->idle_node);
}

void peer_compare_generations(struct ofi_peer *peer, uint32_t its_own, uint32_t ours_as_it_knows)
{
    if (its_own != peer->remote_generation)
        drop_addresses(peer);
    peer->remote_generation = its_own;
    if (peer->first_remote_generation == 0)
        peer->first_remote_generation = its_own;
    peer->was_forgotten |= ours_as_it_knows != 0 && ours_as_it_knows != peer->generation;
}

uint64_t peers_forget(struct ofi *ofi, uint64_t now)
{
    LIST_EACH (node, &ofi->idle_peers) {
        struct ofi_peer *const peer = CONTAINER_OF(node, struct ofi_peer, idle_node);
        if (peer->forget_at > now)
            return peer->forget_at;
        drop_addresses(peer);
        list_remove(node);
        tdelete(peer, &ofi->peers, compare_peers);
        ofi->core->release(ofi->core, peer, sizeof *peer);
    }
    return NEVER;
}
