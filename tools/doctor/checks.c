/* The conformance checks and the sweep of --certify. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "trial.h"

/* Sizes are 0, 1, and one above each power of two, so every protocol's range has one. */
enum { LONGEST = (4 << 20) + 1, MARGIN = 5 };
#define EACH_SIZE(size)                                                                            \
    for (size_t size = 0; (size) <= LONGEST;                                                       \
         (size) = MAX((size) + 1, (size) > 1 ? 2 * (size)-1 : 0))

static json_t *check_connect(struct trial *trial)
{
    ask_mirror(trial, REQUEST_KEY, 0, 0);
    trial->key = trial->answer.value;
    return NULL;
}

/* ---- Tagged messages ---- */

static void post_at_mirror(struct trial *trial, uint32_t channel, size_t length)
{
    ask_mirror(trial, REQUEST_REFLECT, reflect_immediate(length, channel), 0);
}

/* The tag is the immediate data too. */
static void send_tagged(struct trial *trial, uint32_t channel, uint64_t tag, size_t offset,
                        size_t length)
{
    weft_options options = WEFT_OPTIONS_INIT;
    options.flags = WEFT_IMMEDIATE;
    options.immediate = tag;
    START(trial, weft_isend(trial->endpoint, trial->peer, channel, tag, trial->out + offset, length,
                            &options, NULL));
}

static void receive_tagged(struct trial *trial, uint32_t channel, uint64_t tag, size_t capacity,
                           const weft_options *options)
{
    START(trial, weft_irecv(trial->endpoint, trial->peer, channel, tag, trial->in, capacity,
                            options, &trial->event));
}

static void expect_received(struct trial *trial, uint64_t tag, size_t offset, size_t length)
{
    const weft_event *const event = &trial->event;
    finish(trial);
    if (event->tag != tag || event->value != tag || event->length != length)
        require(trial, false,
                phrase("a receive got %" PRIu64 " bytes with the tag %" PRIu64 " and the immediate "
                       "data %" PRIu64 ", not %zu with %" PRIu64 " for both.",
                       event->length, event->tag, event->value, length, tag));
    compare(trial, trial->in, trial->out + offset, length);
}

static void await_unexpected(struct trial *trial, uint32_t channel, uint64_t tag,
                             const weft_options *options, weft_event *found)
{
    const int result = trial->error ? 1
                                    : weft_probe(trial->endpoint, trial->peer, channel, tag,
                                                 options, (int)(trial->patience * 1000), found);
    require(trial, result > 0,
            result < 0 ? weft_last_error() : "a probe found no message in time.");
}

static json_t *check_messages(struct trial *trial)
{
    weft_event found;
    EACH_SIZE(size)
    {
        for (int expected = 0; expected <= 1; expected++) {
            fill(trial, size);
            post_at_mirror(trial, CHANNEL_MESSAGES, size);
            if (expected)
                receive_tagged(trial, CHANNEL_MESSAGES, size, MIRROR_SIZE, NULL);
            send_tagged(trial, CHANNEL_MESSAGES, size, 0, size);
            if (!expected) {
                await_unexpected(trial, CHANNEL_MESSAGES, size, NULL, &found);
                receive_tagged(trial, CHANNEL_MESSAGES, size, MIRROR_SIZE, NULL);
            }
            expect_received(trial, size, 0, size);
        }
    }
    return NULL;
}

/* Has seven messages come back, short and long ones in turn, and takes them out of order. Message i
 * begins at byte i of `out`. */
