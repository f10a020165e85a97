/* The rendezvous as every rank but 0 sees it: sends its address record, and gets the rank table. */
#include <stdlib.h>

#include "job/job.h"

enum { ROOT = 0, TRY_AGAIN = 1 };
#define QUESTION_INTERVAL SECOND

/* What the root has said of the join. */
struct inquiry {
    enum join_state state; /* on this connection */
    uint8_t answer[JOIN_OVER_SIZE];
    bool was_over; /* on any */
};

/* A refusal may be a gateway's, so it is not blamed on rank 0. */
static int fail_without_root(const struct bootstrap *bootstrap, int status)
{
    return FAIL(status == WEFT_ERR_UNREACHABLE ? WEFT_ERR_TIMEOUT : status,
                "rank %u cannot join: %s at the rendezvous %s.\n%s%s", bootstrap->rank,
                status == WEFT_ERR_UNREACHABLE ? "rank 0 never came, or cannot be reached,"
                : status == WEFT_ERR_REFUSED   ? "it was refused while connecting to rank 0"
                                               : "rank 0 went away",
                quoted(bootstrap->settings->rendezvous).text, weft_last_error(),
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

static int fail_silent(const struct bootstrap *bootstrap)
{
    return FAIL(WEFT_ERR_TIMEOUT,
                "rank %u cannot join: rank 0, at %s, stopped answering. Check whether it is "
                "stopped or overloaded, or raise join_timeout.",
                bootstrap->rank, quoted(bootstrap->settings->rendezvous).text);
}

static int probe_until(const struct bootstrap *bootstrap, uint64_t deadline, weft_event *found)
{
    int result, timeout_ms;
    do
        result = weft_probe(bootstrap->control, ROOT, 0, WEFT_ANY_TAG, NULL,
                            timeout_ms = milliseconds_until(deadline), found);
    while (result == 0 && timeout_ms > 0);
    return result;
}

static int find_answer(const struct bootstrap *bootstrap, weft_event *found)
{
    int result = probe_until(bootstrap, bootstrap->deadline, found);
    if (result == 0 && weft_send(bootstrap->control, ROOT, 0, TAG_LATE, NULL, 0) == WEFT_OK)
        result = probe_until(bootstrap, join_time() + BOOTSTRAP_GRACE, found);
    if (result < 0)
        return fail_without_root(bootstrap, result);
    return result == 0 ? fail_silent(bootstrap) : WEFT_OK;
}

/* A probe finds only the RTS of a long message. The root may stall before it sends the data. */
static int receive(const struct bootstrap *bootstrap, const weft_event *found, uint8_t *message)
{
    const uint64_t deadline = MAX(bootstrap->deadline, join_time()) + BOOTSTRAP_GRACE;
    weft_event event = {.kind = 0};
    int status =
        weft_irecv(bootstrap->control, ROOT, 0, found->tag, message, found->length, NULL, NULL);
    while (status == WEFT_OK && event.kind != WEFT_EVENT_RECV) {
        if (join_time() >= deadline)
            return fail_silent(bootstrap);
        if (weft_poll(bootstrap->control, &event, 1, milliseconds_until(deadline)) > 0)
            status = event.kind == WEFT_EVENT_RECV ? event.status : WEFT_OK;
    }
    return status == WEFT_OK ? WEFT_OK : fail_without_root(bootstrap, status);
}

struct answer {
    uint64_t tag;
    uint8_t *bytes;
    size_t length;
};

/* Any tag but these two is the root's reason for failing. */
static int receive_answer(const struct bootstrap *bootstrap, enum bootstrap_tag expected,
                          enum bootstrap_tag alternative, struct answer *answer)
{
    weft_event found;
    int status = find_answer(bootstrap, &found);
    if (status != WEFT_OK)
        return status;
    free(answer->bytes);
    answer->bytes = malloc(found.length + 1);
    answer->length = found.length;
    answer->tag = found.tag;
    status = answer->bytes ? receive(bootstrap, &found, answer->bytes) : FAIL_MEMORY();
    if (status == WEFT_OK && found.tag != expected && found.tag != alternative)
        return take_failure(answer->bytes, answer->length);
    return status;
}

static int get_table(const struct bootstrap *bootstrap, struct answer *answer,
                     struct table_share *share)
{
    struct rank_table table;
    int status = receive_answer(bootstrap, TAG_TABLE, TAG_LOCATION, answer);
    if (status == WEFT_OK && answer->tag == TAG_LOCATION) {
        if (rank_table_map(&table, (struct reader){answer->bytes, answer->length, false}))
            return rank_table_install(bootstrap, table);
        weft_send(bootstrap->control, ROOT, 0, TAG_FETCH, NULL, 0);
        status = receive_answer(bootstrap, TAG_TABLE, TAG_TABLE, answer);
    }
    table = (struct rank_table){answer->bytes, answer->length};
    if (status == WEFT_OK)
        status = rank_table_check(&table, bootstrap->size);
    if (status != WEFT_OK)
        return status;
    answer->bytes = NULL;
    rank_table_share(&table, bootstrap->rank, share);
    return rank_table_install(bootstrap, table);
}

/* ---- Finding an open join ---- */

static int fail_over(const struct bootstrap *bootstrap, bool may_be_early)
{
    return FAIL(may_be_early ? WEFT_ERR_TIMEOUT : WEFT_ERR_REFUSED,
                "rank %u cannot join: the join at the rendezvous %s is over%s. A rank cannot be "
                "added or replaced later, so start the whole job again. Give a helper that a rank "
                "starts launcher=none.",
                bootstrap->rank, quoted(bootstrap->settings->rendezvous).text,
                may_be_early ? ", and rank 0 began no other within join_timeout"
                             : ", and another process had this rank");
}

/* A root that goes before it has said that the join is open may have been the previous join's. */
static int on_root_lost(const struct bootstrap *bootstrap, const struct inquiry *inquiry,
                        int status)
{
    if ((status == WEFT_ERR_PEER_LEFT || status == WEFT_ERR_PEER_LOST) &&
        join_time() < bootstrap->deadline)
        return TRY_AGAIN;
    return inquiry->was_over ? fail_over(bootstrap, true) : fail_without_root(bootstrap, status);
}

static int connect_to_root(const struct bootstrap *bootstrap, const struct inquiry *inquiry)
{
    weft_event event = {.kind = 0};
    const struct server_name *const root = &bootstrap->rendezvous;
    char name[sizeof root->host + sizeof "[]:65535"];
    snprintf(name, sizeof name, strchr(root->host, ':') ? "[%s]:%u" : "%s:%u", root->host,
             root->port);
    int status = control_add_root(bootstrap->control, name);
    if (status != WEFT_OK)
        return status;
    /* A probe starts the connection. Success or failure gives an event within connect_timeout. */
    status = weft_probe(bootstrap->control, ROOT, 0, TAG_GO, NULL, 0, &event);
    while (status >= 0 && event.kind != WEFT_EVENT_PEER_JOINED) {
        if (bootstrap_check_exits(bootstrap) != WEFT_OK)
            return WEFT_ERR_PEER_LEFT;
        if (join_time() >= bootstrap->deadline && inquiry->was_over)
            return fail_over(bootstrap, true);
        status = weft_poll(bootstrap->control, &event, 1, EXIT_CHECK_INTERVAL / MILLISECOND) > 0
                     ? event.status
                     : WEFT_OK;
    }
    return status < 0 ? on_root_lost(bootstrap, inquiry, status) : WEFT_OK;
}

static void on_join_state(weft_endpoint *control, const weft_event *message, const void *data)
{
    struct inquiry *const inquiry = message->context;
    const bool is_over = message->tag == JOIN_OVER && message->length == sizeof inquiry->answer;
    inquiry->state = is_over ? JOIN_OVER : JOIN_OPEN;
    inquiry->was_over |= is_over;
    if (is_over) {
        memcpy(inquiry->answer, data, sizeof inquiry->answer);
        endpoint_settings(control)->log = WEFT_LOG_OFF; /* this root is expected to go */
    }
    weft_wake(control);
}

/* While the join is over it asks again, since the root may learn more of the earlier process. Even
 * a rank that seems late waits a little, in case the root's program is just ending. */
static int await_open_join(const struct bootstrap *bootstrap, struct inquiry *inquiry)
{
    const uint64_t start = join_time();
    for (uint64_t next_question = start; inquiry->state != JOIN_OPEN;) {
        weft_event event;
        const uint64_t now = join_time();
        if (now >= next_question) {
            if (inquiry->state == JOIN_OVER && now >= start + BOOTSTRAP_GRACE &&
                !latecomer_may_be_early(
                    bootstrap, (struct reader){inquiry->answer, sizeof inquiry->answer, false}))
                return fail_over(bootstrap, false);
            bootstrap_send_active(bootstrap->control, ROOT, bootstrap->rank, NULL, 0);
            next_question = now + QUESTION_INTERVAL;
        }
        if (now >= bootstrap->deadline)
            return inquiry->state == JOIN_OVER ? fail_over(bootstrap, true) : WEFT_OK;
        weft_poll(bootstrap->control, &event, 1, milliseconds_until(next_question));
        const int found = weft_probe(bootstrap->control, ROOT, 0, WEFT_ANY_TAG, NULL, 0, &event);
        if (found != 0 && inquiry->state != JOIN_OPEN)
            return found > 0 ? WEFT_OK : on_root_lost(bootstrap, inquiry, found);
    }
    return WEFT_OK;
}

static int exchange(const struct bootstrap *bootstrap, struct inquiry *inquiry,
                    struct answer *answer, struct table_share *share)
{
    uint8_t message[RECORD_MESSAGE_MAX];
    struct writer out = {message, sizeof message, 0, false};
    struct address_record record;
    inquiry->state = JOIN_UNKNOWN;
    int status = weft_set_handler(bootstrap->control, CHANNEL_QUESTIONS, on_join_state, inquiry);
    if (status == WEFT_OK)
        status = connect_to_root(bootstrap, inquiry);
    if (status != WEFT_OK)
        return status;
    control_share_interface(bootstrap->control, bootstrap->endpoint);
    address_record_make(bootstrap, &record, sizeof record.address);
    write_number(&out, bootstrap->rank, 4);
    write_number(&out, bootstrap->size, 4);
    address_record_write(&record, &out);
    process_id_write(process_self(), &out);
    /* A failed send is ignored: the receive gets the root's reason for leaving, or fails too. */
    weft_send(bootstrap->control, ROOT, 0, TAG_RECORD, message, out.length);
    status = await_open_join(bootstrap, inquiry);
    if (status == WEFT_OK)
        status = get_table(bootstrap, answer, share);
    if (status != WEFT_OK)
        return status;
    weft_send(bootstrap->control, ROOT, 0, TAG_READY, share->location, share->length);
    return receive_answer(bootstrap, TAG_GO, TAG_GO, answer);
}

static int try_to_join(struct bootstrap *bootstrap, struct inquiry *inquiry)
{
    struct answer answer = {0};
    struct table_share share = {0};
    int status = bootstrap_open_control(bootstrap, false, &bootstrap->control);
    if (status != WEFT_OK)
        return status;
    status = exchange(bootstrap, inquiry, &answer, &share);
    table_share_close(&share);
    /* The root may be stopped or gone, so do not wait for its goodbye. */
    if (status == WEFT_ERR_TIMEOUT || status == TRY_AGAIN)
        endpoint_settings(bootstrap->control)->close_timeout = 0;
    /* Close first: a receive that timed out still points to the answer. */
    bootstrap_close_control(bootstrap);
    free(answer.bytes);
    return status;
}

int join_as_non_root(struct bootstrap *bootstrap)
{
    struct inquiry inquiry = {0};
    int status;
    do
        status = try_to_join(bootstrap, &inquiry);
    while (status == TRY_AGAIN);
    return status;
}
