/* Opening and closing an endpoint, and what a fork does to it. */
#include "endpoint/endpoint.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "endpoint/arguments.h"
#include "endpoint/hooks.h"

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list registry = {&registry, &registry};

static void close_descriptors(weft_endpoint *endpoint)
{
    beacon_close(&endpoint->beacon);
    if (endpoint->alarm >= 0)
        close(endpoint->alarm);
    if (endpoint->keeper.nudge >= 0)
        close(endpoint->keeper.nudge);
}

static void before_fork(void)
{
    pthread_mutex_lock(&registry_lock);
    LIST_EACH (node, &registry)
        endpoint_lock(CONTAINER_OF(node, weft_endpoint, place));
}

static void after_fork_in_parent(void)
{
    LIST_EACH (node, &registry)
        lock_give(&CONTAINER_OF(node, weft_endpoint, place)->lock);
    pthread_mutex_unlock(&registry_lock);
}

/* A child that kept its copies of the sockets would hide its parent's death. */
static void after_fork_in_child(void)
{
    LIST_EACH (node, &registry) {
        weft_endpoint *const endpoint = CONTAINER_OF(node, weft_endpoint, place);
        if (!endpoint->forked) {
            providers_forked(endpoint->path);
            close_descriptors(endpoint);
        }
        endpoint->forked = true;
        endpoint->locking = false;
    }
    pthread_mutex_unlock(&registry_lock);
}

void endpoint_refuse(const weft_endpoint *endpoint)
{
    error_set(endpoint ? "this endpoint belongs to the parent process. Open a new one after fork."
                       : "the endpoint is NULL.");
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void set_registered(weft_endpoint *endpoint, bool registered)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&registry_lock);
    registered ? list_append(&registry, &endpoint->place) : list_remove(&endpoint->place);
    pthread_mutex_unlock(&registry_lock);
}

static void destroy(weft_endpoint *endpoint)
{
    engine_close(endpoint->engine);
    settings_destroy(&endpoint->base.settings);
    close_descriptors(endpoint);
    free(endpoint);
}

static int start(weft_endpoint *endpoint)
{
    timers_init(&endpoint->base.timers);
    const int status = engine_open(&endpoint->base, &endpoint->engine);
    if (status != WEFT_OK)
        return status;
    endpoint->path = engine_path(endpoint->engine);
    endpoint->descriptor_count = providers_descriptors(endpoint->path, endpoint->descriptors);
    endpoint->alarm = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (endpoint->alarm < 0)
        return fail_system("make an eventfd", errno);
    return endpoint->base.settings.keeper ? keeper_start(endpoint) : WEFT_OK;
}

int endpoint_open(struct settings *settings, weft_endpoint **opened)
{
    weft_endpoint *const endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint) {
        settings_destroy(settings);
        return FAIL_MEMORY();
    }
    endpoint->base.settings = *settings;
    endpoint->alarm = endpoint->keeper.nudge = -1;
    endpoint->beacon = (struct beacon){.epoll = -1, .signal = -1, .timer = -1};
    list_init(&endpoint->followers);
    const int status = start(endpoint);
    if (status != WEFT_OK) {
        keeper_stop(endpoint);
        destroy(endpoint);
        return status;
    }
    set_registered(endpoint, true);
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
    return engine_live_peers(endpoint->engine) == 0;
}

/* Each session ends by close_timeout at the latest, unless it lingers. */
static int say_goodbye(weft_endpoint *endpoint)
{
    struct waiter waiter = {.ready = all_have_left};
    engine_shutdown(endpoint->engine);
    endpoint_wait(endpoint, &waiter, NEVER);
    return engine_shutdown_status(endpoint->engine);
}

int weft_close(weft_endpoint *endpoint)
{
    /* A forked child has closed its part already, and its copy of the memory may be half updated.
     */
    if (!endpoint || endpoint->forked)
        return WEFT_OK;
    endpoint_lock(endpoint);
    int status = endpoint_leave(endpoint, endpoint_may_block(endpoint));
    if (status != WEFT_OK)
        return status;
    keeper_stop(endpoint);
    endpoint_lock(endpoint);
    status = endpoint_leave(endpoint, say_goodbye(endpoint));
    set_registered(endpoint, false);
    destroy(endpoint);
    return status;
}
