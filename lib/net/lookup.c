/* Resolving a host name without blocking. It runs getaddrinfo on a thread, because asynchronous
 * resolvers ignore nsswitch.conf, and so can disagree with every other program on the host. */
#include "net/net.h"

#include <netdb.h>
#include <stdatomic.h>
#include <stdlib.h>

struct lookup {
    atomic_int users; /* a lookup cannot be interrupted, so its last user frees it */
    struct server_name name;
    struct lookup_result result;
};

static bool resolve(const struct server_name *name, int flags, struct lookup_result *result)
{
    const struct addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    const int error = WITH_STDIO_HELD(getaddrinfo(name->host, NULL, &hints, &found));
    *result = (struct lookup_result){.failure = error ? gai_strerror(error) : NULL};
    if (error)
        return false;
    for (const struct addrinfo *at = found; at && result->count < LOOKUP_RESULTS_MAX;
         at = at->ai_next) {
        ip_address *const address = &result->addresses[result->count];
        memcpy(address, at->ai_addr, MIN(at->ai_addrlen, sizeof *address));
        ip_set_port(address, name->port);
        result->count += ip_is_connectable(address);
    }
    if (result->count == 0)
        result->failure = "weft does not connect to multicast, wildcard or metadata addresses";
    freeaddrinfo(found);
    return true;
}

void lookup_now(const struct server_name *name, struct lookup_result *result)
{
    resolve(name, 0, result);
}

static void *run(void *argument)
{
    struct lookup *const lookup = argument;
    lookup_now(&lookup->name, &lookup->result);
    lookup_release(lookup);
    return NULL;
}

struct lookup *lookup_start(const struct server_name *name)
{
    struct lookup *const lookup = malloc(sizeof *lookup);
    pthread_t thread;
    if (!lookup)
        return NULL;
    lookup->name = *name;
    const bool literal = resolve(name, AI_NUMERICHOST, &lookup->result);
    atomic_init(&lookup->users, literal ? 1 : 2);
    if (literal)
        return lookup;
    if (thread_start(&thread, "weft-lookup", run, lookup) != 0) {
        free(lookup);
        return NULL;
    }
    pthread_detach(thread);
    return lookup;
}

bool lookup_finish(struct lookup **lookup, struct lookup_result *result)
{
    if (!*lookup || atomic_load(&(*lookup)->users) > 1)
        return false;
    *result = (*lookup)->result;
    free(*lookup);
    *lookup = NULL;
    return true;
}

void lookup_release(struct lookup *lookup)
{
    if (lookup && atomic_fetch_sub(&lookup->users, 1) == 1)
        free(lookup);
}
