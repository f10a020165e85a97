/* Making links from offers, and ending them. */
#include <stdio.h>
#include <sys/random.h>

#include "ofi.h"

enum {
    FIRST_SLOTS = 16,
    COPY_FROM = 1 << 20, /* both sides register their buffers for each such message */
    EFA_NAME_SIZE = 32,
};

/* An offer or its answer; little-endian. */
struct parameters {
    uint32_t version;
    uint32_t abilities;
    uint64_t secret;
    uint32_t slot;
    uint32_t format; /* of `name`, as libfabric numbers them */
    char kind[32];
    uint32_t generation, known_generation; /* the sender's; the receiver's when first seen */
    uint32_t turn; /* how many better EFA cards the offer has passed over; the answer does alike */
    uint32_t rail_count;
    uint8_t name[NAME_SIZE];
    uint8_t further_names[RAILS_MAX - 1][EFA_NAME_SIZE];
    uint64_t probe_address;
    uint32_t probe_keys[RAILS_MAX];
};
_Static_assert(sizeof(struct parameters) == WEFT_OFFER_MAX, "parameters fit, with no padding");

static bool make_slot(struct ofi *ofi)
{
    const struct weft_core *const core = ofi->core;
    if (ofi->link_count < ofi->slot_count)
        return true;
    const uint32_t count = MAX(2 * ofi->slot_count, FIRST_SLOTS);
    struct ofi_link **const links = core->allocate(core, count * sizeof(struct ofi_link *));
    if (!links)
        return false;
    if (ofi->links) {
        memcpy(links, ofi->links, ofi->slot_count * sizeof(struct ofi_link *));
        core->release(core, ofi->links, ofi->slot_count * sizeof(struct ofi_link *));
    }
    ofi->links = links;
    ofi->slot_count = count;
    return true;
}

static void write_parameters(const struct ofi_link *link, uint32_t turn, struct weft_offer *offer)
{
    const struct ofi_endpoint *const endpoint = link->rails->endpoint;
    struct parameters parameters = {
        .version = htole32(OFFER_VERSION),
        .abilities = htole32(endpoint->abilities),
        .secret = link->secret,
        .slot = htole32(link->slot),
        .format = htole32(endpoint->route->info->addr_format),
        .generation = htole32(link->peer->generation),
        .known_generation = htole32(link->peer->first_remote_generation),
        .turn = htole32(turn),
        .rail_count = htole32(link->rail_count),
        .probe_address = htole64((uintptr_t)&link->ofi->probe_page->source),
    };
    for (uint32_t i = 0; i < link->rail_count && endpoint->abilities; i++) {
        const struct ofi_endpoint *const card = link->rails[i].endpoint;
        parameters.probe_keys[i] = htole32((uint32_t)fi_mr_key(card->probe_region));
        if (i > 0)
            memcpy(parameters.further_names[i - 1], card->name, EFA_NAME_SIZE);
    }
    snprintf(parameters.kind, sizeof parameters.kind, "%s", route_kind(endpoint->route));
    memcpy(parameters.name, endpoint->name, endpoint->name_length);
    memcpy(offer->bytes, &parameters, sizeof parameters);
    offer->length = sizeof parameters;
}

static int read_parameters(const struct weft_core *core, const struct weft_offer *offer,
                           struct parameters *parameters)
{
    memcpy(parameters, offer->bytes, sizeof *parameters);
    if (offer->length < sizeof *parameters || le32toh(parameters->version) != OFFER_VERSION ||
        parameters->kind[sizeof parameters->kind - 1] != '\0' || parameters->rail_count == 0 ||
        (le32toh(parameters->format) == FI_ADDR_STR &&
         !memchr(parameters->name, 0, sizeof parameters->name)))
        return refuse_offer(core, offer);
    return 0;
}

/* The link copies on the next EFA cards too. One that does not open is left out from now on. */
static void add_rails(struct ofi_link *link, struct route *const *routes, size_t count,
                      uint32_t turn)
{
    const struct ofi_endpoint *const first = link->rails->endpoint;
    if (first->route->family != FAMILY_EFA || !first->abilities)
        return;
    for (size_t i = 1; i < count && link->rail_count < link->ofi->rails_max; i++) {
        struct route *const route = routes[(turn + i) % count];
        route->failed = endpoint_open(link->ofi, route) != 0;
        if (!route->failed && route->endpoint->abilities == first->abilities)
            link->rails[link->rail_count++] =
                (struct rail){link, route->endpoint, FI_ADDR_NOTAVAIL};
    }
}

