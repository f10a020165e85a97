/* Starts and checks the soak's operations. Lengths and bytes follow from who sends to whom and
 * when, so each side knows what to expect without being told. */
#include "soak.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL_BITS = 16, LARGE_MESSAGE_BITS = 22, LARGE_ONE_SIDED_BITS = 20 };
enum { GUARD = 16, POISON = 0xa5, TAGS = 32768 };

enum kind { SEND, RECEIVE, PUT, GET, ATOMIC32, ATOMIC64, COUNT };

/* The part of a region that one origin alone writes. */
struct slot {
    _Atomic uint64_t word64;
    _Atomic uint32_t word32;
    uint8_t inbox[(1 << SMALL_BITS) + GUARD];
};

struct soak_region {
    _Atomic uint64_t counter; /* every peer adds 1 in every round */
    uint8_t source[2 << LARGE_ONE_SIDED_BITS];
    uint8_t large_inbox[(1 << LARGE_ONE_SIDED_BITS) + GUARD];
    struct slot slots[];
};

struct operation {
    enum kind kind;
    weft_peer from, to; /* of one-sided operations: origin and target */
    uint64_t number;    /* of a message; otherwise the round */
    uint64_t seed;
    size_t length;
    bool is_large;
    uint8_t *bytes;
};

/* ---- What both sides compute ---- */

static uint64_t seed_of(weft_peer from, weft_peer to, uint64_t number)
{
    return scramble(scramble((uint64_t)from << 32 | to) + number);
}

/* Half the lengths are a power of two or one short of it. */
static size_t length_of(uint64_t seed, unsigned bits)
{
    const size_t top = (size_t)1 << (seed >> 8) % (bits + 1);
    return seed & 2 ? top - (seed & 1) : (seed >> 32) % (top + 1);
}

/* In each round a rank has large operations with one peer only, taking them in turn, so that big
 * jobs still fit in memory. */
static struct operation plan(const struct soak *soak, enum kind kind, weft_peer from, weft_peer to,
                             uint64_t number)
{
    const bool is_message = kind == SEND || kind == RECEIVE;
    const unsigned large_bits = is_message ? LARGE_MESSAGE_BITS : LARGE_ONE_SIDED_BITS;
    struct operation operation = {kind, from, to, number, seed_of(from, to, number)};
    operation.is_large = to == (from + 1 + soak->round % soak->peer_count) % soak->bench->size;
    if (!is_message)
        operation.seed = scramble(operation.seed + kind);
    if (is_message || kind == PUT || kind == GET)
        operation.length = length_of(operation.seed, operation.is_large ? large_bits : SMALL_BITS);
    return operation;
}

static size_t slot_offset(weft_peer origin)
{
    return offsetof(struct soak_region, slots) + origin * sizeof(struct slot);
}

static size_t inbox_offset(const struct operation *put)
{
    return put->is_large ? offsetof(struct soak_region, large_inbox)
                         : slot_offset(put->from) + offsetof(struct slot, inbox);
}

/* Where in the target's `source` a get starts. */
static size_t source_start(const struct operation *get)
{
    return scramble(get->seed) % (1 << LARGE_ONE_SIDED_BITS);
}

/* What a slot's word holds when a round begins. */
static uint64_t word_before(enum kind kind, weft_peer from, weft_peer to, uint64_t round)
{
    const uint64_t word = round ? seed_of(from, to, round) : 0;
    return kind == ATOMIC32 ? (uint32_t)word : word;
}

/* ---- Starting ---- */

/* The copy is the context of the operation, and is freed by soak_finish(). */
static struct operation *track(struct soak *soak, struct operation planned)
{
    struct operation *operation =
        bench_allocate(soak->bench, 1, sizeof *operation + planned.length + GUARD);
    *operation = planned;
    operation->bytes = (uint8_t *)(operation + 1);
    if (planned.kind == SEND || planned.kind == PUT)
        payload_fill(operation->bytes, planned.length, planned.seed);
    else
        memset(operation->bytes, POISON, planned.length + GUARD);
    soak->pending++;
    return operation;
}

