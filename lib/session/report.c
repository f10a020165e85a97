/* What weft_counters(), weft_peer_info() and weft_describe() tell of the peers. */
#include <inttypes.h>

#include "session/table.h"

/* ---- Counts ---- */

void session_tally(const struct session *session, weft_counts *counts)
{
    const struct byte_counts bytes = connection_total_bytes(session->connection);
    counts->bytes_sent += bytes.sent;
    counts->bytes_received += bytes.received;
    counts->resumes += MAX(session->epoch, 1) - 1;
    counts->blocked_ns +=
        session->blocked + (list_empty(&session->pending_flows) ? 0 : clock_now());
}

void sessions_tally(const struct sessions *all, weft_peer number, weft_counts *counts)
{
    *counts = number == WEFT_ANY_PEER ? all->former : (weft_counts){0};
    counts->peers = number == WEFT_ANY_PEER ? all->live : 1;
    if (sessions_find(all, sessions_resolve(all, number)))
        session_tally(session_at(all, number), counts);
    for (uint32_t place = 0; number == WEFT_ANY_PEER && place < sessions_places(all); place++)
        if (all->table[place].state >= ENTRY_IN_USE)
            session_tally(all->table[place].session, counts);
}

/* ---- Reports ---- */

static uint32_t public_state(const struct session *session)
{
    if (session->state >= SESSION_ENDING)
        return session->status == WEFT_ERR_PEER_LEFT ? WEFT_PEER_LEFT : WEFT_PEER_LOST;
    if (session->state == SESSION_OPEN &&
        (session->link || connection_is_evicted(session->connection)))
        return WEFT_PEER_CONNECTED;
    return session->state == SESSION_IDLE ? WEFT_PEER_IDLE : WEFT_PEER_CONNECTING;
}

void sessions_report(const struct sessions *all, weft_peer number, weft_peer_report *report)
{
    const struct table_entry *const entry = entry_of(all, sessions_resolve(all, number));
    if (entry->state != ENTRY_UNUSED) {
        *report = (weft_peer_report){.state = public_state(entry->session)};
        session_identify(entry->session, report);
        connection_report(entry->session->connection, report);
        return;
    }
    struct address address = {0};
    table_read_unused(all, number, &address);
    const uint32_t shown = address.rank.known ? address.rank.number : WEFT_NO_RANK;
    *report =
        (weft_peer_report){.state = WEFT_PEER_IDLE, .rank = number < all->ranks ? number : shown};
    memcpy(report->guid, address.guid.bytes, sizeof report->guid);
    memcpy(report->host, address.host, sizeof report->host);
}

void sessions_describe(const struct sessions *all, struct text *text)
{
    static const char *const states[] = {
        [WEFT_PEER_IDLE] = "idle",           [WEFT_PEER_CONNECTING] = "connecting",
        [WEFT_PEER_CONNECTED] = "connected", [WEFT_PEER_LEFT] = "left",
        [WEFT_PEER_LOST] = "lost",
    };
    SESSIONS_EACH (number, all) {
        weft_peer_report report;
        struct guid guid;
        if (!sessions_have(all, number))
            continue;
        if (entry_of(all, number)->state == ENTRY_ALIAS) {
            text_add(text, "peer %u is peer %u\n", number, entry_of(all, number)->same_as);
            continue;
        }
        sessions_report(all, number, &report);
        memcpy(guid.bytes, report.guid, sizeof guid.bytes);
        text_add(text, "peer %u %s %s %s", number, states[report.state],
                 report.host[0] ? report.host : "-", guid_phrase(&guid).text);
        if (report.provider[0])
            text_add(text, " by %s%s%s, sent %" PRIu64 ", received %" PRIu64 ", reconnects %u",
                     report.provider, report.path[0] ? " " : "", report.path, report.bytes_sent,
                     report.bytes_received, MAX(report.epoch, 1) - 1);
        if (report.passed_over[0])
            text_add(text, " (%s)", report.passed_over);
        text_add(text, "\n");
    }
}
