/* One host of a job as `weft run` sees it: the ssh that leads there, and the agent at its end. */
#ifndef TOOLS_RUN_REMOTE_H
#define TOOLS_RUN_REMOTE_H

#include "hosts.h"
#include "ssh_channel.h"
#include "supervisor.h"

#include <netinet/in.h>

/* What the command line asks for. */
struct request {
    struct hosts hosts;
    uint32_t size;
    char **program;
    const char *ssh, *weft, *rendezvous; /* NULL unless given */
    const char **exports;                /* names of variables, and then NULL */
    double host_timeout;
    struct grace grace;
    bool tags, oversubscribe;
    bool names_hosts;
};

enum remote_state { REMOTE_SPAWNED, REMOTE_PREPARING, REMOTE_READY, REMOTE_GONE };

struct remote {
    const struct host *host;
    enum remote_state state;
    bool is_here;  /* so that there is no ssh */
    pid_t pid;     /* 0 once it has been reaped */
    bool explains; /* its exit status would add to its trouble */
    struct ssh_channel channel;
    uint64_t spawned_at; /* by running_time() */
    int64_t lag;         /* the least by which our clock has been ahead of a message's time */
    uint16_t port;
    char client[INET6_ADDRSTRLEN], server[INET6_ADDRSTRLEN]; /* ssh's two ends; "" if of no use */
    char trouble[192]; /* why it is gone, if it should not be */
};

/* On failure it is gone at once. */
void remote_spawn(struct remote *remote, const struct request *request,
                  const struct signals *signals);

/* Like ssh_channel_receive(). Takes the agent through its banner and preparation on the way. */
bool remote_receive(struct remote *remote, const struct request *request, struct message *message);

/* Says whether it has just been found gone, which is no trouble if it was `dismissed`. */
bool remote_check(struct remote *remote, const struct request *request, bool dismissed);
void remote_drop(struct remote *remote);

/* Waits for its ssh until `deadline` and then kills it. Prints its trouble, and says if it had any.
 */
bool remote_finish(struct remote *remote, uint64_t deadline);

/* Where the others will find rank 0, once all are ready; "" if its agent has settled that. */
void choose_rendezvous(const struct remote *remotes, const struct request *request, char *text,
                       size_t capacity);

#endif
