/* Looks inside an endpoint, and stands in for the clock, the interfaces and the slow ciphers. */
#include <sodium.h>
#include <stdio.h>

#include "connect/connector.h"
#include "endpoint/endpoint.h"
#include "message/internal.h"
#include "network.h"
#include "session/internal.h"

/* A host is polled only when the core has asked for it, so a forgotten timer shows as a hang. */
uint64_t endpoint_due(const weft_endpoint *endpoint)
{
    const struct engine *const engine = endpoint->engine;
    const bool has_results = engine_has_events(engine) || active_is_ready(engine, false);
    return engine_needs_flush(engine) || (has_results && !endpoint->leader)
               ? 0
               : engine->base->timers.due;
}

/* As if it had sent the megabytes that earn them. */
void endpoint_want_rails(weft_endpoint *endpoint, weft_peer peer)
{
    struct session *const session = sessions_use(endpoint->sessions, peer)->session;
    session->bulk_bytes = UINT32_MAX;
    struct link *links[RAILS_MAX + 1];
    tally->rails += session->link && connection_bulk_links(session->connection, links) &&
                    links[0] != session->link;
}

bool endpoint_has_message(const weft_endpoint *endpoint, uint32_t channel, uint64_t tag)
{
    LIST_EACH (node, &endpoint->engine->events) {
        const weft_event *const event = &op_at(node)->event;
        if (event->kind == WEFT_EVENT_RECV && event->tag == tag)
            return true;
    }
    const struct message *const message =
        matcher_find_message(&endpoint->engine->matcher, NULL, channel, tag, UINT64_MAX);
    return message && !message->incomplete;
}

bool endpoint_drain(weft_endpoint *endpoint)
{
    struct phrase awaited;
    return engine_drain(endpoint->engine, &awaited);
}

void endpoint_tally(const weft_endpoint *endpoint)
{
    tally->bad_records += providers_bad_records(endpoint->providers);
    tally->evicted_links += endpoint->connector->counters.evictions;
    for (weft_peer i = 0; i < sessions_count(endpoint->sessions); i++) {
        const struct peer *const peer = sessions_find(endpoint->sessions, i);
        tally->resumed_sessions += peer && session_epoch(peer->session) > 1;
    }
}

/* ---- In place of netlink.c ---- */

int interfaces_discover(struct interfaces *interfaces, struct pool *pool)
{
    interfaces->count = interfaces->capacity = world.networks;
    interfaces->all = pool_allocate(pool, world.networks * sizeof *interfaces->all);
    for (unsigned i = 0; i < world.networks; i++)
        interfaces->all[i] = (struct interface){.address = address_of(world.current, i),
                                                .prefix = 24,
                                                .index = i + 1,
                                                .name = {'n', (char)('0' + i)},
                                                .kind = INTERFACE_ORDINARY};
    return WEFT_OK;
}

uint64_t interfaces_fingerprint(void)
{
    return world.current < HOSTS_MAX && world.hosts[world.current].moved ? 2 : 1;
}

unsigned route_lookups;

struct nl_sock *routes_open(void)
{
    route_lookups++;
    return NULL;
}

void routes_close(struct nl_sock *routes)
{
    (void)routes;
}

bool routes_find(struct nl_sock *routes, const ip_address *to, const ip_address *from,
                 struct kernel_route *route)
{
    (void)routes, (void)from;
    *route = (struct kernel_route){.device = network_at(to) + 1};
    return true;
}

/* ---- In place of the system's, by the linker's --wrap ---- */

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
void *__wrap_dlopen(const char *file, int flags);
void *__wrap_dlsym(void *module, const char *name);
int __wrap_dlclose(void *module);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = timespec_of(world.now);
    return 0;
}

void *__wrap_dlopen(const char *file, int flags)
{
    (void)file, (void)flags;
    return (void *)&offering_provider;
}

void *__wrap_dlsym(void *module, const char *name)
{
    (void)name;
    return module;
}

int __wrap_dlclose(void *module)
{
    (void)module;
    return 0;
}

/* ---- In place of libsodium's: both sides still agree, and still notice a changed byte ---- */

void randombytes_buf(void *const buf, const size_t size)
{
    for (size_t i = 0; i < size; i += sizeof(uint64_t))
        memcpy((char *)buf + i, &(uint64_t){random_bits()}, MIN(size - i, sizeof(uint64_t)));
}

uint32_t randombytes_random(void)
{
    return (uint32_t)random_bits();
}

uint32_t randombytes_uniform(const uint32_t upper_bound)
{
    return (uint32_t)below(upper_bound);
}

static uint64_t stir(uint64_t state, const unsigned char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i += sizeof state) {
        state = (state ^ (length - i < sizeof state ? bytes[i] : load64(bytes + i))) *
                UINT64_C(0x9e3779b97f4a7c15);
        state ^= state >> 29;
    }
    return state;
}

int crypto_generichash(unsigned char *out, size_t outlen, const unsigned char *in,
                       unsigned long long inlen, const unsigned char *key, size_t keylen)
{
    const uint64_t state = stir(stir(inlen, key, keylen), in, inlen);
    for (size_t i = 0; i < outlen; i++)
        out[i] = (unsigned char)((state >> i % 8 * 8) + i / 8);
    return 0;
}
