/* The ids of the sessions that have ended here. A peer that never heard from us cannot tell whether
 * its frames arrived, and replays them however late it returns. So an id is kept until the
 * endpoint closes, unless the peer has shown that it heard from us.
 *
 * The ids are random and never 0, and lie in a hash table with linear probing. */
#include "connect/connection.h"

static uint64_t *slot_of(const struct ended_sessions *ended, uint64_t id)
{
    const size_t mask = ended->capacity - 1;
    size_t at = id & mask;
    while (ended->ids[at] != 0 && ended->ids[at] != id)
        at = (at + 1) & mask;
    return &ended->ids[at];
}

bool ended_sessions_reserve(struct connector *connector)
{
    struct ended_sessions *const ended = &connector->ended_sessions;
    if (ended->reserved >= ended->capacity / 4 * 3) {
        struct ended_sessions larger = {NULL, MAX(2 * ended->capacity, 16), ended->reserved};
        larger.ids = pool_allocate(&connector->base->pool, larger.capacity * sizeof *larger.ids);
        if (!larger.ids)
            return false;
        for (size_t i = 0; i < ended->capacity; i++)
            if (ended->ids[i] != 0)
                *slot_of(&larger, ended->ids[i]) = ended->ids[i];
        ended_sessions_destroy(connector);
        *ended = larger;
    }
    ended->reserved++;
    return true;
}

void ended_sessions_add(const struct connection *connection)
{
    struct ended_sessions *const ended = &connection->connector->ended_sessions;
    if (status_of(connection).heard_by_peer)
        ended->reserved--;
    else
        *slot_of(ended, connection->session_id) = connection->session_id;
}

bool session_has_ended(const struct connector *connector, uint64_t session_id)
{
    const struct ended_sessions *const ended = &connector->ended_sessions;
    return ended->ids && *slot_of(ended, session_id) != 0;
}

void ended_sessions_destroy(struct connector *connector)
{
    struct ended_sessions *const ended = &connector->ended_sessions;
    pool_release(&connector->base->pool, ended->ids, ended->capacity * sizeof *ended->ids);
}
