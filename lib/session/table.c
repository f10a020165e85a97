/* The table of peers. Until a peer is used it has only its number and its encoded address, which
 * for a rank stays in the job's directory. So a large job pays only for the pairs that talk. */
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>

#include "session/internal.h"

/* The table counts in 32 bits. */
#define NUMBERS_MAX (UINT32_C(1) << 31)

struct unused_peer {
    struct index_entry by_guid;
    weft_peer number;
    uint32_t size;
    uint8_t address[];
};

/* The host:port that an alias was added by. It lasts as long as the peer that it stands for. */
struct alias {
    struct index_entry by_name, by_peer;
    weft_peer number;
};

enum entry_state { ENTRY_UNUSED, ENTRY_GONE, ENTRY_ALIAS, ENTRY_IN_USE, ENTRY_REMOVED };

struct table_entry {
    uint8_t state;     /* an entry_state */
    bool accepted;     /* it has connected, and the program has not added it */
    weft_peer same_as; /* of an alias, or of a session about to become one; else WEFT_ANY_PEER */
    union {
        struct unused_peer *unused; /* NULL for a rank */
        struct session *session;    /* in use, or removed and not yet ended */
    };
};

/* ---- Places. Numbers are never reused, so a server's table would grow for ever. Instead, the
 * entries of peers that have gone are dropped, and the others move up, in order. ---- */

uint32_t sessions_places(const struct sessions *all)
{
    return all->count - all->dropped;
}

weft_peer sessions_number_at(const struct sessions *all, uint32_t place)
{
    return place < all->kept ? all->kept_numbers[place] : place + all->dropped;
}

