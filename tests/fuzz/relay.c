/* Whatever a holder of the key says to a gateway, or as one, all memory and credit come back. And a
 * handshake that is altered on the way never leaves its two ends with different keys. */
#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <unistd.h>

#include "../../providers/relay/relay.h"
#include "../../providers/tcp/tcp.h"
#include "../../tools/gateway/gateway.h"
#include "fuzz.h"

enum { CLIENTS = 3, STREAMS = 4, STEPS_MAX = 64, BYTES_MAX = RELAY_RECORD_MAX + UINT16_MAX };

extern const struct weft_provider weft_relay_provider;
static struct relay_keyring keyring;

/* Skips the handshake, which would take most of the time. */
static void give_keys(struct relay_wire *wire)
{
    wire->tls.sending.cipher = CIPHER_AES_128_GCM;
    REQUIRE(traffic_keys_derive(keyring.sealer, &wire->tls.sending));
    wire->tls.receiving = wire->tls.sending;
    wire->authenticated = true;
    if (wire->handlers)
        wire->handlers->authenticated(wire->owner);
}

/* From kind 128 on, the script's bytes are sealed as they are, and from 192 on not even that. */
static struct reader next_bytes(struct reader *script, struct relay_wire *wire)
{
    static uint8_t bytes[BYTES_MAX];
    const uint8_t kind = (uint8_t)read_number(script, 1);
    if (kind >= 128) {
        const struct reader part = read_part(script, read_number(script, 1));
        return kind >= 192 || part.left == 0
                   ? part
                   : (struct reader){bytes, tls_seal(keyring.sealer, &wire->tls.sending, TLS_DATA,
                                                     part.at, part.left, bytes)};
    }
    const uint8_t name[RELAY_NAME_SIZE] = {(uint8_t)(read_number(script, 1) % CLIENTS)};
    struct relay_frame frame = {read_number(script, 1) % STREAMS, kind % 16, .name = name};
    frame.value = (uint32_t)read_number(script, frame.kind == RELAY_DATA ? 2 : 4);
    const size_t length = relay_seal_head(wire, &frame, bytes);
    return (struct reader){bytes, length + (frame.kind == RELAY_DATA ? frame.value : 0)};
}

/* ---- The gateway, behind socket pairs ---- */

static void to_a_gateway(struct reader script)
{
    static uint8_t sink[1 << 18];
    struct gateway gateway = {event_base_new(), keyring, .memory = 3 * (uint64_t)RELAY_BASE_WINDOW};
    struct relay_wire wires[CLIENTS];
    int sockets[CLIENTS][2];
    list_init(&gateway.unauthenticated);
    list_init(&gateway.authenticated);
    list_init(&gateway.dirty);
    for (size_t i = 0; i < CLIENTS; i++) {
        const struct sockaddr_in from = {AF_INET};
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets[i]) == 0);
        client_accept(&gateway, sockets[i][1], (const struct sockaddr *)&from);
        give_keys(&CONTAINER_OF(gateway.unauthenticated.next, struct client, node)->wire);
        wires[i] = (struct relay_wire){&keyring};
        give_keys(&wires[i]);
    }
    for (size_t steps = 0; script.left > 0 && steps < STEPS_MAX; steps++) {
        const uint64_t byte = read_number(&script, 1), i = byte % CLIENTS;
        if (byte < 128) {
            const struct reader bytes = next_bytes(&script, &wires[i]);
            send(sockets[i][0], bytes.at, bytes.left, 0);
        } else if (byte < 192) {
            recv(sockets[i][0], sink, sizeof sink, 0);
        } else {
            shutdown(sockets[i][0], SHUT_RDWR);
        }
        event_base_loop(gateway.loop, EVLOOP_NONBLOCK);
        REQUIRE(gateway.memory_used <= gateway.memory);
    }
    clients_close(&gateway);
    REQUIRE(gateway.memory_used == 0 && gateway.wide_windows == 0 && !gateway.names);
    for (size_t i = 0; i < CLIENTS; i++)
        close(sockets[i][0]);
    event_base_free(gateway.loop);
}

/* ---- The relay provider, between stand-ins for the core and for TCP ---- */

