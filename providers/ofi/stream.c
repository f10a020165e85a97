/* A link's bytes as numbered packets: sending within a window, and putting them back in order.
 * There is no send queue, so whatever `send` has taken has been posted to libfabric. */
#include "ofi.h"

enum { ACK_AFTER = WINDOW / 4 };

/* A copy of a packet that arrived out of order. Holding its receive buffer instead could leave none
 * for the packets before it. */
struct early {
    struct early *next;
    uint32_t number;
    enum packet_kind kind;
    size_t length;
    uint8_t bytes[];
};

/* The payload is in next_packet() already. */
static bool post(struct ofi_link *link, enum packet_kind kind, size_t length)
{
    struct packet *const packet = next_packet(link->rails);
    const struct header header = {link->peer_secret, link->peer_slot, htole32(kind),
                                  htole32(link->sent), htole32(link->expected)};
    memcpy(packet->bytes, &header, sizeof header);
    const ssize_t result =
        fi_send(link->rails->endpoint->ep, packet->bytes, sizeof header + length,
                link->rails->endpoint->pool_descriptor, link->rails->address, packet);
    if (!rail_posted(link->rails, result, FOR_SEND, NULL))
        return false;
    link->ack_sent = link->expected;
    link->sent += kind == PACKET_DATA;
    return true;
}

static bool window_is_open(const struct ofi_link *link)
{
    return link->sent - link->acknowledged < WINDOW;
}

static bool may_send(const struct ofi_link *link)
{
    return link->state == LINK_OPEN && window_is_open(link) && rail_may_post(link->rails);
}

size_t ofi_send(void *self, struct weft_link *handle, const struct iovec *parts, size_t count,
                uint32_t flags)
{
    (void)flags;
    struct ofi_link *const link = (struct ofi_link *)handle;
    struct cursor at = {parts, parts + count, 0};
    size_t taken = 0;
    bool refused = false;
    while (!refused && cursor_has_more(&at) && may_send(link)) {
        const size_t length =
            cursor_gather(&at, next_packet(link->rails)->bytes + sizeof(struct header),
                          link->rails->endpoint->packet_size - sizeof(struct header));
        refused = !post(link, PACKET_DATA, length);
        taken += refused ? 0 : length;
    }
    if (refused || cursor_has_more(&at)) {
        link->blocked = true;
        link_wait(link);
    }
    request_progress(self);
    return taken;
}

void link_send_close(struct ofi_link *link)
{
    if (link->close_packet && link->rails->endpoint->free_count > 0 &&
        post(link, link->close_packet, 0))
        link->close_packet = 0;
}

void packet_completed(struct packet *packet, int error)
{
    struct rail *const rail = packet->rail;
    struct ofi_link *const link = rail->link;
    if (packet->purpose == FOR_COPY)
        copy_fragment_ended(packet, error);
    else if (packet->purpose == FOR_PROBE)
        probe_ended(rail, error);
    else if (error)
        link_fail(link, error, "a packet was not delivered");
    rail->endpoint->free[rail->endpoint->free_count++] = packet;
    rail->endpoint->abandoned -= link->state == LINK_ENDED;
    rail->in_flight--;
    if (--link->in_flight == 0 && link->state == LINK_ENDED)
        link_wait(link);
}

static void peer_closed(struct ofi_link *link, int error)
{
    link->peer_gone = true;
    link->lingers = false;
    link->close_packet = 0;
    link_fail(link, error, "the peer ended the link");
}

static void deliver(struct ofi_link *link, enum packet_kind kind, const uint8_t *bytes,
                    size_t length)
{
    link->expected++;
    if (kind == PACKET_END)
        peer_closed(link, 0);
    else
        link->ofi->core->received(&link->link, bytes, length);
}

static void drop_first_early(struct ofi_link *link)
{
    const struct weft_core *const core = link->ofi->core;
    struct early *const early = link->early;
    link->early = early->next;
    core->release(core, early, sizeof *early + early->length);
}

void link_drop_early(struct ofi_link *link)
{
    while (link->early)
        drop_first_early(link);
}