/* The number travels as the tag, so that even an empty message has one. */
static void start_messages(struct soak *soak, weft_peer peer, uint64_t number)
{
    const struct bench *bench = soak->bench;
    struct operation *in = track(soak, plan(soak, RECEIVE, peer, bench->rank, number));
    bench_check(bench, weft_irecv(bench->endpoint, peer, DATA_CHANNEL, WEFT_ANY_TAG, in->bytes,
                                  in->length, NULL, in));
    struct operation *out = track(soak, plan(soak, SEND, bench->rank, peer, number));
    bench_check(bench, weft_isend(bench->endpoint, peer, DATA_CHANNEL, number % TAGS, out->bytes,
                                  out->length, NULL, out));
}

static void start_put_and_get(struct soak *soak, weft_peer peer)
{
    const struct bench *bench = soak->bench;
    weft_options notify = WEFT_OPTIONS_INIT;
    notify.flags = WEFT_NOTIFY;
    notify.immediate = soak->round;
    struct operation *put = track(soak, plan(soak, PUT, bench->rank, peer, soak->round));
    bench_check(bench, weft_put(bench->endpoint, peer, soak->keys[peer], inbox_offset(put),
                                put->bytes, put->length, &notify, put));
    soak->pending++; /* the notice of the peer's put */

    struct operation *get = track(soak, plan(soak, GET, bench->rank, peer, soak->round));
    const size_t offset = offsetof(struct soak_region, source) + source_start(get);
    bench_check(bench, weft_get(bench->endpoint, peer, soak->keys[peer], offset, get->bytes,
                                get->length, NULL, get));
}

/* Takes the slot's word to its next value by add, swap and compare-swap in turn. */
static void start_atomic(struct soak *soak, weft_peer peer, enum kind kind)
{
    static const weft_atomic_op narrow[] = {WEFT_ADD32, WEFT_SWAP32, WEFT_COMPARE_SWAP32};
    static const weft_atomic_op wide[] = {WEFT_ADD64, WEFT_SWAP64, WEFT_COMPARE_SWAP64};

    const struct bench *bench = soak->bench;
    const weft_atomic_op op = (kind == ATOMIC32 ? narrow : wide)[soak->round % 3];
    const size_t field =
        kind == ATOMIC32 ? offsetof(struct slot, word32) : offsetof(struct slot, word64);
    const uint64_t before = word_before(kind, bench->rank, peer, soak->round);
    uint64_t operand = word_before(kind, bench->rank, peer, soak->round + 1);
    if (op == WEFT_ADD32)
        operand = (uint32_t)(operand - before);
    if (op == WEFT_ADD64)
        operand -= before;
    struct operation *atomic = track(soak, plan(soak, kind, bench->rank, peer, soak->round));
    bench_check(bench, weft_atomic(bench->endpoint, peer, soak->keys[peer],
                                   slot_offset(bench->rank) + field, op, operand, before, NULL,
                                   NULL, atomic));
}

void soak_start(struct soak *soak, weft_peer peer)
{
    const struct bench *bench = soak->bench;
    for (uint64_t i = 0; i < SOAK_BURST; i++)
        start_messages(soak, peer, soak->round * SOAK_BURST + i);
    start_put_and_get(soak, peer);
    start_atomic(soak, peer, ATOMIC32);
    start_atomic(soak, peer, ATOMIC64);
    struct operation *count = track(soak, plan(soak, COUNT, bench->rank, peer, soak->round));
    bench_check(bench, weft_atomic(bench->endpoint, peer, soak->keys[peer],
                                   offsetof(struct soak_region, counter), WEFT_ADD64, 1, 0, NULL,
                                   NULL, count));
}

/* ---- Checking ---- */

static void expect(const struct soak *soak, const struct operation *operation, bool holds,
                   const char *otherwise)
{
    static const char *const names[] = {
        [SEND] = "message",           [RECEIVE] = "message",        [PUT] = "put",  [GET] = "get",
        [ATOMIC32] = "32-bit atomic", [ATOMIC64] = "64-bit atomic", [COUNT] = "add"};
    if (!holds)
        bench_fail(soak->bench, BENCH_EXIT_WRONG_DATA,
                   "%s %" PRIu64 " from rank %u to rank %u (%zu bytes): %s", names[operation->kind],
                   operation->number, operation->from, operation->to, operation->length, otherwise);
}

static void check_guard(const struct soak *soak, const struct operation *operation)
{
    for (size_t i = 0; i < GUARD; i++)
        expect(soak, operation, operation->bytes[operation->length + i] == POISON,
               "written past its end");
}