static struct client_state {
    const struct weft_core *mux_core;
    struct weft_link *home, *links[STREAMS];
    size_t allocated, room;
    uint8_t place[1000];
} state;

static int tcp_open(const struct weft_core *core, void **self)
{
    *self = &state;
    state.mux_core = core;
    return WEFT_OK;
}

static void tcp_close(void *self)
{
    (void)self;
}

static int fake_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    (void)self, (void)route;
    struct tcp_socket *const socket = calloc(1, sizeof *socket);
    REQUIRE(socket);
    socket->descriptor = -1;
    *link = (struct weft_link *)socket;
    return 0;
}

static void fake_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self, (void)abrupt;
    state.home = link == state.home ? NULL : state.home;
    free(link);
}

static size_t fake_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                        uint32_t flags)
{
    (void)self, (void)link, (void)flags;
    size_t taken = 0;
    for (size_t i = 0; i < count; i++)
        taken += parts[i].iov_len;
    taken = MIN(taken, state.room);
    state.room -= taken;
    return taken;
}

static bool fake_progress(void *self, uint64_t now)
{
    (void)self, (void)now;
    return false;
}

const struct weft_provider weft_tcp_provider = {.open = tcp_open,
                                                .close = tcp_close,
                                                .connect = fake_connect,
                                                .disconnect = fake_disconnect,
                                                .send = fake_send,
                                                .progress = fake_progress};

static const char *setting_text(const struct weft_core *core, const char *name)
{
    (void)core;
    return name;
}

static uint64_t setting_number(const struct weft_core *core, const char *name)
{
    (void)core, (void)name;
    return SECOND;
}

static void log_nothing(const struct weft_core *core, enum weft_log_level level, const char *format,
                        ...)
{
    (void)core, (void)level, (void)format;
}

static void *allocate(const struct weft_core *core, size_t size)
{
    (void)core;
    state.allocated += size;
    return calloc(1, size);
}

static void release(const struct weft_core *core, void *memory, size_t size)
{
    (void)core;
    state.allocated -= size;
    free(memory);
}

static void progress_by(const struct weft_core *core, uint64_t time)
{
    (void)core, (void)time;
}

/* A link's `core` is set while the link may have upcalls. */
static bool on_accepted(const struct weft_core *core, struct weft_link *link,
                        const struct weft_route *route)
{
    (void)core, (void)route;
    struct weft_link **const slot = &state.links[((struct stream *)link)->number % STREAMS];
    if (!*slot)
        link->core = *slot = link;
    return *slot == link;
}

static void on_event(struct weft_link *link)
{
    REQUIRE(link->core);
}

static void on_down(struct weft_link *link, int error)
{
    (void)error;
    on_event(link);
    link->core = NULL;
}

static void on_received(struct weft_link *link, const void *bytes, size_t length)
{
    (void)bytes;
    REQUIRE(link->core && length <= RELAY_PAYLOAD_MAX);
}

static struct iovec on_place(struct weft_link *link)
{
    on_event(link);
    return (struct iovec){state.place, sizeof state.place};
}

static void on_landed(struct weft_link *link, size_t length)
{
    REQUIRE(link->core && length <= sizeof state.place);
}

/* In pieces, and into place wherever the relay offers one. */
static void deliver(struct reader bytes, size_t piece)
{
    while (bytes.left > 0) {
        const size_t room = state.mux_core->place(state.home).iov_len;
        const struct reader part = read_part(&bytes, MIN(room ? room : piece, bytes.left));
        if (room)
            state.mux_core->landed(state.home, part.left);
        else
            state.mux_core->received(state.home, part.at, part.left);
    }
}

static void use_link(struct relay *relay, struct reader *script)
{
    static uint8_t data[UINT16_MAX];
    const uint64_t number = read_number(script, 1) % STREAMS, length = read_number(script, 2);
    struct weft_link *const link = state.links[number];
    if (!link) {
        struct stream *const stream =
            stream_find(relay->home, number) ? NULL : stream_create(relay->home, number);
        if (stream)
            stream->opening = on_accepted(NULL, &stream->link, NULL);
    } else if (length == 0) {
        relay_disconnect(relay, link, false);
        state.links[number] = NULL;
    } else if (!((struct stream *)link)->blocked) {
        const struct iovec part = {data, MAX(length, ((struct stream *)link)->backlogged)};
        REQUIRE(relay_send(relay, link, &part, 1, 0) <= part.iov_len);
    }
}

