/* The rendezvous as rank 0 sees it: collects every address record, and sends each host the table.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "job/job.h"

enum { LISTED_RANGES_MAX = 64 };

struct member {
    struct address_record *record; /* NULL until the rank has come */
    weft_peer peer;
    enum { MEMBER_WAITING, MEMBER_ANSWERED, MEMBER_READY } state;
    struct table_share share; /* of a host's first rank; its file is open only for the root */
};

struct root {
    const struct bootstrap *bootstrap;
    struct member *members;
    struct process_id *processes; /* by rank */
    uint32_t *ranks;              /* by peer; 0 if it has sent no record */
    size_t rank_capacity;
    uint32_t arrived, ready;
    struct rank_table table; /* once all have arrived; the endpoint owns it */
    bool late;               /* some rank's deadline has passed */
    uint8_t buffer[RECORD_MESSAGE_MAX];
};

static void on_question(weft_endpoint *control, const weft_event *message, const void *data)
{
    (void)data;
    bootstrap_send_active(control, message->peer, JOIN_OPEN, NULL, 0);
}

static int listen_at_rendezvous(const struct bootstrap *bootstrap)
{
    latecomers_dismiss(&bootstrap->rendezvous);
    const int error =
        control_listen(bootstrap->control, &bootstrap->rendezvous, bootstrap->endpoint);
    if (error == 0)
        return weft_set_handler(bootstrap->control, CHANNEL_QUESTIONS, on_question, NULL);
    return FAIL(
        error == EADDRINUSE || error == EACCES ? WEFT_ERR_PORTS : WEFT_ERR_SYSTEM,
        "rank 0 cannot listen at the rendezvous %s: %s. Choose another port, and check that "
        "only one process has rank 0.",
        quoted(bootstrap->settings->rendezvous).text, errno_phrase(error).text);
}

/* A rank that still waits for the first of its host is not to blame. */
static bool is_missing(const struct root *root, uint32_t rank)
{
    const struct member *const member = &root->members[rank];
    return root->table.bytes ? member->state == MEMBER_ANSWERED : !member->record;
}

static void list_missing(const struct root *root, struct text *text)
{
    const uint32_t size = root->bootstrap->size;
    for (uint32_t first = 0, ranges = 0; first < size; first++) {
        uint32_t end = first;
        while (end < size && is_missing(root, end))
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

static int fail_late(const struct root *root)
{
    const struct bootstrap *const bootstrap = root->bootstrap;
    const struct settings *const settings = bootstrap->settings;
    uint32_t missing = 0;
    for (uint32_t rank = 0; rank < bootstrap->size; rank++)
        missing += is_missing(root, rank);
    char ranks[ERROR_TEXT_MAX / 2];
    struct text text = text_in(ranks, sizeof ranks);
    list_missing(root, &text);
    return FAIL(WEFT_ERR_TIMEOUT,
                "rank%s %s of %u %s the rendezvous %s within join_timeout (%s).%s Check that each "
                "was started and can reach that address, or raise join_timeout.",
                missing > 1 ? "s" : "", ranks, bootstrap->size,
                root->table.bytes ? "did not finish at" : "never came to",
                quoted(settings->rendezvous).text, duration_phrase(settings->join_timeout).text,
                control_saw_wrong_key(bootstrap->control) ? " Something came with the wrong key."
                                                          : "");
}

static struct phrase host_of(const struct bootstrap *bootstrap, weft_peer peer)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    weft_peer_info(bootstrap->control, peer, &report);
    return quoted(report.host);
}

/* Its link is down, and it is not yet known whether it will come back. */
static bool is_disconnected(const struct root *root, const struct member *member)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    weft_peer_info(root->bootstrap->control, member->peer, &report);
    return report.state != WEFT_PEER_CONNECTED;
}

static void forget(struct root *root, struct member *member)
{
    free(member->record);
    member->record = NULL;
    root->arrived--;
}

