/* The table of peers. Until a peer is used it has only its number and its encoded address, which
 * for a rank stays in the job's directory. So a large job pays only for the pairs that talk. */
#include <sodium.h>
#include <stdlib.h>

#include "session/table.h"

/* The table counts in 32 bits. */
#define NUMBERS_MAX (UINT32_C(1) << 31)

struct unused_peer {
    struct index_entry by_guid;
    weft_peer number;
    uint32_t size;
    uint8_t address[];
};

/* ---- Unused peers ---- */

static struct index_key key_of(const struct guid *guid)
{
    return (struct index_key){load64(guid->bytes), load64(guid->bytes + 8)};
}

/* The job's directory, if it has every rank's address at hand. */
static struct rank_directory *complete_directory(const struct sessions *all)
{
    struct rank_directory *const directory = connector_directory(all->connector);
    return directory && directory->find ? directory : NULL;
}

/* WEFT_ANY_PEER if there is none. */
static weft_peer find_unused(const struct sessions *all, const struct guid *guid)
{
    struct index_entry *const entry = index_first(&all->unused, key_of(guid));
    if (entry)
        return CONTAINER_OF(entry, struct unused_peer, by_guid)->number;
    struct rank_directory *const directory = complete_directory(all);
    const uint32_t rank = directory ? directory->find(directory, guid) : WEFT_NO_RANK;
    return state_of(all, rank) == ENTRY_UNUSED ? rank : WEFT_ANY_PEER;
}

bool table_read_unused(const struct sessions *all, weft_peer number, struct address *address)
{
    const struct unused_peer *const unused = entry_of(all, number)->unused;
    struct rank_directory *const directory = complete_directory(all);
    const char *why;
    return unused ? address_decode(unused->address, unused->size, address) == WEFT_OK
                  : directory && directory->fetch(directory, number, address, &why) == FETCH_DONE;
}

static void free_unused(struct sessions *all, struct unused_peer *unused)
{
    if (!unused)
        return;
    index_remove(&all->unused, &unused->by_guid);
    sodium_memzero(unused->address, unused->size);
    pool_release(&all->base->pool, unused, sizeof *unused + unused->size);
}

/* ---- Looking up, and creating sessions ---- */

uint32_t sessions_count(const struct sessions *all)
{
    return all->count;
}

uint32_t sessions_live(const struct sessions *all)
{
    return all->live;
}

uint32_t sessions_ranks(const struct sessions *all)
{
    return all->ranks;
}

weft_peer sessions_resolve(const struct sessions *all, weft_peer number)
{
    return state_of(all, number) == ENTRY_ALIAS ? entry_of(all, number)->same_as : number;
}

bool sessions_have(const struct sessions *all, weft_peer number)
{
    const enum entry_state state = state_of(all, sessions_resolve(all, number));
    return state == ENTRY_UNUSED || state == ENTRY_IN_USE;
}

bool sessions_accepted(const struct sessions *all, weft_peer number)
{
    return sessions_have(all, number) && entry_of(all, number)->accepted;
}

struct peer *sessions_find(const struct sessions *all, weft_peer number)
{
    return state_of(all, number) >= ENTRY_IN_USE ? peer_of(entry_of(all, number)->session) : NULL;
}

/* Takes an address, a server's name or neither. Without memory it leaves the table as it is. */
static struct session *create(struct sessions *all, weft_peer number, const struct address *address,
                              const struct server_name *server)
{
    const size_t size = sizeof(struct session) + all->up->peer_size;
    struct session *const session = pool_allocate(&all->base->pool, size);
    if (!session)
        return NULL;
    struct connection *const connection = connection_create(all->connector, session);
    if (!connection || (address && connection_set_address(connection, address) != WEFT_OK) ||
        (server && connection_set_server(connection, server) != WEFT_OK)) {
        if (connection)
            connection_destroy(connection);
        pool_release(&all->base->pool, session, size);
        return NULL;
    }
    session->connection = connection;
    session->all = all;
    session->number = number;
    timer_init(&session->close_timer, NULL);
    struct list *const lists[] = {
        &session->log,          &session->unwritten,  &session->pending_flows, &session->transfers,
        &session->source_flows, &session->dirty_node, &session->ack_node};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    *entry_of(all, number) =
        (struct table_entry){ENTRY_IN_USE, false, WEFT_ANY_PEER, .session = session};
    all->up->created(peer_of(session), all->owner, session, number);
    return session;
}

