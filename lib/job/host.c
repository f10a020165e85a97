/* Rank 0's part in a rendezvous: collecting every rank's card, and handing out the table. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "job/job.h"

enum { LISTED_RANGES_MAX = 64 };

struct seat {
    struct card *card; /* NULL until the rank has come */
    weft_peer peer;
    bool ready;
};

struct roll {
    const struct meeting *meeting;
    struct seat *seats;
    uint32_t seated, ready;
    uint8_t *table; /* once all are seated */
    bool late;      /* some rank's deadline has passed */
    uint8_t inbox[CARD_MESSAGE_MAX];
};

static int listen_at_rendezvous(const struct meeting *meeting)
{
    struct lookup_result resolved;
    lookup_now(&meeting->rendezvous, &resolved);
    endpoint_lock(meeting->endpoint);
    const int error = path_listen_as(path_of(meeting->room), &meeting->rendezvous, &resolved,
                                     path_of(meeting->endpoint));
    if (resolved.count > 0)
        path_prefer(path_of(meeting->endpoint), &resolved.addresses[0]);
    endpoint_unlock(meeting->endpoint);
    if (error == 0)
        return WEFT_OK;
    return FAIL(
        error == EADDRINUSE || error == EACCES ? WEFT_ERR_PORTS : WEFT_ERR_SYSTEM,
        "rank 0 cannot listen at the rendezvous %s: %s. Choose another port, and check that "
        "only one process has rank 0.",
        quoted(settings_of(meeting->endpoint)->rendezvous).text, errno_phrase(error).text);
}

static void list_missing(const struct roll *roll, struct text *text)
{
    const uint32_t size = roll->meeting->size;
    for (uint32_t first = 0, ranges = 0; first < size; first++) {
        uint32_t end = first;
        while (end < size && (roll->table ? !roll->seats[end].ready : !roll->seats[end].card))
            end++;
        if (end == first)
            continue;
        if (ranges++ == LISTED_RANGES_MAX) {
            text_add(text, " and more");
            return;
        }
        text_add(text, "%s%u", ranges > 1 ? ", " : "", first);
        if (end > first + 1)
            text_add(text, "%s%u", end > first + 2 ? "-" : ", ", end - 1);
        first = end;
    }
}

static int fail_late(const struct roll *roll)
{
    const struct meeting *const meeting = roll->meeting;
    const struct settings *const settings = settings_of(meeting->endpoint);
    const uint32_t missing = meeting->size - (roll->table ? roll->ready : roll->seated);
    char ranks[ERROR_TEXT_MAX / 2];
    struct text text = text_in(ranks, sizeof ranks);
    list_missing(roll, &text);
    return FAIL(WEFT_ERR_TIMEOUT,
                "rank%s %s of %u %s the rendezvous %s within join_timeout (%s).%s Check that each "
                "was started and can reach that address, or raise join_timeout.",
                missing > 1 ? "s" : "", ranks, meeting->size,
                roll->table ? "did not finish at" : "never came to",
                quoted(settings->rendezvous).text, duration_phrase(settings->join_timeout).text,
                path_of(meeting->room)->counters.wrong_keys ? " Something came with the wrong key."
                                                            : "");
}

static struct phrase host_of(const struct meeting *meeting, weft_peer peer)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    weft_peer_info(meeting->room, peer, &report);
    return quoted(report.host);
}

/* Its link is down, and it is not yet known whether it will come back. */
static bool is_away(const struct roll *roll, const struct seat *seat)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    weft_peer_info(roll->meeting->room, seat->peer, &report);
    return report.state != WEFT_PEER_CONNECTED;
}

static void vacate(struct roll *roll, struct seat *seat)
{
    free(seat->card);
    seat->card = NULL;
    roll->seated--;
}

