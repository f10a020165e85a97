/* Checked operations on the rank's endpoint, and the tally of what its provider has to carry. */
#include "internal.h"

#include <stdatomic.h>

enum { UNASKED_MAX = 1024, EXCHANGE_CHANNEL = 200 };

static struct op *newest;
static weft_event unasked[UNASKED_MAX];
static size_t unasked_count;
static _Atomic uint64_t must_send[RANKS_MAX], must_receive[RANKS_MAX];

bool is_peer_error(int status)
{
    return status == WEFT_ERR_UNREACHABLE || status == WEFT_ERR_REFUSED ||
           status == WEFT_ERR_PEER_LEFT || status == WEFT_ERR_PEER_LOST;
}

void expect_carried(weft_peer peer, size_t sent, size_t received)
{
    CHECK(peer < RANKS_MAX);
    must_send[peer] += sent;
    must_receive[peer] += received;
}

void expect_served(weft_peer peer, size_t sent, size_t received)
{
    const char *provider = harness_options.provider;
    if (strcmp(provider, "verbs") != 0 && strcmp(provider, "ofi") != 0)
        expect_carried(peer, sent, received);
}

void check_carried(void)
{
    bool any = false;
    for (weft_peer peer = 0; peer < ranks; peer++) {
        weft_peer_report report = WEFT_PEER_REPORT_INIT;
        if (weft_peer_info(ep, peer, &report) != WEFT_OK) {
            CHECK_TEXT(weft_last_error(), "removed");
            continue;
        }
        if (!report.provider[0] && must_send[peer] + must_receive[peer] == 0)
            continue;
        const char *expected = peer == me ? "self" : harness_options.provider;
        if (strcmp(report.provider, expected) != 0)
            FAIL("peer %u is served by \"%s\", not \"%s\"", peer, report.provider, expected);
        CHECK_LE(must_send[peer], report.bytes_sent);
        CHECK_LE(must_receive[peer], report.bytes_received);
        any |= report.bytes_sent + report.bytes_received > 0;
    }
    CHECK(any);
}

struct op *op_new(void)
{
    struct op *op = calloc(1, sizeof *op);
    CHECK(op);
    op->older = newest;
    newest = op;
    return op;
}

void operations_end(void)
{
    while (newest) {
        struct op *op = newest;
        CHECK(op->done);
        newest = op->older;
        free(op->buffer);
        free(op->error);
        free(op);
    }
}

void dispatch(const weft_event *event)
{
    struct op *op = event->context;
    if (!op) {
        CHECK(event->kind >= WEFT_EVENT_NOTICE && unasked_count < UNASKED_MAX);
        unasked[unasked_count++] = *event;
        return;
    }
    if (op->done)
        FAIL("an operation of kind %u completed twice", event->kind);
    op->done = true;
    op->event = *event;
    if (event->status != WEFT_OK)
        op->error = strdup(weft_last_error());
    else if (event->kind == WEFT_EVENT_RECV || event->kind == WEFT_EVENT_GET)
        expect_carried(event->peer, 0, event->length);
}

int poll_events(int timeout_ms)
{
    weft_event events[16];
    int count = weft_poll(ep, events, COUNT(events), timeout_ms);
    if (count < 0)
        FAIL("weft_poll: %s", weft_last_error());
    for (int i = 0; i < count; i++) {
        CHECK(events[i].status == WEFT_OK || i == count - 1);
        dispatch(&events[i]);
    }
    return count;
}

void poll_for(int duration_ms)
{
    for (int64_t end = now_ms() + duration_ms; now_ms() < end;)
        poll_events(1);
}

size_t count_events(enum weft_event_kind kind, weft_peer peer)
{
    size_t count = 0;
    for (size_t i = 0; i < unasked_count; i++)
        count += unasked[i].kind == kind && unasked[i].peer == peer;
    return count;
}

weft_event take_event(enum weft_event_kind kind, weft_peer peer)
{
    UNTIL(count_events(kind, peer) > 0, poll_events(patience_ms()));
    size_t i = 0;
    while (unasked[i].kind != kind || unasked[i].peer != peer)
        i++;
    weft_event event = unasked[i];
    memmove(&unasked[i], &unasked[i + 1], (--unasked_count - i) * sizeof event);
    return event;
}

struct op *start_send(weft_peer peer, uint32_t channel, uint64_t tag, size_t length,
                      const weft_options *options)
{
    struct op *op = op_new();
    op->buffer = pattern_new(length, seed_of(tag, length));
    op->length = length;
    CHECK_OK(weft_isend(ep, peer, channel, tag, op->buffer, length, options, op));
    return op;
}