static bool note_rank(struct root *root, weft_peer peer, uint32_t rank)
{
    if (peer >= root->rank_capacity) {
        const size_t capacity = 2 * (size_t)peer + 1;
        uint32_t *const ranks = reallocarray(root->ranks, capacity, sizeof *ranks);
        if (!ranks)
            return false;
        memset(ranks + root->rank_capacity, 0, (capacity - root->rank_capacity) * sizeof *ranks);
        root->ranks = ranks;
        root->rank_capacity = capacity;
    }
    root->ranks[peer] = rank;
    return true;
}

static int on_record(struct root *root, weft_peer peer, struct reader in)
{
    const struct bootstrap *const bootstrap = root->bootstrap;
    const uint32_t rank = (uint32_t)read_number(&in, 4), size = (uint32_t)read_number(&in, 4);
    struct address_record record;
    if (in.overrun || rank >= size || rank == 0)
        return WEFT_OK;
    if (!address_record_read(&record, &in))
        return address_record_fail(&record, rank);
    if (size != bootstrap->size)
        return FAIL(
            WEFT_ERR_SETTING,
            "rank %u, on %s, has size=%u, but rank 0 has size=%u. Give every rank the same.", rank,
            host_of(bootstrap, peer).text, size, bootstrap->size);
    struct member *const member = &root->members[rank];
    if (member->record && !root->table.bytes && is_disconnected(root, member))
        forget(root, member);
    if (member->record)
        return FAIL(WEFT_ERR_SETTING,
                    "two processes have rank=%u, on %s and on %s. Give each a rank of its own, and "
                    "each job a key of its own.",
                    rank, host_of(bootstrap, member->peer).text, host_of(bootstrap, peer).text);
    *member = (struct member){note_rank(root, peer, rank) ? malloc(sizeof record) : NULL, peer};
    if (!member->record)
        return FAIL_MEMORY();
    *member->record = record;
    root->processes[rank] = process_id_read(&in);
    root->arrived++;
    return WEFT_OK;
}

static struct member *member_of(const struct root *root, weft_peer peer)
{
    struct member *const member =
        &root->members[peer < root->rank_capacity ? root->ranks[peer] : 0];
    return member->record && member->peer == peer ? member : NULL;
}

/* Until the table is sent, a rank that is restarted may join again. */
static int on_departure(struct root *root, weft_peer peer)
{
    struct member *const member = member_of(root, peer);
    if (member && root->table.bytes)
        return FAIL(WEFT_ERR_PEER_LOST, "rank %td, on %s, ended while joining. Look at its output.",
                    member - root->members, host_of(root->bootstrap, peer).text);
    if (member)
        forget(root, member);
    return WEFT_OK;
}

static int expect_message(struct root *root)
{
    return weft_irecv(root->bootstrap->control, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, root->buffer,
                      sizeof root->buffer, NULL, NULL);
}

static int answer(const struct root *root, struct member *member, enum bootstrap_tag tag,
                  const void *message, size_t length)
{
    member->state = MEMBER_ANSWERED;
    return weft_isend(root->bootstrap->control, member->peer, 0, tag, message, length, NULL, NULL);
}

static int answer_with_table(const struct root *root, struct member *member)
{
    return answer(root, member, TAG_TABLE, root->table.bytes, root->table.length);
}

/* Answers the other ranks of the host whose first rank this is. */
static int answer_host(const struct root *root, uint32_t first)
{
    const struct table_share *const share = &root->members[first].share;
    int status = WEFT_OK;
    for (uint32_t rank = rank_table_entry(&root->table, first).next_local;
         rank != WEFT_NO_RANK && status == WEFT_OK;
         rank = rank_table_entry(&root->table, rank).next_local)
        status = share->length > 0 ? answer(root, &root->members[rank], TAG_LOCATION,
                                            share->location, share->length)
                                   : answer_with_table(root, &root->members[rank]);
    return status;
}

