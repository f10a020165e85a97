/* The handshake as bytes in and bytes out. docs/wire-format.md gives the layouts. */
#include "security/security.h"

#include <sodium.h>

enum { NONCE_SIZE = 16 };
enum admission { ADMIT_BY_ADDRESS = 0, ADMIT_BY_KEY = 1 };
enum field {
    FIELD_REQUIRES = 1,
    FIELD_HOST = 2,
    FIELD_EAGER_LIMIT = 3,
    FIELD_PROVIDERS = 4,
    FIELD_RANK = 5,
    FIELD_PROCESS = 6,
};

static const uint8_t magic[4] = {'w', 'e', 'f', 't'};

static void write_opening(struct writer *out, enum handshake_frame kind)
{
    *out = frame_begin(out->bytes, out->capacity, kind);
    write_bytes(out, magic, sizeof magic);
    write_number(out, WIRE_VERSION, 1);
    write_number(out, WIRE_VERSION, 1);
}

static bool read_opening(struct reader *reader, struct refusal *refusal)
{
    uint8_t word[sizeof magic];
    read_bytes(reader, word, sizeof word);
    refusal->oldest = (uint8_t)read_number(reader, 1);
    refusal->newest = (uint8_t)read_number(reader, 1);
    return !reader->overrun && memcmp(word, magic, sizeof magic) == 0;
}

static void write_field(struct writer *out, enum field field, const void *value, size_t length)
{
    write_number(out, field, 2);
    write_number(out, length, 2);
    write_bytes(out, value, length);
}

/* A hello and a hello-ack have the same layout. This writes all but the tag. */
static void write_hello(const struct handshake *handshake, enum handshake_frame kind,
                        const struct identity *self, const struct parameters *parameters,
                        struct writer *out)
{
    uint8_t nonce[NONCE_SIZE], limit[4], rank[4];
    randombytes_buf(nonce, sizeof nonce);
    store32(limit, parameters->eager_limit);
    store32(rank, self->rank.number);
    write_opening(out, kind);
    write_number(out, handshake->by_key ? ADMIT_BY_KEY : ADMIT_BY_ADDRESS, 1);
    write_bytes(out, self->public_key, KEY_SIZE);
    write_bytes(out, handshake->guid.bytes, GUID_SIZE);
    write_bytes(out, nonce, sizeof nonce);
    write_number(out, parameters->epoch, 4);
    write_number(out, parameters->resume, 4);
    write_number(out, parameters->session, 8);
    write_number(out, parameters->purpose, 1);
    write_number(out, parameters->probe_mtu, 1);
    write_field(out, FIELD_PROVIDERS, parameters->providers, strlen(parameters->providers));
    write_field(out, FIELD_HOST, self->host, strlen(self->host));
    write_field(out, FIELD_EAGER_LIMIT, limit, sizeof limit);
    if (self->rank.known)
        write_field(out, FIELD_RANK, rank, RANK_SIZE);
    if (parameters->process.scope) {
        uint8_t process[12];
        store64(process, parameters->process.scope);
        store32(process + 8, parameters->process.pid);
        write_field(out, FIELD_PROCESS, process, sizeof process);
    }
}

static void read_fields(struct reader *reader, struct parameters *parameters,
                        struct refusal *refusal)
{
    while (reader->left > TAG_SIZE) {
        const uint64_t field = read_number(reader, 2);
        struct reader value = read_part(reader, read_number(reader, 2));
        if (field == FIELD_HOST) {
            copy_printable(parameters->host, sizeof parameters->host, value.at, value.left);
        } else if (field == FIELD_PROVIDERS) {
            copy_printable(parameters->providers, sizeof parameters->providers, value.at,
                           value.left);
        } else if (field == FIELD_EAGER_LIMIT) {
            parameters->eager_limit = (uint32_t)read_number(&value, 4);
        } else if (field == FIELD_RANK) {
            parameters->rank = (struct display_rank){read_number(&value, RANK_SIZE), true};
        } else if (field == FIELD_PROCESS) {
            parameters->process.scope = read_number(&value, 8);
            parameters->process.pid = (uint32_t)read_number(&value, 4);
        } else if (field == FIELD_REQUIRES) {
            /* This version has no optional feature, so it knows none that can be required. */
            refusal->reason = REFUSAL_FEATURE;
            copy_printable(refusal->text, sizeof refusal->text, value.at, value.left);
        }
    }
}

