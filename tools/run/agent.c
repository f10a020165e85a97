/* `weft run --agent`: starts one host's ranks under a supervisor, passes on their streams and their
 * endings, and ends them when it is told to or when `weft run` has gone or fallen silent. */
#include "agent.h"
#include "../command.h"
#include "descendants.h"
#include "ending.h"
#include "hosts.h"
#include "ssh_channel.h"
#include "supervisor.h"
#include "variables.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft.h>

#define FIRST_PATIENCE (60 * SECOND)
enum { LAST_READS_MAX = 16 };
enum { WATCH_SIGNALS = 2, WATCH_REPORTS, WATCH_INPUT, WATCH_STREAMS };

struct stream {
    int descriptor;
    struct evbuffer *held; /* the start of a line */
    uint64_t held_since;
};

struct agent {
    struct ssh_channel channel;
    struct signals signals;
    int signal_queue;
    uint64_t patience; /* 0 for no limit */
    char **program;
    size_t arguments;
    struct share share;

    pid_t supervisor;       /* 0 unless it is running */
    int reports, input;     /* our ends, or -1 */
    struct evbuffer *typed; /* for rank 0 */
    bool typed_all;
    struct stream *streams; /* two for each rank */
    size_t stream_count, turn;
    enum stop_reason stopping;
    bool failed, suspended, shows_progress;
};

static _Noreturn void give_up(const char *verb)
{
    fprintf(stderr, "weft run: cannot %s: %s\n", verb, strerror(errno));
    _exit(EXIT_FAILURE);
}

static void drop(int *descriptor)
{
    close(*descriptor);
    *descriptor = -1;
}

/* ---- Starting and stopping ---- */

/* Returns our end, which does not block. */
static int make_pipe(int *theirs, bool we_read)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        give_up("make the ranks' pipes");
    *theirs = ends[we_read];
    fcntl(ends[!we_read], F_SETFL, O_NONBLOCK);
    return ends[!we_read];
}

static void start(struct agent *agent)
{
    struct share *const share = &agent->share;
    const pid_t self = getpid();
    raise_descriptor_limit();
    agent->stream_count = 2 * (size_t)share->count;
    agent->streams = must_have(calloc(agent->stream_count, sizeof *agent->streams));
    share->outputs = must_have(calloc(share->count, sizeof *share->outputs));
    agent->reports = make_pipe(&share->reports, true);
    agent->input = make_pipe(&share->input, false);
    for (size_t i = 0; i < agent->stream_count; i++)
        agent->streams[i] = (struct stream){make_pipe(&share->outputs[i / 2][i % 2], true),
                                            must_have(evbuffer_new())};
    if (agent->shows_progress && share->first == 0)
        export_progress_pipe(share->outputs[0][1]);
    agent->supervisor = fork();
    if (agent->supervisor < 0)
        give_up("fork");
    if (agent->supervisor == 0) {
        close(agent->input);
        supervise_share(share, agent->program, &agent->signals, self);
    }
    close(share->reports);
    close(share->input);
    for (size_t i = 0; i < agent->stream_count; i++)
        close(share->outputs[i / 2][i % 2]);
}

/* A job that succeeds leaves its background processes alone, so then only the supervisor goes. */
static void stop(struct agent *agent, enum stop_reason reason)
{
    static const int signals[] = {[STOP_SUCCEEDED] = SIGKILL,
                                  [STOP_FAILED] = SIGINT,
                                  [STOP_TERMINATED] = SIGTERM,
                                  [STOP_HURRIED] = SIGNAL_HURRY};
    if (reason <= agent->stopping || reason > STOP_HURRIED)
        return;
    if (agent->supervisor)
        kill(agent->supervisor, signals[reason]);
    agent->stopping = reason;
}

static void relay(struct agent *agent, enum relayed_signal relayed)
{
    const bool forwarded = relayed == RELAYED_USR1 || relayed == RELAYED_USR2;
    if (!forwarded)
        agent->suspended = relayed == RELAYED_STOP;
    if (agent->supervisor && forwarded)
        kill(agent->supervisor, relayed == RELAYED_USR1 ? SIGUSR1 : SIGUSR2);
    else if (agent->supervisor)
        signal_descendants(agent->supervisor, agent->suspended ? SIGSTOP : SIGCONT);
}

static void on_signal(struct agent *agent)
{
    struct signalfd_siginfo signal;
    if (read(agent->signal_queue, &signal, sizeof signal) != sizeof signal ||
        is_forwarded((int)signal.ssi_signo)) /* `weft run` has got it too, and relays it */
        return;
    if (agent->supervisor && waitpid(agent->supervisor, NULL, WNOHANG) > 0)
        agent->supervisor = 0;
    else if (signal.ssi_signo == SIGCHLD)
        return;
    agent->failed |= !agent->stopping;
    stop(agent, signal.ssi_signo == SIGTERM ? STOP_TERMINATED : STOP_FAILED);
}

