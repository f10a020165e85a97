/* Giving the ranks of a job their addresses, and recognizing a rank that connects. */
#include "connect/wireup.h"

void connector_use_directory(struct connector *connector, struct rank_directory *directory)
{
    connector->directory = directory;
    connector->identity.admits_by_guid = directory->omits_secrets;
}

struct rank_directory *connector_directory(const struct connector *connector)
{
    return connector->directory;
}

bool directory_lacks(const struct connection *connection)
{
    return connection->connector->directory && guid_is_blank(&connection->guid) &&
           status_of(connection).rank != WEFT_NO_RANK;
}

static const char *assign(struct connection *connection, const struct address *address)
{
    struct connector *const connector = connection->connector;
    if (connector->up->find(connector->sessions, &address->guid))
        return "it was added as another peer too, by an address that does not show its rank";
    return connection_set_address(connection, address) == WEFT_OK ? NULL : "out of memory";
}

const char *directory_fetch(struct connection *connection)
{
    struct rank_directory *const directory = connection->connector->directory;
    struct address address;
    const char *why = NULL;
    return directory->fetch(directory, status_of(connection).rank, &address, &why) == FETCH_DONE
               ? assign(connection, &address)
               : why;
}

static void assign_rank(struct connector *connector, uint32_t rank, const struct address *address)
{
    struct connection *const connection = connector->up->by_rank(connector->sessions, rank);
    if (connection && directory_lacks(connection))
        assign(connection, address);
}

void connector_recognize(struct connector *connector, const struct address *address)
{
    struct rank_directory *const directory = connector->directory;
    const uint32_t rank = directory ? directory->rank_of(directory, address) : WEFT_NO_RANK;
    if (rank != WEFT_NO_RANK)
        assign_rank(connector, rank, address);
}

/* The initiator's own address only tells which rank to look up. Whoever has overheard the launcher
 * can make one that claims any rank. */
enum membership directory_membership(const struct wireup *wireup)
{
    struct rank_directory *const directory = wireup->connector->directory;
    struct address address;
    const char *why;
    const uint32_t rank = directory && initiator_address(&wireup->handshake, &address)
                              ? directory->rank_of(directory, &address)
                              : WEFT_NO_RANK;
    struct address published;
    if (rank == WEFT_NO_RANK)
        return MEMBERSHIP_NONE;
    if (directory->fetch(directory, rank, &published, &why) != FETCH_DONE)
        return MEMBERSHIP_PENDING;
    if (guid_compare(&published.guid, &address.guid) != 0)
        return MEMBERSHIP_NONE;
    assign_rank(wireup->connector, rank, &address);
    return MEMBERSHIP_RANK;
}