struct op *start_recv(weft_peer peer, uint32_t channel, uint64_t tag, size_t capacity,
                      const weft_options *options)
{
    struct op *op = op_new();
    op->buffer = blank_new(capacity);
    op->length = capacity;
    CHECK_OK(weft_irecv(ep, peer, channel, tag, op->buffer, capacity, options, op));
    return op;
}

const weft_event *await(struct op *op)
{
    /* One long poll, not many short ones, which would hide a missed wake-up. */
    int64_t start = now_ms();
    UNTIL(op->done, poll_events(patience_ms()));
    CHECK_LE(now_ms() - start, patience_ms() - 1);
    return &op->event;
}

const weft_event *finish(struct op *op, enum weft_event_kind kind, int status)
{
    const weft_event *event = await(op);
    if (event->status != status)
        FAIL("an operation of kind %u and %zu bytes ended with \"%s\", not \"%s\": %s", event->kind,
             op->length, weft_strerror(event->status), weft_strerror(status),
             op->error ? op->error : "");
    CHECK_EQ(event->kind, kind);
    return event;
}

/* Wiping the buffer shows up a provider that still reads it after the completion. */
static void release(uint8_t **buffer, size_t length)
{
    if (*buffer)
        explicit_bzero(*buffer, length);
    free(*buffer);
    *buffer = NULL;
}

void finish_send(struct op *op)
{
    const weft_event *event = finish(op, WEFT_EVENT_SEND, WEFT_OK);
    CHECK_EQ(event->length, op->length);
    expect_carried(event->peer, op->length, 0);
    release(&op->buffer, op->length);
}

static void check_message(const weft_event *event, const uint8_t *buffer, size_t capacity,
                          uint64_t tag, size_t length)
{
    size_t moved = length < capacity ? length : capacity;
    CHECK_EQ(event->tag, tag);
    CHECK_EQ(event->full_length, length);
    CHECK_EQ(event->length, moved);
    pattern_check(buffer, moved, seed_of(tag, length));
    blank_check(buffer + moved, capacity - moved + GUARD);
}

void finish_recv(struct op *op, weft_peer peer, uint64_t tag, size_t length)
{
    finish(op, WEFT_EVENT_RECV, length > op->length ? WEFT_ERR_TRUNCATED : WEFT_OK);
    CHECK_EQ(op->event.peer, peer);
    check_message(&op->event, op->buffer, op->length, tag, length);
    release(&op->buffer, 0);
}

void finish_lost(struct op *op, weft_peer peer)
{
    const weft_event *event = await(op);
    if (event->status != WEFT_ERR_PEER_LOST && event->status != WEFT_ERR_UNREACHABLE)
        FAIL("an operation of kind %u ended with \"%s\"", event->kind,
             weft_strerror(event->status));
    CHECK_EQ(event->peer, peer);
    char name[32];
    (void)snprintf(name, sizeof name, "peer %u", peer);
    CHECK_TEXT(op->error, name);
}

void send_checked(weft_peer peer, uint32_t channel, uint64_t tag, size_t length)
{
    uint8_t *data = pattern_new(length, seed_of(tag, length));
    CHECK_OK(weft_send(ep, peer, channel, tag, data, length));
    release(&data, length);
    expect_carried(peer, length, 0);
}

void recv_checked(weft_peer peer, uint32_t channel, uint64_t tag, size_t length)
{
    weft_event status;
    uint8_t *buffer = blank_new(length);
    CHECK_OK(weft_recv(ep, peer, channel, tag, buffer, length, &status));
    CHECK_EQ(status.kind, WEFT_EVENT_RECV);
    CHECK_EQ(status.peer, peer);
    CHECK_EQ(status.channel, channel);
    check_message(&status, buffer, length, tag, length);
    free(buffer);
    expect_carried(peer, 0, length);
}

void exchange_with(weft_peer peer)
{
    if (me < peer)
        send_checked(peer, EXCHANGE_CHANNEL, me, 100);
    recv_checked(peer, EXCHANGE_CHANNEL, peer, 100);
    if (me > peer)
        send_checked(peer, EXCHANGE_CHANNEL, me, 100);
}

static bool any_landed(const uint8_t *watched, size_t length)
{
    for (size_t offset = 0; offset < length; offset += 4093)
        if (watched[offset] != BLANK)
            return true;
    return false;
}

static void take_turn(void)
{
    tell(other, "poll");
    hear(other);
    poll_events(0);
}

void advance_until_landing(const uint8_t *watched, size_t length)
{
    UNTIL(any_landed(watched, length), take_turn());
    tell(other, "stop");
}

void advance_for_peer(void)
{
    while (strcmp(hear(other), "poll") == 0) {
        poll_events(0);
        tell(other, "polled");
    }
}
