/* What lib/job needs of an endpoint beyond weft.h. Each call takes the endpoint's lock itself. */
#pragma once

#include "net/net.h"

/* Takes over the settings, even when it fails. */
int endpoint_open(struct settings *settings, weft_endpoint **opened);
struct settings *endpoint_settings(weft_endpoint *endpoint);
void endpoint_address(weft_endpoint *endpoint, struct address *address);
/* The file of one of weft's own modules. */
void endpoint_locate_module(const char *name, struct text *file);

/* ---- On the program's endpoint ---- */

/* Checks the arguments of weft_join. If it succeeds, endpoint_end_join() must follow. */
int endpoint_begin_join(weft_endpoint *endpoint, const weft_job *job);
/* `job` is NULL after a failure. */
void endpoint_end_join(weft_endpoint *endpoint, const weft_job *job);
/* Until this thread's deadline, but no more than `most`. */
uint64_t endpoint_time_left(weft_endpoint *endpoint, uint64_t most);
/* weft_close will call this first, while the endpoint still works. */
void endpoint_on_close(weft_endpoint *endpoint, void (*call)(void *context), void *context);
/* Makes rank N peer N. The endpoint takes over the directory, even when it fails. */
int endpoint_set_directory(weft_endpoint *endpoint, struct rank_directory *directory);

/* ---- On the control endpoint of a rendezvous, with no progress thread unless it only listens ----
 */

/* Listens at `name`, on the interfaces that `endpoint` may use. Returns 0 or an errno. */
int control_listen(weft_endpoint *control, const struct server_name *name, weft_endpoint *endpoint);
void control_stop_accepting(weft_endpoint *control);
bool control_saw_wrong_key(const weft_endpoint *control);
/* Adds the root as peer 0, which errors then call rank 0. */
int control_add_root(weft_endpoint *control, const char *rendezvous);
/* Has `endpoint` advertise the interface that reached the root: it leads to the job's hosts. */
void control_share_interface(weft_endpoint *control, weft_endpoint *endpoint);
