/* Opening and closing an endpoint. */
#include "endpoint/endpoint.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "endpoint/arguments.h"
#include "endpoint/hooks.h"

static void destroy(weft_endpoint *endpoint)
{
    engine_close(endpoint->engine);
    settings_destroy(&endpoint->base.settings);
    endpoint_close_descriptors(endpoint);
    if (endpoint->has_deadlines)
        pthread_key_delete(endpoint->deadlines);
    free(endpoint);
}

static int start(weft_endpoint *endpoint)
{
    timers_init(&endpoint->base.timers);
    endpoint->unusual = endpoint->base.settings.detect_memory;
    if (endpoint->unusual && gpu_load("meet detect_memory=on") != WEFT_OK)
        return WEFT_ERR_SETTING;
    const int status = WITH_STDIO_HELD(engine_open(&endpoint->base, &endpoint->engine));
    if (status != WEFT_OK)
        return status;
    endpoint->sessions = engine_sessions(endpoint->engine);
    endpoint->connector = sessions_connector(endpoint->sessions);
    endpoint->providers = connector_providers(endpoint->connector);
    endpoint->descriptor_count = providers_descriptors(endpoint->providers, endpoint->descriptors);
    endpoint->wakeup = NEW_DESCRIPTOR(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (endpoint->wakeup < 0)
        return fail_system("make an eventfd", errno);
    return endpoint->base.settings.keeper ? progress_thread_start(endpoint) : WEFT_OK;
}

int endpoint_open(struct settings *settings, weft_endpoint **opened)
{
    weft_endpoint *const endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint) {
        settings_destroy(settings);
        return FAIL_MEMORY();
    }
    endpoint->base.settings = *settings;
    endpoint->wakeup = endpoint->thread.timer = -1;
    endpoint->event_descriptor = (struct event_descriptor){.epoll = -1, .signal = -1, .timer = -1};
    endpoint->oversubscribed = launcher_oversubscribes(0);
    list_init(&endpoint->followers);
    const int status = start(endpoint);
    if (status != WEFT_OK) {
        progress_thread_stop(endpoint);
        destroy(endpoint);
        return status;
    }
    endpoint_drain_at_exit(endpoint);
    endpoint_set_registered(endpoint, true);
    *opened = endpoint;
    return WEFT_OK;
}

int weft_open(const char *settings, weft_endpoint **endpoint)
{
    struct settings parsed;
    if (!endpoint)
        return FAIL_NULL("the place for the endpoint");
    *endpoint = NULL;
    const int status = settings_read(&parsed, settings);
    if (status == WEFT_OK)
        return endpoint_open(&parsed, endpoint);
    settings_destroy(&parsed);
    return status;
}

static bool all_have_left(const weft_endpoint *endpoint, const struct waiter *waiter)
{
    (void)waiter;
    return sessions_live(endpoint->sessions) == 0;
}

/* Without a deadline, each session still ends by close_timeout, unless `linger` is on. */
static int say_goodbye(weft_endpoint *endpoint)
{
    struct waiter waiter = {.ready = all_have_left};
    connector_stop_accepting(endpoint->connector);
    engine_shutdown(endpoint->engine, false);
    const int status = endpoint_wait(endpoint, &waiter, NEVER);
    if (status == WEFT_OK || all_have_left(endpoint, &waiter))
        return engine_shutdown_status(endpoint->engine);
    const uint32_t left = sessions_live(endpoint->sessions);
    SESSIONS_EACH (number, endpoint->sessions)
        peer_abort(endpoint->engine, number);
    endpoint_wait_until(endpoint, &waiter, NEVER);
    return FAIL(status, "closing has aborted %u of its peers, since it %s.", left,
                status == WEFT_ERR_TIMEOUT ? "had reached its deadline" : "was interrupted");
}

int weft_shutdown(weft_endpoint *endpoint, weft_shutdown_step step)
{
    if (step != WEFT_SHUTDOWN_ACCEPTING && step != WEFT_SHUTDOWN_ALL)
        return FAIL(WEFT_ERR_ARGUMENT, "there is no step %d. Use a weft_shutdown_step.", step);
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    connector_shut_down(endpoint->connector);
    if (step == WEFT_SHUTDOWN_ALL) {
        connector_stop_accepting(endpoint->connector);
        status = engine_shutdown(endpoint->engine, true);
        engine_flush(endpoint->engine);
    }
    return endpoint_leave(endpoint, status);
}

int weft_close(weft_endpoint *endpoint)
{
    /* A forked child has closed the descriptors, and its copy of the memory may be inconsistent. */
    if (!endpoint || endpoint->forked)
        return WEFT_OK;
    endpoint_lock(endpoint);
    int status = endpoint_leave(endpoint, endpoint_may_block(endpoint));
    if (status != WEFT_OK)
        return status;
    if (endpoint->on_close)
        endpoint->on_close(endpoint->close_context);
    progress_thread_stop(endpoint);
    endpoint_lock(endpoint);
    status = endpoint_leave(endpoint, say_goodbye(endpoint));
    endpoint_set_registered(endpoint, false);
    destroy(endpoint);
    return status;
}
