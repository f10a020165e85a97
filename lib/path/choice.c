/* What becomes of a proven link. The lower GUID probes it if need be, tries the offers, and
 * attaches the session to the best link that works; the higher GUID answers. */
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "path/candidacy.h"

/* A peer that probes and does not read is not owed more than this. */
enum { PROBE_SIZE = 12000, BACKLOG_MAX = 8 * PROBE_SIZE };

static const struct terms *terms_of(const struct link *link)
{
    return &link->candidacy->handshake.terms;
}

bool choice_is_timely(const struct contact *contact, enum purpose purpose,
                      const struct terms *terms)
{
    if (!contact || !contact->link || purpose == PURPOSE_CALL)
        return purpose != PURPOSE_RAIL;
    /* A peer that knows of our link and still asks for one has lost its end. */
    return terms->session == contact->session &&
           (purpose == PURPOSE_CARRY ? terms->epoch >= contact->epoch
                                     : terms->epoch == contact->epoch);
}

static void post_empty(struct link *link, enum frame_kind kind, size_t length)
{
    uint8_t head[PROBE_SIZE] = {0};
    struct writer out = frame_begin(head, sizeof head, kind);
    out.length = length;
    frame_end(&out, 0);
    link_post(link, head, length);
}

void choice_probe(struct link *link)
{
    post_empty(link, FRAME_PROBE, PROBE_SIZE);
}

/* A dialler that refuses a session as gone tries again, once the peer has ended its own. */
static void refuse(struct link *link, const struct refusal *refusal)
{
    admission_refuse(link, refusal);
    if (link->attempt && link->state != LINK_DEAD)
        dial_link_refused(link, refusal->reason == REFUSAL_GONE ? &(struct refusal){REFUSAL_BUSY}
                                                                : refusal);
}

static void end_forgotten(struct path *path, struct contact *contact)
{
    char why[3 * sizeof(struct phrase)];
    struct text text = text_in(why, sizeof why);
    text_add(
        &text,
        "lost %s: while the link was down, it gave this endpoint up or removed it. Look at its "
        "output, or raise peer_timeout.",
        path->up->name(contact).text);
    path->up->unreachable(contact, WEFT_ERR_PEER_LOST, why);
}

/* If not, the link is dealt with. A peer that missed our first attach knows no session yet. */
static bool is_wanted(struct link *link)
{
    struct contact *const contact = candidate_contact(link);
    const uint64_t ours = contact ? contact->session : 0, theirs = terms_of(link)->session;
    if (!choice_is_timely(contact, link->candidacy->purpose, terms_of(link))) {
        link_failed(link, EALREADY);
    } else if (theirs != ours && theirs != 0) {
        refuse(link, &(struct refusal){REFUSAL_GONE});
    } else if (theirs != ours && (contact->heard_epoch != 0 || terms_of(link)->epoch != 0)) {
        link_failed(link, EALREADY);
        end_forgotten(path_of_link(link), contact);
    } else {
        return true;
    }
    return false;
}

/* The address that a dialler has shown in its proof. */
static bool shown_address(const struct handshake *from, struct address *address)
{
    return from->address_length > 0 && address_is_intact(from->address, from->address_length) &&
           address_decode(from->address, from->address_length, address) == WEFT_OK &&
           guid_compare(&address->guid, &from->guid) == 0;
}

void choice_begin(struct link *link)
{
    struct directory *const directory = path_of_link(link)->directory;
    struct address address;
    if (directory && shown_address(&link->candidacy->handshake, &address))
        directory->recognize(directory, &address);
    struct candidacy *const candidacy = link->candidacy;
    const bool rail = candidacy->purpose == PURPOSE_RAIL;
    const struct settings *const settings = &path_of_link(link)->base->settings;
    link->state = LINK_PROVEN;
    calls_on_proven(link);
    if (candidacy->purpose == PURPOSE_CALL)
        return;
    candidacy->enough_at = clock_now() + MIN(settings->connect_timeout, settings->peer_timeout) / 4;
    candidacy->wary |= terms_of(link)->wary;
    candidacy->common = providers_in_common(path_of_link(link), terms_of(link)->providers);
    if (rail ? !link->attempt : !may_choose(link) || !is_wanted(link))
        return;
    candidacy->probing = rail || candidacy->wary;
    if (candidacy->probing)
        choice_probe(link);
    else
        offers_continue(link);
}

/* ---- Attaching ---- */

static void learn_address(struct path *path, struct contact *contact, const struct handshake *from)
{
    struct address address;
    if (!contact->address && !contact->server && shown_address(from, &address))
        contact_set_address(path, contact, &address);
}

static struct contact *take_contact(struct link *proven)
{
    struct path *const path = path_of_link(proven);
    const struct guid *const guid = &proven->candidacy->handshake.guid;
    struct contact *contact = proven->contact ? proven->contact : path->up->find(path, guid);
    if (!contact && !path->closing)
        contact = path->up->newcomer(path, guid);
    if (!contact) {
        link_failed(proven, EALREADY);
        return NULL;
    }
    contact_set_guid(path, contact, guid);
    learn_address(path, contact, &proven->candidacy->handshake);
    return contact;
}

