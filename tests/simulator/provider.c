/* Three providers over the simulated network, one for each way in which links come about. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/probe.h"
#include "network.h"

enum { PORT_NUMBER = 7000 };

static struct end *end_of(struct weft_link *link)
{
    return CONTAINER_OF(link, struct end, link);
}

static int open_port(const struct weft_core *core, void **self, enum weft_reach reach)
{
    struct port *const port = port_of(world.current, reach);
    port->core = core;
    *self = port;
    return WEFT_OK;
}

static int open_by_ip(const struct weft_core *core, void **self)
{
    return open_port(core, self, WEFT_BY_IP);
}

static int open_by_guid(const struct weft_core *core, void **self)
{
    return open_port(core, self, WEFT_BY_GUID);
}

static int open_by_offer(const struct weft_core *core, void **self)
{
    return open_port(core, self, WEFT_BY_OFFER);
}

static void close_port(void *self)
{
    struct port *const port = self;
    port->core = NULL;
    LIST_EACH (node, &port->ends)
        if (CONTAINER_OF(node, struct end, place)->state == END_UNACCEPTED)
            end_close(CONTAINER_OF(node, struct end, place), true);
}

static void disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self;
    if (end_of(link)->state == END_GONE)
        fail("end %u was disconnected twice", end_of(link)->number);
    copies_abandon(end_of(link));
    end_close(end_of(link), abrupt);
}

/* ---- Making links ---- */

static int listen_at(void *self, const union weft_socket_address *addresses, size_t count,
                     uint16_t port)
{
    (void)self, (void)addresses, (void)port;
    return count ? PORT_NUMBER : 0;
}

static void knock(struct end *end, struct port *target)
{
    LIST_EACH (node, &end->port->ends) {
        const struct end *const known = CONTAINER_OF(node, struct end, place);
        tally->crossed_connects += known->state == END_UNACCEPTED && known->other->port == target;
    }
    ends_join(end, end_create(target, end->network));
    end->other->state = END_UNACCEPTED;
}

static int connect_by_ip(void *self, const struct weft_route *route, struct weft_link **link)
{
    struct port *const target = port_of(host_at(&route->remote), WEFT_BY_IP);
    struct end *const end = end_create(self, network_at(&route->remote));
    *link = &end->link;
    tally->firewalled_connects += target->host == world.firewalled;
    if (network_is_out(end->network) || target->host == world.firewalled ||
        route->remote.v4.sin_addr.s_addr !=
            address_of(target->host, end->network).v4.sin_addr.s_addr)
        return 0;
    const bool rejected = world.now < world.hosts[target->host].rejects_until ||
                          world.now < world.hosts[end->port->host].rejects_until;
    tally->refused_connects += rejected;
    if (target->core && !rejected && !world.hosts[target->host].killed)
        knock(end, target);
    else
        end_hears(end, ECONNREFUSED, any_scale(20));
    return 0;
}

static int connect_by_guid(void *self, const struct weft_route *route, struct weft_link **link)
{
    for (unsigned host = 0; host < world.host_count; host++) {
        struct port *const target = port_of(host, WEFT_BY_GUID);
        if (target->core && !world.hosts[host].killed &&
            memcmp(target->core->guid, route->guid, WEFT_GUID_SIZE) == 0) {
            struct end *const end = end_create(self, NETWORKS);
            knock(end, target);
            *link = &end->link;
            return 0;
        }
    }
    return -ECONNREFUSED;
}

static struct end *create_offered(void *self, struct weft_link **link, struct weft_offer *offer)
{
    struct end *const end = end_create(self, NETWORKS);
    end->state = END_OPEN;
    offer->length = sizeof end->number;
    memcpy(offer->bytes, &end->number, sizeof end->number);
    *link = &end->link;
    return end;
}

static int make_offer(void *self, const struct weft_route *beside, uint32_t choice,
                      struct weft_link **link, struct weft_offer *offer)
{
    (void)beside;
    if (choice >= world.networks)
        return -ENOENT;
    tally->offers++;
    create_offered(self, link, offer);
    return 0;
}

