/* Judging a dial: which ways are of no more use, and how long the peer is still waited for. */
#include <errno.h>

#include "path/dial.h"

/* For a peer that seems to have ended to prove otherwise, by dialling us or by another way. */
#define LAST_CHANCE (600 * MILLISECOND)
/* For a peer that turns every dial away to be asked, and to dial us. */
#define CALL_PATIENCE (2 * SECOND)

/* It answered as the intended endpoint would, and will not have us. */
static bool attempt_was_denied(const struct attempt *attempt)
{
    const enum refusal_reason reason = attempt->refusal.reason;
    return reason == REFUSAL_KEY || reason == REFUSAL_VERSION || reason == REFUSAL_FEATURE ||
           reason == REFUSAL_PROVIDER;
}

static bool gateway_denied(const struct attempt *attempt)
{
    return attempt->tier == TIER_RELAY &&
           (attempt->error == EKEYREJECTED || attempt->error == EPROTONOSUPPORT);
}

static bool any_attempt(const struct dial *dial, bool (*fits)(const struct attempt *))
{
    for (size_t i = 0; i < dial->count; i++)
        if (fits(&dial->attempts[i]))
            return true;
    return false;
}

bool dial_was_denied(const struct dial *dial)
{
    return any_attempt(dial, attempt_was_denied) || any_attempt(dial, gateway_denied);
}

static bool found_nobody(const struct attempt *attempt)
{
    return !attempt->link && attempt->tier != TIER_RELAY &&
           (attempt->error == ECONNREFUSED || attempt->refusal.reason == REFUSAL_WRONG_PEER);
}

/* An address exists only once its endpoint listens, so a closed port will stay closed. But a server
 * that is named by host:port may not have started yet, and a firewall that has just cut a session
 * off may relent. */
bool attempt_is_final(const struct dial *dial, const struct attempt *attempt)
{
    if (attempt->tier == TIER_NOT_SELECTED || attempt->taken)
        return true;
    if (attempt->link || attempt->tries == 0)
        return false;
    if (attempt_was_denied(attempt) || dial->purpose != PURPOSE_CARRY)
        return true;
    if (attempt->tier == TIER_RELAY)
        return gateway_denied(attempt) && !dial_resumes(dial);
    if (attempt == &dial->near)
        return !attempt->greeted && attempt->error != EAGAIN && attempt->error != EMFILE &&
               attempt->error != ETIMEDOUT;
    if (attempt->refusal.reason == REFUSAL_WRONG_PEER)
        return !dial->contact->server || dial_resumes(dial);
    return !dial->contact->server && !dial_resumes(dial) &&
           (found_nobody(attempt) || attempt->refusal.reason == REFUSAL_GARBLED ||
            attempt->error == EPROTO || attempt->error == EAFNOSUPPORT);
}

static bool is_unroutable(const struct attempt *attempt)
{
    return !attempt->link && attempt->tries > 0 &&
           (attempt->error == ENETUNREACH || attempt->error == EHOSTUNREACH ||
            attempt->error == EADDRNOTAVAIL);
}

/* The peer itself has said that no other way would do. Only a relay is another provider. */
static bool is_turned_down(const struct dial *dial)
{
    bool directly = false, may_relay = false;
    for (size_t i = 0; i < dial->count; i++) {
        const struct attempt *const attempt = &dial->attempts[i];
        if (attempt->tier == TIER_RELAY && attempt_was_denied(attempt))
            return true;
        may_relay |= attempt->tier == TIER_RELAY;
        directly |= attempt->refusal.reason == REFUSAL_PROVIDER;
    }
    return directly && !may_relay;
}

/* A network may yet come up, so missing routes are waited for, unless the peer's own host has
 * answered. A local address answers for this host, which need not be the peer's. */
