/* Runs a job through an agent on each of its hosts: starts the ranks once all hosts are ready,
 * prints their output, and stops all at the first trouble. */
#include "head.h"
#include "ending.h"
#include "printer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum { EXIT_HOST_LOST = 255 /* as ssh has it */ };
#define SSH_EXIT_TIME SECOND
enum { WATCH_SIGNALS, WATCH_INPUT, WATCH_PRINTER, WATCH_REMOTES };

struct head {
    const struct request *request;
    struct remote remotes[HOSTS_MAX], *end;
    struct printer printer;
    int signal_queue;
    bool started, input_ended;
    bool suspending; /* the agents are being told, and then we stop */
    enum stop_reason stopped;
    uint32_t running;

    struct ending cause;
    const struct host *failed_host;
    uint64_t stop_at; /* once something has failed */
    int interruption; /* the signal that asked the job to end, or 0 */
};

static void tell_all(struct head *head, struct message message)
{
    for (struct remote *remote = head->remotes; remote < head->end; remote++)
        ssh_channel_send(&remote->channel, message);
}

static uint32_t count_in(const struct head *head, enum remote_state state)
{
    uint32_t count = 0;
    for (const struct remote *remote = head->remotes; remote < head->end; remote++)
        count += remote->state == state;
    return count;
}

static void start(struct head *head)
{
    char rendezvous[HOST_NAME_BYTES + 16];
    choose_rendezvous(head->remotes, head->request, rendezvous, sizeof rendezvous);
    tell_all(head, (struct message){MESSAGE_START, .length = (uint32_t)strlen(rendezvous),
                                    .bytes = rendezvous});
    head->started = true;
}

static void stop(struct head *head, enum stop_reason reason)
{
    for (struct remote *remote = head->remotes; remote < head->end; remote++)
        if (remote->state == REMOTE_SPAWNED)
            remote_drop(remote);
    if (reason <= head->stopped)
        return;
    tell_all(head, (struct message){MESSAGE_STOP, .value = (int32_t)reason});
    head->stopped = reason;
}

static void relay(struct head *head, enum relayed_signal relayed)
{
    tell_all(head, (struct message){MESSAGE_SIGNAL, .value = (int32_t)relayed});
}

static void note_failure(struct head *head)
{
    if (!head->stop_at)
        head->stop_at = clock_now() + SETTLE_TIME;
}

/* Its time is taken to our clock, since a later failure may have had the quicker way here. */
static void on_ended(struct head *head, const struct remote *remote, const struct message *message)
{
    if (head->stopped)
        return;
    ending_weigh(&head->cause, &(struct ending){message->rank, message->value,
                                                message->time + (uint64_t)remote->lag});
    if (head->cause.rank == message->rank)
        head->failed_host = remote->host;
    if (message->value != 0)
        note_failure(head);
    else if (head->running == head->request->size)
        tell_all(head, (struct message){MESSAGE_NOTICE, message->rank});
    head->running--;
}

static void serve(struct head *head, struct remote *remote, const struct pollfd watched[2])
{
    if (remote->state == REMOTE_GONE)
        return;
    ssh_channel_move(&remote->channel, watched);
    for (struct message message; remote_receive(remote, head->request, &message);) {
        if (message.kind == MESSAGE_OUTPUT)
            printer_add(&head->printer, &message);
        else if (message.kind == MESSAGE_ENDED)
            on_ended(head, remote, &message);
    }
    if (remote_check(remote, head->request, head->stopped))
        note_failure(head);
    else if (remote->state != REMOTE_SPAWNED)
        ssh_channel_keep_up(&remote->channel, printer_backlog(&head->printer) < WINDOW);
}

/* After the signal that ends the grace, one more does not wait for hosts that may be silent. */
static void interrupt(struct head *head, int number)
{
    const bool impatient = is_impatient(head->interruption, number);
    for (struct remote *remote = head->remotes; remote < head->end; remote++)
        if (impatient && head->stopped == STOP_HURRIED)
            remote_drop(remote);
    head->interruption = number;
    stop(head, impatient ? STOP_HURRIED : number == SIGTERM ? STOP_TERMINATED : STOP_FAILED);
}

static void on_signal(struct head *head)
{
    struct signalfd_siginfo signal;
    if (read(head->signal_queue, &signal, sizeof signal) != sizeof signal)
        return;
    const int number = (int)signal.ssi_signo;
    if (is_forwarded(number)) {
        relay(head, number == SIGUSR1 ? RELAYED_USR1 : RELAYED_USR2);
    } else if (number == SIGTSTP || number == SIGCONT) {
        head->suspending = number == SIGTSTP;
        relay(head, head->suspending ? RELAYED_STOP : RELAYED_CONT);
    } else if (number != SIGCHLD) {
        interrupt(head, number);
    }
}

/* Only once the agents have word, or they would take our silence for our end. Where no shell could
 * resume us the kernel discards SIGTSTP, and then no SIGCONT comes. */
static void suspend(struct head *head)
{
    sigset_t stop_signal;
    for (const struct remote *remote = head->remotes; remote < head->end; remote++)
        if (!remote->channel.ended && evbuffer_get_length(remote->channel.unsent) > 0)
            return;
    sigemptyset(&stop_signal);
    sigaddset(&stop_signal, SIGTSTP);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop_signal, NULL);
    sigprocmask(SIG_BLOCK, &stop_signal, NULL);
    head->suspending = false;
    relay(head, RELAYED_CONT);
}

