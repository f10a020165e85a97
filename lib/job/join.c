/* weft_join(): checks what the launcher says of the job, and chooses the way to bootstrap. */
#include <stdatomic.h>

#include "job/job.h"

static bool is_under(const struct settings *settings, const char *launcher)
{
    return strcasecmp(settings->launcher, launcher) == 0;
}

static int fail_missing(const struct settings *settings, const char *missing)
{
    if (is_under(settings, "kubernetes"))
        return FAIL(WEFT_ERR_SETTING,
                    "the job has no %s, and an Indexed Job tells only JOB_COMPLETION_INDEX. Set "
                    "WEFT_SIZE to its completions, WEFT_RENDEZVOUS to JOB-0.SERVICE:PORT and "
                    "WEFT_KEY from a Secret. Set launcher=none if its pods work alone.",
                    missing);
    if (is_under(settings, "weft"))
        return FAIL(WEFT_ERR_SETTING,
                    "the job has no %s. Start it with `weft run`, or give each process WEFT_RANK, "
                    "WEFT_SIZE, WEFT_KEY and WEFT_RENDEZVOUS.",
                    missing);
    if (strcmp(missing, "key") == 0)
        return FAIL(WEFT_ERR_SETTING,
                    "the job has no key, and %s offers no secret. Give every rank the same, as "
                    "with `export WEFT_KEY=$(weft keygen)` before it starts%s.",
                    settings->launcher,
                    is_under(settings, "slurm") ? ", or use `srun --mpi=pmix` or `--mpi=pmi2`"
                                                : "");
    return FAIL(WEFT_ERR_SETTING,
                "the job has no %s: launcher=%s, but its variables do not give one. Start the "
                "program under that launcher, or leave the setting empty.",
                missing, settings->launcher);
}

static int read_job(const struct settings *settings, struct bootstrap *bootstrap)
{
    if (settings->size == UNSET)
        return fail_missing(settings, "size");
    if (settings->size > 1 && settings->rank == UNSET)
        return fail_missing(settings, "rank");
    if (settings->size > 1 && !*settings->key)
        return fail_missing(settings, "key");
    if (settings->size > 1 && !*settings->rendezvous)
        return fail_missing(settings, "rendezvous");
    bootstrap->size = (uint32_t)settings->size;
    bootstrap->rank = settings->rank == UNSET ? 0 : (uint32_t)settings->rank;
    if (bootstrap->rank >= bootstrap->size)
        return FAIL(WEFT_ERR_SETTING, "rank=%u does not fit size=%u. Ranks go from 0 to %u.",
                    bootstrap->rank, bootstrap->size, bootstrap->size - 1);
    if (bootstrap->size > 1 && !server_name_parse(settings->rendezvous, &bootstrap->rendezvous))
        return FAIL(WEFT_ERR_SETTING,
                    "rendezvous=%s is not a host and port. Write HOST:PORT or [IPV6]:PORT.",
                    quoted_name(settings->rendezvous).text);
    return WEFT_OK;
}

static int join_alone(const struct bootstrap *bootstrap)
{
    uint8_t bytes[sizeof(struct address_record)];
    struct writer out = {bytes, sizeof bytes, 0, false};
    struct rank_table table;
    struct address_record record;
    address_record_make(bootstrap, &record, sizeof record.address);
    address_record_write(&record, &out);
    const int status = rank_table_make(&table, 1, &out);
    return status == WEFT_OK ? rank_table_install(bootstrap, table) : status;
}

static int join(struct bootstrap *bootstrap)
{
    static atomic_uint serial;
    const struct settings *const settings = bootstrap->settings;
    bootstrap->deadline =
        join_time() + endpoint_time_left(bootstrap->endpoint, settings->join_timeout);
    if (is_under(settings, "pmix") || is_under(settings, "pmi")) {
        bootstrap->by_launcher = true;
        bootstrap->serial = atomic_fetch_add(&serial, 1);
        return is_under(settings, "pmix") ? join_by_pmix(bootstrap) : join_by_pmi(bootstrap);
    }
    const int status = *settings->launcher && !is_under(settings, "none")
                           ? read_job(settings, bootstrap)
                           : WEFT_OK;
    if (status != WEFT_OK || bootstrap->size == 1)
        return status == WEFT_OK ? join_alone(bootstrap) : status;
    if (is_under(settings, "slurm"))
        slurm_locate_root(bootstrap);
    return bootstrap->rank == 0 ? join_as_root(bootstrap) : join_as_non_root(bootstrap);
}

int weft_join(weft_endpoint *endpoint, weft_job *job)
{
    weft_job joined = WEFT_JOB_INIT;
    int status = endpoint_begin_join(endpoint, job);
    if (status != WEFT_OK)
        return status;
    struct bootstrap bootstrap = {endpoint, endpoint_settings(endpoint), .size = 1, .job = &joined};
    status = join(&bootstrap);
    joined.struct_size = job->struct_size;
    if (status == WEFT_OK)
        *job = joined;
    endpoint_end_join(endpoint, status == WEFT_OK ? &joined : NULL);
    return status;
}
