/* Which launcher started this process, and what its environment says of the job. */
#include "base/launcher.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/error.h"

/* Private between `weft run` and its ranks, so it is not a setting. */
#define EXIT_NOTICE "WEFTRUN_EXIT_NOTICE"

enum { GENERATIONS_MAX = 64, HOST_MAX = 256 };

struct launcher {
    const char *name;
    const char *rank, *size; /* the variables that give them; `size` may be NULL */
    const char *marker;      /* a variable that only this launcher sets, or NULL */
    /* Names rank 0's host, and returns a number that differs between jobs there. May be NULL. */
    uint32_t (*first_host)(struct text *host);
};

static const char *variable(const char *name)
{
    const char *const value = secure_getenv(name);
    return value ? value : "";
}

static uint32_t number_in(const char *name)
{
    return (uint32_t)strtoul(variable(name), NULL, 10);
}

/* The first of a list like "rack[2-3]-node[01,07-09],login" is rack2-node01. */
static uint32_t slurm_first_host(struct text *host)
{
    for (const char *at = variable("SLURM_STEP_NODELIST"); *at && *at != ',';) {
        const size_t plain = strcspn(at, "[,");
        text_add(host, "%.*s", (int)plain, at);
        at += plain;
        if (*at == '[') {
            text_add(host, "%.*s", (int)strcspn(at + 1, "-,]"), at + 1);
            at += strcspn(at, "]");
            at += *at == ']';
        }
    }
    return number_in("SLURM_JOB_ID") * 101 + number_in("SLURM_STEP_ID");
}

/* MASTER_PORT itself is taken, by torchrun's store, and nearby ports often by other jobs. */
static uint32_t torchrun_first_host(struct text *host)
{
    const char *const address = variable("MASTER_ADDR");
    text_add(host, strchr(address, ':') && *address != '[' ? "[%s]" : "%s", address);
    return number_in("MASTER_PORT") + 4001;
}

