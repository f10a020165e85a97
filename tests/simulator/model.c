/* The program that the simulated hosts run, and a plain model of what it must see. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

enum {
    OPERATIONS_MAX = 256,
    SLOTS = 2,
    PARTS_MAX = 4,
    TAGGED_CHANNELS = 2,
    ACTIVE_CHANNEL = TAGGED_CHANNELS,
    NOISE = 1 << 16,
    SCRIBBLE = 0xdd,
};

/* Part of a region. It has one put or get at a time, so its contents are always known. */
struct slot {
    const uint8_t *contents; /* the first `length` bytes are those of the last put */
    size_t length;
    bool busy;
};

/* What one host does to another. */
struct pair {
    unsigned from, to;
    unsigned sent[TAGGED_CHANNELS + 1], received[TAGGED_CHANNELS + 1];
    struct slot slots[SLOTS];
    uint64_t additions;
    bool found[OPERATIONS_MAX];
    unsigned awaited;  /* completions, notices and active messages */
    bool joined, left; /* as `from` has been told of `to`; a lost peer counts as left */
    bool uncertain;    /* a put to it was, so its slots hold anything */
    weft_key key;
    struct {
        uint64_t counter;
        uint8_t slots[SLOTS][TRANSFER_MAX];
    } region;
};

struct operation {
    struct pair *pair;
    struct slot *slot;
    enum weft_event_kind kind;
    uint32_t flags, channel;
    uint64_t tag, found;
    uint8_t *buffer;
    const uint8_t *contents;
    size_t length;
    bool tagged; /* a send or receive that may have a bad buffer */
    bool done, noticed, failed;
    bool stale; /* its region has been deregistered */
};

static struct pair pairs[HOSTS_MAX][HOSTS_MAX];
static struct operation operations[OPERATIONS_MAX];
static size_t operation_count;
static uint64_t salt;
static uint8_t noise[NOISE + TRANSFER_MAX], scribbles[TRANSFER_MAX];

static void check(bool holds, const struct operation *operation, const char *complaint)
{
    if (!holds)
        fail("operation %td (kind %d, host %u to %u, %zu bytes, flags %#x): %s",
             operation - operations, operation->kind, operation->pair->from, operation->pair->to,
             operation->length, operation->flags, complaint);
}

static void must(int status)
{
    if (status < 0)
        fail("%s", weft_last_error());
}

static weft_endpoint *endpoint_of(const struct pair *pair)
{
    return world.hosts[pair->from].endpoint;
}

static weft_peer peer_of(const struct pair *pair)
{
    return world.hosts[pair->from].peers[pair->to];
}

static bool has_killed_host(const struct pair *pair)
{
    return world.hosts[pair->from].killed || world.hosts[pair->to].killed;
}

/* A message's tag follows from its place in its channel, and its length and bytes from that. */
static uint64_t tag_of(const struct pair *pair, unsigned channel, unsigned place)
{
    const uint64_t name = (uint64_t)(pair - pairs[0]) << 24 | channel << 16 | place;
    return (salt + name) * UINT64_C(0x9e3779b97f4a7c15) >> 8;
}

static size_t length_of(uint64_t tag)
{
    const size_t limits[] = {world.eager_limit + 1, world.eager_limit + 2, 1500, TRANSFER_MAX};
    return (tag >> 24) % limits[tag >> 54];
}

static const uint8_t *contents_of(uint64_t tag)
{
    return noise + (tag >> 8) % NOISE;
}

/* Some tagged messages have a bad byte at one end, which only a probe notices. */
static bool has_bad_buffer(const struct operation *operation, enum weft_event_kind end)
{
    return operation->tagged && (operation->tag >> 4) % 32 == end;
}

bool model_is_bad_memory(const void *start, size_t length)
{
    for (const struct operation *at = operations; at < operations + operation_count; at++)
        if (!at->done && has_bad_buffer(at, at->kind) &&
            (uintptr_t)(at->buffer + at->length / 2) - (uintptr_t)start < length)
            return true;
    return false;
}