static int on_card(struct roll *roll, weft_peer peer, struct reader in)
{
    const struct meeting *const meeting = roll->meeting;
    const uint32_t rank = (uint32_t)read_number(&in, 4), size = (uint32_t)read_number(&in, 4);
    struct card card;
    if (in.overrun || rank >= size || rank == 0)
        return WEFT_OK;
    if (!card_read(&card, &in))
        return card_fail(&card, rank);
    if (size != meeting->size)
        return FAIL(
            WEFT_ERR_SETTING,
            "rank %u, on %s, has size=%u, but rank 0 has size=%u. Give every rank the same.", rank,
            host_of(meeting, peer).text, size, meeting->size);
    struct seat *const seat = &roll->seats[rank];
    if (seat->card && !roll->table && is_away(roll, seat))
        vacate(roll, seat);
    if (seat->card)
        return FAIL(WEFT_ERR_SETTING,
                    "two processes have rank=%u, on %s and on %s. Give each a rank of its own, and "
                    "each job a key of its own.",
                    rank, host_of(meeting, seat->peer).text, host_of(meeting, peer).text);
    *seat = (struct seat){malloc(sizeof card), peer, false};
    if (!seat->card)
        return FAIL_MEMORY();
    *seat->card = card;
    roll->seated++;
    return WEFT_OK;
}

static struct seat *seat_of(const struct roll *roll, weft_peer peer)
{
    for (uint32_t rank = 1; rank < roll->meeting->size; rank++)
        if (roll->seats[rank].card && roll->seats[rank].peer == peer)
            return &roll->seats[rank];
    return NULL;
}

/* Until the table is out, a rank that is restarted may take its seat again. */
static int on_departure(struct roll *roll, weft_peer peer)
{
    struct seat *const seat = seat_of(roll, peer);
    if (seat && roll->table)
        return FAIL(WEFT_ERR_PEER_LOST, "rank %td, on %s, ended while joining. Look at its output.",
                    seat - roll->seats, host_of(roll->meeting, peer).text);
    if (seat)
        vacate(roll, seat);
    return WEFT_OK;
}

static int expect_message(struct roll *roll)
{
    return weft_irecv(roll->meeting->room, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, roll->inbox,
                      sizeof roll->inbox, NULL, NULL);
}

static int on_message(struct roll *roll, const weft_event *event)
{
    int status = WEFT_OK;
    if (event->tag == TAG_CARD) {
        status = on_card(roll, event->peer, (struct reader){roll->inbox, event->length, false});
    } else if (event->tag == TAG_LATE) {
        roll->late |= !roll->table;
    } else if (event->tag == TAG_READY) {
        struct seat *const seat = seat_of(roll, event->peer);
        roll->ready += seat && !seat->ready;
        if (seat)
            seat->ready = true;
    }
    return status == WEFT_OK ? expect_message(roll) : status;
}

static bool any_is_away(const struct roll *roll)
{
    for (uint32_t rank = 1; rank < roll->meeting->size; rank++)
        if (is_away(roll, &roll->seats[rank]))
            return true;
    return false;
}

static int wait_for_all(struct roll *roll, const uint32_t *count, uint64_t deadline)
{
    const uint32_t size = roll->meeting->size;
    int status = WEFT_OK;
    while (status == WEFT_OK && (*count < size || (!roll->table && any_is_away(roll)))) {
        weft_event event;
        const int timeout_ms = milliseconds_until(deadline);
        if (timeout_ms == 0 || roll->late)
            return *count < size ? fail_late(roll) : WEFT_OK;
        if (weft_poll(roll->meeting->room, &event, 1,
                      MIN(timeout_ms, (int)(GLANCE / MILLISECOND))) <= 0)
            status = roll->table ? WEFT_OK : meeting_check_notice(roll->meeting);
        else if (event.kind == WEFT_EVENT_RECV)
            status = on_message(roll, &event);
        else if (event.kind == WEFT_EVENT_PEER_LEFT || event.kind == WEFT_EVENT_PEER_LOST)
            status = on_departure(roll, event.peer);
    }
    return status;
}

static int tell_all(const struct roll *roll, enum meeting_tag tag, const void *message,
                    size_t length)
{
    int status = WEFT_OK;
    for (uint32_t rank = 1; rank < roll->meeting->size && status == WEFT_OK; rank++)
        status = weft_isend(roll->meeting->room, roll->seats[rank].peer, 0, tag, message, length,
                            NULL, NULL);
    return status;
}

