/* Where the ranks are, and which of them talk to each other. */
#include "cases.h"

const struct placement placements[] = {
    {"h1:2", 2, 2}, {"h1,h2", 2, 1}, {"h1:2,h2", 3, 2}, {"h1:3,h2", 4, 3}, {NULL},
};
const char *const thread_levels[] = {"single", "multiple", NULL};
const char *const routes[] = {"self", "same_host", "other_host", "back", "ring", NULL};
int world_rank, world_size;

bool route_exists(int placement, enum route route)
{
    if (route == TO_SAME_HOST)
        return placements[placement].on_first_host > 1;
    return placement != ONE_HOST || route == TO_SELF || route == RING;
}

/* The last rank is alone on the second host, if there is one. */
int destination_of(enum route route, int rank)
{
    const int last = world_size - 1;
    switch (route) {
    case TO_SELF:
        return rank == last - 1 ? rank : NOBODY;
    case TO_SAME_HOST:
        return rank == 0 ? 1 : NOBODY;
    case TO_OTHER_HOST:
        return rank == 0 ? last : NOBODY;
    case FROM_OTHER_HOST:
        return rank == last ? last - 1 : NOBODY;
    case RING:
        break;
    }
    return (rank + 1) % world_size;
}

int source_of(enum route route, int rank)
{
    for (int source = 0; source < world_size; source++)
        if (destination_of(route, source) == rank)
            return source;
    return NOBODY;
}

bool on_same_host(int placement, int rank, int other)
{
    const int first = placements[placement].on_first_host;
    return (rank < first) == (other < first);
}