static struct operation *create(enum weft_event_kind kind, struct pair *pair, uint64_t tag,
                                size_t length)
{
    struct operation *const operation = &operations[operation_count++];
    const bool sends = kind == WEFT_EVENT_SEND || kind == WEFT_EVENT_PUT;
    *operation = (struct operation){.kind = kind, .pair = pair, .tag = tag, .length = length};
    operation->contents = contents_of(tag);
    operation->buffer = malloc(length + 1);
    if (!operation->buffer || operation_count == OPERATIONS_MAX)
        fail("too many operations");
    memcpy(operation->buffer, sends ? operation->contents : scribbles, length);
    trace("operation %zu starts: kind %d, host %u to %u, %zu bytes", operation_count - 1, kind,
          pair->from, pair->to, length);
    tally->operations++;
    pair->awaited++;
    return operation;
}

static weft_options options_of(struct operation *operation, uint32_t flags)
{
    operation->flags = flags;
    return (weft_options){.struct_size = sizeof(weft_options),
                          .flags = flags,
                          .immediate = (uint64_t)(operation - operations)};
}

/* Each part of a bulk send is a chunk of its own, so these spread over the rails. */
static size_t split(const struct operation *operation, struct iovec parts[PARTS_MAX])
{
    const size_t count = one_in(3) ? 1 + below(PARTS_MAX) : 1;
    for (size_t i = 0, at = 0; i < count; at += parts[i++].iov_len) {
        const size_t left = operation->length - at;
        parts[i] = (struct iovec){operation->buffer + at, i + 1 < count ? below(left + 1) : left};
    }
    return count;
}

/* ---- Starting operations ---- */

static struct operation *start_send(struct pair *pair, unsigned channel)
{
    const bool active = channel == ACTIVE_CHANNEL;
    const uint64_t tag = tag_of(pair, channel, pair->sent[channel]++);
    struct operation *const send = create(WEFT_EVENT_SEND, pair, tag, length_of(tag));
    const uint32_t sync = one_in(8) ? WEFT_SYNC : 0, delivered = one_in(3) ? WEFT_DELIVERED : 0;
    const weft_options options = options_of(send, active ? 0 : sync | delivered);
    struct iovec parts[PARTS_MAX];
    const size_t count = split(send, parts);
    pair->awaited += active;
    send->channel = channel;
    send->tagged = !active && !world.closing;
    must((active ? weft_send_active : weft_isendv)(endpoint_of(pair), peer_of(pair), channel, tag,
                                                   parts, count, &options, send));
    return send;
}

static void start_receive(struct pair *pair, unsigned channel)
{
    struct pair *const back = &pairs[pair->to][pair->from];
    const uint64_t tag = tag_of(pair, channel, pair->received[channel]++);
    const size_t room = one_in(8) ? any_scale(14) - 1 : TRANSFER_MAX;
    struct operation *const receive = create(WEFT_EVENT_RECV, back, tag, MIN(length_of(tag), room));
    struct iovec parts[PARTS_MAX];
    const size_t count = split(receive, parts);
    receive->tagged = !world.closing;
    must(weft_irecvv(endpoint_of(back), peer_of(back), channel, WEFT_ANY_TAG, parts, count, NULL,
                     receive));
}

static bool slot_is_intact(const struct pair *pair, const struct slot *slot)
{
    return pair->uncertain ||
           memcmp(pair->region.slots[slot - pair->slots], slot->contents, slot->length) == 0;
}

static void overwrite(struct pair *pair, struct slot *slot)
{
    *slot = (struct slot){noise, TRANSFER_MAX, slot->busy};
    memcpy(pair->region.slots[slot - pair->slots], noise, TRANSFER_MAX);
}