/* An enum value from a later release is refused like an unknown feature. */
static struct refusal refuse_unknown(const char *what, uint64_t number)
{
    struct refusal refusal = {REFUSAL_FEATURE};
    snprintf(refusal.text, sizeof refusal.text, "%s %u", what, (unsigned)number);
    return refusal;
}

static struct refusal read_hello(struct handshake *handshake, enum handshake_frame kind,
                                 const uint8_t *head, size_t length, struct guid *receiver)
{
    struct refusal refusal = {REFUSAL_NONE};
    struct reader reader = frame_body(head, length);
    if (frame_kind(head) != kind || !read_opening(&reader, &refusal))
        return (struct refusal){REFUSAL_GARBLED};
    if (refusal.oldest > WIRE_VERSION || refusal.newest < WIRE_VERSION) {
        refusal.reason = REFUSAL_VERSION;
        return refusal;
    }
    const uint64_t admission = read_number(&reader, 1);
    handshake->by_key = admission == ADMIT_BY_KEY;
    read_bytes(&reader, handshake->public_key, KEY_SIZE);
    read_bytes(&reader, receiver->bytes, GUID_SIZE);
    read_part(&reader, NONCE_SIZE);
    handshake->parameters = (struct parameters){.epoch = (uint32_t)read_number(&reader, 4)};
    handshake->parameters.resume = (uint32_t)read_number(&reader, 4);
    handshake->parameters.session = read_number(&reader, 8);
    handshake->parameters.purpose = (enum purpose)read_number(&reader, 1);
    handshake->parameters.probe_mtu = read_number(&reader, 1) & 1;
    read_fields(&reader, &handshake->parameters, &refusal);
    read_part(&reader, TAG_SIZE);
    if (reader.overrun)
        return (struct refusal){REFUSAL_GARBLED};
    if (refusal.reason != REFUSAL_NONE)
        return refusal;
    if (admission > ADMIT_BY_KEY)
        return refuse_unknown("admission", admission);
    if (handshake->parameters.purpose > PURPOSE_REQUEST)
        return refuse_unknown("purpose", handshake->parameters.purpose);
    return refusal;
}

/* Adds a frame, less its tag, to the transcript, and computes that tag. The hello's tag is keyed by
 * the secret. Later tags are keyed by the shared key too, so they prove the sender's identity. */
static void make_tag(struct handshake *handshake, const uint8_t *head, size_t length,
                     uint8_t tag[TAG_SIZE])
{
    uint8_t key[SECRET_SIZE + KEY_SIZE], input[1 + KEY_SIZE] = {frame_kind(head)};
    crypto_generichash(input + 1, KEY_SIZE, head, length, handshake->transcript, KEY_SIZE);
    memcpy(handshake->transcript, input + 1, KEY_SIZE);
    memcpy(key, handshake->secret, SECRET_SIZE);
    memcpy(key + SECRET_SIZE, handshake->shared_key, KEY_SIZE);
    crypto_generichash(tag, TAG_SIZE, input, sizeof input, key,
                       frame_kind(head) == FRAME_HELLO ? SECRET_SIZE : sizeof key);
    sodium_memzero(key, sizeof key);
}

/* Ends a frame with its tag. */
static void seal(struct handshake *handshake, struct writer *out)
{
    uint8_t tag[TAG_SIZE];
    frame_end(out, TAG_SIZE);
    make_tag(handshake, out->bytes, out->length, tag);
    write_bytes(out, tag, sizeof tag);
}

/* The frame must be long enough to have a tag. */
static bool verify_tag(struct handshake *handshake, const uint8_t *head, size_t length)
{
    uint8_t expected[TAG_SIZE];
    make_tag(handshake, head, length - TAG_SIZE, expected);
    return sodium_memcmp(expected, head + length - TAG_SIZE, TAG_SIZE) == 0;
}

void hello_write(struct handshake *handshake, const struct identity *self,
                 const struct parameters *parameters, struct writer *out)
{
    write_hello(handshake, FRAME_HELLO, self, parameters, out);
    seal(handshake, out);
}

