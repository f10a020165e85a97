/* The rank table: every rank's address, laid out so that it is used in place. A rank therefore does
 * no work for the others when it joins, and the ranks of a host can share one copy. */
#include <sodium.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "job/job.h"

/* After its id, a table has an entry for each rank, then each GUID with its rank, in the order of
 * their bytes, and then the addresses. */
enum { ENTRY_SIZE = 22, GUID_ITEM_SIZE = GUID_SIZE + 4 };

static size_t entry_offset(uint32_t rank)
{
    return TABLE_ID_SIZE + (size_t)rank * ENTRY_SIZE;
}

static size_t addresses_offset(uint32_t size)
{
    return entry_offset(size) + (size_t)size * GUID_ITEM_SIZE;
}

struct rank_entry rank_table_entry(const struct rank_table *table, uint32_t rank)
{
    struct reader in = {table->bytes + entry_offset(rank), ENTRY_SIZE, false};
    struct rank_entry entry;
    entry.offset = read_number(&in, 8);
    entry.length = (uint16_t)read_number(&in, 2);
    entry.local_rank = (uint32_t)read_number(&in, 4);
    entry.local_size = (uint32_t)read_number(&in, 4);
    entry.next_local = (uint32_t)read_number(&in, 4);
    return entry;
}

static int compare_guids(const void *a, const void *b)
{
    return memcmp(a, b, GUID_SIZE);
}

static uint32_t find_rank(const struct rank_table *table, uint32_t size, const struct guid *guid)
{
    const uint8_t *const item = bsearch(guid->bytes, table->bytes + entry_offset(size), size,
                                        GUID_ITEM_SIZE, compare_guids);
    return item ? load32(item + GUID_SIZE) : WEFT_NO_RANK;
}

void rank_table_release(struct rank_table *table)
{
    if (table->mapped) {
        munmap(table->bytes, table->length);
    } else if (table->bytes) {
        sodium_memzero(table->bytes, table->length);
        free(table->bytes);
    }
    *table = (struct rank_table){NULL};
}

/* ---- Making one ---- */

struct placement {
    uint8_t host[HOST_ID_SIZE];
    uint32_t rank;
    struct rank_entry entry;
};

static int compare_placements(const void *a, const void *b)
{
    const struct placement *const first = a, *const second = b;
    const int hosts = memcmp(first->host, second->host, HOST_ID_SIZE);
    return hosts ? hosts : (first->rank > second->rank) - (first->rank < second->rank);
}

static void write_entries(struct rank_table *table, struct placement *all, uint32_t size)
{
    qsort(all, size, sizeof *all, compare_placements);
    for (uint32_t i = 0, first = 0, end = 0; i < size; i++) {
        first = i == end ? i : first;
        while (end < size && memcmp(all[end].host, all[first].host, HOST_ID_SIZE) == 0)
            end++;
        struct writer out = {table->bytes + entry_offset(all[i].rank), ENTRY_SIZE, 0, false};
        write_number(&out, all[i].entry.offset, 8);
        write_number(&out, all[i].entry.length, 2);
        write_number(&out, i - first, 4);
        write_number(&out, end - first, 4);
        write_number(&out, i + 1 < end ? all[i + 1].rank : WEFT_NO_RANK, 4);
    }
}

static int fill(struct rank_table *table, uint32_t size, struct reader records,
                struct placement *placements)
{
    uint8_t *const guids = table->bytes + entry_offset(size);
    for (uint32_t rank = 0; rank < size; rank++) {
        struct address_record record;
        struct address address;
        if (!address_record_read(&record, &records))
            return address_record_fail(&record, rank);
        const int status = address_decode(record.address, record.length, &address);
        if (status != WEFT_OK)
            return status;
        placements[rank] =
            (struct placement){.rank = rank, .entry = {table->length, record.length}};
        memcpy(placements[rank].host, record.host, HOST_ID_SIZE);
        memcpy(guids + (size_t)rank * GUID_ITEM_SIZE, address.guid.bytes, GUID_SIZE);
        store32(guids + (size_t)rank * GUID_ITEM_SIZE + GUID_SIZE, rank);
        memcpy(table->bytes + table->length, record.address, record.length);
        table->length += record.length;
    }
    randombytes_buf(table->bytes, TABLE_ID_SIZE);
    qsort(guids, size, GUID_ITEM_SIZE, compare_guids);
    write_entries(table, placements, size);
    return WEFT_OK;
}

