/* What ranks tell each other, and turning that into peers. */
#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include "job/job.h"

/* Names repeat across pods, so a host is one network namespace of one running kernel. */
static void identify_host(const char *name, uint8_t id[HOST_ID_SIZE])
{
    struct {
        char boot[40];
        uint64_t namespace;
    } facts = {"", 0};
    struct stat namespace;
    uint8_t hash[crypto_generichash_BYTES_MIN];
    const int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file < 0 || read(file, facts.boot, sizeof facts.boot) <= 0)
        memcpy(facts.boot, name, strnlen(name, sizeof facts.boot));
    if (file >= 0)
        close(file);
    if (stat("/proc/self/ns/net", &namespace) == 0)
        facts.namespace = namespace.st_ino;
    crypto_generichash(hash, sizeof hash, (const uint8_t *)&facts, sizeof facts, NULL, 0);
    memcpy(id, hash, HOST_ID_SIZE);
}

void card_make(const struct meeting *meeting, struct card *card, size_t capacity)
{
    struct address address;
    endpoint_lock(meeting->endpoint);
    path_address(path_of(meeting->endpoint), &address);
    endpoint_unlock(meeting->endpoint);
    card->version = CARD_VERSION;
    identify_host(address.host, card->host);
    card->length = (uint16_t)address_encode(&address, card->address, capacity);
}

void card_write(const struct card *card, struct writer *out)
{
    write_number(out, CARD_VERSION, 1);
    write_bytes(out, card->host, HOST_ID_SIZE);
    write_number(out, card->length, 2);
    write_bytes(out, card->address, card->length);
}

bool card_read(struct card *card, struct reader *in)
{
    card->version = (uint8_t)read_number(in, 1);
    if (card->version != CARD_VERSION)
        return false;
    read_bytes(in, card->host, HOST_ID_SIZE);
    card->length = (uint16_t)read_number(in, 2);
    if (card->length > sizeof card->address)
        return false;
    read_bytes(in, card->address, card->length);
    return !in->overrun;
}

int card_fail(const struct card *card, uint32_t rank)
{
    if (card->version == CARD_VERSION || card->version == 0)
        return FAIL(WEFT_ERR_ADDRESS, "the address of rank %u is damaged.", rank);
    return FAIL(WEFT_ERR_REFUSED,
                "rank %u joins by version %u, and this weft by version %d. Upgrade the older weft.",
                rank, card->version, CARD_VERSION);
}

int fail_intruder(void)
{
    return FAIL(WEFT_ERR_STATE, "another peer came while the endpoint was joining. Join first, "
                                "and give its address out afterwards.");
}

static int add_rank(struct engine *engine, uint32_t rank, const struct card *card)
{
    struct address address;
    weft_peer peer = rank;
    int status = address_decode(card->address, card->length, &address);
    if (status == WEFT_OK)
        status = peer_add(engine, &address, &peer);
    return status == WEFT_OK && peer != rank ? fail_intruder() : status;
}

int table_apply(const struct meeting *meeting, const uint8_t *table, size_t length)
{
    struct engine *const engine = meeting->endpoint->engine;
    struct reader in = {table, length, false};
    struct card own, card;
    weft_job *const job = meeting->job;
    int status = WEFT_OK;
    card_make(meeting, &own, sizeof own.address);
    *job = (weft_job){.rank = meeting->rank, .size = meeting->size};
    endpoint_lock(meeting->endpoint);
    engine->ranks = meeting->size;
    for (uint32_t rank = 0; rank < meeting->size && status == WEFT_OK; rank++) {
        status = card_read(&card, &in) ? add_rank(engine, rank, &card) : card_fail(&card, rank);
        const bool local = status == WEFT_OK && memcmp(card.host, own.host, HOST_ID_SIZE) == 0;
        job->local_rank += local && rank < meeting->rank;
        job->local_size += local;
    }
    return endpoint_leave(meeting->endpoint, status);
}
