/* However an encrypted link's bytes are cut up or altered, its owner gets a prefix of the frames
 * that were sent, and all of them if nothing was altered. Each side blocks as the input says. */
#include <errno.h>

#include "endpoint/endpoint.h"
#include "fuzz.h"
#include "link/private.h"

enum { KIND = 77, HEAD = 12, PAYLOAD_MAX = 3 * TLS_RECORD_MAX, WIRE_MAX = 4 << 20 };
enum step { STEP_FRAME, STEP_PAYLOAD, STEP_ROOM, STEP_DELIVER, STEP_ALTER, STEPS };

static struct {
    struct weft_link handles[2];
    struct link *from, *to;
    size_t head, tail, room;
    uint32_t sent, received; /* frames */
    uint64_t sent_bytes, landed_bytes;
    bool altered, down;
} run;
static uint8_t wire[WIRE_MAX], source[PAYLOAD_MAX], sink[PAYLOAD_MAX];

static size_t on_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                      uint32_t flags)
{
    (void)self, (void)flags;
    const size_t taken = MIN(parts->iov_len, run.room);
    REQUIRE(count == 1 && link == run.handles && run.tail + taken <= WIRE_MAX);
    memcpy(wire + run.tail, parts->iov_base, taken);
    run.tail += taken;
    run.room -= taken;
    return taken;
}

static void on_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self, (void)link, (void)abrupt;
}

static void on_down(struct link *link, int error)
{
    REQUIRE(run.altered && error == EBADMSG);
    run.down = true;
    link_close(link, true);
}

static void on_frame(struct link *link, const uint8_t *head, size_t length)
{
    REQUIRE(length >= HEAD && head[FRAME_PREFIX] == (uint8_t)run.received++);
    REQUIRE(memcmp(head + HEAD, source, length - HEAD) == 0);
    memset(sink, 0, frame_payload_length(head));
    link_expect_payload(link, 0, 0, run.received % 2);
}

static struct iovec on_place(struct link *link, uint64_t token, uint64_t offset)
{
    (void)link, (void)token;
    return (struct iovec){sink + offset, run.received % 3 ? PAYLOAD_MAX : 1000};
}

static void on_landed(struct link *link, uint64_t token, uint64_t offset, size_t length)
{
    (void)link, (void)token;
    REQUIRE(memcmp(sink + offset, source + offset, length) == 0);
    run.landed_bytes += length;
}

static void send_frame(size_t body, size_t payload, uint32_t flags)
{
    static uint8_t head[HEAD_MAX];
    struct writer out = frame_begin(head, sizeof head, KIND);
    if (payload && link_is_blocked(run.from))
        return;
    write_number(&out, run.sent++, HEAD - FRAME_PREFIX);
    write_bytes(&out, source, MIN(body, HEAD_MAX - HEAD));
    frame_end_with_payload(&out, payload);
    run.sent_bytes += payload;
    if (payload)
        link_send_payload(run.from, (struct iovec){head, HEAD}, (struct iovec){source, payload},
                          flags, source);
    else
        link_post(run.from, head, out.length);
}

static void deliver(const struct weft_core *core, size_t most, bool placing)
{
    const struct iovec place = placing ? core->place(&run.handles[1]) : (struct iovec){NULL, 0};
    const size_t length =
        MIN(MIN(most, run.tail - run.head), place.iov_len ? place.iov_len : SIZE_MAX);
    run.head += length;
    if (place.iov_len && length) {
        memcpy(place.iov_base, wire + run.head - length, length);
        core->landed(&run.handles[1], length);
    } else {
        core->received(&run.handles[1], wire + run.head - length, length);
    }
}

static void alter(size_t at, uint8_t how)
{
    const size_t count = MIN(1U + how / 2, run.tail - at);
    run.altered = true;
    wire[at] ^= how;
    if (how % 2 == 0) {
        memmove(wire + at, wire + at + count, run.tail - at - count);
        run.tail -= count;
    }
}

static void take_step(const struct weft_core *core, struct reader *script)
{
    const uint8_t byte = (uint8_t)read_number(script, 1), scale = byte / STEPS % 3;
    const size_t number = read_number(script, 2) << 2 >> 6 * scale;
    if (byte % STEPS == STEP_FRAME) {
        send_frame(number, 0, 0);
    } else if (byte % STEPS == STEP_PAYLOAD) {
        send_frame(0, MIN(number, PAYLOAD_MAX), byte & 128 ? LINK_SEND_GOES_ON : 0);
    } else if (byte % STEPS == STEP_ROOM) {
        run.room = number;
        core->link_writable(run.handles);
    } else if (byte % STEPS == STEP_DELIVER) {
        deliver(core, number, byte & 128);
    } else if (run.head < run.tail) {
        alter(run.head + number % (run.tail - run.head), (uint8_t)read_number(script, 1));
    }
}

static struct link *open_link(struct provider *provider, struct weft_link *handle)
{
    static const struct link_handlers handlers = {
        HEAD_MAX, KIND, .down = on_down, .frame = on_frame, .place = on_place, .landed = on_landed};
    const struct traffic_keys keys = {cipher_has_aegis() ? CIPHER_AEGIS_128L : CIPHER_AES_128_GCM,
                                      TLS_RECORDS_PER_KEY - 3};
    struct link *const link = link_accept(provider, handle, &(struct weft_route){0});
    REQUIRE(link);
    link_set_owner(link, &handlers, NULL);
    link_encrypt(link, &(struct tls){.sending = keys, .receiving = keys});
    return link;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static weft_endpoint *ep;
    struct reader script = {data, size, false};
    if (!ep) {
        REQUIRE(weft_open("if_include=lo providers=tcp listen=off keeper=off", &ep) == WEFT_OK);
        for (size_t i = 0; i < PAYLOAD_MAX; i++)
            source[i] = (uint8_t)(i % 251 + 1);
    }
    struct provider *const provider = providers_by_reach(ep->providers, WEFT_BY_IP);
    provider->calls.send = on_send;
    provider->calls.disconnect = on_disconnect;
    memset(&run, 0, sizeof run);
    run.from = open_link(provider, &run.handles[0]);
    run.to = open_link(provider, &run.handles[1]);
    for (size_t steps = 0; script.left > 0 && steps < 16; steps++)
        take_step(&provider->core, &script);
    run.room = WIRE_MAX;
    provider->core.link_writable(run.handles);
    deliver(&provider->core, WIRE_MAX, false);
    REQUIRE(!link_is_blocked(run.from));
    REQUIRE(run.altered || (run.received == run.sent && run.landed_bytes == run.sent_bytes));
    link_close(run.from, false);
    if (!run.down)
        link_close(run.to, false);
    links_reap(ep->providers);
    return 0;
}
