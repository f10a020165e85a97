/* Trying the providers whose links come about by an offer, the best first, until a round trip
 * succeeds. The lower GUID offers and the higher answers, over a link that is proven. */
#include <errno.h>
#include <unistd.h>

#include "path/candidacy.h"

#define TRIAL_PATIENCE (2 * SECOND)
enum { CHOICES_MAX = 16 };

static struct link *create_offered(struct provider *provider, struct link *proven)
{
    struct link *const link = link_create(provider, &proven->route, LINK_OFFERED);
    if (link) {
        link->partner = proven;
        link->deadline = NEVER;
        proven->partner = link;
        list_append(&provider->path->offered, &link->place);
    }
    return link;
}

/* A dialled route leaves its local address to the kernel, but providers choose a device by it.
 * Connecting a datagram socket sends nothing, and shows the kernel's choice. */
static struct weft_route route_beside(const struct link *proven)
{
    struct weft_route route = proven->route;
    socklen_t size = sizeof route.local;
    if (route.local.any.sa_family != AF_UNSPEC || route.remote.any.sa_family == AF_UNSPEC)
        return route;
    const int probe = socket(route.remote.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return route;
    if (connect(probe, &route.remote.any, size) == 0)
        getsockname(probe, &route.local.any, &size);
    close(probe);
    return route;
}

static struct provider *on_trial(const struct link *proven)
{
    return &path_of_link(proven)->providers[proven->candidacy->provider];
}

static void note_failure(struct link *proven, const char *why)
{
    struct candidacy *const candidacy = proven->candidacy;
    struct text text =
        text_in(candidacy->failure, sizeof candidacy->failure * !*candidacy->failure);
    LOG(path_of_link(proven)->base, DEBUG, "offering %s: %s", on_trial(proven)->calls.name, why);
    text_add(&text, "%s: %s", on_trial(proven)->calls.name, why);
}

static void note_error(struct link *proven, int error)
{
    char why[PROVIDER_WHY_SIZE];
    struct text text = text_in(why, sizeof why);
    provider_explain(on_trial(proven), error, &text);
    note_failure(proven, why);
}

/* ---- Offering ---- */

static bool has_just_gone_silent(const struct link *proven)
{
    const struct contact *const contact = candidate_contact(proven);
    return proven->candidacy->wary && proven->candidacy->purpose == PURPOSE_CARRY && contact &&
           contact->way.provider == on_trial(proven) &&
           contact->way.choice == proven->candidacy->choice;
}

/* Returns 0 or an errno. */
static int make_offer(struct link *proven)
{
    struct candidacy *const candidacy = proven->candidacy;
    struct provider *const provider = on_trial(proven);
    struct link *const link = create_offered(provider, proven);
    struct weft_link *handle = NULL;
    struct weft_offer offer;
    if (!link)
        return ENOMEM;
    const struct weft_route beside = route_beside(proven);
    const int error =
        -provider->calls.offer(provider->self, &beside, candidacy->choice, &handle, &offer);
    if (error) {
        link_drop(link);
        return error;
    }
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = frame_begin(head, sizeof head, FRAME_OFFER);
    link_adopt(link, handle);
    candidacy->confirmed = false;
    write_number(&out, ++candidacy->serial, 4);
    write_number(&out, candidacy->choice, 1);
    write_number(&out, strlen(provider->calls.name), 1);
    write_bytes(&out, provider->calls.name, strlen(provider->calls.name));
    write_bytes(&out, offer.bytes, MIN(offer.length, sizeof offer.bytes));
    frame_end(&out, 0);
    admission_extend(proven);
    link_post(proven, head, out.length);
    return 0;
}

static bool offer_by_provider(struct link *proven)
{
    struct candidacy *const candidacy = proven->candidacy;
    for (; candidacy->choice < CHOICES_MAX; candidacy->choice++) {
        if (candidacy->choice > 0 && !candidacy->second_pass && clock_now() > candidacy->enough_at)
            break;
        if (has_just_gone_silent(proven) != candidacy->second_pass) {
            if (!candidacy->second_pass)
                note_failure(proven, "its link went silent. Check that fabric and its cables.");
            continue;
        }
        const int error = make_offer(proven);
        if (error == 0)
            return true;
        if (error != ENOENT || candidacy->choice == 0)
            note_error(proven, error);
        if (error == ENOENT)
            break;
    }
    return false;
}

static bool offer_next(struct link *proven, const struct provider *end)
{
    struct candidacy *const candidacy = proven->candidacy;
    for (; on_trial(proven) < end; candidacy->provider++, candidacy->choice = 0)
        if (on_trial(proven)->calls.reach == WEFT_BY_OFFER &&
            (candidacy->common & provider_bit(on_trial(proven))) && offer_by_provider(proven))
            return true;
    return false;
}

void offers_continue(struct link *proven)
{
    const struct path *const path = path_of_link(proven);
    struct candidacy *const candidacy = proven->candidacy;
    const bool has_fallback = candidacy->common & provider_bit(proven->provider);
    const struct provider *const end =
        has_fallback ? proven->provider : path->providers + path->provider_count;
    if (offer_next(proven, end))
        return;
    if (!has_fallback && candidacy->wary && !candidacy->second_pass) {
        candidacy->second_pass = true;
        candidacy->provider = 0;
        if (offer_next(proven, end))
            return;
    }
    choice_settle(proven);
}

static void give_up_offer(struct link *proven)
{
    link_drop(proven->partner);
    proven->candidacy->choice++;
    offers_continue(proven);
}

void offers_on_answer(struct link *proven, struct reader body)
{
    struct candidacy *const candidacy = proven->candidacy;
    struct link *const offered = proven->partner;
    const bool current = read_number(&body, 4) == candidacy->serial && offered;
    const bool accepted = read_number(&body, 1);
    if (!current)
        return;
    if (!accepted || candidacy->confirmed || body.left > WEFT_OFFER_MAX) {
        char said[PROVIDER_WHY_SIZE], why[PROVIDER_WHY_SIZE];
        struct text text = text_in(why, sizeof why);
        copy_sentence(said, sizeof said, body.at, body.left);
        text_add(&text, "on %s, %s", candidacy->handshake.terms.host, said);
        note_failure(proven, why);
        give_up_offer(proven);
        return;
    }
    struct weft_offer answer = {(uint32_t)body.left, {0}};
    read_bytes(&body, answer.bytes, answer.length);
    const int error =
        -offered->provider->calls.confirm(offered->provider->self, offered->handle, &answer);
    if (error) {
        offered_link_failed(offered, error);
        return;
    }
    candidacy->confirmed = true;
    choice_probe(offered);
    choice_probe(proven);
}

void offers_start_clock(struct link *proven)
{
    struct path *const path = path_of_link(proven);
    const uint64_t most = path->base->settings.handshake_timeout / 2;
    /* With the bound on further choices, this leaves the fallback its share of the dial. */
    const uint64_t share = MIN(TRIAL_PATIENCE, path->base->settings.connect_timeout / 4);
    const bool has_fallback = proven->candidacy->common & provider_bit(proven->provider);
    if (!proven->partner || !proven->candidacy->confirmed)
        return;
    proven->partner->deadline = clock_now() + (has_fallback ? MIN(share, most) : most);
    timer_by(&path->base->timers, &path->offer_timer, proven->partner->deadline);
}

static void fail_silent(struct link *offered)
{
    char why[PROVIDER_WHY_SIZE];
    struct text text = text_in(why, sizeof why);
    text_add(&text,
             "%s opens, but passes no packets. Check the fabric between the two hosts; for EFA, "
             "the security group must allow all traffic to and from itself.",
             link_phrase(offered).text);
    note_failure(offered->partner, why);
    give_up_offer(offered->partner);
}

/* From the start each time, since giving one up may drop others. */
static void expire(struct timer *timer, uint64_t now)
{
    struct path *const path = CONTAINER_OF(timer, struct path, offer_timer);
    for (struct list *node = path->offered.next; node != &path->offered; node = node->next) {
        struct link *const link = CONTAINER_OF(node, struct link, place);
        if (link->deadline > now) {
            timer_by(&path->base->timers, timer, link->deadline);
        } else {
            fail_silent(link);
            node = &path->offered;
        }
    }
}

void offers_init(struct path *path)
{
    list_init(&path->offered);
    timer_init(&path->offer_timer, expire);
}

/* ---- Answering ---- */

static void post_answer(struct link *proven, bool accepted, const void *bytes, size_t length)
{
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = frame_begin(head, sizeof head, FRAME_ANSWER);
    write_number(&out, proven->candidacy->serial, 4);
    write_number(&out, accepted, 1);
    write_bytes(&out, bytes, length);
    frame_end(&out, 0);
    link_post(proven, head, out.length);
}

static void decline(struct link *proven, struct provider *provider, int error)
{
    char why[PROVIDER_WHY_SIZE];
    struct text text = text_in(why, sizeof why);
    provider_explain(provider, error, &text);
    if (proven->partner)
        link_drop(proven->partner);
    post_answer(proven, false, why, strlen(why));
}

static struct provider *find_offering(const struct link *proven, struct reader name)
{
    struct path *const path = path_of_link(proven);
    for (struct provider *at = path->providers; at < path->providers + path->provider_count; at++)
        if (at->calls.reach == WEFT_BY_OFFER && (proven->candidacy->common & provider_bit(at)) &&
            strlen(at->calls.name) == name.left && memcmp(at->calls.name, name.at, name.left) == 0)
            return at;
    return NULL;
}

void offers_on_offer(struct link *proven, struct reader body)
{
    proven->candidacy->serial = (uint32_t)read_number(&body, 4);
    proven->candidacy->choice = (uint32_t)read_number(&body, 1);
    struct provider *const provider =
        find_offering(proven, read_part(&body, read_number(&body, 1)));
    if (!provider || body.overrun || body.left > WEFT_OFFER_MAX) {
        link_failed(proven, EPROTO);
        return;
    }
    struct weft_offer offer = {(uint32_t)body.left, {0}}, answer;
    struct weft_link *handle = NULL;
    read_bytes(&body, offer.bytes, offer.length);
    if (proven->partner)
        link_drop(proven->partner);
    admission_extend(proven);
    struct link *const link = create_offered(provider, proven);
    const struct weft_route beside = route_beside(proven);
    const int error =
        link ? -provider->calls.answer(provider->self, &beside, &offer, &handle, &answer) : ENOMEM;
    if (error) {
        decline(proven, provider, error);
        return;
    }
    link_adopt(link, handle);
    post_answer(proven, true, answer.bytes, MIN(answer.length, sizeof answer.bytes));
}

void offered_link_failed(struct link *offered, int error)
{
    struct link *const proven = offered->partner;
    if (may_choose(proven)) {
        note_error(proven, error);
        give_up_offer(proven);
    } else {
        decline(proven, offered->provider, error);
    }
}