static void start_put_or_get(struct pair *pair, struct slot *slot, bool put)
{
    const uint64_t tag = random_bits() >> 8;
    const uint64_t offset = sizeof(uint64_t) + (size_t)(slot - pair->slots) * TRANSFER_MAX;
    struct operation *const operation = create(put ? WEFT_EVENT_PUT : WEFT_EVENT_GET, pair, tag,
                                               put ? length_of(tag) : slot->length);
    const uint32_t notify = put && one_in(4) ? WEFT_NOTIFY : 0;
    const weft_options options = options_of(operation, notify | (one_in(4) ? WEFT_QUIET : 0));
    check(slot_is_intact(pair, slot), operation, "something has overwritten the last put");
    if (put)
        *slot = (struct slot){operation->contents, operation->length, false};
    slot->busy = true;
    operation->slot = slot;
    operation->contents = slot->contents;
    pair->awaited += notify != 0;
    must(put ? weft_put(endpoint_of(pair), peer_of(pair), pair->key, offset, operation->buffer,
                        operation->length, &options, operation)
             : weft_get(endpoint_of(pair), peer_of(pair), pair->key, offset, operation->buffer,
                        operation->length, &options, operation));
}

static void start_atomic(struct pair *pair)
{
    struct operation *const atomic = create(WEFT_EVENT_ATOMIC, pair, 0, 0);
    const weft_options options = options_of(atomic, one_in(4) ? WEFT_QUIET : 0);
    pair->additions++;
    atomic->found = UINT64_MAX;
    must(weft_atomic(endpoint_of(pair), peer_of(pair), pair->key, 0, WEFT_ADD64, 1, 0,
                     &atomic->found, &options, atomic));
}

static void start_flush(struct pair *pair)
{
    must(weft_iflush(endpoint_of(pair), peer_of(pair), NULL, create(WEFT_EVENT_FLUSH, pair, 0, 0)));
}

void model_start_any(void)
{
    const size_t from = below(world.host_count);
    struct pair *const pair =
        &pairs[from][(from + 1 + below(world.host_count - 1)) % world.host_count];
    struct slot *const slot = &pair->slots[below(SLOTS)];
    const size_t kind = below(world.mostly_puts ? 7 : 16);
    if (one_in(4))
        endpoint_want_rails(endpoint_of(pair), peer_of(pair));
    if (kind < 6 && !slot->busy)
        start_put_or_get(pair, slot, kind < 4 || slot->length == 0);
    else if (kind < 10)
        start_send(pair, (unsigned)below(TAGGED_CHANNELS + 1));
    else if (kind < 13)
        start_receive(pair, (unsigned)below(TAGGED_CHANNELS));
    else if (kind < 15)
        start_atomic(pair);
    else
        start_flush(pair);
}

/* Nothing else would tell which of the others had taken effect. */
static bool is_alone(const struct operation *operation)
{
    for (const struct operation *other = operations; other < operations + operation_count; other++)
        if (other != operation && other->pair == operation->pair && !other->done &&
            other->kind >= WEFT_EVENT_PUT)
            return false;
    return true;
}

static void renew_region(struct operation *operation)
{
    struct pair *const pair = operation->pair;
    weft_endpoint *const target = world.hosts[pair->to].endpoint;
    trace("operation %td loses its region", operation - operations);
    must(weft_deregister(target, pair->key));
    copies_forget(&pair->region);
    operation->stale = true;
    overwrite(pair, operation->slot);
    must(weft_register(target, &pair->region, sizeof pair->region, WEFT_ACCESS_ALL, NULL,
                       &pair->key));
}

void model_renew_region(void)
{
    struct operation *const operation = &operations[below(operation_count)];
    if (!operation->done && operation->slot && !(operation->flags & WEFT_QUIET) &&
        is_alone(operation))
        renew_region(operation);
}

void model_pair_up(void)
{
    for (struct pair *pair = pairs[0]; pair < pairs[0] + HOSTS_MAX * HOSTS_MAX; pair++) {
        for (unsigned channel = 0; channel < TAGGED_CHANNELS && !has_killed_host(pair); channel++) {
            while (pair->sent[channel] < pair->received[channel])
                start_send(pair, channel);
            while (pair->received[channel] < pair->sent[channel])
                start_receive(pair, channel);
        }
    }
    for (size_t i = operation_count; i-- > 0;)
        if (!operations[i].done && (operations[i].flags & WEFT_QUIET) &&
            !world.hosts[operations[i].pair->from].killed)
            start_flush(operations[i].pair);
}