static int on_ready(struct root *root, struct member *member, size_t length)
{
    const uint32_t rank = (uint32_t)(member - root->members);
    member->state = MEMBER_READY;
    root->ready++;
    member->share.length = MIN(length, sizeof member->share.location);
    memcpy(member->share.location, root->buffer, member->share.length);
    return rank_table_entry(&root->table, rank).local_rank == 0 ? answer_host(root, rank) : WEFT_OK;
}

static int on_message(struct root *root, const weft_event *event)
{
    struct member *const member = member_of(root, event->peer);
    const bool answered = member && member->state == MEMBER_ANSWERED;
    int status = WEFT_OK;
    if (event->tag == TAG_RECORD)
        status = on_record(root, event->peer, (struct reader){root->buffer, event->length, false});
    else if (event->tag == TAG_LATE)
        root->late |= !root->table.bytes;
    else if (event->tag == TAG_FETCH && answered)
        status = answer_with_table(root, member);
    else if (event->tag == TAG_READY && answered)
        status = on_ready(root, member, event->length);
    return status == WEFT_OK ? expect_message(root) : status;
}

static bool any_is_disconnected(const struct root *root)
{
    for (uint32_t rank = 1; rank < root->bootstrap->size; rank++)
        if (is_disconnected(root, &root->members[rank]))
            return true;
    return false;
}

static int wait_for_all(struct root *root, const uint32_t *count, uint64_t deadline)
{
    const uint32_t size = root->bootstrap->size;
    int status = WEFT_OK;
    while (status == WEFT_OK &&
           (*count < size || (!root->table.bytes && any_is_disconnected(root)))) {
        weft_event event;
        const int timeout_ms = milliseconds_until(deadline);
        if (timeout_ms == 0 || root->late)
            return *count < size ? fail_late(root) : WEFT_OK;
        if (weft_poll(root->bootstrap->control, &event, 1,
                      MIN(timeout_ms, (int)(EXIT_CHECK_INTERVAL / MILLISECOND))) <= 0)
            status = root->table.bytes ? WEFT_OK : bootstrap_check_exits(root->bootstrap);
        else if (event.kind == WEFT_EVENT_RECV)
            status = on_message(root, &event);
        else if (event.kind == WEFT_EVENT_PEER_LEFT || event.kind == WEFT_EVENT_PEER_LOST)
            status = on_departure(root, event.peer);
    }
    return status;
}

static int make_table(struct root *root)
{
    const struct bootstrap *const bootstrap = root->bootstrap;
    const size_t capacity = bootstrap->size * sizeof(struct address_record);
    struct writer records = {malloc(capacity), capacity, 0, false};
    if (!records.bytes)
        return FAIL_MEMORY();
    for (uint32_t rank = 0; rank < bootstrap->size; rank++)
        address_record_write(root->members[rank].record, &records);
    const int status = rank_table_make(&root->table, bootstrap->size, &records);
    free(records.bytes);
    return status == WEFT_OK ? rank_table_install(bootstrap, root->table) : status;
}

static int send_table(struct root *root)
{
    int status = make_table(root);
    for (uint32_t rank = 1; rank < root->bootstrap->size && status == WEFT_OK; rank++)
        if (rank_table_entry(&root->table, rank).local_rank == 0)
            status = answer_with_table(root, &root->members[rank]);
    if (status != WEFT_OK)
        return status;
    rank_table_share(&root->table, 0, &root->members[0].share);
    return answer_host(root, 0);
}

/* A rank whose link was evicted must reconnect to get GO, so the root stays until all have left. */
static void await_departures(const struct root *root)
{
    const struct bootstrap *const bootstrap = root->bootstrap;
    const uint64_t deadline = MAX(bootstrap->deadline, join_time()) + BOOTSTRAP_GRACE;
    for (uint32_t gone = 1; gone < bootstrap->size && join_time() < deadline;) {
        weft_event event;
        gone += weft_poll(bootstrap->control, &event, 1, milliseconds_until(deadline)) > 0 &&
                (event.kind == WEFT_EVENT_PEER_LEFT || event.kind == WEFT_EVENT_PEER_LOST) &&
                member_of(root, event.peer);
    }
}

