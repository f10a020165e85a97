/* The handshake as bytes in and bytes out. docs/wire-format.md gives the layouts.
 *
 * The pre-shared key only admits, and others hold it too. So each side also signs the channel
 * binding with its GUID's key. A man in the middle has two channels, with different bindings. */
#include "security/security.h"

#include <sodium.h>

enum { CHECKSUM_SIZE = crypto_shorthash_BYTES, PROOF_SIZE = PUBLIC_KEY_SIZE + crypto_sign_BYTES };
enum { CLIENT_HELLO_AT = FRAME_PREFIX + 7 + 2 * GUID_SIZE };
enum admission { ADMIT_BY_ADDRESS = 0, ADMIT_BY_KEY = 1, ADMIT_BY_GUID = 2 };
enum role { ROLE_INITIATOR = 1, ROLE_ACCEPTOR = 2, ROLE_HANDS_OVER = 1 << 7 };
enum flag { FLAG_PROBE_MTU = 1 << 0, FLAG_PLAIN = 1 << 1 };
enum field {
    FIELD_REQUIRES = 1,
    FIELD_HOST = 2,
    FIELD_EAGER_LIMIT = 3,
    FIELD_PROVIDERS = 4,
    FIELD_RANK = 5,
    FIELD_PROCESS = 6,
    FIELD_ADDRESS = 7,
    FIELD_SESSIONS_ENDED = 8,
};

static const uint8_t magic[4] = {'w', 'e', 'f', 't'};
static const uint8_t no_secret[SECRET_SIZE];
static const struct refusal garbled = {REFUSAL_GARBLED};

/* ---- The opening of a hello or a refusal, which is the same in every version ---- */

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

static bool speaks_ours(const struct refusal *refusal)
{
    return refusal->oldest <= WIRE_VERSION && refusal->newest >= WIRE_VERSION;
}

/* Without a checksum, damage on the way would look like a wrong key, or like another process. */
static uint64_t checksum(const uint8_t *head, size_t length)
{
    uint8_t sum[CHECKSUM_SIZE];
    crypto_shorthash(sum, head, length, (const uint8_t[crypto_shorthash_KEYBYTES]){0});
    return load64(sum);
}

static void end_with_checksum(struct writer *out)
{
    frame_end(out, CHECKSUM_SIZE);
    write_number(out, checksum(out->bytes, out->length), CHECKSUM_SIZE);
}

/* Takes it off the end of `body`, which is the rest of that head. */
static bool read_checksum(const uint8_t *head, size_t length, struct reader *body)
{
    if (body->left < CHECKSUM_SIZE)
        return false;
    body->left -= CHECKSUM_SIZE;
    return load64(head + length - CHECKSUM_SIZE) == checksum(head, length - CHECKSUM_SIZE);
}

void refusal_write(const struct refusal *refusal, struct writer *out)
{
    write_opening(out, FRAME_REFUSAL);
    write_number(out, refusal->reason, 1);
    write_bytes(out, refusal->text, strlen(refusal->text));
    end_with_checksum(out);
}

struct refusal refusal_read(const uint8_t *head, size_t length)
{
    struct refusal refusal = garbled;
    struct reader reader = frame_body(head, length);
    const bool ours = read_opening(&reader, &refusal);
    const uint64_t reason = read_number(&reader, 1);
    /* Version 1 has no checksum, and can refuse only our version. */
    const bool intact = refusal.newest == 1 && reason == REFUSAL_VERSION
                            ? reader.left == 0
                            : read_checksum(head, length, &reader);
    /* One that speaks our version, and refuses it, has read an altered hello. */
    if (ours && intact && reason > REFUSAL_GARBLED &&
        (reason != REFUSAL_VERSION || !speaks_ours(&refusal)))
        refusal.reason = reason <= REFUSAL_WAIT ? (enum refusal_reason)reason : REFUSAL_FEATURE;
    copy_sentence(refusal.text, sizeof refusal.text, reader.at, reader.left);
    return refusal;
}

