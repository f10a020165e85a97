/* One host of a job as `weft run` sees it. Only the agent's own name passes through the remote
 * shell: the program, its arguments and the key go over the channel. */
#include "remote.h"
#include "base/secret.h"
#include "ending.h"
#include "variables.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft.h>

#define TROUBLE(remote, ...) snprintf((remote)->trouble, sizeof((remote)->trouble), __VA_ARGS__)

enum { LOGIN_TIMEOUTS = 4, BANNER_MAX = 1 << 20 };

/* Whether it names or is an address that means nothing to another host. */
static bool is_loopback(const char *name)
{
    return strcasecmp(name, "localhost") == 0 || strncmp(name, "127.", 4) == 0 ||
           strcmp(name, "::1") == 0;
}

static bool is_this_host(const char *name)
{
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    return is_loopback(name) || strcasecmp(name, own) == 0;
}

/* ---- Calling ---- */

/* In single quotes, which every login shell reads alike. */
static char *agent_command(const char *weft)
{
    char *const command = must_have(malloc(4 * strlen(weft) + 32)),
                *end = stpcpy(command, "exec '");
    for (; *weft; weft++)
        end = stpcpy(end, *weft == '\'' ? "'\\''" : (char[]){*weft, '\0'});
    stpcpy(end, "' run --agent");
    return command;
}

/* A signal to the whole group must not end ssh, which takes it to the ranks. Returns on failure. */
static void become_ssh(const struct remote *remote, const struct request *request,
                       const struct signals *signals)
{
    char own[PATH_MAX] = "", *script;
    prctl(PR_SET_PDEATHSIG, SIGNAL_HURRY);
    set_group_signals(SIG_IGN);
    signal(SIGNAL_HURRY, SIG_DFL);
    signal(SIGTTIN, SIG_DFL);
    sigprocmask(SIG_SETMASK, &signals->original, NULL);
    unsetenv("SSH_CONNECTION");
    if (readlink("/proc/self/exe", own, sizeof own - 1) <= 0)
        strcpy(own, "weft");
    if (remote->is_here) {
        execlp(own, own, "run", "--agent", (char *)NULL);
        return;
    }
    unsetenv("WEFT_KEY");
    if ((request->ssh ? asprintf(&script, "exec %s \"$@\"", request->ssh)
                      : asprintf(&script, "exec ssh -T -x -oConnectTimeout=%d \"$@\"",
                                 (int)request->host_timeout)) >= 0)
        execl("/bin/sh", "sh", "-c", script, "weft run", remote->host->name,
              agent_command(request->weft ? request->weft : own), (char *)NULL);
}

void remote_spawn(struct remote *remote, const struct request *request,
                  const struct signals *signals)
{
    int down[2] = {-1, -1}, up[2] = {-1, -1};
    remote->is_here = !request->ssh && is_this_host(remote->host->name);
    remote->spawned_at = running_time();
    remote->lag = INT64_MAX;
    const pid_t pid = pipe2(down, O_CLOEXEC) == 0 && pipe2(up, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid == 0) {
        if (dup2(down[0], STDIN_FILENO) >= 0 && dup2(up[1], STDOUT_FILENO) >= 0)
            become_ssh(remote, request, signals);
        _exit(EXIT_CANNOT_EXECUTE);
    }
    if (pid < 0)
        TROUBLE(remote, "cannot start the ranks on %.64s: %s", remote->host->name, strerror(errno));
    remote->pid = MAX(pid, 0);
    close(down[0]);
    close(up[1]);
    ssh_channel_open(&remote->channel, up[0], down[1]);
    remote->channel.ended = pid < 0;
}

/* ---- Preparing ---- */

static bool is_passed_on(const char *variable, const struct request *request)
{
    const size_t length = strcspn(variable, "=");
    for (const char **name = request->exports; *name; name++)
        if (strcspn(*name, "=") == length && strncmp(*name, variable, length) == 0)
            return true;
    return is_setting(variable);
}

static void send_job(struct remote *remote, const struct request *request)
{
    struct ssh_channel *const channel = &remote->channel;
    const char *const rendezvous = request->rendezvous;
    char directory[PATH_MAX];
    for (char **variable = environ; *variable; variable++)
        if (is_passed_on(*variable, request))
            ssh_channel_send_text(channel, MESSAGE_VARIABLE, *variable);
    for (const char **variable = request->exports; *variable; variable++)
        if (strchr(*variable, '='))
            ssh_channel_send_text(channel, MESSAGE_VARIABLE, *variable);
    for (char **argument = request->program; *argument; argument++)
        ssh_channel_send_text(channel, MESSAGE_ARGUMENT, *argument);
    if (!remote->is_here && getcwd(directory, sizeof directory))
        ssh_channel_send_text(channel, MESSAGE_DIRECTORY, directory);
    /* An agent on this host sees its pipe close when we end, so it need not guess from silence. */
    const double timeout = remote->is_here ? 0 : request->host_timeout;
    ssh_channel_send(channel,
                     (struct message){MESSAGE_TIMEOUT, .value = (int32_t)(timeout * 1000)});
    ssh_channel_send(channel, (struct message){MESSAGE_GRACE, 0,
                                               (int32_t)(request->grace.otherwise / MILLISECOND)});
    ssh_channel_send(
        channel,
        (struct message){MESSAGE_GRACE, 1, (int32_t)(request->grace.after_sigterm / MILLISECOND)});
    if (isatty(STDERR_FILENO))
        ssh_channel_send(channel, (struct message){MESSAGE_TERMINAL});
    ssh_channel_send(channel, (struct message){MESSAGE_PREPARE, remote->host->first,
                                               (int32_t)remote->host->count,
                                               rendezvous ? (uint32_t)strlen(rendezvous) : 0,
                                               .bytes = rendezvous});
}

