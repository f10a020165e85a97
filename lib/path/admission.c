/* Takes links through the handshake, and keeps strangers cheap. */
#include <errno.h>
#include <sodium.h>

#include "path/candidacy.h"

static struct terms own_terms(const struct path *path, const struct contact *contact,
                              enum purpose purpose)
{
    struct terms terms = {.eager_limit = (uint32_t)path->base->settings.eager_limit,
                          .purpose = purpose};
    providers_name(path, terms.providers);
    if (contact) {
        terms.session = contact->session;
        terms.epoch = contact->epoch;
        terms.resume = contact->expected;
        terms.wary = contact->wary || purpose == PURPOSE_BETTER_ROUTE ||
                     (purpose == PURPOSE_BETTER_PROVIDER && contact->way.relayed);
    }
    return terms;
}

static struct handshake *handshake_of(const struct link *link)
{
    return &link->candidacy->handshake;
}

/* The key agreement is most of a handshake's cost, and a pair of GUIDs needs only one. So whichever
 * of the two has the key gives it to the other. */
static void share_key(struct handshake *handshake, struct contact *contact)
{
    if (!contact || !contact->indexed || handshake->agreed == contact->agreed)
        return;
    if (contact->agreed)
        memcpy(handshake->session_key, contact->session_key, KEY_SIZE);
    else
        memcpy(contact->session_key, handshake->session_key, KEY_SIZE);
    handshake->agreed = contact->agreed = true;
}

static bool begin_handshake(struct link *link)
{
    link->candidacy = pool_allocate(&path_of_link(link)->base->pool, sizeof *link->candidacy);
    return link->candidacy != NULL;
}

void admission_forget(struct link *link)
{
    if (link->candidacy)
        sodium_memzero(link->candidacy, sizeof *link->candidacy);
    pool_release(&path_of_link(link)->base->pool, link->candidacy, sizeof *link->candidacy);
    link->candidacy = NULL;
}

void admission_extend(struct link *link)
{
    struct path *const path = path_of_link(link);
    link->deadline = clock_now() + path->base->settings.handshake_timeout;
    if (link->attempt) {
        timer_by(&path->base->timers, &path->dial_timer, link->deadline);
        return;
    }
    list_remove(&link->place);
    list_append(&path->unproven, &link->place);
    timer_by(&path->base->timers, &path->handshake_timer, link->deadline);
}

void admission_release(struct link *link)
{
    if (link->attempt) {
        dial_link_taken(link);
    } else {
        list_remove(&link->place);
        path_of_link(link)->counters.handshakes--;
    }
}

/* ---- Accepted links that are not yet live ---- */

void admission_reject(struct link *link)
{
    struct path *const path = path_of_link(link);
    path->counters.handshakes--;
    path->counters.strays +=
        guid_is_blank(&handshake_of(link)->guid) || link->state == LINK_AWAITS_PROOF;
    link_drop(link);
}

void admission_reject_all(struct path *path, const struct guid *guid)
{
    LIST_EACH (node, &path->unproven) {
        struct link *const link = CONTAINER_OF(node, struct link, place);
        if (!guid || guid_compare(&handshake_of(link)->guid, guid) == 0)
            admission_reject(link);
    }
}

static void expire(struct timer *timer, uint64_t now)
{
    struct path *const path = CONTAINER_OF(timer, struct path, handshake_timer);
    LIST_EACH (node, &path->unproven) {
        struct link *const link = CONTAINER_OF(node, struct link, place);
        if (link->deadline > now) {
            timer_by(&path->base->timers, timer, link->deadline);
            return;
        }
        admission_reject(link);
    }
}

void admission_init(struct path *path)
{
    list_init(&path->unproven);
    timer_init(&path->handshake_timer, expire);
}

/* The oldest link that has not shown the secret gives way, so strangers cannot keep peers out. */
static bool make_room(struct path *path)
{
    if (path->counters.handshakes < path->base->settings.max_handshakes && budget_admits(path))
        return true;
    LIST_EACH (node, &path->unproven) {
        struct link *const link = CONTAINER_OF(node, struct link, place);
        if (guid_is_blank(&handshake_of(link)->guid)) {
            admission_reject(link);
            return true;
        }
    }
    return false;
}

bool admission_accept(struct provider *provider, struct weft_link *handle,
                      const struct weft_route *route)
{
    struct path *const path = provider->path;
    path->counters.accepts++;
    struct link *const link =
        make_room(path) ? link_create(provider, route, LINK_AWAITS_HELLO) : NULL;
    if (!link)
        return false;
    if (!begin_handshake(link)) {
        link_drop(link);
        return false;
    }
    const struct interface *const local = interface_with_address(&path->interfaces, &route->local);
    link->route.device = local ? local->index : route->device;
    link_adopt(link, handle);
    admission_extend(link);
    path->counters.handshakes++;
    return true;
}

/* ---- The acceptor's side ---- */

