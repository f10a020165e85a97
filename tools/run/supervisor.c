/* Starts the ranks of a job, and sees to it that none outlives a failure.
 *
 * The process that the user started (the front) forks a supervisor, the parent of the ranks, which
 * is still there to end them if the front is killed outright. All stay in the user's process
 * group, so that reading the terminal and Ctrl-Z work as for any program. */
#include "supervisor.h"
#include "descendants.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    SETTLE_MS = 100, /* from the first failure to SIGTERM */
    GRACE_MS = 1000, /* from SIGTERM to SIGKILL */
    KILL_MS = 50,    /* between rounds of SIGKILL, which catch what was forked meanwhile */
    KILL_ROUNDS = 100,
};

enum { EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL_BASE = 128 };

struct signals {
    sigset_t watched;  /* blocked, and taken with sigwaitinfo() */
    sigset_t original; /* the mask that the ranks get back */
};

struct job {
    char **program;
    const struct signals *signals;
    pid_t front;
    uint32_t size, running;
    pid_t *pids; /* by rank; 0 unless running */
    bool childless;
    int interruption; /* the signal that asked the job to end, or 0 */
    bool failed;
    uint32_t failed_rank;
    int failure; /* its wait status */
};

static void block_signals(struct signals *signals)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    signal(SIGCHLD, SIG_DFL); /* if it came ignored, exit statuses would be discarded */
    sigemptyset(&signals->watched);
    sigaddset(&signals->watched, SIGCHLD);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals->watched, endings[i]); /* so that nohup keeps its meaning */
    }
    sigset_t blocked = signals->watched;
    sigaddset(&blocked, SIGPIPE); /* a closed stderr must not stop the clean-up */
    sigprocmask(SIG_BLOCK, &blocked, &signals->original);
}

/* ---- Starting ---- */

/* Returns only if it fails, with errno set. */
static void become_rank(const struct job *job, uint32_t rank, pid_t supervisor)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor)
        _exit(EXIT_FAILURE);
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
        job->pids[rank] = pid;
        job->running++;
        if (read(report[0], &error, sizeof error) < 0)
            error = errno;
    }
    close(report[0]);
    return error;
}

/* ---- Watching ---- */

/* A process's sockets close before its parent hears of its death, so a rank that exits over a lost
 * peer can be reported ahead of that peer. A signal from outside or a fault is no such reaction. */
static bool is_crash(int status)
{
    return WIFSIGNALED(status) && WTERMSIG(status) != SIGABRT && WTERMSIG(status) != SIGPIPE;
}

