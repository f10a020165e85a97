/* Aliases: peers that were added by a host:port, and have turned out to be other peers. */
#include "session/table.h"

/* The host:port that an alias was added by. It lasts as long as the peer that it stands for. */
struct alias {
    struct index_entry by_name, by_peer;
    weft_peer number;
};

static struct index_key key_of_peer(weft_peer number)
{
    return (struct index_key){number, 0};
}

bool table_merge(void *owner, struct connection *known)
{
    struct session *const session = owner;
    struct sessions *const all = session->all;
    struct pool *const pool = &all->base->pool;
    const weft_peer first = number_of(known);
    /* A session that is closing takes no more operations. A new one can begin once it has ended. */
    struct alias *const alias =
        sessions_have(all, first) ? pool_allocate(pool, sizeof *alias) : NULL;
    if (!alias)
        return false;
    alias->number = session->number;
    index_add(&all->aliases, pool, &alias->by_name,
              server_key(connection_server(session->connection)));
    index_add(&all->aliases, pool, &alias->by_peer, key_of_peer(first));
    entry_of(all, session->number)->same_as = first;
    entry_of(all, first)->accepted = false;
    session_fail(session, WEFT_OK, "peer %u is peer %u.", session->number, first);
    return true;
}

struct peer *table_successor(const struct session *session)
{
    return sessions_find(session->all, entry_of(session->all, session->number)->same_as);
}

weft_peer alias_find(const struct sessions *all, const struct server_name *name)
{
    const struct index_entry *const oldest = index_first(&all->aliases, server_key(name));
    const weft_peer number =
        oldest ? CONTAINER_OF(oldest->queue.prev, struct alias, by_name.queue)->number
               : WEFT_ANY_PEER;
    return sessions_have(all, number) && session_at(all, number)->state < SESSION_ENDING
               ? number
               : WEFT_ANY_PEER;
}

void aliases_forget(struct sessions *all, weft_peer number)
{
    for (struct index_entry *entry; (entry = index_first(&all->aliases, key_of_peer(number)));) {
        struct alias *const alias = CONTAINER_OF(entry, struct alias, by_peer);
        if (state_of(all, alias->number) == ENTRY_ALIAS)
            entry_of(all, alias->number)->state = ENTRY_GONE;
        index_remove(&all->aliases, &alias->by_name);
        index_remove(&all->aliases, &alias->by_peer);
        pool_release(&all->base->pool, alias, sizeof *alias);
    }
}