/* `routes` are all of one kind, and that at `turn` carries the packets. */
static int link_create(struct ofi *ofi, struct route *const *routes, size_t count, uint32_t turn,
                       const struct weft_route *ip_route, struct weft_link **made,
                       struct weft_offer *offer)
{
    const struct weft_core *const core = ofi->core;
    struct route *const route = routes[turn];
    uint64_t secret;
    const int result = endpoint_open(ofi, route);
    if (result != 0)
        return result;
    if (getrandom(&secret, sizeof secret, 0) != sizeof secret)
        return core->fail(core, -EIO, "cannot get random bytes: %m");
    struct ofi_link *const link = make_slot(ofi) ? core->allocate(core, sizeof *link) : NULL;
    if (!link)
        return core->fail(core, -ENOMEM, "out of memory");
    while (ofi->links[ofi->next_slot])
        ofi->next_slot = (ofi->next_slot + 1) % ofi->slot_count;
    *link = (struct ofi_link){
        .link.copy_from = COPY_FROM,
        .ofi = ofi,
        .rails = {{link, route->endpoint, FI_ADDR_NOTAVAIL}},
        .rail_count = 1,
        .secret = secret,
        .slot = ofi->next_slot,
        .peer_ip = ip_route->remote,
    };
    if (!link_join_peer(link, ip_route->guid)) {
        core->release(core, link, sizeof *link);
        return core->fail(core, -ENOMEM, "out of memory");
    }
    list_init(&link->waiting_node);
    list_init(&link->copies);
    ofi->links[link->slot] = link;
    ofi->link_count++;
    ofi->last_work = clock_now();
    request_progress(ofi);
    add_rails(link, routes, count, turn);
    write_parameters(link, turn, offer);
    *made = &link->link;
    return 0;
}

void link_free(struct ofi_link *link)
{
    struct ofi *const ofi = link->ofi;
    list_remove(&link->waiting_node);
    copies_free(link);
    link_leave_peer(link);
    for (uint32_t i = 0; i < link->rail_count; i++)
        rail_disconnect(&link->rails[i]);
    ofi->links[link->slot] = NULL;
    ofi->link_count--;
    ofi->core->release(ofi->core, link, sizeof *link);
}

static void connect_rails(struct ofi_link *link, const struct parameters *parameters)
{
    link->probe_address = le64toh(parameters->probe_address);
    link->rail_count = MIN(link->rail_count, le32toh(parameters->rail_count));
    for (uint32_t i = 0; i < link->rail_count; i++) {
        struct rail *const rail = &link->rails[i];
        rail->probe_key = le32toh(parameters->probe_keys[i]);
        if (i > 0 && rail_connect(rail, parameters->further_names[i - 1], EFA_NAME_SIZE) != 0)
            rail->state = RAIL_DOWN;
    }
}

static int link_connect(struct ofi_link *link, const struct parameters *parameters)
{
    struct ofi_endpoint *const endpoint = link->rails->endpoint;
    const struct weft_core *const core = endpoint->ofi->core;
    union weft_socket_address host;
    memcpy(&host, parameters->name, sizeof host);
    if (strcmp(parameters->kind, route_kind(endpoint->route)) != 0 ||
        le32toh(parameters->format) != endpoint->route->info->addr_format)
        return core->fail(core, -EPROTO, "the peer answered an offer of %s with another fabric.",
                          route_kind(endpoint->route));
    if (endpoint->route->family == FAMILY_SOCKETS && !same_host(&host, &link->peer_ip))
        return core->fail(core, -EHOSTUNREACH,
                          "the peer offers %s at another address than the one it was reached at, "
                          "as behind NAT. Use weft's tcp there.",
                          route_kind(endpoint->route));
    if (host.any.sa_family == AF_INET6 && endpoint->route->family == FAMILY_SOCKETS)
        host.v6.sin6_scope_id = link->peer_ip.v6.sin6_scope_id;
    const int result = endpoint_make_pool(endpoint);
    if (result != 0)
        return result;
    memcpy(link->peer_name, parameters->name, sizeof link->peer_name);
    memcpy(link->peer_name, &host, sizeof host);
    peer_compare_generations(link->peer, le32toh(parameters->generation),
                             le32toh(parameters->known_generation));
    const int error = rail_connect(link->rails, link->peer_name, sizeof link->peer_name);
    if (error)
        return explain_address(endpoint, error);
    link->peer_secret = parameters->secret;
    link->peer_slot = parameters->slot;
    const uint32_t shared = endpoint->abilities & le32toh(parameters->abilities);
    link->link.abilities = shared ? shared | WEFT_ONE_SIDED : 0;
    connect_rails(link, parameters);
    return 0;
}

