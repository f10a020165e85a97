/* Slurm lists a job's nodes by NodeName, which need not be a host's name. Only Slurm knows the
 * address then, and scontrol is its one interface that stays the same between releases. */
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "job/job.h"

/* Returns the descriptor of its output, or -1. */
static int start_scontrol(const char *node, pid_t *child)
{
    const char *const command[] = {"scontrol", "--oneliner", "--", "show", "node", node, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];
    if (WITH_STDIO_HELD(pipe2(ends, O_CLOEXEC)) != 0)
        return -1;
    posix_spawn_file_actions_init(&actions);
    const bool started =
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO) == 0 &&
        posix_spawnp(child, command[0], &actions, NULL, (char *const *)command, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!started)
        close(ends[0]);
    return started ? ends[0] : -1;
}

static bool ask_for_address(const char *node, uint64_t deadline, char address[SERVER_NAME_SIZE])
{
    char said[8192];
    size_t length = 0;
    pid_t child;
    struct pollfd output = {start_scontrol(node, &child), POLLIN, 0};
    if (output.fd < 0)
        return false;
    for (ssize_t got = 1; got > 0 && join_time() < deadline;)
        if (poll(&output, 1, milliseconds_until(deadline)) > 0 &&
            (got = read(output.fd, said + length, sizeof said - 1 - length)) > 0)
            length += (size_t)got;
    close(output.fd);
    if (waitpid(child, NULL, WNOHANG) == 0 && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    said[length] = '\0';
    const char *const field = strstr(said, " NodeAddr=");
    _Static_assert(SERVER_NAME_SIZE > 255, "the address fits");
    return field && sscanf(field, " NodeAddr=%255s", address) == 1;
}

void slurm_locate_root(struct bootstrap *bootstrap)
{
    struct server_name *const root = &bootstrap->rendezvous;
    struct lookup_result resolved;
    char address[SERVER_NAME_SIZE];
    lookup_now(root, &resolved);
    /* A set-user-ID program must not run what its caller's PATH names. */
    if (!resolved.failure || !secure_getenv("PATH"))
        return;
    if (ask_for_address(root->host, bootstrap->deadline, address))
        memcpy(root->host, address, sizeof address);
    else
        log_line(bootstrap->settings->log, WEFT_LOG_WARN,
                 "rank 0's node %s is no known host, and `scontrol show node` gives no address for "
                 "it. If the join times out, set WEFT_RENDEZVOUS to that node's HOST:PORT.",
                 quoted(root->host).text);
}
