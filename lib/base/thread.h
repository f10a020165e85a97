/* Starting a thread that takes none of the program's signals. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* Returns 0 or an errno. */
static inline int thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                               void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        pthread_setname_np(*thread, name);
    return error;
}