void model_last_words(unsigned host)
{
    for (unsigned to = host + 1; to < world.host_count && !world.hosts[to].killed; to++) {
        struct pair *const pair = &pairs[host][to], *const back = &pairs[to][host];
        if (world.removes && one_in(2)) {
            must(weft_peer_remove(endpoint_of(back), peer_of(back)));
            back->left = true;
            tally->crossed_goodbyes += back->joined;
            continue;
        }
        for (size_t count = below(3); count > 0; count--) {
            start_receive(pair, 0);
            start_send(pair, 0)->done = true;
            pair->awaited--;
        }
    }
}

/* ---- Checking what comes back ---- */

static void complete(struct operation *operation)
{
    struct pair *const pair = operation->pair;
    trace("operation %td completes", operation - operations);
    check(!operation->done, operation, "it completed twice");
    if ((operation->kind == WEFT_EVENT_RECV && !operation->failed) ||
        (operation->kind == WEFT_EVENT_GET && !pair->uncertain))
        check(memcmp(operation->buffer, operation->contents, operation->length) == 0, operation,
              "it brought the wrong bytes");
    if (operation->kind == WEFT_EVENT_PUT)
        check(slot_is_intact(pair, operation->slot), operation, "its data is not at the target");
    if (operation->kind == WEFT_EVENT_ATOMIC) {
        check(operation->found < pair->additions && !pair->found[operation->found], operation,
              "an addition was repeated or lost");
        pair->found[operation->found] = true;
    }
    if (operation->slot)
        operation->slot->busy = false;
    /* The target may use its memory at once, which shows a put that lands again. */
    if (operation->slot && operation->kind == WEFT_EVENT_PUT && one_in(2))
        overwrite(pair, operation->slot);
    memset(operation->buffer, SCRIBBLE, operation->length);
    operation->done = true;
    pair->awaited--;
}

static bool has_arrived(const struct operation *send)
{
    const struct operation *receive = NULL;
    for (const struct operation *other = operations; other < operations + operation_count; other++)
        if (other->kind == WEFT_EVENT_RECV && other->tag == send->tag)
            receive = other;
    tally->deliveries_without_a_receive += !receive && (send->flags & WEFT_DELIVERED);
    return (receive && receive->done) ||
           endpoint_has_message(world.hosts[send->pair->to].endpoint, send->channel, send->tag);
}

void model_check_drained(unsigned host)
{
    for (const struct operation *at = operations; at < operations + operation_count; at++) {
        if (at->kind != WEFT_EVENT_SEND || at->pair->from != host || !at->tagged || !at->done ||
            at->failed)
            continue;
        check(has_arrived(at), at, "an exit would have lost it");
        tally->drained_sends++;
    }
}