static json_t *check_matching(struct trial *trial)
{
    enum { SHORT = 40, LONG = 1 << 20 };
    static const uint64_t tags[] = {0x11, 0x11, 0x11, 0x22, 0x33, 0x44, 0x11};
    enum { COUNT = sizeof tags / sizeof *tags };
    weft_options masked = WEFT_OPTIONS_INIT, claim = WEFT_OPTIONS_INIT, claimed = WEFT_OPTIONS_INIT;
    weft_event found = {0};
    masked.flags = WEFT_MASKED;
    masked.mask = 0xf0;
    claim.flags = WEFT_CLAIM;
    fill(trial, LONG + COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        const uint32_t channel = i + 1 < COUNT ? CHANNEL_MESSAGES : CHANNEL_MESSAGES_TOO;
        post_at_mirror(trial, channel, LONG);
        send_tagged(trial, channel, tags[i], i, i % 2 ? LONG : SHORT);
        finish(trial);
    }
    receive_tagged(trial, CHANNEL_MESSAGES_TOO, 0x11, LONG, NULL);
    expect_received(trial, 0x11, 6, SHORT);
    receive_tagged(trial, CHANNEL_MESSAGES, 0x3f, LONG, &masked);
    expect_received(trial, 0x33, 4, SHORT);
    await_unexpected(trial, CHANNEL_MESSAGES, 0x11, &claim, &found);
    receive_tagged(trial, CHANNEL_MESSAGES, 0x11, LONG, NULL);
    expect_received(trial, 0x11, 1, LONG);
    claimed.claim = found.claim;
    receive_tagged(trial, CHANNEL_MESSAGES, 0, LONG, &claimed);
    expect_received(trial, 0x11, 0, SHORT);
    receive_tagged(trial, CHANNEL_MESSAGES, 0x44, LONG, NULL);
    expect_received(trial, 0x44, 5, LONG);
    receive_tagged(trial, CHANNEL_MESSAGES, WEFT_ANY_TAG, LONG, NULL);
    expect_received(trial, 0x11, 2, SHORT);
    receive_tagged(trial, CHANNEL_MESSAGES, WEFT_ANY_TAG, LONG / 2, NULL);
    expect_received(trial, 0x22, 3, LONG / 2);
    require(trial, trial->event.status == WEFT_ERR_TRUNCATED && trial->event.full_length == LONG,
            "a message was truncated without an error.");
    return NULL;
}

/* ---- Active messages ---- */

static void echo(struct trial *trial, size_t size)
{
    ask_mirror(trial, REQUEST_ECHO, trial->seed, size);
    require(trial, trial->answer.length == size && trial->answer.value == trial->seed,
            "an active message came with another length or other immediate data.");
}

static json_t *check_active(struct trial *trial)
{
    EACH_SIZE(size)
    {
        fill(trial, size);
        echo(trial, size);
        compare(trial, trial->in, trial->out, size);
    }
    return NULL;
}

/* ---- One-sided operations. The margins show one that lands beside its range. ---- */

static void put(struct trial *trial, size_t offset, size_t length)
{
    START(trial, weft_put(trial->endpoint, trial->peer, trial->key, offset, trial->out + offset,
                          length, NULL, NULL));
}

static void expect_region(struct trial *trial, size_t length)
{
    finish(trial);
    ask_mirror(trial, REQUEST_LOAD, length, 0);
    compare(trial, trial->in, trial->out, length);
}

static json_t *check_put(struct trial *trial)
{
    EACH_SIZE(size)
    {
        const size_t whole = size + 2 * (size_t)MARGIN;
        fill(trial, whole);
        ask_mirror(trial, REQUEST_STORE, 0, whole);
        for (size_t i = 0; i < size; i++)
            trial->out[MARGIN + i] ^= 0xff;
        put(trial, MARGIN, size);
        expect_region(trial, whole);
    }
    return NULL;
}

static json_t *check_get(struct trial *trial)
{
    EACH_SIZE(size)
    {
        const size_t whole = size + 2 * (size_t)MARGIN;
        fill(trial, whole);
        ask_mirror(trial, REQUEST_STORE, 0, whole);
        memset(trial->in, 0, whole);
        memset(trial->out, 0, MARGIN);
        memset(trial->out + MARGIN + size, 0, MARGIN);
        START(trial, weft_get(trial->endpoint, trial->peer, trial->key, MARGIN, trial->in + MARGIN,
                              size, NULL, NULL));
        finish(trial);
        compare(trial, trial->in, trial->out, whole);
    }
    return NULL;
}

