/* The `weft` command: chooses the subcommand. */
#include "base/descriptor.h"
#include "command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"run", command_run, "start the ranks of a job, on this host or on several"},
    {"doctor", command_doctor, "check a host or a cluster for what would break a job"},
    {"info", command_info, "show what is installed, and what a job here would use"},
    {"bench", command_bench, "measure speed and cost, checking the data"},
    {"gateway", command_gateway, "relay between processes that cannot connect directly"},
    {"keygen", command_keygen, "print a new key for WEFT_KEY"},
    {"mpi-env", command_mpi_env, "print the variables that make mpirun use weft"},
};
enum { COMMANDS = sizeof commands / sizeof *commands };

uint64_t running_time(void)
{
    static struct running_clock clock;
    return running_clock_read(&clock);
}

static void print_help(FILE *stream)
{
    fputs("Usage: weft COMMAND [OPTION]...\n"
          "       weft help [COMMAND]\n"
          "\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < COMMANDS; i++)
        fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\n"
          "Options:\n"
          "  -h, --help   show this help, or after a command, its own\n"
          "  --version    show the version of the library\n"
          "\n"
          "Examples:\n"
          "  weft run -n 4 ./my_program input.dat\n"
          "  weft run --hosts a,b,c weft doctor\n"
          "  weft run -n 2 weft bench latency\n"
          "  weft info --settings\n",
          stream);
}

static int run_command(int argc, char **argv)
{
    for (size_t i = 0; i < COMMANDS; i++)
        if (strcmp(argv[0], commands[i].name) == 0)
            return commands[i].run(argc, argv);
    if (argv[0][0] == '-')
        refuse_option("weft", argv[0]);
    usage_error("weft",
                "unknown command \"%s\"; there are run, doctor, info, bench, gateway, keygen and "
                "mpi-env",
                shown_word(argv[0]).text);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "help") == 0 && argc > 2 && !asks_for_help(argv[2]))
        return run_command(2, (char *[]){argv[2], "--help", NULL});
    if (asks_for_help(argv[1]))
        print_help(stdout);
    else if (strcmp(argv[1], "--version") == 0)
        printf("weft %s\n", weft_version());
    else
        return run_command(argc - 1, argv + 1);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    stdio_hold();
    const int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("weft: cannot write to standard output\n", stderr);
        return EXIT_FAILURE;
    }
    return status;
}