static void on_completion(const weft_event *event)
{
    struct operation *const operation = event->context;
    const bool may_be_uncertain =
        (event->kind == WEFT_EVENT_PUT || event->kind == WEFT_EVENT_FLUSH) &&
        (world.abilities & (WEFT_ONE_SIDED | WEFT_FENCES)) == WEFT_ONE_SIDED;
    if (event->status == WEFT_ERR_UNCERTAIN && may_be_uncertain) {
        operation->pair->uncertain = true;
        tally->uncertain_puts++;
    } else if (event->status == WEFT_ERR_KEY &&
               (operation->stale || event->kind == WEFT_EVENT_FLUSH)) {
        operation->pair->awaited -= (operation->flags & WEFT_NOTIFY) != 0;
        check(!operation->noticed, operation, "it failed, but had a notice");
        operation->flags &= ~(uint32_t)WEFT_NOTIFY;
        operation->length = 0;
        tally->stale_keys++;
    } else if (event->status == WEFT_ERR_BUFFER) {
        check(has_bad_buffer(operation, WEFT_EVENT_SEND) ||
                  has_bad_buffer(operation, WEFT_EVENT_RECV),
              operation, "another message's bad buffer has failed it");
        operation->flags &= ~(uint32_t)WEFT_DELIVERED;
        operation->failed = true;
        tally->bad_buffers++;
    } else if (event->kind == WEFT_EVENT_RECV && operation->length < length_of(operation->tag)) {
        check(event->status == WEFT_ERR_TRUNCATED && event->length == operation->length, operation,
              "it was not cut to its buffer");
        tally->truncations++;
    } else {
        check(event->status == WEFT_OK, operation, weft_last_error());
    }
    check(event->kind == operation->kind && !(operation->flags & WEFT_QUIET), operation,
          "it has the wrong event");
    if (event->kind == WEFT_EVENT_RECV)
        check(event->tag == operation->tag && event->full_length == length_of(operation->tag),
              operation, "it got another message than the next");
    if (operation->flags & WEFT_DELIVERED)
        check(has_arrived(operation), operation, "it completed before the peer had it");
    for (struct operation *before = operations;
         event->kind == WEFT_EVENT_FLUSH && before < operation; before++) {
        if (before->pair != operation->pair || before->done || before->kind < WEFT_EVENT_PUT)
            continue;
        check(before->flags & WEFT_QUIET, before, "a flush overtook it");
        complete(before);
    }
    complete(operation);
    if (world.renews && (operation->flags & WEFT_NOTIFY) && !operation->noticed &&
        is_alone(operation)) {
        tally->notices_after_deregistering++;
        renew_region(operation);
    }
}

static void fail_by_kill(struct operation *operation)
{
    check(!operation->done, operation, "it completed twice");
    memset(operation->buffer, SCRIBBLE, operation->length);
    operation->done = true;
    operation->pair->uncertain = true;
    tally->operations_failed_by_kills++;
    for (struct operation *before = operations;
         operation->kind == WEFT_EVENT_FLUSH && before < operation; before++)
        if (before->pair == operation->pair && !before->done && (before->flags & WEFT_QUIET))
            fail_by_kill(before);
}

static void on_active(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    struct pair *const pair = &pairs[message->peer][(struct host *)message->context - world.hosts];
    const uint64_t tag = tag_of(pair, ACTIVE_CHANNEL, pair->received[ACTIVE_CHANNEL]++);
    if (message->tag != tag || message->length != length_of(tag) ||
        memcmp(data, contents_of(tag), message->length) != 0)
        fail("host %u got the wrong active message from %u", pair->to, pair->from);
    pair->awaited--;
}

static void on_event(unsigned host, const weft_event *event)
{
    if (event->peer >= world.host_count)
        fail("host %u has an event of kind %d from an unknown peer", host, event->kind);
    struct pair *const pair = &pairs[host][event->peer];
    if (event->kind == WEFT_EVENT_RECV && !world.hosts[pair->to].killed &&
        (!pair->joined || pair->left))
        fail("host %u has a message from %u before it joined, or after it left", host, pair->to);
    /* A flush reports only its first error, which may hide the death. */
    const bool of_death =
        world.hosts[pair->to].killed &&
        (event->status == WEFT_ERR_PEER_LOST || event->status == WEFT_ERR_UNREACHABLE ||
         (event->kind == WEFT_EVENT_FLUSH && event->status != WEFT_OK));
    if (event->context) {
        of_death ? fail_by_kill(event->context) : on_completion(event);
    } else if (event->kind == WEFT_EVENT_NOTICE) {
        struct operation *const put = &operations[event->value % OPERATIONS_MAX];
        check((put->flags & WEFT_NOTIFY) && !put->noticed, put, "a notice too many");
        put->noticed = true;
        put->pair->awaited--;
    } else if (event->kind == WEFT_EVENT_PEER_JOINED && !pair->joined) {
        pair->joined = true;
    } else if (!pair->left && (event->kind == WEFT_EVENT_PEER_LEFT
                                   ? pair->to < host
                                   : event->kind == WEFT_EVENT_PEER_LOST && of_death)) {
        pair->left = true;
    } else {
        fail("host %u has an event of kind %d from %u: %s", host, event->kind, pair->to,
             event->status ? weft_last_error() : "one too many");
    }
}

