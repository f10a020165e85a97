/* weft in a process that has its own use of OpenSSL, and its own configuration of it. */
#include <openssl/ssl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "harness.h"

enum { LENGTH = 100, SEED = 1 };

static char address[WEFT_ADDRESS_MAX];
static weft_endpoint *sender;

static void the_systems_configuration_changes_no_handshake(void)
{
    const int file = memfd_create("openssl.cnf", 0);
    char path[32];
    CHECK_LE(1, dprintf(file, "openssl_conf = all\n[all]\nssl_conf = ssl\n"
                              "[ssl]\nsystem_default = system\n"
                              "[system]\nRecordPadding = 1024\nVerifyMode = Require\n"
                              "MaxProtocol = TLSv1.2\nGroups = P-384\n"));
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    setenv("OPENSSL_CONF", path, 1);
    SSL_CTX *const own = SSL_CTX_new(TLS_method());
    CHECK(SSL_CTX_get_verify_mode(own) & SSL_VERIFY_PEER);
    SSL_CTX_free(own);
    close(file);
    weft_endpoint *const from = open_endpoint("log=off"), *const to = open_endpoint("log=off");
    deliver(from, add_endpoint(from, to), to);
    CHECK_OK(weft_close(from));
    CHECK_OK(weft_close(to));
}

static void send_and_close(void)
{
    uint8_t data[LENGTH];
    weft_peer peer;
    pattern_fill(data, LENGTH, SEED);
    if (weft_peer_add(sender, address, &peer) != WEFT_OK ||
        weft_isend(sender, peer, 0, SEED, data, LENGTH, NULL, NULL) != WEFT_OK ||
        weft_close(sender) != WEFT_OK)
        _exit(1);
}

/* OpenSSL's own exit handler would run first. */
static void an_exit_handler_can_still_connect(void)
{
    int ends[2], status;
    uint8_t buffer[LENGTH];
    weft_event event = {0};
    CHECK_EQ(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        CHECK_EQ(read(ends[0], address, sizeof address), sizeof address);
        CHECK(atexit(send_and_close) == 0 && OPENSSL_init_ssl(0, NULL));
        sender = open_endpoint("log=off");
        exit(0);
    }
    weft_endpoint *const receiver = open_endpoint("log=off");
    CHECK_OK(weft_address(receiver, address));
    CHECK_OK(weft_irecv(receiver, WEFT_ANY_PEER, 0, SEED, buffer, LENGTH, NULL, NULL));
    CHECK_EQ(write(ends[1], address, sizeof address), sizeof address);
    UNTIL(event.kind == WEFT_EVENT_RECV, weft_poll(receiver, &event, 1, 10));
    pattern_check(buffer, LENGTH, SEED);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_OK(weft_close(receiver));
    close(ends[0]);
    close(ends[1]);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(the_systems_configuration_changes_no_handshake, 1, CASE_BARE),
        CASE(an_exit_handler_can_still_connect, 1, CASE_BARE),
        {0},
    };
    setenv("WEFT_IF_INCLUDE", "lo", 1);
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