static void check_message(struct soak *soak, const struct operation *in, const weft_event *event)
{
    expect(soak, in, event->peer == in->from && event->tag == in->number % TAGS,
           "another came in its place");
    expect(soak, in, event->length == in->length, "wrong length");
    expect(soak, in, payload_intact(in->bytes, in->length, in->seed), "wrong bytes");
    check_guard(soak, in);
    soak->totals.messages++;
    soak->totals.message_bytes += in->length;
}

static void check_notice(struct soak *soak, const weft_event *event)
{
    const struct bench *bench = soak->bench;
    bench_expect(bench, event->peer < bench->size, "the peer of a notice");
    struct operation put = plan(soak, PUT, event->peer, bench->rank, soak->round);
    put.bytes = (uint8_t *)soak->region + inbox_offset(&put);
    expect(soak, &put, event->value == soak->round && event->tag == soak->keys[bench->rank],
           "another notice came in its place");
    expect(soak, &put, payload_intact(put.bytes, put.length, put.seed), "wrong bytes");
    check_guard(soak, &put);
    memset(put.bytes, POISON, put.length);
    soak->totals.puts++;
    soak->totals.one_sided_bytes += put.length;
}

/* A rank's source is the common pattern with its number mixed into every byte. */
static void check_get(struct soak *soak, const struct operation *get)
{
    const uint8_t *own = soak->region->source + source_start(get);
    const uint8_t difference = (uint8_t)(get->from ^ get->to);
    uint8_t wrong = 0;
    for (size_t i = 0; i < get->length; i++)
        wrong |= get->bytes[i] ^ own[i] ^ difference;
    expect(soak, get, wrong == 0, "wrong bytes");
    check_guard(soak, get);
    soak->totals.gets++;
    soak->totals.one_sided_bytes += get->length;
}

static void check_atomic(struct soak *soak, const struct operation *atomic, uint64_t found)
{
    const bool right = atomic->kind == COUNT ? found / soak->peer_count == soak->round
                                             : found == word_before(atomic->kind, atomic->from,
                                                                    atomic->to, soak->round);
    expect(soak, atomic, right, "found a wrong value");
    soak->totals.atomics++;
}

void soak_finish(struct soak *soak, const weft_event *event)
{
    if (event->kind == WEFT_EVENT_NOTICE) {
        check_notice(soak, event);
        return;
    }
    struct operation *operation = event->context;
    if (operation->kind == RECEIVE)
        check_message(soak, operation, event);
    else if (operation->kind == GET)
        check_get(soak, operation);
    else if (operation->kind != SEND && operation->kind != PUT)
        check_atomic(soak, operation, event->value);
    free(operation);
}

/* ---- The region ---- */

void soak_open_region(struct soak *soak)
{
    const struct bench *bench = soak->bench;
    const size_t length = slot_offset(bench->size);
    struct soak_region *region = bench_allocate(bench, 1, length);
    payload_fill(region->source, sizeof region->source, 0);
    for (size_t i = 0; i < sizeof region->source; i++)
        region->source[i] ^= (uint8_t)bench->rank;
    memset(region->large_inbox, POISON, sizeof region->large_inbox);
    for (weft_peer peer = 0; peer < bench->size; peer++)
        memset(region->slots[peer].inbox, POISON, sizeof region->slots[peer].inbox);

    soak->region = region;
    soak->keys = bench_allocate(bench, bench->size, sizeof *soak->keys);
    bench_check(bench, weft_register(bench->endpoint, region, length, WEFT_ACCESS_ALL, NULL,
                                     &soak->keys[bench->rank]));
    bench_share(bench, soak->keys, bench->size * sizeof *soak->keys);
}

void soak_close_region(struct soak *soak)
{
    const struct bench *bench = soak->bench;
    bench_check(bench, weft_deregister(bench->endpoint, soak->keys[bench->rank]));
    bench_expect(bench, soak->region->counter == soak->round * soak->peer_count,
                 "the counter that all ranks added to");
    for (uint32_t step = 1; step <= soak->peer_count; step++) {
        const weft_peer peer = (bench->rank + step) % bench->size;
        const struct slot *slot = &soak->region->slots[peer];
        bench_expect(bench,
                     slot->word32 == word_before(ATOMIC32, peer, bench->rank, soak->round) &&
                         slot->word64 == word_before(ATOMIC64, peer, bench->rank, soak->round),
                     "a word that atomics wrote");
    }
    free(soak->keys);
    free(soak->region);
}
