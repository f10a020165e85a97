/* What the ways of joining share: the control endpoint, the launcher's store, and exits. */
#include <stdlib.h>
#include <unistd.h>

#include "job/job.h"

static _Thread_local struct running_clock join_clock;

uint64_t join_time(void)
{
    return running_clock_read(&join_clock);
}

int milliseconds_until(uint64_t deadline)
{
    return running_clock_sleep_ms(&join_clock, deadline);
}

/* The user named the rendezvous, so the interface filters do not apply to it. With the default
 * eager_limit, no blocking send of the bootstrap waits for a receive. Its links are not logged at
 * level info, where they would be mistaken for the job's. */
int bootstrap_open_control(const struct bootstrap *bootstrap, bool unattended,
                           weft_endpoint **control)
{
    const struct settings *const model = bootstrap->settings;
    const char *const log = model->log == WEFT_LOG_INFO ? "warn" : settings_text(model, "log");
    const char *const changes[][2] = {
        {"if_include", ""},
        {"if_exclude", ""},
        {"listen", "off"},
        {"keeper", unattended ? "on" : "off"},
        {"linger", "off"},
        {"providers", *model->gateway ? "tcp,relay" : "tcp"},
        {"connect_timeout", settings_text(model, "join_timeout")},
        {"encryption", "on"}, /* its messages hold the ranks' secrets */
        {"spin", "0"},
        {"close_timeout", "5s"},
        {"eager_limit", ""},
        {"max_queued", ""},
        {"max_active", ""},
        {"advertise", ""},
        {"log", unattended ? "off" : log},
    };
    struct settings settings;
    int status = settings_copy(&settings, model);
    for (size_t i = 0; i < COUNT_OF(changes) && status == WEFT_OK; i++)
        status = settings_set(&settings, changes[i][0], changes[i][1]);
    if (status == WEFT_OK)
        return endpoint_open(&settings, control);
    settings_destroy(&settings);
    return status;
}

void bootstrap_close_control(const struct bootstrap *bootstrap)
{
    char why[ERROR_TEXT_MAX];
    memcpy(why, weft_last_error(), sizeof why);
    weft_close(bootstrap->control);
    error_set("%s", why);
}

void bootstrap_send_active(weft_endpoint *control, weft_peer peer, uint64_t tag, void *bytes,
                           size_t length)
{
    weft_options options = WEFT_OPTIONS_INIT;
    options.flags = WEFT_QUIET;
    weft_send_active(control, peer, CHANNEL_QUESTIONS, tag, &(struct iovec){bytes, length}, 1,
                     &options, NULL);
}

int bootstrap_check_exits(const struct bootstrap *bootstrap)
{
    const char *const notice = launcher_exit_notice(bootstrap->settings);
    char rank[16] = "";
    if (!*notice || readlink(notice, rank, sizeof rank - 1) <= 0)
        return WEFT_OK;
    return FAIL(WEFT_ERR_PEER_LEFT,
                "rank %u cannot join: rank %lu has exited without joining. Every rank of a job "
                "must call weft_join.",
                bootstrap->rank, strtoul(rank, NULL, 10));
}

struct phrase bootstrap_key(const struct bootstrap *bootstrap, const char *what)
{
    struct phrase key;
    struct text text = text_in(key.text, sizeof key.text);
    text_add(&text, "weft-%u-%s", bootstrap->serial, what);
    return key;
}

int bootstrap_fail_timeout(const struct bootstrap *bootstrap)
{
    const struct settings *const settings = bootstrap->settings;
    return FAIL(WEFT_ERR_TIMEOUT,
                "the launcher (%s) did not bring all ranks together within join_timeout (%s). "
                "Check that every rank is running and calls weft_join, or raise join_timeout.",
                settings->launcher, duration_phrase(settings->join_timeout).text);
}