/* Nobody should find out from a slow job that a fabric stood idle. */
static void note_trial_failure(struct path *path, struct contact *contact, const char *failure)
{
    free(contact->trial_failure);
    contact->trial_failure = *failure ? strdup(failure) : NULL;
    if (!*failure)
        return;
    carrier_hope(path, contact, PURPOSE_BETTER_PROVIDER);
    for (struct provider *better = path->providers; better < contact->way.provider; better++) {
        if (better->calls.reach != WEFT_BY_OFFER || !(contact->providers & provider_bit(better)) ||
            better->warned)
            continue;
        better->warned = true;
        LOG(path->base, WARN, "%s is reached by %s instead of %s", path->up->name(contact).text,
            contact->way.provider->calls.name, failure);
    }
    if (contact->way.provider->calls.reach == WEFT_BY_OFFER && contact->way.choice > 0 &&
        contact->link && !path->warned_of_failover) {
        path->warned_of_failover = true;
        LOG(path->base, WARN, "%s is reached by %s %s instead of %s", path->up->name(contact).text,
            contact->way.provider->calls.name, link_phrase(contact->link).text, failure);
    }
}

/* The side that was dialled has not tried yet, and may be the only one that can. */
static void hope_for_direct_way(struct path *path, struct contact *contact)
{
    if (path->dialler > path->relay || !(contact->providers & provider_bit(path->dialler)))
        return;
    carrier_hope(path, contact, PURPOSE_BETTER_PROVIDER);
    if (!contact->way.dialled)
        contact->hope.due = clock_now();
    carrier_tend(path, contact);
}

static void attach(struct link *proven, struct link *chosen, struct contact *contact,
                   const struct terms *terms, const char *failure)
{
    struct path *const path = path_of_link(proven);
    const uint32_t choice = proven->candidacy->choice;
    contact->providers = proven->candidacy->common;
    if (proven->partner && chosen == proven)
        link_drop(proven->partner);
    carrier_attach(proven, contact, terms);
    contact->way.choice = choice;
    note_trial_failure(path, contact, failure);
    if (chosen->provider == path->relay)
        hope_for_direct_way(path, contact);
}

static void refuse_for_providers(struct link *proven)
{
    const struct path *const path = path_of_link(proven);
    struct refusal refusal = {REFUSAL_PROVIDER};
    struct text text = text_in(refusal.text, sizeof refusal.text);
    char names[PROVIDER_NAMES_SIZE];
    providers_name(path, names);
    text_add(&text, "%s may use %s, and %s may use %s", path->identity.host, names,
             terms_of(proven)->host, terms_of(proven)->providers);
    if (proven->candidacy->failure[0])
        text_add(&text, "; %s", proven->candidacy->failure);
    else if (path->near && (proven->candidacy->common & provider_bit(path->near)))
        text_add(&text, "; %s needs both on one host", path->near->calls.name);
    refuse(proven, &refusal);
}

static bool is_no_better(const struct link *proven, const struct link *chosen)
{
    const struct contact *const contact = candidate_contact(proven);
    const enum purpose purpose = proven->candidacy->purpose;
    if (!contact || !contact->link || purpose == PURPOSE_CARRY)
        return false;
    if (chosen->provider != contact->way.provider)
        return chosen->provider > contact->way.provider;
    return purpose == PURPOSE_BETTER_PROVIDER &&
           (chosen == proven || proven->candidacy->choice >= contact->way.choice);
}

void choice_settle(struct link *proven)
{
    struct link *const chosen = proven->partner ? proven->partner : proven;
    if (!is_wanted(proven))
        return;
    if (is_no_better(proven, chosen)) {
        link_failed(proven, EALREADY);
        return;
    }
    if (!(proven->candidacy->common & provider_bit(chosen->provider))) {
        refuse_for_providers(proven);
        return;
    }
    struct contact *const contact = take_contact(proven);
    if (!contact)
        return;
    uint8_t head[HANDSHAKE_HEAD_MAX];
    char failure[REFUSAL_TEXT_SIZE];
    struct terms terms = *terms_of(proven);
    struct writer out = frame_begin(head, sizeof head, FRAME_ATTACH);
    memcpy(failure, proven->candidacy->failure, sizeof failure);
    for (terms.session = contact->session; terms.session == 0;)
        randombytes_buf(&terms.session, sizeof terms.session);
    terms.epoch = MAX(terms.epoch, contact->epoch) + 1;
    write_number(&out, terms.session, 8);
    write_number(&out, terms.epoch, 4);
    write_number(&out, contact->expected, 4);
    write_bytes(&out, failure, strlen(failure));
    frame_end(&out, 0);
    /* Attaching only queues the session's frames, so this one still goes first. */
    attach(proven, chosen, contact, &terms, failure);
    link_post(chosen, head, out.length);
}