/* ---- Orders ---- */

static void prepare(struct agent *agent, const struct message *order)
{
    const char *const size = getenv("WEFT_SIZE"), *const ssh = getenv("SSH_CONNECTION");
    const bool reserves = order->rank == 0 && order->length == 0;
    const bool alone = size && strtol(size, NULL, 10) == order->value;
    const uint16_t port = reserves ? reserve_rendezvous(alone) : 0;
    if ((reserves && !port) || !export_exit_notice())
        _exit(EXIT_FAILURE);
    agent->share.first = order->rank;
    agent->share.count = (uint32_t)order->value;
    add_own_folder_to_path();
    ssh_channel_send(&agent->channel,
                     (struct message){MESSAGE_READY, .value = port,
                                      .length = ssh ? (uint32_t)strlen(ssh) : 0, .bytes = ssh});
}

static void enter(const char *directory)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    if (chdir(directory) == 0)
        setenv("PWD", directory, 1);
    else
        fprintf(stderr, "weft run: the ranks on %s start in the login directory, not \"%s\": %s\n",
                host, directory, strerror(errno));
}

static void obey(struct agent *agent, const struct message *order)
{
    if (order->kind == MESSAGE_VARIABLE) {
        putenv(must_have(strdup(order->bytes)));
    } else if (order->kind == MESSAGE_ARGUMENT) {
        agent->program =
            must_have(reallocarray(agent->program, agent->arguments + 2, sizeof(char *)));
        agent->program[agent->arguments++] = must_have(strdup(order->bytes));
        agent->program[agent->arguments] = NULL;
    } else if (order->kind == MESSAGE_DIRECTORY) {
        enter(order->bytes);
    } else if (order->kind == MESSAGE_TIMEOUT) {
        agent->patience = (uint32_t)order->value * MILLISECOND;
    } else if (order->kind == MESSAGE_GRACE) {
        struct grace *const grace = &agent->share.grace;
        *(order->rank ? &grace->after_sigterm : &grace->otherwise) =
            (uint32_t)order->value * MILLISECOND;
    } else if (order->kind == MESSAGE_TERMINAL) {
        agent->shows_progress = true;
    } else if (order->kind == MESSAGE_PREPARE && order->value > 0 && order->value <= RANKS_MAX) {
        prepare(agent, order);
    } else if (order->kind == MESSAGE_START && agent->program && agent->share.count &&
               !agent->streams) {
        if (order->length > 0)
            setenv("WEFT_RENDEZVOUS", order->bytes, 1);
        start(agent);
    } else if (order->kind == MESSAGE_INPUT && agent->input >= 0) {
        agent->typed_all = order->length == 0;
        if (evbuffer_add(agent->typed, order->bytes, order->length) != 0)
            must_have(NULL);
    } else if (order->kind == MESSAGE_NOTICE) {
        post_exit_notice(order->rank);
    } else if (order->kind == MESSAGE_SIGNAL) {
        relay(agent, (enum relayed_signal)order->value);
    } else if (order->kind == MESSAGE_STOP) {
        stop(agent, (enum stop_reason)order->value);
    }
}

/* ---- The ranks' streams ---- */

static void pass_on(struct agent *agent, size_t index, size_t length)
{
    struct evbuffer *const held = agent->streams[index].held;
    if (length == 0)
        return;
    ssh_channel_send(
        &agent->channel,
        (struct message){MESSAGE_OUTPUT, agent->share.first + (uint32_t)index / 2,
                         index % 2 ? STDERR_FILENO : STDOUT_FILENO, (uint32_t)length,
                         .bytes = must_have(evbuffer_pullup(held, (ev_ssize_t)length))});
    evbuffer_drain(held, length);
}

/* Whole lines go at once, so that those of two ranks do not mix. Returns whether any bytes came. */
static bool collect(struct agent *agent, size_t index)
{
    struct stream *const stream = &agent->streams[index];
    char bytes[CHUNK_MAX];
    const ssize_t count = read(stream->descriptor, bytes, sizeof bytes);
    if (count == 0)
        drop(&stream->descriptor);
    if (count <= 0)
        return false;
    const char *const newline = memrchr(bytes, '\n', (size_t)count);
    const size_t before = evbuffer_get_length(stream->held);
    if (evbuffer_add(stream->held, bytes, (size_t)count) != 0)
        must_have(NULL);
    if (newline || before == 0)
        stream->held_since = clock_now();
    if (newline || before + (size_t)count >= CHUNK_MAX)
        pass_on(agent, index, before + (size_t)(newline ? newline + 1 - bytes : count));
    return true;
}