static void keep_early(struct ofi_link *link, uint32_t number, enum packet_kind kind,
                       const uint8_t *bytes, size_t length)
{
    const struct weft_core *const core = link->ofi->core;
    struct early **at = &link->early;
    while (*at && (*at)->number - link->expected < number - link->expected)
        at = &(*at)->next;
    if (number - link->expected > WINDOW || (*at && (*at)->number == number)) {
        link_fail(link, EPROTO, "a packet came twice, or outside the window,");
        return;
    }
    struct early *const early = core->allocate(core, sizeof *early + length);
    if (!early) {
        link_fail(link, ENOMEM, "an early packet could not be kept");
        return;
    }
    *early = (struct early){*at, number, kind, length};
    memcpy(early->bytes, bytes, length);
    *at = early;
}

static bool ack_is_due(const struct ofi_link *link)
{
    return link->expected - link->ack_sent >= ACK_AFTER;
}

static void take_numbered(struct ofi_link *link, uint32_t number, enum packet_kind kind,
                          const uint8_t *bytes, size_t length)
{
    if (number != link->expected) {
        keep_early(link, number, kind, bytes, length);
        return;
    }
    deliver(link, kind, bytes, length);
    while (link->early && link->early->number == link->expected && link->state == LINK_OPEN) {
        deliver(link, link->early->kind, link->early->bytes, link->early->length);
        drop_first_early(link);
    }
    if (ack_is_due(link))
        link_wait(link);
}

void packet_arrived(struct ofi_endpoint *endpoint, const uint8_t *bytes, size_t length)
{
    const struct ofi *const ofi = endpoint->ofi;
    struct header header;
    if (length < sizeof header || length > PACKET_SIZE)
        return;
    memcpy(&header, bytes, sizeof header);
    const uint32_t slot = le32toh(header.slot), kind = le32toh(header.kind);
    struct ofi_link *const link = slot < ofi->slot_count ? ofi->links[slot] : NULL;
    if (!link || link->secret != header.secret || link->rails->address == FI_ADDR_NOTAVAIL)
        return;
    if (kind == PACKET_RESET || (kind == PACKET_END && link->state != LINK_OPEN))
        peer_closed(link, ECONNRESET);
    if (link->state != LINK_OPEN)
        return;
    /* An acknowledgement that was overtaken falls outside this range. */
    const uint32_t expected = le32toh(header.expected);
    if (expected - link->acknowledged <= link->sent - link->acknowledged) {
        link->acknowledged = expected;
        if (link->blocked)
            link_wait(link);
    }
    if (kind == PACKET_DATA || kind == PACKET_END)
        take_numbered(link, le32toh(header.number), kind, bytes + sizeof header,
                      length - sizeof header);
    else if (kind != PACKET_ACK)
        link_fail(link, EPROTO, "a packet of an unknown kind came");
}

static void serve_open(struct ofi_link *link)
{
    if (ack_is_due(link) && link->rails->endpoint->free_count > 0)
        post(link, PACKET_ACK, 0);
    copies_continue(link);
    if (link->blocked && may_send(link)) {
        link->blocked = false;
        link->ofi->core->link_writable(&link->link);
    }
}

bool link_has_work(const struct ofi_link *link)
{
    if (link->state == LINK_OPEN)
        return ack_is_due(link) || link->unstarted || (link->blocked && window_is_open(link));
    return link->state == LINK_FAILED || link->close_packet;
}

bool link_serve(struct ofi_link *link, uint64_t now)
{
    const uint32_t in_flight = link->in_flight;
    if (link->state == LINK_FAILED) {
        link->state = LINK_DOWN;
        if (link->error)
            explain_link(link);
        link->ofi->core->link_down(&link->link, link->error);
        return true;
    }
    if (now < link->retry_at)
        return false;
    if (link->state == LINK_OPEN)
        serve_open(link);
    else if (now > link->ended_at && now - link->ended_at > link->ofi->peer_timeout)
        link->close_packet = 0;
    else
        link_send_close(link);
    return link->in_flight != in_flight || link->state == LINK_FAILED;
}
