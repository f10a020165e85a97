/* Opening, closing and describing a connector. */
#include <inttypes.h>
#include <sodium.h>

#include "connect/wireup.h"

int connector_open(struct base *base, const struct connect_events *up, void *sessions,
                   struct connector **opened)
{
    static const struct provider_events events = {wireup_accept, eviction_out_of_descriptors};
    const struct settings *const settings = &base->settings;
    struct connector *const connector = *opened = pool_allocate(&base->pool, sizeof *connector);
    if (!connector)
        return FAIL_MEMORY();
    *connector = (struct connector){base, up, sessions, up->data};
    connector->session_handlers.down = connection_on_link_down;
    connector->process = process_self();
    list_init(&connector->starved_races);
    wireups_init(connector);
    eviction_init(connector);
    connect_back_init(connector);
    renumber_init(connector);
    if (!index_init(&connector->connections, &base->pool) ||
        !index_init(&connector->servers, &base->pool) ||
        !index_init(&connector->hosts, &base->pool))
        return FAIL_MEMORY();

    int status = interfaces_discover(&connector->interfaces, &base->pool);
    if (status == WEFT_OK)
        status = identity_create(&connector->identity, settings->key);
    /* Under a launcher, ranks come from weft_join instead. */
    if (settings->rank != UNSET && strcasecmp(settings->launcher, "none") == 0)
        connector->identity.rank = (struct display_rank){(uint32_t)settings->rank, true};
    if (status == WEFT_OK)
        status =
            interfaces_select(&connector->interfaces, settings->if_include, settings->if_exclude);
    if (status == WEFT_OK)
        status = providers_open(base, &connector->identity.guid, &events, connector,
                                &connector->providers);
    if (status != WEFT_OK)
        return status;
    connector->local = providers_by_reach(connector->providers, WEFT_BY_GUID);
    connector->ip = providers_by_reach(connector->providers, WEFT_BY_IP);
    connector->relay = providers_by_reach(connector->providers, WEFT_BY_GATEWAY);
    if (settings->listen)
        status = connector_listen(connector);
    if (status == WEFT_OK)
        status = advertise_read(connector);
    return status == WEFT_OK ? gateway_open(connector) : status;
}

void connector_close(struct connector *connector)
{
    if (!connector)
        return;
    struct pool *const pool = &connector->base->pool;
    wireups_close(connector);
    providers_close(connector->providers);
    lookup_release(connector->gateway.lookup);
    if (connector->directory)
        connector->directory->close(connector->directory);
    interfaces_destroy(&connector->interfaces, pool);
    index_destroy(&connector->connections, pool);
    index_destroy(&connector->servers, pool);
    index_destroy(&connector->hosts, pool);
    sodium_memzero(&connector->identity, sizeof connector->identity);
    pool_release(pool, connector, sizeof *connector);
}

struct providers *connector_providers(const struct connector *connector)
{
    return connector->providers;
}

bool connector_saw_wrong_key(const struct connector *connector)
{
    return connector->counters.wrong_keys > 0;
}

void connector_describe(const struct connector *connector, struct text *text)
{
    const struct {
        const char *name;
        uint64_t value;
    } counters[] = {
        {"links", links_open(connector->providers)},
        {"link_limit", connector->eviction.link_limit},
        {"hosts", connector->hosts.keys},
        {"handshakes", connector->counters.handshakes},
        {"connects", connector->counters.connects},
        {"accepts", connector->counters.accepts},
        {"strays", connector->counters.strays},
        {"wrong_keys", connector->counters.wrong_keys},
        {"bad_records", providers_bad_records(connector->providers)},
        {"breaks", connector->counters.breaks},
        {"evictions", connector->counters.evictions},
    };
    interfaces_describe(&connector->interfaces, text);
    listeners_describe(connector, text);
    providers_describe(connector->providers, text);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        text_add(text, "counter %s=%" PRIu64 "\n", counters[i].name, counters[i].value);
}
