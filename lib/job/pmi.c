/* Joining through PMI-1: each rank puts its card, and gets all of them. */
#include <sodium.h>
#include <stdlib.h>

#include "job/pmi_client.h"

/* PMI-1 has no quoting, so a value may hold neither spaces nor `=`. */
enum { BASE64 = sodium_base64_VARIANT_URLSAFE_NO_PADDING };
/* What a line has room for, and what holds an address with a few candidates. */
enum { VALUE_MOST = PMI_LINE_MAX - PMI_NAME_MAX - 96, VALUE_LEAST = 256 };

static int put_card(const struct meeting *meeting, const struct pmi *pmi)
{
    uint8_t bytes[sizeof(struct card)];
    struct writer out = {bytes, sizeof bytes, 0, false};
    char value[VALUE_MOST];
    struct card card;
    if (pmi->value_max < VALUE_LEAST)
        return FAIL(WEFT_ERR_UNSUPPORTED,
                    "the launcher's PMI server keeps values of %u bytes, and weft needs %u. Join "
                    "by WEFT_RANK, WEFT_SIZE, WEFT_KEY and WEFT_RENDEZVOUS instead.",
                    pmi->value_max, VALUE_LEAST);
    card_make(meeting, &card,
              (MIN(pmi->value_max, sizeof value) - 1) / 4 * 3 - offsetof(struct card, address));
    card_write(&card, &out);
    sodium_bin2base64(value, sizeof value, bytes, out.length, BASE64);
    return pmi_ask(meeting, "put_result", "cmd=put kvsname=%s key=%s-%u value=%s", pmi->space,
                   meeting_key(meeting, "card").text, meeting->rank, value);
}

static int get_card(const struct meeting *meeting, const struct pmi *pmi, uint32_t rank,
                    struct writer *table)
{
    size_t length = 0;
    const int status = pmi_ask(meeting, "get_result", "cmd=get kvsname=%s key=%s-%u", pmi->space,
                               meeting_key(meeting, "card").text, rank);
    if (status != WEFT_OK)
        return status;
    const char *const value = pmi_field("value");
    if (sodium_base642bin(table->bytes + table->length, sizeof(struct card), value,
                          strcspn(value, " "), NULL, &length, NULL, BASE64) != 0)
        return FAIL(WEFT_ERR_ADDRESS,
                    "the launcher gave a damaged address for rank %u. Check that every rank runs "
                    "the same release of weft.",
                    rank);
    table->length += length;
    return WEFT_OK;
}

static int barrier(const struct meeting *meeting)
{
    return pmi_ask(meeting, "barrier_out", "cmd=barrier_in");
}

static int exchange_cards(const struct meeting *meeting, const struct pmi *pmi)
{
    const size_t capacity = meeting->size * sizeof(struct card);
    struct writer table = {malloc(capacity), capacity, 0, false};
    int status = table.bytes ? put_card(meeting, pmi) : FAIL_MEMORY();
    if (status == WEFT_OK)
        status = barrier(meeting);
    for (uint32_t rank = 0; rank < meeting->size && status == WEFT_OK; rank++)
        status = get_card(meeting, pmi, rank, &table);
    if (status == WEFT_OK)
        status = table_apply(meeting, table.bytes, table.length);
    free(table.bytes);
    /* So that nobody dials a rank that has not yet numbered its peers. */
    return status == WEFT_OK ? barrier(meeting) : status;
}

int join_by_pmi(struct meeting *meeting)
{
    const struct pmi *pmi;
    int status = pmi_take(meeting, &pmi);
    if (status != WEFT_OK)
        return status;
    meeting->rank = pmi->rank;
    meeting->size = pmi->size;
    status = exchange_cards(meeting, pmi);
    pmi_give();
    return status;
}