void admission_refuse(struct link *link, const struct refusal *refusal)
{
    struct path *const path = path_of_link(link);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    LOG(path->base, DEBUG, "refused a hello from %s, for reason %d", link_phrase(link).text,
        refusal->reason);
    /* No warning, since any stranger could cause it. */
    if (refusal->reason == REFUSAL_VERSION)
        LOG(path->base, INFO, "%s speaks wire versions %u to %u, and this weft speaks version %u",
            link_phrase(link).text, refusal->oldest, refusal->newest, WIRE_VERSION);
    path->counters.wrong_keys += refusal->reason == REFUSAL_KEY;
    if (refusal->reason == REFUSAL_GARBLED) {
        admission_reject(link);
        return;
    }
    refusal_write(refusal, &out);
    link_post(link, head, out.length);
    if (link->state != LINK_DEAD)
        link->state = LINK_REFUSED;
}

static void on_hello(struct link *link, const uint8_t *hello, size_t length)
{
    struct path *const path = path_of_link(link);
    struct handshake *const handshake = handshake_of(link);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    struct refusal refusal = hello_read(handshake, &path->identity, hello, length);
    if (refusal.reason == REFUSAL_NONE) {
        struct contact *const contact = candidate_contact(link);
        share_key(handshake, contact);
        struct terms terms = own_terms(path, contact, handshake->terms.purpose);
        /* An epoch without a session says that the dialler's has been here, and is over. */
        if (terms.session == 0 && contact_has_ended(path, handshake->terms.session))
            terms.epoch = 1;
        link->candidacy->purpose = terms.purpose;
        link->candidacy->wary = terms.wary;
        link->candidacy->resumes = terms.session != 0;
        if (!choice_is_timely(contact, terms.purpose, &handshake->terms) ||
            (!contact && path->closing))
            refusal.reason = REFUSAL_BUSY;
        else if (!welcome_write(handshake, &path->identity, &terms, &out))
            refusal.reason = REFUSAL_GARBLED;
        share_key(handshake, contact);
    }
    if (refusal.reason != REFUSAL_NONE) {
        admission_refuse(link, &refusal);
        return;
    }
    link->state = LINK_AWAITS_PROOF;
    link_post(link, head, out.length);
}

/* ---- The dialler's side ---- */

void admission_greet(struct link *link)
{
    struct path *const path = path_of_link(link);
    const struct contact *const contact = link->contact;
    const struct terms terms = own_terms(path, contact, dial_purpose(contact->dial));
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    if (!begin_handshake(link)) {
        link_failed(link, ENOMEM);
        return;
    }
    struct handshake *const handshake = handshake_of(link);
    link->candidacy->purpose = terms.purpose;
    link->candidacy->wary = terms.wary;
    link->candidacy->resumes = terms.session != 0;
    handshake->guid = contact->guid;
    handshake->by_key = !contact->address;
    memcpy(handshake->secret,
           contact->address ? address_secret(contact->address) : path->identity.key_secret,
           SECRET_SIZE);
    hello_write(handshake, &path->identity, &terms, &out);
    link->state = LINK_AWAITS_WELCOME;
    admission_extend(link);
    timer_by(&path->base->timers, &path->dial_timer, link->contact->epoch ? 0 : NEVER);
    link_post(link, head, out.length);
}

static void send_proof(struct link *link)
{
    struct handshake *const handshake = handshake_of(link);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    struct address own;
    path_address(path_of_link(link), &own);
    handshake->address_length = address_encode(&own, handshake->address, sizeof handshake->address);
    proof_write(handshake, &out);
    link_post(link, head, out.length);
}

static void on_welcome(struct link *link, const uint8_t *welcome, size_t length)
{
    struct path *const path = path_of_link(link);
    struct handshake *const handshake = handshake_of(link);
    share_key(handshake, link->contact);
    struct refusal refusal = welcome[FRAME_KIND_AT] == FRAME_REFUSAL
                                 ? refusal_read(welcome, length)
                                 : welcome_read(handshake, &path->identity, welcome, length);
    const bool named_now = refusal.reason == REFUSAL_NONE && !link->contact->indexed;
    /* A server named by host:port may turn out to be a peer that is known by its address. */
    if (named_now && path->up->find(path, &handshake->guid))
        refusal.reason = REFUSAL_BUSY;
    if (refusal.reason != REFUSAL_NONE) {
        dial_link_refused(link, &refusal);
        return;
    }
    contact_set_guid(path, link->contact, &handshake->guid);
    share_key(handshake, link->contact);
    if (named_now && dial_prefer_near(link))
        return;
    admission_extend(link);
    send_proof(link);
    if (link->state != LINK_DEAD)
        choice_begin(link);
}

void admission_frame(struct link *link, const uint8_t *head, size_t length)
{
    if (link->state == LINK_AWAITS_HELLO)
        on_hello(link, head, length);
    else if (link->state == LINK_AWAITS_WELCOME)
        on_welcome(link, head, length);
    else if (link->state == LINK_AWAITS_PROOF && proof_read(handshake_of(link), head, length))
        choice_begin(link);
    else
        link_failed(link, EPROTO);
}
