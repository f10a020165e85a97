/* Joining through PMI-1: each rank puts its address record, and gets all of them. */
#include <sodium.h>
#include <stdlib.h>

#include "job/pmi_client.h"

/* PMI-1 has no quoting, so a value may hold neither spaces nor `=`. */
enum { BASE64 = sodium_base64_VARIANT_URLSAFE_NO_PADDING };
/* The longest value that fits a line, and the shortest that holds an address with a few candidates.
 */
enum { VALUE_MOST = PMI_LINE_MAX - PMI_NAME_MAX - 96, VALUE_LEAST = 256 };

static int put_record(const struct bootstrap *bootstrap, const struct pmi *pmi)
{
    uint8_t bytes[sizeof(struct address_record)];
    struct writer out = {bytes, sizeof bytes, 0, false};
    char value[VALUE_MOST];
    struct address_record record;
    if (pmi->value_max < VALUE_LEAST)
        return FAIL(WEFT_ERR_UNSUPPORTED,
                    "the launcher's PMI server keeps values of %u bytes, and weft needs %u. Join "
                    "by WEFT_RANK, WEFT_SIZE, WEFT_KEY and WEFT_RENDEZVOUS instead.",
                    pmi->value_max, VALUE_LEAST);
    address_record_make(bootstrap, &record,
                        (MIN(pmi->value_max, sizeof value) - 1) / 4 * 3 -
                            offsetof(struct address_record, address));
    address_record_write(&record, &out);
    sodium_bin2base64(value, sizeof value, bytes, out.length, BASE64);
    return pmi_ask(bootstrap, "put_result", "cmd=put kvsname=%s key=%s-%u value=%s", pmi->space,
                   bootstrap_key(bootstrap, "address").text, bootstrap->rank, value);
}

static int get_record(const struct bootstrap *bootstrap, const struct pmi *pmi, uint32_t rank,
                      struct writer *records)
{
    size_t length = 0;
    const int status = pmi_ask(bootstrap, "get_result", "cmd=get kvsname=%s key=%s-%u", pmi->space,
                               bootstrap_key(bootstrap, "address").text, rank);
    if (status != WEFT_OK)
        return status;
    const char *const value = pmi_field("value");
    if (sodium_base642bin(records->bytes + records->length, sizeof(struct address_record), value,
                          strcspn(value, " "), NULL, &length, NULL, BASE64) != 0)
        return FAIL(WEFT_ERR_ADDRESS,
                    "the launcher gave a damaged address for rank %u. Check that every rank runs "
                    "the same release of weft.",
                    rank);
    records->length += length;
    return WEFT_OK;
}

static int barrier(const struct bootstrap *bootstrap)
{
    return pmi_ask(bootstrap, "barrier_out", "cmd=barrier_in");
}

static int exchange_records(const struct bootstrap *bootstrap, const struct pmi *pmi)
{
    const size_t capacity = bootstrap->size * sizeof(struct address_record);
    struct writer records = {malloc(capacity), capacity, 0, false};
    struct rank_table table;
    int status = records.bytes ? put_record(bootstrap, pmi) : FAIL_MEMORY();
    if (status == WEFT_OK)
        status = barrier(bootstrap);
    for (uint32_t rank = 0; rank < bootstrap->size && status == WEFT_OK; rank++)
        status = get_record(bootstrap, pmi, rank, &records);
    if (status == WEFT_OK)
        status = rank_table_make(&table, bootstrap->size, &records);
    if (status == WEFT_OK)
        status = rank_table_install(bootstrap, table);
    free(records.bytes);
    /* So that nobody connects to a rank that has not yet numbered its peers. */
    return status == WEFT_OK ? barrier(bootstrap) : status;
}

int join_by_pmi(struct bootstrap *bootstrap)
{
    const struct pmi *pmi;
    int status = pmi_take(bootstrap, &pmi);
    if (status != WEFT_OK)
        return status;
    bootstrap->rank = pmi->rank;
    bootstrap->size = pmi->size;
    status = exchange_records(bootstrap, pmi);
    pmi_release();
    return status;
}
