/* Rails: TCP links beside the primary one, which carry only bulk data and close when idle. */
#include "connect/race.h"

struct rails {
    struct connection *connection;
    struct timer idle_timer;
    uint64_t bytes; /* that they had moved when the timer last ran */
    size_t count;
    struct link *links[RAILS_MAX];
};

struct link *rails_at(const struct connection *connection, size_t index)
{
    const struct rails *const rails = connection->rails;
    return rails && index < rails->count ? rails->links[index] : NULL;
}

void rails_close(struct connection *connection, bool abrupt)
{
    struct rails *const rails = connection->rails;
    if (!rails)
        return;
    while (rails->count > 0)
        connection_close_link(connection, rails->links[--rails->count], abrupt);
    stop_timer(connection->connector, &rails->idle_timer);
    pool_release(&connection->connector->base->pool, rails, sizeof *rails);
    connection->rails = NULL;
}

static void close_if_idle(struct timer *timer, uint64_t now)
{
    struct rails *const rails = CONTAINER_OF(timer, struct rails, idle_timer);
    const uint64_t before = rails->bytes;
    rails->bytes = 0;
    for (size_t i = 0; i < rails->count; i++)
        rails->bytes += link_bytes(rails->links[i])->sent + link_bytes(rails->links[i])->received;
    if (rails->count == 0 || (rails->bytes == before && !status_of(rails->connection).in_bulk))
        rails_close(rails->connection, false);
    else
        set_timer(rails->connection->connector, timer, now + IDLE_INTERVAL);
}

static struct rails *rails_of(struct connection *connection)
{
    struct connector *const connector = connection->connector;
    if (connection->rails)
        return connection->rails;
    struct rails *const rails = pool_allocate(&connector->base->pool, sizeof *rails);
    if (rails) {
        rails->connection = connection;
        timer_init(&rails->idle_timer, close_if_idle);
        set_timer(connector, &rails->idle_timer, clock_now() + IDLE_INTERVAL);
    }
    return connection->rails = rails;
}

void connection_open_rails(struct connection *connection)
{
    const struct connector *const connector = connection->connector;
    const uint64_t wanted = connector->base->settings.max_rails;
    if (wanted > 0 && connection->state == CONNECTION_CONNECTED && !connection->rails &&
        !connection->race && link_provider(connection->link) == connector->ip &&
        links_open(connector->providers) + wanted <= connector->eviction.link_limit / 2 &&
        rails_of(connection))
        race_start(connection, PURPOSE_RAIL);
}

bool rails_add(struct connection *connection, struct link *link)
{
    struct connector *const connector = connection->connector;
    struct rails *const rails = rails_of(connection);
    if (!rails || rails->count == RAILS_MAX)
        return false;
    rails->links[rails->count++] = link;
    link_set_owner(link, &connector->session_handlers, connection);
    LOG(connector->base, INFO, "%s has a rail by %s", name_of(connection).text,
        describe_link(connector, link).text);
    connector->session_handlers.writable(link);
    return true;
}

void rails_remove(struct connection *connection, struct link *link)
{
    struct rails *const rails = connection->rails;
    for (size_t i = 0; i < rails->count; i++)
        if (rails->links[i] == link)
            rails->links[i] = rails->links[--rails->count];
    connection_close_link(connection, link, true);
}

/* Once a rail takes the same interface, the primary link is left to small messages. */
size_t connection_bulk_links(const struct connection *connection, struct link *links[RAILS_MAX + 1])
{
    size_t count = 0;
    bool replaced = false;
    for (; (links[count] = rails_at(connection, count)); count++)
        replaced |= link_route(links[count])->device == link_route(connection->link)->device;
    if (!replaced)
        links[count++] = connection->link;
    return count;
}

/* link_disown() fails a link if memory runs out, which may close all, so each is looked up anew. */
void connection_disown(struct connection *connection, const void *owner)
{
    for (size_t i = connection->rails ? connection->rails->count : 0; i-- > 0;)
        if (rails_at(connection, i))
            link_disown(rails_at(connection, i), owner);
    if (connection->link)
        link_disown(connection->link, owner);
}