static int make_answer(void *self, const struct weft_route *beside, const struct weft_offer *offer,
                       struct weft_link **link, struct weft_offer *answer)
{
    (void)beside;
    unsigned number;
    if (fault_strikes(32))
        return -ENODEV;
    struct end *const end = create_offered(self, link, answer);
    memcpy(&number, offer->bytes, sizeof number);
    ends_join(end, end_numbered(number));
    end->cut = end->other->cut = end->other->state == END_GONE || network_is_out(NETWORKS);
    return 0;
}

static int confirm(void *self, struct weft_link *link, const struct weft_offer *answer)
{
    (void)self, (void)link, (void)answer;
    return fault_strikes(32) ? -ENODEV : 0;
}

/* ---- Moving bytes ---- */

static void append(struct end *end, const void *bytes, size_t length)
{
    if (end->head == end->tail)
        end->head = end->tail = 0;
    if (end->tail + length > end->capacity) {
        end->capacity = 2 * (end->tail + length) + 512;
        uint8_t *const larger = realloc(end->bytes, end->capacity);
        if (!larger)
            fail("out of memory");
        end->bytes = larger;
    }
    memcpy(end->bytes + end->tail, bytes, length);
    end->tail += length;
}

/* Somebody on the path alters the last `length` bytes that are on their way to this end. */
static void tamper(struct end *end, size_t length)
{
    const size_t count = one_in(2) ? length : 1 + below(length), kind = below(3);
    const size_t at = end->tail - length + below(length - count + 1);
    trace("%zu of the last %zu bytes to end %u are altered, in way %zu", count, length, end->number,
          kind);
    if (kind == 0) {
        tally->flipped_bits++;
        end->bytes[at + below(one_in(2) ? count : MIN(count, 8))] ^= (uint8_t)(1 << below(8));
    } else if (kind == 1) {
        tally->dropped_bytes++;
        memmove(end->bytes + at, end->bytes + at + count, end->tail - at - count);
        end->tail -= count;
    } else {
        uint8_t *const again = malloc(count);
        if (!again)
            fail("out of memory");
        tally->replayed_bytes++;
        append(end, memcpy(again, end->bytes + at, count), count);
        free(again);
    }
}

static size_t send_parts(void *self, struct weft_link *link, const struct iovec *parts,
                         size_t count, uint32_t flags)
{
    (void)self, (void)flags;
    struct end *const end = end_of(link), *const other = end->other;
    size_t offered = 0;
    if (end->blocked || end->state == END_GONE || !other)
        fail("a send on end %u, which cannot take one", end->number);
    for (size_t i = 0; i < count; i++)
        offered += parts[i].iov_len;
    const size_t room = other->window - MIN(other->window, other->tail - other->head);
    const size_t wanted = one_in(world.short_odds * 4) ? below(offered) : offered;
    const size_t taken = MIN(wanted, room);
    for (size_t i = 0, left = taken; i < count && left > 0 && !end->cut; i++) {
        const size_t length = MIN(left, parts[i].iov_len);
        append(other, parts[i].iov_base, length);
        left -= length;
    }
    if (world.encrypts && end->port->reach == WEFT_BY_IP && taken > 0 && !end->cut &&
        fault_strikes(world.fault_odds))
        tamper(other, taken);
    if (end->resets && end->error == 0 && one_in(2))
        end->error = EPIPE;
    if (end->resets)
        end_hears(end, ECONNRESET, any_scale(20));
    end->blocked = taken < offered;
    tally->short_counts += end->blocked;
    trace("end %u sends %zu of %zu bytes, with %u as the ninth", end->number, taken, offered,
          parts[0].iov_len > 8 ? ((const uint8_t *)parts[0].iov_base)[8] : 0);
    return taken;
}