static void to_a_client(struct reader script)
{
    static const struct weft_core core = {.setting_text = setting_text,
                                          .setting_number = setting_number,
                                          .log = log_nothing,
                                          .allocate = allocate,
                                          .release = release,
                                          .progress_by = progress_by,
                                          .link_accepted = on_accepted,
                                          .link_up = on_event,
                                          .link_down = on_down,
                                          .link_writable = on_event,
                                          .received = on_received,
                                          .place = on_place,
                                          .landed = on_landed};
    struct relay_wire gateway = {&keyring};
    uint64_t now = SECOND;
    void *self;
    state = (struct client_state){.room = RELAY_BASE_WINDOW};
    REQUIRE(weft_relay_provider.open(&core, &self) == WEFT_OK);
    struct relay *const relay = self;
    weft_relay_provider.listen(relay, &(union weft_socket_address){.v4 = {AF_INET}}, 1, 0);
    weft_relay_provider.progress(relay, now);
    state.home = relay->home->socket;
    give_keys(&relay->home->wire);
    give_keys(&gateway);
    for (size_t steps = 0; script.left > 0 && steps < STEPS_MAX && state.home; steps++) {
        const uint64_t byte = read_number(&script, 1);
        if (byte < 128) {
            deliver(next_bytes(&script, &gateway), 1 + byte * byte);
        } else if (byte < 192) {
            use_link(relay, &script);
        } else if (byte < 224) {
            state.room += read_number(&script, 2);
            state.mux_core->link_writable(state.home);
        } else {
            now += (byte - 224) * 20 * MILLISECOND;
        }
        weft_relay_provider.progress(relay, now);
    }
    for (size_t i = 0; i < STREAMS; i++)
        if (state.links[i])
            relay_disconnect(relay, state.links[i], true);
    weft_relay_provider.close(relay);
    REQUIRE(state.allocated == 0);
}

/* ---- The hellos ---- */

static void keep_hello(void *out, const void *bytes, size_t length)
{
    write_bytes(out, bytes, length);
}

static void ignore(void *out)
{
    (void)out;
}

/* The script has, for each of the four hellos, an offset and the bytes to flip from there. */
static void alter_a_handshake(struct reader script)
{
    static const struct relay_handlers handlers = {keep_hello, ignore};
    uint8_t written[RELAY_HELLO_SIZE + TLS_FLIGHT_MAX], hello[sizeof written];
    struct writer out = {written, sizeof written, 0, false};
    struct relay_wire ends[] = {{&keyring, &handlers, &out}, {&keyring, &handlers, &out}};
    bool altered = false;
    relay_greet(&ends[1]);
    for (size_t turn = 0; turn < 4 && out.length > 0; turn++) {
        const size_t length = out.length, at = read_number(&script, 2) % length;
        const struct reader flips = read_part(&script, read_number(&script, 1));
        memcpy(hello, written, length);
        for (size_t i = 0; i < flips.left && at + i < length; i++) {
            hello[at + i] ^= flips.at[i];
            altered |= flips.at[i] != 0;
        }
        out.length = 0;
        if (relay_parse(&ends[turn % 2], hello, length) != 0)
            break;
    }
    REQUIRE(altered || ends[1].authenticated);
    REQUIRE(!ends[1].authenticated ||
            (ends[0].authenticated &&
             memcmp(ends[0].tls.sending.material.secret, ends[1].tls.receiving.material.secret,
                    TLS_SECRET_SIZE) == 0));
    relay_wire_end(&ends[0]);
    relay_wire_end(&ends[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const targets[])(struct reader) = {to_a_gateway, to_a_client, alter_a_handshake};
    struct reader script = {data, size, false};
    if (!keyring.sealer)
        REQUIRE(relay_keyring_open(&keyring, "a-key-for-this-test") &&
                signal(SIGPIPE, SIG_IGN) != SIG_ERR);
    const uint64_t target = read_number(&script, 1) % 3;
    targets[target](script);
    return 0;
}
