/* What lib/job needs of an endpoint beyond weft.h. */
#include "endpoint/hooks.h"

#include <stdlib.h>

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"
#include "message/engine.h"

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
    if (endpoint->joining || peer_count(endpoint->engine) > 0)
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
    if (job && job->local_size < job->size)
        calls_use_broker(endpoint->path, &endpoint->engine->peers[0]->session.contact, job->size);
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
    int status = peer_add(endpoint->engine, address, &peer);
    if (status == WEFT_OK && peer != rank)
        status = fail_early_peer();
    if (status == WEFT_OK)
        endpoint->engine->ranks = rank + 1;
    return endpoint_leave(endpoint, status);
}

/* ---- A rank_directory as the path layer's directory of contacts ---- */

struct adapter {
    struct directory directory;
    struct rank_directory *ranks;
    struct engine *engine;
};

static const char *assign(struct path *path, struct contact *contact, const struct address *address)
{
    if (contact_find_open(path, &address->guid))
        return "it was added as another peer too, by an address that does not show its rank";
    return contact_set_address(path, contact, address) == WEFT_OK ? NULL : "out of memory";
}

static uint32_t rank_of(const struct directory *directory, const struct contact *contact)
{
    if (!contact)
        return CONTAINER_OF(directory, struct adapter, directory)->ranks->rank;
    return contact->listed ? CONTAINER_OF(contact, struct peer, session.contact)->number
                           : WEFT_NO_RANK;
}

static struct contact *contact_of(const struct directory *directory, uint32_t rank)
{
    const struct adapter *const adapter = CONTAINER_OF(directory, struct adapter, directory);
    struct peer *const peer = rank < adapter->ranks->size ? peer_find(adapter->engine, rank) : NULL;
    return peer ? &peer->session.contact : NULL;
}

static const char *fetch(struct directory *directory, struct contact *contact)
{
    const struct adapter *const adapter = CONTAINER_OF(directory, struct adapter, directory);
    struct address address;
    const char *why = NULL;
    if (adapter->ranks->fetch(adapter->ranks, rank_of(directory, contact), &address, &why) !=
        FETCH_DONE)
        return why;
    return assign(&adapter->engine->sessions.path, contact, &address);
}

static void recognize(struct directory *directory, const struct address *address)
{
    const struct adapter *const adapter = CONTAINER_OF(directory, struct adapter, directory);
    struct contact *const contact =
        contact_of(directory, adapter->ranks->rank_of(adapter->ranks, address));
    if (contact && !contact->indexed && !contact->closed)
        assign(&adapter->engine->sessions.path, contact, address);
}

static void close_directory(struct directory *directory)
{
    struct adapter *const adapter = CONTAINER_OF(directory, struct adapter, directory);
    adapter->ranks->close(adapter->ranks);
    free(adapter);
}

static int list_ranks(struct engine *engine, const struct rank_directory *ranks)
{
    struct path *const path = &engine->sessions.path;
    struct address own;
    memcpy(path->badge, ranks->rank_mac, BADGE_SIZE);
    path_address(path, &own);
    engine->ranks = ranks->size;
    for (uint32_t rank = 0; rank < ranks->size; rank++) {
        struct peer *const peer = peer_create(engine);
        if (!peer || (rank == ranks->rank && assign(path, &peer->session.contact, &own)))
            return FAIL_MEMORY();
        peer->session.contact.listed = true;
    }
    return WEFT_OK;
}

int endpoint_set_directory(weft_endpoint *endpoint, struct rank_directory *directory)
{
    struct engine *const engine = endpoint->engine;
    endpoint_lock(endpoint);
    struct adapter *const adapter = peer_count(engine) == 0 ? malloc(sizeof *adapter) : NULL;
    if (!adapter) {
        directory->close(directory);
        return endpoint_leave(endpoint, peer_count(engine) > 0 ? fail_early_peer() : FAIL_MEMORY());
    }
    *adapter = (struct adapter){
        {fetch, recognize, rank_of, contact_of, close_directory}, directory, engine};
    endpoint->path->directory = &adapter->directory;
    return endpoint_leave(endpoint, list_ranks(engine, directory));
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
    control->engine->ranks = 1;
    return weft_peer_add(control, rendezvous, &root);
}

void control_share_interface(weft_endpoint *control, weft_endpoint *endpoint)
{
    const struct link *const link = peer_find(control->engine, 0)->session.contact.link;
    const struct interface *const interface =
        link ? interface_with_index(&control->path->interfaces, link->route.device) : NULL;
    if (!interface)
        return;
    endpoint_lock(endpoint);
    path_prefer(endpoint->path, &interface->address);
    endpoint_unlock(endpoint);
}
