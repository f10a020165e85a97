/* `weft run`: reads the command line, and chooses how the job is run. */
#include "../command.h"
#include "agent.h"
#include "head.h"
#include "variables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char command[] = "weft run";
static const char help[] =
    "Usage: weft run -n N [OPTION]... PROGRAM [ARGUMENT]...\n"
    "       weft run --hostfile FILE | --hosts LIST [OPTION]... PROGRAM [ARGUMENT]...\n"
    "\n"
    "Starts ranks of PROGRAM, here or by ssh on a few hosts, which find each other with\n"
    "weft_join(). Rank 0 gets standard input. When a rank fails, the others are ended,\n"
    "and its exit status becomes that of the job. SIGUSR1 and SIGUSR2 go on to the ranks.\n"
    "\n"
    "Options:\n"
    "  -n, --ranks N            how many ranks to start; with hosts, by default one a slot\n"
    "  --tag-output             put the rank before each line of output\n"
    "  -x, --env NAME[=VALUE]   give the ranks this variable too, besides every WEFT_*\n"
    "  --grace SECONDS          from SIGTERM to SIGKILL when the job is ended; by default\n"
    "                           30 if weft run itself got SIGTERM, and otherwise 1\n"
    "  -h, --help               show this help\n"
    "\n"
    "With hosts:\n"
    "  --hostfile FILE          a host a line: HOST, HOST:N or HOST slots=N;\n"
    "                           HOST may have Slurm's ranges, like node[01-04,07]\n"
    "  --hosts LIST             the same, with commas between them\n"
    "  --oversubscribe          allow more ranks than slots\n"
    "  --ssh COMMAND            what is run as COMMAND HOST WORDS, instead of ssh\n"
    "  --weft PATH              where weft is on the hosts, if not where it is here\n"
    "  --rendezvous HOST:PORT   where the ranks reach rank 0, if not where ssh did\n"
    "  --host-timeout SECONDS   how long a host may be silent; by default 8\n"
    "\n"
    "Examples:\n"
    "  weft run -n 4 weft bench soak --seconds 5\n"
    "  weft run --hosts a:2,b:2 --tag-output ./my_program input.dat\n";

enum option_code {
    OPTION_TAG_OUTPUT = 256,
    OPTION_GRACE,
    OPTION_AGENT,
    OPTION_HOSTFILE,
    OPTION_HOSTS,
    /* From here on they need hosts. */
    OPTION_OVERSUBSCRIBE,
    OPTION_SSH,
    OPTION_WEFT,
    OPTION_RENDEZVOUS,
    OPTION_HOST_TIMEOUT,
};

static const struct option options[] = {
    {"ranks", required_argument, NULL, 'n'},
    {"env", required_argument, NULL, 'x'},
    {"help", no_argument, NULL, 'h'},
    {"tag-output", no_argument, NULL, OPTION_TAG_OUTPUT},
    {"grace", required_argument, NULL, OPTION_GRACE},
    {"agent", no_argument, NULL, OPTION_AGENT},
    {"hostfile", required_argument, NULL, OPTION_HOSTFILE},
    {"hosts", required_argument, NULL, OPTION_HOSTS},
    {"oversubscribe", no_argument, NULL, OPTION_OVERSUBSCRIBE},
    {"ssh", required_argument, NULL, OPTION_SSH},
    {"weft", required_argument, NULL, OPTION_WEFT},
    {"rendezvous", required_argument, NULL, OPTION_RENDEZVOUS},
    {"host-timeout", required_argument, NULL, OPTION_HOST_TIMEOUT},
    {0},
};

static const char *nonempty(const char *option, const char *text)
{
    if (!text[strspn(text, " \t")])
        usage_error(command, "%s needs a value", option);
    return text;
}

/* Settings go into our own environment, where export_job() heeds them, and are passed on with it.
 */
