/* Driving libssl through one handshake in memory. */
#include "security/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sodium.h>
#include <stdatomic.h>

#include "security/openssl.h"

/* ALPN chooses the records' cipher, since OpenSSL has no suite with AEGIS. The best is first. */
#define AEGIS_PROTOCOL                                                                             \
    "\x0a"                                                                                         \
    "aegis-128l"
#define GCM_PROTOCOL                                                                               \
    "\x0b"                                                                                         \
    "aes-128-gcm"

struct shared {
    OSSL_LIB_CTX *library;
    SSL_CTX *context;
};

static _Atomic(struct shared *) process;

static struct reader own_protocols(void)
{
    const char *const list = cipher_has_aegis() ? AEGIS_PROTOCOL GCM_PROTOCOL : GCM_PROTOCOL;
    return (struct reader){(const uint8_t *)list, strlen(list), false};
}

/* ---- libssl's callbacks ---- */

static int choose_protocol(SSL *ssl, const uint8_t **chosen, uint8_t *length,
                           const uint8_t *offered, unsigned offered_length, void *unused)
{
    (void)ssl, (void)unused;
    const struct reader own = own_protocols();
    return SSL_select_next_proto((uint8_t **)chosen, length, own.at, (unsigned)own.left, offered,
                                 offered_length) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int find_psk(SSL *ssl, const uint8_t *identity, size_t length, SSL_SESSION **session)
{
    (void)identity, (void)length;
    static const uint8_t aes_128_gcm_sha256[] = {0x13, 0x01};
    const struct tls *const tls = SSL_get_app_data(ssl);
    *session = SSL_SESSION_new();
    if (*session && SSL_SESSION_set1_master_key(*session, tls->psk, TLS_PSK_SIZE) &&
        SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256)) &&
        SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION))
        return 1;
    SSL_SESSION_free(*session);
    *session = NULL;
    return 0;
}

static int use_psk(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *length,
                   SSL_SESSION **session)
{
    (void)digest;
    *identity = (const uint8_t *)"weft";
    *length = 4;
    return find_psk(ssl, *identity, *length, session);
}

/* ---- The process's context ---- */

/* A new context starts with the `system_default` of openssl.cnf, so this overrides all of that. */
static bool configure(SSL_CTX *context)
{
    const struct reader protocols = own_protocols();
    SSL_CTX_clear_options(context, UINT64_MAX);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* A server that lacks the key may send a certificate instead, which is refused unread. */
    SSL_CTX_set_max_cert_list(context, 0);
    SSL_CTX_set_psk_find_session_callback(context, find_psk);
    SSL_CTX_set_psk_use_session_callback(context, use_psk);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_security_level(context, 2);
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_send_fragment(context, TLS_FLIGHT_MAX) &&
           SSL_CTX_set_block_padding(context, 0) &&
           SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
           SSL_CTX_set_cipher_list(context, "ECDHE-ECDSA-AES128-GCM-SHA256") &&
           SSL_CTX_set1_groups_list(context, "X25519") &&
           SSL_CTX_set1_sigalgs_list(context, "ed25519") &&
           SSL_CTX_set_alpn_protos(context, protocols.at, (unsigned)protocols.left) == 0;
}

/* OpenSSL must not shut down at exit, because endpoints still connect then. Only its first user can
 * say so, which in weft_open() may be too late. */
