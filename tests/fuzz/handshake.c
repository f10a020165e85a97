/* Nothing made without the secret passes as a hello, a welcome or a proof. */
#include "path/handshake.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct identity self;
    if (!self.has_key)
        REQUIRE(identity_create(&self, "a key") == WEFT_OK);
    if (size < FRAME_PREFIX || size > HANDSHAKE_HEAD_MAX)
        return 0;
    REQUIRE(hello_read(&(struct handshake){0}, &self, data, size).reason != REFUSAL_NONE);
    REQUIRE(welcome_read(&(struct handshake){0}, &self, data, size).reason != REFUSAL_NONE);
    REQUIRE(!proof_read(&(struct handshake){0}, data, size));
    const struct refusal refusal = refusal_read(data, size);
    REQUIRE(refusal.reason != REFUSAL_NONE && !strchr(refusal.text, '\n'));
    return 0;
}
