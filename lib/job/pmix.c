/* Joining through PMIx: each rank publishes its address, and rank 0 the job's secret too. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <sodium.h>
#include <sys/auxv.h>

#include "job/job.h"
#include "job/pmix_client.h"

#define OTHERWISE "Set launcher=none to run alone, or launcher=slurm under srun."

static const struct pmix_client *load_client(void)
{
    char file[PATH_MAX];
    struct text text = text_in(file, sizeof file);
    if (getauxval(AT_SECURE)) {
        error_set("this program is set-user-ID, and PMIx loads code that the environment names. "
                  "Give weft_open() the settings rank, size, key and rendezvous instead.");
        return NULL;
    }
    endpoint_locate_module("pmix", &text);
    void *const module = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const struct pmix_client *const client = module ? dlsym(module, "weft_pmix_client") : NULL;
    if (client && client->version == PMIX_CLIENT_VERSION)
        return client;
    error_set("a PMIx launcher started this process, but weft's module for it cannot be loaded: "
              "%s. Run `./dev install PREFIX` in weft's source, which needs libpmix-dev, or add "
              "the Debian package weft-pmix. " OTHERWISE,
              module ? "it is of another release" : dlerror());
    return NULL;
}

static int fail_to(const struct bootstrap *bootstrap, const char *verb, const char *failure)
{
    return FAIL(WEFT_ERR_SYSTEM, "rank %u cannot %s through PMIx: %s. See the launcher's output.",
                bootstrap->rank, verb, failure);
}

static int await(const struct bootstrap *bootstrap, struct pmix_request *request, const char *verb)
{
    if (!request)
        return FAIL_MEMORY();
    for (;;) {
        const int timeout_ms = milliseconds_until(bootstrap->deadline);
        const struct timespec until = timespec_of(clock_now() + (uint64_t)timeout_ms * MILLISECOND);
        if (sem_clockwait(&request->done, CLOCK_MONOTONIC, &until) == 0)
            break;
        if (timeout_ms == 0)
            return bootstrap_fail_timeout(bootstrap);
    }
    return request->failure ? fail_to(bootstrap, verb, request->failure) : WEFT_OK;
}

static int fence(const struct bootstrap *bootstrap, const struct pmix_client *client, bool collect)
{
    struct pmix_request *const request = client->fence(collect);
    const int status = await(bootstrap, request, "wait for the others");
    pmix_request_release(request);
    return status;
}

/* The peers are numbered before the address is published, so nobody can connect too early. */
static int publish(const struct bootstrap *bootstrap, const struct pmix_client *client,
                   const uint8_t secret[JOB_SECRET_SIZE])
{
    struct address_record record;
    const char *failure = NULL;
    const int status = pmix_directory_install(bootstrap, client, secret);
    if (status != WEFT_OK)
        return status;
    address_record_make(bootstrap, &record, sizeof record.address);
    if (bootstrap->rank == 0)
        failure = client->publish(bootstrap_key(bootstrap, "secret").text, secret, JOB_SECRET_SIZE);
    if (!failure)
        failure = client->publish(bootstrap_key(bootstrap, "address").text, record.address,
                                  record.length);
    return failure ? fail_to(bootstrap, "publish its address", failure) : WEFT_OK;
}

static int get_secret(const struct bootstrap *bootstrap, const struct pmix_client *client,
                      uint8_t secret[JOB_SECRET_SIZE])
{
    static const char verb[] = "hear from rank 0";
    struct pmix_request *const request =
        client->get(0, bootstrap_key(bootstrap, "secret").text,
                    (int)(bootstrap->settings->join_timeout / SECOND) + 1);
    int status = await(bootstrap, request, verb);
    if (status == WEFT_OK && request->length != JOB_SECRET_SIZE)
        status = fail_to(bootstrap, verb, "it runs another release of weft");
    if (status == WEFT_OK)
        memcpy(secret, request->bytes, JOB_SECRET_SIZE);
    pmix_request_release(request);
    return status;
}

/* Under Slurm 22.05 only a collecting fence waits for other hosts, so the first one collects. That
 * is cheap, as only rank 0 has published. If PMIx was used before, the next must collect too: a
 * host that has cached a rank's earlier data does not ask for more. */
static int exchange(const struct bootstrap *bootstrap, const struct pmix_client *client,
                    bool used_before)
{
    uint8_t secret[JOB_SECRET_SIZE];
    randombytes_buf(secret, sizeof secret);
    int status = bootstrap->rank == 0 ? publish(bootstrap, client, secret) : WEFT_OK;
    if (status == WEFT_OK)
        status = fence(bootstrap, client, true);
    if (status == WEFT_OK && bootstrap->rank != 0)
        status = get_secret(bootstrap, client, secret);
    if (status == WEFT_OK && bootstrap->rank != 0)
        status = publish(bootstrap, client, secret);
    sodium_memzero(secret, sizeof secret);
    return status == WEFT_OK ? fence(bootstrap, client, used_before) : status;
}

int join_by_pmix(struct bootstrap *bootstrap)
{
    const struct pmix_client *const client = load_client();
    weft_job *const job = bootstrap->job;
    bool used_before = false;
    if (!client)
        return WEFT_ERR_SETTING;
    const char *const failure = WITH_STDIO_HELD(client->open(job, &used_before));
    if (failure || job->rank >= job->size || job->size > JOB_SIZE_MAX)
        return FAIL(WEFT_ERR_SETTING,
                    "cannot use the launcher's PMIx server: %s. Start each rank straight from the "
                    "launcher, with its PMIX_ variables and its files in reach. " OTHERWISE,
                    failure ? failure : "its rank or size makes no sense");
    /* Open MPI 5 skips PMIx_Init if PMIx is in use, and then does not know its rank. */
    if (!used_before && dlsym(RTLD_DEFAULT, "ompi_rte_init"))
        log_line(bootstrap->settings->log, WEFT_LOG_WARN,
                 "Open MPI 5 cannot start once PMIx is in use. Call MPI_Init before weft_join.");
    bootstrap->rank = job->rank;
    bootstrap->size = job->size;
    return exchange(bootstrap, client, used_before);
}
