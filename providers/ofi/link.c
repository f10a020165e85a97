/* Making links from offers, and ending them. */
#include <stdio.h>
#include <sys/random.h>

#include "ofi.h"

enum {
    FIRST_SLOTS = 16,
    COPY_FROM = 1 << 20, /* both sides register their buffers for each such message */
};

/* An offer or its answer; little-endian. */
struct terms {
    uint32_t version;
    uint32_t abilities;
    uint64_t secret;
    uint32_t slot;
    uint32_t format; /* of `name`, as libfabric numbers them */
    char kind[48];
    uint8_t name[NAME_SIZE];
};
_Static_assert(sizeof(struct terms) == 136, "terms have no padding");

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

static void write_terms(const struct ofi_link *link, struct weft_offer *offer)
{
    const struct rail *const rail = link->rail;
    struct terms terms = {
        .version = htole32(OFFER_VERSION),
        .abilities = htole32(rail->abilities),
        .secret = link->secret,
        .slot = htole32(link->slot),
        .format = htole32(rail->way->info->addr_format),
    };
    snprintf(terms.kind, sizeof terms.kind, "%s", way_kind(rail->way));
    memcpy(terms.name, rail->name, rail->name_length);
    memcpy(offer->bytes, &terms, sizeof terms);
    offer->length = sizeof terms;
}

static int read_terms(const struct weft_core *core, const struct weft_offer *offer,
                      struct terms *terms)
{
    memcpy(terms, offer->bytes, sizeof *terms);
    if (offer->length < sizeof *terms || le32toh(terms->version) != OFFER_VERSION ||
        terms->kind[sizeof terms->kind - 1] != '\0' ||
        (le32toh(terms->format) == FI_ADDR_STR && !memchr(terms->name, 0, sizeof terms->name)))
        return refuse_offer(core, offer);
    return 0;
}

static int link_create(struct ofi *ofi, struct way *way, const struct weft_route *beside,
                       struct weft_link **made, struct weft_offer *offer)
{
    const struct weft_core *const core = ofi->core;
    uint64_t secret;
    const int result = rail_open(ofi, way);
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
        .rail = way->rail,
        .address = FI_ADDR_NOTAVAIL,
        .secret = secret,
        .slot = ofi->next_slot,
        .beside = beside->remote,
    };
    TAILQ_INIT(&link->copies);
    ofi->links[link->slot] = link;
    ofi->link_count++;
    ofi->last_work = clock_now();
    ofi_stir(ofi);
    write_terms(link, offer);
    *made = &link->link;
    return 0;
}

void link_free(struct ofi_link *link)
{
    struct ofi *const ofi = link->rail->ofi;
    if (link->waiting)
        TAILQ_REMOVE(&ofi->waiting, link, place);
    copies_free(link);
    ofi->links[link->slot] = NULL;
    ofi->link_count--;
    ofi->core->release(ofi->core, link, sizeof *link);
}

/* The address stays in libfabric's table for good: its providers number the packets between two
 * endpoints, and a later link would hang if only one side had started afresh. */
static int link_join(struct ofi_link *link, const struct terms *terms)
{
    const struct rail *const rail = link->rail;
    const struct weft_core *const core = rail->ofi->core;
    union weft_socket_address host;
    memcpy(&host, terms->name, sizeof host);
    if (strcmp(terms->kind, way_kind(rail->way)) != 0 ||
        le32toh(terms->format) != rail->way->info->addr_format)
        return core->fail(core, -EPROTO, "the peer answered an offer of %s with another fabric.",
                          way_kind(rail->way));
    if (rail->way->family == FAMILY_SOCKETS && !same_host(&host, &link->beside))
        return core->fail(core, -EHOSTUNREACH,
                          "the peer offers %s at another address than the one it was reached at, "
                          "as behind NAT. Use weft's tcp there.",
                          way_kind(rail->way));
    if (host.any.sa_family == AF_INET6 && rail->way->family == FAMILY_SOCKETS)
        host.v6.sin6_scope_id = link->beside.v6.sin6_scope_id;
    memcpy(link->peer_name, terms->name, sizeof link->peer_name);
    memcpy(link->peer_name, &host, sizeof host);
    if (fi_av_insert(rail->av, link->peer_name, 1, &link->address, 0, NULL) != 1) {
        link->address = FI_ADDR_NOTAVAIL;
        return core->fail(core, -EHOSTUNREACH,
                          "%s refuses the peer's address. Check that both hosts are on one fabric.",
                          rail->way->info->domain_attr->name);
    }
    link->peer_secret = terms->secret;
    link->peer_slot = terms->slot;
    const uint32_t shared = rail->abilities & le32toh(terms->abilities);
    link->link.abilities = shared ? shared | WEFT_ONE_SIDED : 0;
    return 0;
}

