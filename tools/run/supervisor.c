/* Starts the ranks of a job, and sees to it that none outlives a failure.
 *
 * The process that the user started (the front) forks a supervisor, the parent of the ranks, which
 * is still there to end them if the front is killed outright. All stay in the user's process
 * group, so that reading the terminal and Ctrl-Z work as for any program. */
#include "supervisor.h"
#include "../command.h"
#include "descendants.h"
#include "ending.h"
#include "variables.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Between rounds of SIGKILL, which catch what was forked meanwhile. */
#define KILL_INTERVAL (50 * MILLISECOND)
enum { KILL_ROUNDS = 100 };

struct job {
    char **program;
    const struct signals *signals;
    const struct share *share; /* NULL if this is the whole job */
    pid_t front;
    uint32_t first, size, running;
    pid_t *pids; /* from rank `first` on; 0 unless running */
    bool childless;
    int interruption; /* the signal that asked the job to end, or 0 */
    struct grace grace;
    bool terminated, hurried; /* SIGTERM has come; SIGNAL_HURRY has */
    struct ending cause;
};

/* ---- Starting ---- */

static bool take_share(const struct share *share, uint32_t index)
{
    return dup2(share->input, STDIN_FILENO) >= 0 &&
           dup2(share->outputs[index][0], STDOUT_FILENO) >= 0 &&
           dup2(share->outputs[index][1], STDERR_FILENO) >= 0;
}

/* Returns only if it fails, with errno set. */
static void become_rank(const struct job *job, uint32_t rank, pid_t supervisor)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor)
        _exit(EXIT_FAILURE);
    if (job->share && !take_share(job->share, rank - job->first))
        return;
    if (rank != 0) {
        close(STDIN_FILENO);
        if (open("/dev/null", O_RDONLY) != STDIN_FILENO)
            return;
    }
    char number[16];
    snprintf(number, sizeof number, "%u", rank);
    if (setenv("WEFT_RANK", number, 1) != 0)
        return;
    sigprocmask(SIG_SETMASK, &job->signals->original, NULL);
    execvp(job->program[0], job->program);
}

/* Returns 0 or an errno. Waiting for the exec makes a bad program one error, not one per rank. */
static int start_rank(struct job *job, uint32_t rank)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return errno;
    const pid_t supervisor = getpid();
    const pid_t pid = fork();
    if (pid == 0) {
        become_rank(job, rank, supervisor);
        const int reason = errno;
        _exit(write(report[1], &reason, sizeof reason) < 0 ? EXIT_FAILURE : EXIT_CANNOT_EXECUTE);
    }
    int error = pid < 0 ? errno : 0;
    close(report[1]);
    if (pid > 0) {
        job->pids[rank - job->first] = pid;
        job->running++;
        if (read(report[0], &error, sizeof error) < 0)
            error = errno;
    }
    close(report[0]);
    return error;
}

/* ---- Watching ---- */

static void note_ending(struct job *job, uint32_t rank, int status)
{
    const struct ending ending = {rank, status, clock_now()};
    ending_weigh(&job->cause, &ending);
    if (job->share && write(job->share->reports, &ending, sizeof ending) < 0)
        job->interruption = SIGPIPE;
    else if (!job->share && status == 0) /* even if the others have not been started yet */
        post_exit_notice(rank);
}

static void note_exit(struct job *job, pid_t pid, int status)
{
    for (uint32_t index = 0; index < job->size; index++) {
        if (job->pids[index] != pid)
            continue;
        job->pids[index] = 0;
        job->running--;
        note_ending(job, job->first + index, status);
    }
}

static void signal_ranks(const struct job *job, int number)
{
    for (uint32_t index = 0; index < job->size; index++)
        if (job->pids[index])
            kill(job->pids[index], number);
}

/* Only the front's is forwarded: one from elsewhere went to the whole group, the ranks included. */
static void note_signal(struct job *job, int number, pid_t sender)
{
    if (is_forwarded(number) && sender == job->front)
        signal_ranks(job, number);
    if (is_forwarded(number))
        return;
    job->terminated |= number == SIGTERM;
    job->hurried |= number == SIGNAL_HURRY;
    job->interruption = job->interruption ? job->interruption : number;
}

/* Handles one signal, waiting up to `timeout` (NULL: for ever) for it. */
static void watch(struct job *job, const struct timespec *timeout)
{
    siginfo_t info;
    int status;
    const int number = sigtimedwait(&job->signals->watched, &info, timeout);
    /* Merged signals keep the earliest sender, whereas waitpid() goes by order of birth. */
    if (number == SIGCHLD && info.si_pid > 0 && waitpid(info.si_pid, &status, WNOHANG) > 0)
        note_exit(job, info.si_pid, status);
    if (number > 0 && number != SIGCHLD)
        note_signal(job, number, info.si_pid);
    if (getppid() != job->front && !job->interruption)
        job->interruption = SIGKILL;

    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        note_exit(job, pid, status);
    job->childless = pid < 0;
}

