/* The `weft` command: chooses the subcommand. */
#include "command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

static const char help[] = "Usage: weft COMMAND [OPTION]...\n"
                           "\n"
                           "Commands:\n"
                           "  run       start the ranks of a job, on this host or on several\n"
                           "  bench     measure speed and cost, checking the data\n"
                           "  info      show the launcher, providers, addresses and settings\n"
                           "  gateway   relay between processes that cannot dial each other\n"
                           "  mpi-env   print the variables that make mpirun use weft\n"
                           "\n"
                           "Options:\n"
                           "  -h, --help   show this help, or after a command, its own\n"
                           "  --version    show the version of the library\n"
                           "\n"
                           "Examples:\n"
                           "  weft run -n 4 ./my_program input.dat\n"
                           "  weft run -n 2 weft bench latency\n"
                           "  weft info --settings\n";

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        fputs(help, stderr);
        return EXIT_USAGE;
    }
    const char *word = argv[1];
    if (strcmp(word, "run") == 0)
        return command_run(argc - 1, argv + 1);
    if (strcmp(word, "bench") == 0)
        return command_bench(argc - 1, argv + 1);
    if (strcmp(word, "info") == 0)
        return command_info(argc - 1, argv + 1);
    if (strcmp(word, "gateway") == 0)
        return command_gateway(argc - 1, argv + 1);
    if (strcmp(word, "mpi-env") == 0)
        return command_mpi_env(argc - 1, argv + 1);

    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        fputs(help, stdout);
    else if (strcmp(word, "--version") == 0)
        printf("weft %s\n", weft_version());
    else if (word[0] == '-')
        usage_error("weft", "unknown option \"%s\"", word);
    else
        usage_error("weft",
                    "unknown command \"%s\"; there are run, bench, info, gateway and mpi-env",
                    word);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    const int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("weft: cannot write to standard output\n", stderr);
        return EXIT_FAILURE;
    }
    return status;
}
