/* Nothing made without the secret passes as a hello, a welcome or a proof. And whatever a holder of
 * the secret says in and after its handshakes, the endpoint closes every link that it was given. */
#include <errno.h>
#include <sodium.h>

#include "endpoint/endpoint.h"
#include "fuzz.h"

enum { LINKS_MAX = 4 };
enum step { STEP_DIAL, STEP_FRAME, STEP_DOWN, STEP_POLL, STEPS };

struct wire {
    struct weft_link link;
    bool open;
    size_t length;
    uint8_t last[HANDSHAKE_HEAD_MAX]; /* that the endpoint sent */
};

static struct identity identities[2];
static struct wire wires[LINKS_MAX];

static void as_a_stranger(const uint8_t *data, size_t size)
{
    if (size < FRAME_PREFIX || size > HANDSHAKE_HEAD_MAX)
        return;
    REQUIRE(hello_read(&(struct handshake){0}, identities, data, size).reason != REFUSAL_NONE);
    REQUIRE(welcome_read(&(struct handshake){0}, identities, data, size).reason != REFUSAL_NONE);
    REQUIRE(!proof_read(&(struct handshake){0}, data, size));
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

static struct terms read_terms(struct reader *script, const struct contact *known)
{
    struct terms terms = {.session = read_number(script, 1), .providers = "tcp"};
    terms.epoch = (uint32_t)read_number(script, 1);
    terms.resume = (uint32_t)read_number(script, 1);
    terms.eager_limit = (uint32_t)read_number(script, 4);
    const uint64_t bits = read_number(script, 1);
    terms.purpose = (enum purpose)(bits & 7);
    terms.wary = bits & 8;
    if (known && (bits & 16))
        terms.session = known->session;
    if (bits & 32)
        terms.providers[0] = 'x';
    return terms;
}

/* Its own GUID, any items, and a right checksum. */
static void read_address(struct reader *script, const struct identity *self, struct handshake *into)
{
    enum { FIXED = 1 + GUID_SIZE + SECRET_SIZE, CHECK = 3 };
    uint8_t hash[crypto_generichash_BYTES_MIN];
    const size_t items = read_number(script, 1);
    into->address[0] = 1;
    memcpy(into->address + 1, self->guid.bytes, GUID_SIZE);
    read_bytes(script, into->address + FIXED, items);
    crypto_generichash(hash, sizeof hash, into->address, FIXED + items, NULL, 0);
    memcpy(into->address + FIXED + items, hash, CHECK);
    into->address_length = FIXED + items + CHECK;
}

static void dial(struct path *path, const struct identity *self, struct wire *wire,
                 struct reader *script)
{
    const struct weft_core *const core = &path->dialler->core;
    const struct terms terms = read_terms(script, contact_find(path, &self->guid));
    struct handshake handshake = {.guid = path->identity.guid};
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    *wire = (struct wire){.open = true};
    REQUIRE(core->link_accepted(core, &wire->link, &(struct weft_route){0}));
    memcpy(handshake.secret, path->identity.secret, SECRET_SIZE);
    hello_write(&handshake, self, &terms, &out);
    core->received(&wire->link, head, out.length);
    if (wire->length == 0 || wire->last[FRAME_KIND_AT] != FRAME_WELCOME)
        return;
    REQUIRE(welcome_read(&handshake, self, wire->last, wire->length).reason == REFUSAL_NONE);
    read_address(script, self, &handshake);
    proof_write(&handshake, &out);
    core->received(&wire->link, head, out.length);
}

static void send_frame(const struct weft_core *core, struct wire *wire, struct reader *script)
{
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = frame_begin(head, sizeof head, (enum frame_kind)read_number(script, 1));
    const struct reader body = read_part(script, read_number(script, 1));
    write_bytes(&out, body.at, body.left);
    frame_end(&out, 0);
    core->received(&wire->link, head, out.length);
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
    struct path *const path = ep->path;
    path->identity = identities[side];
    path->dialler->calls.send = on_send;
    path->dialler->calls.disconnect = on_disconnect;
    path->dialler->calls.connect = on_connect;
    for (size_t steps = 0; script.left > 0 && steps < 16; steps++) {
        const uint64_t byte = read_number(&script, 1);
        struct wire *const wire = &wires[byte / STEPS % LINKS_MAX];
        if (byte % STEPS == STEP_DIAL && !wire->open)
            dial(path, &identities[1 - side], wire, &script);
        else if (byte % STEPS == STEP_FRAME && wire->open)
            send_frame(&path->dialler->core, wire, &script);
        else if (byte % STEPS == STEP_DOWN && wire->open)
            path->dialler->core.link_down(&wire->link, (int)read_number(&script, 1));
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
        as_a_stranger(data, size);
    return 0;
}