static void add_export(struct request *request, char *variable)
{
    const char **end = request->exports;
    if (*variable == '=' || (!strchr(variable, '=') && !getenv(variable)))
        usage_error(command, "-x needs NAME=VALUE or a variable that is set, not \"%s\"",
                    variable[strspn(variable, ASCII_UPPER "_")] ? shown_word(variable).text
                                                                : variable);
    while (*end)
        end++;
    if (!is_setting(variable))
        *end = variable;
    else if (strchr(variable, '='))
        putenv(variable);
}

static void take_option(struct request *request, int option)
{
    if ((option == OPTION_HOSTFILE || option == OPTION_HOSTS) && request->names_hosts)
        usage_error(command, "give either --hostfile or --hosts, and only once");
    request->names_hosts |= option == OPTION_HOSTFILE || option == OPTION_HOSTS;
    if (option == 'n' && strcmp(optarg, "p") == 0)
        usage_error(command, "write -n for mpirun's -np");
    else if (option == 'n')
        request->size = (uint32_t)parse_count(command, "-n", optarg, RANKS_MAX);
    else if (option == 'x')
        add_export(request, optarg);
    else if (option == OPTION_TAG_OUTPUT)
        request->tags = true;
    else if (option == OPTION_GRACE)
        request->grace.after_sigterm = request->grace.otherwise =
            (uint64_t)(parse_seconds(command, "--grace", optarg, 0, SECONDS_MAX) * SECOND);
    else if (option == OPTION_HOSTFILE)
        hosts_read_file(&request->hosts, optarg);
    else if (option == OPTION_HOSTS)
        hosts_read_list(&request->hosts, optarg);
    else if (option == OPTION_OVERSUBSCRIBE)
        request->oversubscribe = true;
    else if (option == OPTION_SSH)
        request->ssh = nonempty("--ssh", optarg);
    else if (option == OPTION_WEFT)
        request->weft = nonempty("--weft", optarg);
    else if (option == OPTION_RENDEZVOUS)
        request->rendezvous = nonempty("--rendezvous", optarg);
    else
        request->host_timeout = parse_seconds(command, "--host-timeout", optarg, 1, SECONDS_MAX);
}

/* The ranks write straight to our streams. */
static int run_here(const struct request *request)
{
    for (const char **variable = request->exports; *variable; variable++)
        if (strchr(*variable, '='))
            putenv((char *)*variable);
    add_own_folder_to_path();
    return export_job(request->size) && reserve_rendezvous(true) && export_exit_notice()
               ? supervise(request->size, request->program, request->grace)
               : EXIT_FAILURE;
}

static int run(struct request *request)
{
    if (request->names_hosts) {
        request->size = hosts_place(&request->hosts, request->size, request->oversubscribe);
    } else if (request->tags) {
        request->hosts.count = 1;
        request->hosts.all[0] = (struct host){"localhost", .count = request->size};
    } else {
        return run_here(request);
    }
    return export_job(request->size) ? be_head(request) : EXIT_FAILURE;
}

int command_run(int argc, char **argv)
{
    static struct request request = {.host_timeout = 8, .grace = {30 * SECOND, SECOND}};
    const char *needs_hosts = NULL;
    request.exports = must_have(calloc((size_t)argc, sizeof *request.exports));
    for (int option, at = optind;
         (option = next_option(command, argc, argv, "+:n:x:h", options)) != -1; at = optind) {
        if (option == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        if (option == OPTION_AGENT)
            return be_agent();
        needs_hosts = option >= OPTION_OVERSUBSCRIBE ? argv[at] : needs_hosts;
        take_option(&request, option);
    }
    if (needs_hosts && !request.names_hosts)
        usage_error(command, "\"%.*s\" needs --hostfile or --hosts", (int)strcspn(needs_hosts, "="),
                    needs_hosts);
    if (request.size == 0 && !request.names_hosts)
        usage_error(command, "say how many ranks to start, as in `weft run -n 2 PROGRAM`");
    if (optind == argc)
        usage_error(command, "name a program to start, as in `weft run -n 2 PROGRAM`");
    request.program = argv + optind;
    return run(&request);
}
