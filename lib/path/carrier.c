/* A contact's links from attaching to breaking, and what is due for it meanwhile.
 *
 * When any of them fails, all are dropped and the session dials afresh. That takes a millisecond,
 * and makes one case of a reset, a dead rail, a failed fabric and a parked link. */
#include <errno.h>
#include <stdlib.h>

#include "path/path.h"

/* For data that the end of the link beside it has overtaken. */
#define LAST_DATA_WAIT (50 * MILLISECOND)
#define FIRST_HOPE SECOND
#define LAST_HOPE (300 * SECOND)
#define RAIL_IDLE (5 * SECOND)
#define PARKED_CHECK (5 * SECOND)

static struct link *link_at(const struct list *node)
{
    return CONTAINER_OF(node, struct link, place);
}

void carrier_count_bytes(const struct contact *contact, uint64_t *sent, uint64_t *received)
{
    *sent = contact->way.sent + (contact->link ? contact->link->bytes_sent : 0);
    *received = contact->way.received + (contact->link ? contact->link->bytes_received : 0);
    LIST_EACH (node, &contact->companions) {
        if (link_at(node)->state == LINK_LIVE) {
            *sent += link_at(node)->bytes_sent;
            *received += link_at(node)->bytes_received;
        }
    }
}

static void drop(struct contact *contact, struct link *link, bool abruptly)
{
    if (link->state == LINK_LIVE) {
        contact->way.sent += link->bytes_sent;
        contact->way.received += link->bytes_received;
        contact->rails -= link != contact->link;
    }
    link->abrupt = abruptly;
    link_drop(link);
}

void carrier_drop(struct path *path, struct contact *contact, bool abruptly)
{
    if (!contact->link)
        return;
    path->up->detaching(contact);
    free(contact->way.phrase);
    contact->way.phrase = strdup(link_phrase(contact->link).text);
    LIST_EACH (node, &contact->companions)
        drop(contact, link_at(node), abruptly);
    drop(contact, contact->link, abruptly);
    path->parking -= contact->parked;
    list_remove(&contact->linked_place);
    contact->link = NULL;
    contact->break_at = contact->rails_due = 0;
}

/* ---- Attaching ---- */

static void note_way(struct path *path, struct contact *contact, const struct link *proven,
                     const struct link *chosen, bool dialled)
{
    struct way *const way = &contact->way;
    const bool moved = way->provider && !ip_equal(&way->remote, &proven->route.remote);
    if (moved && contact->wary && !path->warned_of_failover) {
        path->warned_of_failover = true;
        LOG(path->base, WARN, "%s is now reached by %s %s, since %s went silent.",
            path->up->name(contact).text, chosen->provider->calls.name, link_phrase(chosen).text,
            way->phrase ? way->phrase : "its link");
    }
    if (way->provider != chosen->provider)
        way->sent = way->received = 0;
    way->provider = chosen->provider;
    way->dialled = dialled;
    way->near = proven->provider == path->near || proven->provider == path->loopback;
    way->relayed = proven->provider == path->relay;
    way->remote = proven->route.remote;
    way->since = clock_now();
    if (contact->hope.purpose != PURPOSE_BETTER_ROUTE || way->near ||
        ip_equal(&contact->hope.remote, &way->remote))
        contact->hope.purpose = PURPOSE_CARRY;
}

void carrier_attach(struct link *link, struct contact *contact, const struct terms *terms)
{
    struct path *const path = path_of_link(link);
    struct link *const chosen = link->partner ? link->partner : link;
    const bool dialled = link->attempt;
    const bool is_old_news = contact->parked && contact->way.provider == chosen->provider &&
                             ip_equal(&contact->way.remote, &link->route.remote);
    dial_stop(path, contact, link);
    if (link->candidacy && !dialled)
        admission_release(link);
    admission_reject_all(path, &contact->guid);
    carrier_drop(path, contact, true);
    note_way(path, contact, link, chosen, dialled);
    if (chosen != link) {
        list_remove(&chosen->place);
        list_append(&contact->companions, &link->place);
        link->state = LINK_BESIDE;
        link->provider->links--;
        link->partner = chosen->partner = NULL;
    }
    chosen->state = LINK_LIVE;
    link->contact = chosen->contact = contact;
    contact->link = chosen;
    contact->session = terms->session;
    contact->epoch = terms->epoch;
    contact->eager_limit = terms->eager_limit;
    contact->wary = contact->parked = false;
    contact->break_at = 0;
    if (terms->host[0])
        memcpy(contact->host, terms->host, sizeof contact->host);
    if (terms->rank.known)
        contact->rank = terms->rank;
    if (link->provider != path->loopback)
        list_append(&path->linked, &contact->linked_place);
    admission_forget(link);
    carrier_tend(path, contact);
    budget_has_room(path, 0);
    log_line(path->base->settings.log, is_old_news ? WEFT_LOG_DEBUG : WEFT_LOG_INFO,
             "%s is reached by %s %s", path->up->name(contact).text, chosen->provider->calls.name,
             link_phrase(chosen).text);
    path->up->attached(contact, terms->resume);
}

