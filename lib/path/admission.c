/* Takes links through the handshake, keeps strangers cheap, and chooses among links that crossed.
 */
#include <errno.h>
#include <sodium.h>

#include "path/path.h"

static struct path *path_of(const struct link *link)
{
    return link->provider->path;
}

static struct terms own_terms(const struct path *path, const struct contact *contact)
{
    return (struct terms){.epoch = contact ? contact->epoch : 0,
                          .resume = contact ? contact->expected : 0,
                          .eager_limit = (uint32_t)path->base->settings.eager_limit};
}

static bool begin_handshake(struct link *link)
{
    link->handshake = pool_allocate(&path_of(link)->base->pool, sizeof *link->handshake);
    return link->handshake != NULL;
}

void admission_forget(struct link *link)
{
    if (link->handshake)
        sodium_memzero(link->handshake, sizeof *link->handshake);
    pool_release(&path_of(link)->base->pool, link->handshake, sizeof *link->handshake);
    link->handshake = NULL;
}

/* ---- Accepted links that are not yet live ---- */

void admission_reject(struct link *link)
{
    struct path *const path = path_of(link);
    path->counters.handshakes--;
    path->counters.strays +=
        guid_is_blank(&link->handshake->guid) || link->state == LINK_AWAITS_PROOF;
    link_drop(link);
}

void admission_reject_all(struct path *path, const struct guid *guid)
{
    LIST_EACH (node, &path->unproven) {
        struct link *const link = OWNER(node, struct link, place);
        if (!guid || guid_compare(&link->handshake->guid, guid) == 0)
            admission_reject(link);
    }
}

