/* Nothing made without the secret passes as a hello, a hello-ack or a finished. And whatever a
 * holder of the secret says in and after its handshakes, the endpoint closes every link that it was
 * given. */
#include <errno.h>
#include <sodium.h>

#include "connect/connection.h"
#include "endpoint/endpoint.h"
#include "fuzz.h"
#include "link/private.h"

enum { LINKS_MAX = 4 };
enum step { STEP_CONNECT, STEP_FRAME, STEP_DOWN, STEP_POLL, STEPS };

struct wire {
    struct weft_link link;
    bool open;
    struct traffic_keys keys; /* of what the peer sends */
    size_t length;
    uint8_t last[HANDSHAKE_HEAD_MAX]; /* that the endpoint sent */
};

static struct identity identities[2];
static struct wire wires[LINKS_MAX];

static struct handshake handshake_of(const struct identity *self, const struct identity *other)
{
    static struct sealer *sealer;
    sealer = sealer ? sealer : sealer_create();
    return (struct handshake){self, sealer, .guid = other ? other->guid : (struct guid){{0}}};
}

static bool is_answered(struct handshake *acceptor, const uint8_t *hello, size_t length)
{
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    return hello_read(acceptor, hello, length).reason == REFUSAL_NONE &&
           hello_answer(acceptor, &out).reason == REFUSAL_NONE;
}

/* Takes the input as the frame that is due at each step. In a hello it also replaces only the
 * ClientHello, since no fuzzer would find the checksum. */
static void without_the_secret(const uint8_t *data, size_t size)
{
    enum { CLIENT_HELLO_AT = FRAME_PREFIX + 7 + 2 * GUID_SIZE, SUM = crypto_shorthash_BYTES };
    uint8_t hello[HANDSHAKE_HEAD_MAX + CLIENT_HELLO_AT + SUM], head[HANDSHAKE_HEAD_MAX];
    struct writer said = {hello, sizeof hello, 0, false}, out = {head, sizeof head, 0, false};
    if (size < FRAME_PREFIX || size > HANDSHAKE_HEAD_MAX)
        return;
    struct handshake initiator = handshake_of(&identities[1], identities);
    struct handshake acceptor = handshake_of(identities, NULL);
    REQUIRE(!is_answered(&acceptor, data, size));
    REQUIRE(hello_write(&initiator, identities->secret, &said));
    REQUIRE(hello_ack_read(&initiator, data, size, &out).reason != REFUSAL_NONE);
    REQUIRE(is_answered(&acceptor, hello, said.length));
    REQUIRE(finished_read(&acceptor, data, size).reason == REFUSAL_GARBLED);
    welcome_read(&initiator, data, size);
    tls_end(&initiator.tls);
    tls_end(&acceptor.tls);

    acceptor = handshake_of(identities, NULL);
    memcpy(hello + CLIENT_HELLO_AT, data, size);
    crypto_shorthash(hello + CLIENT_HELLO_AT + size, hello, CLIENT_HELLO_AT + size,
                     (const uint8_t[crypto_shorthash_KEYBYTES]){0});
    REQUIRE(!is_answered(&acceptor, hello, CLIENT_HELLO_AT + size + SUM));
    const struct refusal refusal = refusal_read(data, size);
    REQUIRE(refusal.reason != REFUSAL_NONE && !strchr(refusal.text, '\n'));
}

/* ---- In place of the TCP provider's calls, so that no packet is sent ---- */

static size_t on_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                      uint32_t flags)
{
    (void)self, (void)flags;
    struct wire *const wire = CONTAINER_OF(link, struct wire, link);
    REQUIRE(wire->open && count == 1);
    wire->length = MIN(parts->iov_len, sizeof wire->last);
    memcpy(wire->last, parts->iov_base, wire->length);
    return parts->iov_len;
}

static void on_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self, (void)abrupt;
    REQUIRE(CONTAINER_OF(link, struct wire, link)->open);
    CONTAINER_OF(link, struct wire, link)->open = false;
}

static int on_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    (void)self, (void)route, (void)link;
    return -ECONNREFUSED;
}

/* ---- The holder of the secret ---- */

static struct parameters read_parameters(struct reader *script, const struct connection *known)
{
    struct parameters parameters = {.session = read_number(script, 1), .providers = "tcp"};
    parameters.epoch = (uint32_t)read_number(script, 1);
    parameters.resume = (uint32_t)read_number(script, 1);
    parameters.eager_limit = (uint32_t)read_number(script, 4);
    const uint64_t bits = read_number(script, 1);
    parameters.purpose = (enum purpose)(bits & 7);
    parameters.probe_mtu = bits & 8;
    if (known && (bits & 16))
        parameters.session = known->session_id;
    if (bits & 32)
        parameters.providers[0] = 'x';
    return parameters;
}