static void watch_until_childless(struct job *job, uint64_t limit)
{
    for (uint64_t now = clock_now(), deadline = now + limit; now < deadline; now = clock_now()) {
        const struct timespec left = timespec_of(deadline - now);
        watch(job, &left);
        if (job->childless)
            return;
    }
}

/* ---- Ending ---- */

static void signal_job(const struct job *job, int number)
{
    if (!signal_descendants(getpid(), number))
        signal_ranks(job, number);
}

/* A scheduler may signal every process, so its SIGTERM can come after a rank has died of it. */
static uint64_t grace_of(const struct job *job)
{
    if (job->hurried)
        return 0;
    return job->terminated && getppid() == job->front ? job->grace.after_sigterm
                                                      : job->grace.otherwise;
}

static void end_job(struct job *job)
{
    const struct timespec tick = timespec_of(RUNNING_TICK);
    signal_job(job, SIGTERM);
    signal_job(job, SIGCONT); /* or one that is stopped would sleep through its grace */
    watch(job, &(struct timespec){0});
    for (const uint64_t start = running_time();
         !job->childless && running_time() - start < grace_of(job);)
        watch(job, &tick);
    for (int round = 0; round < KILL_ROUNDS && !job->childless; round++) {
        signal_job(job, SIGKILL);
        watch_until_childless(job, KILL_INTERVAL);
    }
    if (!job->childless)
        fputs("weft run: some processes of the job could not be killed\n", stderr);
}

/* ---- The two processes ---- */

static bool must_end(const struct job *job)
{
    return job->cause.status != 0 || job->interruption;
}

static void start_ranks(struct job *job)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* the ranks' orphans stay among our descendants */
    prctl(PR_SET_PDEATHSIG, SIGCHLD); /* only wakes watch(), which looks for the front */
    job->pids = calloc(job->size, sizeof *job->pids);
    if (!job->pids) {
        job->size = 0;
        note_ending(job, job->first, -ENOMEM);
    }
    for (uint32_t rank = job->first; rank < job->first + job->size && !must_end(job); rank++) {
        const int error = start_rank(job, rank);
        if (error)
            note_ending(job, rank, -error);
        watch(job, &(struct timespec){0});
    }
}

void supervise_share(const struct share *share, char **program, const struct signals *signals,
                     pid_t front)
{
    struct job job = {
        program, signals, share, front, share->first, share->count, .grace = share->grace};
    start_ranks(&job);
    while (!job.interruption)
        watch(&job, NULL);
    end_job(&job);
    remove_exit_notice();
    _exit(EXIT_SUCCESS);
}

/* It says why the job ends as soon as that is known. */
static int be_supervisor(struct job *job)
{
    int status = EXIT_SUCCESS;
    start_ranks(job);
    while (job->running && !must_end(job))
        watch(job, NULL);
    if (job->cause.status > 0 && !job->interruption)
        watch_until_childless(job, SETTLE_TIME);
    if (job->interruption)
        status = report_interruption(job->interruption);
    else if (job->cause.status != 0)
        status = report_ending(&job->cause, job->program[0], NULL, job->running > 0);
    if (status != EXIT_SUCCESS)
        end_job(job);
    remove_exit_notice();
    free(job->pids);
    return status;
}

static int be_front(pid_t supervisor, const struct signals *signals)
{
    int status = 0, interruption = 0;
    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        const int number = sigwaitinfo(&signals->watched, NULL);
        if (is_forwarded(number)) {
            kill(supervisor, number);
        } else if (number > 0 && number != SIGCHLD) {
            kill(supervisor, is_impatient(interruption, number) ? SIGNAL_HURRY : number);
            interruption = number;
        }
    }
    restore_signals(signals, interruption);
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    fprintf(stderr,
            "weft run: the supervisor was killed by signal %d (%s), and the ranks with it\n",
            WTERMSIG(status), strsignal(WTERMSIG(status)));
    return EXIT_SIGNAL_BASE + WTERMSIG(status);
}

int supervise(uint32_t ranks, char **program, struct grace grace)
{
    struct signals signals;
    block_signals(&signals);
    raise_descriptor_limit();
    struct job job = {
        .program = program, .signals = &signals, .front = getpid(), .size = ranks, .grace = grace};
    const pid_t supervisor = fork();
    if (supervisor < 0)
        return report_ending(&(struct ending){.status = -errno}, program[0], NULL, false);
    if (supervisor == 0)
        _exit(be_supervisor(&job));
    return be_front(supervisor, &signals);
}
