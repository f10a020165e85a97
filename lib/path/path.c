/* Opening and closing the path layer, and routing the end of a link to whoever waits for it. */
#include <inttypes.h>
#include <sodium.h>

#include "path/candidacy.h"

void path_reap(struct path *path)
{
    while (!list_empty(&path->dead_links))
        link_free(CONTAINER_OF(list_shift(&path->dead_links), struct link, place));
}

static void reap(struct timer *timer, uint64_t now)
{
    (void)now;
    path_reap(CONTAINER_OF(timer, struct path, reaper));
}

void link_failed(struct link *link, int error)
{
    if (link->state == LINK_LIVE || link->state == LINK_BESIDE)
        carrier_link_failed(link, error);
    else if (link->state == LINK_OFFERED)
        offered_link_failed(link, error);
    else if (link->state != LINK_DEAD)
        link->attempt ? dial_link_failed(link, error) : admission_reject(link);
    link->provider->why[0] = '\0';
}

int path_open(struct path *path, struct base *base, const struct path_events *up)
{
    const struct settings *const settings = &base->settings;
    path->base = base;
    path->up = up;
    list_init(&path->dead_links);
    timer_init(&path->reaper, reap);
    admission_init(path);
    offers_init(path);
    carrier_init(path);
    budget_init(path);
    dial_init(path);
    calls_init(path);
    providers_init(path);

    int status = index_init(&path->contacts, &base->pool) ? WEFT_OK : FAIL_MEMORY();
    if (status == WEFT_OK)
        status = interfaces_discover(&path->interfaces, &base->pool);
    if (status == WEFT_OK)
        status = identity_create(&path->identity, settings->key);
    /* Under a launcher, weft_join tells the job's ranks apart, and others have no use for them. */
    if (settings->rank != UNSET && strcasecmp(settings->launcher, "none") == 0)
        path->identity.rank = (struct shown_rank){(uint32_t)settings->rank, true};
    if (status == WEFT_OK)
        status = interfaces_select(&path->interfaces, settings->if_include, settings->if_exclude);
    if (status == WEFT_OK)
        status = providers_open(path);
    if (status == WEFT_OK && settings->listen)
        status = path_listen(path);
    if (status == WEFT_OK)
        status = advertise_read(path);
    if (status == WEFT_OK)
        status = gateway_open(path);
    return status;
}

void path_close(struct path *path)
{
    if (!path->base)
        return;
    admission_reject_all(path, NULL);
    path_reap(path);
    providers_close(path);
    lookup_release(path->gateway.lookup);
    if (path->directory)
        path->directory->close(path->directory);
    interfaces_destroy(&path->interfaces, &path->base->pool);
    index_destroy(&path->contacts, &path->base->pool);
    sodium_memzero(&path->identity, sizeof path->identity);
}

void path_describe(const struct path *path, struct text *text)
{
    interfaces_describe(&path->interfaces, text);
    listeners_describe(path, text);
    const struct {
        const char *name;
        uint64_t value;
    } counters[] = {
        {"links", path->counters.links},           {"link_limit", path->link_limit},
        {"handshakes", path->counters.handshakes}, {"dials", path->counters.dials},
        {"accepts", path->counters.accepts},       {"strays", path->counters.strays},
        {"wrong_keys", path->counters.wrong_keys}, {"breaks", path->counters.breaks},
        {"parks", path->counters.parks},
    };
    providers_describe(path, text);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        text_add(text, "counter %s=%" PRIu64 "\n", counters[i].name, counters[i].value);
}
