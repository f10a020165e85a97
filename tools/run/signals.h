/* The signals that the processes of `weft run` watch, and what each means. */
#ifndef TOOLS_RUN_SIGNALS_H
#define TOOLS_RUN_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

/* Has a supervisor kill the ranks without grace, and ssh hang up. No scheduler sends it. */
#define SIGNAL_HURRY SIGALRM

struct signals {
    sigset_t watched;  /* SIGCHLD, those that are forwarded and those that end a job; blocked */
    sigset_t original; /* the mask that children get back */
};

void block_signals(struct signals *signals);
/* Dies of `interruption`, unless that is 0. */
void restore_signals(const struct signals *signals, int interruption);
/* For those that a terminal or a scheduler sends to a whole process group. */
void set_group_signals(void (*action)(int));

static inline bool is_forwarded(int number)
{
    return number == SIGUSR1 || number == SIGUSR2;
}

/* A second signal ends the grace. SIGTERM does not, since it often comes to us and to our group. */
static inline bool is_impatient(int earlier, int number)
{
    return earlier && number != SIGTERM;
}

#endif
