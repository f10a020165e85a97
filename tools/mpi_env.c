/* `weft mpi-env`: the shell commands that make the mpirun on the PATH use weft. */
#include "command.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft.h>

static const char command[] = "weft mpi-env";
static const char help[] =
    "Usage: weft mpi-env\n"
    "\n"
    "Prints the shell commands that make the mpirun on the PATH use weft on every host.\n"
    "It knows Open MPI 4.1, Open MPI 5, and MPICH 4 or later with the device ch4:ofi.\n"
    "\n"
    "Options:\n"
    "  -h, --help   show this help\n"
    "\n"
    "Example:\n"
    "  eval \"$(weft mpi-env)\" && mpirun -n 4 ./my_program\n";

/* `eval` succeeds on empty text, so it is given a command that fails. */
#define FAIL(...)                                                                                  \
    (fprintf(stderr, "weft mpi-env: " __VA_ARGS__), fputc('\n', stderr), puts("false"),            \
     exit(EXIT_FAILURE))

static void print_quoted(const char *text)
{
    putchar('\'');
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\'", stdout);
        putchar(*text);
    }
    putchar('\'');
}

static void set(const char *variable, const char *value)
{
    printf("export %s=", variable);
    print_quoted(value);
    putchar('\n');
}

/* Puts `first` before the variable's list, or before `preset` if it has none. */
static void prepend(const char *variable, const char *first, char separator, const char *preset)
{
    const char *const given = getenv(variable), *const rest = given && *given ? given : preset;
    const size_t length = strlen(first);
    char *list;
    if (strncmp(rest, first, length) == 0 && (rest[length] == separator || !rest[length])) {
        set(variable, rest);
        return;
    }
    if (asprintf(&list, "%s%.*s%s", first, *rest != '\0', &separator, rest) < 0)
        FAIL("out of memory");
    set(variable, list);
    free(list);
}

/* The adapters are installed in directories beside the library. */
static void find_adapter(const char *folder, const char *file, const char *needs,
                         char directory[PATH_MAX])
{
    Dl_info library;
    char beside[PATH_MAX], path[2 * PATH_MAX];
    if (!dladdr(weft_version(), &library) || !realpath(library.dli_fname, beside))
        FAIL("cannot tell where libweft is");
    *strrchr(beside, '/') = '\0';
    snprintf(path, sizeof path, "%s/%s/%s", beside, folder, file);
    if (access(path, R_OK) != 0)
        FAIL("%s is missing. Install %s, then build and install weft again.", path, needs);
    *strrchr(path, '/') = '\0';
    if (!realpath(path, directory))
        FAIL("cannot resolve %s", path);
}

static void use_component(void)
{
    char directory[PATH_MAX];
    find_adapter("openmpi", "mca_btl_weft.so", "Open MPI's headers (libopenmpi-dev)", directory);
    prepend("OMPI_MCA_mca_base_component_path", directory, ':', "SYSTEM_DEFAULT:USER_DEFAULT");
    set("OMPI_MCA_pml", "ob1");
    set("OMPI_MCA_btl", "self,weft");
    /* Debian turns off pt2pt, which some windows need; ucx would go around weft. */
    set("OMPI_MCA_osc", "^ucx");
}

static void use_provider(void)
{
    char directory[PATH_MAX];
    find_adapter("libfabric", "libweft-fi.so", "libfabric's headers (libfabric-dev)", directory);
    prepend("FI_PROVIDER_PATH", directory, ':', "");
}

static void use_open_mpi(const char *version)
{
    if (strncmp(version, "4.1.", 4) == 0) {
        use_component();
    } else if (strncmp(version, "5.", 2) == 0) {
        use_provider();
        /* Probing libfabric's other providers would triple MPI_Init's time. */
        prepend("FI_PROVIDER", "weft", ',', "");
        set("OMPI_MCA_pml", "cm");
        set("OMPI_MCA_mtl", "ofi");
        set("OMPI_MCA_mtl_ofi_provider_include", "weft");
        set("OMPI_MCA_btl", "self,ofi"); /* for one-sided calls */
        set("OMPI_MCA_osc", "^ucx");
        /* Else addresses are fetched at first use, where PMIx 5.0 can hang several threads. */
        if (!getenv("OMPI_MCA_mpi_add_procs_cutoff"))
            set("OMPI_MCA_mpi_add_procs_cutoff", "4096");
        /* Otherwise only OMPI_* reaches the other hosts. */
        prepend("PMIX_MCA_pmdl_ompi_include_envars", "FI_*,WEFT_*", ',', "OMPI_*,OPAL_*");
    } else {
        FAIL("Open MPI %s is not supported. Put the mpirun of Open MPI 4.1 or 5 on the PATH.",
             version);
    }
}

/* `about` lists the options that it was configured with. Since version 4 the default is ch4. */
static void use_mpich(const char *version, const char *about)
{
    char device[64] = "ch4:ofi";
    const char *const option = strstr(about, "--with-device=");
    if (option)
        (void)sscanf(option, "--with-device=%63[^' \n]", device);
    if (strtol(version, NULL, 10) < 4 || strncmp(device, "ch4", 3) != 0 ||
        (strchr(device, ':') && !strstr(device, "ofi")))
        FAIL("MPICH %s%s%s is not supported. Use MPICH 4 or later with the device ch4:ofi.",
             version, option ? " with the device " : "", option ? device : "");
    use_provider();
    set("FI_PROVIDER", "weft");
    set("MPIR_CVAR_CH4_NETMOD", "ofi");
}

static bool word_after(const char *text, const char *marker, char word[32])
{
    const char *const at = strstr(text, marker);
    return at && sscanf(at + strlen(marker), "%31s", word) == 1;
}

int command_mpi_env(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    if (next_option(command, argc, argv, "+:h", options) == 'h') {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    if (optind < argc)
        usage_error(command, "unexpected argument \"%s\"", argv[optind]);

    static char about[1 << 16];
    char version[32];
    FILE *const mpirun = popen("mpirun --version 2>&1", "r"); /* NOLINT(cert-env33-c): constant */
    if (!mpirun)
        FAIL("cannot start a shell");
    about[fread(about, 1, sizeof about - 1, mpirun)] = '\0';
    const bool ran = pclose(mpirun) == 0;
    if (word_after(about, "(Open MPI)", version) || word_after(about, "(OpenRTE)", version))
        use_open_mpi(version);
    else if (strstr(about, "HYDRA") && word_after(about, "Version:", version))
        use_mpich(version, about);
    else
        FAIL("%s \"%.*s\". Put the mpirun of Open MPI 4.1, Open MPI 5 or MPICH on the PATH.",
             ran ? "this MPI is not supported:" : "`mpirun --version` failed with",
             (int)strcspn(about, "\n"), about);
    return EXIT_SUCCESS;
}
