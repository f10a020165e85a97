/* weft_join(): choosing how the ranks meet, and opening the endpoint for a rendezvous. */
#include <stdlib.h>
#include <unistd.h>

#include "endpoint/arguments.h"
#include "job/job.h"

static bool is_under(const struct settings *settings, const char *launcher)
{
    return strcasecmp(settings->launcher, launcher) == 0;
}

static int fail_missing(const struct settings *settings, const char *missing)
{
    if (is_under(settings, "kubernetes"))
        return FAIL(WEFT_ERR_SETTING,
                    "the job has no %s, and an Indexed Job tells only JOB_COMPLETION_INDEX. Set "
                    "WEFT_SIZE to its completions, WEFT_RENDEZVOUS to JOB-0.SERVICE:PORT and "
                    "WEFT_KEY from a Secret. Set launcher=none if its pods work alone.",
                    missing);
    if (is_under(settings, "weft"))
        return FAIL(WEFT_ERR_SETTING,
                    "the job has no %s. Start it with `weft run`, or give each process WEFT_RANK, "
                    "WEFT_SIZE, WEFT_KEY and WEFT_RENDEZVOUS.",
                    missing);
    if (strcmp(missing, "key") == 0)
        return FAIL(
            WEFT_ERR_SETTING,
            "the job has no key, and %s offers no secret. Give every rank the same, as "
            "with `export WEFT_KEY=$(head -c 24 /dev/urandom | base64)` before it starts%s.",
            settings->launcher,
            is_under(settings, "slurm") ? ", or use `srun --mpi=pmix` or `--mpi=pmi2`" : "");
    return FAIL(WEFT_ERR_SETTING,
                "the job has no %s: launcher=%s, but its variables do not give one. Start the "
                "program under that launcher, or leave the setting empty.",
                missing, settings->launcher);
}

static int read_job(const struct settings *settings, struct meeting *meeting)
{
    if (settings->size == UNSET)
        return fail_missing(settings, "size");
    if (settings->size > 1 && settings->rank == UNSET)
        return fail_missing(settings, "rank");
    if (settings->size > 1 && !*settings->key)
        return fail_missing(settings, "key");
    if (settings->size > 1 && !*settings->rendezvous)
        return fail_missing(settings, "rendezvous");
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
 * default eager_limit, no blocking send here waits for a receive. Its links are not logged, or they
 * would be taken for the job's. */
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
        {"log", model->log == WEFT_LOG_INFO ? "warn" : settings_text(model, "log")},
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
    card_make(meeting, &card, sizeof card.address);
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

int meeting_check_notice(const struct meeting *meeting)
{
    const char *const notice = launcher_exit_notice(settings_of(meeting->endpoint));
    char rank[16] = "";
    if (!*notice || readlink(notice, rank, sizeof rank - 1) <= 0)
        return WEFT_OK;
    return FAIL(WEFT_ERR_PEER_LEFT,
                "rank %u cannot join: rank %lu has exited without joining. Every rank of a job "
                "must call weft_join.",
                meeting->rank, strtoul(rank, NULL, 10));
}

struct phrase meeting_key(const struct meeting *meeting, const char *what)
{
    struct phrase key;
    struct text text = text_in(key.text, sizeof key.text);
    text_add(&text, "weft-%u-%s", meeting->serial, what);
    return key;
}

int meeting_fail_late(const struct meeting *meeting)
{
    const struct settings *const settings = settings_of(meeting->endpoint);
    return FAIL(WEFT_ERR_TIMEOUT,
                "the launcher (%s) did not bring all ranks together within join_timeout (%s). "
                "Check that every rank is running and calls weft_join, or raise join_timeout.",
                settings->launcher, duration_phrase(settings->join_timeout).text);
}

static int meet(struct meeting *meeting)
{
    static atomic_uint serial;
    const struct settings *const settings = settings_of(meeting->endpoint);
    meeting->deadline = clock_now() + settings->join_timeout;
    if (is_under(settings, "pmix") || is_under(settings, "pmi")) {
        meeting->serial = atomic_fetch_add(&serial, 1);
        return is_under(settings, "pmix") ? join_by_pmix(meeting) : join_by_pmi(meeting);
    }
    int status =
        *settings->launcher && !is_under(settings, "none") ? read_job(settings, meeting) : WEFT_OK;
    if (status != WEFT_OK || meeting->size == 1)
        return status == WEFT_OK ? meet_alone(meeting) : status;
    status = open_room(meeting);
    if (status != WEFT_OK)
        return status;
    return meeting->rank == 0 ? meeting_host(meeting) : meeting_attend(meeting);
}

static int begin(weft_endpoint *endpoint)
{
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    if (endpoint->joining || endpoint->engine->peer_count > 0)
        status = FAIL(WEFT_ERR_STATE, "the endpoint has peers already. Call weft_join once, before "
                                      "anything else adds a peer.");
    else
        endpoint->joining = true;
    return endpoint_leave(endpoint, status);
}

int weft_join(weft_endpoint *endpoint, weft_job *job)
{
    weft_job whole = WEFT_JOB_INIT;
    struct meeting meeting = {.endpoint = endpoint, .size = 1, .job = &whole};
    int status =
        job ? check_size("weft_job", job->struct_size, sizeof whole) : FAIL_NULL("the job");
    if (status == WEFT_OK)
        status = begin(endpoint);
    if (status != WEFT_OK)
        return status;
    status = meet(&meeting);
    if (status == WEFT_OK)
        copy_out(job, &whole, sizeof whole);
    /* From here on its peers keep it from joining again; without any, it may try again. */
    endpoint_lock(endpoint);
    endpoint->joining = false;
    if (status == WEFT_OK && whole.local_size < whole.size)
        calls_use_broker(path_of(endpoint), &endpoint->engine->peers[0]->session.contact,
                         whole.size);
    return endpoint_leave(endpoint, status);
}