static void note_exit(struct job *job, pid_t pid, int status)
{
    for (uint32_t rank = 0; rank < job->size; rank++) {
        if (job->pids[rank] != pid)
            continue;
        job->pids[rank] = 0;
        job->running--;
        if (status != 0 && (!job->failed || (is_crash(status) && !is_crash(job->failure)))) {
            job->failed = true;
            job->failed_rank = rank;
            job->failure = status;
        }
    }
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
    if (number > 0 && number != SIGCHLD && !job->interruption)
        job->interruption = number;
    if (getppid() != job->front && !job->interruption)
        job->interruption = SIGKILL;

    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        note_exit(job, pid, status);
    job->childless = pid < 0;
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void watch_until_childless(struct job *job, int64_t limit_ms)
{
    const int64_t deadline = now_ms() + limit_ms;
    for (int64_t left = 0; left >= 0; left = deadline - now_ms()) {
        watch(job, &(struct timespec){left / 1000, left % 1000 * 1000000});
        if (job->childless)
            return;
    }
}

/* ---- Ending ---- */

static void signal_job(const struct job *job, int number)
{
    if (signal_descendants(number))
        return;
    for (uint32_t rank = 0; rank < job->size; rank++)
        if (job->pids[rank])
            kill(job->pids[rank], number);
}

static void end_job(struct job *job)
{
    signal_job(job, SIGTERM);
    watch_until_childless(job, GRACE_MS);
    for (int round = 0; round < KILL_ROUNDS && !job->childless; round++) {
        signal_job(job, SIGKILL);
        watch_until_childless(job, KILL_MS);
    }
    if (!job->childless)
        fputs("weft run: some processes of the job could not be killed\n", stderr);
}

/* Each of these says why the job ends, and returns its exit status. */

static int report_bad_start(const struct job *job, int error)
{
    const char *name = job->program[0];
    const bool is_local = error == ENOENT && !strchr(name, '/') && access(name, X_OK) == 0;
    fprintf(stderr, "weft run: cannot start \"%s\": %s%s\n", name, strerror(error),
            is_local ? "; put ./ before the name of a program in this directory" : "");
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static int report_interruption(const struct job *job)
{
    fprintf(stderr, "weft run: got signal %d (%s); ending the ranks\n", job->interruption,
            strsignal(job->interruption));
    return EXIT_SIGNAL_BASE + job->interruption;
}

static int report_failure(const struct job *job)
{
    const char *sequel = job->running ? "; ending the others" : "";
    if (WIFEXITED(job->failure)) {
        fprintf(stderr, "weft run: rank %u exited with status %d%s\n", job->failed_rank,
                WEXITSTATUS(job->failure), sequel);
        return WEXITSTATUS(job->failure);
    }
    const int number = WTERMSIG(job->failure);
    fprintf(stderr, "weft run: rank %u was killed by signal %d (%s)%s\n", job->failed_rank, number,
            strsignal(number), sequel);
    return EXIT_SIGNAL_BASE + number;
}

/* ---- The two processes ---- */

static bool must_end(const struct job *job)
{
    return job->failed || job->interruption;
}

/* Returns the exit status as soon as it is known. */
static int run_ranks(struct job *job)
{
    for (uint32_t rank = 0; rank < job->size && !must_end(job); rank++) {
        const int error = start_rank(job, rank);
        if (error)
            return report_bad_start(job, error);
        watch(job, &(struct timespec){0});
    }
    while (job->running && !must_end(job))
        watch(job, NULL);
    if (job->failed && !job->interruption)
        watch_until_childless(job, SETTLE_MS);
    if (job->interruption)
        return report_interruption(job);
    return job->failed ? report_failure(job) : EXIT_SUCCESS;
}

static int be_supervisor(struct job *job)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* the ranks' orphans stay among our descendants */
    prctl(PR_SET_PDEATHSIG, SIGCHLD); /* only wakes watch(), which looks for the front */
    job->pids = calloc(job->size, sizeof *job->pids);
    if (!job->pids)
        return report_bad_start(job, ENOMEM);
    const int status = run_ranks(job);
    if (status != EXIT_SUCCESS)
        end_job(job);
    free(job->pids);
    return status;
}

static int be_front(pid_t supervisor, const struct signals *signals)
{
    int status = 0, interruption = 0;
    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        const int number = sigwaitinfo(&signals->watched, NULL);
        if (number > 0 && number != SIGCHLD) {
            interruption = number;
            kill(supervisor, number);
        }
    }
    /* A shell leaves a loop on Ctrl-C only if its child died of the signal. */
    if (interruption)
        raise(interruption);
    sigprocmask(SIG_SETMASK, &signals->original, NULL);
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    fprintf(stderr,
            "weft run: the supervisor was killed by signal %d (%s), and the ranks with it\n",
            WTERMSIG(status), strsignal(WTERMSIG(status)));
    return EXIT_SIGNAL_BASE + WTERMSIG(status);
}

int supervise(uint32_t ranks, char **program)
{
    struct signals signals;
    block_signals(&signals);
    struct job job = {.program = program, .signals = &signals, .front = getpid(), .size = ranks};
    const pid_t supervisor = fork();
    if (supervisor < 0)
        return report_bad_start(&job, errno);
    if (supervisor == 0)
        _exit(be_supervisor(&job));
    return be_front(supervisor, &signals);
}
