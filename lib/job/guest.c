/* The part in a rendezvous of every rank but 0. */
#include <stdlib.h>

#include "job/job.h"

enum { HOST = 0 };

static const char *rendezvous_of(const struct meeting *meeting)
{
    return settings_of(meeting->endpoint)->rendezvous;
}

static int fail_without_host(const struct meeting *meeting, int status)
{
    return FAIL(status == WEFT_ERR_UNREACHABLE ? WEFT_ERR_TIMEOUT : status,
                "rank %u cannot join: rank 0 %s at the rendezvous %s.\n%s%s", meeting->rank,
                status == WEFT_ERR_UNREACHABLE ? "never came, or cannot be reached,"
                : status == WEFT_ERR_REFUSED   ? "refused it"
                                               : "went away",
                quoted(rendezvous_of(meeting)).text, weft_last_error(),
                status == WEFT_ERR_UNREACHABLE ? "\nIf rank 0 has given up, its output says why. "
                                                 "If it starts late, raise join_timeout."
                                               : "");
}

static int take_failure(const uint8_t *message, size_t length)
{
    struct reader in = {message, length, false};
    const int status = -(int)read_number(&in, 1);
    return FAIL(status < 0 ? status : WEFT_ERR_REFUSED, "%.*s", (int)MIN(in.left, ERROR_TEXT_MAX),
                (const char *)in.at);
}

static int fail_silent(const struct meeting *meeting)
{
    return FAIL(WEFT_ERR_TIMEOUT,
                "rank %u cannot join: rank 0, at %s, stopped answering. Check whether it is "
                "stopped or overloaded, or raise join_timeout.",
                meeting->rank, quoted(rendezvous_of(meeting)).text);
}

static int find_answer(const struct meeting *meeting, weft_event *found)
{
    int result = weft_probe(meeting->room, HOST, 0, WEFT_ANY_TAG, NULL,
                            milliseconds_until(meeting->deadline), found);
    if (result == 0 && weft_send(meeting->room, HOST, 0, TAG_LATE, NULL, 0) == WEFT_OK)
        result = weft_probe(meeting->room, HOST, 0, WEFT_ANY_TAG, NULL, MEETING_GRACE / MILLISECOND,
                            found);
    if (result < 0)
        return fail_without_host(meeting, result);
    return result == 0 ? fail_silent(meeting) : WEFT_OK;
}

/* A long message has only been announced when it is found, and rank 0 may yet stall. */
static int receive(const struct meeting *meeting, const weft_event *found, uint8_t *message)
{
    const uint64_t deadline = MAX(meeting->deadline, clock_now()) + MEETING_GRACE;
    weft_event event = {.kind = 0};
    int status = weft_irecv(meeting->room, HOST, 0, found->tag, message, found->length, NULL, NULL);
    while (status == WEFT_OK && event.kind != WEFT_EVENT_RECV) {
        if (clock_now() >= deadline)
            return fail_silent(meeting);
        if (weft_poll(meeting->room, &event, 1, milliseconds_until(deadline)) > 0)
            status = event.kind == WEFT_EVENT_RECV ? event.status : WEFT_OK;
    }
    return status == WEFT_OK ? WEFT_OK : fail_without_host(meeting, status);
}

static int receive_answer(const struct meeting *meeting, enum meeting_tag expected, uint8_t **inbox)
{
    weft_event found;
    int status = find_answer(meeting, &found);
    if (status != WEFT_OK)
        return status;
    free(*inbox);
    *inbox = malloc(found.length + 1);
    status = *inbox ? receive(meeting, &found, *inbox) : FAIL_MEMORY();
    if (status != WEFT_OK)
        return status;
    if (found.tag != expected)
        return take_failure(*inbox, found.length);
    return found.tag == TAG_TABLE ? table_apply(meeting, *inbox, found.length) : WEFT_OK;
}

/* The interface that reached rank 0 is the one known to lead to the job's other hosts. */
static void prefer_proven_interface(const struct meeting *meeting)
{
    const struct link *const link = peer_find(meeting->room->engine, HOST)->session.contact.link;
    const struct interface *const interface =
        link ? interface_with_index(&path_of(meeting->room)->interfaces, link->route.device) : NULL;
    if (!interface)
        return;
    endpoint_lock(meeting->endpoint);
    path_prefer(path_of(meeting->endpoint), &interface->address);
    endpoint_unlock(meeting->endpoint);
}

static int connect_to_host(const struct meeting *meeting)
{
    weft_peer host;
    weft_event event = {.kind = 0};
    int status = weft_peer_add(meeting->room, rendezvous_of(meeting), &host);
    if (status != WEFT_OK)
        return status;
    /* Probing dials, and the dial ends by join_timeout with an event either way. */
    status = weft_probe(meeting->room, HOST, 0, TAG_GO, NULL, 0, &event);
    while (status >= 0 && event.kind != WEFT_EVENT_PEER_JOINED) {
        if (meeting_check_notice(meeting) != WEFT_OK)
            return WEFT_ERR_PEER_LEFT;
        status =
            weft_poll(meeting->room, &event, 1, GLANCE / MILLISECOND) > 0 ? event.status : WEFT_OK;
    }
    return status < 0 ? fail_without_host(meeting, status) : WEFT_OK;
}

static int attend(const struct meeting *meeting, uint8_t **inbox)
{
    uint8_t message[CARD_MESSAGE_MAX];
    struct writer out = {message, sizeof message, 0, false};
    struct card card;
    meeting->room->engine->ranks = 1;
    int status = connect_to_host(meeting);
    if (status != WEFT_OK)
        return status;
    prefer_proven_interface(meeting);
    card_make(meeting, &card, sizeof card.address);
    write_number(&out, meeting->rank, 4);
    write_number(&out, meeting->size, 4);
    card_write(&card, &out);
    /* If rank 0 has left, it may have said why, and otherwise the receive will fail too. */
    weft_send(meeting->room, HOST, 0, TAG_CARD, message, out.length);
    status = receive_answer(meeting, TAG_TABLE, inbox);
    if (status != WEFT_OK)
        return status;
    weft_send(meeting->room, HOST, 0, TAG_READY, NULL, 0);
    return receive_answer(meeting, TAG_GO, inbox);
}

int meeting_attend(const struct meeting *meeting)
{
    uint8_t *inbox = NULL;
    const int status = attend(meeting, &inbox);
    if (status == WEFT_ERR_TIMEOUT) /* nobody is there to hear a goodbye */
        meeting->room->base.settings.close_timeout = GLANCE;
    /* Before the inbox goes, since a receive that was given up still holds it. */
    meeting_close(meeting);
    free(inbox);
    return status;
}
