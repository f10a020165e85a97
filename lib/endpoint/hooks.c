/* What lib/job needs of an endpoint beyond weft.h. */
#include "endpoint/hooks.h"

#include "endpoint/arguments.h"
#include "endpoint/endpoint.h"

struct settings *endpoint_settings(weft_endpoint *endpoint)
{
    return &endpoint->base.settings;
}

void endpoint_address(weft_endpoint *endpoint, struct address *address)
{
    endpoint_lock(endpoint);
    connector_address(endpoint->connector, address);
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

/* After this, having peers rules out a second join. A join that added none may be retried. */
void endpoint_end_join(weft_endpoint *endpoint, const weft_job *job)
{
    endpoint_lock(endpoint);
    endpoint->joining = false;
    if (job) {
        endpoint->oversubscribed = launcher_oversubscribes(job->local_size);
        barrier_set_rank(endpoint->engine, job->rank);
    }
    struct connection *const broker =
        job && job->local_size < job->size ? sessions_connection(endpoint->sessions, 0) : NULL;
    if (broker)
        connector_use_broker(endpoint->connector, broker, job->size);
    endpoint_unlock(endpoint);
}

uint64_t endpoint_time_left(weft_endpoint *endpoint, uint64_t most)
{
    endpoint_lock(endpoint);
    const uint64_t deadline = deadline_of_thread(endpoint), now = clock_now();
    endpoint_unlock(endpoint);
    return MIN(most, MAX(deadline, now) - now);
}

void endpoint_on_close(weft_endpoint *endpoint, void (*call)(void *context), void *context)
{
    endpoint->on_close = call;
    endpoint->close_context = context;
}

static int list_ranks(weft_endpoint *endpoint, struct rank_directory *directory)
{
    struct address own;
    connector_use_directory(endpoint->connector, directory);
    connector_address(endpoint->connector, &own);
    if (sessions_add_ranks(endpoint->sessions, directory->size) != WEFT_OK)
        return WEFT_ERR_MEMORY;
    struct connection *const self = sessions_connection(endpoint->sessions, directory->rank);
    return self ? connection_set_address(self, &own) : FAIL_MEMORY();
}

int endpoint_set_directory(weft_endpoint *endpoint, struct rank_directory *directory)
{
    endpoint_lock(endpoint);
    if (sessions_count(endpoint->sessions) == 0)
        return endpoint_leave(endpoint, list_ranks(endpoint, directory));
    directory->close(directory);
    return endpoint_leave(endpoint,
                          FAIL(WEFT_ERR_STATE, "another peer came while the endpoint was joining. "
                                               "Join first, and give its address out afterwards."));
}

/* ---- The control endpoint ---- */

int control_listen(weft_endpoint *control, const struct server_name *name, weft_endpoint *endpoint)
{
    struct lookup_result resolved;
    lookup_now(name, &resolved);
    endpoint_lock(endpoint);
    endpoint_lock(control);
    const int error = connector_listen_as(control->connector, name, &resolved, endpoint->connector);
    endpoint_unlock(control);
    if (resolved.count > 0)
        connector_prefer(endpoint->connector, &resolved.addresses[0]);
    return endpoint_leave(endpoint, error);
}

void control_stop_accepting(weft_endpoint *control)
{
    connector_stop_accepting(control->connector);
}

bool control_saw_wrong_key(const weft_endpoint *control)
{
    return connector_saw_wrong_key(control->connector);
}

int control_add_root(weft_endpoint *control, const char *rendezvous)
{
    weft_peer root;
    sessions_set_ranks(control->sessions, 1);
    return weft_peer_add(control, rendezvous, &root);
}

void control_share_interface(weft_endpoint *control, weft_endpoint *endpoint)
{
    ip_address local;
    if (!connection_local_address(sessions_connection(control->sessions, 0), &local))
        return;
    endpoint_lock(endpoint);
    connector_prefer(endpoint->connector, &local);
    endpoint_unlock(endpoint);
}
