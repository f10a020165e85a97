/* weft_describe() and weft_version(). */
#include <inttypes.h>
#include <limits.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

static void describe(const weft_endpoint *endpoint, struct text *text)
{
    const struct pool *const pool = &endpoint->base.pool;
    settings_describe(&endpoint->base.settings, text);
    connector_describe(endpoint->connector, text);
    text_add(text, "counter peers=%u\ncounter memory=%zu\ncounter allocations=%" PRIu64 "\n",
             sessions_live(endpoint->sessions), sizeof *endpoint + pool->bytes, pool->allocations);
    text_add(text, "counter unpolled_events=%zu\n", engine_count_events(endpoint->engine));
    sessions_describe(endpoint->sessions, text);
    if (endpoint->joining)
        text_add(text, "waiting any join: for the other ranks (a call is blocked)\n");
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

const char *weft_version(void)
{
    return VERSION;
}
