/* Any text, and any bytes with a right checksum, are refused or survive being written again. */
#include <sodium.h>
#include <string.h>

#include "fuzz.h"
#include "net/net.h"

static void check_round_trip(const struct address *address)
{
    char word[WEFT_ADDRESS_MAX];
    struct address again;
    address_format(address, word);
    REQUIRE(address_parse(word, &again) == WEFT_OK);
    REQUIRE(guid_compare(&again.guid, &address->guid) == 0 && again.count <= address->count);
    for (size_t i = 0; i < again.count; i++)
        REQUIRE(ip_is_connectable(&again.candidates[i]) && ip_port(&again.candidates[i]) != 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct address address;
    struct server_name name;
    uint8_t hash[crypto_generichash_BYTES_MIN];
    uint8_t *bytes = calloc(1, size + 3);
    REQUIRE(bytes);
    memcpy(bytes, data, size);
    if (address_parse((char *)bytes, &address) == WEFT_OK)
        check_round_trip(&address);
    if (server_name_parse((char *)bytes, &name))
        REQUIRE(name.port != 0 && name.host[0]);
    crypto_generichash(hash, sizeof hash, data, size, NULL, 0);
    memcpy(bytes + size, hash, 3);
    if (address_decode(bytes, size + 3, &address) == WEFT_OK)
        check_round_trip(&address);
    free(bytes);
    return 0;
}
