/* Reading from sysfs how near a card is, and sharing out equally near ones. */
#include "cards.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "sysfs.h"

enum { FAR = 255, CLAIMS_MAX = 4096 };

/* Such as "0-3,8". */
static cpu_set_t parse_list(char *text)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    while (*text >= '0' && *text <= '9') {
        const unsigned long first = strtoul(text, &text, 10);
        const unsigned long last = *text == '-' ? strtoul(text + 1, &text, 10) : first;
        for (unsigned long i = first; i <= last && i < CPU_SETSIZE; i++)
            CPU_SET(i, &set);
        text += *text == ',';
    }
    return set;
}

/* A node's `distance` has one number for each node that is online. */
static uint32_t distance_of(const char *sysfs, const cpu_set_t *cpus, const char *name)
{
    char text[SYSFS_TEXT_SIZE], distances[SYSFS_TEXT_SIZE];
    unsigned long sum = 0, count = 0;
    if (!*sysfs_read(text, "%s/class/infiniband/%s/device/numa_node", sysfs, name))
        return FAR;
    char *next = sysfs_read(distances, "%s/devices/system/node/node%ld/distance", sysfs,
                            strtol(text, NULL, 10));
    const cpu_set_t online = parse_list(sysfs_read(text, "%s/devices/system/node/online", sysfs));
    for (int node = 0; node < CPU_SETSIZE && *distances; node++) {
        if (!CPU_ISSET(node, &online))
            continue;
        cpu_set_t ours =
            parse_list(sysfs_read(text, "%s/devices/system/node/node%d/cpulist", sysfs, node));
        CPU_AND(&ours, &ours, cpus);
        sum += strtoul(next, &next, 10) * (unsigned long)CPU_COUNT(&ours);
        count += (unsigned long)CPU_COUNT(&ours);
    }
    return count > 0 ? (uint32_t)(sum / count) : FAR;
}

static bool is_better(const struct card *one, const struct card *other)
{
    return one->speed != other->speed ? one->speed > other->speed : one->distance < other->distance;
}

/* Takes the first free turn on any of the cards, and returns its number. A turn is a name in the
 * abstract socket namespace, which needs no launcher and no file, and ends with its process. Local
 * ranks would not do: those of one socket may be all the even ones. */
static size_t claim_turn(int claim, struct card *const *equals, size_t count)
{
    for (size_t turn = 0; turn < CLAIMS_MAX; turn++) {
        const struct card *const card = equals[turn % count];
        struct sockaddr_un name = {AF_UNIX};
        const int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1,
                                    "weft-card-%.64s-%u-%zu", card->name, card->port, turn / count);
        if (bind(claim, (struct sockaddr *)&name,
                 (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length)) == 0)
            return turn;
        if (errno != EADDRINUSE)
            break;
    }
    return 0;
}

int cards_order_for(const char *sysfs, const cpu_set_t *cpus, struct card *cards, size_t count)
{
    struct card *sorted[CARDS_MAX];
    int claim = -1;
    size_t turn = 0;
    for (size_t i = 0, at; i < count; i++) {
        cards[i].distance = distance_of(sysfs, cpus, cards[i].name);
        for (at = i; at > 0 && is_better(&cards[i], sorted[at - 1]); at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = &cards[i];
    }
    /* The same turn rotates each later group of equals, so that failover spreads too. */
    for (size_t first = 0, equals; first < count; first += equals) {
        for (equals = 1;
             first + equals < count && !is_better(sorted[first], sorted[first + equals]);)
            equals++;
        if (first == 0 && equals > 1) {
            claim = NEW_DESCRIPTOR(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
            turn = claim_turn(claim, sorted, equals);
        }
        for (size_t i = 0; i < equals; i++)
            sorted[first + (turn + i) % equals]->place = (uint32_t)(first + i);
    }
    return claim;
}

int cards_order(struct card *cards, size_t count)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        CPU_ZERO(&cpus);
    return cards_order_for("/sys", &cpus, cards, count);
}