/* Not while ssh may be asking for a password, nor from a terminal that is another job's. */
static bool wants_input(const struct head *head)
{
    const pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return head->started && !head->stopped && !head->input_ended &&
           head->remotes[0].channel.in_flight < WINDOW &&
           (foreground < 0 || foreground == getpgrp());
}

static void pass_on_input(struct head *head)
{
    char bytes[CHUNK_MAX];
    const ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);
    if (count < 0 && errno == EAGAIN)
        return;
    head->input_ended = count <= 0;
    ssh_channel_send(
        &head->remotes[0].channel,
        (struct message){MESSAGE_INPUT, .length = count > 0 ? (uint32_t)count : 0, .bytes = bytes});
}

/* Returns whether anything was ready. */
static bool take_turn(struct head *head)
{
    struct pollfd watched[WATCH_REMOTES + 2 * HOSTS_MAX];
    const size_t count = head->request->hosts.count;
    watched[WATCH_SIGNALS] = (struct pollfd){head->signal_queue, POLLIN, 0};
    watched[WATCH_INPUT] = (struct pollfd){wants_input(head) ? STDIN_FILENO : -1, POLLIN, 0};
    watched[WATCH_PRINTER] = printer_watch(&head->printer);
    for (size_t i = 0; i < count; i++)
        ssh_channel_watch(&head->remotes[i].channel, &watched[WATCH_REMOTES + 2 * i]);
    const int ready = poll(watched, WATCH_REMOTES + 2 * count, TICK_MS);

    if (watched[WATCH_SIGNALS].revents)
        on_signal(head);
    if (watched[WATCH_INPUT].revents)
        pass_on_input(head);
    printer_move(&head->printer, &watched[WATCH_PRINTER]);
    for (size_t i = 0; i < count; i++)
        serve(head, &head->remotes[i], &watched[WATCH_REMOTES + 2 * i]);

    if (head->suspending)
        suspend(head);
    else if (head->printer.error || (head->stop_at && clock_now() >= head->stop_at))
        stop(head, STOP_FAILED);
    else if (head->running == 0)
        stop(head, head->stop_at ? STOP_FAILED : STOP_SUCCEEDED);
    else if (!head->started && !head->stopped && count_in(head, REMOTE_READY) == count)
        start(head);
    return ready > 0;
}

/* Ranks may notice that a host has gone, and fail over it, before we do. */
static bool host_was_lost_first(const struct head *head)
{
    for (const struct remote *remote = head->remotes; remote < head->end; remote++)
        if (*remote->trouble && remote->channel.last_heard < head->cause.time)
            return true;
    return false;
}

static int report_rank(const struct head *head)
{
    return report_ending(&head->cause, head->request->program[0],
                         head->request->names_hosts ? head->failed_host->name : NULL,
                         head->running > 0);
}

/* The cause comes after the ranks' last words, where it is seen. */
static int conclude(struct head *head)
{
    const uint64_t deadline = running_time() + SSH_EXIT_TIME;
    const bool blames_host = host_was_lost_first(head);
    int status = blames_host ? report_rank(head) : EXIT_SUCCESS;
    for (struct remote *remote = head->remotes; remote < head->end; remote++)
        status = remote_finish(remote, deadline) ? EXIT_HOST_LOST : status;
    if (head->cause.status != 0 && !blames_host)
        status = report_rank(head);
    if (head->printer.error && status == EXIT_SUCCESS) {
        fprintf(stderr, "weft run: cannot print the ranks' output: %s\n",
                strerror(head->printer.error));
        status = head->printer.error == EPIPE ? EXIT_SIGNAL_BASE + SIGPIPE : EXIT_FAILURE;
    }
    return head->interruption ? report_interruption(head->interruption) : status;
}

/* Output that has nowhere to go is no reason to end a job. main() has put placeholders there. */
static bool open_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFL) == O_PATH &&
            (close(stream) != 0 || open("/dev/null", O_RDWR) != stream))
            return false;
    return true;
}

int be_head(const struct request *request)
{
    static struct head head;
    struct signals signals;
    if (!open_closed_streams())
        return EXIT_FAILURE;
    block_signals(&signals);
    sigaddset(&signals.watched, SIGTSTP);
    sigaddset(&signals.watched, SIGCONT);
    sigprocmask(SIG_BLOCK, &signals.watched, NULL);
    signal(SIGTTIN, SIG_IGN);
    head = (struct head){request, .end = head.remotes + request->hosts.count,
                         .printer = {request->tags, must_have(evbuffer_new()),
                                     .shows_progress = isatty(STDERR_FILENO)},
                         .signal_queue = signalfd(-1, &signals.watched, SFD_CLOEXEC),
                         .running = request->size};
    if (head.signal_queue < 0) {
        fprintf(stderr, "weft run: cannot watch signals: %s\n", strerror(errno));
        return EXIT_FAILURE;
    }
    for (uint32_t i = 0; i < request->hosts.count; i++) {
        head.remotes[i].host = &request->hosts.all[i];
        remote_spawn(&head.remotes[i], request, &signals);
    }
    while (count_in(&head, REMOTE_GONE) < request->hosts.count)
        take_turn(&head);
    printer_erase_progress(&head.printer);
    while (printer_backlog(&head.printer) > 0 && (take_turn(&head) || !head.interruption))
        continue;
    const int status = conclude(&head);
    signal(SIGPIPE, SIG_IGN); /* drops one that is pending */
    restore_signals(&signals, head.interruption);
    return status;
}