struct refusal hello_read(struct handshake *handshake, const struct identity *self,
                          const uint8_t *head, size_t length)
{
    struct guid receiver;
    struct refusal refusal = read_hello(handshake, FRAME_HELLO, head, length, &receiver);
    if (refusal.reason != REFUSAL_NONE)
        return refusal;
    const struct guid sender = guid_of(handshake->public_key);
    const bool by_key = handshake->by_key;
    memcpy(handshake->secret, by_key ? self->key_secret : self->secret, SECRET_SIZE);
    if (guid_compare(&sender, &self->guid) == 0 ||
        (!(by_key && guid_is_blank(&receiver)) && guid_compare(&receiver, &self->guid) != 0))
        refusal.reason = REFUSAL_WRONG_PEER;
    else if ((by_key && !self->has_key) || !verify_tag(handshake, head, length))
        refusal.reason = REFUSAL_KEY;
    else
        handshake->guid = sender;
    return refusal;
}

bool hello_ack_write(struct handshake *handshake, const struct identity *self,
                     const struct parameters *parameters, struct writer *out)
{
    if (!identity_agree(self, handshake->public_key, handshake->shared_key))
        return false;
    write_hello(handshake, FRAME_HELLO_ACK, self, parameters, out);
    seal(handshake, out);
    return true;
}

struct refusal hello_ack_read(struct handshake *handshake, const struct identity *self,
                              const uint8_t *head, size_t length)
{
    struct guid receiver;
    struct refusal refusal = read_hello(handshake, FRAME_HELLO_ACK, head, length, &receiver);
    if (refusal.reason != REFUSAL_NONE)
        return refusal;
    const struct guid sender = guid_of(handshake->public_key);
    if (!guid_is_blank(&handshake->guid) && guid_compare(&sender, &handshake->guid) != 0)
        refusal.reason = REFUSAL_WRONG_PEER;
    else if (!identity_agree(self, handshake->public_key, handshake->shared_key) ||
             !verify_tag(handshake, head, length))
        refusal.reason = REFUSAL_KEY;
    else
        handshake->guid = sender;
    return refusal;
}

/* An address holds a secret, so it must not travel in the clear. A second call decrypts it. */
static void encrypt_address(struct handshake *handshake)
{
    _Static_assert(KEY_SIZE >= crypto_stream_NONCEBYTES, "the transcript serves as the nonce");
    crypto_stream_xor(handshake->address, handshake->address, handshake->address_length,
                      handshake->transcript, handshake->shared_key);
}

void finished_write(struct handshake *handshake, struct writer *out)
{
    *out = frame_begin(out->bytes, out->capacity, FRAME_FINISHED);
    encrypt_address(handshake);
    write_bytes(out, handshake->address, handshake->address_length);
    handshake->address_length = 0;
    seal(handshake, out);
}

bool finished_read(struct handshake *handshake, const uint8_t *head, size_t length)
{
    const size_t around = FRAME_PREFIX + TAG_SIZE;
    if (frame_kind(head) != FRAME_FINISHED || length < around ||
        length > around + ADDRESS_BYTES_MAX)
        return false;
    handshake->address_length = length - around;
    memcpy(handshake->address, head + FRAME_PREFIX, handshake->address_length);
    encrypt_address(handshake);
    return verify_tag(handshake, head, length);
}

void refusal_write(const struct refusal *refusal, struct writer *out)
{
    write_opening(out, FRAME_REFUSAL);
    write_number(out, refusal->reason, 1);
    write_bytes(out, refusal->text, strlen(refusal->text));
    frame_end(out, 0);
}

struct refusal refusal_read(const uint8_t *head, size_t length)
{
    struct refusal refusal = {REFUSAL_GARBLED};
    struct reader reader = frame_body(head, length);
    const bool ours = read_opening(&reader, &refusal);
    const uint64_t reason = read_number(&reader, 1);
    if (ours && reason > REFUSAL_GARBLED)
        refusal.reason = reason <= REFUSAL_GONE ? (enum refusal_reason)reason : REFUSAL_FEATURE;
    copy_sentence(refusal.text, sizeof refusal.text, reader.at, reader.left);
    return refusal;
}