int ofi_offer(void *self, const struct weft_route *beside, uint32_t choice, struct weft_link **link,
              struct weft_offer *offer)
{
    struct ofi *const ofi = self;
    struct way *const way = choice < RAILS_MAX ? way_choose(ofi, beside, choice, NULL, 0) : NULL;
    if (way)
        return link_create(ofi, way, beside, link, offer);
    if (choice > 0)
        return -ENOENT;
    return ofi->core->fail(ofi->core, -ENOENT,
                           "libfabric has no device with the address by which the peer is "
                           "reached. Make ofi_device and if_include agree.");
}

int ofi_answer(void *self, const struct weft_route *beside, const struct weft_offer *offer,
               struct weft_link **link, struct weft_offer *answer)
{
    struct ofi *const ofi = self;
    struct terms terms;
    int result = read_terms(ofi->core, offer, &terms);
    if (result != 0)
        return result;
    struct way *const way = way_choose(ofi, beside, 0, terms.kind, le32toh(terms.format));
    if (!way)
        return ofi->core->fail(ofi->core, -EPROTONOSUPPORT,
                               "one side has %s, and the other no device for the fabric that it "
                               "was offered. Give both the same ofi_provider and ofi_fabric.",
                               way_kind(&ofi->ways[0]));
    result = link_create(ofi, way, beside, link, answer);
    if (result != 0)
        return result;
    result = link_join((struct ofi_link *)*link, &terms);
    if (result != 0)
        link_free((struct ofi_link *)*link);
    return result;
}

int ofi_confirm(void *self, struct weft_link *link, const struct weft_offer *answer)
{
    struct terms terms;
    const int result = read_terms(((struct ofi *)self)->core, answer, &terms);
    return result ? result : link_join((struct ofi_link *)link, &terms);
}

void ofi_disconnect(void *self, struct weft_link *handle, bool abrupt)
{
    struct ofi_link *const link = (struct ofi_link *)handle;
    /* A fabric that has carried nothing would only be left trying to deliver the farewell. */
    const bool reached = link->address != FI_ADDR_NOTAVAIL && (link->sent || link->expected);
    if (reached && !link->peer_gone)
        link->farewell = abrupt || link->state != LINK_OPEN ? PACKET_RESET : PACKET_END;
    link->lingers = link->farewell == PACKET_END;
    link->state = LINK_ENDED;
    link->rail->abandoned += link->in_flight;
    link->ended_at = clock_now();
    link_drop_early(link);
    copies_abandon(link);
    link_say_farewell(link);
    link_wait(link);
    ofi_stir(self);
}

void ofi_describe(void *self, const struct weft_link *handle, char *text, size_t capacity)
{
    (void)self;
    const struct ofi_link *const link = (const struct ofi_link *)handle;
    const struct rail *const rail = link->rail;
    char peer[128] = "";
    size_t size = sizeof peer - 1;
    if (link->address != FI_ADDR_NOTAVAIL)
        fi_av_straddr(rail->av, link->peer_name, peer, &size);
    const char *const scheme_end = strstr(peer, "://");
    snprintf(text, capacity, "%s %s%s%s", way_kind(rail->way), rail->way->info->domain_attr->name,
             *peer ? " to " : "", scheme_end ? scheme_end + 3 : peer);
}