static void deliver(struct end *end)
{
    const struct weft_core *const core = end->port->core;
    const struct iovec place = one_in(2) ? core->place(&end->link) : (struct iovec){NULL, 0};
    const uint8_t *const bytes = end->bytes + end->head;
    size_t length = one_in(4) ? 1 + below(end->tail - end->head) : end->tail - end->head;
    length = MIN(length, end->fuse ? end->fuse : SIZE_MAX);
    length = MIN(length, place.iov_len ? place.iov_len : SIZE_MAX);
    end->head += length;
    trace("end %u receives %zu bytes", end->number, length);
    if (end->fuse && (end->fuse -= length) == 0) {
        end->tail = end->cut ? end->tail : end->head;
        end_cut(end);
    }
    if (place.iov_len) {
        memcpy(place.iov_base, bytes, length);
        core->landed(&end->link, length);
    } else {
        core->received(&end->link, bytes, length);
    }
}

static void accept_end(struct end *end)
{
    const struct weft_core *const core = end->port->core;
    struct weft_route route = {.device = 0};
    if (end->port->reach == WEFT_BY_IP) {
        route.remote = address_of(end->other->port->host, end->network);
        route.remote.v4.sin_port = htons((uint16_t)(32768 + end->number));
        route.local = address_of(end->port->host, end->network);
    }
    end->state = END_OPEN;
    if (!core->link_accepted(core, &end->link, &route))
        end_close(end, false);
}

static void serve(struct end *end)
{
    const struct weft_core *const core = end->port->core;
    if (end->state == END_UNACCEPTED) {
        accept_end(end);
    } else if (end->state == END_CONNECTING && end->other) {
        end->state = END_OPEN;
        core->link_up(&end->link);
    } else if (end->head == end->tail && end->down_at <= world.now) {
        trace("end %u goes down with error %d", end->number, end->error);
        end->state = END_DOWN;
        core->link_down(&end->link, end->error);
    }
    if (end->state != END_OPEN)
        return;
    if (end->blocked && end_has_room(end) && !one_in(4)) {
        end->blocked = false;
        core->link_writable(&end->link);
    }
    if (end->head < end->tail)
        deliver(end);
    copies_progress(end);
}

/* Passing a link over now and then reorders what the links deliver. */
static bool progress(void *self, uint64_t now)
{
    struct port *const port = self;
    LIST_EACH (node, &port->ends) {
        struct end *const end = CONTAINER_OF(node, struct end, place);
        if (end->stalled_until <= now && end->state != END_DOWN && !one_in(4))
            serve(end);
    }
    return false;
}

/* Only weft_close() waits, and the rest of the world runs meanwhile. */
static bool arm(void *self)
{
    if (((const struct port *)self)->reach == WEFT_BY_IP)
        world_yield();
    return false;
}

/* In place of the kernel's answer, by the linker's --wrap. */
bool __wrap_probe_span(struct prober *prober, struct span span, uint64_t from, uint64_t to,
                       enum probe probe);
bool __wrap_probe_span(struct prober *prober, struct span span, uint64_t from, uint64_t to,
                       enum probe probe)
{
    (void)prober, (void)probe;
    while (from < to) {
        const struct iovec part = span_at(&span, from);
        if (model_is_bad_memory(part.iov_base, MIN(part.iov_len, to - from)))
            return false;
        from += part.iov_len;
    }
    return true;
}

#define SHARED_CALLS                                                                               \
    .struct_size = sizeof(struct weft_provider), .close = close_port, .disconnect = disconnect,    \
    .send = send_parts, .progress = progress, .arm = arm, .descriptor = no_descriptor,             \
    .expose = memory_expose, .withdraw = memory_withdraw, .copy = copy_begin

const struct weft_provider weft_tcp_provider = {
    SHARED_CALLS,       .name = "tcp",       .reach = WEFT_BY_IP,      .lend_from = 200,
    .open = open_by_ip, .listen = listen_at, .connect = connect_by_ip,
};

const struct weft_provider weft_shm_provider = {
    SHARED_CALLS,         .name = "shm",       .reach = WEFT_BY_GUID,
    .open = open_by_guid, .listen = listen_at, .connect = connect_by_guid,
};

const struct weft_provider offering_provider = {
    SHARED_CALLS,        .name = "verbs",       .reach = WEFT_BY_OFFER, .open = open_by_offer,
    .offer = make_offer, .answer = make_answer, .confirm = confirm,
};