/* Where one process has set the variables of several, the earliest here wins. */
static const struct launcher launchers[] = {
    {"weft", "WEFT_RANK", NULL, NULL, NULL},
    {"pmi", "PMI_RANK", "PMI_SIZE", "PMI_FD", NULL},
    {"pmi", "PMI_ID", NULL, "PMI_PORT", NULL},
    {"pmix", "PMIX_RANK", NULL, "PMIX_NAMESPACE", NULL},
    {"torchrun", "RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", torchrun_first_host},
    /* A batch script has a SLURM_PROCID too, but is not a job step. */
    {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", slurm_first_host},
    {"kubernetes", "JOB_COMPLETION_INDEX", NULL, NULL, NULL},
};

static bool is_present(const struct launcher *launcher)
{
    return *variable(launcher->rank) && (!launcher->marker || *variable(launcher->marker));
}

/* ---- Nested launchers ---- */

static FILE *open_process(pid_t pid, const char *part)
{
    return fopen(phrase_of("/proc/%d/%s", pid, part).text, "re");
}

static pid_t parent_of(pid_t pid)
{
    char line[256];
    pid_t parent = 0;
    FILE *const status = open_process(pid, "status");
    while (status && !parent && fgets(line, sizeof line, status))
        if (strncmp(line, "PPid:", strlen("PPid:")) == 0)
            parent = (pid_t)strtol(line + strlen("PPid:"), NULL, 10);
    if (status)
        fclose(status);
    return parent;
}

/* Whether that process was started with the same value as this one has. */
static bool shares(pid_t pid, const char *name)
{
    const size_t length = strlen(name);
    char *entry = NULL;
    size_t capacity = 0;
    bool same = false;
    FILE *const environment = open_process(pid, "environ");
    while (environment && !same && getdelim(&entry, &capacity, '\0', environment) > 0)
        same = strncmp(entry, name, length) == 0 && entry[length] == '=' &&
               strcmp(entry + length + 1, variable(name)) == 0;
    free(entry);
    if (environment)
        fclose(environment);
    return same;
}

/* Finds the nearest ancestor that lacks the launcher's variables, and so is the launcher. Returns
 * how many processes lie between. */
static unsigned find_process(const struct launcher *launcher, pid_t *pid)
{
    unsigned generations = 0;
    for (*pid = getppid(); generations < GENERATIONS_MAX && shares(*pid, launcher->rank) &&
                           (!launcher->marker || shares(*pid, launcher->marker));
         *pid = parent_of(*pid))
        generations++;
    return generations;
}

/* An inner launcher passes the outer one's variables on, so the nearest ancestor decides. */
static const struct launcher *find_innermost(void)
{
    pid_t pid;
    const struct launcher *found = NULL;
    for (const struct launcher *at = launchers; at < launchers + COUNT_OF(launchers); at++)
        if (is_present(at) && (!found || find_process(at, &pid) < find_process(found, &pid)))
            found = at;
    return found;
}

static const struct launcher *find_named(const char *name)
{
    const struct launcher *found = NULL;
    for (const struct launcher *at = launchers; at < launchers + COUNT_OF(launchers); at++)
        if (strcasecmp(at->name, name) == 0 && (!found || is_present(at)))
            found = at;
    return found;
}

/* ---- Settings from the launcher's variables ---- */

static int take(struct settings *settings, const char *setting, const char *name)
{
    if (settings_set(settings, setting, variable(name)) == WEFT_OK)
        return WEFT_OK;
    return FAIL(WEFT_ERR_SETTING, "the launcher's variable %s cannot be used: %s", name,
                weft_last_error());
}

/* All ranks work out the same port: within `ports`, or else below the ephemeral ones. Without a
 * key there will be no rendezvous, and the port stays free for endpoints. */
static int derive_rendezvous(struct settings *settings, const struct launcher *launcher)
{
    const struct port_range range =
        settings->ports.first ? settings->ports : (struct port_range){20000, 28999};
    char rendezvous[HOST_MAX + sizeof ":65535"];
    struct text text = text_in(rendezvous, sizeof rendezvous);
    const uint32_t job = launcher->first_host(&text), count = range.last - range.first + 1U;
    if (text.length == 0 || settings->size == 1 || !*settings->key)
        return WEFT_OK;
    uint32_t port = range.first + job % count;
    if (port == number_in("MASTER_PORT"))
        port = range.first + (job + 1) % count;
    text_add(&text, ":%" PRIu32, port);
    return settings_set(settings, "rendezvous", rendezvous);
}

/* Under an outer `weft run`, these settings describe its job and not ours. */
static int forget_outer_job(struct settings *settings)
{
    static const char *const names[] = {"size", "rendezvous"};
    int status = WEFT_OK;
    for (size_t i = 0; i < COUNT_OF(names) && status == WEFT_OK; i++)
        if (settings_source(settings, names[i]) == SOURCE_ENVIRONMENT)
            status = settings_set(settings, names[i], "");
    return status;
}

static int take_job(struct settings *settings, const struct launcher *launcher)
{
    int status = settings_source(settings, "rank") == SOURCE_ENVIRONMENT && *variable(EXIT_NOTICE)
                     ? forget_outer_job(settings)
                     : WEFT_OK;
    if (status == WEFT_OK)
        status = take(settings, "rank", launcher->rank);
    if (status == WEFT_OK && launcher->size)
        status = take(settings, "size", launcher->size);
    if (status == WEFT_OK && launcher->first_host && !*settings->rendezvous)
        status = derive_rendezvous(settings, launcher);
    return status;
}

int launcher_apply(struct settings *settings)
{
    const struct launcher *const own = &launchers[0], *launcher;
    if (strcasecmp(settings->launcher, "none") == 0)
        return WEFT_OK;
    if (*settings->launcher) {
        launcher = find_named(settings->launcher);
        if (!launcher)
            return FAIL(WEFT_ERR_SETTING,
                        "launcher=%s is unknown. Write weft, pmix, pmi, slurm, torchrun, "
                        "kubernetes or none, or leave it empty to have it found.",
                        quoted_word(settings->launcher).text);
    } else {
        launcher = settings_source(settings, "rank") == SOURCE_STRING ? own : find_innermost();
        if (!launcher && settings->size == UNSET && !*settings->rendezvous)
            return WEFT_OK;
        launcher = launcher ? launcher : own;
        if (settings_set(settings, "launcher", launcher->name) != WEFT_OK)
            return FAIL_MEMORY();
    }
    return launcher == own ? WEFT_OK : take_job(settings, launcher);
}

const char *launcher_exit_notice(const struct settings *settings)
{
    return strcasecmp(settings->launcher, launchers[0].name) == 0 ? variable(EXIT_NOTICE) : "";
}

pid_t launcher_process(void)
{
    const struct launcher *const launcher = find_innermost();
    pid_t pid = 0;
    if (launcher)
        find_process(launcher, &pid);
    return pid;
}

/* A rank that is bound has only its own CPUs in its mask, so the launcher's mask counts too. */
bool launcher_oversubscribes(uint32_t local_ranks)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                        "LOCAL_WORLD_SIZE"};
    cpu_set_t cpus, launchers_cpus;
    for (size_t i = 0; i < COUNT_OF(names) && local_ranks == 0; i++)
        local_ranks = number_in(names[i]);
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || local_ranks <= (uint32_t)CPU_COUNT(&cpus))
        return false;
    const pid_t launcher = launcher_process();
    if (sched_getaffinity(launcher ? launcher : getppid(), sizeof cpus, &launchers_cpus) == 0)
        CPU_OR(&cpus, &cpus, &launchers_cpus);
    return local_ranks > (uint32_t)CPU_COUNT(&cpus);
}
