/* Asking a peer that cannot be dialled to dial us, by way of a third.
 *
 * A call travels on a live link, or else on one that is dialled for it and ends at once, so it
 * starts no session. It may be lost, and is repeated for as long as the caller's dial lasts.
 *
 * Nobody could pass a call on to a rank that nobody can dial. So each rank asks the job's broker to
 * dial it once, and one that this fails for keeps a link to the broker. */
#include <sodium.h>

#include "path/candidacy.h"

#define CALL_LIFE (3 * SECOND)
#define FIRST_CHECK (100 * MILLISECOND)
#define BROKER_PATIENCE (500 * MILLISECOND)
#define REDIAL_INTERVAL (500 * MILLISECOND)
enum { CALLS_MAX = 1024, ASKED_AT_ONCE = 4, ASKED_MAX = 256 };

/* What the receiver is to do if it is not the target. */
enum errand { ERRAND_IF_LINKED = 0, ERRAND_DIAL_IF_NEED_BE = 1, ERRAND_DIAL = 2 };

/* The rank serves a receiver that has not fetched this one's address yet. */
struct party {
    struct guid guid;
    uint32_t rank; /* or WEFT_NO_RANK */
};

struct call {
    struct party target, caller;
    enum errand errand;
};

struct held_call {
    struct list place;
    struct call call;
    struct contact *to;
    bool by_dial; /* not on a live link */
    uint64_t expires, next_dial;
};

static const struct party nobody = {.rank = WEFT_NO_RANK};

static struct party party_of(const struct path *path, const struct guid *guid,
                             const struct contact *contact)
{
    return (struct party){
        *guid, path->directory ? path->directory->rank_of(path->directory, contact) : WEFT_NO_RANK};
}

/* Only peers that the program has added are dialled, never an address that a call names. */
static struct contact *contact_of(struct path *path, const struct party *party)
{
    struct contact *contact = path->up->find(path, &party->guid);
    if (!contact && path->directory)
        contact = path->up->by_rank(path, party->rank);
    return contact && !contact->closed && !contact->parting && !contact_is_self(path, contact)
               ? contact
               : NULL;
}

static void write_party(struct writer *out, const struct party *party)
{
    write_bytes(out, party->guid.bytes, GUID_SIZE);
    write_number(out, party->rank, 4);
}

static void read_party(struct reader *in, struct party *party)
{
    read_bytes(in, party->guid.bytes, GUID_SIZE);
    party->rank = (uint32_t)read_number(in, 4);
}

static void post(struct link *link, const struct call *call)
{
    uint8_t head[FRAME_PREFIX + sizeof *call];
    struct writer out = frame_begin(head, sizeof head, FRAME_CALL);
    write_party(&out, &call->target);
    write_party(&out, &call->caller);
    write_number(&out, call->errand, 1);
    frame_end(&out, 0);
    link_post(link, head, out.length);
}

/* A blocked link would have to keep every call. */
static bool is_ready(const struct contact *contact)
{
    return contact->link && !contact->link->out.blocked && !contact->parked;
}

/* ---- Calls that wait for a link ---- */

static struct held_call *held_at(const struct list *node)
{
    return CONTAINER_OF(node, struct held_call, place);
}

static void drop(struct path *path, struct held_call *held)
{
    list_remove(&held->place);
    pool_release(&path->base->pool, held, sizeof *held);
    path->calls.count--;
}

static void hold(struct path *path, struct contact *to, const struct call *call, bool by_dial)
{
    LIST_EACH (node, &path->calls.held)
        if (held_at(node)->to == to && memcmp(&held_at(node)->call, call, sizeof *call) == 0)
            return;
    struct held_call *const held =
        path->calls.count < CALLS_MAX ? pool_allocate(&path->base->pool, sizeof *held) : NULL;
    if (!held)
        return;
    *held = (struct held_call){
        .call = *call, .to = to, .by_dial = by_dial, .expires = clock_now() + CALL_LIFE};
    list_append(&path->calls.held, &held->place);
    path->calls.count++;
    timer_by(&path->base->timers, &path->calls.timer, 0);
}

static void hand_over(struct path *path, struct held_call *held, struct link *link)
{
    struct calls *const calls = &path->calls;
    const struct call call = held->call;
    drop(path, held);
    if (call.errand == ERRAND_DIAL && calls->standing == REACH_ASKING) {
        calls->standing = REACH_ASKED;
        calls->check_at = clock_now() + BROKER_PATIENCE;
        timer_by(&path->base->timers, &calls->timer, calls->check_at);
    }
    post(link, &call);
}

void calls_on_proven(struct link *link)
{
    struct path *const path = path_of_link(link);
    const struct contact *const broker = path->calls.broker;
    if (!link->attempt && broker && broker == candidate_contact(link) &&
        link->provider != path->relay)
        path->calls.standing = REACH_OPEN;
    if (!link->attempt || link->candidacy->purpose != PURPOSE_CALL)
        return;
    LIST_EACH (node, &path->calls.held)
        if (held_at(node)->to == link->contact)
            hand_over(path, held_at(node), link);
    dial_finish(path, link->contact->dial);
}

/* ---- Whether this rank can be dialled ---- */