/* An enum value from a later release is refused like an unknown feature. */
static struct refusal refuse_unknown(const char *what, uint64_t number)
{
    struct refusal refusal = {REFUSAL_FEATURE};
    snprintf(refusal.text, sizeof refusal.text, "%s %u", what, (unsigned)number);
    return refusal;
}

/* ---- Parameters ---- */

static void write_field(struct writer *out, enum field field, const void *value, size_t length)
{
    write_number(out, field, 2);
    write_number(out, length, 2);
    write_bytes(out, value, length);
}

static void write_parameters(const struct identity *self, const struct parameters *parameters,
                             struct writer *out)
{
    uint8_t limit[4], rank[4], ended[4];
    store32(ended, parameters->sessions_ended);
    store32(limit, parameters->eager_limit);
    store32(rank, self->rank.number);
    write_number(out, parameters->epoch, 4);
    write_number(out, parameters->resume, 4);
    write_number(out, parameters->session, 8);
    write_number(out, parameters->purpose, 1);
    write_number(
        out, (parameters->probe_mtu ? FLAG_PROBE_MTU : 0) | (parameters->plain ? FLAG_PLAIN : 0),
        1);
    write_field(out, FIELD_PROVIDERS, parameters->providers, strlen(parameters->providers));
    write_field(out, FIELD_HOST, self->host, strlen(self->host));
    write_field(out, FIELD_EAGER_LIMIT, limit, sizeof limit);
    if (self->rank.known)
        write_field(out, FIELD_RANK, rank, RANK_SIZE);
    if (parameters->sessions_ended)
        write_field(out, FIELD_SESSIONS_ENDED, ended, sizeof ended);
    if (parameters->process.scope) {
        uint8_t process[12];
        store64(process, parameters->process.scope);
        store32(process + 8, parameters->process.pid);
        write_field(out, FIELD_PROCESS, process, sizeof process);
    }
}

static void read_field(struct handshake *handshake, uint64_t field, struct reader value,
                       struct refusal *refusal)
{
    struct parameters *const parameters = &handshake->parameters;
    if (field == FIELD_HOST) {
        copy_printable(parameters->host, sizeof parameters->host, value.at, value.left);
    } else if (field == FIELD_PROVIDERS) {
        copy_printable(parameters->providers, sizeof parameters->providers, value.at, value.left);
    } else if (field == FIELD_EAGER_LIMIT) {
        parameters->eager_limit = (uint32_t)read_number(&value, 4);
    } else if (field == FIELD_SESSIONS_ENDED) {
        parameters->sessions_ended = (uint32_t)read_number(&value, 4);
    } else if (field == FIELD_RANK) {
        parameters->rank = (struct display_rank){read_number(&value, RANK_SIZE), true};
    } else if (field == FIELD_PROCESS) {
        parameters->process.scope = read_number(&value, 8);
        parameters->process.pid = (uint32_t)read_number(&value, 4);
    } else if (field == FIELD_ADDRESS && value.left <= ADDRESS_BYTES_MAX) {
        handshake->address_length = value.left;
        read_bytes(&value, handshake->address, value.left);
    } else if (field == FIELD_REQUIRES) {
        /* This version has no optional feature, so it knows none that can be required. */
        refusal->reason = REFUSAL_FEATURE;
        copy_printable(refusal->text, sizeof refusal->text, value.at, value.left);
    }
}

static struct refusal read_parameters(struct handshake *handshake, struct reader reader)
{
    struct parameters *const parameters = &handshake->parameters;
    struct refusal refusal = {REFUSAL_NONE};
    *parameters = (struct parameters){.epoch = (uint32_t)read_number(&reader, 4)};
    parameters->resume = (uint32_t)read_number(&reader, 4);
    parameters->session = read_number(&reader, 8);
    parameters->purpose = (enum purpose)read_number(&reader, 1);
    const uint64_t flags = read_number(&reader, 1);
    parameters->probe_mtu = flags & FLAG_PROBE_MTU;
    parameters->plain = flags & FLAG_PLAIN;
    while (reader.left > 0) {
        const uint64_t field = read_number(&reader, 2);
        read_field(handshake, field, read_part(&reader, read_number(&reader, 2)), &refusal);
    }
    if (reader.overrun)
        return garbled;
    if (refusal.reason == REFUSAL_NONE && parameters->purpose > PURPOSE_REQUEST)
        return refuse_unknown("purpose", parameters->purpose);
    return refusal;
}

