/* The signals that the processes of `weft run` watch. */
#include "signals.h"

#include <stddef.h>

void block_signals(struct signals *signals)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    signal(SIGCHLD, SIG_DFL); /* if it came ignored, exit statuses would be discarded */
    sigemptyset(&signals->watched);
    sigaddset(&signals->watched, SIGCHLD);
    sigaddset(&signals->watched, SIGUSR1);
    sigaddset(&signals->watched, SIGUSR2);
    sigaddset(&signals->watched, SIGNAL_HURRY);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals->watched, endings[i]); /* so that nohup keeps its meaning */
    }
    sigset_t blocked = signals->watched;
    sigaddset(&blocked, SIGPIPE); /* a closed stderr must not stop the clean-up */
    sigprocmask(SIG_BLOCK, &blocked, &signals->original);
}

/* A shell leaves a loop on Ctrl-C only if its child died of the signal. */
void restore_signals(const struct signals *signals, int interruption)
{
    signal(SIGUSR1, SIG_IGN); /* one that is pending has no ranks to go to */
    signal(SIGUSR2, SIG_IGN);
    if (interruption)
        raise(interruption);
    sigprocmask(SIG_SETMASK, &signals->original, NULL);
}

void set_group_signals(void (*action)(int))
{
    static const int numbers[] = {SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        signal(numbers[i], action);
}
