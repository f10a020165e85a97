/* The rendezvous as every rank but 0 sees it: sends its address record, and gets the rank table. */
#include <stdlib.h>

#include "job/job.h"

enum { ROOT = 0 };

static int fail_without_root(const struct bootstrap *bootstrap, int status)
{
    return FAIL(status == WEFT_ERR_UNREACHABLE ? WEFT_ERR_TIMEOUT : status,
                "rank %u cannot join: rank 0 %s at the rendezvous %s.\n%s%s", bootstrap->rank,
                status == WEFT_ERR_UNREACHABLE ? "never came, or cannot be reached,"
                : status == WEFT_ERR_REFUSED   ? "refused it"
                                               : "went away",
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

static int find_answer(const struct bootstrap *bootstrap, weft_event *found)
{
    int result = weft_probe(bootstrap->control, ROOT, 0, WEFT_ANY_TAG, NULL,
                            milliseconds_until(bootstrap->deadline), found);
    if (result == 0 && weft_send(bootstrap->control, ROOT, 0, TAG_LATE, NULL, 0) == WEFT_OK)
        result = weft_probe(bootstrap->control, ROOT, 0, WEFT_ANY_TAG, NULL,
                            BOOTSTRAP_GRACE / MILLISECOND, found);
    if (result < 0)
        return fail_without_root(bootstrap, result);
    return result == 0 ? fail_silent(bootstrap) : WEFT_OK;
}

/* A probe finds only the RTS of a long message. The root may stall before it sends the data. */
static int receive(const struct bootstrap *bootstrap, const weft_event *found, uint8_t *message)
{
    const uint64_t deadline = MAX(bootstrap->deadline, clock_now()) + BOOTSTRAP_GRACE;
    weft_event event = {.kind = 0};
    int status =
        weft_irecv(bootstrap->control, ROOT, 0, found->tag, message, found->length, NULL, NULL);
    while (status == WEFT_OK && event.kind != WEFT_EVENT_RECV) {
        if (clock_now() >= deadline)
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

static int connect_to_root(const struct bootstrap *bootstrap)
{
    weft_event event = {.kind = 0};
    int status = control_add_root(bootstrap->control, bootstrap->settings->rendezvous);
    if (status != WEFT_OK)
        return status;
    /* A probe starts the connection. Success or failure gives an event within join_timeout. */
    status = weft_probe(bootstrap->control, ROOT, 0, TAG_GO, NULL, 0, &event);
    while (status >= 0 && event.kind != WEFT_EVENT_PEER_JOINED) {
        if (bootstrap_check_exits(bootstrap) != WEFT_OK)
            return WEFT_ERR_PEER_LEFT;
        status = weft_poll(bootstrap->control, &event, 1, EXIT_CHECK_INTERVAL / MILLISECOND) > 0
                     ? event.status
                     : WEFT_OK;
    }
    return status < 0 ? fail_without_root(bootstrap, status) : WEFT_OK;
}

static int exchange(const struct bootstrap *bootstrap, struct answer *answer,
                    struct table_share *share)
{
    uint8_t message[RECORD_MESSAGE_MAX];
    struct writer out = {message, sizeof message, 0, false};
    struct address_record record;
    int status = connect_to_root(bootstrap);
    if (status != WEFT_OK)
        return status;
    control_share_interface(bootstrap->control, bootstrap->endpoint);
    address_record_make(bootstrap, &record, sizeof record.address);
    write_number(&out, bootstrap->rank, 4);
    write_number(&out, bootstrap->size, 4);
    address_record_write(&record, &out);
    /* A failed send is ignored: the receive gets the root's reason for leaving, or fails too. */
    weft_send(bootstrap->control, ROOT, 0, TAG_RECORD, message, out.length);
    status = get_table(bootstrap, answer, share);
    if (status != WEFT_OK)
        return status;
    weft_send(bootstrap->control, ROOT, 0, TAG_READY, share->location, share->length);
    return receive_answer(bootstrap, TAG_GO, TAG_GO, answer);
}

int join_as_non_root(const struct bootstrap *bootstrap)
{
    struct answer answer = {0};
    struct table_share share = {0};
    const int status = exchange(bootstrap, &answer, &share);
    table_share_close(&share);
    if (status == WEFT_ERR_TIMEOUT) /* the root may be stopped, so do not wait for its goodbye */
        endpoint_settings(bootstrap->control)->close_timeout = 0;
    /* Close first: a receive that timed out still points to the answer. */
    bootstrap_close_control(bootstrap);
    free(answer.bytes);
    return status;
}