static void on_attach(struct link *proven, struct link *chosen, struct reader body)
{
    const struct contact *const known = candidate_contact(proven);
    struct terms terms = *terms_of(proven);
    char failure[REFUSAL_TEXT_SIZE];
    terms.session = read_number(&body, 8);
    terms.epoch = (uint32_t)read_number(&body, 4);
    terms.resume = (uint32_t)read_number(&body, 4);
    copy_sentence(failure, sizeof failure, body.at, body.left);
    /* The session may have ended here, or gone on to a later link, since the handshake. */
    const bool fresh = !known || known->session == 0;
    if (body.overrun || terms.session == 0 ||
        contact_has_ended(path_of_link(proven), terms.session) ||
        !(proven->candidacy->common & provider_bit(chosen->provider)) ||
        (fresh ? terms.resume != 0 || proven->candidacy->resumes
               : terms.session != known->session || terms.epoch <= known->epoch)) {
        link_failed(proven, EALREADY);
        return;
    }
    struct contact *const contact = take_contact(proven);
    if (contact)
        attach(proven, chosen, contact, &terms, failure);
}

/* ---- Frames ---- */

static void join_as_rail(struct link *link)
{
    struct contact *const contact = candidate_contact(link);
    const bool dialled = link->attempt;
    if (!choice_is_timely(contact, PURPOSE_RAIL, terms_of(link)) || contact->rails == RAILS_MAX ||
        contact->link->provider != link->provider) {
        link_failed(link, EALREADY);
        return;
    }
    carrier_add_rail(link, contact);
    if (dialled)
        post_empty(link, FRAME_RAIL, FRAME_PREFIX);
}

static void on_echo(struct link *proven)
{
    struct candidacy *const candidacy = proven->candidacy;
    const bool was_probing = candidacy->probing;
    candidacy->probing = false;
    if (!was_probing)
        offers_start_clock(proven);
    else if (candidacy->purpose == PURPOSE_RAIL)
        join_as_rail(proven);
    else
        offers_continue(proven);
}

static void on_refusal(struct link *link, const uint8_t *head, size_t length)
{
    const struct refusal refusal = refusal_read(head, length);
    struct contact *const contact = candidate_contact(link);
    const bool ends = refusal.reason == REFUSAL_GONE && contact && contact->session != 0 &&
                      link->candidacy->resumes;
    if (link->attempt)
        dial_link_refused(link, &refusal);
    else
        link_failed(link, EALREADY);
    if (ends)
        end_forgotten(path_of_link(link), contact);
}

static void on_offered_frame(struct link *offered, enum frame_kind kind, struct reader body)
{
    struct link *const proven = offered->partner;
    if (kind == FRAME_ECHO && may_choose(proven))
        choice_settle(proven);
    else if (kind == FRAME_ATTACH && !may_choose(proven))
        on_attach(proven, offered, body);
    else
        link_failed(offered, EPROTO);
}

void choice_frame(struct link *link, const uint8_t *head, size_t length)
{
    const enum frame_kind kind = head[FRAME_KIND_AT];
    const struct reader body = frame_body(head, length);
    /* The end of a trial may still be on its way when the offered link has taken over. */
    if (link->state == LINK_BESIDE)
        return;
    if (kind == FRAME_CALL ||
        (link->state == LINK_PROVEN && link->candidacy->purpose == PURPOSE_CALL))
        kind == FRAME_CALL ? calls_on_frame(link, body) : link_failed(link, EPROTO);
    else if (kind == FRAME_PROBE && link->bytes_sent + BACKLOG_MAX > link->bytes_received)
        post_empty(link, FRAME_ECHO, PROBE_SIZE);
    else if (link->state == LINK_OFFERED)
        on_offered_frame(link, kind, body);
    else if (kind == FRAME_ECHO)
        on_echo(link);
    else if (link->candidacy->purpose == PURPOSE_RAIL)
        kind == FRAME_RAIL && !link->attempt ? join_as_rail(link) : link_failed(link, EPROTO);
    else if (may_choose(link))
        kind == FRAME_ANSWER ? offers_on_answer(link, body) : link_failed(link, EPROTO);
    else if (kind == FRAME_OFFER)
        offers_on_offer(link, body);
    else if (kind == FRAME_ATTACH)
        on_attach(link, link, body);
    else if (kind == FRAME_REFUSAL)
        on_refusal(link, head, length);
    else
        link_failed(link, EPROTO);
}

/* The end of a failed trial may still be on its way when the link beside it has taken over. */
bool choice_late_frame(struct link *link, const uint8_t *head, size_t length)
{
    const enum frame_kind kind = head[FRAME_KIND_AT];
    if (kind == FRAME_CALL)
        calls_on_frame(link, frame_body(head, length));
    return kind == FRAME_CALL || kind == FRAME_ECHO || kind == FRAME_ANSWER;
}
