/* Trying the RDMA providers, the best first, until one passes a round trip. Their links come about
 * by an offer over the authenticated link: the lower GUID offers, and the higher answers. */
#include <unistd.h>

#include "connect/wireup.h"

enum { CHOICES_MAX = 16 };

static void on_offered_down(struct link *offered, int error);

static const struct link_handlers offered_handlers = {
    .head_max = HEAD_MAX, .down = on_offered_down, .frame = selection_on_frame};

static void close_offered(struct wireup *wireup)
{
    if (wireup->offered)
        link_close(wireup->offered, false);
    wireup->offered = NULL;
    stop_timer(wireup->connector, &wireup->offer_timer);
}

/* A provider chooses its device by the local address, which an outgoing route leaves to the kernel.
 * Connecting a datagram socket sends nothing, and shows the kernel's choice. */
static struct weft_route route_beside(const struct wireup *wireup)
{
    struct weft_route route = *link_route(wireup->link);
    socklen_t size = sizeof route.local;
    memcpy(route.guid, wireup->handshake.guid.bytes, GUID_SIZE);
    if (route.local.any.sa_family != AF_UNSPEC || route.remote.any.sa_family == AF_UNSPEC)
        return route;
    const int probe =
        NEW_DESCRIPTOR(socket(route.remote.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (probe < 0)
        return route;
    if (connect(probe, &route.remote.any, size) == 0)
        getsockname(probe, &route.local.any, &size);
    close(probe);
    return route;
}

static bool may_offer(const struct wireup *wireup, const struct provider *provider)
{
    return provider_reach(provider) == WEFT_BY_OFFER && (wireup->common & provider_bit(provider));
}

/* ---- Offering ---- */

/* NULL past the last. */
static struct provider *current_provider(const struct wireup *wireup)
{
    return providers_at(wireup->connector->providers, wireup->provider);
}

/* Whether the authenticated link may carry the data if every offer fails. */
static bool has_fallback(const struct wireup *wireup)
{
    return wireup->common & provider_bit(link_provider(wireup->link));
}

static void note_failure(struct wireup *wireup, const char *why)
{
    const char *const name = provider_name(current_provider(wireup));
    struct text text = text_in(wireup->failure, *wireup->failure ? 0 : sizeof wireup->failure);
    LOG(wireup->connector->base, DEBUG, "offering %s: %s", name, why);
    text_add(&text, "%s: %s", name, why);
}

static bool has_just_gone_silent(const struct wireup *wireup)
{
    const struct connection *const connection = connection_of(wireup);
    return wireup->probe_mtu && wireup->purpose == PURPOSE_PRIMARY && connection &&
           connection->route.provider == current_provider(wireup) &&
           connection->route.choice == wireup->choice;
}

/* Returns 0 or an errno. */
static int make_offer(struct wireup *wireup)
{
    struct provider *const provider = current_provider(wireup);
    const char *const name = provider_name(provider);
    const struct weft_route ip_route = route_beside(wireup);
    struct weft_offer offer;
    int error;
    wireup->offered = link_offer(provider, &ip_route, wireup->choice, &offer, &error);
    if (!wireup->offered)
        return error;
    link_set_owner(wireup->offered, &offered_handlers, wireup);
    wireup->confirmed = false;
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = frame_begin(head, sizeof head, FRAME_OFFER);
    write_number(&out, ++wireup->serial, 4);
    write_number(&out, wireup->choice, 1);
    write_number(&out, strlen(name), 1);
    write_bytes(&out, name, strlen(name));
    write_bytes(&out, offer.bytes, MIN(offer.length, sizeof offer.bytes));
    frame_end(&out, 0);
    wireup_extend(wireup);
    link_post(wireup->link, head, out.length);
    return 0;
}

static bool offer_next_choice(struct wireup *wireup)
{
    for (; wireup->choice < CHOICES_MAX; wireup->choice++) {
        if (wireup->choice > 0 && !wireup->second_pass && clock_now() > wireup->last_choice_at)
            break;
        if (has_just_gone_silent(wireup) != wireup->second_pass) {
            if (!wireup->second_pass)
                note_failure(wireup, "its link went silent. Check that fabric and its cables.");
            continue;
        }
        const int error = make_offer(wireup);
        if (error == 0)
            return true;
        if (error != ENOENT || wireup->choice == 0)
            note_failure(wireup, provider_explain(current_provider(wireup), error).text);
        if (error == ENOENT)
            break;
    }
    return false;
}

/* With a fallback, only the providers that are better than that are offered. */
static bool offer_next_provider(struct wireup *wireup)
{
    const struct provider *const end = has_fallback(wireup) ? link_provider(wireup->link) : NULL;
    for (; current_provider(wireup) != end; wireup->provider++, wireup->choice = 0)
        if (may_offer(wireup, current_provider(wireup)) && offer_next_choice(wireup))
            return true;
    return false;
}

void offers_continue(struct wireup *wireup)
{
    if (offer_next_provider(wireup))
        return;
    if (!has_fallback(wireup) && wireup->probe_mtu && !wireup->second_pass) {
        wireup->second_pass = true;
        wireup->provider = 0;
        if (offer_next_provider(wireup))
            return;
    }
    selection_finish(wireup);
}

static void give_up_offer(struct wireup *wireup, const char *why)
{
    note_failure(wireup, why);
    close_offered(wireup);
    wireup->choice++;
    offers_continue(wireup);
}

void offers_on_answer(struct wireup *wireup, struct reader body)
{
    struct link *const offered = wireup->offered;
    const bool current = read_number(&body, 4) == wireup->serial && offered;
    const bool accepted = read_number(&body, 1);
    if (!current)
        return;
    if (!accepted || wireup->confirmed || body.left > WEFT_OFFER_MAX) {
        char said[PROVIDER_WHY_SIZE], why[PROVIDER_WHY_SIZE];
        struct text text = text_in(why, sizeof why);
        copy_sentence(said, sizeof said, body.at, body.left);
        text_add(&text, "on %s, %s", wireup->handshake.parameters.host, said);
        give_up_offer(wireup, why);
        return;
    }
    struct weft_offer answer = {(uint32_t)body.left, {0}};
    read_bytes(&body, answer.bytes, answer.length);
    const int error = link_confirm(offered, &answer);
    if (error) {
        link_fail(offered, error);
        return;
    }
    wireup->confirmed = true;
    selection_probe(offered);
    if (wireup->state != WIREUP_ENDED)
        selection_probe(wireup->link);
}

void offers_start_timer(struct wireup *wireup)
{
    const struct settings *const settings = &wireup->connector->base->settings;
    uint64_t timeout = settings->handshake_timeout / 2;
    /* Together with last_choice_at, this leaves the fallback its share of connect_timeout. */
    if (has_fallback(wireup))
        timeout = MIN(timeout, MIN(REPLY_TIMEOUT, settings->connect_timeout / 4));
    if (wireup->offered && wireup->confirmed)
        set_timer(wireup->connector, &wireup->offer_timer, clock_now() + timeout);
}

void offers_on_timer(struct timer *timer, uint64_t now)
{
    (void)now;
    struct wireup *const wireup = CONTAINER_OF(timer, struct wireup, offer_timer);
    char why[PROVIDER_WHY_SIZE];
    snprintf(why, sizeof why,
             "%s opens, but passes no packets. Check the fabric between the two hosts; for EFA, "
             "the security group must allow all traffic to and from itself.",
             describe_link(wireup->connector, wireup->offered).text);
    give_up_offer(wireup, why);
}

/* ---- Answering ---- */

static void post_answer(struct wireup *wireup, bool accepted, const void *bytes, size_t length)
{
    uint8_t head[HANDSHAKE_HEAD_MAX];
    struct writer out = frame_begin(head, sizeof head, FRAME_ANSWER);
    write_number(&out, wireup->serial, 4);
    write_number(&out, accepted, 1);
    write_bytes(&out, bytes, length);
    frame_end(&out, 0);
    link_post(wireup->link, head, out.length);
}

static void decline(struct wireup *wireup, const char *why)
{
    close_offered(wireup);
    post_answer(wireup, false, why, strlen(why));
}

static struct provider *find_provider(const struct wireup *wireup, struct reader name)
{
    struct provider *provider;
    for (uint32_t i = 0; (provider = providers_at(wireup->connector->providers, i)); i++)
        if (may_offer(wireup, provider) && strlen(provider_name(provider)) == name.left &&
            memcmp(provider_name(provider), name.at, name.left) == 0)
            break;
    return provider;
}

void offers_on_offer(struct wireup *wireup, struct reader body)
{
    wireup->serial = (uint32_t)read_number(&body, 4);
    wireup->choice = (uint32_t)read_number(&body, 1);
    struct provider *const provider =
        find_provider(wireup, read_part(&body, read_number(&body, 1)));
    if (!provider || body.overrun || body.left > WEFT_OFFER_MAX) {
        wireup_fail(wireup, EPROTO);
        return;
    }
    const struct weft_route ip_route = route_beside(wireup);
    struct weft_offer offer = {(uint32_t)body.left, {0}}, answer;
    int error;
    read_bytes(&body, offer.bytes, offer.length);
    close_offered(wireup);
    wireup_extend(wireup);
    wireup->offered = link_answer(provider, &ip_route, &offer, &answer, &error);
    if (!wireup->offered) {
        decline(wireup, provider_explain(provider, error).text);
        return;
    }
    link_set_owner(wireup->offered, &offered_handlers, wireup);
    post_answer(wireup, true, answer.bytes, MIN(answer.length, sizeof answer.bytes));
}

static void on_offered_down(struct link *offered, int error)
{
    struct wireup *const wireup = link_owner(offered);
    const struct explanation why = provider_explain(link_provider(offered), error);
    if (may_choose(wireup))
        give_up_offer(wireup, why.text);
    else
        decline(wireup, why.text);
}
