/* How a rank ended, which of several failures is the cause, and the words for it. */
#include "ending.h"
#include "base/secret.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A process's sockets close before its parent hears of its death, so a rank that exits over a lost
 * peer can be reported ahead of that peer. A signal from outside or a fault is no such reaction. */
static bool is_no_reaction(int status)
{
    return status < 0 ||
           (WIFSIGNALED(status) && WTERMSIG(status) != SIGABRT && WTERMSIG(status) != SIGPIPE);
}

void ending_weigh(struct ending *cause, const struct ending *ending)
{
    const int weight = is_no_reaction(ending->status) - is_no_reaction(cause->status);
    if (ending->status != 0 &&
        (cause->status == 0 || weight > 0 || (weight == 0 && ending->time < cause->time)))
        *cause = *ending;
}

int report_ending(const struct ending *cause, const char *program, const char *host, bool others)
{
    const char *const on = host ? " on " : "", *const sequel = others ? "; ending the others" : "";
    const int status = cause->status;
    host = host ? host : "";
    if (status < 0) {
        const bool is_here =
            status == -ENOENT && !strchr(program, '/') && access(program, X_OK) == 0;
        fprintf(stderr, "weft run: cannot start \"%s\"%s%s: %s%s\n", shown_name(program).text, on,
                host, strerror(-status),
                is_here ? "; put ./ before the name of a program in this directory" : "");
        return status == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    }
    if (WIFEXITED(status)) {
        fprintf(stderr, "weft run: rank %u%s%s exited with status %d%s\n", cause->rank, on, host,
                WEXITSTATUS(status), sequel);
        return WEXITSTATUS(status);
    }
    fprintf(stderr, "weft run: rank %u%s%s was killed by signal %d (%s)%s\n", cause->rank, on, host,
            WTERMSIG(status), strsignal(WTERMSIG(status)), sequel);
    return EXIT_SIGNAL_BASE + WTERMSIG(status);
}

int report_interruption(int signal)
{
    fprintf(stderr, "weft run: got signal %d (%s); ending the ranks\n", signal, strsignal(signal));
    return EXIT_SIGNAL_BASE + signal;
}
