/* The sessions that have ended here before the peer was known to have heard from us. Such a peer
 * cannot tell whether its first attach arrived, and replays its frames however late it returns.
 *
 * Only the latest ids are kept. An id's upper half is our count of ended sessions at the time when
 * it was chosen. If more have ended since than we keep, its entry may be gone, so it counts as
 * ended.
 *
 * Only the side with the higher GUID keeps ids. The other side chooses them, so any session that it
 * does not have has ended. */
#include <sodium.h>

#include "connect/wireup.h"

uint64_t session_id_choose(const struct parameters *theirs)
{
    return (uint64_t)theirs->sessions_ended << 32 | (1 + randombytes_uniform(UINT32_MAX));
}

void ended_sessions_add(const struct connection *connection)
{
    struct ended_sessions *const ended = &connection->connector->ended_sessions;
    if (!status_of(connection).heard_by_peer &&
        guid_compare(&connection->connector->identity.guid, &connection->guid) > 0)
        ended->ids[ended->count++ % ENDED_SESSIONS_KEPT] = connection->session_id;
}

bool session_has_ended(const struct wireup *wireup, uint64_t session_id)
{
    const struct ended_sessions *const ended = &wireup->connector->ended_sessions;
    const struct connection *const connection = connection_of(wireup);
    const uint32_t first = (uint32_t)(session_id >> 32);
    if (session_id == 0 || (connection && connection->session_id == session_id))
        return false;
    if (may_choose(wireup) || ended->count - first > ENDED_SESSIONS_KEPT)
        return true;
    for (uint32_t i = first; i != ended->count; i++)
        if (ended->ids[i % ENDED_SESSIONS_KEPT] == session_id)
            return true;
    return false;
}