/* What a login script prints before the banner goes to standard error. */
static void await_banner(struct remote *remote, const struct request *request)
{
    struct evbuffer *const received = remote->channel.received;
    for (char *line; remote->state == REMOTE_SPAWNED && !*remote->trouble &&
                     (line = evbuffer_readln(received, NULL, EVBUFFER_EOL_LF));
         free(line)) {
        const char *const banner = strstr(line, BANNER);
        if (!banner) {
            fprintf(stderr, "%s\n", line);
        } else if (strcmp(banner + strlen(BANNER), weft_version()) != 0) {
            TROUBLE(remote,
                    "%.64s has another weft than %s, or its ssh made a terminal. Install the same, "
                    "or name it with --weft",
                    remote->host->name, weft_version());
        } else {
            remote->state = REMOTE_PREPARING;
            send_job(remote, request);
        }
    }
    if (remote->state == REMOTE_SPAWNED && evbuffer_get_length(received) > BANNER_MAX)
        remote->channel.ended = remote->channel.garbled = true;
}

static void keep_if_useful(char address[INET6_ADDRSTRLEN])
{
    struct in6_addr parsed;
    if (is_loopback(address) ||
        inet_pton(strchr(address, ':') ? AF_INET6 : AF_INET, address, &parsed) != 1)
        *address = '\0';
}

bool remote_receive(struct remote *remote, const struct request *request, struct message *message)
{
    if (remote->state == REMOTE_SPAWNED)
        await_banner(remote, request);
    if (remote->state == REMOTE_SPAWNED || remote->state == REMOTE_GONE ||
        !ssh_channel_receive(&remote->channel, message))
        return false;
    remote->lag = MIN(remote->lag, (int64_t)(clock_now() - message->time));
    if (message->kind == MESSAGE_READY) {
        remote->state = REMOTE_READY;
        remote->port = (uint16_t)message->value;
        sscanf(message->bytes, "%45s %*s %45s", remote->client, remote->server);
        keep_if_useful(remote->client);
        keep_if_useful(remote->server);
    }
    if ((message->kind == MESSAGE_OUTPUT || message->kind == MESSAGE_ENDED) &&
        message->rank - remote->host->first >= remote->host->count)
        remote->channel.ended = remote->channel.garbled = true;
    return !remote->channel.garbled;
}

/* A name may be only ssh's alias, so an address by which ssh has just connected is better. */
void choose_rendezvous(const struct remote *remotes, const struct request *request, char *text,
                       size_t capacity)
{
    char own[HOST_NAME_MAX + 1] = "";
    if (request->rendezvous || request->hosts.count == 1) {
        snprintf(text, capacity, "%s", request->rendezvous ? request->rendezvous : "");
        return;
    }
    const char *host = remotes[0].server;
    for (uint32_t i = 1; remotes[0].is_here && !*host && i < request->hosts.count; i++)
        host = remotes[i].client;
    if (!*host)
        host = host_machine(remotes[0].host);
    if (remotes[0].is_here && is_loopback(host) && gethostname(own, sizeof own - 1) == 0)
        host = own;
    snprintf(text, capacity, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, remotes[0].port);
}

/* ---- Ending ---- */

void remote_drop(struct remote *remote)
{
    if (remote->state == REMOTE_GONE)
        return;
    if (remote->pid && !remote->channel.ended)
        kill(remote->pid, SIGNAL_HURRY);
    remote->state = REMOTE_GONE;
    ssh_channel_close(&remote->channel);
}

bool remote_check(struct remote *remote, const struct request *request, bool dismissed)
{
    const struct ssh_channel *const channel = &remote->channel;
    const bool called = remote->state == REMOTE_SPAWNED;
    const double limit = request->host_timeout * (called ? LOGIN_TIMEOUTS : 1);
    const char *const what = remote->state == REMOTE_READY ? "lost" : "cannot start the ranks on";
    if (remote->state == REMOTE_GONE)
        return false;
    if (*remote->trouble || (channel->ended && dismissed && !channel->garbled))
        ; /* there is nothing to add */
    else if (channel->garbled)
        TROUBLE(remote, "%s %.64s: something other than weft wrote to its connection", what,
                remote->host->name);
    else if (channel->ended)
        TROUBLE(remote, "%s %.64s: the connection ended", what, remote->host->name);
    else if ((double)(running_time() - (called ? remote->spawned_at : channel->silent_since)) >
             limit * SECOND)
        TROUBLE(remote, "%s %.64s: no answer for %g s. If it is only slow, raise --host-timeout",
                what, remote->host->name, limit);
    else
        return false;
    remote->explains = channel->ended && !channel->garbled;
    remote_drop(remote);
    return true;
}

bool remote_finish(struct remote *remote, uint64_t deadline)
{
    int status = 0;
    while (remote->pid && waitpid(remote->pid, &status, WNOHANG) == 0) {
        if (running_time() >= deadline) {
            kill(remote->pid, SIGKILL);
            remote->explains = false;
        }
        usleep(1000);
    }
    if (!*remote->trouble)
        return false;
    fprintf(stderr, "weft run: %s", shown_text(remote->trouble).text);
    if (remote->explains && WIFSIGNALED(status))
        fprintf(stderr, " by signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    else if (remote->explains && remote->pid)
        fprintf(stderr, " with status %d%s", WEXITSTATUS(status),
                WEXITSTATUS(status) == EXIT_NOT_FOUND
                    ? ". Check --ssh, and that weft has the same path there, or name it with --weft"
                    : "");
    fputc('\n', stderr);
    return true;
}