/* Its own GUID and any items, if those can be read. */
static struct address read_address(struct reader *script, const struct identity *self)
{
    enum { FIXED = 1 + GUID_SIZE + SECRET_SIZE, CHECK = 3 };
    uint8_t bytes[ADDRESS_BYTES_MAX] = {1}, hash[crypto_generichash_BYTES_MIN];
    struct address address;
    const size_t items = read_number(script, 1);
    memcpy(bytes + 1, self->guid.bytes, GUID_SIZE);
    read_bytes(script, bytes + FIXED, items);
    crypto_generichash(hash, sizeof hash, bytes, FIXED + items, NULL, 0);
    memcpy(bytes + FIXED + items, hash, CHECK);
    return address_decode(bytes, FIXED + items + CHECK, &address) == WEFT_OK
               ? address
               : (struct address){.guid = self->guid};
}

static void connect_to(struct connector *connector, const struct identity *self, struct wire *wire,
                       struct reader *script)
{
    const struct weft_core *const core = &connector->ip->core;
    const struct parameters parameters =
        read_parameters(script, connection_find(connector, &self->guid));
    struct handshake handshake = handshake_of(self, &connector->identity);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    *wire = (struct wire){.open = true};
    REQUIRE(core->link_accepted(core, &wire->link, &(struct weft_route){0}));
    REQUIRE(hello_write(&handshake, connector->identity.secret, &out));
    core->received(&wire->link, head, out.length);
    REQUIRE(hello_ack_read(&handshake, wire->last, wire->length, &out).reason == REFUSAL_NONE);
    const struct address address = read_address(script, self);
    REQUIRE(finished_write(&handshake, &parameters, &address, &out));
    core->received(&wire->link, head, out.length);
    wire->keys = handshake.tls.sending;
}

/* From kind 128 on, the body is a control record's. */
static void send_frame(const struct connector *connector, struct wire *wire, struct reader *script)
{
    uint8_t head[HANDSHAKE_HEAD_MAX], record[HANDSHAKE_HEAD_MAX];
    const uint8_t kind = (uint8_t)read_number(script, 1);
    struct writer out = frame_begin(head, sizeof head, kind);
    const struct reader body = read_part(script, read_number(script, 1));
    struct sealer *const sealer = providers_sealer(connector->providers);
    write_bytes(&out, body.at, body.left);
    frame_end(&out, 0);
    const size_t length =
        kind < 128
            ? tls_seal(sealer, &wire->keys, TLS_DATA, head, out.length, record)
            : tls_seal(sealer, &wire->keys, TLS_CONTROL, head + FRAME_PREFIX, body.left, record);
    connector->ip->core.received(&wire->link, record, length);
}

/* The first byte says whose GUID is the lower. Each step's names what to do, and on which link. */
static void as_a_peer(struct reader script)
{
    weft_endpoint *ep;
    weft_event event;
    const size_t side = read_number(&script, 1) % 2;
    REQUIRE(weft_open("if_include=lo providers=tcp listen=off keeper=off log=off spin=0 "
                      "close_timeout=1ms",
                      &ep) == WEFT_OK);
    struct connector *const connector = ep->connector;
    connector->identity = identities[side];
    connector->ip->calls.send = on_send;
    connector->ip->calls.disconnect = on_disconnect;
    connector->ip->calls.connect = on_connect;
    for (size_t steps = 0; script.left > 0 && steps < 16; steps++) {
        const uint64_t byte = read_number(&script, 1);
        struct wire *const wire = &wires[byte / STEPS % LINKS_MAX];
        if (byte % STEPS == STEP_CONNECT && !wire->open)
            connect_to(connector, &identities[1 - side], wire, &script);
        else if (byte % STEPS == STEP_FRAME && wire->open)
            send_frame(connector, wire, &script);
        else if (byte % STEPS == STEP_DOWN && wire->open)
            connector->ip->core.link_down(&wire->link, (int)read_number(&script, 1));
        else
            REQUIRE(weft_poll(ep, &event, 1, 0) >= 0);
    }
    weft_close(ep);
    for (size_t i = 0; i < LINKS_MAX; i++)
        REQUIRE(!wires[i].open);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    while (guid_compare(&identities[0].guid, &identities[1].guid) >= 0)
        for (size_t i = 0; i < COUNT_OF(identities); i++)
            REQUIRE(identity_create(&identities[i], "a key") == WEFT_OK);
    if (size > 0 && data[0] < 2)
        as_a_peer((struct reader){data, size, false});
    else
        without_the_secret(data, size);
    return 0;
}
