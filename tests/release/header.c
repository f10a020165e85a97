/* Compiled as C and as C++. It also keeps the constants that have no type for libabigail to see. */
#include <assert.h>
#include <stdio.h>
#include <weft/provider.h>

static_assert(WEFT_ANY_PEER == 0xffffffff && WEFT_NO_RANK == 0xffffffff, "kept");
static_assert(WEFT_ANY_TAG == 0xffffffffffffffff && -WEFT_FOREVER == 1, "kept");
static_assert(WEFT_CHANNELS == 256 && WEFT_GATHER_MAX == 1024, "kept");
static_assert(WEFT_ADDRESS_MAX == 1024 && WEFT_PACKED_ADDRESS_SIZE == 64, "kept");
static_assert(WEFT_GUID_SIZE == 16 && WEFT_OFFER_MAX == 256 && WEFT_NATIVE_KEY_MAX == 32, "kept");

int main(void)
{
    const weft_options options = WEFT_OPTIONS_INIT;
    const weft_job job = WEFT_JOB_INIT;
    const weft_peer_report report = WEFT_PEER_REPORT_INIT;
    const weft_memory memory = WEFT_MEMORY_INIT;
    printf("%d.%d %s\n", WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR, weft_version());
    return options.struct_size != sizeof options || job.struct_size != sizeof job ||
           report.struct_size != sizeof report || memory.struct_size != sizeof memory;
}
