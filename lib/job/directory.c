/* The ranks of a PMIx job as peers whose addresses are fetched on first use. */
#include <sodium.h>

#include "job/job.h"
#include "job/pmix_client.h"

enum { PROOF_AT = 4 }; /* in a badge, after the rank */

struct ranks {
    struct directory directory;
    struct engine *engine;
    const struct pmix_client *client;
    struct phrase key;
    uint8_t secret[JOB_SECRET_SIZE];
    uint32_t own, size;
    struct errand *errands[]; /* by rank, while its address is on its way */
};

/* Only the job's ranks can make one, and it is of no use to any other GUID. */
static void make_badge(const struct ranks *ranks, uint32_t rank, const struct guid *guid,
                       uint8_t badge[BADGE_SIZE])
{
    uint8_t claim[PROOF_AT + GUID_SIZE];
    store32(claim, rank);
    memcpy(claim + PROOF_AT, guid->bytes, GUID_SIZE);
    store32(badge, rank);
    crypto_generichash(badge + PROOF_AT, BADGE_SIZE - PROOF_AT, claim, sizeof claim, ranks->secret,
                       sizeof ranks->secret);
}

static void drop_errand(struct ranks *ranks, uint32_t rank)
{
    errand_release(ranks->errands[rank]);
    ranks->errands[rank] = NULL;
}

static const char *assign(struct ranks *ranks, struct contact *contact,
                          const struct address *address)
{
    struct path *const path = &ranks->engine->sessions.path;
    if (contact_find_open(path, &address->guid))
        return "it was added as another peer too, by an address that does not show its rank";
    return contact_set_address(path, contact, address) == WEFT_OK ? NULL : "out of memory";
}

static uint32_t rank_of(const struct directory *directory, const struct contact *contact)
{
    if (!contact)
        return CONTAINER_OF(directory, struct ranks, directory)->own;
    return contact->listed ? CONTAINER_OF(contact, struct peer, session.contact)->number
                           : WEFT_NO_RANK;
}

static struct contact *contact_of(const struct directory *directory, uint32_t rank)
{
    const struct ranks *const ranks = CONTAINER_OF(directory, struct ranks, directory);
    struct peer *const peer = rank < ranks->size ? peer_find(ranks->engine, rank) : NULL;
    return peer ? &peer->session.contact : NULL;
}

static const char *fetch(struct directory *directory, struct contact *contact)
{
    struct ranks *const ranks = CONTAINER_OF(directory, struct ranks, directory);
    const uint32_t rank = rank_of(directory, contact);
    const int seconds = (int)(ranks->engine->base->settings.connect_timeout / SECOND) + 1;
    struct address address;
    if (!ranks->errands[rank])
        ranks->errands[rank] = ranks->client->get(rank, ranks->key.text, seconds);
    struct errand *const errand = ranks->errands[rank];
    if (!errand || !errand_is_done(errand))
        return errand ? NULL : "out of memory";
    const char *failure = errand->failure;
    if (!failure)
        failure = address_decode(errand->bytes, errand->length, &address) == WEFT_OK
                      ? assign(ranks, contact, &address)
                      : weft_last_error();
    drop_errand(ranks, rank);
    return failure;
}

static void recognize(struct directory *directory, const struct address *address)
{
    struct ranks *const ranks = CONTAINER_OF(directory, struct ranks, directory);
    const uint32_t rank = load32(address->badge);
    struct contact *const contact = contact_of(directory, rank);
    uint8_t badge[BADGE_SIZE];
    if (!contact || contact->indexed || contact->closed)
        return;
    make_badge(ranks, rank, &address->guid, badge);
    if (sodium_memcmp(badge, address->badge, BADGE_SIZE) == 0 && !assign(ranks, contact, address))
        drop_errand(ranks, rank);
}

static size_t bytes_for(uint32_t size)
{
    return sizeof(struct ranks) + size * sizeof(void *);
}

static void close_directory(struct directory *directory)
{
    struct ranks *const ranks = CONTAINER_OF(directory, struct ranks, directory);
    for (uint32_t rank = 0; rank < ranks->size; rank++)
        drop_errand(ranks, rank);
    sodium_memzero(ranks->secret, sizeof ranks->secret);
    pool_release(&ranks->engine->base->pool, ranks, bytes_for(ranks->size));
}

static int list_ranks(struct ranks *ranks)
{
    struct path *const path = &ranks->engine->sessions.path;
    struct address own;
    make_badge(ranks, ranks->own, &path->identity.guid, path->badge);
    path_address(path, &own);
    for (uint32_t rank = 0; rank < ranks->size; rank++) {
        struct peer *const peer = peer_create(ranks->engine);
        if (!peer || (rank == ranks->own && assign(ranks, &peer->session.contact, &own)))
            return FAIL_MEMORY();
        peer->session.contact.listed = true;
    }
    return WEFT_OK;
}

int directory_install(const struct meeting *meeting, const struct pmix_client *client,
                      const uint8_t secret[JOB_SECRET_SIZE])
{
    struct engine *const engine = meeting->endpoint->engine;
    endpoint_lock(meeting->endpoint);
    if (engine->peer_count > 0)
        return endpoint_leave(meeting->endpoint, fail_intruder());
    struct ranks *const ranks = pool_allocate(&engine->base->pool, bytes_for(meeting->size));
    if (!ranks)
        return endpoint_leave(meeting->endpoint, FAIL_MEMORY());
    *ranks = (struct ranks){{fetch, recognize, rank_of, contact_of, close_directory},
                            engine,
                            client,
                            meeting_key(meeting, "address"),
                            .own = meeting->rank,
                            .size = meeting->size};
    memcpy(ranks->secret, secret, JOB_SECRET_SIZE);
    engine->ranks = meeting->size;
    engine->sessions.path.directory = &ranks->directory;
    return endpoint_leave(meeting->endpoint, list_ranks(ranks));
}
