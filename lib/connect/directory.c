/* Giving the ranks of a job their addresses: from the directory, or from a rank that connects. */
#include "connect/connection.h"

void connector_use_directory(struct connector *connector, struct rank_directory *directory)
{
    connector->directory = directory;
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

void connector_recognize(struct connector *connector, const struct address *address)
{
    struct rank_directory *const directory = connector->directory;
    const uint32_t rank = directory ? directory->rank_of(directory, address) : WEFT_NO_RANK;
    struct connection *const connection =
        rank == WEFT_NO_RANK ? NULL : connector->up->by_rank(connector->sessions, rank);
    if (connection && directory_lacks(connection))
        assign(connection, address);
}
