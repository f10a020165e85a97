/* An attempt: connecting to a peer by one route, with retries. */
#include <sodium.h>

#include "connect/wireup.h"

/* The kernel doubles its wait after each lost SYN, so after the second a new socket does better. */
#define SYN_TIMEOUT (1200 * MILLISECOND)

/* From 10 ms to a second, and random so that ranks that failed together do not retry together. */
static uint64_t backoff(uint32_t tries)
{
    const uint32_t milliseconds = 5U << MIN(tries, 7);
    return (milliseconds + randombytes_uniform(milliseconds)) * MILLISECOND;
}

void attempt_failed(struct attempt *attempt, int error)
{
    struct connector *const connector = connector_of(attempt);
    attempt->error = error;
    attempt->garbled += error == EPROTO;
    /* A peer that hangs up is short of descriptors. Keep the backoff short, or the ranks that it
     * has just evicted would always reconnect before this one. A refusal that ends shortly before
     * refusal_timeout must not be slept through either. */
    const uint32_t most = attempt_was_hung_up(attempt) ? 4 : error == ECONNREFUSED ? 6 : UINT32_MAX;
    attempt->retry_at = clock_now() + backoff(MIN(attempt->tries, most));
    attempt->refusal = (struct refusal){REFUSAL_NONE};
    struct text said = text_in(attempt->refusal.text, sizeof attempt->refusal.text);
    if (*provider_why(attempt->provider))
        text_add(&said, "%s", provider_explain(attempt->provider, error).text);
    race_wake(attempt->race);
    if (error == EMFILE)
        eviction_out_of_descriptors(connector);
    LOG(connector->base, DEBUG, "connecting by %s %s: %s", provider_name(attempt->provider),
        route_phrase(&connector->interfaces, &attempt->route).text,
        error ? errno_phrase(error).text : "closed or refused");
}

static void begin_try(struct attempt *attempt, uint64_t now)
{
    const struct connection *const connection = attempt->race->connection;
    const bool local = attempt == &attempt->race->local;
    attempt->tries++;
    attempt->stage = STAGE_CONNECTING;
    memcpy(attempt->route.guid, connection->guid.bytes, GUID_SIZE);
    if (attempt->priority == PRIORITY_RELAY && connection->server)
        gateway_name_of(connection->server, attempt->route.guid);
    const int error =
        wireup_connect(attempt, local ? NEVER : now + SYN_TIMEOUT + backoff(attempt->tries));
    connection->connector->counters.connects += !error || !local;
    if (error)
        attempt_failed(attempt, error);
}

uint64_t attempt_step(struct attempt *attempt, uint64_t now)
{
    if (!attempt->wireup && attempt->retry_at <= now && !attempt_is_final(attempt))
        begin_try(attempt, now);
    return attempt->wireup || attempt_is_final(attempt) ? NEVER : attempt->retry_at;
}
