/* Keeping within the process's descriptors, by closing the least recently used links. An evicted
 * session loses nothing: whichever side next has something to send connects again. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "connect/race.h"

/* Between rounds of eviction, while somebody waits for room. */
#define EVICTION_INTERVAL (2 * MILLISECOND)
/* How long a busy link lives at least, so that busy links take turns. */
#define TIME_SLICE (250 * MILLISECOND)

enum { OWN_DESCRIPTORS = 16, ROUND_MAX = 64 };

static uint64_t descriptor_limit(void)
{
    struct rlimit limit = {0, 0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return MIN(limit.rlim_cur, INT32_MAX);
}

/* Links get five eighths of the free descriptors. The rest is for handshakes and the program. */
static void set_limit(struct connector *connector)
{
    struct eviction *const eviction = &connector->eviction;
    const uint64_t all = descriptor_limit(),
                   taken = eviction->foreign_descriptors + OWN_DESCRIPTORS;
    const uint64_t share = all > taken ? (all - taken) * 5 / 8 : 0;
    eviction->link_limit = MIN(MAX(share, 2), connector->base->settings.max_links);
}

/* 0 if unknown. Since Linux 6.2 the folder's size is the count, which saves listing it. */
static uint64_t count_descriptors(void)
{
    struct stat facts;
    if (stat("/proc/self/fd", &facts) == 0 && facts.st_size > 0)
        return (uint64_t)facts.st_size;
    DIR *const folder = opendir("/proc/self/fd");
    uint64_t count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

/* Counts the program's own descriptors again, so that a brief shortage has no lasting effect. */
static void count_foreign(struct connector *connector, uint64_t now)
{
    struct eviction *const eviction = &connector->eviction;
    if (now < eviction->next_count || eviction->link_limit == connector->base->settings.max_links)
        return;
    eviction->next_count = now + TIME_SLICE;
    const uint64_t taken = count_descriptors();
    if (taken > 0)
        eviction->foreign_descriptors =
            taken - MIN(taken, links_open(connector->providers) + OWN_DESCRIPTORS / 2);
}

static void plan_round(struct connector *connector)
{
    set_timer(connector, &connector->eviction.timer, clock_now() + EVICTION_INTERVAL);
}

bool eviction_has_room(struct connector *connector, uint64_t more)
{
    const struct eviction *const eviction = &connector->eviction;
    const uint64_t links = links_open(connector->providers) + more;
    /* Counting starts at half the limit, since another endpoint may share the descriptors. */
    if (links > eviction->link_limit ||
        (links > eviction->link_limit / 2 && clock_now() >= eviction->next_count))
        plan_round(connector);
    return links <= eviction->link_limit;
}

/* Some are admitted past the limit, or two peers that are both full of outgoing tries would never
 * accept each other's. */
bool eviction_admits(struct connector *connector)
{
    struct eviction *const eviction = &connector->eviction;
    if (eviction_has_room(connector, 1))
        return true;
    eviction->refused++;
    return links_open(connector->providers) < eviction->link_limit + eviction->link_limit / 4 + 4;
}

void eviction_out_of_descriptors(void *owner)
{
    struct connector *const connector = owner;
    struct eviction *const eviction = &connector->eviction;
    const uint64_t all = descriptor_limit();
    eviction->foreign_descriptors = all - MIN(all, links_open(connector->providers));
    eviction->next_count = clock_now() + TIME_SLICE;
    eviction->refused++;
    set_limit(connector);
    plan_round(connector);
}

/* The peer must have used the link. A peer that we cannot connect to would have to keep coming
 * back, so its link goes only to make room for other incoming ones. */
static bool may_evict(const struct connection *connection, uint64_t now)
{
    const struct session_status status = status_of(connection);
    const bool others_wait = now > connection->route.since + TIME_SLICE / 16 &&
                             now < connection->connector->eviction.refused_until;
    return connection->state == CONNECTION_CONNECTED && !status.leaving &&
           status.heard_epoch == connection->epoch && !connect_back_depends_on(connection) &&
           (connection->route.initiated || connection->listens || others_wait);
}

static void evict_if_unused(struct connection *connection, uint64_t now)
{
    struct connector *const connector = connection->connector;
    const struct byte_counts bytes = connection_bytes(connection);
    const bool had_its_turn = now > connection->route.since + TIME_SLICE;
    const bool unused = bytes.sent + bytes.received == connection->lru_bytes;
    connection->lru_bytes = bytes.sent + bytes.received;
    list_remove(&connection->lru_node);
    if ((had_its_turn || unused) && may_evict(connection, now) &&
        connector->up->evict(connection->session, had_its_turn))
        connection_handle(connection, EVENT_EVICT);
    else
        list_append(&connector->eviction.lru, &connection->lru_node);
}

/* How many links to make room for: those that were refused, and the races that wait. */
static uint64_t links_wanted(const struct connector *connector)
{
    uint64_t wanted = connector->eviction.refused;
    for (const struct list *node = connector->starved_races.next;
         node != &connector->starved_races && wanted < ROUND_MAX; node = node->next)
        wanted++;
    return MIN(wanted, connector->eviction.link_limit / 2);
}

static void run_round(struct timer *timer, uint64_t now)
{
    struct connector *const connector = CONTAINER_OF(timer, struct connector, eviction.timer);
    struct eviction *const eviction = &connector->eviction;
    count_foreign(connector, now);
    set_limit(connector);
    races_admit(connector);
    const struct list *const last = eviction->lru.prev;
    const uint64_t wanted = links_wanted(connector);
    if (eviction->refused > 0)
        eviction->refused_until = now + TIME_SLICE;
    eviction->refused = 0;
    for (size_t i = 0;
         i < ROUND_MAX && !list_empty(&eviction->lru) &&
         links_open(connector->providers) + wanted > eviction->link_limit + eviction->under_way;
         i++) {
        struct list *const node = eviction->lru.next;
        evict_if_unused(CONTAINER_OF(node, struct connection, lru_node), now);
        if (node == last)
            break;
    }
    if (links_open(connector->providers) + wanted > eviction->link_limit)
        set_timer(connector, timer, now + (wanted ? EVICTION_INTERVAL : TIME_SLICE / 4));
}

void eviction_init(struct connector *connector)
{
    /* The kernel gives out the lowest free descriptor, so that one tells how many are taken. */
    const int first_free = open("/", O_PATH | O_CLOEXEC);
    if (first_free >= 0)
        close(first_free);
    connector->eviction.foreign_descriptors = (uint64_t)MAX(first_free, 0);
    set_limit(connector);
    list_init(&connector->eviction.lru);
    timer_init(&connector->eviction.timer, run_round);
}
