/* Address records: what each rank publishes of itself. */
#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include "job/job.h"

/* Host names repeat across pods, so a host is identified as one network namespace of one running
 * kernel. */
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

void address_record_make(const struct bootstrap *bootstrap, struct address_record *record,
                         size_t capacity)
{
    struct address address;
    endpoint_address(bootstrap->endpoint, &address);
    if (bootstrap->by_launcher)
        sodium_memzero(address.secret, sizeof address.secret);
    record->version = ADDRESS_RECORD_VERSION;
    identify_host(address.host, record->host);
    record->length = (uint16_t)address_encode(&address, record->address, capacity);
}

void address_record_write(const struct address_record *record, struct writer *out)
{
    write_number(out, ADDRESS_RECORD_VERSION, 1);
    write_bytes(out, record->host, HOST_ID_SIZE);
    write_number(out, record->length, 2);
    write_bytes(out, record->address, record->length);
}

bool address_record_read(struct address_record *record, struct reader *in)
{
    record->version = (uint8_t)read_number(in, 1);
    if (record->version != ADDRESS_RECORD_VERSION)
        return false;
    read_bytes(in, record->host, HOST_ID_SIZE);
    record->length = (uint16_t)read_number(in, 2);
    if (record->length > sizeof record->address)
        return false;
    read_bytes(in, record->address, record->length);
    return !in->overrun;
}

int address_record_fail(const struct address_record *record, uint32_t rank)
{
    if (record->version == ADDRESS_RECORD_VERSION || record->version == 0)
        return FAIL(WEFT_ERR_ADDRESS, "the address of rank %u is damaged.", rank);
    return FAIL(WEFT_ERR_REFUSED,
                "rank %u joins by version %u, and this weft by version %d. Upgrade the older weft.",
                rank, record->version, ADDRESS_RECORD_VERSION);
}

void process_id_write(struct process_id process, struct writer *out)
{
    write_number(out, process.scope, 8);
    write_number(out, process.pid, 4);
}

struct process_id process_id_read(struct reader *in)
{
    const uint64_t scope = read_number(in, 8);
    return (struct process_id){scope, (uint32_t)read_number(in, 4)};
}