int rank_table_make(struct rank_table *table, uint32_t size, const struct writer *records)
{
    struct placement *const placements = calloc(size, sizeof *placements);
    *table = (struct rank_table){malloc(addresses_offset(size) + records->length),
                                 addresses_offset(size)};
    int status =
        placements && table->bytes
            ? fill(table, size, (struct reader){records->bytes, records->length, false}, placements)
            : FAIL_MEMORY();
    free(placements);
    if (status == WEFT_OK)
        status = rank_table_check(table, size);
    if (status != WEFT_OK)
        rank_table_release(table);
    return status;
}

/* Each rank's GUID must lead back to it, so no item of the sorted part is left unchecked. */
int rank_table_check(const struct rank_table *table, uint32_t size)
{
    if (table->length < addresses_offset(size))
        return FAIL(WEFT_ERR_ADDRESS, "the table of addresses from rank 0 is cut short.");
    for (uint32_t rank = 0; rank < size; rank++) {
        const struct rank_entry entry = rank_table_entry(table, rank);
        struct address address;
        if (entry.offset > table->length || entry.length > table->length - entry.offset ||
            entry.local_rank >= entry.local_size || entry.local_size > size)
            return FAIL(WEFT_ERR_ADDRESS, "the address of rank %u is damaged.", rank);
        const int status = address_decode(table->bytes + entry.offset, entry.length, &address);
        if (status != WEFT_OK)
            return status;
        if (find_rank(table, size, &address.guid) != rank)
            return FAIL(WEFT_ERR_ADDRESS, "the address of rank %u is another rank's too.", rank);
    }
    return WEFT_OK;
}

/* ---- As an endpoint's directory ---- */

struct table_directory {
    struct rank_directory public;
    struct rank_table table;
};

static struct rank_table *table_of(struct rank_directory *directory)
{
    return &CONTAINER_OF(directory, struct table_directory, public)->table;
}

static enum fetch_result fetch(struct rank_directory *directory, uint32_t rank,
                               struct address *address, const char **why)
{
    const struct rank_entry entry = rank_table_entry(table_of(directory), rank);
    if (address_decode(table_of(directory)->bytes + entry.offset, entry.length, address) == WEFT_OK)
        return FETCH_DONE;
    *why = weft_last_error();
    return FETCH_FAILED;
}

static uint32_t find(struct rank_directory *directory, const struct guid *guid)
{
    return find_rank(table_of(directory), directory->size, guid);
}

static uint32_t rank_of(struct rank_directory *directory, const struct address *address)
{
    return find(directory, &address->guid);
}

static void close_directory(struct rank_directory *directory)
{
    rank_table_release(table_of(directory));
    free(CONTAINER_OF(directory, struct table_directory, public));
}

int rank_table_install(const struct bootstrap *bootstrap, struct rank_table table)
{
    const struct rank_entry own = rank_table_entry(&table, bootstrap->rank);
    struct table_directory *const directory = malloc(sizeof *directory);
    if (!directory) {
        rank_table_release(&table);
        return FAIL_MEMORY();
    }
    *directory =
        (struct table_directory){{fetch, rank_of, close_directory, bootstrap->rank, bootstrap->size,
                                  .find = find, .omits_secrets = bootstrap->by_launcher},
                                 table};
    *bootstrap->job = (weft_job){.rank = bootstrap->rank,
                                 .size = bootstrap->size,
                                 .local_rank = own.local_rank,
                                 .local_size = own.local_size};
    return endpoint_set_directory(bootstrap->endpoint, &directory->public);
}
