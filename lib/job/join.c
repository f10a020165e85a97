/* weft_join(): reading a job's settings, and opening the endpoint on which its ranks meet. */
#include "endpoint/arguments.h"
#include "job/job.h"

static int read_job(const struct settings *settings, struct meeting *meeting)
{
    const char *missing = NULL;
    meeting->size = 1;
    if (settings->rank == UNSET && settings->size == UNSET && !*settings->rendezvous)
        return WEFT_OK;
    if (settings->size == UNSET)
        missing = "size";
    else if (settings->size > 1 && settings->rank == UNSET)
        missing = "rank";
    else if (settings->size > 1 && !*settings->rendezvous)
        missing = "rendezvous";
    else if (settings->size > 1 && !*settings->key)
        missing = "key";
    if (missing)
        return FAIL(WEFT_ERR_SETTING,
                    "the job has no %s. Start it with `weft run`, or give each process WEFT_RANK, "
                    "WEFT_SIZE, WEFT_KEY and WEFT_RENDEZVOUS.",
                    missing);
    meeting->size = (uint32_t)settings->size;
    meeting->rank = settings->rank == UNSET ? 0 : (uint32_t)settings->rank;
    if (meeting->rank >= meeting->size)
        return FAIL(WEFT_ERR_SETTING, "rank=%u does not fit size=%u. Ranks go from 0 to %u.",
                    meeting->rank, meeting->size, meeting->size - 1);
    if (meeting->size > 1 && !server_name_parse(settings->rendezvous, &meeting->rendezvous))
        return FAIL(WEFT_ERR_SETTING,
                    "rendezvous=%s is not a host and port. Write HOST:PORT or [IPV6]:PORT.",
                    quoted(settings->rendezvous).text);
    return WEFT_OK;
}

/* The rendezvous was named outright, so it is reached whichever interfaces carry the data. With the
 * default eager_limit, no blocking send here waits for a receive. */
static int open_room(struct meeting *meeting)
{
    const struct settings *const model = settings_of(meeting->endpoint);
    const char *const changes[][2] = {
        {"if_include", ""},
        {"if_exclude", ""},
        {"listen", "off"},
        {"keeper", "off"},
        {"providers", *model->gateway ? "tcp,relay" : "tcp"},
        {"connect_timeout", settings_text(model, "join_timeout")},
        {"spin", "0"},
        {"close_timeout", "5s"},
        {"eager_limit", ""},
        {"advertise", ""},
    };
    struct settings settings;
    int status = settings_copy(&settings, model);
    for (size_t i = 0; i < COUNT_OF(changes) && status == WEFT_OK; i++)
        status = settings_set(&settings, changes[i][0], changes[i][1]);
    if (status == WEFT_OK)
        return endpoint_open(&settings, &meeting->room);
    settings_destroy(&settings);
    return status;
}

static int meet_alone(const struct meeting *meeting)
{
    uint8_t table[sizeof(struct card)];
    struct writer out = {table, sizeof table, 0, false};
    struct card card;
    card_make(meeting, &card);
    card_write(&card, &out);
    return table_apply(meeting, table, out.length);
}

void meeting_close(const struct meeting *meeting)
{
    char why[ERROR_TEXT_MAX];
    memcpy(why, weft_last_error(), sizeof why);
    weft_close(meeting->room);
    error_set("%s", why);
}

static int meet(struct meeting *meeting)
{
    meeting->deadline = clock_now() + settings_of(meeting->endpoint)->join_timeout;
    const int status = open_room(meeting);
    if (status != WEFT_OK)
        return status;
    return meeting->rank == 0 ? meeting_host(meeting) : meeting_attend(meeting);
}

static int begin(weft_endpoint *endpoint)
{
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    if (endpoint->joining || endpoint->engine.peer_count > 0)
        status = FAIL(WEFT_ERR_STATE, "the endpoint has peers already. Call weft_join once, before "
                                      "anything else adds a peer.");
    endpoint->joining = true;
    return endpoint_leave(endpoint, status);
}

int weft_join(weft_endpoint *endpoint, weft_job *job)
{
    weft_job whole;
    struct meeting meeting = {.endpoint = endpoint, .job = &whole};
    int status =
        job ? check_size("weft_job", job->struct_size, sizeof whole) : FAIL_NULL("the job");
    if (status == WEFT_OK)
        status = begin(endpoint);
    if (status != WEFT_OK)
        return status;
    status = read_job(settings_of(endpoint), &meeting);
    if (status == WEFT_OK)
        status = meeting.size == 1 ? meet_alone(&meeting) : meet(&meeting);
    if (status == WEFT_OK)
        copy_out(job, &whole, sizeof whole);
    /* From here on its peers keep it from joining again; without any, it may try again. */
    endpoint_lock(endpoint);
    endpoint->joining = false;
    if (status == WEFT_OK && whole.local_size < whole.size)
        calls_use_broker(path_of(endpoint), &endpoint->engine.peers[0]->session.contact,
                         whole.size);
    return endpoint_leave(endpoint, status);
}
