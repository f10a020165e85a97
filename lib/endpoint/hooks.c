/* What lib/job needs of an endpoint beyond weft.h. */
#include "endpoint/hooks.h"

#include <stdlib.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

struct settings *endpoint_settings(weft_endpoint *endpoint)
{
    return &endpoint->base.settings;
}

void endpoint_address(weft_endpoint *endpoint, struct address *address)
{
    endpoint_lock(endpoint);
    path_address(endpoint->path, address);
    endpoint_unlock(endpoint);
}

void endpoint_locate_module(const char *name, struct text *file)
{
    module_locate(name, file);
}

int endpoint_begin_join(weft_endpoint *endpoint, const weft_job *job)
{
    int status = job ? check_size("weft_job", job->struct_size, sizeof *job) : FAIL_NULL("the job");
    if (status == WEFT_OK)
        status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    if (endpoint->joining || sessions_count(endpoint->sessions) > 0)
        status = FAIL(WEFT_ERR_STATE, "the endpoint has peers already. Call weft_join once, before "
                                      "anything else adds a peer.");
    else
        endpoint->joining = true;
    return endpoint_leave(endpoint, status);
}

/* From here on, having peers is what rules out a second join. Without any it may try again. */
void endpoint_end_join(weft_endpoint *endpoint, const weft_job *job)
{
    endpoint_lock(endpoint);
    endpoint->joining = false;
    if (job)
        endpoint->oversubscribed = launcher_oversubscribes(job->local_size);
    struct contact *const broker =
        job && job->local_size < job->size ? sessions_contact(endpoint->sessions, 0) : NULL;
    if (broker)
        calls_use_broker(endpoint->path, broker, job->size);
    endpoint_unlock(endpoint);
}

static int fail_early_peer(void)
{
    return FAIL(WEFT_ERR_STATE, "another peer came while the endpoint was joining. Join first, "
                                "and give its address out afterwards.");
}

int endpoint_add_rank(weft_endpoint *endpoint, uint32_t rank, const struct address *address)
{
    weft_peer peer;
    endpoint_lock(endpoint);
    int status = sessions_add(endpoint->sessions, address, &peer);
    if (status == WEFT_OK && peer != rank)
        status = fail_early_peer();
    if (status == WEFT_OK)
        sessions_set_ranks(endpoint->sessions, rank + 1);
    return endpoint_leave(endpoint, status);
}

/* ---- A rank_directory as the path layer's directory of contacts ---- */

struct adapter {
    struct directory directory;
    struct rank_directory *ranks;
    struct path *path;
};

static const char *assign(struct path *path, struct contact *contact, const struct address *address)
{
    if (path->up->find(path, &address->guid))
        return "it was added as another peer too, by an address that does not show its rank";
    return contact_set_address(path, contact, address) == WEFT_OK ? NULL : "out of memory";
}

static uint32_t rank_of(const struct directory *directory, const struct contact *contact)
{
    if (!contact)
        return CONTAINER_OF(directory, struct adapter, directory)->ranks->rank;
    return contact->listed ? sessions_number_of(contact) : WEFT_NO_RANK;
}

static const char *fetch(struct directory *directory, struct contact *contact)
{
    const struct adapter *const adapter = CONTAINER_OF(directory, struct adapter, directory);
    struct address address;
    const char *why = NULL;
    if (adapter->ranks->fetch(adapter->ranks, rank_of(directory, contact), &address, &why) !=
        FETCH_DONE)
        return why;
    return assign(adapter->path, contact, &address);
}

static void recognize(struct directory *directory, const struct address *address)
{
    const struct adapter *const adapter = CONTAINER_OF(directory, struct adapter, directory);
    struct contact *const contact =
        adapter->path->up->by_rank(adapter->path, adapter->ranks->rank_of(adapter->ranks, address));
    if (contact && !contact->indexed && !contact->closed)
        assign(adapter->path, contact, address);
}

static void close_directory(struct directory *directory)
{
    struct adapter *const adapter = CONTAINER_OF(directory, struct adapter, directory);
    adapter->ranks->close(adapter->ranks);
    free(adapter);
}

static int list_ranks(weft_endpoint *endpoint, const struct rank_directory *ranks)
{
    struct address own;
    memcpy(endpoint->path->badge, ranks->rank_mac, BADGE_SIZE);
    path_address(endpoint->path, &own);
    if (sessions_add_ranks(endpoint->sessions, ranks->size) != WEFT_OK)
        return WEFT_ERR_MEMORY;
    struct contact *const self = sessions_contact(endpoint->sessions, ranks->rank);
    return self && !assign(endpoint->path, self, &own) ? WEFT_OK : FAIL_MEMORY();
}

int endpoint_set_directory(weft_endpoint *endpoint, struct rank_directory *directory)
{
    endpoint_lock(endpoint);
    const bool has_peers = sessions_count(endpoint->sessions) > 0;
    struct adapter *const adapter = has_peers ? NULL : malloc(sizeof *adapter);
    if (!adapter) {
        directory->close(directory);
        return endpoint_leave(endpoint, has_peers ? fail_early_peer() : FAIL_MEMORY());
    }
    *adapter =
        (struct adapter){{fetch, recognize, rank_of, close_directory}, directory, endpoint->path};
    endpoint->path->directory = &adapter->directory;
    return endpoint_leave(endpoint, list_ranks(endpoint, directory));
}

/* ---- The control endpoint ---- */

int control_listen(weft_endpoint *control, const struct server_name *name, weft_endpoint *endpoint)
{
    struct lookup_result resolved;
    lookup_now(name, &resolved);
    endpoint_lock(endpoint);
    const int error = path_listen_as(control->path, name, &resolved, endpoint->path);
    if (resolved.count > 0)
        path_prefer(endpoint->path, &resolved.addresses[0]);
    return endpoint_leave(endpoint, error);
}

void control_stop_accepting(weft_endpoint *control)
{
    control->path->closing = true;
}

bool control_saw_wrong_key(const weft_endpoint *control)
{
    return control->path->counters.wrong_keys > 0;
}

int control_add_root(weft_endpoint *control, const char *rendezvous)
{
    weft_peer root;
    sessions_set_ranks(control->sessions, 1);
    return weft_peer_add(control, rendezvous, &root);
}

void control_share_interface(weft_endpoint *control, weft_endpoint *endpoint)
{
    const struct link *const link = sessions_contact(control->sessions, 0)->link;
    const struct interface *const interface =
        link ? interface_with_index(&control->path->interfaces, link->route.device) : NULL;
    if (!interface)
        return;
    endpoint_lock(endpoint);
    path_prefer(endpoint->path, &interface->address);
    endpoint_unlock(endpoint);
}