void carrier_add_rail(struct link *link, struct contact *contact)
{
    struct path *const path = path_of_link(link);
    admission_release(link);
    admission_forget(link);
    link->state = LINK_LIVE;
    link->contact = contact;
    list_append(&contact->companions, &link->place);
    contact->rails++;
    contact->rails_due = clock_now() + RAIL_IDLE;
    carrier_tend(path, contact);
    LOG(path->base, INFO, "%s has a rail by %s", path->up->name(contact).text,
        link_phrase(link).text);
    path->up->writable(link);
}

void carrier_widen(struct path *path, struct contact *contact)
{
    const uint64_t wanted = path->base->settings.max_rails;
    if (contact->rails_due || contact->dial || wanted == 0 || contact->parked ||
        contact->link->provider != path->dialler ||
        path->counters.links + wanted > path->link_limit / 2)
        return;
    contact->rails_due = clock_now() + RAIL_IDLE;
    carrier_tend(path, contact);
    dial_start(path, contact, PURPOSE_RAIL);
}

/* ---- Breaking ---- */

void carrier_hope(struct path *path, struct contact *contact, enum purpose purpose)
{
    /* A way that keeps failing is tried less and less often. */
    const uint64_t now = clock_now();
    const bool recent = contact->hope.interval && now < contact->hope.due + LAST_HOPE / 10;
    const uint64_t interval = recent ? contact->hope.interval : FIRST_HOPE;
    contact->hope = (struct hope){purpose, contact->way.remote, now + interval, interval};
    carrier_tend(path, contact);
}

/* An endpoint that the peer cannot dial has to come by, and soon. */
static bool must_come_by(const struct path *path, const struct contact *contact)
{
    return (!path->port && !path->relay) || calls_depend_on(path, contact);
}

/* On a beat, so that however many are parked, they cost ten passes of tend_all() a check. */
static uint64_t next_check(const struct path *path, const struct contact *contact, uint64_t now)
{
    const uint64_t interval = must_come_by(path, contact) ? PARKED_CHECK / 10 : PARKED_CHECK;
    return now + interval - now % (interval / 10);
}

/* A dial that has come far may be about to attach, which would explain the break. */
static void after_drop(struct path *path, struct contact *contact)
{
    if (contact->dial && (dial_purpose(contact->dial) == PURPOSE_RAIL ||
                          dial_count_links(contact->dial, LINK_PROVEN) == 0))
        dial_stop(path, contact, NULL);
    carrier_tend(path, contact);
    path->up->broken(contact);
}

void carrier_park(struct path *path, struct contact *contact)
{
    carrier_drop(path, contact, false);
    path->counters.parks++;
    contact->parked = true;
    contact->breakage = 0;
    contact->break_at = next_check(path, contact, clock_now());
    after_drop(path, contact);
}

/* Drops all its links, and tells the session. */
static void carrier_break(struct path *path, struct contact *contact, int error)
{
    /* A quiet close means that a process has ended or has heard the goodbye. So it is not for a
     * link whose parking the peer may have missed, and says nothing on one that it never took up.
     */
    if (contact->parked) {
        carrier_drop(path, contact, true);
        carrier_park(path, contact);
        return;
    }
    if (error == 0 && contact->heard_epoch != contact->epoch)
        error = ECONNRESET;
    carrier_drop(path, contact, !contact->parting || error != 0);
    path->counters.breaks += !contact->parting;
    contact->breakage = error;
    after_drop(path, contact);
}

static bool is_silence(int error)
{
    return error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH || error == ENETDOWN;
}

