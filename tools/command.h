/* The subcommands of `weft`, and what they share. */
#ifndef TOOLS_COMMAND_H
#define TOOLS_COMMAND_H

#include <getopt.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/resource.h>

#include "base/running_clock.h"
#include "base/secret.h"

enum { EXIT_USAGE = 2 };

/* Each takes the arguments from its own name on, and returns the exit status. */
int command_run(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_info(int argc, char **argv);
int command_gateway(int argc, char **argv);
int command_keygen(int argc, char **argv);
int command_mpi_env(int argc, char **argv);

/* Explains a mistake, points to the help of `command` ("weft run") and exits with EXIT_USAGE.
 * Typed text goes through shown_word() or shown_name(), as in every message. */
_Noreturn void usage_error(const char *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Exit with a usage error about an argument that `command` does not take. */
_Noreturn void refuse_option(const char *command, const char *option);
_Noreturn void refuse_argument(const char *command, const char *argument);

/* getopt_long() that reports mistakes. `letters` must start with "+:", so that it stops at the
 * first word that is not an option. */
int next_option(const char *command, int argc, char **argv, const char *letters,
                const struct option *options);

enum { SECONDS_MAX = 1000000 };

/* These return the value of `option`, or exit with an error that quotes `text`. */
uint64_t parse_count(const char *command, const char *option, const char *text, uint64_t max);
uint64_t parse_size(const char *command, const char *option, const char *text);
double parse_seconds(const char *command, const char *option, const char *text, double least,
                     double most);

enum { KEY_BYTES = 32 };

/* Writes `count` random bytes, at most KEY_BYTES, in hexadecimal. On failure errno says why. */
bool random_text(char *text, size_t count);

/* For timeouts, so that a job which is suspended and resumed goes on. Main thread only. */
uint64_t running_time(void);

/* Raises the soft limit to the hard one, for this process and its children. */
static inline void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

#endif