/* ---- Proofs ---- */

struct statement {
    uint8_t role, binding[TLS_BINDING_SIZE];
};

static struct statement statement_of(const struct handshake *handshake, enum role role)
{
    struct statement statement = {role | (handshake->hands_over ? ROLE_HANDS_OVER : 0)};
    memcpy(statement.binding, handshake->binding, TLS_BINDING_SIZE);
    return statement;
}

static void write_proof(const struct handshake *handshake, enum role role, struct writer *out)
{
    const struct statement statement = statement_of(handshake, role);
    uint8_t signature[crypto_sign_BYTES];
    crypto_sign_detached(signature, NULL, &statement.role, sizeof statement,
                         handshake->self->private_key);
    write_bytes(out, handshake->self->public_key, PUBLIC_KEY_SIZE);
    write_bytes(out, signature, sizeof signature);
}

/* Returns the GUID that has been proved, or a blank one. */
static struct guid read_proof(const struct handshake *handshake, enum role role,
                              struct reader *reader)
{
    const struct statement statement = statement_of(handshake, role);
    const struct reader proof = read_part(reader, PROOF_SIZE);
    return !proof.overrun &&
                   crypto_sign_verify_detached(proof.at + PUBLIC_KEY_SIZE, &statement.role,
                                               sizeof statement, proof.at) == 0
               ? guid_of(proof.at)
               : (struct guid){{0}};
}

/* ---- Hello-ack and finished: a flight of TLS with its length, and then the first record ---- */

static enum tls_result answer_flight(struct handshake *handshake, struct reader flight,
                                     enum handshake_frame kind, struct writer *out)
{
    uint8_t bytes[TLS_FLIGHT_MAX];
    struct writer answer = {bytes, sizeof bytes, 0, false};
    const enum tls_result result = tls_step(&handshake->tls, flight, &answer);
    *out = frame_begin(out->bytes, out->capacity, kind);
    write_number(out, answer.length, 2);
    write_bytes(out, bytes, answer.length);
    return result != TLS_OK || tls_binding(&handshake->tls, handshake->binding) ? result
                                                                                : TLS_FAILED;
}

static struct reader read_flight(struct reader *body)
{
    return read_part(body, read_number(body, 2));
}

static bool end_with_record(struct handshake *handshake, const struct writer *plaintext,
                            struct writer *out)
{
    const bool fits = !plaintext->overrun && !out->overrun &&
                      out->length + plaintext->length + TLS_OVERHEAD_MAX <= out->capacity;
    const size_t length =
        fits ? tls_seal(handshake->sealer, &handshake->tls.sending, TLS_DATA, plaintext->bytes,
                        plaintext->length, out->bytes + out->length)
             : 0;
    out->length += length;
    frame_end(out, 0);
    return length > 0;
}

/* The result is empty unless the record is authentic. */
static struct reader open_record(struct handshake *handshake, struct reader record,
                                 uint8_t plaintext[HANDSHAKE_HEAD_MAX])
{
    struct traffic_keys *const keys = &handshake->tls.receiving;
    const bool authentic = record.left >= TLS_HEADER && record.left <= HANDSHAKE_HEAD_MAX &&
                           tls_record_length(keys, record.at) == record.left &&
                           tls_open(handshake->sealer, keys, record.at, record.left, plaintext);
    return (struct reader){plaintext, authentic ? record.left - tls_overhead(keys) : 0, false};
}

/* ---- The initiator ---- */

