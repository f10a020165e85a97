/* weft_describe(), weft_counters() and weft_version(). */
#include <inttypes.h>
#include <limits.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

static size_t memory_of(const weft_endpoint *endpoint)
{
    return sizeof *endpoint + endpoint->base.pool.bytes;
}

static void describe(const weft_endpoint *endpoint, struct text *text)
{
    const struct pool *const pool = &endpoint->base.pool;
    settings_describe(&endpoint->base.settings, text);
    connector_describe(endpoint->connector, text);
    text_add(text, "counter peers=%u\ncounter memory=%zu\ncounter allocations=%" PRIu64 "\n",
             sessions_live(endpoint->sessions), memory_of(endpoint), pool->allocations);
    text_add(text, "counter spare_memory=%zu\n", pool->spare_bytes);
    text_add(text, "counter unpolled_events=%zu\n", engine_count_events(endpoint->engine));
    sessions_describe(endpoint->sessions, text);
    if (endpoint->joining)
        text_add(text, "waiting any join: for the other ranks (a call is blocked)\n");
    if (endpoint->in_barrier)
        text_add(text, "waiting any barrier: for the other ranks (a call is blocked)\n");
    engine_describe_waits(endpoint->engine, text);
}

int weft_describe(weft_endpoint *endpoint, char *text, size_t capacity)
{
    if (!text && capacity > 0)
        return FAIL_NULL("the place for the text");
    struct text out = text_in(text, capacity);
    if (!endpoint) {
        settings_describe(NULL, &out);
        return (int)out.length;
    }
    const int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    describe(endpoint, &out);
    return endpoint_leave(endpoint, (int)MIN(out.length, INT_MAX));
}

int weft_counters(weft_endpoint *endpoint, weft_peer peer, weft_counts *counts)
{
    weft_counts whole;
    int status = counts ? check_size("weft_counts", counts->struct_size, sizeof *counts)
                        : FAIL_NULL("the place for the counts");
    if (status == WEFT_OK)
        status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    if (peer != WEFT_ANY_PEER && check_peer(endpoint->sessions, peer) != WEFT_OK)
        return endpoint_leave(endpoint, WEFT_ERR_ARGUMENT);
    engine_tally(endpoint->engine, peer, &whole);
    whole.waited_ns = endpoint->waited;
    whole.memory = memory_of(endpoint);
    whole.bad_records = providers_bad_records(endpoint->providers);
    whole.registrations = endpoint->base.registrations;
    copy_out(counts, &whole, sizeof whole);
    return endpoint_leave(endpoint, WEFT_OK);
}

const char *weft_version(void)
{
    return VERSION;
}