/* The rest of a line that is still to be read is waited for, but a prompt is not. */
static void move_streams(struct agent *agent, const struct pollfd *watched)
{
    const uint64_t stale = clock_now() - TICK_MS * MILLISECOND;
    const size_t first = agent->turn;
    for (size_t i = 0; i < agent->stream_count && agent->channel.in_flight < WINDOW; i++) {
        const size_t index = (first + i) % agent->stream_count;
        const struct stream *const stream = &agent->streams[index];
        if (watched[index].revents && collect(agent, index))
            agent->turn = index + 1;
        else if (stream->descriptor < 0 || (watched[index].fd >= 0 && stream->held_since < stale))
            pass_on(agent, index, evbuffer_get_length(stream->held));
    }
}

static void move_input(struct agent *agent, const struct pollfd *watched)
{
    if (watched->revents && evbuffer_write(agent->typed, agent->input) < 0 && errno != EAGAIN)
        drop(&agent->input);
    if (agent->input >= 0 && agent->typed_all && evbuffer_get_length(agent->typed) == 0)
        drop(&agent->input);
}

static void pass_on_report(struct agent *agent)
{
    struct ending ending;
    if (read(agent->reports, &ending, sizeof ending) == sizeof ending)
        ssh_channel_send(&agent->channel, (struct message){MESSAGE_ENDED, ending.rank,
                                                           ending.status, .time = ending.time});
    else
        drop(&agent->reports);
}

/* ---- The loop ---- */

static void take_turn(struct agent *agent)
{
    static struct pollfd watched[WATCH_STREAMS + 2 * RANKS_MAX];
    struct ssh_channel *const channel = &agent->channel;
    const bool has_input = evbuffer_get_length(agent->typed) > 0;
    ssh_channel_keep_up(channel, agent->input >= 0 && !has_input);
    ssh_channel_watch(channel, watched);
    watched[WATCH_SIGNALS] = (struct pollfd){agent->signal_queue, POLLIN, 0};
    watched[WATCH_REPORTS] = (struct pollfd){agent->reports, POLLIN, 0};
    watched[WATCH_INPUT] = (struct pollfd){has_input ? agent->input : -1, POLLOUT, 0};
    for (size_t i = 0; i < agent->stream_count; i++)
        watched[WATCH_STREAMS + i] = (struct pollfd){
            channel->in_flight < WINDOW ? agent->streams[i].descriptor : -1, POLLIN, 0};
    poll(watched, WATCH_STREAMS + agent->stream_count, TICK_MS);

    if (watched[WATCH_REPORTS].revents)
        pass_on_report(agent);
    if (watched[WATCH_SIGNALS].revents)
        on_signal(agent);
    move_input(agent, &watched[WATCH_INPUT]);
    move_streams(agent, watched + WATCH_STREAMS);
    ssh_channel_move(channel, watched);
    for (struct message order; ssh_channel_receive(channel, &order);)
        obey(agent, &order);
    const uint64_t silence = running_time() - channel->silent_since;
    channel->ended |= agent->patience && !agent->suspended && silence > agent->patience;
    if (channel->ended) {
        channel->in_flight = 0; /* output is dropped, and must not block a rank in its grace */
        stop(agent, STOP_FAILED);
    }
}

/* What the ranks left in their pipes. A background process may go on writing for ever. */
static void say_last_words(struct agent *agent)
{
    for (size_t i = 0; i < agent->stream_count; i++) {
        for (int reads = 0; reads < LAST_READS_MAX && collect(agent, i);)
            reads++;
        pass_on(agent, i, evbuffer_get_length(agent->streams[i].held));
    }
    agent->stream_count = 0;
    while (!agent->channel.ended && evbuffer_get_length(agent->channel.unsent) > 0)
        take_turn(agent);
}

int be_agent(void)
{
    /* Its memory lasts as long as the process. */
    static struct agent agent = {.patience = FIRST_PATIENCE, .reports = -1, .input = -1};
    /* One that was started without ssh is still in the user's process group, and ignores these. */
    setsid();
    set_group_signals(SIG_DFL);
    block_signals(&agent.signals);
    agent.signal_queue = signalfd(-1, &agent.signals.watched, SFD_CLOEXEC);
    if (agent.signal_queue < 0)
        give_up("watch signals");
    agent.typed = must_have(evbuffer_new());
    ssh_channel_open(&agent.channel, STDIN_FILENO, STDOUT_FILENO);
    evbuffer_add_printf(agent.channel.unsent, BANNER "%s\n", weft_version());
    while (!agent.stopping || agent.supervisor)
        take_turn(&agent);
    remove_exit_notice();
    say_last_words(&agent);
    return agent.failed || agent.channel.garbled ? EXIT_FAILURE : EXIT_SUCCESS;
}
