/* The stand-in's providers, its handshake, and its frames. */
#include "stand_in.h"

#include <dlfcn.h>
#include <errno.h>

#include "base/timers.h"
#include "security/security.h"
#include "session/internal.h"

#define NATIVE_KEY "native"
#define POLL_UNTIL(condition)                                                                      \
    for (const uint64_t late = clock_now() + 10 * SECOND; !(condition); poll_once())               \
    assert_true(clock_now() < late)

enum { TURNS_PLAIN = 2 };

struct wire {
    struct weft_link link;
    bool knocking, open;
    struct iovec input; /* for the next progress */
    struct traffic_keys receiving;
    size_t length, opened;
    uint8_t output[4 * STORED_MAX];
};

weft_endpoint *ep;
enum side real;

static struct {
    const struct weft_core *core;
    struct options options;
    struct identity identity;
    struct sealer *sealer;
    struct address address; /* the endpoint's */
    struct wire wires[2];
    struct weft_copy copy; /* under way, unless its length is 0 */
    bool copy_ends;
    int copy_error;
    struct {
        char name[WORD_NAME_SIZE];
        uint64_t value;
    } words[16];
} stage;

/* ---- The providers ---- */

static int on_open(const struct weft_core *core, void **self)
{
    *self = (void *)core;
    stage.core = core;
    return WEFT_OK;
}

static void on_close(void *self)
{
    (void)self;
}

static void on_disconnect(void *self, struct weft_link *link, bool abrupt)
{
    (void)self, (void)abrupt;
    ((struct wire *)link)->open = false;
}

/* The records of the handshake, until the endpoint turns the link plain, become their plaintext. */
static void open_records(struct wire *wire)
{
    while (wire->receiving.cipher && wire->opened < wire->length) {
        uint8_t *const record = wire->output + wire->opened, plaintext[STORED_MAX];
        const size_t length = tls_record_length(&wire->receiving, record);
        const bool is_data = record[0] == TLS_DATA;
        assert_true(length > 0 && length <= wire->length - wire->opened);
        assert_true(tls_open(stage.sealer, &wire->receiving, record, length, plaintext));
        const size_t kept = is_data ? length - tls_overhead(&wire->receiving) : 0;
        memcpy(record, plaintext, kept);
        memmove(record + kept, record + length, wire->length - wire->opened - length);
        wire->length -= length - kept;
        wire->opened += kept;
        if (!is_data && plaintext[0] == TURNS_PLAIN)
            wire->receiving.cipher = CIPHER_NONE;
    }
}

static size_t on_send(void *self, struct weft_link *link, const struct iovec *parts, size_t count,
                      uint32_t flags)
{
    (void)self, (void)flags;
    struct wire *const wire = (struct wire *)link;
    struct writer out = {wire->output, sizeof wire->output, wire->length, false};
    for (size_t i = 0; i < count; i++)
        write_bytes(&out, parts[i].iov_base, parts[i].iov_len);
    assert_false(out.overrun);
    const size_t taken = out.length - wire->length;
    wire->opened = wire->length;
    wire->length = out.length;
    open_records(wire);
    return taken;
}

static bool on_progress(void *self, uint64_t now)
{
    (void)now;
    const struct weft_core *const core = self;
    for (struct wire *wire = stage.wires; wire < stage.wires + COUNT_OF(stage.wires); wire++) {
        if (wire->knocking && core == stage.core) {
            wire->knocking = false;
            wire->open = core->link_accepted(core, &wire->link, &(struct weft_route){0});
        }
        if (wire->open && wire->input.iov_len > 0) {
            core->received(&wire->link, wire->input.iov_base, wire->input.iov_len);
            wire->input.iov_len = 0;
        }
    }
    if (stage.copy_ends) {
        stage.copy_ends = false;
        stage.copy.length = 0;
        core->copied(&stage.wires[0].link, stage.copy.token, stage.copy_error);
    }
    return false;
}

static bool on_arm(void *self)
{
    (void)self;
    return true;
}

static int no_descriptor(void *self)
{
    (void)self;
    return -1;
}

static int on_listen(void *self, const union weft_socket_address *addresses, size_t count,
                     uint16_t port)
{
    (void)self, (void)addresses, (void)count, (void)port;
    return 0;
}

static int on_connect(void *self, const struct weft_route *route, struct weft_link **link)
{
    (void)self, (void)route, (void)link;
    return -ECONNREFUSED;
}

static struct weft_offer offer_of(const char *text)
{
    struct weft_offer offer = {(uint32_t)strlen(text), {0}};
    memcpy(offer.bytes, text, offer.length);
    return offer;
}

static void assert_text(const uint8_t *bytes, size_t length, const char *text)
{
    assert_int_equal(length, strlen(text));
    assert_memory_equal(bytes, text, length);
}