static int exchange(struct root *root)
{
    const struct bootstrap *const bootstrap = root->bootstrap;
    int status = expect_message(root);
    if (status == WEFT_OK)
        status = wait_for_all(root, &root->arrived, bootstrap->deadline);
    if (status == WEFT_OK)
        status = send_table(root);
    if (status == WEFT_OK)
        status = wait_for_all(root, &root->ready, bootstrap->deadline + BOOTSTRAP_GRACE);
    if (status != WEFT_OK)
        return status;
    /* A rank that goes on to its next join must keep retrying until that join's root listens. */
    control_stop_accepting(bootstrap->control);
    for (uint32_t rank = 1; rank < bootstrap->size && status == WEFT_OK; rank++)
        status = answer(root, &root->members[rank], TAG_GO, NULL, 0);
    if (status == WEFT_OK)
        await_departures(root);
    return status;
}

/* Sends this thread's last error to every rank. One that came after the root had left would wait
 * until its own deadline, so the root stays for it, unless `weft run` has reported an exit. */
static void broadcast_failure(const struct bootstrap *bootstrap, int status)
{
    uint8_t message[1 + ERROR_TEXT_MAX] = {(uint8_t)-status};
    const size_t length = strlen(weft_last_error());
    const char *const why = memcpy(message + 1, weft_last_error(), length);
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    bool warned = false;
    uint64_t last_event = join_time();
    for (weft_peer told = 0;;) {
        weft_event event;
        for (; weft_peer_info(bootstrap->control, told, &report) == WEFT_OK; told++)
            weft_send(bootstrap->control, told, 0, TAG_FAILURE, message, 1 + length);
        if (told >= bootstrap->size - 1 || join_time() >= bootstrap->deadline ||
            bootstrap_check_exits(bootstrap) != WEFT_OK)
            break;
        if (weft_poll(bootstrap->control, &event, 1, milliseconds_until(bootstrap->deadline)) > 0)
            last_event = join_time();
        if (!warned && join_time() >= last_event + SECOND && join_time() < bootstrap->deadline) {
            warned = true;
            log_line(bootstrap->settings->log, WEFT_LOG_WARN,
                     "%s Rank 0 stays until join_timeout, to tell the ranks that have yet to come.",
                     why);
        }
    }
    error_set("%s", why);
}

int join_as_root(struct bootstrap *bootstrap)
{
    struct address_record own;
    int status = bootstrap_open_control(bootstrap, false, &bootstrap->control);
    if (status != WEFT_OK)
        return status;
    status = listen_at_rendezvous(bootstrap);
    const bool listens = status == WEFT_OK;
    struct root root = {bootstrap, calloc(bootstrap->size, sizeof(struct member)),
                        calloc(bootstrap->size, sizeof(struct process_id)), .arrived = 1,
                        .ready = 1};
    if (status == WEFT_OK && (!root.members || !root.processes))
        status = FAIL_MEMORY();
    if (status == WEFT_OK) {
        address_record_make(bootstrap, &own, sizeof own.address);
        root.members[0] = (struct member){&own, WEFT_ANY_PEER, MEMBER_READY};
        status = exchange(&root);
        table_share_close(&root.members[0].share);
    }
    if (status != WEFT_OK && listens)
        broadcast_failure(bootstrap, status);
    /* Close first: unfinished operations still point to the members and the buffer. */
    bootstrap_close_control(bootstrap);
    if (status == WEFT_OK)
        latecomers_answer(bootstrap, root.processes);
    for (uint32_t rank = 1; root.members && rank < bootstrap->size; rank++)
        free(root.members[rank].record);
    free(root.members);
    free(root.processes);
    free(root.ranks);
    return status;
}
