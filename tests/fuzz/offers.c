/* Whatever an authenticated peer offers or answers, the core closes every link that it has made,
 * and the verbs provider gives its device only valid parameters. */
#include <errno.h>

#include "connect/connection.h"
#include "endpoint/endpoint.h"
#include "fuzz.h"
#include "link/private.h"
#include "verbs_mock.h"

static struct identity identities[2];
static struct {
    struct weft_link link;
    bool open;
    size_t length;
    uint8_t last[HANDSHAKE_HEAD_MAX]; /* that the endpoint sent */
} wire;

/* ---- In place of the TCP provider's calls, so that no packet is sent ---- */

static size_t on_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                      uint32_t flags)
{
    (void)self, (void)link, (void)flags;
    wire.length = MIN(parts->iov_len, sizeof wire.last);
    memcpy(wire.last, parts->iov_base, wire.length);
    return parts->iov_len + (count > 1 ? parts[1].iov_len : 0);
}

static void on_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self, (void)abrupt;
    if (link == &wire.link)
        wire.open = false;
    else
        verbs_mock_disconnect(link);
}

static int on_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    (void)self, (void)route, (void)link;
    return -ECONNREFUSED;
}

/* The mock takes over the place of the shm provider. */
static void replace_providers(struct connector *connector)
{
    struct provider *const rdma = connector->local;
    struct weft_provider *const tcp = &connector->ip->calls;
    tcp->send = on_send;
    tcp->disconnect = on_disconnect;
    tcp->connect = on_connect;
    connector->local = NULL;
    rdma->calls.reach = WEFT_BY_OFFER;
    rdma->calls.send = on_send;
    rdma->calls.disconnect = on_disconnect;
    rdma->calls.inject = NULL;
    rdma->calls.describe = NULL;
    verbs_mock_install(&rdma->core, &rdma->calls);
}

static void connect_to(struct connector *connector, const struct identity *self)
{
    const struct weft_core *const core = &connector->ip->core;
    struct handshake handshake = {self, providers_sealer(connector->providers),
                                  .guid = connector->identity.guid};
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    wire.open = true;
    REQUIRE(core->link_accepted(core, &wire.link, &(struct weft_route){0}));
    REQUIRE(hello_write(&handshake, connector->identity.secret, &out));
    core->received(&wire.link, head, out.length);
    REQUIRE(hello_ack_read(&handshake, wire.last, wire.length, &out).reason == REFUSAL_NONE);
    REQUIRE(finished_write(&handshake, &(struct parameters){.providers = "shm,tcp"},
                           &(struct address){.guid = self->guid}, &out));
    core->received(&wire.link, head, out.length);
}

/* Past the link's encryption, which has a fuzzer of its own. */
static void send_frame(struct link *link, uint8_t kind, struct reader *script)
{
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = frame_begin(head, sizeof head, kind);
    const struct reader body = read_part(script, read_number(script, 2) % (2 * WEFT_OFFER_MAX));
    write_bytes(&out, body.at, body.left);
    frame_end(&out, 0);
    link->handlers->frame(link, head, out.length);
}

/* The first byte says who offers. Each step's first byte names a link, and what happens on it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t kinds[] = {FRAME_OFFER, FRAME_ANSWER, FRAME_PROBE, FRAME_ECHO,
                                    FRAME_ATTACH};
    struct reader script = {data, size, false};
    const size_t side = read_number(&script, 1) % 2;
    weft_endpoint *ep;
    while (guid_compare(&identities[0].guid, &identities[1].guid) >= 0)
        for (size_t i = 0; i < COUNT_OF(identities); i++)
            REQUIRE(identity_create(&identities[i], "") == WEFT_OK);
    REQUIRE(weft_open("if_include=lo providers=shm,tcp listen=off keeper=off log=off spin=0 "
                      "close_timeout=1ms",
                      &ep) == WEFT_OK);
    ep->connector->identity = identities[side];
    replace_providers(ep->connector);
    connect_to(ep->connector, &identities[1 - side]);
    REQUIRE((verbs_mock_newest() != NULL) == (side == 0));
    for (size_t steps = 0; script.left > 0 && steps < 40 && wire.open; steps++) {
        const uint64_t byte = read_number(&script, 1), what = byte / 2 % 8;
        const struct weft_link *const handle = byte % 2 ? verbs_mock_newest() : &wire.link;
        struct link *const link = handle ? handle->core : NULL;
        if (!link || !link->handlers || what > COUNT_OF(kinds))
            REQUIRE(weft_poll(ep, &(weft_event){0}, 1, 0) >= 0);
        else if (what < COUNT_OF(kinds))
            send_frame(link, kinds[what], &script);
        else
            link_fail(link, ETIMEDOUT);
    }
    weft_close(ep);
    REQUIRE(!wire.open && verbs_mock_links() == 0);
    return 0;
}