int ofi_offer(void *self, const struct weft_route *ip_route, uint32_t choice,
              struct weft_link **link, struct weft_offer *offer)
{
    struct ofi *const ofi = self;
    struct route *routes[ENDPOINTS_MAX];
    if (choice < routes_list(ofi, ip_route, NULL, 0, routes)) {
        const struct route *const chosen = routes[choice];
        const size_t count =
            routes_list(ofi, ip_route, route_kind(chosen), chosen->info->addr_format, routes);
        uint32_t turn = 0;
        while (routes[turn] != chosen)
            turn++;
        return link_create(ofi, routes, count, turn, ip_route, link, offer);
    }
    if (choice > 0)
        return -ENOENT;
    return ofi->core->fail(ofi->core, -ENOENT,
                           "libfabric has no device with the address by which the peer is "
                           "reached. Make ofi_device and if_include agree.");
}

int ofi_answer(void *self, const struct weft_route *ip_route, const struct weft_offer *offer,
               struct weft_link **link, struct weft_offer *answer)
{
    struct ofi *const ofi = self;
    struct parameters parameters;
    int result = read_parameters(ofi->core, offer, &parameters);
    if (result != 0)
        return result;
    struct route *routes[ENDPOINTS_MAX];
    const size_t count =
        routes_list(ofi, ip_route, parameters.kind, le32toh(parameters.format), routes);
    if (count == 0)
        return ofi->core->fail(ofi->core, -EPROTONOSUPPORT,
                               "one side has %s, and the other no device for the fabric that it "
                               "was offered. Give both the same ofi_provider and ofi_fabric.",
                               route_kind(&ofi->routes[0]));
    /* A link may have failed for either side's card, so both sides move on. */
    const uint32_t turn =
        routes[0]->family == FAMILY_EFA ? le32toh(parameters.turn) % (uint32_t)count : 0;
    result = link_create(ofi, routes, count, turn, ip_route, link, answer);
    if (result != 0)
        return result;
    result = link_connect((struct ofi_link *)*link, &parameters);
    if (result != 0)
        link_free((struct ofi_link *)*link);
    return result;
}

int ofi_confirm(void *self, struct weft_link *link, const struct weft_offer *answer)
{
    struct parameters parameters;
    const int result = read_parameters(((struct ofi *)self)->core, answer, &parameters);
    return result ? result : link_connect((struct ofi_link *)link, &parameters);
}

void ofi_disconnect(void *self, struct weft_link *handle, bool abrupt)
{
    struct ofi_link *const link = (struct ofi_link *)handle;
    /* If no packet has passed, the fabric may be dead, and would retry a close packet for ever. */
    const bool reached = link->rails->address != FI_ADDR_NOTAVAIL && (link->sent || link->expected);
    if (reached && !link->peer_gone)
        link->close_packet = abrupt || link->state != LINK_OPEN ? PACKET_RESET : PACKET_END;
    link->lingers = link->close_packet == PACKET_END;
    link->state = LINK_ENDED;
    for (uint32_t i = 0; i < link->rail_count; i++)
        link->rails[i].endpoint->abandoned += link->rails[i].in_flight;
    link->ended_at = clock_now();
    link_leave_peer(link);
    link_drop_early(link);
    copies_abandon(link);
    link_send_close(link);
    link_wait(link);
    request_progress(self);
}
