/* The rank directory of a PMIx job: fetches a rank's address, and checks a rank's MAC. */
#include <sodium.h>

#include "job/job.h"
#include "job/pmix_client.h"

enum { HASH_AT = 4 }; /* in a MAC, after the rank */

struct pmix_directory {
    struct rank_directory public;
    const struct pmix_client *client;
    struct phrase key;
    int timeout_seconds;
    uint8_t secret[JOB_SECRET_SIZE];
    struct pmix_request *requests[]; /* by rank, while its address is being fetched */
};

/* The rank, then a hash of rank and GUID under the job's secret. So an address of another job, or
 * of an earlier join, claims no rank in this one. */
static void make_mac(const struct pmix_directory *directory, uint32_t rank, const struct guid *guid,
                     uint8_t mac[RANK_MAC_SIZE])
{
    uint8_t claim[HASH_AT + GUID_SIZE];
    store32(claim, rank);
    memcpy(claim + HASH_AT, guid->bytes, GUID_SIZE);
    store32(mac, rank);
    crypto_generichash(mac + HASH_AT, RANK_MAC_SIZE - HASH_AT, claim, sizeof claim,
                       directory->secret, sizeof directory->secret);
}

static void drop_request(struct pmix_directory *directory, uint32_t rank)
{
    pmix_request_release(directory->requests[rank]);
    directory->requests[rank] = NULL;
}

static enum fetch_result fetch(struct rank_directory *public, uint32_t rank,
                               struct address *address, const char **why)
{
    struct pmix_directory *const directory = CONTAINER_OF(public, struct pmix_directory, public);
    if (!directory->requests[rank])
        directory->requests[rank] =
            directory->client->get(rank, directory->key.text, directory->timeout_seconds);
    struct pmix_request *const request = directory->requests[rank];
    if (request && sem_trywait(&request->done) != 0)
        return FETCH_PENDING;
    *why = request ? request->failure : "out of memory";
    if (!*why && address_decode(request->bytes, request->length, address) != WEFT_OK)
        *why = weft_last_error();
    drop_request(directory, rank);
    return *why ? FETCH_FAILED : FETCH_DONE;
}

static uint32_t rank_of(struct rank_directory *public, const struct address *address)
{
    struct pmix_directory *const directory = CONTAINER_OF(public, struct pmix_directory, public);
    const uint32_t rank = load32(address->rank_mac);
    uint8_t mac[RANK_MAC_SIZE];
    make_mac(directory, rank, &address->guid, mac);
    if (rank >= public->size || sodium_memcmp(mac, address->rank_mac, RANK_MAC_SIZE) != 0)
        return WEFT_NO_RANK;
    return rank;
}

static void close_directory(struct rank_directory *public)
{
    struct pmix_directory *const directory = CONTAINER_OF(public, struct pmix_directory, public);
    for (uint32_t rank = 0; rank < public->size; rank++)
        drop_request(directory, rank);
    sodium_memzero(directory->secret, sizeof directory->secret);
    free(directory);
}

int pmix_directory_install(const struct bootstrap *bootstrap, const struct pmix_client *client,
                           const uint8_t secret[JOB_SECRET_SIZE])
{
    struct address own;
    struct pmix_directory *const directory =
        calloc(1, sizeof *directory + bootstrap->size * sizeof(void *));
    if (!directory)
        return FAIL_MEMORY();
    *directory = (struct pmix_directory){
        .public = {fetch, rank_of, close_directory, bootstrap->rank, bootstrap->size,
                   .omits_secrets = true},
        .client = client,
        .key = bootstrap_key(bootstrap, "address"),
        .timeout_seconds = (int)(bootstrap->settings->connect_timeout / SECOND) + 1,
    };
    memcpy(directory->secret, secret, JOB_SECRET_SIZE);
    endpoint_address(bootstrap->endpoint, &own);
    make_mac(directory, bootstrap->rank, &own.guid, directory->public.rank_mac);
    return endpoint_set_directory(bootstrap->endpoint, &directory->public);
}
