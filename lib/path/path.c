/* Opening and closing the path layer, and routing the end of a link to whoever waits for it. */
#include "path/path.h"

#include <inttypes.h>
#include <sodium.h>

static void reap(struct timer *timer, uint64_t now)
{
    (void)now;
    struct path *const path = OWNER(timer, struct path, reaper);
    while (!list_empty(&path->dead_links))
        link_free(OWNER(list_shift(&path->dead_links), struct link, place));
}

void link_failed(struct link *link, int error)
{
    if (link->state == LINK_DEAD)
        return;
    if (link->state == LINK_LIVE)
        link->provider->path->up->broken(link->contact, error);
    else if (link->attempt)
        dial_link_failed(link, error);
    else
        admission_reject(link);
}

int path_open(struct path *path, struct base *base, const struct path_events *up)
{
    const struct settings *const settings = &base->settings;
    path->base = base;
    path->up = up;
    list_init(&path->dead_links);
    timer_init(&base->timers, &path->reaper, reap);
    admission_init(path);
    dial_init(path);

    int status = index_init(&path->contacts, &base->pool) ? WEFT_OK : FAIL_MEMORY();
    if (status == WEFT_OK)
        status = interfaces_discover(&path->interfaces, &base->pool);
    if (status == WEFT_OK)
        status = identity_create(&path->identity, settings->key);
    if (status == WEFT_OK)
        status = interfaces_select(&path->interfaces, settings->if_include, settings->if_exclude);
    if (status == WEFT_OK)
        status = providers_open(path);
    if (status == WEFT_OK && settings->listen)
        status = path_listen(path);
    return status;
}

void path_close(struct path *path)
{
    if (!path->base)
        return;
    admission_reject_all(path, NULL);
    reap(&path->reaper, 0);
    providers_close(path);
    interfaces_destroy(&path->interfaces, &path->base->pool);
    index_destroy(&path->contacts, &path->base->pool);
    sodium_memzero(&path->identity, sizeof path->identity);
}

void path_describe(const struct path *path, struct text *text)
{
    interfaces_describe(&path->interfaces, text);
    listeners_describe(path, text);
    text_add(text,
             "counter links=%" PRIu64 "\ncounter handshakes=%" PRIu64 "\ncounter dials=%" PRIu64
             "\ncounter accepts=%" PRIu64 "\ncounter strays=%" PRIu64
             "\ncounter wrong_keys=%" PRIu64 "\n",
             path->counters.links, path->counters.handshakes, path->counters.dials,
             path->counters.accepts, path->counters.strays, path->counters.wrong_keys);
}