/* The hello's clear part goes into the key, so that nobody can alter it. */
static void set_psk(struct handshake *handshake, const uint8_t *secret, const uint8_t *hello)
{
    uint8_t bytes[TLS_PSK_SIZE + CLIENT_HELLO_AT];
    struct writer input = {bytes, sizeof bytes, 0, false};
    write_bytes(&input, hello + FRAME_PREFIX, CLIENT_HELLO_AT - FRAME_PREFIX);
    write_bytes(&input, secret ? secret : handshake->self->key_psk,
                secret ? SECRET_SIZE : TLS_PSK_SIZE);
    tls_derive_psk("weft link handshake", bytes, input.length, handshake->tls.psk);
    sodium_memzero(bytes, sizeof bytes);
}

bool hello_write(struct handshake *handshake, const uint8_t *secret, struct writer *out)
{
    const enum admission admission = !secret                               ? ADMIT_BY_KEY
                                     : sodium_is_zero(secret, SECRET_SIZE) ? ADMIT_BY_GUID
                                                                           : ADMIT_BY_ADDRESS;
    write_opening(out, FRAME_HELLO);
    write_number(out, admission, 1);
    write_bytes(out, handshake->guid.bytes, GUID_SIZE);
    write_bytes(out, handshake->self->guid.bytes, GUID_SIZE);
    set_psk(handshake, secret, out->bytes);
    if (!tls_begin(&handshake->tls, true) ||
        tls_step(&handshake->tls, (struct reader){NULL, 0, false}, out) != TLS_OK)
        return false;
    end_with_checksum(out);
    return true;
}

/* Nothing proves who has sent a refusal in place of the hello-ack. So only the reasons that cannot
 * wait for the encryption are believed. */
static struct refusal read_clear_refusal(const uint8_t *head, size_t length)
{
    const struct refusal refusal = refusal_read(head, length);
    return refusal.reason <= REFUSAL_KEY ? refusal : garbled;
}

struct refusal hello_ack_read(struct handshake *handshake, const uint8_t *head, size_t length,
                              struct writer *out)
{
    uint8_t plaintext[HANDSHAKE_HEAD_MAX];
    struct reader body = frame_body(head, length);
    if (frame_kind(head) == FRAME_REFUSAL)
        return read_clear_refusal(head, length);
    if (frame_kind(head) != FRAME_HELLO_ACK ||
        answer_flight(handshake, read_flight(&body), FRAME_FINISHED, out) != TLS_OK)
        return garbled;
    tls_end(&handshake->tls);
    struct reader proof = open_record(handshake, body, plaintext);
    const struct guid sender = read_proof(handshake, ROLE_ACCEPTOR, &proof);
    if (guid_is_blank(&sender))
        return garbled;
    if (!guid_is_blank(&handshake->guid) && guid_compare(&sender, &handshake->guid) != 0)
        return (struct refusal){REFUSAL_WRONG_PEER};
    handshake->guid = sender;
    return (struct refusal){REFUSAL_NONE};
}

bool finished_write(struct handshake *handshake, const struct parameters *parameters,
                    const struct address *own, struct writer *out)
{
    uint8_t bytes[HANDSHAKE_HEAD_MAX], address[ADDRESS_BYTES_MAX];
    struct writer plaintext = {bytes, sizeof bytes, 0, false};
    write_proof(handshake, ROLE_INITIATOR, &plaintext);
    write_parameters(handshake->self, parameters, &plaintext);
    write_field(&plaintext, FIELD_ADDRESS, address, address_encode(own, address, sizeof address));
    return end_with_record(handshake, &plaintext, out);
}

struct refusal welcome_read(struct handshake *handshake, const uint8_t *head, size_t length)
{
    if (frame_kind(head) == FRAME_REFUSAL)
        return refusal_read(head, length);
    return frame_kind(head) == FRAME_WELCOME ? read_parameters(handshake, frame_body(head, length))
                                             : garbled;
}

/* ---- The acceptor ---- */

