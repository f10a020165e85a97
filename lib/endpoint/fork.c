/* The list of the process's endpoints, so that a forked child can close their descriptors. */
#include <unistd.h>

#include "endpoint/endpoint.h"

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list registry = {&registry, &registry};

void endpoint_close_descriptors(weft_endpoint *endpoint)
{
    event_descriptor_close(&endpoint->event_descriptor);
    prober_close(&endpoint->base.prober);
    if (endpoint->wakeup >= 0)
        close(endpoint->wakeup);
    if (endpoint->thread.timer >= 0)
        close(endpoint->thread.timer);
}

const struct list *registry_try_lock(void)
{
    return pthread_mutex_trylock(&registry_lock) == 0 ? &registry : NULL;
}

void registry_unlock(void)
{
    pthread_mutex_unlock(&registry_lock);
}

static void before_fork(void)
{
    pthread_mutex_lock(&registry_lock);
    LIST_EACH (node, &registry)
        endpoint_lock(CONTAINER_OF(node, weft_endpoint, node));
}

static void after_fork_in_parent(void)
{
    LIST_EACH (node, &registry)
        lock_release(&CONTAINER_OF(node, weft_endpoint, node)->lock);
    pthread_mutex_unlock(&registry_lock);
}

/* A child that kept its copies of the sockets would hide its parent's death. */
static void after_fork_in_child(void)
{
    LIST_EACH (node, &registry) {
        weft_endpoint *const endpoint = CONTAINER_OF(node, weft_endpoint, node);
        if (!endpoint->forked) {
            providers_forked(endpoint->providers);
            endpoint_close_descriptors(endpoint);
        }
        endpoint->forked = endpoint->unusual = true;
        endpoint->locking = false;
        endpoint_watch(endpoint, NULL);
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

void endpoint_set_registered(weft_endpoint *endpoint, bool registered)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&registry_lock);
    registered ? list_append(&registry, &endpoint->node) : list_remove(&endpoint->node);
    pthread_mutex_unlock(&registry_lock);
}