static void keep_link_to_broker(struct path *path, struct contact *broker)
{
    if (path->calls.standing == REACH_ASKED)
        LOG(path->base, INFO, "%s has not dialled this rank, which keeps a link to it for calls",
            path->up->name(broker).text);
    path->calls.standing = REACH_HIDDEN;
    if (!broker->link && !broker->dial)
        dial_start(path, broker, PURPOSE_RETURN);
}

/* The broker may be busy for long, or have ended, so it is tried ever less often. */
static void check_reach(struct path *path, uint64_t now)
{
    struct calls *const calls = &path->calls;
    struct contact *const broker = calls->broker;
    calls->check_at = NEVER;
    if (!broker || broker->parting || calls->standing == REACH_OPEN)
        return;
    if (calls->standing == REACH_ASKING)
        hold(path, broker,
             &(struct call){party_of(path, &path->identity.guid, NULL), nobody, ERRAND_DIAL},
             false);
    else
        keep_link_to_broker(path, broker);
    if (calls->standing == REACH_ASKING || broker->epoch == 0)
        calls->check_at = now + MAX(SECOND, (now - calls->since) / 2);
}

static void advance(struct path *path, struct held_call *held, uint64_t now)
{
    if (held->expires <= now) {
        drop(path, held);
    } else if (is_ready(held->to) && !held->by_dial) {
        hand_over(path, held, held->to->link);
    } else if (!held->to->dial && (held->by_dial || !held->to->link) && held->next_dial <= now) {
        held->next_dial = now + REDIAL_INTERVAL;
        dial_start(path, held->to, PURPOSE_CALL);
    }
}

static void run(struct timer *timer, uint64_t now)
{
    struct path *const path = CONTAINER_OF(timer, struct path, calls.timer);
    if (path->calls.check_at <= now)
        check_reach(path, now);
    LIST_EACH (node, &path->calls.held)
        advance(path, held_at(node), now);
    timer_by(&path->base->timers, timer,
             MIN(path->calls.check_at, path->calls.count ? now + 50 * MILLISECOND : NEVER));
}

void calls_init(struct path *path)
{
    list_init(&path->calls.held);
    path->calls.check_at = NEVER;
    timer_init(&path->calls.timer, run);
}

void calls_use_broker(struct path *path, struct contact *broker, uint32_t ranks)
{
    struct calls *const calls = &path->calls;
    calls->broker = broker;
    calls->since = clock_now();
    if (contact_is_self(path, broker))
        return;
    /* Spread out, so that the broker has about one in a millisecond. */
    calls->check_at = calls->since + FIRST_CHECK + randombytes_uniform(ranks) * MILLISECOND;
    timer_by(&path->base->timers, &calls->timer, calls->check_at);
}

void calls_forget(struct path *path, const struct contact *contact)
{
    if (path->calls.broker == contact)
        path->calls.broker = NULL;
    LIST_EACH (node, &path->calls.held)
        if (held_at(node)->to == contact)
            drop(path, held_at(node));
}

/* ---- Asking and answering ---- */

bool calls_ask(struct path *path, const struct contact *target, uint32_t round)
{
    struct contact *const broker = path->calls.broker;
    const bool by_broker = broker && broker != target && !contact_is_self(path, broker);
    struct call call = {party_of(path, &target->guid, target),
                        party_of(path, &path->identity.guid, NULL), ERRAND_DIAL_IF_NEED_BE};
    struct contact *others[ASKED_MAX];
    uint32_t count = 0;
    if (by_broker)
        hold(path, broker, &call, false);
    /* Others are asked in turn, the most recently linked first. */
    call.errand = ERRAND_IF_LINKED;
    for (const struct list *node = path->linked.prev; node != &path->linked && count < ASKED_MAX;
         node = node->prev)
        others[count++] = CONTAINER_OF(node, struct contact, linked_place);
    for (uint32_t i = 0; i < MIN(count, ASKED_AT_ONCE); i++)
        hold(path, others[(round * ASKED_AT_ONCE + i) % count], &call, false);
    /* A hidden rank dials the broker unasked. */
    return (broker && broker != target) || count > 0;
}

/* A link that the caller has lost shows as lost here too, once something is sent on it. */
static void dial_back(struct path *path, struct contact *caller)
{
    if (caller->link)
        hold(path, caller, &(struct call){{caller->guid, WEFT_NO_RANK}, nobody}, false);
    else if (!caller->dial || dial_purpose(caller->dial) == PURPOSE_CALL)
        dial_start(path, caller, PURPOSE_RETURN);
}

void calls_on_frame(struct link *link, struct reader body)
{
    struct path *const path = path_of_link(link);
    struct call call;
    read_party(&body, &call.target);
    read_party(&body, &call.caller);
    const uint64_t errand = read_number(&body, 1);
    const bool for_us = guid_compare(&call.target.guid, &path->identity.guid) == 0;
    struct contact *const contact = contact_of(path, for_us ? &call.caller : &call.target);
    call.errand = ERRAND_IF_LINKED;
    if (body.overrun || !contact || path->closing)
        return;
    if (for_us)
        dial_back(path, contact);
    else if (errand != ERRAND_IF_LINKED || contact->link)
        hold(path, contact, &call, errand == ERRAND_DIAL);
}
