/* The ofi provider, over the mock of EFA, refuses an altered offer or answer with words or takes
 * it, and gives all its memory back. No packet is sent. */
#include "base/bytes.h"
#include "fuzz.h"
#include "sides.h"

/* Where the mock's own name says its fabric. The provider cannot check that, and the mock insists.
 */
enum { FABRIC_AT = 88 };

/* Flips the bytes of a real offer, which no fuzzer would find by itself. */
static void alter(struct weft_offer *offer, struct reader *script)
{
    offer->length = (uint32_t)(offer->length + read_number(script, 1)) % (WEFT_OFFER_MAX + 1);
    for (uint64_t flips = read_number(script, 1); flips > 0 && script->left > 0; flips--) {
        const size_t at = read_number(script, 1);
        const uint8_t bits = (uint8_t)read_number(script, 1);
        offer->bytes[at] ^= at / 8 == FABRIC_AT / 8 ? 0 : bits;
    }
    last_failure[0] = '\0';
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct weft_route route = {0};
    struct reader script = {data, size, false};
    struct weft_offer offer = {0}, answer = {0};
    struct weft_link *near, *far;
    setenv("FI_PROVIDER_PATH", MOCK_FOLDER, 1);
    setenv("FI_PROVIDER", "efa", 1);
    setenv("EFA_MOCK", "read write", 1);
    struct side *const side =
        side_open("ofi_fabric", read_number(&script, 1) % 2 ? "efa" : "efa-direct");
    REQUIRE(weft_provider.offer(side->self, &route, 0, &near, &offer) == 0);
    end_adopt(side, near);
    alter(&offer, &script);
    int result = weft_provider.answer(side->self, &route, &offer, &far, &answer);
    if (result == 0) {
        end_adopt(side, far);
        alter(&answer, &script);
        result = weft_provider.confirm(side->self, near, &answer);
    }
    REQUIRE(result == 0 || (result < 0 && last_failure[0]));
    REQUIRE(sides_close(NULL) == 0);
    return 0;
}