__attribute__((constructor(101))) static void keep_openssl_at_exit(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

/* Made once and never freed, since it takes milliseconds. */
OSSL_LIB_CTX *openssl_library(void)
{
    struct shared *known = atomic_load(&process);
    if (known)
        return known->library;
    struct shared *const made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    if (sodium_init() >= 0)
        made->library = OSSL_LIB_CTX_new();
    if (made->library)
        made->context = SSL_CTX_new_ex(made->library, NULL, TLS_method());
    if (made->context && configure(made->context) &&
        atomic_compare_exchange_strong(&process, &known, made))
        return made->library;
    SSL_CTX_free(made->context);
    OSSL_LIB_CTX_free(made->library);
    free(made);
    ERR_clear_error();
    return known ? known->library : NULL;
}

/* ---- One handshake ---- */

void tls_derive_psk(const char *purpose, const void *secret, size_t length,
                    uint8_t psk[TLS_PSK_SIZE])
{
    crypto_generichash(psk, TLS_PSK_SIZE, secret, length, (const uint8_t *)purpose,
                       strlen(purpose));
}

bool tls_begin(struct tls *tls, bool initiates)
{
    tls->ssl = openssl_library() ? SSL_new(atomic_load(&process)->context) : NULL;
    if (tls->ssl) {
        SSL_set_bio(tls->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
        (initiates ? SSL_set_connect_state : SSL_set_accept_state)(tls->ssl);
        if (SSL_get_rbio(tls->ssl) && SSL_get_wbio(tls->ssl) && SSL_set_app_data(tls->ssl, tls))
            return true;
    }
    tls_end(tls);
    ERR_clear_error();
    return false;
}

static bool export(const struct tls *tls, const char *label, void *to, size_t length)
{
    return SSL_export_keying_material(tls->ssl, to, length, label, strlen(label), NULL, 0, 0) == 1;
}

static enum cipher chosen_cipher(const struct tls *tls)
{
    const char *const aegis = cipher_name(CIPHER_AEGIS_128L);
    const uint8_t *protocol;
    unsigned length;
    SSL_get0_alpn_selected(tls->ssl, &protocol, &length);
    return length == strlen(aegis) && memcmp(protocol, aegis, length) == 0 ? CIPHER_AEGIS_128L
                                                                           : CIPHER_AES_128_GCM;
}

/* As in DTLS-SRTP (RFC 5764), the records' keys come from the exporter. */
static bool export_keys(struct tls *tls)
{
    struct key_material both[2]; /* the initiator's first */
    const bool accepts = SSL_is_server(tls->ssl);
    if (!SSL_session_reused(tls->ssl) || !export(tls, "EXPERIMENTAL weft", both, sizeof both))
        return false;
    tls->sending = (struct traffic_keys){chosen_cipher(tls), 0, both[accepts]};
    tls->receiving = (struct traffic_keys){chosen_cipher(tls), 0, both[!accepts]};
    sodium_memzero(both, sizeof both);
    return true;
}

static bool run(struct tls *tls, struct reader flight, struct writer *out)
{
    SSL *const ssl = tls->ssl;
    const bool first = SSL_in_before(ssl);
    char *written;
    if (flight.left > TLS_FLIGHT_MAX ||
        (flight.left > 0 && BIO_write(SSL_get_rbio(ssl), flight.at, (int)flight.left) <= 0))
        return false;
    const bool done = SSL_do_handshake(ssl) == 1;
    if (first ? !SSL_want_read(ssl) : !done)
        return false;
    const long length = BIO_get_mem_data(SSL_get_wbio(ssl), &written);
    write_bytes(out, written, (size_t)length);
    BIO_reset(SSL_get_wbio(ssl));
    const bool makes_keys = SSL_is_server(ssl) ? first : !first;
    return !out->overrun && (!makes_keys || export_keys(tls));
}

enum tls_result tls_step(struct tls *tls, struct reader flight, struct writer *out)
{
    if (run(tls, flight, out))
        return TLS_OK;
    const bool wrong_key = ERR_GET_REASON(ERR_peek_error()) == SSL_R_BINDER_DOES_NOT_VERIFY;
    ERR_clear_error(); /* the thread's queue of errors is also the program's */
    return wrong_key ? TLS_WRONG_KEY : TLS_FAILED;
}

bool tls_binding(const struct tls *tls, uint8_t binding[TLS_BINDING_SIZE])
{
    return export(tls, "EXPORTER-Channel-Binding", binding, TLS_BINDING_SIZE);
}

void tls_end(struct tls *tls)
{
    SSL_free(tls->ssl);
    tls->ssl = NULL;
    sodium_memzero(tls->psk, sizeof tls->psk);
}
