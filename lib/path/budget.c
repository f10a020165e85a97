/* Keeping within the process's descriptors, by parking the links that are least used. A parked
 * session loses nothing, and is dialled again by whichever side next has something to say. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "path/path.h"

#define REVIEW_INTERVAL (2 * MILLISECOND)
/* Links that are always busy take turns. */
#define TURN (250 * MILLISECOND)
/* For the peer to close its end first. */
#define PARK_PATIENCE SECOND

enum { OWN_DESCRIPTORS = 16 };

static uint64_t descriptor_limit(void)
{
    struct rlimit limit = {0, 0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return MIN(limit.rlim_cur, INT32_MAX);
}

/* The rest is for handshakes, for pipes, and for the program. */
static void set_limit(struct path *path)
{
    const uint64_t all = descriptor_limit(), taken = path->foreign_descriptors + OWN_DESCRIPTORS;
    const uint64_t share = all > taken ? (all - taken) * 5 / 8 : 0;
    path->link_limit = MIN(MAX(share, 2), path->base->settings.max_links);
}

/* What the program holds changes, and a moment's shortage must not cost links for good. */
static void count_foreign(struct path *path, uint64_t now)
{
    if (now < path->next_count || path->link_limit == path->base->settings.max_links)
        return;
    path->next_count = now + TURN;
    DIR *const folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    uint64_t taken = 0;
    while (readdir(folder))
        taken++;
    closedir(folder);
    path->foreign_descriptors = taken - MIN(taken, path->counters.links + OWN_DESCRIPTORS / 2);
}

static void review_soon(struct path *path)
{
    timer_by(&path->base->timers, &path->budget_timer, clock_now() + REVIEW_INTERVAL);
}

bool budget_has_room(struct path *path, uint64_t more)
{
    const uint64_t links = path->counters.links + more;
    /* Counting begins at half, as another endpoint may be taking the same descriptors. */
    if (links > path->link_limit ||
        (links > path->link_limit / 2 && clock_now() >= path->next_count))
        review_soon(path);
    return links <= path->link_limit;
}

/* Some beyond the limit, or peers whose own dials fill their budgets could never meet. */
bool budget_admits(struct path *path)
{
    if (budget_has_room(path, 1))
        return true;
    path->turned_away++;
    return path->counters.links < path->link_limit + path->link_limit / 4 + 4;
}

void budget_exhausted(struct path *path)
{
    const uint64_t all = descriptor_limit();
    path->foreign_descriptors = all - MIN(all, path->counters.links);
    path->next_count = clock_now() + TURN;
    set_limit(path);
    path->turned_away++;
    review_soon(path);
}

/* A link must have carried something. A peer that cannot be dialled has to keep coming back, so it
 * is parked only to let others in. */
static bool may_park(const struct contact *contact, bool crowded)
{
    return !contact->parting && contact->heard_epoch == contact->epoch &&
           (contact->way.dialled || contact->listens || crowded);
}

/* Where a break would fail the puts under way, both sides first let those finish. */
static uint64_t park_patience(const struct path *path, const struct link *link)
{
    return link_is_unfenced(link) ? MAX(PARK_PATIENCE, path->base->settings.peer_timeout / 2)
                                  : PARK_PATIENCE;
}

static void consider(struct path *path, struct contact *contact, uint64_t now)
{
    uint64_t sent, received;
    carrier_count_bytes(contact, &sent, &received);
    const bool had_turn = now > contact->way.since + TURN;
    const bool spare =
        !calls_depend_on(path, contact) &&
        may_park(contact, now > contact->way.since + TURN / 16 && now < path->crowded_until) &&
        (had_turn || sent + received == contact->seen_bytes);
    contact->seen_bytes = sent + received;
    list_remove(&contact->linked_place);
    if (!spare || !path->up->park(contact, had_turn)) {
        list_append(&path->linked, &contact->linked_place);
    } else if (contact->link) {
        path->parking++;
        contact->parked = true;
        contact->break_at = now + park_patience(path, contact->link);
        carrier_tend(path, contact);
    }
}

static void review(struct timer *timer, uint64_t now)
{
    enum { LOOKS_MAX = 64 };
    struct path *const path = CONTAINER_OF(timer, struct path, budget_timer);
    const struct list *const last = path->linked.prev;
    count_foreign(path, now);
    set_limit(path);
    if (path->turned_away > 0)
        path->crowded_until = now + TURN;
    uint64_t wanted = path->turned_away;
    for (const struct list *node = path->queued_dials.next;
         node != &path->queued_dials && wanted < LOOKS_MAX; node = node->next)
        wanted++;
    wanted = MIN(wanted, path->link_limit / 2);
    path->turned_away = 0;
    for (size_t looks = 0; looks < LOOKS_MAX && !list_empty(&path->linked) &&
                           path->counters.links + wanted > path->link_limit + path->parking;
         looks++) {
        struct list *const node = path->linked.next;
        consider(path, CONTAINER_OF(node, struct contact, linked_place), now);
        if (node == last)
            break;
    }
    /* Links that cannot be parked now are looked at again, but not in a spin. */
    if (path->counters.links + wanted > path->link_limit)
        timer_by(&path->base->timers, timer, now + (wanted ? REVIEW_INTERVAL : TURN / 4));
    if (!list_empty(&path->queued_dials))
        timer_by(&path->base->timers, &path->dial_timer, now);
}

void budget_init(struct path *path)
{
    /* Descriptors are given out from the bottom, so the first free one tells how many are taken. */
    const int first_free = open("/", O_PATH | O_CLOEXEC);
    if (first_free >= 0)
        close(first_free);
    path->foreign_descriptors = (uint64_t)MAX(first_free, 0);
    set_limit(path);
    list_init(&path->linked);
    timer_init(&path->budget_timer, review);
}