COLD static struct peer *look_up_or_create(struct sessions *all, weft_peer number)
{
    struct address address;
    if (!sessions_have(all, number))
        return NULL;
    if (state_of(all, number) != ENTRY_UNUSED)
        return peer_of(session_at(all, number));
    struct unused_peer *const unused = entry_of(all, number)->unused;
    struct session *const session =
        create(all, number, table_read_unused(all, number, &address) ? &address : NULL, NULL);
    if (!session)
        return NULL;
    free_unused(all, unused);
    return peer_of(session);
}

struct peer *sessions_use(struct sessions *all, weft_peer number)
{
    if (LIKELY(number < all->in_place && all->table[number].state == ENTRY_IN_USE))
        return peer_of(all->table[number].session);
    return look_up_or_create(all, number);
}

struct connection *sessions_connection(struct sessions *all, weft_peer number)
{
    return sessions_use(all, number) ? session_at(all, number)->connection : NULL;
}

/* A session that is still closing comes before a peer that was added again with its GUID. */
struct connection *table_find(void *sessions, const struct guid *guid)
{
    struct sessions *const all = sessions;
    struct connection *const open = connection_find_open(all->connector, guid);
    return open ? open : sessions_connection(all, find_unused(all, guid));
}

struct connection *table_by_rank(void *sessions, uint32_t rank)
{
    struct sessions *const all = sessions;
    return rank < all->ranks ? sessions_connection(all, rank) : NULL;
}

/* ---- Adding and removing ---- */

/* Makes room for so many more entries. They are zero, so those of ranks need not be touched. */
static int reserve_entries(struct sessions *all, uint32_t more)
{
    struct pool *const pool = &all->base->pool;
    if (more > NUMBERS_MAX - all->count)
        return FAIL(WEFT_ERR_MEMORY,
                    "this endpoint has had %u peers, which is the most: their numbers are never "
                    "reused. Open another endpoint.",
                    NUMBERS_MAX);
    if (more <= all->capacity - sessions_places(all))
        return WEFT_OK;
    places_compact(all);
    const uint32_t places = sessions_places(all);
    const uint32_t capacity =
        (uint32_t)MIN(MAX(places * UINT64_C(2) + 16, places + more), NUMBERS_MAX);
    struct table_entry *const table = pool_allocate(pool, capacity * sizeof *table);
    if (!table)
        return FAIL_MEMORY();
    copy_bytes((uint8_t *)table, (const uint8_t *)all->table, places * sizeof *table);
    pool_release(pool, all->table, all->capacity * sizeof *table);
    all->table = table;
    all->capacity = capacity;
    return WEFT_OK;
}

static weft_peer commit_entry(struct sessions *all)
{
    all->live++;
    all->in_place += all->dropped == 0;
    return all->count++;
}

int sessions_add(struct sessions *all, const struct address *address, weft_peer *number)
{
    const weft_peer added = find_unused(all, &address->guid);
    struct connection *known = connection_find(all->connector, &address->guid);
    while (known && !sessions_have(all, number_of(known)))
        known = connection_successor(known);
    if (added != WEFT_ANY_PEER || known) {
        *number = added != WEFT_ANY_PEER ? added : number_of(known);
        entry_of(all, *number)->accepted = false;
        return added != WEFT_ANY_PEER ? WEFT_OK : connection_set_address(known, address);
    }
    uint8_t bytes[ADDRESS_BYTES_MAX];
    const size_t size = address_encode(address, bytes, sizeof bytes);
    if (reserve_entries(all, 1) != WEFT_OK)
        return WEFT_ERR_MEMORY;
    struct unused_peer *const unused = pool_allocate(&all->base->pool, sizeof *unused + size);
    if (!unused)
        return FAIL_MEMORY();
    unused->size = (uint32_t)size;
    memcpy(unused->address, bytes, size);
    index_add(&all->unused, &all->base->pool, &unused->by_guid, key_of(&address->guid));
    *number = unused->number = commit_entry(all);
    *entry_of(all, *number) = (struct table_entry){ENTRY_UNUSED, .unused = unused};
    return WEFT_OK;
}

