/* Starts the ranks of one case, relays their notes, and sees each to its end. */
#include "internal.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

struct process {
    pid_t pid; /* 0 once reaped */
    int input, output;
    bool meeting, dying;
};

struct run {
    const struct test_case *test;
    struct process processes[RANKS_MAX];
    uint32_t running;
};

static char trouble[256];

bool note_read(int descriptor, struct note *note)
{
    for (size_t have = 0; have < sizeof *note;) {
        ssize_t got = read(descriptor, (char *)note + have, sizeof *note - have);
        if (got > 0)
            have += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return false;
    }
    return true;
}

bool note_write(int descriptor, uint32_t party, const char *text)
{
    _Static_assert(sizeof(struct note) <= PIPE_BUF, "a note is written whole or not at all");
    struct note note = {.party = party};
    (void)snprintf(note.text, sizeof note.text, "%s", text);
    ssize_t written;
    do
        written = write(descriptor, &note, sizeof note);
    while (written < 0 && errno == EINTR);
    return written == sizeof note;
}

static pid_t spawn(const struct test_case *test, uint32_t rank, int input, int output)
{
    char program[PATH_MAX] = "";
    char script[4096];
    char words[3][64];
    const char *prefix = harness_options.prefix[rank];
    CHECK(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    (void)snprintf(script, sizeof script, "exec %s \"$0\" \"$@\"", prefix ? prefix : "");
    (void)snprintf(words[0], sizeof words[0], "--rank=%u", rank);
    (void)snprintf(words[1], sizeof words[1], "--provider=%s", harness_options.provider);
    (void)snprintf(words[2], sizeof words[2], "--patience=%d", harness_options.patience);
    char *shell[] = {"/bin/sh",          "-c", script, program, words[0], words[1], words[2],
                     (char *)test->name, NULL};
    char **command = prefix ? shell : shell + 3;

    pid_t pid;
    posix_spawn_file_actions_t actions;
    CHECK_EQ(posix_spawn_file_actions_init(&actions), 0);
    CHECK_EQ(posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO), 0);
    CHECK_EQ(posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO), 0);
    CHECK_EQ(posix_spawn(&pid, command[0], &actions, NULL, command, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    return pid;
}

static void start(struct run *run, uint32_t rank)
{
    int down[2];
    int up[2];
    CHECK(pipe2(down, O_CLOEXEC) == 0 && pipe2(up, O_CLOEXEC) == 0);
    run->processes[rank] = (struct process){spawn(run->test, rank, down[0], up[1]), down[1], up[0]};
    run->running++;
    close(down[0]);
    close(up[1]);
}

static void broadcast(struct run *run, uint32_t party, const char *text)
{
    for (uint32_t rank = 0; rank < run->test->ranks; rank++)
        if (run->processes[rank].pid)
            note_write(run->processes[rank].input, party, text);
}

static void end_meeting_if_complete(struct run *run)
{
    for (uint32_t rank = 0; rank < run->test->ranks; rank++)
        if (run->processes[rank].pid && !run->processes[rank].meeting)
            return;
    for (uint32_t rank = 0; rank < run->test->ranks; rank++)
        run->processes[rank].meeting = false;
    broadcast(run, NOTE_MEET, "");
}

static void reap(struct run *run, uint32_t rank)
{
    struct process *process = &run->processes[rank];
    int status = 0;
    CHECK_EQ(waitpid(process->pid, &status, 0), process->pid);
    process->pid = 0;
    run->running--;
    /* A command prefix may turn the signal into an exit code. */
    if (process->dying && status != 0)
        broadcast(run, rank, "dead");
    else if (WIFSIGNALED(status))
        (void)snprintf(trouble, sizeof trouble, "rank %u: %s", rank, strsignal(WTERMSIG(status)));
    else if (status != 0)
        (void)snprintf(trouble, sizeof trouble, "rank %u exited with %d", rank,
                       WEXITSTATUS(status));
}

static void serve(struct run *run, uint32_t rank)
{
    struct process *process = &run->processes[rank];
    struct note note;
    if (!note_read(process->output, &note))
        reap(run, rank);
    else if (note.party == NOTE_MEET)
        process->meeting = true;
    else if (note.party == NOTE_DYING)
        process->dying = true;
    else if (note.party < run->test->ranks)
        note_write(run->processes[note.party].input, rank, note.text);
    if (!trouble[0])
        end_meeting_if_complete(run);
}

static void relay(struct run *run)
{
    /* Later than the ranks give up, since they can say what they waited for. */
    int64_t deadline = now_ms() + 2 * (int64_t)patience_ms();
    while (run->running && !trouble[0]) {
        struct pollfd outputs[RANKS_MAX];
        for (uint32_t rank = 0; rank < run->test->ranks; rank++) {
            const struct process *process = &run->processes[rank];
            outputs[rank] = (struct pollfd){process->pid ? process->output : -1, POLLIN, 0};
        }
        int64_t left = deadline - now_ms();
        if (left <= 0 || poll(outputs, run->test->ranks, (int)left) == 0) {
            (void)snprintf(trouble, sizeof trouble, "%u ranks hang", run->running);
            return;
        }
        for (uint32_t rank = 0; rank < run->test->ranks && !trouble[0]; rank++)
            if (outputs[rank].revents)
                serve(run, rank);
    }
}

const char *launch(const struct test_case *test)
{
    struct run run = {.test = test};
    trouble[0] = '\0';
    for (uint32_t rank = 0; rank < test->ranks; rank++)
        start(&run, rank);
    relay(&run);
    for (uint32_t rank = 0; rank < test->ranks; rank++) {
        struct process *process = &run.processes[rank];
        if (process->pid) {
            kill(process->pid, SIGKILL);
            waitpid(process->pid, NULL, 0);
        }
        close(process->input);
        close(process->output);
    }
    return trouble[0] ? trouble : NULL;
}