static bool is_hopeless(const struct dial *dial)
{
    bool answered = false, unroutable = false;
    if (is_turned_down(dial))
        return true;
    if (!dial->contact->server && dial->name.port && (!dial->resolved || dial->lookup_failure))
        return false;
    for (size_t i = 0; i < dial->count; i++) {
        const struct attempt *const attempt = &dial->attempts[i];
        if (attempt_is_final(dial, attempt))
            answered |= attempt->tries > 0 && attempt->error != EAFNOSUPPORT &&
                        (attempt->tier != TIER_LOCAL || dial->attempts[0].tier == TIER_LOCAL ||
                         attempt_was_denied(attempt));
        else if (is_unroutable(attempt) ||
                 (dial->contact->server && !attempt->link && attempt->tries > 0))
            unroutable = true;
        else
            return false;
    }
    return dial->contact->server ? answered : answered || !unroutable;
}

/* Whether the address at which the peer used to be now answers that it is not. */
static bool is_deserted(const struct dial *dial)
{
    const struct way *const way = &dial->contact->way;
    if (way->near)
        return dial->near.tries > 0 && found_nobody(&dial->near) && dial->contact->listens;
    /* An advertised port may share its address with one that never led to the peer. */
    for (size_t i = 0; i < dial->count && !way->relayed; i++) {
        const ip_address *const remote = &dial->attempts[i].route.remote;
        if (ip_equal(remote, &way->remote) && found_nobody(&dial->attempts[i]) &&
            (!way->dialled || ip_port(remote) == ip_port(&way->remote)))
            return true;
    }
    return false;
}

static bool was_closed(const struct contact *contact)
{
    return contact->breakage == 0 && !contact->parked;
}

/* Only a process's end, or a proxy, closes a link with no word and not abruptly. A peer that does
 * not listen would dial again at once after a reset. */
bool dial_found_peer_gone(const struct dial *dial)
{
    const struct contact *const contact = dial->contact;
    if (contact->breakage == ETIMEDOUT)
        return false;
    return is_deserted(dial) || (was_closed(contact) && !contact->server) ||
           (!contact->listens && !contact->parked);
}

static bool awaits_welcome(const struct attempt *attempt)
{
    return attempt->link && attempt->link->state == LINK_AWAITS_WELCOME;
}

/* A peer that is stopped or busy is not lost while its kernel answers. */
static uint64_t last_moment_to_resume(const struct dial *dial)
{
    const struct contact *const contact = dial->contact;
    bool answered =
        dial->near.link ? dial->near.link->state < LINK_PROVEN : dial->near.error == EAGAIN;
    bool under_way = dial->near.link;
    for (size_t i = 0; i < dial->count; i++) {
        const struct attempt *const attempt = &dial->attempts[i];
        answered |=
            awaits_welcome(attempt) &&
            (attempt->tier != TIER_LOCAL || ip_equal(&attempt->route.remote, &contact->way.remote));
        under_way |= attempt->link && attempt->link->state >= LINK_PROVEN;
    }
    if (answered && !is_deserted(dial))
        return NEVER;
    if (under_way || !dial_found_peer_gone(dial))
        return dial->deadline;
    const bool certain =
        is_deserted(dial) && (was_closed(contact) || contact->way.near || contact->parting);
    /* A firewall that rejects looks the same, and a parked peer may have to wait for room. */
    const bool may_call = dial->called && contact->parked && !contact->way.dialled;
    return certain ? 0
                   : MIN(dial->deadline, dial->started + (may_call ? CALL_PATIENCE : LAST_CHANCE));
}

uint64_t dial_last_moment(const struct path *path, const struct dial *dial)
{
    bool all_final = !dial->name.port || (dial->resolved && dial->count > 0);
    if (dial->purpose == PURPOSE_CARRY && dial_resumes(dial))
        return last_moment_to_resume(dial);
    if (dial->purpose == PURPOSE_CARRY) {
        /* A peer that does not listen may still dial us, if we do. */
        const bool trying_near = dial->near.tries > 0 && !attempt_is_final(dial, &dial->near);
        const bool deaf = !dial->contact->listens && !path->port && dial->contact->address;
        if (trying_near || !(dial->count > 0 ? is_hopeless(dial) : deaf))
            return dial->deadline;
        return dial->called && !any_attempt(dial, attempt_was_denied)
                   ? MIN(dial->deadline, dial->started + CALL_PATIENCE)
                   : 0;
    }
    for (size_t i = 0; i < dial->count; i++)
        all_final &= attempt_is_final(dial, &dial->attempts[i]);
    return all_final ? 0 : dial->deadline;
}