/* A server has no GUID to be indexed by yet, so it gets its session at once. */
int sessions_add_server(struct sessions *all, const struct server_name *name, weft_peer *number)
{
    if (!*all->base->settings.key)
        return FAIL(WEFT_ERR_SETTING,
                    "a peer named by host and port (%s, %u) needs a key. Set WEFT_KEY to the same "
                    "secret on both sides.",
                    quoted(name->host).text, name->port);
    const struct connection *const known = connection_find_server(all->connector, name);
    if (known && sessions_have(all, number_of(known))) {
        *number = number_of(known);
        return WEFT_OK;
    }
    const weft_peer alias = alias_find(all, name);
    if (alias != WEFT_ANY_PEER) {
        *number = alias;
        return WEFT_OK;
    }
    if (reserve_entries(all, 1) != WEFT_OK)
        return WEFT_ERR_MEMORY;
    if (!create(all, all->count, NULL, name))
        return FAIL_MEMORY();
    *number = commit_entry(all);
    return WEFT_OK;
}

struct connection *table_accept(void *sessions, const struct guid *guid)
{
    struct sessions *const all = sessions;
    if (find_unused(all, guid) != WEFT_ANY_PEER)
        return table_find(all, guid);
    if (reserve_entries(all, 1) != WEFT_OK || !create(all, all->count, NULL, NULL))
        return NULL;
    entry_of(all, all->count)->accepted = true;
    return sessions_connection(all, commit_entry(all));
}

int sessions_add_ranks(struct sessions *all, uint32_t ranks)
{
    if (reserve_entries(all, ranks) != WEFT_OK)
        return WEFT_ERR_MEMORY;
    all->count = all->in_place = all->live = all->ranks = ranks;
    return WEFT_OK;
}

void sessions_set_ranks(struct sessions *all, uint32_t ranks)
{
    all->ranks = ranks;
}

void table_release(struct session *session)
{
    struct sessions *const all = session->all;
    struct table_entry *const entry = entry_of(all, session->number);
    if (entry->state != ENTRY_REMOVED && !table_successor(session))
        return;
    entry->state = entry->state == ENTRY_REMOVED ? ENTRY_GONE : ENTRY_ALIAS;
    all->live--;
    session_tally(session, &all->former);
    aliases_forget(all, session->number);
    all->up->destroyed(peer_of(session));
    connection_destroy(session->connection);
    list_remove(&session->dirty_node);
    free(session->why);
    pool_release(&all->base->pool, session, sizeof *session + all->up->peer_size);
}

void sessions_remove(struct sessions *all, weft_peer number)
{
    struct table_entry *const entry = entry_of(all, sessions_resolve(all, number));
    if (entry->state == ENTRY_UNUSED) {
        free_unused(all, entry->unused);
        entry->state = ENTRY_GONE;
        all->live--;
        return;
    }
    entry->state = ENTRY_REMOVED;
    if (entry->session->state == SESSION_ENDED)
        table_release(entry->session);
    else
        session_close(entry->session);
}

void table_destroy(struct sessions *all)
{
    places_release(all);
    index_destroy(&all->aliases, &all->base->pool);
    index_destroy(&all->unused, &all->base->pool);
    pool_release(&all->base->pool, all->table, all->capacity * sizeof *all->table);
}
