/* `weft mpi-env`: the shell commands that make the mpirun on the PATH use weft. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../command.h"
#include "mpi_env.h"

static const char name[] = "weft mpi-env";
static const char help[] =
    "Usage: weft mpi-env [--unset]\n"
    "\n"
    "Prints the shell commands that make the mpirun on the PATH use weft on every host.\n"
    "It knows Open MPI 4.1 or later, MPICH 4 or later with the device ch4:ofi, and Intel MPI.\n"
    "\n"
    "Options:\n"
    "  --unset      print the commands that undo it\n"
    "  -h, --help   show this help\n"
    "\n"
    "Example:\n"
    "  eval \"$(weft mpi-env)\" && mpirun -n 4 ./my_program\n";

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", name);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    puts("false");
    exit(EXIT_FAILURE);
}

const char *output_of(const char *command, bool *succeeded)
{
    static char output[1 << 16];
    FILE *const child = popen(command, "r"); /* NOLINT(cert-env33-c): always a constant */
    if (!child)
        give_up("cannot start a shell");
    output[fread(output, 1, sizeof output - 1, child)] = '\0';
    *succeeded = pclose(child) == 0;
    return output;
}

void require_part(enum part_id id, char directory[PATH_MAX])
{
    if (!part_locate(id, directory))
        give_up("%s/%s is missing. %s", directory, parts[id].file, parts[id].cure);
}

void use_provider(void)
{
    char directory[PATH_MAX];
    require_part(PART_LIBFABRIC, directory);
    variable_prepend("FI_PROVIDER_PATH", directory, ':', "");
}

static bool word_after(const char *text, const char *marker, char word[32])
{
    const char *const at = strstr(text, marker);
    return at && sscanf(at + strlen(marker), "%31s", word) == 1;
}

static void use_weft(void)
{
    char version[32];
    bool ran;
    const char *const about = output_of("mpirun --version 2>&1", &ran);
    if (word_after(about, "(Open MPI)", version) || word_after(about, "(OpenRTE)", version))
        use_open_mpi(version);
    else if (strstr(about, "Intel(R) MPI Library"))
        use_intel_mpi();
    else if (strstr(about, "HYDRA") && word_after(about, "Version:", version))
        use_mpich(version, about);
    else
        give_up("%s \"%.*s\". Put the mpirun of Open MPI, MPICH or Intel MPI on the PATH.",
                ran ? "this MPI is not supported:" : "`mpirun --version` failed with",
                (int)strcspn(about, "\n"), about);
}

int command_mpi_env(int argc, char **argv)
{
    static const struct option options[] = {
        {"unset", no_argument, NULL, 'u'}, {"help", no_argument, NULL, 'h'}, {0}};
    bool unset = false;
    for (int option; (option = next_option(name, argc, argv, "+:h", options)) != -1;) {
        if (option == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        unset = true;
    }
    if (optind < argc)
        refuse_argument(name, argv[optind]);

    variables_restore();
    if (!unset)
        use_weft();
    variables_print();
    return EXIT_SUCCESS;
}
