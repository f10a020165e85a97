/* An endpoint's state in words, and the library's version. */
#include <inttypes.h>
#include <limits.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

static void describe_peer(const struct peer *peer, struct text *text)
{
    static const char *const states[] = {
        [WEFT_PEER_IDLE] = "idle",           [WEFT_PEER_CONNECTING] = "connecting",
        [WEFT_PEER_CONNECTED] = "connected", [WEFT_PEER_LEFT] = "left",
        [WEFT_PEER_LOST] = "lost",
    };
    weft_peer_report report;
    peer_report(peer, &report);
    text_add(text, "peer %u %s %s %s", peer->number, states[report.state],
             report.host[0] ? report.host : "-", guid_phrase(&peer->session.contact.guid).text);
    if (report.provider[0])
        text_add(text, " by %s%s%s, sent %" PRIu64 ", received %" PRIu64, report.provider,
                 report.path[0] ? " " : "", report.path, report.bytes_sent, report.bytes_received);
    if (report.passed_over[0])
        text_add(text, " (%s)", report.passed_over);
    text_add(text, "\n");
}

static void describe(const struct engine *engine, struct text *text)
{
    settings_describe(&engine->base.settings, text);
    path_describe(&engine->sessions.path, text);
    text_add(text, "counter peers=%u\ncounter memory=%zu\ncounter allocations=%" PRIu64 "\n",
             engine->live_peers, sizeof(weft_endpoint) + engine->base.pool.bytes,
             engine->base.pool.allocations);
    for (weft_peer number = 0; number < engine->peer_count; number++)
        if (peer_find(engine, number))
            describe_peer(peer_find(engine, number), text);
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
    describe(&endpoint->engine, &out);
    return endpoint_leave(endpoint, (int)MIN(out.length, INT_MAX));
}

const char *weft_version(void)
{
    return VERSION;
}