uint32_t sessions_place_of(const struct sessions *all, weft_peer number)
{
    if (number >= all->kept + all->dropped)
        return MIN(number, all->count) - all->dropped;
    uint32_t low = 0;
    for (uint32_t high = all->kept; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (all->kept_numbers[middle] < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low < all->kept && all->kept_numbers[low] == number ? low : sessions_places(all);
}

/* The number must have an entry, or be the next one. */
static struct table_entry *entry_of(const struct sessions *all, weft_peer number)
{
    return &all->table[sessions_place_of(all, number)];
}

/* Of any number. */
static enum entry_state state_of(const struct sessions *all, weft_peer number)
{
    const uint32_t place = sessions_place_of(all, number);
    return place < sessions_places(all) ? all->table[place].state : ENTRY_GONE;
}

static void release_kept_numbers(struct sessions *all)
{
    pool_release(&all->base->pool, all->kept_numbers, (all->kept + 1) * sizeof *all->kept_numbers);
}

/* Only if most have gone, so that a job's peers stay in place. */
static void drop_gone_entries(struct sessions *all)
{
    const uint32_t places = sessions_places(all);
    uint32_t kept = 0;
    for (uint32_t place = 0; place < places; place++)
        kept += all->table[place].state != ENTRY_GONE;
    weft_peer *const numbers =
        kept < places / 2 ? pool_allocate(&all->base->pool, (kept + 1) * sizeof *numbers) : NULL;
    if (!numbers)
        return;
    all->in_place = 0;
    for (uint32_t from = 0, to = 0; to < kept; from++) {
        if (all->table[from].state == ENTRY_GONE)
            continue;
        numbers[to] = sessions_number_at(all, from);
        all->in_place += numbers[to] == to;
        all->table[to++] = all->table[from];
    }
    release_kept_numbers(all);
    all->kept_numbers = numbers;
    all->kept = kept;
    all->dropped = all->count - kept;
}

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

/* False for a rank whose address has yet to be fetched. */
static bool read_unused(const struct sessions *all, weft_peer number, struct address *address)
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

static struct session *session_at(const struct sessions *all, weft_peer number)
{
    return entry_of(all, sessions_resolve(all, number))->session;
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
        create(all, number, read_unused(all, number, &address) ? &address : NULL, NULL);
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

static weft_peer number_of(const struct connection *connection)
{
    return ((const struct session *)connection_owner(connection))->number;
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

/* ---- Aliases ---- */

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

/* WEFT_ANY_PEER unless the name stands for a peer that is still there. */
static weft_peer find_alias(const struct sessions *all, const struct server_name *name)
{
    const struct index_entry *const oldest = index_first(&all->aliases, server_key(name));
    const weft_peer number =
        oldest ? CONTAINER_OF(oldest->queue.prev, struct alias, by_name.queue)->number
               : WEFT_ANY_PEER;
    return sessions_have(all, number) && session_at(all, number)->state < SESSION_ENDING
               ? number
               : WEFT_ANY_PEER;
}

static void forget_aliases(struct sessions *all, weft_peer number)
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

/* ---- Counts ---- */

static void tally(const struct session *session, weft_counts *counts)
{
    const struct byte_counts bytes = connection_total_bytes(session->connection);
    counts->bytes_sent += bytes.sent;
    counts->bytes_received += bytes.received;
    counts->resumes += MAX(session->epoch, 1) - 1;
    counts->blocked_ns +=
        session->blocked + (list_empty(&session->pending_flows) ? 0 : clock_now());
}

void sessions_tally(const struct sessions *all, weft_peer number, weft_counts *counts)
{
    *counts = number == WEFT_ANY_PEER ? all->former : (weft_counts){0};
    counts->peers = number == WEFT_ANY_PEER ? all->live : 1;
    if (sessions_find(all, sessions_resolve(all, number)))
        tally(session_at(all, number), counts);
    for (uint32_t place = 0; number == WEFT_ANY_PEER && place < sessions_places(all); place++)
        if (all->table[place].state >= ENTRY_IN_USE)
            tally(all->table[place].session, counts);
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
    drop_gone_entries(all);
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
    const weft_peer alias = find_alias(all, name);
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
    tally(session, &all->former);
    forget_aliases(all, session->number);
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
    release_kept_numbers(all);
    index_destroy(&all->aliases, &all->base->pool);
    index_destroy(&all->unused, &all->base->pool);
    pool_release(&all->base->pool, all->table, all->capacity * sizeof *all->table);
}

/* ---- Reports ---- */

static uint32_t public_state(const struct session *session)
{
    if (session->state >= SESSION_ENDING)
        return session->status == WEFT_ERR_PEER_LEFT ? WEFT_PEER_LEFT : WEFT_PEER_LOST;
    if (session->state == SESSION_OPEN &&
        (session->link || connection_is_evicted(session->connection)))
        return WEFT_PEER_CONNECTED;
    return session->state == SESSION_IDLE ? WEFT_PEER_IDLE : WEFT_PEER_CONNECTING;
}

void sessions_report(const struct sessions *all, weft_peer number, weft_peer_report *report)
{
    const struct table_entry *const entry = entry_of(all, sessions_resolve(all, number));
    if (entry->state != ENTRY_UNUSED) {
        *report = (weft_peer_report){.state = public_state(entry->session)};
        session_identify(entry->session, report);
        connection_report(entry->session->connection, report);
        return;
    }
    struct address address = {0};
    read_unused(all, number, &address);
    const uint32_t shown = address.rank.known ? address.rank.number : WEFT_NO_RANK;
    *report =
        (weft_peer_report){.state = WEFT_PEER_IDLE, .rank = number < all->ranks ? number : shown};
    memcpy(report->guid, address.guid.bytes, sizeof report->guid);
    memcpy(report->host, address.host, sizeof report->host);
}

void sessions_describe(const struct sessions *all, struct text *text)
{
    static const char *const states[] = {
        [WEFT_PEER_IDLE] = "idle",           [WEFT_PEER_CONNECTING] = "connecting",
        [WEFT_PEER_CONNECTED] = "connected", [WEFT_PEER_LEFT] = "left",
        [WEFT_PEER_LOST] = "lost",
    };
    SESSIONS_EACH (number, all) {
        weft_peer_report report;
        struct guid guid;
        if (!sessions_have(all, number))
            continue;
        if (entry_of(all, number)->state == ENTRY_ALIAS) {
            text_add(text, "peer %u is peer %u\n", number, entry_of(all, number)->same_as);
            continue;
        }
        sessions_report(all, number, &report);
        memcpy(guid.bytes, report.guid, sizeof guid.bytes);
        text_add(text, "peer %u %s %s %s", number, states[report.state],
                 report.host[0] ? report.host : "-", guid_phrase(&guid).text);
        if (report.provider[0])
            text_add(text, " by %s%s%s, sent %" PRIu64 ", received %" PRIu64 ", reconnects %u",
                     report.provider, report.path[0] ? " " : "", report.path, report.bytes_sent,
                     report.bytes_received, MAX(report.epoch, 1) - 1);
        if (report.passed_over[0])
            text_add(text, " (%s)", report.passed_over);
        text_add(text, "\n");
    }
}