/* Each acts on the second word of three, and finds what the one before it has left. */
static json_t *check_atomics(struct trial *trial)
{
    static const struct {
        weft_atomic_op op;
        uint64_t operand, compare, found;
    } steps[] = {
        {WEFT_SWAP32, 0xfffffffe, 0, 0},
        {WEFT_ADD32, 5, 0, 0xfffffffe},
        {WEFT_COMPARE_SWAP32, 9, 4, 3},
        {WEFT_COMPARE_SWAP32, 0, 3, 3},
        {WEFT_SWAP64, 0xfffffffe, 0, 0},
        {WEFT_ADD64, 5, 0, 0xfffffffe},
        {WEFT_COMPARE_SWAP64, 9, 3, 0x100000003},
        {WEFT_COMPARE_SWAP64, UINT64_MAX, 0x100000003, 0x100000003},
    };
    enum { WORD = sizeof(uint64_t), WHOLE = 3 * WORD };
    fill(trial, WHOLE);
    memset(trial->out + WORD, 0, WORD);
    ask_mirror(trial, REQUEST_STORE, 0, WHOLE);
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        START(trial, weft_atomic(trial->endpoint, trial->peer, trial->key, WORD, steps[i].op,
                                 steps[i].operand, steps[i].compare, NULL, NULL, &trial->event));
        finish(trial);
        require(trial, trial->event.value == steps[i].found,
                phrase("atomic %d found %#" PRIx64 ", not %#" PRIx64 ".", steps[i].op,
                       trial->event.value, steps[i].found));
    }
    memset(trial->out + WORD, 0xff, WORD);
    expect_region(trial, WHOLE);
    return NULL;
}

/* ---- The sweep. Other work can only make a figure worse, so the best round counts. ---- */

enum { WINDOW = 8 };

static void put_window(struct trial *trial, size_t size)
{
    for (int i = 0; i < WINDOW; i++)
        put(trial, 0, size);
    finish(trial);
}

static double best_time(struct trial *trial, void (*round)(struct trial *, size_t), size_t size)
{
    const double enough = now() + 0.02;
    double best = trial->patience;
    for (int rounds = 0; (rounds < 2 || now() < enough) && !trial->error; rounds++) {
        const double start = now();
        round(trial, size);
        const double took = now() - start;
        best = MIN(best, took);
    }
    return best;
}

static json_t *check_sweep(struct trial *trial)
{
    static const size_t sizes[] = {8, 1 << 10, 64 << 10, 4 << 20};
    json_t *const rows = json_array();
    for (const size_t *size = sizes; size < sizes + sizeof sizes / sizeof *sizes; size++) {
        fill(trial, *size);
        const double trip = best_time(trial, echo, *size);
        compare(trial, trial->in, trial->out, *size);
        const double window = best_time(trial, put_window, *size);
        expect_region(trial, *size);
        if (!trial->error)
            json_array_append_new(rows, json_pack("{s:I, s:f, s:f}", "bytes", (json_int_t)*size,
                                                  "latency_us", trip / 2 * 1e6, "bytes_per_s",
                                                  (double)(WINDOW * *size) / window));
    }
    return json_pack("{s:o}", "sweep", rows);
}

/* ---- Which provider it was ---- */

static json_t *check_carrier(struct trial *trial)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    weft_peer_info(trial->endpoint, trial->peer, &report);
    require(trial,
            same(report.provider, trial->provider) && report.bytes_sent >= trial->sent &&
                report.bytes_received >= trial->received,
            phrase("%s has sent %" PRIu64 " of %" PRIu64 " bytes, and received %" PRIu64
                   " of %" PRIu64 ".",
                   report.provider, report.bytes_sent, trial->sent, report.bytes_received,
                   trial->received));
    require(trial, report.epoch == 1, "the link broke on the way, though no data was lost.");
    return json_pack("{s:s, s:s, s:I, s:I}", "route", phrase("%s", report.path), "cipher",
                     phrase("%s", report.cipher), "bytes_sent", (json_int_t)report.bytes_sent,
                     "bytes_received", (json_int_t)report.bytes_received);
}

static const struct {
    const char *name;
    json_t *(*run)(struct trial *trial);
} checks[] = {
    {"connect", check_connect}, {"messages", check_messages}, {"matching", check_matching},
    {"active", check_active},   {"put", check_put},           {"get", check_get},
    {"atomics", check_atomics}, {"sweep", check_sweep},       {"carrier", check_carrier},
};

const char *check_name(size_t index)
{
    return index < sizeof checks / sizeof *checks ? checks[index].name : NULL;
}

json_t *check_run(struct trial *trial, const char *name)
{
    size_t index = 0;
    while (check_name(index) && !same(check_name(index), name))
        index++;
    require(trial, check_name(index), "its doctor does not know that check.");
    json_t *const fields = trial->error ? NULL : checks[index].run(trial);
    json_t *const reply = fields ? fields : json_object();
    if (trial->error)
        json_object_set_new(reply, "error", json_string(trial->error));
    return reply;
}