static void expire(struct timer *timer, uint64_t now)
{
    struct path *const path = OWNER(timer, struct path, handshake_timer);
    LIST_EACH (node, &path->unproven) {
        struct link *const link = OWNER(node, struct link, place);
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
    timer_init(&path->base->timers, &path->handshake_timer, expire);
}

/* The oldest link that has not shown the secret gives way, so strangers cannot keep peers out. */
static bool make_room(struct path *path)
{
    if (path->counters.handshakes < path->base->settings.max_handshakes)
        return true;
    LIST_EACH (node, &path->unproven) {
        struct link *const link = OWNER(node, struct link, place);
        if (guid_is_blank(&link->handshake->guid)) {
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
    link->deadline = clock_now() + path->base->settings.handshake_timeout;
    list_append(&path->unproven, &link->place);
    path->counters.handshakes++;
    timer_by(&path->base->timers, &path->handshake_timer, link->deadline);
    return true;
}

/* ---- Making a link the session's ---- */

void admission_attach(struct link *link, struct contact *contact, const struct terms *terms)
{
    struct path *const path = path_of(link);
    const uint32_t resume = terms->resume;
    dial_stop(path, contact, link);
    link->state = LINK_LIVE;
    link->contact = contact;
    contact->link = link;
    contact->epoch = terms->epoch;
    contact->eager_limit = terms->eager_limit;
    if (terms->host[0])
        memcpy(contact->host, terms->host, sizeof contact->host);
    admission_forget(link);
    admission_reject_all(path, &contact->guid);
    LOG(path->base, INFO, "%s is reached by %s %s", path->up->name(contact).text,
        link->provider->calls.name, link_phrase(link).text);
    path->up->attached(contact, resume);
}

/* Both sides may dial at once. The lower GUID picks among the links that finished their
 * handshake, so the choice also works when only one direction can be dialled. */
static bool may_choose(const struct link *link)
{
    return guid_compare(&path_of(link)->identity.guid, &link->handshake->guid) < 0;
}

/* The contact that a proven link is for, unless it has a link already. */
static struct contact *take_contact(struct link *link)
{
    struct path *const path = path_of(link);
    struct contact *contact = link->contact;
    if (!contact)
        contact = contact_find_open(path, &link->handshake->guid);
    if (!contact && !path->closing)
        contact = path->up->newcomer(path);
    if (!contact || contact->link) {
        link_failed(link, EALREADY);
        return NULL;
    }
    contact_set_guid(path, contact, &link->handshake->guid);
    if (!link->attempt) {
        list_remove(&link->place);
        path->counters.handshakes--;
    }
    return contact;
}

static void proven(struct link *link)
{
    link->state = LINK_PROVEN;
    struct contact *const contact = may_choose(link) ? take_contact(link) : NULL;
    if (!contact)
        return;
    uint8_t head[FRAME_PREFIX + 8];
    struct terms terms = link->handshake->terms;
    struct writer out = frame_begin(head, sizeof head, FRAME_ATTACH);
    terms.epoch = MAX(terms.epoch, contact->epoch) + 1;
    write_number(&out, terms.epoch, 4);
    write_number(&out, contact->expected, 4);
    frame_end(&out, 0);
    /* Attaching only queues the session's frames, so this one still goes first. */
    admission_attach(link, contact, &terms);
    link_post(link, head, out.length);
}

static void on_attach(struct link *link, const uint8_t *head, size_t length)
{
    struct reader reader = frame_body(head, length);
    struct terms terms = link->handshake->terms;
    terms.epoch = (uint32_t)read_number(&reader, 4);
    terms.resume = (uint32_t)read_number(&reader, 4);
    if (head[FRAME_KIND_AT] != FRAME_ATTACH || reader.overrun || may_choose(link)) {
        link_failed(link, EPROTO);
        return;
    }
    struct contact *const contact = take_contact(link);
    if (contact)
        admission_attach(link, contact, &terms);
}

/* ---- The acceptor's side ---- */

static void refuse(struct link *link, const struct refusal *refusal)
{
    struct path *const path = path_of(link);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    LOG(path->base, DEBUG, "refused a hello from %s, for reason %d", link_phrase(link).text,
        refusal->reason);
    path->counters.wrong_keys += refusal->reason == REFUSAL_KEY;
    if (refusal->reason == REFUSAL_GARBLED) {
        admission_reject(link);
        return;
    }
    link->state = LINK_REFUSED;
    refusal_write(refusal, &out);
    link_post(link, head, out.length);
}

static void on_hello(struct link *link, const uint8_t *hello, size_t length)
{
    struct path *const path = path_of(link);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    struct refusal refusal = hello_read(link->handshake, &path->identity, hello, length);
    if (refusal.reason == REFUSAL_NONE) {
        const struct contact *const contact = contact_find_open(path, &link->handshake->guid);
        const struct terms terms = own_terms(path, contact);
        if (contact ? contact->link != NULL : path->closing)
            refusal.reason = REFUSAL_BUSY;
        else if (!welcome_write(link->handshake, &path->identity, &terms, &out))
            refusal.reason = REFUSAL_GARBLED;
    }
    if (refusal.reason != REFUSAL_NONE) {
        refuse(link, &refusal);
        return;
    }
    link->state = LINK_AWAITS_PROOF;
    link_post(link, head, out.length);
}

/* ---- The dialler's side ---- */

void admission_greet(struct link *link)
{
    struct path *const path = path_of(link);
    const struct contact *const contact = link->contact;
    const struct terms terms = own_terms(path, contact);
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = {head, sizeof head, 0, false};
    if (!begin_handshake(link)) {
        link_failed(link, ENOMEM);
        return;
    }
    link->handshake->guid = contact->guid;
    memcpy(link->handshake->secret,
           contact->address ? address_secret(contact->address) : path->identity.key_secret,
           SECRET_SIZE);
    hello_write(link->handshake, &path->identity, &terms, &out);
    link->state = LINK_AWAITS_WELCOME;
    link->deadline = clock_now() + path->base->settings.handshake_timeout;
    timer_by(&path->base->timers, &path->dial_timer, link->deadline);
    link_post(link, head, out.length);
}

static void on_welcome(struct link *link, const uint8_t *welcome, size_t length)
{
    struct path *const path = path_of(link);
    uint8_t head[FRAME_PREFIX + TAG_SIZE];
    struct writer out = {head, sizeof head, 0, false};
    struct refusal refusal = welcome[FRAME_KIND_AT] == FRAME_REFUSAL
                                 ? refusal_read(welcome, length)
                                 : welcome_read(link->handshake, &path->identity, welcome, length);
    /* A server named by host:port may turn out to be a peer that is known by its address. */
    if (refusal.reason == REFUSAL_NONE && !link->contact->indexed &&
        contact_find_open(path, &link->handshake->guid))
        refusal.reason = REFUSAL_BUSY;
    if (refusal.reason != REFUSAL_NONE) {
        dial_link_refused(link, &refusal);
        return;
    }
    proof_write(link->handshake, &out);
    link_post(link, head, out.length);
    if (link->state != LINK_DEAD)
        proven(link);
}

void admission_frame(struct link *link, const uint8_t *head, size_t length)
{
    if (link->state == LINK_AWAITS_HELLO)
        on_hello(link, head, length);
    else if (link->state == LINK_AWAITS_WELCOME)
        on_welcome(link, head, length);
    else if (link->state == LINK_AWAITS_PROOF && proof_read(link->handshake, head, length))
        proven(link);
    else if (link->state == LINK_PROVEN)
        on_attach(link, head, length);
    else
        link_failed(link, EPROTO);
}