static int on_offer(void *self, const struct weft_route *beside, uint32_t choice,
                    struct weft_link **link, struct weft_offer *offer)
{
    (void)self, (void)beside, (void)choice;
    stage.wires[1].open = true;
    *link = &stage.wires[1].link;
    *offer = offer_of("terms");
    return 0;
}

static int on_answer(void *self, const struct weft_route *beside, const struct weft_offer *offer,
                     struct weft_link **link, struct weft_offer *answer)
{
    assert_text(offer->bytes, offer->length, "terms");
    on_offer(self, beside, 0, link, answer);
    *answer = offer_of("agreed");
    return 0;
}

static int on_confirm(void *self, struct weft_link *link, const struct weft_offer *answer)
{
    (void)self, (void)link;
    assert_text(answer->bytes, answer->length, "agreed");
    return 0;
}

static int on_expose(void *self, struct weft_link *link, void *base, size_t length, uint32_t access,
                     struct weft_exposure **exposure)
{
    (void)self, (void)link, (void)base, (void)length, (void)access;
    static struct weft_exposure only = {sizeof NATIVE_KEY - 1, NATIVE_KEY};
    *exposure = &only;
    return 0;
}

static void on_withdraw(void *self, struct weft_exposure *exposure)
{
    (void)self, (void)exposure;
}

static int on_copy(void *self, struct weft_link *link, const struct weft_copy *copy)
{
    (void)self, (void)link;
    assert_text(copy->key, copy->key_length, NATIVE_KEY);
    stage.copy = *copy;
    return 0;
}

const struct weft_provider stand_in_provider = {
    .struct_size = sizeof(struct weft_provider),
    .name = "dialled",
    .reach = WEFT_BY_GUID,
    .lend_from = ZERO_COPY_FROM / 16, /* a lone transfer must be so much longer */
    .open = on_open,
    .close = on_close,
    .disconnect = on_disconnect,
    .send = on_send,
    .progress = on_progress,
    .arm = on_arm,
    .descriptor = no_descriptor,
    .listen = on_listen,
    .connect = on_connect,
    .offer = on_offer,
    .answer = on_answer,
    .confirm = on_confirm,
    .expose = on_expose,
    .withdraw = on_withdraw,
    .copy = on_copy,
};

const char *module_with(int number, const void *table, size_t size)
{
    const char *const path = number ? MODULES "/libblank1.so" : MODULES "/libblank0.so";
    void *const module = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    assert_non_null(module);
    memcpy(dlsym(module, "weft_provider"), table, size);
    dlclose(module);
    return path;
}

/* ---- Words ---- */

static size_t slot_of(const char *name)
{
    size_t slot = 0;
    while (stage.words[slot].name[0] && strcmp(stage.words[slot].name, name) != 0)
        assert_true(++slot < COUNT_OF(stage.words));
    return slot;
}

static bool is_known(const char *name)
{
    return stage.words[slot_of(name)].name[0];
}

void set_word(const char *name, uint64_t value)
{
    const size_t slot = slot_of(name);
    snprintf(stage.words[slot].name, WORD_NAME_SIZE, "%s", name);
    stage.words[slot].value = value;
}

uint64_t word(const char *name)
{
    if (!is_known(name))
        set_word(name, strcmp(name, "session") == 0 ? 1 : 0xfedcba9876543210 + slot_of(name));
    return stage.words[slot_of(name)].value;
}

/* ---- Frames ---- */

static void poll_once(void)
{
    assert_int_equal(weft_poll(ep, NULL, 0, 0), 0);
}

static void play(struct wire *wire, const void *bytes, size_t length)
{
    wire->input = (struct iovec){(void *)bytes, length};
    POLL_UNTIL(wire->input.iov_len == 0);
}

void play_bytes(const void *bytes, size_t length)
{
    play(&stage.wires[0], bytes, length);
}

static size_t first_length(const struct wire *wire)
{
    return (size_t)load32(wire->output) + load32(wire->output + FRAME_PAYLOAD_LENGTH_AT);
}

static void drop_first(struct wire *wire)
{
    const size_t length = first_length(wire);
    memmove(wire->output, wire->output + length, wire->length -= length);
}

/* When to acknowledge is no part of the format, so only an expected acknowledgement counts. */
static bool has_frame(struct wire *wire, const struct stored *expected)
{
    while (wire->length > 0 && wire->output[FRAME_KIND_AT] == FRAME_ACK &&
           !(expected && memcmp(wire->output, expected->bytes, first_length(wire)) == 0))
        drop_first(wire);
    return wire->length > 0;
}

void pass_on(int link, enum side from, const char *name)
{
    struct wire *const wire = &stage.wires[link];
    struct stored frame = stored("frames", name);
    if (from == real)
        POLL_UNTIL(has_frame(wire, &frame));
    for (size_t i = 0; i < frame.word_count; i++) {
        if (from == real && !is_known(frame.words[i].name))
            set_word(frame.words[i].name, load64(wire->output + frame.words[i].at));
        store64(frame.bytes + frame.words[i].at, word(frame.words[i].name));
    }
    if (from != real) {
        play(wire, frame.bytes, frame.length);
        return;
    }
    if (first_length(wire) != frame.length || memcmp(wire->output, frame.bytes, frame.length) != 0)
        print_error("the endpoint's %s differs\n", name);
    assert_memory_equal(wire->output, frame.bytes, frame.length);
    drop_first(wire);
}

