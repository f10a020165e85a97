/* The provider: as with TCP, the kernel accepts a connection while the peer does not run. */
#include "hosts.h"

struct side sides[1 + PEERS];
unsigned opened, connects, missed;
size_t link_life, fatal_send;

static int side_open(const struct weft_core *core, void **self)
{
    struct side *const side = *self = &sides[opened];
    *side = (struct side){
        .core = core, .host = world.current, .port = (uint16_t)(FIRST_PORT + opened++)};
    list_init(&side->plugs);
    return WEFT_OK;
}

static int side_listen(void *self, const union weft_socket_address *addresses, size_t count,
                       uint16_t port)
{
    (void)addresses, (void)count, (void)port;
    return ((struct side *)self)->port;
}

static struct plug *plug_into(struct side *side)
{
    struct plug *const plug = calloc(1, sizeof *plug);
    CHECK(plug);
    list_append(&side->plugs, &plug->node);
    return plug;
}

static int side_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    struct side *peer = &sides[ntohs(route->remote.v4.sin_port) - FIRST_PORT];
    const int way = peer->ways ? peer->ways[network_at(&route->remote)] : 'R';
    connects++;
    missed += way != 'L';
    if (way == 'R')
        return -ECONNREFUSED;
    struct plug *const near = plug_into(self);
    near->connected = way != 'S';
    near->network = network_at(&route->remote);
    *link = &near->link;
    if (way == 'L' || way == 'N') {
        peer += way == 'N';
        near->other = plug_into(peer);
        near->other->other = near;
        near->other->accepted = true;
        near->other->from = address_of(((struct side *)self)->host, near->network);
    }
    return 0;
}

/* The plug stays on its list, which side_progress() may be walking. */
static void side_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self, (void)abrupt;
    struct plug *const plug = (struct plug *)link;
    if (plug->other)
        plug->other->other = NULL;
    *plug = (struct plug){.node = plug->node};
}

static void side_close(void *self)
{
    struct side *const side = self;
    side->ways = NULL;
    LIST_EACH (node, &side->plugs) {
        struct plug *const plug = CONTAINER_OF(node, struct plug, node);
        side_disconnect(self, &plug->link, true); /* the core has not, if it never accepted it */
        free(plug);
    }
}

static size_t side_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                        uint32_t flags)
{
    (void)self, (void)flags;
    struct plug *const other = ((struct plug *)link)->other;
    const size_t length = parts[0].iov_len + (count > 1 ? parts[1].iov_len : 0);
    if (other) {
        if (fatal_send && length >= fatal_send)
            other->total = link_life;
        const size_t arriving = link_life ? MIN(length, link_life - other->total) : length;
        CHECK(other->length + arriving <= WIRE_SIZE);
        gather(other->bytes + other->length, parts, arriving);
        other->length += arriving;
        other->total += arriving;
    }
    return length;
}

static bool side_progress(void *self, uint64_t now)
{
    (void)now;
    struct side *const side = self;
    LIST_EACH (node, &side->plugs) {
        struct plug *const plug = CONTAINER_OF(node, struct plug, node);
        const size_t length = plug->length;
        if (plug->accepted)
            CHECK(side->core->link_accepted(side->core, &plug->link,
                                            &(struct weft_route){plug->from}));
        if (plug->connected)
            side->core->link_up(&plug->link);
        plug->accepted = plug->connected = false;
        plug->length = 0;
        if (length)
            side->core->received(&plug->link, plug->bytes, length);
        if (link_life && plug->total == link_life && plug->other)
            plug->other->reset = plug->reset = true;
        if (plug->reset)
            side->core->link_down(&plug->link, ECONNRESET);
    }
    return false;
}

const struct weft_provider weft_tcp_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "tcp",
    .reach = WEFT_BY_IP,
    .open = side_open,
    .close = side_close,
    .listen = side_listen,
    .connect = side_connect,
    .disconnect = side_disconnect,
    .send = side_send,
    .progress = side_progress,
    .arm = pass_time,
    .descriptor = no_descriptor,
};