static int hand_out_table(struct roll *roll)
{
    const struct meeting *const meeting = roll->meeting;
    struct writer out = {NULL, meeting->size * sizeof(struct card), 0, false};
    roll->table = out.bytes = malloc(out.capacity);
    if (!out.bytes)
        return FAIL_MEMORY();
    for (uint32_t rank = 0; rank < meeting->size; rank++)
        card_write(roll->seats[rank].card, &out);
    const int status = tell_all(roll, TAG_TABLE, out.bytes, out.length);
    return status == WEFT_OK ? table_apply(meeting, out.bytes, out.length) : status;
}

/* Those whose links are parked have to come back for the word, which may take a while. */
static void see_off(const struct roll *roll)
{
    const struct meeting *const meeting = roll->meeting;
    const uint64_t deadline = MAX(meeting->deadline, clock_now()) + MEETING_GRACE;
    for (uint32_t gone = 1; gone < meeting->size && clock_now() < deadline;) {
        weft_event event;
        gone += weft_poll(meeting->room, &event, 1, milliseconds_until(deadline)) > 0 &&
                (event.kind == WEFT_EVENT_PEER_LEFT || event.kind == WEFT_EVENT_PEER_LOST) &&
                seat_of(roll, event.peer);
    }
}

static int conduct(struct roll *roll)
{
    const struct meeting *const meeting = roll->meeting;
    int status = expect_message(roll);
    if (status == WEFT_OK)
        status = wait_for_all(roll, &roll->seated, meeting->deadline);
    if (status == WEFT_OK)
        status = hand_out_table(roll);
    if (status == WEFT_OK)
        status = wait_for_all(roll, &roll->ready, meeting->deadline + MEETING_GRACE);
    /* A rank that has gone on to its next join must find that one's rank 0, so it is kept dialling.
     */
    path_of(meeting->room)->closing = status == WEFT_OK;
    if (status == WEFT_OK)
        status = tell_all(roll, TAG_GO, NULL, 0);
    if (status == WEFT_OK)
        see_off(roll);
    return status;
}

/* Passes this thread's last error on. A rank that came once rank 0 had left would wait for it until
 * its own deadline, so rank 0 stays for them, unless they will see the notice of `weft run`. */
static void spread_failure(const struct meeting *meeting, int status)
{
    uint8_t message[1 + ERROR_TEXT_MAX] = {(uint8_t)-status};
    const size_t length = strlen(weft_last_error());
    const char *const why = memcpy(message + 1, weft_last_error(), length);
    bool warned = false;
    for (weft_peer told = 0;;) {
        weft_event event;
        for (; told < meeting->room->engine->peer_count; told++)
            weft_send(meeting->room, told, 0, TAG_FAILURE, message, 1 + length);
        if (!path_of(meeting->room)->port || told >= meeting->size - 1 ||
            clock_now() >= meeting->deadline || meeting_check_notice(meeting) != WEFT_OK)
            break;
        const int events =
            weft_poll(meeting->room, &event, 1, MIN(milliseconds_until(meeting->deadline), 1000));
        if (events == 0 && !warned && clock_now() < meeting->deadline) {
            warned = true;
            LOG(&meeting->room->base, WARN,
                "%s Rank 0 stays until join_timeout, to tell the ranks that have yet to come.",
                why);
        }
    }
    error_set("%s", why);
}

int meeting_host(const struct meeting *meeting)
{
    struct card own;
    int status = listen_at_rendezvous(meeting);
    struct roll roll = {meeting, calloc(meeting->size, sizeof(struct seat)), 1, 1};
    if (status == WEFT_OK && !roll.seats)
        status = FAIL_MEMORY();
    if (status == WEFT_OK) {
        card_make(meeting, &own, sizeof own.address);
        roll.seats[0] = (struct seat){&own, WEFT_ANY_PEER, true};
        status = conduct(&roll);
    }
    if (status != WEFT_OK)
        spread_failure(meeting, status);
    /* Before the table and the inbox go, since operations still hold them. */
    meeting_close(meeting);
    for (uint32_t rank = 1; roll.seats && rank < meeting->size; rank++)
        free(roll.seats[rank].card);
    free(roll.seats);
    free(roll.table);
    return status;
}