struct refusal hello_read(struct handshake *handshake, const uint8_t *head, size_t length)
{
    const struct identity *const self = handshake->self;
    struct reader body = frame_body(head, length);
    struct refusal version = {REFUSAL_VERSION};
    struct guid receiver, sender;
    if (frame_kind(head) != FRAME_HELLO || !read_opening(&body, &version))
        return garbled;
    if (!speaks_ours(&version))
        return version;
    const uint64_t admission = read_number(&body, 1);
    const bool by_key = admission == ADMIT_BY_KEY;
    read_bytes(&body, receiver.bytes, GUID_SIZE);
    read_bytes(&body, sender.bytes, GUID_SIZE);
    if (!read_checksum(head, length, &body) || body.left > TLS_FLIGHT_MAX)
        return garbled;
    if (admission > ADMIT_BY_GUID)
        return refuse_unknown("admission", admission);
    /* Whoever answers at a host:port will do, even the initiator itself. */
    if (!(by_key && guid_is_blank(&receiver)) &&
        (guid_compare(&sender, &self->guid) == 0 || guid_compare(&receiver, &self->guid) != 0))
        return (struct refusal){REFUSAL_WRONG_PEER};
    if (by_key && !self->has_key)
        return (struct refusal){REFUSAL_KEY, .text = "no key"};
    handshake->only_guid = admission == ADMIT_BY_GUID;
    if (handshake->only_guid && !self->admits_by_guid)
        return (struct refusal){REFUSAL_KEY};
    handshake->claimed = sender;
    handshake->client_hello_length = body.left;
    read_bytes(&body, handshake->client_hello, handshake->client_hello_length);
    set_psk(handshake, by_key ? NULL : handshake->only_guid ? no_secret : self->secret, head);
    return (struct refusal){REFUSAL_NONE};
}

struct refusal hello_answer(struct handshake *handshake, struct writer *out)
{
    uint8_t bytes[PROOF_SIZE];
    struct writer proof = {bytes, sizeof bytes, 0, false};
    const struct reader flight = {handshake->client_hello, handshake->client_hello_length, false};
    const enum tls_result result = tls_begin(&handshake->tls, false)
                                       ? answer_flight(handshake, flight, FRAME_HELLO_ACK, out)
                                       : TLS_FAILED;
    if (result != TLS_OK) {
        tls_end(&handshake->tls);
        return result == TLS_WRONG_KEY ? (struct refusal){REFUSAL_KEY} : garbled;
    }
    write_proof(handshake, ROLE_ACCEPTOR, &proof);
    return end_with_record(handshake, &proof, out) ? (struct refusal){REFUSAL_NONE} : garbled;
}

struct refusal finished_read(struct handshake *handshake, const uint8_t *head, size_t length)
{
    uint8_t plaintext[HANDSHAKE_HEAD_MAX];
    struct reader body = frame_body(head, length);
    struct writer nothing = {plaintext, 0, 0, false};
    if (frame_kind(head) != FRAME_FINISHED ||
        tls_step(&handshake->tls, read_flight(&body), &nothing) != TLS_OK)
        return garbled;
    tls_end(&handshake->tls);
    struct reader inside = open_record(handshake, body, plaintext);
    const struct guid sender = read_proof(handshake, ROLE_INITIATOR, &inside);
    if (guid_is_blank(&sender) || guid_compare(&sender, &handshake->claimed) != 0)
        return garbled;
    handshake->guid = sender;
    return read_parameters(handshake, inside);
}

bool initiator_address(const struct handshake *handshake, struct address *address)
{
    const size_t length = handshake->address_length;
    return length > 0 && address_is_intact(handshake->address, length) &&
           address_decode(handshake->address, length, address) == WEFT_OK &&
           guid_compare(&address->guid, &handshake->guid) == 0;
}

void welcome_write(const struct handshake *handshake, const struct parameters *parameters,
                   struct writer *out)
{
    *out = frame_begin(out->bytes, out->capacity, FRAME_WELCOME);
    write_parameters(handshake->self, parameters, out);
    frame_end(out, 0);
}