void pass(enum side from, const char *name)
{
    pass_on(0, from, name);
}

void expect_silence(void)
{
    for (int i = 0; i < 100; i++)
        poll_once();
    assert_false(has_frame(&stage.wires[0], NULL));
}

void expect_disconnect(void)
{
    POLL_UNTIL(!stage.wires[0].open);
}

weft_event expect_event(enum weft_event_kind kind, int status)
{
    weft_event event;
    memset(&event, 0xee, sizeof event);
    POLL_UNTIL(weft_poll(ep, &event, 1, 0) == 1 && event.kind != WEFT_EVENT_PEER_JOINED);
    assert_int_equal(event.kind, kind);
    assert_int_equal(event.status, status);
    assert_true(event.peer == PEER && !event.peer_context);
    assert_int_equal(event.explanation != NULL, status != WEFT_OK);
    return event;
}

void *end_copy(bool write, uint64_t offset, size_t length, int error)
{
    POLL_UNTIL(stage.copy.length > 0);
    assert_true(stage.copy.write == write && stage.copy.offset == offset);
    assert_int_equal(stage.copy.length, length);
    stage.copy_error = error;
    stage.copy_ends = true;
    POLL_UNTIL(!stage.copy_ends);
    return stage.copy.local;
}

/* ---- Connecting ---- */

/* The stand-in has no secrets to send, so its own direction turns plain at once. */
static void shake_hands(struct wire *wire, struct parameters parameters)
{
    struct handshake handshake = {&stage.identity, stage.sealer, .guid = stage.address.guid};
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    parameters.eager_limit = 16;
    snprintf(parameters.providers, sizeof parameters.providers, "%sdialled",
             stage.options.offers ? "offered," : "");
    wire->link = (struct weft_link){.abilities = stage.options.abilities};
    wire->knocking = true;
    assert_true(hello_write(&handshake, stage.address.secret, &out));
    play(wire, head, out.length);
    POLL_UNTIL(wire->length > 0);
    assert_int_equal(hello_ack_read(&handshake, wire->output, first_length(wire), &out).reason,
                     REFUSAL_NONE);
    drop_first(wire);
    assert_true(finished_write(&handshake, &parameters, &(struct address){.count = 0}, &out));
    out.length += tls_seal(stage.sealer, &handshake.tls.sending, TLS_CONTROL,
                           &(uint8_t){TURNS_PLAIN}, 1, head + out.length);
    wire->receiving = handshake.tls.receiving;
    play(wire, head, out.length);
    assert_int_equal(welcome_read(&handshake, wire->output, first_length(wire)).reason,
                     REFUSAL_NONE);
    drop_first(wire);
}

static void open_endpoint(void)
{
    char settings[2048], address[WEFT_ADDRESS_MAX];
    struct weft_provider offered = stand_in_provider;
    offered.name = "offered";
    offered.reach = WEFT_BY_OFFER;
    snprintf(settings, sizeof settings,
             "if_include=lo listen=off keeper=off close_timeout=1ms log=off providers='%s,%s'",
             module_with(1, &offered, sizeof offered),
             module_with(0, &stand_in_provider, sizeof stand_in_provider));
    OK(weft_open(settings, &ep));
    OK(weft_address(ep, address));
    OK(address_parse(address, &stage.address));
}

void stand_in_knock(void)
{
    stand_in_end();
    open_endpoint();
    stage.sealer = sealer_create();
    stage.wires[0].knocking = true;
}

void stand_in_connect(enum side endpoint_side, struct options options)
{
    real = endpoint_side;
    do {
        stand_in_knock();
        OK(identity_create(&stage.identity, ""));
    } while ((guid_compare(&stage.address.guid, &stage.identity.guid) < 0) != (real == LOW));
    stage.options = options;
    set_word("guid0", load64(stage.identity.guid.bytes));
    set_word("guid1", load64(stage.identity.guid.bytes + 8));
    shake_hands(&stage.wires[0], (struct parameters){.probe_mtu = options.probes});
}

void stand_in_attach(enum side endpoint_side, struct options options)
{
    stand_in_connect(endpoint_side, options);
    pass(LOW, "attach");
}

void stand_in_connect_rail(void)
{
    shake_hands(
        &stage.wires[1],
        (struct parameters){.session = word("session"), .epoch = 1, .purpose = PURPOSE_RAIL});
}

void stand_in_end(void)
{
    weft_close(ep);
    ep = NULL;
    sealer_destroy(stage.sealer);
    memset(&stage, 0, sizeof stage);
}