void carrier_link_failed(struct link *link, int error)
{
    struct path *const path = path_of_link(link);
    struct contact *const contact = link->contact;
    const bool rail = link != contact->link && link->state == LINK_LIVE;
    char why[PROVIDER_WHY_SIZE];
    struct text text = text_in(why, sizeof why);
    provider_explain(link->provider, error, &text);
    if (rail && (contact->parting || contact->parked || !path->up->in_bulk(contact))) {
        drop(contact, link, true);
        return;
    }
    if (link != contact->link && error == 0 && !contact->parting && !contact->parked) {
        drop(contact, link, true);
        contact->breakage = rail ? ECONNRESET : 0;
        contact->break_at = clock_now() + LAST_DATA_WAIT;
        carrier_tend(path, contact);
        return;
    }
    if (!contact->parting && !contact->parked)
        LOG(path->base, INFO, "the link to %s by %s %s has ended: %s", path->up->name(contact).text,
            link->provider->calls.name, link_phrase(link).text, why);
    contact->wary = is_silence(error);
    if (contact->wary && link->provider == path->dialler) {
        carrier_hope(path, contact, PURPOSE_BETTER_ROUTE);
        contact->hope.remote = link->route.remote; /* a rail's is not the session's */
    }
    carrier_break(path, contact, contact->wary ? ETIMEDOUT : error);
}

/* ---- What is due ---- */

static uint64_t next_due(const struct contact *contact)
{
    const bool hoping = contact->link && contact->hope.purpose != PURPOSE_CARRY;
    uint64_t due = hoping ? contact->hope.due : NEVER;
    if (contact->break_at)
        due = MIN(due, contact->break_at);
    return contact->rails_due ? MIN(due, contact->rails_due) : due;
}

void carrier_tend(struct path *path, struct contact *contact)
{
    const uint64_t due = contact->closed ? NEVER : next_due(contact);
    if (due == NEVER)
        return;
    list_append_once(&path->tended, &contact->tended_place);
    timer_by(&path->base->timers, &path->contact_timer, due);
}

static void close_idle_rails(struct path *path, struct contact *contact, uint64_t now)
{
    uint64_t bytes = 0;
    LIST_EACH (node, &contact->companions)
        bytes += link_at(node)->bytes_sent + link_at(node)->bytes_received;
    const bool idle = bytes == contact->rail_bytes && !path->up->in_bulk(contact);
    contact->rail_bytes = bytes;
    contact->rails_due = idle || contact->rails == 0 ? 0 : now + RAIL_IDLE;
    LIST_EACH (node, &contact->companions)
        if (idle && link_at(node)->state == LINK_LIVE)
            drop(contact, link_at(node), false);
}

/* Nothing shows that a parked peer has died, so one that is waited for is dialled now and then. */
static void check_parked(struct path *path, struct contact *contact, uint64_t now)
{
    contact->break_at = next_check(path, contact, now);
    if (!contact->dial && (must_come_by(path, contact) || path->up->awaited(contact)))
        dial_start(path, contact, PURPOSE_CARRY);
}

static void tend(struct path *path, struct contact *contact, uint64_t now)
{
    struct hope *const hope = &contact->hope;
    if (contact->break_at && contact->break_at <= now)
        contact->link ? carrier_break(path, contact, contact->breakage)
                      : check_parked(path, contact, now);
    if (contact->rails_due && contact->rails_due <= now)
        close_idle_rails(path, contact, now);
    if (contact->link && hope->purpose != PURPOSE_CARRY && hope->due <= now) {
        hope->interval = MIN(hope->interval + hope->interval / 4, LAST_HOPE);
        hope->due = now + hope->interval;
        if (!contact->dial && !contact->parting && !contact->parked && budget_has_room(path, 2))
            dial_start(path, contact, hope->purpose);
    }
}

static void tend_all(struct timer *timer, uint64_t now)
{
    struct path *const path = CONTAINER_OF(timer, struct path, contact_timer);
    LIST_EACH (node, &path->tended) {
        struct contact *const contact = CONTAINER_OF(node, struct contact, tended_place);
        tend(path, contact, now);
        /* Not at once, so that many contacts with nearly the same time share a pass. */
        if (next_due(contact) == NEVER)
            list_remove(node);
        else
            timer_by(&path->base->timers, timer, MAX(next_due(contact), now + LAST_DATA_WAIT));
    }
}

void carrier_init(struct path *path)
{
    list_init(&path->tended);
    timer_init(&path->contact_timer, tend_all);
}