void model_poll(unsigned host)
{
    weft_event events[8];
    const int count = weft_poll(world.hosts[host].endpoint, events, 1 + below(8), 0);
    must(count);
    for (int i = 0; i < count; i++)
        on_event(host, &events[i]);
}

bool model_is_delivering(void)
{
    for (size_t i = 0; i < operation_count; i++)
        if (operations[i].flags == WEFT_DELIVERED && !operations[i].done)
            return true;
    return false;
}

bool model_is_settled(void)
{
    for (unsigned to = 0; to < world.host_count && !world.hosts[to].endpoint; to++)
        for (unsigned from = to + 1; from < world.host_count; from++)
            if (world.hosts[from].endpoint && !world.hosts[from].killed && pairs[from][to].joined &&
                !pairs[from][to].left)
                return false;
    for (const struct pair *pair = pairs[0]; pair < pairs[0] + HOSTS_MAX * HOSTS_MAX; pair++) {
        /* Nothing shows the death of an evicted peer that nobody waits for. */
        const bool must_learn =
            world.hosts[pair->to].killed && endpoint_of(pair) && pair->joined && !world.evicts;
        if (must_learn ? !pair->left : pair->awaited > 0 && !has_killed_host(pair))
            return false;
    }
    for (const struct operation *at = operations; at < operations + operation_count; at++)
        if (!at->done && !(at->flags & WEFT_QUIET) && !world.hosts[at->pair->from].killed)
            return false;
    return true;
}

bool model_is_known_to_all(unsigned host)
{
    for (unsigned other = 0; other < world.host_count; other++)
        if (other != host && !(pairs[host][other].joined && pairs[other][host].joined))
            return false;
    return true;
}

void model_describe_unsettled(void)
{
    for (size_t i = 0; i < operation_count; i++)
        if (!operations[i].done)
            trace("operation %zu has not completed", i);
}

void model_begin(void)
{
    if (!scribbles[0]) {
        memset(scribbles, SCRIBBLE, sizeof scribbles);
        for (uint32_t i = 0, state = 1; i < sizeof noise; i++, state = state * 1664525 + 1013904223)
            noise[i] = (uint8_t)(state >> 24);
    }
    salt = random_bits();
    for (struct pair *pair = pairs[0]; pair < pairs[0] + HOSTS_MAX * HOSTS_MAX; pair++)
        memset(pair, 0, offsetof(struct pair, region.slots));
    for (unsigned from = 0; from < world.host_count; from++) {
        struct host *const host = &world.hosts[from];
        must(weft_set_handler(host->endpoint, ACTIVE_CHANNEL, on_active, host));
        for (unsigned to = 0; to < world.host_count; to++) {
            struct pair *const pair = &pairs[from][to];
            pair->from = from;
            pair->to = to;
            for (size_t i = 0; i < SLOTS; i++)
                pair->slots[i].contents = noise;
            must(weft_register(world.hosts[to].endpoint, &pair->region, sizeof pair->region,
                               WEFT_ACCESS_ALL, NULL, &pair->key));
        }
    }
    /* Nobody else can make the first link. */
    for (unsigned to = 0; to < world.host_count && world.firewalled < world.host_count; to++)
        if (to != world.firewalled)
            start_atomic(&pairs[world.firewalled][to]);
}

void model_end(void)
{
    for (; operation_count > 0; operation_count--) {
        const struct operation *const operation = &operations[operation_count - 1];
        const struct pair *const pair = operation->pair;
        check(operation->kind == WEFT_EVENT_SEND || !operation->done ||
                  memcmp(operation->buffer, scribbles, operation->length) == 0,
              operation, "its buffer was written after it had completed");
        check(!operation->slot || has_killed_host(pair) || slot_is_intact(pair, operation->slot),
              operation, "something has overwritten the last put");
        check(pair->region.counter == pair->additions ||
                  (has_killed_host(pair) && pair->region.counter < pair->additions),
              operation, "the additions do not add up");
        free(operation->buffer);
    }
}
