/* Joining through PMIx: each rank publishes its address, and rank 0 the job's secret too. */
#include <dlfcn.h>
#include <limits.h>
#include <sodium.h>

#include "job/job.h"
#include "job/pmix_client.h"

#define OTHERWISE "Set launcher=none to run alone, or launcher=slurm under srun."

static const struct pmix_client *load_client(void)
{
    char file[PATH_MAX];
    struct text text = text_in(file, sizeof file);
    module_locate("pmix", &text);
    void *const module = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const struct pmix_client *const client = module ? dlsym(module, "weft_pmix_client") : NULL;
    if (client && client->version == PMIX_CLIENT_VERSION)
        return client;
    error_set("a PMIx launcher started this process, but weft's module for it cannot be loaded: "
              "%s. Install libpmix, and build weft with -Dpmix=enabled. " OTHERWISE,
              module ? "it is of another release" : dlerror());
    return NULL;
}

static int fail_to(const struct meeting *meeting, const char *verb, const char *failure)
{
    return FAIL(WEFT_ERR_SYSTEM, "rank %u cannot %s through PMIx: %s. See the launcher's output.",
                meeting->rank, verb, failure);
}

static int await(const struct meeting *meeting, struct errand *errand, const char *verb)
{
    const uint64_t started = clock_now();
    if (!errand)
        return FAIL_MEMORY();
    for (uint64_t now = started; !errand_is_done(errand); now = clock_now()) {
        if (now >= meeting->deadline)
            return meeting_fail_late(meeting);
        const struct timespec nap =
            timespec_of(MIN(100 * MICROSECOND + (now - started) / 32, GLANCE));
        nanosleep(&nap, NULL);
    }
    return errand->failure ? fail_to(meeting, verb, errand->failure) : WEFT_OK;
}

static int fence(const struct meeting *meeting, const struct pmix_client *client, bool collect)
{
    struct errand *const errand = client->fence(collect);
    const int status = await(meeting, errand, "wait for the others");
    errand_release(errand);
    return status;
}

/* Nobody can dial this rank before it has numbered its peers, for want of its address. */
static int enrol(const struct meeting *meeting, const struct pmix_client *client,
                 const uint8_t secret[JOB_SECRET_SIZE])
{
    struct card card;
    const char *failure = NULL;
    const int status = directory_install(meeting, client, secret);
    if (status != WEFT_OK)
        return status;
    card_make(meeting, &card, sizeof card.address);
    if (meeting->rank == 0)
        failure = client->publish(meeting_key(meeting, "secret").text, secret, JOB_SECRET_SIZE);
    if (!failure)
        failure = client->publish(meeting_key(meeting, "address").text, card.address, card.length);
    return failure ? fail_to(meeting, "publish its address", failure) : WEFT_OK;
}

static int get_secret(const struct meeting *meeting, const struct pmix_client *client,
                      uint8_t secret[JOB_SECRET_SIZE])
{
    static const char verb[] = "hear from rank 0";
    struct errand *const errand = client->get(0, meeting_key(meeting, "secret").text,
                                              milliseconds_until(meeting->deadline) / 1000 + 1);
    int status = await(meeting, errand, verb);
    if (status == WEFT_OK && errand->length != JOB_SECRET_SIZE)
        status = fail_to(meeting, verb, "it runs another release of weft");
    if (status == WEFT_OK)
        memcpy(secret, errand->bytes, JOB_SECRET_SIZE);
    errand_release(errand);
    return status;
}

/* The first fence collects, while there is only rank 0's data: under Slurm 22.05 no other kind
 * waits for other hosts. The second must too if this is not PMIx's first use, since a host that
 * holds a rank's earlier data does not ask for more. */
static int exchange(const struct meeting *meeting, const struct pmix_client *client, bool second)
{
    uint8_t secret[JOB_SECRET_SIZE];
    randombytes_buf(secret, sizeof secret);
    int status = meeting->rank == 0 ? enrol(meeting, client, secret) : WEFT_OK;
    if (status == WEFT_OK)
        status = fence(meeting, client, true);
    if (status == WEFT_OK && meeting->rank != 0)
        status = get_secret(meeting, client, secret);
    if (status == WEFT_OK && meeting->rank != 0)
        status = enrol(meeting, client, secret);
    sodium_memzero(secret, sizeof secret);
    return status == WEFT_OK ? fence(meeting, client, second) : status;
}

int join_by_pmix(struct meeting *meeting)
{
    const struct pmix_client *const client = load_client();
    weft_job *const job = meeting->job;
    bool second = false;
    if (!client)
        return WEFT_ERR_SETTING;
    const char *const failure = client->open(job, &second);
    if (failure || job->rank >= job->size || job->size > JOB_SIZE_MAX)
        return FAIL(WEFT_ERR_SETTING,
                    "cannot use the launcher's PMIx server: %s. Start each rank straight from the "
                    "launcher, with its PMIX_ variables and its files in reach. " OTHERWISE,
                    failure ? failure : "its rank or size makes no sense");
    /* It skips its own PMIx_Init if anything else has made one, and then does not know its rank. */
    if (!second && dlsym(RTLD_DEFAULT, "ompi_rte_init"))
        LOG(&meeting->endpoint->base, WARN,
            "Open MPI 5 cannot start once PMIx is in use. Call MPI_Init before weft_join.");
    meeting->rank = job->rank;
    meeting->size = job->size;
    return exchange(meeting, client, second);
}
